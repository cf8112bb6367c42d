"""Measures the returns of presets under each learning rule.

python benchmarks/preset_returns.py SEED_COUNT "PRESET key=value ..." ...
"""

import sys

import numpy as np
from common import format_interval, print_table, train_arms

from inferl import evaluate


def main(seed_count: str, *presets: str) -> None:
    arms = [f"{preset} rule.name={rule}" for preset in presets for rule in ("pc", "bp")]
    rows = []
    for arm, trials in train_arms(arms, range(int(seed_count))).items():
        scores = [evaluate(trial.directory.path)["mean_return"] for trial in trials]
        summaries = [trial.read_final_summary() for trial in trials]
        rows.append(
            [
                arm,
                f"{np.median(scores):.1f}",
                " ".join(f"{score:.0f}" for score in sorted(scores)),
                format_interval([summary["mean_return"] for summary in summaries], digits=1),
                f"{max(summary['train_seconds'] for summary in summaries):.0f}",
            ]
        )
    header = ["Arm", "Median evaluation", "Each seed", "Mean training return", "Maximum seconds"]
    print_table(header, rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
