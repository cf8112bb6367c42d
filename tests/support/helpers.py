"""Overrides, readers and assertions that several test files share."""

import csv
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from inferl.modules.backend.dispatch import Backend

ROOT = Path(__file__).parents[2]
# A short run that still wraps its buffer, updates its target network and evaluates.
SMALL_RUN_OVERRIDES = {
    "net.hidden": [16, 16],
    "algo.batch_size": 16,
    "algo.buffer_size": 100,
    "algo.learning_starts": 30,
    "algo.target_every": 25,
    "algo.epsilon.decay": 200,
    "eval.every": 100,
    "eval.episodes": 1,
    "log.every": 50,
    "log.progress": False,
}
Q_METHODS = ["dqn", "ddqn", "vdqn", "dvdqn", "tabular"]
_COMMON = {key: value for key, value in SMALL_RUN_OVERRIDES.items() if not key.startswith("algo.")}
SMALL_POLICY_OVERRIDES = {
    "cem": {**_COMMON, "algo.batch_size": 3},
    "reinforce": {**_COMMON, "algo.batch_size": 2},
    "a2c": {**_COMMON, "algo.rollout_steps": 10},
    "ppo": {**_COMMON, "algo.rollout_steps": 48, "algo.batch_size": 15, "algo.epochs": 2},
}
SMALL_RUN_ARGUMENTS = [f"{key}={value}" for key, value in SMALL_RUN_OVERRIDES.items()]

needs_gpu = pytest.mark.gpu
all_accelerators = pytest.mark.parametrize(
    "accelerator", ["cpu", pytest.param("gpu", marks=needs_gpu)]
)


def make_backend(name):
    device = torch.device("cuda" if name == "cuda" else "cpu")
    return Backend(device, torch.float64, compiled=name == "compiled")


def build_environment(**extra):
    return {**os.environ, "PYTHONPATH": f"{ROOT / 'src'}{os.pathsep}{ROOT / 'tests'}", **extra}


def start_cli(*arguments, **options):
    command = [sys.executable, "-m", "inferl", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, **{"env": build_environment(), **pipes, **options})


def wait_until(condition, process, timeout=180):
    deadline = time.monotonic() + timeout
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.02)


def read_csv_rows(path):
    with open(path) as file:
        return list(csv.DictReader(file))


def read_summary(run):
    return json.loads(Path(run, "summary.json").read_text())


def read_checkpoint(run, name="last"):
    return torch.load(Path(run, "checkpoints", f"{name}.ckpt"), weights_only=True)


def assert_same_run(first, second):
    checkpoints = [read_checkpoint(run) for run in (first, second)]
    torch.testing.assert_close(*(each["state_dict"] for each in checkpoints), rtol=0, atol=0)
    moments = [[each["state"] for each in saved["optimizer_states"]] for saved in checkpoints]
    torch.testing.assert_close(*moments, rtol=0, atol=0)
    for name in ("episodes.csv", "metrics.csv"):
        assert Path(first, name).read_text() == Path(second, name).read_text()
