"""Runs trials concurrently on this machine, each in a process, so that a crash ends only one."""

import logging
import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

import filelock

from inferl.app.experiments.resources import ResourcePool
from inferl.app.experiments.trial import PollCallback, TrialOutcome, TrialSpec
from inferl.app.experiments.trial_process import start_trial_process
from inferl.app.training.signals import (
    STOP_TIMEOUT,
    SignalHandler,
    TrainingInterrupted,
    get_stop_notice,
)

log = logging.getLogger("inferl")

POLL_INTERVAL_SECONDS = 0.2


class _RunningTrial(NamedTuple):
    trial: TrialSpec
    process: BaseProcess
    claim: filelock.BaseFileLock


def run_trials(
    trials: list[TrialSpec],
    workers: int | None = None,
    on_poll: PollCallback = lambda running: (),
    trials_per_gpu: int = 1,
) -> Iterator[TrialOutcome]:
    """Yield each trial as it ends, with an error message if it failed.

    Several commands can share the trials: each waits for those that another one has claimed.

    Args:
        trials: In the order in which to start them. Their parent directory must exist.
        workers: The maximum number of concurrent trials. By default, as many as fit.
        on_poll: Called periodically with the running trials. Those that it returns are stopped.
        trials_per_gpu: The trials that may share a GPU.
    """
    if os.environ.get("WANDB_RUN_ID"):
        log.warning("WANDB_RUN_ID is ignored: each run needs its own id.")
    pending = deque(trials)
    claimed_elsewhere: list[TrialSpec] = []
    running: dict[Any, _RunningTrial] = {}
    pool = ResourcePool(workers, trials_per_gpu)
    handler = SignalHandler()
    # Each trial enforces its own timeout, and may need longer to write its checkpoint.
    with handler.enforce_timeout(STOP_TIMEOUT, get_stop_notice()), handler.pause_timeout(), handler:
        try:
            while (running or pending) and not handler.signal:
                while pending and (variables := pool.acquire_resources(pending[0])) is not None:
                    trial = pending.popleft()
                    claim = _claim_trial(trial)
                    if claim and not (outcome := _find_outcome(trial)):
                        process = start_trial_process(trial, variables)
                        running[process.sentinel] = _RunningTrial(trial, process, claim)
                        continue
                    pool.release_resources(trial)
                    if claim and outcome:
                        claim.release()
                        yield outcome
                    else:
                        claimed_elsewhere.append(trial)
                stopped_trials = on_poll([entry.trial for entry in running.values()])
                for trial, process, _ in running.values():
                    if trial in stopped_trials:
                        process.terminate()
                if claimed_elsewhere and not running:
                    time.sleep(POLL_INTERVAL_SECONDS)
                for sentinel in wait(running, POLL_INTERVAL_SECONDS) if running else ():
                    trial, process, claim = running.pop(sentinel)
                    process.join()
                    claim.release()
                    pool.release_resources(trial)
                    if not handler.signal:
                        yield trial, trial.describe_failure(process.exitcode)
                pending += claimed_elsewhere
                claimed_elsewhere.clear()
        finally:
            _stop_trials(list(running.values()))
    if handler.signal:
        raise TrainingInterrupted(
            handler.signal, "Stopped. The same command continues from the checkpoints."
        )


def _claim_trial(trial: TrialSpec) -> filelock.BaseFileLock | None:
    """Return the held lock that keeps other commands from starting `trial`, if it is free."""
    path = trial.directory.path
    claim = filelock.FileLock(path.with_name(f".{path.name}.lock"), blocking=False)
    with suppress(filelock.Timeout):
        claim.acquire()
        return claim
    return None


def _find_outcome(trial: TrialSpec) -> TrialOutcome | None:
    """Return the outcome of a trial that must not start: another command may have ended it."""
    if trial.has_result():
        return trial, trial.describe_failure(None)
    if trial.has_changed_sources():
        inputs = "code or init_from" if trial.config.init_from else "code"
        return trial, f"its source {inputs} was edited after the command started"
    return None


def _stop_trials(entries: list[_RunningTrial]) -> None:
    """Wait for each process to save and exit. A second Ctrl-C kills the remaining ones."""
    try:
        for entry in entries:
            entry.process.terminate()
        for entry in entries:
            entry.process.join()
    finally:
        for entry in entries:
            entry.process.kill()
            entry.claim.release()
