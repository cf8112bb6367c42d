import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import inferl.datamodules.envs  # noqa: F401 (registers the ids)


def compute_return(env, actions):
    """Run `actions`, assert that they form exactly one episode, and return the total reward."""
    env.reset()
    _, rewards, terminated, truncated, _ = zip(*map(env.step, actions), strict=True)
    assert np.flatnonzero(np.logical_or(terminated, truncated)).tolist() == [len(actions) - 1]
    return sum(rewards)


@pytest.mark.parametrize("env_id", ["inferl/Chain-v0", "inferl/DeepSea-v0"])
def test_exploration_env_follows_gymnasium_api(env_id):
    check_env(gym.make(env_id, size=5).unwrapped, skip_render_check=True)
    with pytest.raises(ValueError, match="size"):
        gym.make(env_id, size=0)


@pytest.mark.parametrize("size", [2, 5, 100])
def test_chain_returns_match_expected_values(size):
    env = gym.make("inferl/Chain-v0", size=size)
    assert env.reset()[0].tolist() == [1, 1] + [0] * (size - 2)
    assert compute_return(env, [1] * (size + 9)) == 11
    assert compute_return(env, [0] * (size + 9)) == pytest.approx(0.001 * (size + 8))


def test_deep_sea_has_one_optimal_action_sequence():
    def find_best_actions(mapping_seed):
        env = gym.make("inferl/DeepSea-v0", size=6, mapping_seed=mapping_seed)
        returns = {
            actions: compute_return(env, actions) for actions in itertools.product((0, 1), repeat=6)
        }
        *_, second_best, best = sorted(returns.values())
        assert (second_best, best) == pytest.approx((0, 0.99))
        return max(returns, key=returns.get)

    assert find_best_actions(1) == find_best_actions(1)
    assert len({find_best_actions(seed) for seed in range(5)}) > 2
