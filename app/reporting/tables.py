"""Builds the tables that the report shows, and exports as Markdown and LaTeX."""

from collections.abc import Callable

from inferl.app.reporting.aggregates import Aggregate
from inferl.app.reporting.analysis import Analysis
from inferl.app.reporting.comparisons import PairwiseComparison, TaskResults
from inferl.app.reporting.metrics import get_summary_metric
from inferl.app.reporting.sensitivity import (
    estimate_tuning_score,
    get_chosen_values,
    list_tuned_keys,
)
from inferl.app.reporting.table_formats import Cell, Table
from inferl.app.reporting.verdicts import SIGNIFICANCE_LEVEL


def build_results_table(task: TaskResults, analysis: Analysis) -> Table:
    """Each arm's tuned values, and its mean of every metric. All tasks have the same columns."""
    keys = list_tuned_keys([arm for other in analysis.tasks for arm in other.arms])
    names = analysis.metric_names
    means = {
        (name, result.arm.label): result.mean
        for name, results in task.statistics.items()
        for result in results
    }
    rows: list[list[Cell]] = [
        [
            arm.label,
            *(str(get_chosen_values(arm).get(key, arm.settings.get(key, "–"))) for key in keys),
            len(arm.completed_runs),
            *(means.get((name, arm.label)) for name in names),
        ]
        for arm in task.arms
    ]
    return Table(["Arm", *keys, "Seeds", *(get_summary_metric(name).title for name in names)], rows)


def build_comparison_table(
    comparisons: list[PairwiseComparison], difference_title: str = "Difference"
) -> Table:
    header = ["Ahead", "Against", difference_title, "Probability of improvement"]
    rows: list[list[Cell]] = [
        [verdict.first, verdict.second, difference, probability, verdict.p_value, verdict.outcome]
        for verdict, difference, probability in comparisons
    ]
    return Table([*header, "Adjusted p", f"Verdict at {SIGNIFICANCE_LEVEL}"], rows, 2)


def build_tuning_table(task: TaskResults) -> Table:
    rows: list[list[Cell]] = [
        [
            arm.label,
            " ".join(f"{key}={value}" for key, value in row["values"].items()),
            ", ".join(["chosen"] * row["chosen"] + ["extension"] * row.get("is_extension", False)),
            len(row["seeds"]),
            row["failed"],
            estimate_tuning_score(row),
        ]
        for arm in task.arms
        for row in arm.tuning
    ]
    return Table(["Arm", "Values", "Status", "Seeds", "Failed", "Score"], rows, 3)


def build_aggregate_tables(aggregate: Aggregate, metric_name: str) -> dict[str, Table]:
    title = f"IQM of normalised {get_summary_metric(metric_name).title.lower()}"
    rows: list[list[Cell]] = [
        [arm, len(samples), sum(map(len, samples)), aggregate.iqms[arm]]
        for arm, samples in aggregate.samples.items()
    ]
    return {
        "aggregate": Table(["Arm", "Tasks", "Runs", title], rows),
        "aggregate-comparisons": build_comparison_table(aggregate.comparisons, "Difference in IQM"),
    }


def build_export_tables(analysis: Analysis) -> dict[str, Table]:
    """Return the tables that have rows, by file name."""
    if not analysis.metric_names:
        return {}
    metric_name = analysis.metric_names[0]
    title = f"Difference in {get_summary_metric(metric_name).title.lower()}"
    builders: dict[str, Callable[[TaskResults], Table]] = {
        "results": lambda task: build_results_table(task, analysis),
        "comparisons": lambda task: build_comparison_table(
            task.comparisons.get(metric_name, []), title
        ),
        "tuning": build_tuning_table,
    }
    tables = {name: _join_tasks(analysis.tasks, build) for name, build in builders.items()}
    if analysis.aggregate:
        tables |= build_aggregate_tables(analysis.aggregate, metric_name)
    return {name: table for name, table in tables.items() if table.rows}


def _join_tasks(tasks: list[TaskResults], build_table: Callable[[TaskResults], Table]) -> Table:
    """Concatenate the tasks' tables. With several tasks, a first column names them."""
    first, *others = tables = list(map(build_table, tasks))
    if not others:
        return first
    rows: list[list[Cell]] = [
        [task.label, *row] for task, table in zip(tasks, tables, strict=True) for row in table.rows
    ]
    return Table(["Task", *first.header], rows, first.text_column_count + 1)
