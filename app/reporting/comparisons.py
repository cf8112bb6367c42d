"""Each arm's estimates, and the comparisons between the arms of a task."""

import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from inferl.app.reporting.grouping import ArmRuns, StudyResults
from inferl.app.reporting.metrics import DEFAULT_METRICS, get_summary_metric, list_info_metrics
from inferl.app.reporting.statistics import (
    IntervalEstimate,
    compute_iqm,
    compute_probability_of_improvement,
    estimate_difference,
    estimate_interval,
)
from inferl.app.reporting.verdicts import Scores, Verdict


@dataclass
class ArmStatistics:
    """One summary metric of one arm."""

    arm: ArmRuns
    by_seed: np.ndarray
    mean: IntervalEstimate
    iqm: IntervalEstimate


class PairwiseComparison(NamedTuple):
    """The effect sizes of a verdict. The intervals are not adjusted for other comparisons."""

    verdict: Verdict
    difference: IntervalEstimate
    improvement_probability: IntervalEstimate  # that a seed of `first` outperforms one of `second`


@dataclass
class TaskResults:
    """The mappings are by metric name."""

    name: str
    label: str
    arms: list[ArmRuns]
    statistics: dict[str, list[ArmStatistics]]
    comparisons: dict[str, list[PairwiseComparison]] = field(default_factory=dict)


def list_metric_names(study: StudyResults) -> list[str]:
    """Return the names of the summary metrics that the report shows by default."""
    info_names = list_info_metrics(run for arm in study.arms for run in arm.completed_runs)
    return study.measures or [*DEFAULT_METRICS, *(f"final_{name}" for name in info_names)]


def compute_arm_statistics(
    arms: list[ArmRuns], metric_names: list[str]
) -> dict[str, list[ArmStatistics]]:
    """Return the statistics by metric name, for the arms that have a value of that metric."""
    results: dict[str, list[ArmStatistics]] = {}
    for name, arm in itertools.product(metric_names, arms):
        values = np.array(
            [get_summary_metric(name).compute_value(run) for run in arm.completed_runs]
        )
        if len(values := values[np.isfinite(values)]):
            estimates = estimate_interval(np.mean, values), estimate_interval(compute_iqm, values)
            results.setdefault(name, []).append(ArmStatistics(arm, values, *estimates))
    return results


def get_metric_sign(metric_name: str) -> int:
    return 1 if get_summary_metric(metric_name).higher_is_better else -1


def collect_scores(tasks: list[TaskResults], metric_name: str) -> Scores:
    """Return the metric's values, negated if lower is better, in the tasks that have any."""
    sign = get_metric_sign(metric_name)
    return {
        task.name: {result.arm.label: sign * result.by_seed for result in results}
        for task in tasks
        if (results := task.statistics.get(metric_name))
    }


def estimate_effect(
    verdict: Verdict, scores: dict[str, np.ndarray], metric_name: str
) -> PairwiseComparison:
    """`scores` is the entry of `collect_scores` for the verdict's task."""
    first, second = scores[verdict.first], scores[verdict.second]
    sign = get_metric_sign(metric_name)
    return PairwiseComparison(
        verdict,
        estimate_difference(sign * first, sign * second),
        estimate_interval(compute_probability_of_improvement, first, second),
    )
