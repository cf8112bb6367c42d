import ale_py  # noqa: F401 (registers the ALE ids)
import gymnasium as gym
import numpy as np
import pytest
import torch
from support.experience import collect_experience

from inferl import BadInputError
from inferl.datamodules.envs.atari import convert_legacy_id
from inferl.datamodules.envs.factory import make_env
from inferl.datamodules.replay import ReplayDataModule
from inferl.datamodules.settings import AtariSettings, Budget, EnvSettings, ReplaySettings


def make_settings(env_id, **atari_settings):
    return EnvSettings(env_id, atari=AtariSettings(native=False, **atari_settings))


def collect_episode(env, action):
    """Return the statistics and the stored transitions of one episode with a constant action."""
    result = collect_experience(
        ReplayDataModule, ReplaySettings(), Budget(episodes=1), env=env, action=action
    )
    return result.episodes[0], result.datamodule.buffer[:]


@pytest.mark.parametrize(
    ("legacy_id", "expected_id", "kwargs"),
    [
        ("Pong-ramNoFrameskip-v4", "PongNoFrameskip-v4", {"obs_type": "ram"}),
        ("SpaceInvaders-ram-v0", "SpaceInvaders-v0", {"obs_type": "ram"}),
        ("Pong-ramDeterministic-v4", "Pong-v4", {"obs_type": "ram", "frameskip": 4}),
        ("Off-ramp-v0", "Off-ramp-v0", {}),
    ],
)
def test_convert_legacy_id_returns_current_id_and_kwargs(legacy_id, expected_id, kwargs):
    assert convert_legacy_id(legacy_id) == (expected_id, kwargs)


def test_atari_stacks_resized_maximum_of_two_frames():
    wrapped_env = make_env(
        make_settings("SpaceInvadersNoFrameskip-v4", noops=0, fire=False, size=10)
    )
    raw_env = gym.make("SpaceInvadersNoFrameskip-v4", obs_type="grayscale")
    screens = [raw_env.reset(seed=0)[0]] * 4
    stack, _ = wrapped_env.reset(seed=0)
    for action in [4] * 60:
        expected = torch.nn.functional.avg_pool2d(
            torch.tensor(np.array(screens[-4:]) / 1), (21, 16)
        )
        np.testing.assert_allclose(stack, expected, atol=1)
        stack = wrapped_env.step(action)[0]
        screens.append(np.maximum(*[raw_env.step(action)[0] for _ in range(4)][2:]))
    assert (stack[0] != stack[3]).any()


def test_atari_subtracts_background_when_disabled():
    original, subtracted = (
        make_env(make_settings("PongNoFrameskip-v4", background=enabled)).reset(seed=0)[0]
        for enabled in (True, False)
    )
    assert subtracted.dtype == np.uint8
    assert (subtracted == 0).mean() > 0.5
    np.testing.assert_array_equal(subtracted, np.abs(original.astype(int) - original[0, 42, 42]))


@pytest.mark.parametrize("subprocesses", [False, True])
def test_atari_trains_on_clipped_rewards_and_logs_raw_returns(subprocesses):
    env_id = "SpaceInvaders-ramNoFrameskip-v4"
    env = make_settings(env_id)
    env.subprocesses = subprocesses
    episode, clipped = collect_episode(env, 1)
    raw_episode, raw = collect_episode(
        make_settings(env_id, clip_rewards=False, life_loss_terminal=False), 1
    )
    assert episode == raw_episode
    assert episode.total_reward == raw.reward.sum() > 4 * clipped.reward.sum() > 0
    assert (clipped.reward == np.sign(raw.reward)).all()
    assert ((clipped.discount == 0).sum(), (raw.discount == 0).sum()) == (3, 1)
    assert (clipped.observation[1:] == clipped.next_observation[:-1]).all()


@pytest.mark.parametrize(("fire", "lives_lost"), [(True, 5), (False, 0)])
def test_atari_episode_ends_when_policy_never_fires(fire, lives_lost):
    episode, clipped = collect_episode(
        make_settings("Breakout-ram-v4", fire=fire, max_frames=1000), 0
    )
    assert (clipped.discount == 0).sum() == lives_lost
    assert episode.length < 200 if fire else 240 < episode.length <= 250


def test_atari_start_depends_on_seed_and_sticky_probability_on_id():
    env = make_env(make_settings("Pong-ram-v4"))
    assert len({env.reset(seed=seed)[0].tobytes() for seed in (0, 1, 0, 2)}) == 3
    envs = [
        env,
        make_env(make_settings("ALE/Pong-v5")),
        make_env(make_settings("Pong-v4", sticky=0.5)),
    ]
    probabilities = [env.unwrapped.ale.getFloat("repeat_action_probability") for env in envs]
    assert probabilities == [0, 0.25, 0.5]


def test_make_env_rejects_frameskip_kwarg():
    with pytest.raises(BadInputError, match=r"set env\.atari\.frame_skip"):
        make_env(EnvSettings("ALE/Pong-v5", kwargs={"frameskip": 4}))


def test_make_env_skips_preprocessing_of_wrapped_game():
    def make_bonus_env(**kwargs):
        return gym.wrappers.TransformReward(
            gym.make("ALE/Pong-v5", **kwargs), lambda reward: reward + 1
        )

    gym.register("Bonus-v0", make_bonus_env)
    env = make_env(EnvSettings("Bonus-v0"))
    assert (env.reset()[0].shape, env.step(0)[1]) == ((210, 160, 3), 1)
    with pytest.raises(BadInputError, match="requires an unwrapped ALE id"):
        make_env(make_settings("Bonus-v0", stack=2))
