"""Interpolates the curves of an arm's seeds at common points, so that they can be averaged."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from inferl.app.reporting.run_record import RunRecord

CURVE_POINT_COUNT = 250
SMOOTHING_WINDOW_COUNT = 25  # the moving average spans 1/25 of a run's episodes


class AlignedCurves(NamedTuple):
    x: np.ndarray
    by_seed: np.ndarray


def make_return_series(axis: str) -> Callable[[RunRecord], pd.Series]:
    """Return a function from a run to its smoothed returns, by `step`, `episode` or `seconds`."""

    def compute_series(run: RunRecord) -> pd.Series:
        episodes = run.episodes
        smoothed = (
            episodes["return"]
            .rolling(max(len(episodes) // SMOOTHING_WINDOW_COUNT, 1), min_periods=1)
            .mean()
        )
        if axis != "seconds":
            return smoothed.set_axis(episodes[axis])
        return smoothed.set_axis(np.interp(episodes["step"], *run.timing))

    return compute_series


def align_curves(
    runs: list[RunRecord], get_series: Callable[[RunRecord], pd.Series]
) -> AlignedCurves | None:
    """Interpolate on the range that all runs cover. A diverged run keeps its last value."""
    curves = [(series, run) for run in runs if len(series := get_series(run))]
    if not curves:
        return None
    start = max(series.index[0] for series, _ in curves)
    ends = [series.index[-1] for series, run in curves if not run.diverged]
    end = max(min(ends) if ends else max(series.index[-1] for series, _ in curves), start)
    x = np.unique(np.concatenate([series.index for series, _ in curves]))
    x = x[(x >= start) & (x <= end)]
    if len(x) > CURVE_POINT_COUNT:
        x = np.linspace(start, end, CURVE_POINT_COUNT)
    return AlignedCurves(x, np.array([np.interp(x, series.index, series) for series, _ in curves]))
