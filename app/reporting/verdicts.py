"""Decides which differences between arms are clear. benchmarks/verdict_errors.py measures it."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy import special, stats

from inferl.app.reporting.statistics import compute_mean_improvement, compute_welch_error

MAX_ERROR_RATE = 0.05  # the probability that a study of equal arms names a winner
SIGNIFICANCE_LEVEL = MAX_ERROR_RATE / 2  # the margin covers returns that are not normal
MIN_SEED_COUNT = 4
MAX_ARMS_FOR_ALL_PAIRS = 8  # with more arms, each is compared with the first only

# Each seed's score, by task and then by arm. Higher is better.
type Scores = dict[str, dict[str, np.ndarray]]


class Verdict(NamedTuple):
    """A comparison of two arms.

    Attributes:
        task: None for the comparison over all tasks.
        first: The arm with the better mean or, over all tasks, probability of improvement.
        second: The other arm.
        p_value: Two-sided, and adjusted for all the study's comparisons. NaN if withheld.
        required_seed_count: If either arm has fewer seeds, the verdict is withheld.
    """

    task: str | None
    first: str
    second: str
    p_value: float
    required_seed_count: int

    @property
    def outcome(self) -> Literal["clear", "not clear", "withheld"]:
        if math.isnan(self.p_value):
            return "withheld"
        return "clear" if self.p_value <= SIGNIFICANCE_LEVEL else "not clear"


def compute_verdicts(scores: Scores, *, across_tasks: bool = True) -> list[Verdict]:
    """Compare the arms within each task and then, if `across_tasks`, over all tasks."""
    pairs = [(task, *pair) for task, arms in scores.items() for pair in _list_pairs(list(arms))]
    common_pairs = _list_pairs(list_common_arms(scores)) if across_tasks else []
    required_count = compute_required_seed_count(len(pairs) + len(common_pairs))
    verdicts = [_compare_means(scores, *pair, required_count) for pair in pairs]
    verdicts += [_compare_across_tasks(scores, *pair) for pair in common_pairs]
    p_values = adjust_p_values(np.array([verdict.p_value for verdict in verdicts]))
    return [
        verdict._replace(p_value=float(p_value))
        for verdict, p_value in zip(verdicts, p_values, strict=True)
    ]


def list_common_arms(scores: Scores) -> list[str]:
    """Return the arms that have scores in every task, if there are several tasks."""
    if len(scores) < 2:
        return []
    first_task, *other_tasks = scores.values()
    return [arm for arm in first_task if all(arm in arms for arms in other_tasks)]


def _list_pairs(arms: list[str]) -> list[tuple[str, str]]:
    if len(arms) > MAX_ARMS_FOR_ALL_PAIRS:
        return [(arms[0], arm) for arm in arms[1:]]
    return list(itertools.combinations(arms, 2))


def compute_required_seed_count(comparison_count: int) -> int:
    """Return the fewest seeds per arm at which chance separations stay within MAX_ERROR_RATE.

    If each seed solves a task with probability 1/2, then all n seeds of one arm solve it and
    none of the other with probability 2/4ⁿ. To a t-test, that is significant at any level.
    """
    counts = itertools.count(MIN_SEED_COUNT)
    return next(count for count in counts if comparison_count * 2 / 4**count <= MAX_ERROR_RATE)


def _compare_means(
    scores: Scores, task: str, first: str, second: str, required_count: int
) -> Verdict:
    samples = scores[task][first], scores[task][second]
    if samples[0].mean() < samples[1].mean():
        first, second = second, first
    is_withheld = min(map(len, samples)) < required_count
    p_value = math.nan if is_withheld else compute_welch_p_value(*samples)
    return Verdict(task, first, second, p_value, required_count)


def _compare_across_tasks(scores: Scores, first: str, second: str) -> Verdict:
    """Ranks and means must agree: an arm can win most pairs of runs, and lose the rest by more."""
    pairs = [(arms[first], arms[second]) for arms in scores.values()]
    samples = [pair[index] for index in (0, 1) for pair in pairs]
    rank_lead = compute_mean_improvement(*samples) - 0.5
    scales = [np.ptp(np.concatenate(pair)) or math.inf for pair in pairs]
    scaled = [sample / scale for sample, scale in zip(samples, scales * 2, strict=True)]
    if min(map(len, samples)) < MIN_SEED_COUNT:
        p_value = math.nan
    elif rank_lead * _sum_mean_differences(scaled) <= 0:
        p_value = 1.0
    else:
        p_value = max(compute_stratified_p_value(samples), compute_welch_p_value(*scaled))
    if rank_lead < 0:
        first, second = second, first
    return Verdict(None, first, second, p_value, MIN_SEED_COUNT)


def _sum_mean_differences(samples: Sequence[np.ndarray]) -> float:
    first_means, second_means = np.reshape([sample.mean() for sample in samples], (2, -1))
    is_rounding_error = np.abs(first_means - second_means) <= 1e-12 * np.abs(first_means)
    return float(np.sum(first_means - second_means, where=~is_rounding_error))


def compute_welch_p_value(*samples: np.ndarray) -> float:
    """Test whether two arms' means are equal, summed over tasks. Samples may be constant.

    Args:
        *samples: The first arm's scores in each task, followed by the second arm's.
    """
    if not (difference := abs(_sum_mean_differences(samples))):
        return 1.0
    error, degrees_of_freedom = compute_welch_error(*samples)
    return float(2 * special.stdtr(degrees_of_freedom, -difference / error)) if error else 0.0


def compute_stratified_p_value(samples: Sequence[np.ndarray]) -> float:
    """Test whether `compute_mean_improvement(*samples)` is 1/2.

    This is the Mann-Whitney test, stratified by task. It uses the normal approximation, with the
    exact variance under permutations of each task's seeds.
    """
    task_count = len(samples) // 2
    variance = 0.0
    for first, second in zip(samples[:task_count], samples[task_count:], strict=True):
        ranks = stats.rankdata(np.concatenate([first, second]))
        variance += ranks.var() / (len(first) * len(second) * (len(ranks) - 1)) / task_count**2
    deviation = abs(compute_mean_improvement(*samples) - 0.5)
    return float(2 * special.ndtr(-deviation / math.sqrt(variance))) if variance else 1.0


def adjust_p_values(p_values: np.ndarray) -> np.ndarray:
    """Apply Holm's correction. A NaN counts as a comparison, and stays NaN."""
    order = np.argsort(p_values)  # NaN sorts last
    adjusted = np.empty_like(p_values)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(p_values), 0, -1))
    return np.minimum(adjusted, 1)
