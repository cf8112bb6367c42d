"""Submits trials as SLURM job arrays through submitit, and follows them with squeue.

Each trial's job id is in a file beside its run, so any later command can reattach to it. Nothing
here needs sacct, which submitit's own job states do.
"""

import getpass
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import submitit
from submitit.core.utils import FailedSubmissionError

from inferl.app.artifacts import atomic_io
from inferl.app.experiments import local_executor
from inferl.app.experiments.resources import count_ranks
from inferl.app.experiments.slurm_settings import SlurmSettings
from inferl.app.experiments.trial import PollCallback, TrialOutcome, TrialSpec
from inferl.app.training.signals import TrainingInterrupted
from inferl.errors import BadInputError

log = logging.getLogger("inferl")

JOB_DIRECTORY = "slurm"  # submitit's scripts, pickles and logs
MAX_ARRAY_SIZE = 1000  # SLURM's default MaxArraySize is 1001
MAX_REQUEUE_COUNT = 1000
# Queries start often, for short trials, and become rare, for the controller's sake.
MIN_POLL_SECONDS = 1.0
MAX_POLL_SECONDS = 30.0
POLL_GROWTH = 1.1
# A job has failed once it has left the queue and its result is still not visible after this time.
FILE_SYSTEM_DELAY_SECONDS = 5.0


class TrialJob(submitit.helpers.Checkpointable):
    """Runs one trial on a node. At the warning of the time limit, it saves and is requeued."""

    def __init__(self, trial: TrialSpec) -> None:
        self._serialized_trial = trial.serialize()
        self._import_path = list(map(os.path.abspath, sys.path))

    def __call__(self) -> None:
        sys.path[:] = self._import_path
        trial = TrialSpec.deserialize(self._serialized_trial)
        has_timed_out = threading.Event()

        def stop_trial(*_: Any) -> None:
            has_timed_out.set()
            signal.raise_signal(signal.SIGTERM)

        # SLURM may send it to every process of the job. They inherit this thread's mask, and
        # only the other thread receives it.
        requeue_job: Any = signal.signal(signal.SIGUSR2, stop_trial)
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
        try:
            ((_, error),) = local_executor.run_trials([trial], workers=1)
            print(error or "finished")
        except TrainingInterrupted:  # after a pre-emption, SLURM requeues the job itself
            if has_timed_out.is_set():
                requeue_job(signal.SIGUSR2)


def run_trials(
    trials: list[TrialSpec], settings: SlurmSettings, workers: int | None, on_poll: PollCallback
) -> Iterator[TrialOutcome]:
    """Submit the trials that have no job in the queue, and yield each trial as its job ends.

    Args:
        trials: They share a parent directory, which must exist.
        settings: The `slurm.*` options.
        workers: The maximum number of concurrent jobs in each array.
        on_poll: Called periodically with the running trials. Those that it returns are cancelled.
    """
    if not trials:
        return
    job_directory = trials[0].directory.path.parent / JOB_DIRECTORY
    job_directory.mkdir(exist_ok=True)
    with filelock.FileLock(job_directory / ".lock"):
        states = _query_jobs()
        if states is None:
            raise BadInputError("executor=slurm: squeue failed, so nothing was submitted.")
        missing = [t for t in trials if _read_job_id(t) not in states and not t.has_result()]
        _submit_trials(missing, settings, workers, job_directory)
    log.info("Submitted %d jobs. %d were in the queue.", len(missing), len(trials) - len(missing))
    try:
        yield from _follow_jobs(trials, on_poll, job_directory)
    except KeyboardInterrupt as error:
        message = "Detached. The jobs continue, and the same command reattaches to them."
        raise TrainingInterrupted(getattr(error, "signal", signal.SIGINT), message) from None


def _submit_trials(
    trials: list[TrialSpec], settings: SlurmSettings, workers: int | None, job_directory: Path
) -> None:
    groups: dict[tuple[int, int], list[TrialSpec]] = {}
    for trial in trials:
        rank_count = count_ranks(trial.config)
        gpu_count = rank_count if trial.config.trainer.accelerator in ("gpu", "cuda") else 0
        groups.setdefault((trial.config.threads * rank_count, gpu_count), []).append(trial)
    for (core_count, gpu_count), group in groups.items():
        options = {"job_name": "inferl", "requeue": True, "cpus_per_task": core_count}
        if gpu_count and not any(name.startswith(("gpus", "gres")) for name in settings.options):
            options["gpus_per_node"] = gpu_count
        executor = submitit.SlurmExecutor(job_directory, max_num_timeout=MAX_REQUEUE_COUNT)
        executor.update_parameters(
            time=settings.time,
            signal_delay_s=settings.signal_delay_seconds,
            setup=settings.setup,
            stderr_to_stdout=True,
            array_parallelism=workers or MAX_ARRAY_SIZE,
            additional_parameters=options | settings.options,
        )
        for start in range(0, len(group), MAX_ARRAY_SIZE):
            batch = group[start : start + MAX_ARRAY_SIZE]
            try:
                jobs = executor.submit_array(list(map(TrialJob, batch)))
            except (FailedSubmissionError, submitit.core.utils.FailedJobError) as error:
                raise BadInputError(f"slurm: {' '.join(str(error).split())[:500]}") from None
            for trial, job in zip(batch, jobs, strict=True):
                atomic_io.write_text(_get_job_path(trial), job.job_id)


def _follow_jobs(
    trials: list[TrialSpec], on_poll: PollCallback, job_directory: Path
) -> Iterator[TrialOutcome]:
    remaining = [(trial, _read_job_id(trial)) for trial in trials]
    absence_times: dict[str, float] = {}
    interval = MIN_POLL_SECONDS
    while remaining:
        time.sleep(interval)
        interval = min(interval * POLL_GROWTH, MAX_POLL_SECONDS)
        if (states := _query_jobs()) is None:
            continue
        running = [(trial, job_id) for trial, job_id in remaining if states.get(job_id) == "R"]
        stopped_trials = on_poll([trial for trial, _ in running])
        if job_ids := [job_id for trial, job_id in running if trial in stopped_trials]:
            subprocess.run(["scancel", *job_ids], check=False)
        active = []
        for trial, job_id in remaining:
            now = time.monotonic()
            if job_id in states:
                active.append((trial, job_id))
            elif trial.has_result():
                yield trial, trial.describe_failure(None)
            elif now - absence_times.setdefault(job_id, now) < FILE_SYSTEM_DELAY_SECONDS:
                active.append((trial, job_id))
            else:
                logs = job_directory / f"{job_id}_*.out"
                yield trial, f"job {job_id} {trial.describe_failure(None)}; see {logs}"
        remaining = active


def _query_jobs() -> dict[str, str] | None:
    """Return the state code of each of the user's queued jobs, or None if squeue fails."""
    command = ["squeue", "--all", "--array", "--noheader", "--format=%i %t"]
    variables = {name: value for name, value in os.environ.items() if "SQUEUE_" not in name}
    result = subprocess.run(
        [*command, "--user", getpass.getuser()], capture_output=True, text=True, env=variables
    )
    if result.returncode:
        log.warning("%s", result.stderr.strip())
        return None
    return dict(line.split() for line in result.stdout.splitlines())


def _get_job_path(trial: TrialSpec) -> Path:
    return trial.directory.path.with_suffix(".job")


def _read_job_id(trial: TrialSpec) -> str:
    path = _get_job_path(trial)
    return path.read_text() if path.exists() else ""
