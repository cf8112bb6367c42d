"""How an arm's tuning score depends on each tuned value."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from inferl.app.reporting.grouping import ArmRuns
from inferl.app.reporting.statistics import IntervalEstimate, estimate_interval

type TuningRow = dict[str, Any]  # an entry of an arm's `tuning` in study.json


class SensitivityCurve(NamedTuple):
    """The candidates that differ from the chosen one only in `key`, in ascending order."""

    key: str
    rows: list[TuningRow]

    @property
    def values(self) -> list[float]:
        return [row["values"][self.key] for row in self.rows]

    @property
    def edge(self) -> Literal["lowest", "highest"] | None:
        """The position of the chosen value, unless it is inside the grid."""
        if self.rows[0]["chosen"]:
            return "lowest"
        return "highest" if self.rows[-1]["chosen"] else None


def list_tuned_keys(arms: list[ArmRuns]) -> list[str]:
    return list(dict.fromkeys(key for arm in arms for row in arm.tuning for key in row["values"]))


def get_chosen_values(arm: ArmRuns) -> dict[str, Any]:
    return next((row["values"] for row in arm.tuning if row["chosen"]), {})


def build_sensitivity_curves(arm: ArmRuns) -> list[SensitivityCurve]:
    """Return a curve for each tuned key that has several numeric values."""
    chosen = get_chosen_values(arm)
    curves = []
    for key in chosen:
        rows = [row for row in arm.tuning if {**row["values"], key: chosen[key]} == chosen]
        if len(rows) > 1 and all(type(row["values"][key]) in (int, float) for row in rows):
            curves.append(SensitivityCurve(key, sorted(rows, key=lambda row: row["values"][key])))
    return curves


def estimate_tuning_score(row: TuningRow) -> IntervalEstimate:
    """Before version 0.7, a row had only the mean `score`, which gives no interval."""
    if row.get("scores"):
        return estimate_interval(np.mean, np.array(row["scores"], float))
    return IntervalEstimate(math.nan if row["score"] is None else row["score"], math.nan, math.nan)


def describe_edges(arm: ArmRuns) -> list[str]:
    """Return a sentence for each chosen value that lies on the edge of its grid."""
    return [
        f"{arm.label} chose {curve.key}={get_chosen_values(arm)[curve.key]}, the {curve.edge} "
        "value tried."
        for curve in build_sensitivity_curves(arm)
        if curve.edge
    ]
