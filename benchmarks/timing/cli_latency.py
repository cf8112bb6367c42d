"""Measures each command's time and memory, on a base workload and on ten times that workload."""

import json
import os
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from pathlib import Path
from typing import NamedTuple

from common import print_table

# Fills the replay buffer, and makes no update.
COLLECTION_ARM = "ddqn algo.learning_starts=1e9 algo.buffer_size=1e6 eval.every=None"
COMPILATION_ARMS = ["ddqn/cartpole steps=1100", "ppo steps=2048", "ddqn/minatar steps=5010"]
TIMESTAMP_ENV_SOURCE = """
import pathlib, time, gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

class FirstStepTimestampEnv(CartPoleEnv):
    def step(self, action):
        if not (path := pathlib.Path("first-step")).exists():
            path.write_text(str(time.time()))
        return super().step(action)

gymnasium.register("Timestamp-v0", FirstStepTimestampEnv)
"""


class ResourceUsage(NamedTuple):
    seconds: float  # from launch to exit
    megabytes: float  # the peak resident memory of any one process

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.megabytes:.0f} MB"


def measure_command(arguments: str, working_directory: Path, **variables: str) -> ResourceUsage:
    """Run `inferl ARGUMENTS` with the additional environment `variables`."""
    start_time = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "inferl", *arguments.split()],
        cwd=working_directory,
        env=os.environ | {"WANDB_MODE": "offline"} | variables,
        stdout=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return ResourceUsage(time.perf_counter() - start_time, usage.ru_maxrss / 1000)


def measure_compilation(arm: str, working_directory: Path) -> float:
    """Return the seconds that an empty kernel cache adds to training `arm`."""
    with tempfile.TemporaryDirectory() as cache_directory:
        cold = measure_command(f"train {arm}", working_directory, NUMBA_CACHE_DIR=cache_directory)
        warm = measure_command(f"train {arm}", working_directory, NUMBA_CACHE_DIR=cache_directory)
    return cold.seconds - warm.seconds


def measure_startup(working_directory: Path) -> float:
    """Return the seconds from launch to the first environment step, with a warm kernel cache."""
    (working_directory / "timestamp_env.py").write_text(TIMESTAMP_ENV_SOURCE)
    arguments = "train ddqn/cartpole env.id=timestamp_env:Timestamp-v0 steps=1"
    measure_command(arguments, working_directory)  # fills the cache
    timestamp_path = working_directory / "first-step"
    timestamp_path.unlink()
    launch_time = time.time()
    measure_command(arguments, working_directory)
    return float(timestamp_path.read_text()) - launch_time


def measure_workload(scale: int, working_directory: Path) -> dict[str, str]:
    """Return the table cell of each command, with its workload multiplied by `scale`."""
    stored_steps = 20_000 * scale
    commands = {
        "`train`, 5,000 steps": f"train ddqn steps={5000 * scale} out=trained-{scale}",
        "`train`, 20,000 stored": f"train {COLLECTION_ARM} steps={stored_steps} out=stored-{scale}",
        "`resume` of that run": f"resume stored-{scale} steps={stored_steps + 1}",
        "`eval`, 50 episodes": f"eval trained-1 episodes={50 * scale}",
        "`compare`, 4 short runs": "compare ddqn rule.name=pc,bp steps=300 "
        f"wandb.mode=disabled seeds={2 * scale} out=study-{scale}",
        "`report` of those": f"report study-{scale}",
    }
    cells = {
        label: str(measure_command(arguments, working_directory))
        for label, arguments in commands.items()
    }
    summary = json.loads((working_directory / f"stored-{scale}/summary.json").read_text())
    return cells | {"All saves of the stored steps": f"{summary['checkpoint_seconds']:.2f} s"}


def benchmark_reuse(options: Namespace) -> None:
    """Time the commands that read a run, on a small one and on one with a 250 MB replay buffer."""
    arms = {
        "CartPole": "ddqn steps=1000 eval.every=1000",
        "Pong, 40,000 stored": "ddqn/pong steps=40000 algo.learning_starts=1e9 "
        "algo.epsilon.end=1 eval.every=None",
    }
    commands = [
        "eval RUN episodes=1 env.max_episode_steps=50 sample=true",
        "export RUN policy.onnx",
        "export RUN policy.pt",
        "train RUN/config.yaml init_from=RUN steps=1",
        "resume RUN",
    ]
    rows = [[f"`{command}`"] for command in commands]
    for arm in arms.values():
        with tempfile.TemporaryDirectory() as directory_name:
            directory = Path(directory_name)
            measure_command(f"train {arm} out=RUN", directory, WANDB_MODE="disabled")
            for row, command in zip(rows, commands, strict=True):
                row.append(str(measure_command(command, directory, WANDB_MODE="disabled")))
    print_table(["Command", *arms], rows)


def benchmark_commands(options: Namespace) -> None:
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        rows = [
            [f"Compiling for `{arm.split()[0]}`", f"{measure_compilation(arm, directory):.1f}"]
            for arm in COMPILATION_ARMS
        ]
        rows.append(["From launch to the first step", f"{measure_startup(directory):.1f}"])
        print_table(["Start-up", "Seconds"], rows)
        base_cells = measure_workload(1, directory)
        scaled_cells = measure_workload(10, directory)
    rows = [[label, cell, scaled_cells[label]] for label, cell in base_cells.items()]
    print_table(["Command", "Base workload", "Ten times the workload"], rows)
