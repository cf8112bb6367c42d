"""Estimates over seeds, with 95% intervals."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

RESAMPLE_COUNT = 2000
CONFIDENCE_LEVEL = 0.95
MAX_DIRECT_PAIR_COUNT = 400  # above this, ranking is faster than comparing all pairs of seeds
MAX_BATCH_ELEMENTS = 1_000_000  # bounds the memory of one batch of resamples


class IntervalEstimate(NamedTuple):
    """`low` and `high` are NaN if there is only one seed."""

    value: float
    low: float
    high: float


def compute_iqm(values: np.ndarray, axis: int = -1) -> Any:
    """Return the interquartile mean."""
    return stats.trim_mean(values, 0.25, axis)


def compute_probability_of_improvement(
    first: np.ndarray, second: np.ndarray, axis: int = -1
) -> Any:
    """Return P(x > y) + P(x = y) / 2, for x in `first` and y in `second`."""
    first_count = first.shape[axis]
    second_count = second.shape[axis]
    if first_count * second_count <= MAX_DIRECT_PAIR_COUNT:
        differences = (
            np.moveaxis(first, axis, -1)[..., None] - np.moveaxis(second, axis, -1)[..., None, :]
        )
        return (np.sign(differences).mean((-2, -1)) + 1) / 2
    ranks = stats.rankdata(np.concatenate([first, second], axis), axis=axis)
    return (ranks.take(range(first_count), axis).mean(axis) - (first_count + 1) / 2) / second_count


def compute_pooled_iqm(*samples: np.ndarray, axis: int = -1) -> Any:
    """Return the interquartile mean of all seeds, given one sample per task."""
    return compute_iqm(np.concatenate(samples, axis), axis)


def compute_mean_improvement(*samples: np.ndarray, axis: int = -1) -> Any:
    """Average the probability of improvement over tasks.

    Args:
        *samples: The first arm's scores in each task, followed by the second arm's.
        axis: The axis of seeds.
    """
    task_count = len(samples) // 2
    pairs = zip(samples[:task_count], samples[task_count:], strict=True)
    return sum(compute_probability_of_improvement(*pair, axis) for pair in pairs) / task_count


def estimate_interval(
    statistic: Callable[..., Any], *samples: np.ndarray, task_count: int = 1
) -> IntervalEstimate:
    """Use Hesterberg's expanded percentile interval: the standard one undercovers on few seeds.

    Each sample is resampled separately, so one sample per task gives the stratified bootstrap.
    """
    value = float(statistic(*samples))
    seed_count = min(map(len, samples))
    if seed_count < 2:
        return IntervalEstimate(value, np.nan, np.nan)
    quantile = stats.t.ppf((1 + CONFIDENCE_LEVEL) / 2, task_count * (seed_count - 1))
    level = 1 - 2 * stats.norm.sf(quantile * np.sqrt(seed_count / (seed_count - 1)))
    low, high = stats.bootstrap(
        samples,
        statistic,
        n_resamples=RESAMPLE_COUNT,
        batch=max(MAX_BATCH_ELEMENTS // sum(map(len, samples)), 1),
        confidence_level=min(level, 1 - 1e-9),
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return IntervalEstimate(value, float(low), float(high))


def compute_welch_error(*samples: np.ndarray) -> tuple[float, float]:
    """Return the standard error of a sum or difference of means, and its degrees of freedom."""
    counts = np.array([len(sample) for sample in samples])
    variances = np.array([sample.var(ddof=1) for sample in samples]) / counts
    if not (total := variances.sum()):
        return 0.0, math.inf
    return math.sqrt(total), float(1 / np.sum((variances / total) ** 2 / (counts - 1)))


def estimate_difference(first: np.ndarray, second: np.ndarray) -> IntervalEstimate:
    """Return the difference of means, with Welch's interval."""
    value = float(first.mean() - second.mean())
    if min(len(first), len(second)) < 2:
        return IntervalEstimate(value, np.nan, np.nan)
    error, degrees_of_freedom = compute_welch_error(first, second)
    margin = error * float(stats.t.ppf((1 + CONFIDENCE_LEVEL) / 2, degrees_of_freedom))
    return IntervalEstimate(value, value - margin, value + margin)


def compute_confidence_band(*curves_by_task: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Bound the mean curve, as in the thesis's Algorithm 15.

    Args:
        *curves_by_task: Each has shape [seeds, points]. Seeds are resampled within each task,
            and the tasks have equal weights.

    Returns:
        The lower and the upper bound, each with shape [points].
    """
    # A resample's mean is a weighted mean, and one product is much faster than `stats.bootstrap`.
    weights = _sample_bootstrap_weights(tuple(map(len, curves_by_task)))
    means = np.sort(np.concatenate(curves_by_task).T @ weights)
    tail_count = round(RESAMPLE_COUNT * (1 - CONFIDENCE_LEVEL) / 2)
    return means[:, tail_count - 1], means[:, -tail_count]


@lru_cache(maxsize=8)
def _sample_bootstrap_weights(seed_counts: tuple[int, ...]) -> np.ndarray:
    """Return each seed's weight in each stratified resample. Shape [seeds, resamples]."""
    rng = np.random.default_rng(0)
    weights = [
        rng.multinomial(count, np.full(count, 1 / count), RESAMPLE_COUNT).T / count
        for count in seed_counts
    ]
    return np.concatenate(weights) / len(seed_counts)
