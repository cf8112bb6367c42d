"""Measures how often the report's verdict names a winner among simulated arms.

python benchmarks/verdict_errors.py

Each cell has the percentage of 1,000 studies with a winner when the arms' means are equal, and
then the power: the percentage in which the first arm wins once it leads by EFFECT_SIZE.
"""

import itertools
from collections.abc import Callable

import numpy as np
from common import print_table

from inferl.app.reporting.verdicts import compute_verdicts

STUDY_COUNT = 1000
EFFECT_SIZE = {5: 2.0, 20: 1.0}  # by seed count, in root mean square standard deviations
DESIGNS = [(1, 2), (1, 6), (4, 2)]  # the numbers of tasks and arms

type Sampler = Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]


def sample_skewed(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return rng.exponential(size=shape) - 1


def sample_bimodal(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Each seed solves the task or fails, with equal probability."""
    return (rng.choice([-1, 1], shape) + 0.1 * rng.normal(size=shape)) / np.sqrt(1.01)


def sample_normal(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return rng.normal(size=shape)


# Each has a sampler with mean 0 and variance 1, and the last arm's relative standard deviation.
DISTRIBUTIONS: dict[str, tuple[Sampler, float]] = {
    "Normal": (sample_normal, 1),
    "Skewed (exponential)": (sample_skewed, 1),
    "Bimodal (solved or failed)": (sample_bimodal, 1),
    "Normal, spreads 1 to 4": (sample_normal, 4),
    "Skewed, spreads 1 to 4": (sample_skewed, 4),
}


def list_winners(study: np.ndarray) -> set[str]:
    """`study` has shape [tasks, arms, seeds]."""
    scores = {
        str(task): {str(arm): sample for arm, sample in enumerate(arms)}
        for task, arms in enumerate(study)
    }
    return {verdict.first for verdict in compute_verdicts(scores) if verdict.outcome == "clear"}


def measure_cell(name: str, seed_count: int, task_count: int, arm_count: int) -> str:
    sample, spread_ratio = DISTRIBUTIONS[name]
    spreads = np.linspace(1, spread_ratio, arm_count)[:, None]
    studies = sample(np.random.default_rng(0), (STUDY_COUNT, task_count, arm_count, seed_count))
    studies *= spreads / np.sqrt(np.mean(spreads**2))
    error_rate = np.mean([bool(list_winners(study)) for study in studies])
    studies[:, :, 0] += EFFECT_SIZE[seed_count]
    power = np.mean(["0" in list_winners(study) for study in studies])
    return f"{100 * error_rate:.1f} ({100 * power:.0f})"


def main() -> None:
    print_table(
        ["Returns", "Seeds", *(f"{tasks} × {arms} arms" for tasks, arms in DESIGNS)],
        (
            [name, seed_count, *(measure_cell(name, seed_count, *design) for design in DESIGNS)]
            for name, seed_count in itertools.product(DISTRIBUTIONS, EFFECT_SIZE)
        ),
    )


if __name__ == "__main__":
    main()
