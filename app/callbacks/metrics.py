"""Assembles the rows of metrics, logs them, and ends Lightning's epochs."""

from collections.abc import Sequence
from typing import Any

import torch
from pytorch_lightning import Trainer

from inferl.app.callbacks.base import ExperimentCallback
from inferl.app.callbacks.evaluation import Evaluator
from inferl.app.callbacks.returns import ReturnTracker
from inferl.app.config.schema import Config
from inferl.datamodules.base import ExperienceDataModule
from inferl.modules.algorithm import Algorithm

PROGRESS_BAR_METRICS = ("env_steps", "recent_return")


class MetricsCallback(ExperimentCallback):
    """Logs a row every `log.every` environment steps, at each evaluation, and at the end.

    A row reaches `trainer.callback_metrics` through `LightningModule.log`. Loggers receive it
    directly, with the environment step as its step: `log_every_n_steps` counts training steps,
    whose length depends on the machine's speed, so it would drop arbitrary rows.

    An epoch ends at each row that has all the metrics which callbacks monitor. So
    `EarlyStopping("eval_return", patience=3)` counts evaluations.

    Attributes:
        should_publish: Whether rows reach `trainer.callback_metrics`. Each takes about 5 ms, so a
            run turns this off if it has no custom code that could read them.
    """

    def __init__(
        self,
        config: Config,
        module: Algorithm,
        datamodule: ExperienceDataModule,
        return_tracker: ReturnTracker,
        evaluator: Evaluator,
        other_sources: Sequence[ExperimentCallback],
    ) -> None:
        self._config = config
        self._module = module
        self._datamodule = datamodule
        self._return_tracker = return_tracker
        self._evaluator = evaluator
        self._sources = [evaluator, *other_sources]
        self._last_row_step = 0
        self.should_publish = True

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        datamodule = self._datamodule
        is_due = self._evaluator.is_due or datamodule.has_crossed_interval(self._config.log.every)
        # Callbacks also read the metrics at the last step, and at multiples of global_step.
        if not (is_due or trainer.should_stop or datamodule.update_intervals):
            return
        is_complete = trainer.is_global_zero and not self._evaluator.is_pending
        row = datamodule.ranks.all_gather_object(self._collect_row() if is_complete else None)[0]
        if row is None:
            return
        if self.should_publish:
            self._publish_row(row)
        if is_due:
            self._log_row(trainer, row)
            self._module.is_epoch_complete = self._has_monitored_metrics(trainer, row)

    def on_train_end(self, trainer: Trainer, *_: Any) -> None:
        """Log the last, partial row. It follows the last save, so a resumed run omits it."""
        has_new_steps = self._datamodule.progress.steps > self._last_row_step
        if trainer.is_global_zero and has_new_steps and not self._evaluator.is_pending:
            self._log_row(trainer, self._collect_row())

    def _collect_row(self) -> dict[str, float]:
        progress = self._datamodule.progress
        row = {
            "env_steps": progress.steps,
            "episodes": progress.episodes,
            "updates": progress.updates,
            **self._return_tracker.collect_metrics(),
            **self._module.metrics(progress),
        }
        for source in self._sources:
            row |= source.collect_metrics()
        return row

    def _publish_row(self, row: dict[str, float]) -> None:
        # Lightning would round Python numbers to float32, which holds steps only up to 2²⁴.
        values = torch.tensor([float(value) for value in row.values()], dtype=torch.float64)
        for name, value in zip(row, values, strict=True):
            self._module.log(name, value, logger=False, prog_bar=name in PROGRESS_BAR_METRICS)

    def _log_row(self, trainer: Trainer, row: dict[str, float]) -> None:
        self._last_row_step = self._datamodule.progress.steps
        if trainer.is_global_zero:
            for logger in trainer.loggers:
                logger.log_metrics(dict(row), step=self._last_row_step)
                logger.save()
        self._module.reset_metrics()
        for source in self._sources:
            source.reset_metrics()

    def _has_monitored_metrics(self, trainer: Trainer, row: dict[str, float]) -> bool:
        """Return whether `row` has every monitored metric, or every metric that a row can have.

        The second case lets Lightning report a misspelt name before the end of the run.
        """
        callbacks = [*trainer.early_stopping_callbacks, *trainer.checkpoint_callbacks]
        monitored_names = {getattr(callback, "monitor", None) for callback in callbacks} - {None}
        has_evaluation = "eval_return" in row or self._config.eval.every is None
        is_full = has_evaluation and "loss" in row and "recent_return" in row
        return is_full or monitored_names <= row.keys()

    def state_dict(self) -> dict[str, Any]:
        return {"last_row_step": self._last_row_step}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._last_row_step = state_dict["last_row_step"]
