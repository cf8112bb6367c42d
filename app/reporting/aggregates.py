"""Aggregates one metric over several tasks, as in Agarwal et al. (2021)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from inferl.app.reporting.comparisons import PairwiseComparison
from inferl.app.reporting.statistics import (
    IntervalEstimate,
    compute_confidence_band,
    compute_mean_improvement,
    compute_pooled_iqm,
    estimate_interval,
)
from inferl.app.reporting.verdicts import Scores, Verdict, list_common_arms

THRESHOLD_COUNT = 201

type ScoreRanges = dict[str, tuple[float, float]]  # by task, the scores that map to 0 and 1


class PerformanceProfile(NamedTuple):
    """The fraction of runs above each threshold, averaged over tasks. All have shape [points]."""

    thresholds: np.ndarray
    fractions: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass
class Aggregate:
    """Covers the arms that have scores in every task.

    Attributes:
        score_ranges: With the sign of `Scores`.
        samples: The normalised scores by arm, with one array per task.
        iqms: By arm.
        profiles: By arm.
        comparisons: Their `difference` is that of the interquartile means.
    """

    score_ranges: ScoreRanges
    samples: dict[str, list[np.ndarray]]
    iqms: dict[str, IntervalEstimate]
    profiles: dict[str, PerformanceProfile]
    comparisons: list[PairwiseComparison]


def aggregate_scores(
    scores: Scores, score_ranges: ScoreRanges, verdicts: list[Verdict]
) -> Aggregate | None:
    """Return None if the tasks share no arm, or only one and `score_ranges` is empty.

    Args:
        scores: The metric's values.
        score_ranges: If empty, a task's range is from its worst run to its best.
        verdicts: Those over all tasks.
    """
    arms = list_common_arms(scores)
    if len(arms) < (1 if score_ranges else 2):
        return None
    ranges = {
        task: score_ranges.get(task) or _find_range([by_arm[arm] for arm in arms])
        for task, by_arm in scores.items()
    }
    samples = {
        arm: [_normalize_scores(scores[task][arm], *ranges[task]) for task in scores]
        for arm in arms
    }
    low, high = _find_range([sample for by_task in samples.values() for sample in by_task])
    margin = 0.02 * (high - low or 1)
    thresholds = np.linspace(low - margin, high + margin, THRESHOLD_COUNT)
    return Aggregate(
        ranges,
        samples,
        {
            arm: estimate_interval(compute_pooled_iqm, *samples[arm], task_count=len(scores))
            for arm in arms
        },
        {arm: compute_profile(samples[arm], thresholds) for arm in arms},
        [_estimate_effect(verdict, samples) for verdict in verdicts],
    )


def _find_range(samples: list[np.ndarray]) -> tuple[float, float]:
    values = np.concatenate(samples)
    return float(values.min()), float(values.max())


def _normalize_scores(values: np.ndarray, worst: float, best: float) -> np.ndarray:
    return np.full(len(values), 0.5) if worst == best else (values - worst) / (best - worst)


def compute_profile(samples: list[np.ndarray], thresholds: np.ndarray) -> PerformanceProfile:
    """`samples` has one array of scores per task."""
    indicators = [sample[:, None] > thresholds for sample in samples]
    fractions = np.mean([indicator.mean(0) for indicator in indicators], 0)
    return PerformanceProfile(thresholds, fractions, *compute_confidence_band(*indicators))


def _estimate_effect(verdict: Verdict, samples: dict[str, list[np.ndarray]]) -> PairwiseComparison:
    task_count = len(samples[verdict.first])
    both = [*samples[verdict.first], *samples[verdict.second]]

    def compute_difference(*resampled: np.ndarray, axis: int = -1) -> np.ndarray:
        first, second = resampled[:task_count], resampled[task_count:]
        return compute_pooled_iqm(*first, axis=axis) - compute_pooled_iqm(*second, axis=axis)

    return PairwiseComparison(
        verdict,
        estimate_interval(compute_difference, *both, task_count=task_count),
        estimate_interval(compute_mean_improvement, *both, task_count=task_count),
    )
