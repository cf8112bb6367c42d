"""Shared by the benchmarks: training many runs, confidence intervals and Markdown tables."""

import os
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
from scipy import stats

from inferl.app.config.loading import load_config
from inferl.app.experiments.local_executor import run_trials
from inferl.app.experiments.trial import TrialSpec

os.environ["WANDB_ERROR_REPORTING"] = "false"

OUTPUT_DIRECTORY = Path("runs/benchmarks")
QUIET_OVERRIDES = ["wandb.mode=disabled", "log.progress=false", "eval.every=None"]


def build_trial(arm: str, seed: int) -> TrialSpec:
    """Return one seed's trial of `arm`, a preset and its overrides separated by spaces."""
    preset, *overrides = arm.split()
    config = load_config(preset, [QUIET_OVERRIDES, overrides, {"seed": seed}])
    return TrialSpec.from_config(OUTPUT_DIRECTORY, config)


def train_trials(trials: list[TrialSpec], *, allow_divergence: bool = False) -> None:
    """Train or resume `trials` on $WORKERS processes, and exit at the first failure."""
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    worker_count = int(os.environ.get("WORKERS", os.cpu_count()))
    for trial, error in run_trials(trials, worker_count):
        if error and not (allow_divergence and "diverged" in error):
            raise SystemExit(f"{trial.directory.path}: {error}")


def train_arms(arms: list[str], seeds: range) -> dict[str, list[TrialSpec]]:
    """Train every arm on `seeds`, reusing finished runs, and return each arm's trials."""
    trials = {arm: [build_trial(arm, seed) for seed in seeds] for arm in arms}
    train_trials([trial for arm in arms for trial in trials[arm] if not trial.read_final_summary()])
    return trials


def read_returns(trial: TrialSpec) -> np.ndarray:
    """Return the return of each training episode."""
    episodes = np.genfromtxt(trial.directory.episodes_path, delimiter=",", names=True, ndmin=1)
    return episodes["return_"]  # NumPy appends an underscore to the Python keyword


def format_interval(*samples: Sequence[float], statistic: Callable = np.mean, digits=0) -> str:
    """Format `statistic` of `samples` with its 95% bootstrap interval."""
    low, high = stats.bootstrap(samples, statistic, method="percentile", rng=0).confidence_interval
    return f"{statistic(*samples):.{digits}f} [{low:.{digits}f}, {high:.{digits}f}]"


def print_table(header: list[str], rows: Iterable[list]) -> None:
    """Print a Markdown table."""
    for row in chain([header, ["---"] * len(header)], rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print()
