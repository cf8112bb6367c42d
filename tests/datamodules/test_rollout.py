import numpy as np
import pytest
from support.experience import collect_experience, resume_nondeterministic_run

from inferl.datamodules.rollout import RolloutDataModule
from inferl.datamodules.settings import Budget, RolloutSettings


@pytest.mark.parametrize("num_envs", [1, 3])
def test_epoch_covers_rollout_once_with_one_step_advantages(num_envs):
    unnormalized = {"normalise_observations": False, "normalise_rewards": False}
    settings = RolloutSettings(
        gamma=0.5, gae_lambda=0, rollout_steps=33, batch_size=8, epochs=2, **unnormalized
    )
    batches = collect_experience(RolloutDataModule, settings, Budget(66), num_envs=num_envs).batches
    assert [batch.size for batch in batches] == [9, 8, 8, 8] * 4
    epochs = [
        np.concatenate([batch.observation for batch in batches[start : start + 4]])
        for start in (0, 4, 8)
    ]
    first, second, next_rollout = ({tuple(row) for row in epoch} for epoch in epochs)
    assert len(first) == 33 and first == second and not first & next_rollout
    assert not np.array_equal(*epochs[:2])
    for batch in batches:
        episode_id, time = batch.observation.T
        target = time + 1 + 0.5 * 10 * (time + 1) * ~((time == 3) & (episode_id % 2 == 1))
        np.testing.assert_allclose(batch.value_target, target)
        np.testing.assert_allclose(batch.advantage, target - 10 * time)
        np.testing.assert_allclose(batch.log_probability, -time)


def test_rollout_is_normalized_by_running_statistics():
    settings = RolloutSettings(gamma=0.5, rollout_steps=4, normalise_advantages=True)
    datamodule, (batch,), *_ = collect_experience(RolloutDataModule, settings, Budget(4))
    assert sorted(batch.observation[:, 1]) == pytest.approx((np.arange(4) - 1.5) / 1.25**0.5)
    assert (batch.advantage.mean(), batch.advantage.std()) == pytest.approx((0, 1), abs=1e-6)
    discounted_returns = np.array([1, 2.5, 4.25, 6.125])
    assert datamodule.normalizer.reward_scale == pytest.approx(
        np.sqrt(np.mean(discounted_returns**2))
    )


def test_resume_truncates_restarted_episode():
    state = resume_nondeterministic_run("ppo", RolloutDataModule)
    assert state["storage"]["columns"]["truncated"].nonzero().tolist() == [[19]]
