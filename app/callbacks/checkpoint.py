"""Saves last.ckpt and best.ckpt, and stops all ranks together."""

import time
from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import Checkpoint

from inferl.app.artifacts.run_directory import RunDirectory
from inferl.app.callbacks.summary import RunSummary
from inferl.app.callbacks.timer import TrainingTimer
from inferl.app.training.experiment import Experiment
from inferl.app.training.signals import SignalHandler
from inferl.datamodules.replay import ReplayDataModule

# Without checkpoint.every, the time between saves is this multiple of the last save's duration.
CHECKPOINT_INTERVAL_FACTOR = 50
MIN_CHECKPOINT_INTERVAL_SECONDS = 10.0


class CheckpointCallback(Checkpoint):
    """Runs on every rank. As a `Checkpoint`, it runs after the callbacks that may ask to stop."""

    def __init__(
        self,
        experiment: Experiment,
        directory: RunDirectory,
        timer: TrainingTimer,
        summary: RunSummary,
        signal_handler: SignalHandler,
    ) -> None:
        self._config = experiment.config
        self._datamodule = experiment.datamodule
        self._evaluator = experiment.evaluator
        self._directory = directory
        self._timer = timer
        self._summary = summary
        self._signal_handler = signal_handler
        self._is_best_weights_only = (
            isinstance(experiment.datamodule, ReplayDataModule)
            and not experiment.config.checkpoint.resumable_best
        )
        self._next_save_time = 0.0
        self._is_saved = False  # last.ckpt holds the current training step

    def on_train_start(self, trainer: Trainer, *_: Any) -> None:
        self._signal_handler.install_handlers()  # a simulator may have installed its own handlers
        if not self._directory.last_checkpoint_path.exists():
            self._evaluator.best_metrics = {}  # a new run directory has no best.ckpt
        self._save_if_requested(trainer, is_save_due=True)
        if trainer.is_global_zero and self._config.initial_checkpoint_path:
            self._directory.write_config(self._config)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if interval := self._config.checkpoint.every:
            is_save_due = self._datamodule.has_crossed_interval(interval)
        else:
            is_save_due = time.monotonic() >= self._next_save_time
        self._save_if_requested(trainer, is_save_due)

    def on_train_end(self, trainer: Trainer, *_: Any) -> None:
        if not self._is_saved:  # a callback stopped the run at the end of an epoch
            self._save_checkpoints(trainer, is_best=False)

    def _save_if_requested(self, trainer: Trainer, is_save_due: bool) -> None:
        """Save if any rank is due to save or to stop, and stop if any rank is to stop."""
        handler = self._signal_handler
        request = handler.signal, trainer.should_stop, is_save_due, self._evaluator.has_new_best
        rank_requests = self._datamodule.ranks.all_gather_object(request)
        signal_number, should_stop, is_save_due, is_best = map(
            max, zip(*rank_requests, strict=True)
        )
        handler.signal = handler.signal or signal_number
        trainer.should_stop = should_stop or bool(signal_number)
        self._is_saved = trainer.should_stop or is_save_due or is_best
        if self._is_saved:
            self._save_checkpoints(trainer, is_best)

    def _save_checkpoints(self, trainer: Trainer, is_best: bool) -> None:
        start_time = time.monotonic()
        with self._signal_handler.pause_timeout():
            # best.ckpt first: a run that is killed between the two finds the same best again.
            if is_best:
                self._save_best_checkpoint(trainer)
            trainer.save_checkpoint(self._directory.last_checkpoint_path, weights_only=False)
        if trainer.is_global_zero:
            self._summary.write_fields(self._summary.collect_fields("running"))
        duration = time.monotonic() - start_time
        self._timer.checkpoint_seconds += duration
        interval = max(MIN_CHECKPOINT_INTERVAL_SECONDS, CHECKPOINT_INTERVAL_FACTOR * duration)
        self._next_save_time = time.monotonic() + interval

    def _save_best_checkpoint(self, trainer: Trainer) -> None:
        weights_only = self._is_best_weights_only
        self._datamodule.omits_rank_states = weights_only  # Lightning always saves the DataModule
        try:
            trainer.save_checkpoint(self._directory.best_checkpoint_path, weights_only=weights_only)
        finally:
            self._datamodule.omits_rank_states = False
