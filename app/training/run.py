"""Trains an experiment in a run directory, with this package's Trainer, files and signals."""

import json
import logging
import os
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

import inferl.app.training.preload  # noqa: F401

# isort: split
from inferl.app.artifacts import atomic_io
from inferl.app.artifacts.checkpoint_io import AtomicCheckpointIO, load_checkpoint
from inferl.app.artifacts.run_directory import RunDirectory
from inferl.app.callbacks.checkpoint import CheckpointCallback
from inferl.app.callbacks.loop_control import validate_backend
from inferl.app.callbacks.progress_bar import ProgressBar
from inferl.app.callbacks.summary import RunSummary, Status
from inferl.app.callbacks.timer import TrainingTimer
from inferl.app.callbacks.wandb_tracking import WandbTracking
from inferl.app.config.schema import Config
from inferl.app.loggers.csv_logger import ResumableCsvLogger
from inferl.app.training import signals
from inferl.app.training.exit_codes import convert_system_exit
from inferl.app.training.experiment import Experiment
from inferl.app.training.extensions import Extensions, redact_extension_errors
from inferl.app.training.launcher import launch_local_ranks
from inferl.app.training.object_bundle import ObjectBundle
from inferl.app.training.signals import SignalHandler, TrainingInterrupted
from inferl.app.training.trainer import create_trainer, limit_threads, suppress_lightning_messages
from inferl.datamodules.envs.runner import is_environment_error
from inferl.datamodules.envs.spaces import SpaceCodec
from inferl.errors import DivergenceError, TrainingError
from inferl.seeding import preserve_global_rng_state

log = logging.getLogger("inferl")

# Other ranks wait in a collective operation while rank 0 compiles or evaluates.
OTHER_RANK_TIMEOUT_FACTOR = 8


class TrainingRun:
    """One rank of a run. The constructor validates its arguments and writes no file.

    Args:
        config: The resolved config.
        spaces: The spaces of `config.env`.
        checkpoint_path: The checkpoint to resume from, if any.
        extensions: Callback and logger objects, in addition to those that `config` names.
        checkpoint: The content of `checkpoint_path`, if the caller has already loaded it.
    """

    def __init__(
        self,
        config: Config,
        spaces: SpaceCodec,
        checkpoint_path: Path | None,
        extensions: Extensions | None = None,
        checkpoint: dict[str, Any] | None = None,
    ) -> None:
        self._config = config
        self._checkpoint_path = checkpoint_path
        self._extension_objects = extensions or Extensions()
        self._trainer = trainer = create_trainer(config.trainer)
        validate_backend(config, trainer)
        if checkpoint_path:
            checkpoint = checkpoint or load_checkpoint(checkpoint_path)
            checkpoint_io = cast(AtomicCheckpointIO, trainer.strategy.checkpoint_io)
            checkpoint_io.preloaded[checkpoint_path] = checkpoint
        self._experiment = Experiment(
            config, spaces, checkpoint, trainer.num_devices, trainer.world_size
        )
        self._experiment.checkpoint_metadata.is_prevalidated = True
        self._extensions = self._extension_objects.add_configured(config)
        self._timer = TrainingTimer(self._experiment.module)
        self.signal_handler = SignalHandler()

    def train(self, directory: RunDirectory | None, locks: ExitStack, *, is_new: bool) -> Path:
        """Launch this machine's other ranks, train, and return the run directory's path.

        Args:
            directory: The run directory, or None for a new one under runs/.
            locks: Receives the lock of a new run. A resumed run's directory is already locked.
            is_new: Require `directory` to be empty.
        """
        with ExitStack() as stack:
            worker_ids = stack.enter_context(launch_local_ranks(self._trainer, self._build_job()))
            self._enforce_stop_timeout(stack, worker_ids)
            stack.enter_context(self.signal_handler)
            if self._trainer.is_global_zero:
                label = f"{self._config.algo.name}-{self._config.env.id}"
                directory = directory or RunDirectory.create_unique(label)
                if is_new:
                    locks.enter_context(directory.acquire_lock())
                    directory.prepare_new_run()
                log.info("Run directory: %s", directory.path)
            directory = directory or RunDirectory(os.devnull)
            try:
                self.fit(directory)
            except OSError as error:
                if is_environment_error(error):
                    raise
                raise TrainingError(
                    f"{error}. The last complete checkpoint is kept: once that error is fixed, "
                    f"continue with `inferl resume {directory.path}`."
                ) from error
        self._report_outcome(directory)
        return directory.path

    def fit(self, directory: RunDirectory) -> None:
        """Train this rank until the budget, a callback or a signal stops it.

        Only rank 0 writes to `directory`.
        """
        trainer = self._trainer
        datamodule = self._experiment.datamodule
        summary = RunSummary(directory.summary_path, self._experiment, self._timer)
        tracking = self._attach_extensions(directory, summary)
        if trainer.is_global_zero:
            directory.write_config(self._config)
            datamodule.temporary_directory = directory.path
        try:
            with (
                convert_system_exit(),
                redact_extension_errors(self._config),
                self._pause_timeout_during_compilation(),
                suppress_lightning_messages(),
                limit_threads(self._config.threads),
                preserve_global_rng_state(),
            ):
                trainer.fit(self._experiment.module, datamodule, ckpt_path=self._checkpoint_path)
                datamodule.ranks.all_gather_object(None)  # raises if another rank has failed
        except BaseException as error:
            handler = self.signal_handler
            handler.install_handlers()  # Lightning ignores SIGINT after a KeyboardInterrupt
            # The timeout kills the other ranks, which raises a connection error on this one.
            failure = handler.make_timeout_error() if handler.timed_out else error
            try:
                self._write_final_files(directory, summary, tracking, failure)
            finally:
                with suppress(Exception, SystemExit):  # the first error is the one to report
                    datamodule.teardown("fit")
            if failure is error:
                raise
            raise failure from error
        self._write_final_files(directory, summary, tracking, None)

    def _pause_timeout_during_compilation(self) -> AbstractContextManager[None]:
        is_on_cpu = self._trainer.strategy.root_device.type == "cpu"
        if is_on_cpu and self._config.net.backend in ("auto", "compiled"):
            return self.signal_handler.pause_timeout_during_compilation()
        return nullcontext()  # so that Numba is not imported

    def _build_job(self) -> dict[str, Any]:
        """Return the arguments with which `rank_worker` builds the same run."""
        return {
            "config": asdict(self._config),
            "objects": ObjectBundle.from_config(self._config),
            "checkpoint_path": self._checkpoint_path,
            "callbacks": self._extension_objects.callbacks,
        }

    def _enforce_stop_timeout(self, stack: ExitStack, worker_ids: list[int]) -> None:
        def get_progress() -> tuple[int, int]:
            progress = self._experiment.datamodule.progress
            return progress.steps, progress.updates

        timeout = signals.STOP_TIMEOUT
        notice = signals.get_stop_notice()
        if not self._trainer.is_global_zero:
            timeout *= OTHER_RANK_TIMEOUT_FACTOR
            notice = ""
        handler = self.signal_handler
        stack.enter_context(handler.enforce_timeout(timeout, notice, get_progress, worker_ids))

    def _attach_extensions(
        self, directory: RunDirectory, summary: RunSummary
    ) -> WandbTracking | None:
        """Give the Trainer its callbacks and loggers. Return the W&B callback, on rank 0."""
        trainer = self._trainer
        experiment = self._experiment
        handler = self.signal_handler
        experiment.evaluator.allow_interruption = handler.raise_on_signal
        is_built_in = type(experiment.module).__module__.startswith("inferl.")
        experiment.metrics.should_publish = bool(self._extensions.callbacks) or not is_built_in
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        tracking = None
        if trainer.is_global_zero:
            csv_logger = ResumableCsvLogger(directory, experiment.datamodule, self._timer)
            tracking = WandbTracking(self._config, directory, csv_logger, handler)
            trainer.loggers = [csv_logger, *self._extensions.loggers]
            callbacks += [csv_logger, tracking]
            if self._config.log.progress:
                callbacks.append(ProgressBar(experiment.datamodule, experiment.return_tracker))
        callbacks += [self._timer, *self._extensions.callbacks]
        callbacks.append(CheckpointCallback(experiment, directory, self._timer, summary, handler))
        return tracking

    def _write_final_files(
        self,
        directory: RunDirectory,
        summary: RunSummary,
        tracking: WandbTracking | None,
        error: BaseException | None,
    ) -> None:
        if tracking is None or not self._timer.has_started:
            return
        fields = summary.collect_fields(self._get_status(error))
        if error:
            fields |= {"error": str(error), "diverged": isinstance(error, DivergenceError)}
        elif fields["status"] == "finished" and not self._experiment.datamodule.is_finished:
            fields["stopped_early"] = True
        try:
            optimality = self._experiment.optimality
            if not error and optimality and (grid := optimality.build_grid_data()):
                atomic_io.write_text(directory.grid_path, json.dumps(grid))
            summary.write_fields(fields)
        finally:
            tracking.finish_run(fields)

    def _get_status(self, error: BaseException | None) -> Status:
        """A run that a callback such as EarlyStopping ends is finished too."""
        if error:
            return "stopped" if isinstance(error, TrainingInterrupted) else "failed"
        experiment = self._experiment
        is_complete = experiment.datamodule.is_finished and not experiment.evaluator.is_pending
        return "stopped" if self.signal_handler.signal and not is_complete else "finished"

    def _report_outcome(self, directory: RunDirectory) -> None:
        progress = self._experiment.datamodule.progress
        if self.signal_handler.signal:
            raise TrainingInterrupted(
                self.signal_handler.signal,
                f"Saved and stopped at step {progress.steps}. "
                f"Continue with `inferl resume {directory.path}`.",
            )
        if self._trainer.is_global_zero and not progress.updates:
            hint = "" if progress.episodes else " No episode ended: see env.max_episode_steps."
            log.warning("Nothing was learnt: the run ended before the first update.%s", hint)
