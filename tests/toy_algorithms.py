"""User-defined algorithms, each with one error that inferl must report."""

from dataclasses import dataclass

from inferl.datamodules.settings import RolloutSettings
from inferl.modules.actor_critic import PPO
from inferl.modules.backend.portable import portable
from inferl.modules.dqn import DQN
from inferl.modules.settings import PPOSettings, QSettings


class WrongTargetShapeDQN(DQN):
    """Returns targets with shape [1]."""

    def targets(self, batch, counters):
        return batch.reward[:1]


class WrongAdvantageShapePPO(PPO):
    """Passes advantages with shape [batch, 1]."""

    def learn(self, batch, counters):
        super().learn(batch._replace(advantage=batch.advantage[:, None]), counters)


@portable
def compute_row_max(values):
    return values.amax(dim=1)


class UncompilableDQN(DQN):
    """Calls a portable function that Numba cannot compile."""

    def targets(self, batch, counters):
        return self.backend.call(compute_row_max, batch.observation)


class MissingSuperCallDQN(DQN):
    """Overrides a checkpoint hook without calling super()."""

    def on_save_checkpoint(self, checkpoint):
        checkpoint["custom_state"] = 1


class AssignedSettingsDQN(DQN):
    """Assigns `settings` instead of annotating it."""

    settings = QSettings


@dataclass
class UnannotatedSettings(PPOSettings):
    clip = 0.1


class UnannotatedFieldPPO(PPO):
    """Has a settings field without a type annotation."""

    settings: UnannotatedSettings


class WrongSettingsBasePPO(PPO):
    """Has settings that do not extend PPOSettings."""

    settings: RolloutSettings
