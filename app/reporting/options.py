"""The options of `inferl report`."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from annotated_types import Interval, Len

from inferl.app.config.validation import validate_value
from inferl.errors import BadInputError, format_suggestion

Inches = Annotated[float, Interval(ge=1.5, le=30)]


@dataclass(frozen=True)
class ReportOptions:
    """`inferl.report` documents the fields."""

    metric: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    panels: list[str] = field(default_factory=list)
    size: tuple[float, float] | None = None
    score_ranges: dict[str, tuple[float, float]] = field(default_factory=dict)


def parse_options(
    metric: Any, labels: Any, panels: Any, size: Any, score_ranges: Any
) -> ReportOptions:
    """Validate Python or command-line values. Names are validated once the runs are read."""
    if isinstance(panels, str):
        panels = [name.strip() for name in panels.strip("[]").split(",")]
    return ReportOptions(
        validate_value("metric", metric, str | None),
        {
            name: validate_value(f"The label of {name}", label, Annotated[str, Len(1, 200)])
            for name, label in validate_value("labels", labels, dict[str, Any]).items()
        },
        validate_value("panels", panels, Annotated[list[str], Len(1, 60)] | None) or [],
        validate_value("size", size, tuple[Inches, Inches] | None),
        {
            task: _parse_score_range(f"score_ranges of {task}", bounds)
            for task, bounds in validate_value("score_ranges", score_ranges, dict[str, Any]).items()
        },
    )


def _parse_score_range(key: str, bounds: Any) -> tuple[float, float]:
    worst, best = validate_value(key, bounds, tuple[float, float])
    if worst == best:
        raise BadInputError(f"{key} must be two different scores, and both are {worst:g}.")
    return worst, best


def validate_names(option: str, names: list[str], valid_names: list[str]) -> None:
    """Raise BadInputError for the first of `names` that is not among `valid_names`."""
    for name in names:
        if name not in valid_names:
            choices = f" Its choices include {', '.join(list(dict.fromkeys(valid_names))[:12])}."
            advice = format_suggestion(name, valid_names) or choices
            raise BadInputError(f"{option}: these runs have no {name!r}.{advice}")
