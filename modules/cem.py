"""The cross-entropy method (Rubinstein, 1997)."""

import numpy as np

from inferl.datamodules.interface import Episodes, TrainingCounters
from inferl.modules.policy_gradient import PolicyGradientAlgorithm
from inferl.modules.settings import CEMSettings


def select_elites(returns: np.ndarray, elite_fraction: float) -> np.ndarray:
    """Return a mask of the `returns` [episodes] at or above the (1 - elite_fraction) quantile.

    With sparse rewards that quantile equals the minimum, and imitating every episode gives no
    learning signal. So episodes with the minimum return are excluded, unless all returns are equal
    or `elite_fraction` is 1.
    """
    is_elite = returns >= np.quantile(returns, 1 - elite_fraction)
    exceeds_minimum = returns > returns.min()
    if exceeds_minimum.any() and elite_fraction < 1:
        is_elite &= exceeds_minimum
    return np.asarray(is_elite)


class CEM(PolicyGradientAlgorithm):
    """Minimizes -log π(a|s) over the episodes of each batch that have the highest returns."""

    settings: CEMSettings

    def learn(self, batch: Episodes, progress: TrainingCounters) -> None:
        is_first_step = batch.time == 0
        is_elite = select_elites(batch.return_to_go[is_first_step], self.settings.elite_share)
        episode_indices = is_first_step.cumsum() - 1
        elite_rows = np.flatnonzero(is_elite[episode_indices])
        local_rows = elite_rows[batch.own_share]
        observations = batch.observation[local_rows]
        action = batch.action[local_rows]
        # With advantages of 1, the policy loss is the cross-entropy for any `old_log_prob`.
        advantage = np.ones(len(local_rows))
        old_log_prob = np.zeros(len(local_rows))
        self.improve(observations, action, advantage, old_log_prob, len(elite_rows), progress)
