"""Runs the GPU tests, and times training on a GPU beside Stable-Baselines3 (SB3).

This is `make test-gpu`. It writes one result file, and fails if a test or a target does.
"""

import importlib.util
import os
import platform
import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import redirect_stdout
from typing import NamedTuple

import torch
from common import OUTPUT_DIRECTORY, print_table
from timing.throughput import measure_inferl, measure_sb3

OPTIONS = Namespace(gpu=True, threads=1)
MAX_TEST_WORKERS = 12
NO_CALLBACKS = "eval.every=None diagnostics.every=None log.progress=false"
CARTPOLE_DQN = "dqn net.hidden=[128,128] algo.batch_size=64 algo.learning_starts=64 algo.n_step=1"
PONG_DQN = (
    "ddqn/pong algo.name=dqn algo.learning_starts=256 algo.n_step=1 algo.epsilon.start=0.05 "
    "algo.epsilon.end=0.05"
)


class Task(NamedTuple):
    """`target` is a ratio to SB3 on the first task of the same `name`."""

    name: str
    env_count: int
    arm: str
    step_count: int
    sb3_step_count: int
    target: float


# DQN on Pong replays 8 samples per step. PPO has rollouts of 128 steps per environment.
TASKS = [
    Task("DQN, CartPole", 1, CARTPOLE_DQN, 12_000, 1600, 5),
    Task("DQN, Pong", 1, PONG_DQN, 6000, 1600, 4),
    Task("DQN, Pong", 16, PONG_DQN, 25_600, 2560, 20),
    Task("DQN, Pong", 64, f"{PONG_DQN} algo.batch_size=256 algo.train_every=32", 51_200, 7680, 50),
    Task("PPO, Pong", 8, "ppo/pong", 32_768, 8192, 4),
    Task(
        "PPO, Pong", 64, "ppo/pong algo.rollout_steps=8192 algo.batch_size=2048", 65_536, 24_576, 10
    ),
]
HEADER = ["Task", "Environments", "SB3", "Backprop", "PC", "PC / SB3", "PC / first SB3", "Target"]


def run_tests() -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "--tb=short", "--show-capture=no"]
    if importlib.util.find_spec("xdist"):
        command += ["-n", str(min(os.cpu_count(), MAX_TEST_WORKERS))]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def measure_tasks() -> Iterator[list[str]]:
    """Yield each task's row of steps per second and ratios."""
    baselines = {}
    for task in TASKS:
        arm = f"{task.arm} {NO_CALLBACKS} env.num_envs={task.env_count} steps={task.step_count}"
        sb3 = measure_sb3(arm, task.sb3_step_count, OPTIONS, steady_state=True)
        backprop, pc = (
            measure_inferl(f"{arm} rule.name={rule}", OPTIONS, steady_state=True)
            for rule in ("bp", "pc")
        )
        ratio = pc / baselines.setdefault(task.name, sb3)
        speeds = [f"{speed:,.0f}" for speed in (sb3, backprop, pc)]
        verdict = f"{task.target}: {'met' if ratio >= task.target else 'missed'}"
        yield [task.name, str(task.env_count), *speeds, f"{pc / sb3:.1f}", f"{ratio:.1f}", verdict]


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit(f"{sys.executable} has torch {torch.__version__}, which finds no GPU.")
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    path = OUTPUT_DIRECTORY / "gpu.md"
    tests = run_tests()
    with path.open("w") as file, redirect_stdout(file):
        print(f"{torch.cuda.get_device_name()}, {os.cpu_count()} CPU cores,", end=" ")
        print(f"Python {platform.python_version()}, torch {torch.__version__}\n")
        print(f"```\n{tests.stdout}```\n", flush=True)
        print_table(HEADER, measure_tasks())
    report = path.read_text()
    print(report, path, sep="")
    sys.exit(tests.returncode or ": missed |" in report)


if __name__ == "__main__":
    main()
