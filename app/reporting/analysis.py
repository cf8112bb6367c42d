"""Computes all the numbers of a report."""

from dataclasses import dataclass

from inferl.app.reporting.aggregates import Aggregate, ScoreRanges, aggregate_scores
from inferl.app.reporting.comparisons import (
    TaskResults,
    collect_scores,
    compute_arm_statistics,
    estimate_effect,
    get_metric_sign,
    list_metric_names,
)
from inferl.app.reporting.grouping import StudyResults
from inferl.app.reporting.metrics import SUMMARY_METRICS, get_summary_metric
from inferl.app.reporting.options import ReportOptions, validate_names
from inferl.app.reporting.verdicts import Scores, compute_verdicts
from inferl.errors import BadInputError


@dataclass
class Analysis:
    """The results of a study.

    Attributes:
        tasks: In the study's order.
        metric_names: The summary metrics that some run has. The verdict is on the first.
        comparison_count: The number of comparisons on that metric, for which p-values are adjusted.
        aggregate: Of that metric.
    """

    tasks: list[TaskResults]
    metric_names: list[str]
    comparison_count: int = 0
    aggregate: Aggregate | None = None


def analyze_study(study: StudyResults, options: ReportOptions) -> Analysis:
    """The arms must have their labels."""
    names = list_metric_names(study)
    if options.metric is not None:
        validate_names("metric", [options.metric], list(SUMMARY_METRICS))
        names = list(dict.fromkeys([options.metric, *names]))
    tasks = [
        TaskResults(task, options.labels.get(task, task), arms, compute_arm_statistics(arms, names))
        for task, arms in study.group_by_task().items()
    ]
    names = [name for name in names if any(name in task.statistics for task in tasks)]
    if options.metric is not None:
        validate_names("metric", [options.metric], names)
    analysis = Analysis(tasks, names)
    for name in names:
        if get_summary_metric(name).higher_is_better is not None:
            _add_comparisons(analysis, name, options.score_ranges)
    if options.score_ranges and not analysis.aggregate:
        raise BadInputError(
            "score_ranges needs several tasks that share an arm. To match arms whose names "
            "differ between tasks, give them the same entry in labels."
        )
    return analysis


def _add_comparisons(analysis: Analysis, metric_name: str, score_ranges: ScoreRanges) -> None:
    is_primary = metric_name == analysis.metric_names[0]
    scores = collect_scores(analysis.tasks, metric_name)
    verdicts = compute_verdicts(scores, across_tasks=is_primary)
    for task in analysis.tasks:
        task.comparisons[metric_name] = [
            estimate_effect(verdict, scores[task.name], metric_name)
            for verdict in verdicts
            if verdict.task == task.name
        ]
    if is_primary:
        analysis.comparison_count = len(verdicts)
        analysis.aggregate = aggregate_scores(
            scores,
            _orient_score_ranges(score_ranges, scores, metric_name),
            [verdict for verdict in verdicts if verdict.task is None],
        )


def _orient_score_ranges(ranges: ScoreRanges, scores: Scores, metric_name: str) -> ScoreRanges:
    """Validate the user's ranges, and give them the sign of `scores`."""
    validate_names("score_ranges", list(ranges), list(scores))
    if ranges and (missing := [task for task in scores if task not in ranges]):
        raise BadInputError(f"score_ranges must cover every task, and lacks {', '.join(missing)}.")
    sign = get_metric_sign(metric_name)
    for task, (worst, best) in ranges.items():
        if sign * worst > sign * best:
            raise BadInputError(
                f"score_ranges of {task} must start with the worse {metric_name}, {best:g}."
            )
    return {task: (sign * worst, sign * best) for task, (worst, best) in ranges.items()}
