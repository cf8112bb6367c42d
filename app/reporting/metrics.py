"""The summary metrics, each of which maps a run to one number."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import pandas as pd

from inferl.app.episode_info import INFO_PREFIX, SUCCESS_METRIC
from inferl.app.reporting.run_record import RunRecord
from inferl.datamodules.settings import SUCCESS_KEY

SOLVED_VALUE_LOSS = 1e-3


class SummaryMetric(NamedTuple):
    title: str
    description: str
    compute_value: Callable[[RunRecord], float]  # computes the value, or NaN if the run has none
    higher_is_better: bool | None = False  # None if neither direction is known to be better


def _average_by_tenth(run: RunRecord, values: pd.Series) -> pd.Series:
    """Return the mean of `values` over the episodes that ended in each tenth of the steps."""
    steps = run.episodes["step"]
    return values.groupby(-(-10 * steps // steps.max())).mean()


def _compute_returns_by_tenth(run: RunRecord) -> pd.Series:
    return _average_by_tenth(run, run.episodes["return"])


def _compute_final_info(run: RunRecord, column: str) -> float:
    if run.episodes.empty:
        return math.nan
    values = run.episodes.reindex(columns=[column])[column]
    return float(
        _average_by_tenth(run, values.fillna(0) if column == SUCCESS_KEY else values).iloc[-1]
    )


def _compute_final_return(run: RunRecord) -> float:
    return math.nan if run.episodes.empty else float(_compute_returns_by_tenth(run).iloc[-1])


def _get_final_eval_return(run: RunRecord) -> float:
    returns = run.get_metric("eval_return")
    return math.nan if returns.empty else float(returns.iloc[-1])


def _compute_fraction_of_peak(run: RunRecord) -> float:
    peak = math.nan if run.episodes.empty else float(_compute_returns_by_tenth(run).max())
    return _compute_final_return(run) / peak if peak > 0 else math.nan


def _find_solved_steps(run: RunRecord) -> pd.Index | None:
    value_loss = run.get_metric("optimal_value_loss")
    wrong_state_count = run.get_metric("wrong_states")
    if value_loss.empty:
        return None
    return value_loss.index[(value_loss <= SOLVED_VALUE_LOSS) & (wrong_state_count == 0)]


def _compute_steps_to_solve(run: RunRecord) -> float:
    if (steps := _find_solved_steps(run)) is None:
        return math.nan
    return float(steps[0]) if len(steps) else run.budget_in_steps


def _compute_solved_indicator(run: RunRecord) -> float:
    return math.nan if (steps := _find_solved_steps(run)) is None else float(len(steps) > 0)


def _make_column_mean(column: str) -> Callable[[RunRecord], float]:
    return lambda run: float(run.get_metric(column).mean())


def _compute_vi_loss_variation(run: RunRecord) -> float:
    loss = run.get_metric("vi_loss")
    return float(loss.diff().abs().median() / loss.abs().mean()) if len(loss) > 1 else math.nan


def _compute_steps_per_second(run: RunRecord) -> float:
    return float(run.summary["env_steps"] / run.summary["train_seconds"])


SUMMARY_METRICS = {
    "mean_return": SummaryMetric(
        "Mean training return",
        "Over all of a run's training episodes, so it rewards learning early.",
        lambda run: float(run.episodes["return"].mean()),
        higher_is_better=True,
    ),
    "final_return": SummaryMetric(
        "Final training return",
        "Over the training episodes that ended in the last tenth of a run's steps.",
        _compute_final_return,
        higher_is_better=True,
    ),
    "final_eval_return": SummaryMetric(
        "Final evaluation return",
        "Of the greedy policy, at a run's last periodic evaluation.",
        _get_final_eval_return,
        higher_is_better=True,
    ),
    "final_success_rate": SummaryMetric(
        "Final success rate",
        "Over the training episodes that ended in the last tenth of a run's steps.",
        partial(_compute_final_info, column=SUCCESS_KEY),
        higher_is_better=True,
    ),
    "share_of_peak": SummaryMetric(
        "Fraction of the peak",
        "The final return over that of the run's best tenth, for tasks whose returns are positive.",
        _compute_fraction_of_peak,
        higher_is_better=True,
    ),
    "solved_at": SummaryMetric(
        "Steps to solve",
        "The first logged step with no wrong state and a value loss of at most 0.001. "
        "A run that never reaches it counts as its whole budget.",
        _compute_steps_to_solve,
    ),
    "solved": SummaryMetric(
        "Fraction solved",
        "Whether the run solved the task within its budget.",
        _compute_solved_indicator,
        higher_is_better=True,
    ),
    "mean_wrong_states": SummaryMetric(
        "Mean policy loss",
        "The number of states whose greedy action is not optimal, over the run.",
        _make_column_mean("wrong_states"),
    ),
    "mean_value_loss": SummaryMetric(
        "Mean value loss",
        "The mean squared error from the optimal state values, over the run.",
        _make_column_mean("optimal_value_loss"),
    ),
    "mean_cross_entropy": SummaryMetric(
        "Mean cross-entropy",
        "From the optimal policy to the learned one, over the run.",
        _make_column_mean("optimal_cross_entropy"),
    ),
    "mean_interference": SummaryMetric(
        "Mean interference",
        "How far an update moves the values of the experience outside its batch.",
        _make_column_mean("interference"),
    ),
    "mean_target_alignment": SummaryMetric(
        "Mean target alignment",
        "The cosine between an update's change in the output and the target change.",
        _make_column_mean("target_alignment"),
        higher_is_better=True,
    ),
    "vi_unsteadiness": SummaryMetric(
        "Unsteadiness of the VI loss",
        "Its median change from one logged row to the next, relative to its mean magnitude.",
        _compute_vi_loss_variation,
    ),
    "steps_per_second": SummaryMetric(
        "Steps per second",
        "Of the training loop, while other runs may have shared the machine.",
        _compute_steps_per_second,
        higher_is_better=True,
    ),
}
DEFAULT_METRICS = [
    "mean_return",
    "final_return",
    "final_eval_return",
    "mean_value_loss",
    "mean_wrong_states",
    "steps_per_second",
]


def list_info_metrics(runs: Iterable[RunRecord]) -> list[str]:
    """Return `success_rate` and each `info_KEY` that the episodes of any of `runs` reported."""
    columns = {column for run in runs for column in run.episodes}
    names = sorted(column for column in columns if column.startswith(INFO_PREFIX))
    return [SUCCESS_METRIC, *names] if SUCCESS_KEY in columns else names


def get_summary_metric(name: str) -> SummaryMetric:
    """Return the entry of SUMMARY_METRICS, or the metric `final_info_KEY`."""
    column = name.removeprefix("final_")
    if not column.startswith(INFO_PREFIX):
        return SUMMARY_METRICS[name]
    return SummaryMetric(
        f"Final {column.removeprefix(INFO_PREFIX)}",
        "Its last value in `info`, over the episodes that ended in the last tenth of the steps.",
        partial(_compute_final_info, column=column),
        higher_is_better=None,
    )


def compute_tuning_score(run: RunRecord) -> float | None:
    """Return the mean return or, for a run without episodes, minus the mean value loss."""
    scores = (
        SUMMARY_METRICS["mean_return"].compute_value(run),
        -SUMMARY_METRICS["mean_value_loss"].compute_value(run),
    )
    return next((score for score in scores if not math.isnan(score)), None)
