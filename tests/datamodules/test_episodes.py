import numpy as np
import pytest
from support.experience import collect_experience, resume_nondeterministic_run

from inferl.datamodules.episodes import EpisodeDataModule
from inferl.datamodules.settings import Budget, EpisodeSettings


@pytest.mark.parametrize("num_envs", [1, 3, 8])
def test_batches_contain_every_completed_episode(num_envs):
    settings = EpisodeSettings(gamma=0.5, batch_size=3, normalise_observations=False)
    datamodule, batches, *_ = collect_experience(
        EpisodeDataModule, settings, Budget(240), num_envs=num_envs
    )
    episode_ids = [
        episode_id for batch in batches for episode_id in batch.observation[batch.time == 0, 0]
    ]
    assert len(set(episode_ids)) == 3 * len(batches) == datamodule.progress.episodes // 3 * 3
    for batch in batches:
        assert batch.time.tolist() == batch.observation[:, 1].tolist()
        for (episode_id, time), return_to_go in zip(
            batch.observation, batch.return_to_go, strict=True
        ):
            rewards = np.arange(time + 1, 5 if episode_id % 2 else 8)
            assert return_to_go == rewards @ 0.5 ** np.arange(len(rewards))


def test_resume_discards_steps_of_restarted_episode():
    state = resume_nondeterministic_run("cem", EpisodeDataModule)
    (active_episode,) = state["active_episodes"]
    assert active_episode["serial"].tolist() == list(range(21, 31))
