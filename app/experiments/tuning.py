"""Selects an arm's best candidate, and extends a grid whose best value lies on its edge."""

import statistics
from typing import Any

from inferl.app.experiments.trial import TrialSpec
from inferl.app.reporting.metrics import compute_tuning_score
from inferl.app.reporting.run_record import RunRecord

# An extension continues the ratio of the two outermost values, within these bounds.
MIN_EXTENSION_RATIO = 1.5
MAX_EXTENSION_RATIO = 10.0

# A candidate's entry in study.json: `values`, `is_extension` and the result of `summarize_trials`.
type TuningRow = dict[str, Any]


def summarize_trials(trials: list[TrialSpec]) -> dict[str, Any]:
    """Return the seeds and the scores of one candidate's trials."""
    records = [RunRecord(trial.directory) for trial in trials if trial.read_final_summary()]
    scores = [score for score in map(compute_tuning_score, records) if score is not None]
    return {
        "seeds": [trial.config.seed for trial in trials],
        "failed": len(trials) - len(scores),
        "scores": scores,
        "score": statistics.fmean(scores) if scores else None,
    }


def select_best_row(rows: list[TuningRow]) -> TuningRow:
    """Return the first best score among the candidates with the fewest failed seeds."""
    return min(rows, key=_get_sort_key)


def propose_extension(rows: list[TuningRow]) -> dict[str, float] | None:
    """Return the next candidate, if one positive number is tuned and an edge is better than all.

    If every seed of every candidate has failed, that is a value below the grid.
    """
    key, *other_keys = rows[0]["values"]
    by_value = {row["values"][key]: row for row in rows if _is_positive(row["values"][key])}
    if other_keys or len(by_value) < 2:
        return None
    values = sorted(by_value)
    has_no_score = all(row["score"] is None for row in rows)
    for edge, neighbor in (values[:2], values[:-3:-1]):
        others = [row for row in rows if row["values"][key] != edge]
        if has_no_score or _get_sort_key(by_value[edge]) < min(map(_get_sort_key, others)):
            ratio = max(edge / neighbor, neighbor / edge)
            ratio = min(max(ratio, MIN_EXTENSION_RATIO), MAX_EXTENSION_RATIO)
            return {key: float(f"{edge * ratio if edge > neighbor else edge / ratio:.2g}")}
    return None


def _get_sort_key(row: TuningRow) -> tuple[int, float]:
    return row["failed"], -(row["score"] or 0)


def _is_positive(value: Any) -> bool:
    return isinstance(value, float) and value > 0
