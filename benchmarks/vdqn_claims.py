"""Tests two claims of the VDQN paper, on its own settings, with equal tuning for each algorithm.

Each algorithm is tuned over the paper's four pairs of learning rate and discount, on seeds apart
from the reported ones. Early progress is the mean return of the first episodes. Unsteadiness is the
median absolute change of the VI loss between rows of metrics.csv, divided by its mean magnitude.
"""

import itertools

import numpy as np
from common import format_interval, print_table, read_returns, train_arms

from inferl.app.experiments.trial import TrialSpec

EPISODES_BY_TASK = {"cartpole-v1": 100, "acrobot": 40, "mountaincar": 25}
ALGORITHMS = ["dqn", "ddqn", "vdqn", "dvdqn"]
TUNING_GRID = [
    f"optim.lr={lr} algo.gamma={gamma}"
    for lr, gamma in itertools.product((1e-2, 1e-3), (0.9, 0.99))
]
TUNING_SEEDS = range(100, 102)
REPORTED_SEEDS = range(8)


def compute_mean_returns(trials: list[TrialSpec]) -> np.ndarray:
    return np.array([read_returns(trial).mean() for trial in trials])


def compute_unsteadiness(trials: list[TrialSpec]) -> np.ndarray:
    losses = [
        np.genfromtxt(trial.directory.metrics_path, delimiter=",", names=True)["vi_loss"]
        for trial in trials
    ]
    return np.array([np.nanmedian(abs(np.diff(loss))) / np.nanmean(abs(loss)) for loss in losses])


def subtract_means(first: np.ndarray, second: np.ndarray, axis: int = -1) -> np.ndarray:
    return first.mean(axis) - second.mean(axis)


def tune_arm(task: str, algorithm: str) -> str:
    """Return the arm of `TUNING_GRID` with the highest mean return on `TUNING_SEEDS`."""
    base_arm = f"vdqn-paper/{task}-{algorithm} episodes={EPISODES_BY_TASK[task]} log.every=200"
    trials = train_arms([f"{base_arm} {overrides}" for overrides in TUNING_GRID], TUNING_SEEDS)
    best_arm = max(trials, key=lambda arm: compute_mean_returns(trials[arm]).mean())
    print(best_arm)
    return best_arm


def train_reported_seeds(arm: str) -> list[TrialSpec]:
    return train_arms([arm], REPORTED_SEEDS)[arm]


def compare_returns(arms: dict[str, str]) -> list[str]:
    """Return the table cells for each algorithm's arm, and for VDQN minus DQN."""
    scores = {name: compute_mean_returns(train_reported_seeds(arm)) for name, arm in arms.items()}
    difference = format_interval(scores["vdqn"], scores["dqn"], statistic=subtract_means)
    return [*map(format_interval, scores.values()), difference]


def compare_unsteadiness(vdqn_arm: str) -> list[str]:
    """Return the table cells for VDQN, for DVDQN with equal settings, and for their difference."""
    vdqn = compute_unsteadiness(train_reported_seeds(vdqn_arm))
    dvdqn = compute_unsteadiness(train_reported_seeds(vdqn_arm.replace("-vdqn ", "-dvdqn ")))
    return [
        format_interval(vdqn, digits=3),
        format_interval(dvdqn, digits=3),
        format_interval(dvdqn, vdqn, statistic=subtract_means, digits=3),
    ]


def main() -> None:
    return_rows = []
    unsteadiness_rows = []
    for task, episode_count in EPISODES_BY_TASK.items():
        arms = {algorithm: tune_arm(task, algorithm) for algorithm in ALGORITHMS}
        return_rows.append([f"{task}, {episode_count} episodes", *compare_returns(arms)])
        unsteadiness_rows.append([task, *compare_unsteadiness(arms["vdqn"])])
    print_table(["Mean return", *map(str.upper, ALGORITHMS), "VDQN minus DQN"], return_rows)
    print_table(["Unsteadiness", "VDQN", "DVDQN", "DVDQN minus VDQN"], unsteadiness_rows)


if __name__ == "__main__":
    main()
