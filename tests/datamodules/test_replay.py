import numpy as np
import pytest
from gymnasium.spaces import Discrete
from support.bandits import register_bandit
from support.experience import collect_experience

from inferl.datamodules.replay import ReplayDataModule
from inferl.datamodules.settings import Budget, EnvSettings, ReplaySettings


def collect_replay(budget, num_envs=1, **settings):
    return collect_experience(
        ReplayDataModule,
        ReplaySettings(normalise_observations=False, **settings),
        budget,
        num_envs=num_envs,
    )


@pytest.mark.parametrize("num_envs", [1, 3])
@pytest.mark.parametrize("n_step", [1, 3, 10])
def test_n_step_transition_stays_within_episode(num_envs, n_step):
    settings = {"n_step": n_step, "gamma": 0.5, "buffer_size": 37, "learning_starts": 0}
    batches = collect_replay(Budget(steps=300), num_envs, batch_size=8, **settings).batches
    assert len(batches) > 250
    for batch in batches:
        for (episode_id, start), _, reward, discount, (next_episode_id, stop), _ in zip(
            *batch, strict=True
        ):
            terminates = episode_id % 2 == 1
            assert next_episode_id == episode_id
            assert stop == min(start + n_step, 4 if terminates else 7)
            times = np.arange(start + 1, stop + 1)
            assert reward == times @ 0.5 ** np.arange(len(times))
            assert discount == (0 if terminates and stop == 4 else 0.5 ** len(times))


def test_sampling_is_uniform_over_newest_transitions():
    datamodule = collect_replay(Budget(steps=25), buffer_size=10).datamodule
    serials, counts = np.unique(datamodule.buffer.sample(20_000).serial, return_counts=True)
    assert serials.tolist() == list(range(16, 26))
    assert counts / 20_000 == pytest.approx([0.1] * 10, abs=0.01)


@pytest.mark.parametrize(("num_envs", "expected"), [(1, [12, 16, 20]), (5, [15, 20, 20])])
def test_update_schedule_counts_environment_steps(num_envs, expected):
    result = collect_replay(
        Budget(steps=20), num_envs, learning_starts=10, train_every=4, gradient_steps=2
    )
    assert result.batch_steps == sorted(expected * 2)


def test_budget_limits_episodes_or_updates():
    datamodule, *_, episodes = collect_replay(Budget(episodes=5))
    assert {(episode.total_reward, episode.length) for episode in episodes} == {(10, 4), (28, 7)}
    lengths = [episode.length for episode in episodes]
    assert [episode.step for episode in episodes] == np.cumsum(lengths).tolist()
    assert (len(episodes), datamodule.progress.steps) == (5, episodes[-1].step)
    assert len(collect_replay(Budget(updates=9), learning_starts=3).batches) == 9


def test_discrete_observation_is_stored_as_index_and_sampled_one_hot():
    env = EnvSettings(register_bandit(Discrete(5, start=2), Discrete(2), [5], max)["env.id"])
    settings = ReplaySettings(learning_starts=2, batch_size=2)
    result = collect_experience(ReplayDataModule, settings, Budget(steps=2), env=env)
    assert result.datamodule.buffer[:].observation.tolist() == [[3], [3]]
    (batch,) = result.batches
    for observations in (batch.observation, batch.next_observation):
        np.testing.assert_array_equal(observations, np.float32([[0, 0, 0, 1, 0]] * 2), strict=True)
