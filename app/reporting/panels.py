"""The curves that a figure can show."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import pandas as pd

from inferl.app.reporting.curves import make_return_series
from inferl.app.reporting.grouping import ArmRuns
from inferl.app.reporting.run_record import RunRecord

STEPS_LABEL = "Environment steps"
DIAGNOSTIC_PREFIXES = (
    *("gradient_cosine", "target_alignment", "interference", "stability_margin"),
    *("gain_", "active_", "energy_layer_"),
)


class Panel(NamedTuple):
    name: str
    x_label: str
    y_label: str
    get_series: Callable[[RunRecord], pd.Series]


def _compute_energy_by_iteration(run: RunRecord) -> pd.Series:
    means = run.metrics.filter(regex=r"^energy_after_\d+$").mean().dropna()
    return means.rename(lambda column: float(column.rpartition("_")[2])).sort_index()


_RETURN_LABEL = "Training return"
_PANELS = [
    Panel("return", STEPS_LABEL, _RETURN_LABEL, make_return_series("step")),
    Panel("return_by_episode", "Episodes", _RETURN_LABEL, make_return_series("episode")),
    Panel("return_by_seconds", "Seconds of training", _RETURN_LABEL, make_return_series("seconds")),
    Panel(
        "energy_by_iteration", "Inference steps or sweeps", "Energy", _compute_energy_by_iteration
    ),
]
LEARNING_PANEL_NAMES = ["return", "eval_return", "return_by_episode", "return_by_seconds"]


def build_panel(name: str, labels: dict[str, str]) -> Panel:
    """`name` is a derived curve or a column of metrics.csv. `labels` may replace its y label."""
    y_label = name.replace("_", " ").capitalize().replace("Vi ", "VI ")
    y_label = y_label.replace("Eval ", "Evaluation ")
    column_panel = Panel(name, STEPS_LABEL, y_label, partial(RunRecord.get_metric, column=name))
    panel = next((panel for panel in _PANELS if panel.name == name), column_panel)
    return panel._replace(y_label=labels.get(name, panel.y_label))


def list_panel_names(arms: list[ArmRuns]) -> list[str]:
    """Return the derived curves, and the columns that any of the runs logged."""
    columns = (column for arm in arms for run in arm.completed_runs for column in run.metrics)
    return list(dict.fromkeys([*(panel.name for panel in _PANELS), *columns]))


def list_diagnostic_names(arms: list[ArmRuns]) -> list[str]:
    logged = list_panel_names(arms)
    columns = [name for prefix in DIAGNOSTIC_PREFIXES for name in logged if name.startswith(prefix)]
    return [*columns, "energy_by_iteration"]
