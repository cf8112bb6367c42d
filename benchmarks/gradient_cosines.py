"""Measures the cosine between a preset's gradient and backprop's, as its diagnostics log it.

python benchmarks/gradient_cosines.py "PRESET key=value ..." ...
"""

import sys

import numpy as np
from common import print_table, train_arms

POLICY_ALGORITHMS = ("a2c", "cem", "ppo", "reinforce")


def add_uniform_interval(arm: str) -> str:
    """The default schedule is denser at the start of a run, which would bias a median."""
    preset, *overrides = arm.split()
    interval = 50_000 if preset.startswith(POLICY_ALGORITHMS) else 20_000
    return " ".join([preset, f"diagnostics.every={interval}", *overrides])


def format_medians(rows: np.ndarray, prefix: str) -> list[str]:
    """Format the median cosine of the whole network, and that of each layer."""
    names = [name for name in rows.dtype.names if name.startswith(f"{prefix}gradient_cosine")]
    total, *layers = [f"{np.nanmedian(rows[name]):.2f}" for name in sorted(names)] or [""]
    return [total, ", ".join(layers)]


def main(*arms: str) -> None:
    table = []
    for arm, (trial,) in train_arms(list(map(add_uniform_interval, arms)), range(1)).items():
        rows = np.genfromtxt(trial.directory.metrics_path, delimiter=",", names=True, ndmin=1)
        table.append([arm, *format_medians(rows, ""), *format_medians(rows, "critic_")])
    print_table(["Arm", "Network", "By layer", "Critic", "By layer"], table)


if __name__ == "__main__":
    main(*sys.argv[1:])
