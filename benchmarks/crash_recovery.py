"""Kills runs at random times, and checks that each resumes to the uninterrupted run's files.

    python benchmarks/crash_recovery.py [KILL_COUNT] [key=value ...]

Each run is killed and resumed several times. Checkpoints are frequent, so that many kills interrupt
a write. A fork server does the imports beforehand, so that no kill interrupts those.
"""

import multiprocessing
import random
import shutil
import signal
import sys
import time
from multiprocessing.synchronize import Event

import torch
from common import OUTPUT_DIRECTORY

import inferl
from inferl.app.artifacts.run_directory import RunDirectory

DEFAULT_KILL_COUNT = 50
BASE_OVERRIDES = {
    "steps": 6000,
    "checkpoint.every": 20,
    "eval": {"every": 500, "episodes": 1},
    "log": {"every": 70, "progress": False},
    "net.hidden": [32, 32],
    "algo": {"buffer_size": 1000, "n_step": 3, "learning_starts": 100},
    "env.num_envs": 2,
    "wandb.mode": "disabled",
}


def train_or_resume(directory: RunDirectory, overrides: list[str], started: Event) -> None:
    started.set()
    if directory.config_path.exists():
        inferl.resume(directory.path)
    else:
        inferl.train("ddqn", BASE_OVERRIDES, overrides, out=directory.path)


def run_with_timeout(directory: RunDirectory, overrides: list[str], timeout: float | None) -> bool:
    """Train in a child process. Return whether it was killed, after `timeout` seconds."""
    started = multiprocessing.Event()
    process = multiprocessing.Process(target=train_or_resume, args=(directory, overrides, started))
    process.start()
    started.wait()
    process.join(timeout)
    process.kill()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL), process.exitcode
    return process.exitcode != 0


def read_run_bytes(directory: RunDirectory) -> list[bytes]:
    """Return the last and best weights, episodes.csv and metrics.csv."""
    weights = [
        tensor.numpy().tobytes()
        for path in (directory.last_checkpoint_path, directory.best_checkpoint_path)
        for tensor in torch.load(path, weights_only=True)["state_dict"].values()
    ]
    return [*weights, directory.episodes_path.read_bytes(), directory.metrics_path.read_bytes()]


def main(max_kill_count: int, overrides: list[str]) -> None:
    multiprocessing.set_start_method("forkserver")
    multiprocessing.set_forkserver_preload(["inferl.app.training.run"])
    root = OUTPUT_DIRECTORY / "crash-recovery"
    shutil.rmtree(root, ignore_errors=True)
    run_with_timeout(RunDirectory(root / "warm-up"), overrides, None)

    uninterrupted = RunDirectory(root / "uninterrupted")
    start_time = time.monotonic()
    run_with_timeout(uninterrupted, overrides, None)
    duration = time.monotonic() - start_time
    expected_bytes = read_run_bytes(uninterrupted)

    rng = random.Random(0)
    kill_count = 0
    partial_write_count = 0
    run_count = 0
    while kill_count < max_kill_count:
        directory = RunDirectory(root / str(run_count))
        while True:
            timeout = rng.uniform(0, duration / 2) if kill_count < max_kill_count else None
            if not run_with_timeout(directory, overrides, timeout):
                break
            kill_count += 1
            partial_write_count += any(directory.path.rglob("*.partial"))
        assert read_run_bytes(directory) == expected_bytes, f"{directory.path} differs"
        run_count += 1
    print(
        f"{kill_count} kills in {run_count} runs, {partial_write_count} of them during a write. "
        "Every run matches the uninterrupted one."
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else DEFAULT_KILL_COUNT, sys.argv[2:])
