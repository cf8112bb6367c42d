"""Measures the returns of policy methods.

python benchmarks/policy_gradient_returns.py SEED_COUNT "PRESET key=value ..." ...
"""

import sys

import numpy as np
from common import print_table, train_arms

from inferl import evaluate
from inferl.app.reporting.metrics import SUMMARY_METRICS
from inferl.app.reporting.run_record import RunRecord


def format_scores(scores: list[float]) -> str:
    """Format the mean and each seed's score. There are too few seeds for an interval."""
    return f"{np.mean(scores):,.0f} ({', '.join(f'{score:.0f}' for score in scores)})"


def main(seed_count: str, *arms: str) -> None:
    rows = []
    for arm, trials in train_arms(list(arms), range(int(seed_count))).items():
        columns = [
            [evaluate(trial.directory.path, episodes=10)["mean_return"] for trial in trials],
            [
                SUMMARY_METRICS["final_return"].compute_value(RunRecord(trial.directory))
                for trial in trials
            ],
            [trial.read_final_summary()["mean_return"] for trial in trials],
        ]
        rows.append([arm, *map(format_scores, columns)])
    print_table(["Arm", "Evaluation", "Final training return", "Mean training return"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
