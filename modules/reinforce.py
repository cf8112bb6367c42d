"""REINFORCE (Williams, 1992)."""

from inferl.datamodules.interface import Episodes, TrainingCounters
from inferl.modules.backend.ops import DIVISION_EPSILON
from inferl.modules.policy_gradient import PolicyGradientAlgorithm
from inferl.modules.settings import ReinforceSettings


class Reinforce(PolicyGradientAlgorithm):
    """Minimizes -G_t log π(a_t|s_t), where G_t is the discounted return from step t."""

    settings: ReinforceSettings

    def learn(self, batch: Episodes, progress: TrainingCounters) -> None:
        settings = self.settings
        advantage = batch.return_to_go
        if settings.normalise_advantages and len(advantage) > 1:
            advantage = (advantage - advantage.mean()) / (advantage.std() + DIVISION_EPSILON)
        if settings.discount_gradient:
            advantage = advantage * settings.gamma**batch.time
        shard = batch.own_share
        observations = batch.observation[shard].copy()  # kernels take contiguous arrays
        action = batch.action[shard].copy()
        old_log_prob = self.evaluate_actions(observations, action)
        self.improve(observations, action, advantage[shard], old_log_prob, len(advantage), progress)
