"""Lightning's WandbLogger, made safe against failures of W&B."""

import logging
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from lightning_fabric.loggers.logger import _DummyExperiment
from pytorch_lightning.loggers import WandbLogger

from inferl.app.loggers.background_calls import BackgroundCalls
from inferl.app.training.signals import SignalHandler

log = logging.getLogger("inferl")

# Seconds to wait for one W&B call. The second applies from a signal on, and to the teardown.
CALL_TIMEOUT = 30.0
SIGNAL_CALL_TIMEOUT = 5.0


class ResumableWandbLogger(WandbLogger):
    """Plots against `env_steps`, and skips the rows that a resumed W&B run already has.

    Every W&B call runs in the background. The first error ends the tracking, with a warning.
    """

    def __init__(self, run_directory: str, signal_handler: SignalHandler) -> None:
        super().__init__(save_dir=run_directory)
        self._signal_handler = signal_handler
        self._calls = BackgroundCalls(signal_handler, self._warn_of_failure)
        self._last_logged_step = -1

    @property
    def run(self) -> Any:
        """The `wandb.Run`, or None until it has started."""
        return self._experiment

    @property
    def experiment(self) -> Any:
        """The base class would start a second run if the first had failed to start."""
        return self._experiment or _DummyExperiment()

    def start_run(self, options: dict[str, Any], settings: dict[str, Any]) -> None:
        """Call `wandb.init` with `options`, and `settings` as its `wandb.Settings`."""
        self._calls.submit_call(self._initialize_run, options, settings)
        self._calls.wait_for_calls(CALL_TIMEOUT, 0)  # a slower start overlaps with training

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self._calls.submit_call(self._log_new_metrics, metrics)

    def finish_run(self, summary: dict[str, Any], exit_code: int) -> None:
        timeout = max(CALL_TIMEOUT, self.run.settings.finish_timeout if self.run else 0)
        self._calls.submit_call(self._close_run, summary, exit_code)
        if not self._calls.wait_for_calls(timeout, SIGNAL_CALL_TIMEOUT):
            self._calls.report_failure("it did not respond")
        self._calls.stop_thread()
        if self._calls.has_failed or self._signal_handler.signal:
            thread = threading.Thread(target=_tear_down_service, args=[exit_code], daemon=True)
            thread.start()
            thread.join(1 if self._calls.has_failed else SIGNAL_CALL_TIMEOUT)

    def _initialize_run(self, options: dict[str, Any], settings: dict[str, Any]) -> None:
        import wandb

        self._experiment = run = wandb.init(**options, settings=wandb.Settings(**settings))
        # W&B drops rows behind its own step counter, so charts use env_steps.
        run.define_metric("env_steps")
        run.define_metric("*", step_metric="env_steps")
        # A killed process may not have sent its last rows, and an offline run starts empty.
        self._last_logged_step = run.summary.get("env_steps", -1)

    def _log_new_metrics(self, metrics: Mapping[str, float]) -> None:
        if "env_steps" in metrics:
            if metrics["env_steps"] <= self._last_logged_step:
                return
            self._last_logged_step = int(metrics["env_steps"])
        super().log_metrics(metrics)

    def _close_run(self, summary: dict[str, Any], exit_code: int) -> None:
        # The summary's env_steps stays that of the last row, which a resume relies on.
        self.run.summary.update({key: summary[key] for key in summary if key != "env_steps"})
        self.run.finish(exit_code=exit_code)

    def _warn_of_failure(self, reason: str) -> None:
        log.warning(
            "W&B tracking stopped (%s). metrics.csv has every row, and `inferl resume %s` "
            "sends those that W&B lacks.",
            reason,
            self.save_dir,
        )


def _tear_down_service(exit_code: int) -> None:
    """Disconnect from wandb-core, unless the caller has a W&B run of their own.

    A dead or blocked wandb-core would otherwise fail W&B's exit handler and every later run.
    """
    with suppress(BaseException):
        if (wandb := sys.modules.get("wandb")) and wandb.run is None:
            wandb.teardown(exit_code)
