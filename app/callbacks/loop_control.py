"""Maps the experiment's counters onto Lightning's fit loop."""

from typing import Any

from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import ModelCheckpoint

from inferl.app.callbacks.base import ExperimentCallback
from inferl.app.config.schema import Config
from inferl.datamodules.base import ExperienceDataModule
from inferl.errors import BadInputError
from inferl.modules.rules.interface import supports_numba
from inferl.modules.rules.registry import make_rule


class LoopControl(ExperimentCallback):
    """Makes `trainer.global_step` count updates, and stops the Trainer at the budget.

    One training step holds many updates, since Lightning's overhead per step exceeds the cost of a
    small update. So steps are made to end wherever Lightning acts on a value of `global_step`.
    """

    def __init__(self, config: Config, datamodule: ExperienceDataModule) -> None:
        self._config = config
        self._datamodule = datamodule

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        validate_backend(self._config, trainer)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        intervals = [trainer.max_steps] + [
            callback._every_n_train_steps
            for callback in trainer.checkpoint_callbacks
            if isinstance(callback, ModelCheckpoint)
        ]
        self._datamodule.update_intervals = [interval for interval in intervals if interval > 0]
        self._update_trainer(trainer)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self._update_trainer(trainer)

    def _update_trainer(self, trainer: Trainer) -> None:
        # Lightning counts calls of LightningOptimizer.step, which compiled updates bypass, and
        # which would count twice for an actor and a critic.
        step_counter = trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress.total
        step_counter.ready = step_counter.completed = self._datamodule.progress.updates
        if self._datamodule.is_finished and not self._datamodule.is_next_step_empty:
            trainer.should_stop = True


def validate_backend(config: Config, trainer: Trainer) -> None:
    """Raise BadInputError if `net.backend` cannot run with the trainer's device and precision."""
    net = config.net
    is_on_gpu = trainer.strategy.root_device.type == "cuda"
    needs_torch = is_on_gpu or "mixed" in trainer.precision or net.layers
    if net.backend == "compiled" and (needs_torch or not supports_numba(make_rule(config.rule))):
        raise BadInputError(
            "net.backend=compiled needs the CPU, precision 32 or 64, no net.layers, and a "
            "@portable rule and solver."
        )
