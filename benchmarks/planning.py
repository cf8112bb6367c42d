"""Times `dry_run=true` on 10,000 trials, and compares its cost estimates with real runs."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import QUIET_OVERRIDES, print_table

import inferl
from inferl.app.artifacts.run_directory import RunDirectory

RATES = ",".join(f"{index}.0e-4" for index in range(1, 51))
SWEEP = """
command: [inferl, train, ddqn, "${args}"]
method: random
run_cap: 10000
parameters:
  optim.lr: {distribution: log_uniform_values, min: 0.0001, max: 0.01}
  algo.n_step: {min: 1, max: 10}
  rule.name: {values: [pc, bp]}
"""
COMMANDS = {
    "`compare`, 100 arms of 100 seeds": f"compare ddqn rule.name=pc,bp optim.lr={RATES} seeds=100",
    "`sweep`, 10,000 random configs": "sweep sweep.yaml",
}
ESTIMATED_RUNS = [
    "ddqn steps=10000",
    "ddqn steps=2000 net.hidden=[512,512] rule.name=bp",
    "ppo env.id=HalfCheetah-v5 steps=20480",
    "ddqn/minatar steps=10000",
]


def measure_command(arguments: str) -> list[str]:
    """Return the CPU seconds and the wall seconds of a new process."""
    start_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    start_time = time.perf_counter()
    command = [sys.executable, "-m", "inferl", *arguments.split(), "dry_run=true"]
    assert "10,000 trials" in subprocess.check_output(command, text=True)
    cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start_seconds
    return [f"{cpu_seconds:.1f}", f"{time.perf_counter() - start_time:.1f}"]


def compare_estimate(arm: str) -> list[str]:
    preset, *overrides = arm.split()
    plan = inferl.compare(preset, QUIET_OVERRIDES, overrides, seeds=1, dry_run=True)
    run = inferl.train(preset, QUIET_OVERRIDES, overrides)
    seconds = RunDirectory(run).read_summary()["train_seconds"]
    return [f"`{arm}`", f"{plan.core_seconds:.1f}", f"{seconds:.1f}"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        Path("sweep.yaml").write_text(SWEEP)
        rows = ([label, *measure_command(command)] for label, command in COMMANDS.items())
        print_table(["Plan", "CPU seconds", "Seconds"], rows)
        print_table(["Run", "Estimated seconds", "Seconds"], map(compare_estimate, ESTIMATED_RUNS))
