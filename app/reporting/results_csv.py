"""Formats results.csv, which has one row per arm."""

import csv
import io
from typing import Any

import numpy as np

from inferl.app.reporting.comparisons import TaskResults
from inferl.app.reporting.grouping import ArmRuns, StudyResults
from inferl.app.reporting.sensitivity import describe_edges, list_tuned_keys


def format_results_csv(study: StudyResults, tasks: list[TaskResults]) -> str:
    by_task = {task.name: task.statistics for task in tasks}
    keys = dict.fromkeys([*study.list_varied_keys(), *list_tuned_keys(study.arms)])
    rows = []
    for arm in study.arms:
        row: dict[str, Any] = {"task": arm.task, "arm": arm.name}
        row |= {key: _get_setting(arm, key) for key in keys}
        row |= {
            "seeds": len(arm.completed_runs),
            "diverged": sum(run.diverged for run in arm.completed_runs),
        }
        row |= dict.fromkeys(["mean_return", "ci_low", "ci_high"])
        for name, results in by_task[arm.task].items():
            for result in (result for result in results if result.arm is arm):
                row[f"{name}_seeds"] = len(result.by_seed)
                prefix = "ci" if name == "mean_return" else name
                row |= zip((name, f"{prefix}_low", f"{prefix}_high"), result.mean, strict=True)
                columns = (f"{name}_iqm{suffix}" for suffix in ("", "_low", "_high"))
                row |= zip(columns, result.iqm, strict=True)
        if arm.tuning:
            row["tuned_on_edge"] = bool(describe_edges(arm))
        rows.append(row | {f"{name}_published": value for name, value in arm.published.items()})
    text = io.StringIO()
    writer = csv.writer(text)
    header = list(dict.fromkeys(column for row in rows for column in row))
    writer.writerow(map(_format_cell, header))
    writer.writerows([_format_cell(row.get(column)) for column in header] for row in rows)
    return text.getvalue()


def _get_setting(arm: ArmRuns, key: str) -> Any:
    """Return the value of `key` or, if it names a section, the settings in that section."""
    section = {name: value for name, value in arm.settings.items() if name.startswith(f"{key}.")}
    return arm.settings.get(key, section or None)


def _format_cell(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"  # or a spreadsheet would run it as a formula
    return None if isinstance(value, float) and np.isnan(value) else value
