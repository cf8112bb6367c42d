"""Plots curves, sensitivity to tuned values, and aggregates over tasks."""

import textwrap
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter, NullLocator

from inferl.app.reporting.aggregates import Aggregate
from inferl.app.reporting.curves import align_curves
from inferl.app.reporting.figure_layout import FigureLayout
from inferl.app.reporting.grouping import ArmRuns
from inferl.app.reporting.panels import Panel
from inferl.app.reporting.sensitivity import (
    SensitivityCurve,
    build_sensitivity_curves,
    estimate_tuning_score,
)
from inferl.app.reporting.statistics import compute_confidence_band

LOG_SCALE_PREFIXES = ("energy", "optimal_value", "bellman")
BAND_STYLE: dict[str, Any] = {"alpha": 0.18, "linewidth": 0}
MAX_TUNING_TICKS = 7


class Subplot(NamedTuple):
    panel: Panel
    arms: list[ArmRuns]
    title: str = ""


def plot_curves(subplots: list[Subplot], layout: FigureLayout) -> Figure | None:
    """Plot each arm's mean over seeds and its confidence band, in the subplots that have data."""
    contents = []
    for subplot in subplots:
        curves = {
            arm.label: arm_curves
            for arm in subplot.arms
            if (arm_curves := align_curves(arm.completed_runs, subplot.panel.get_series))
        }
        contents += [(subplot, curves)] * bool(curves)
    if not contents:
        return None
    arm_labels = (label for _, curves in contents for label in curves)
    figure, axes = layout.create_figure(len(contents), arm_labels)
    for ax, (subplot, curves) in zip(axes, contents, strict=True):
        for label, (x, by_seed) in curves.items():
            style = layout.get_line_style(label)
            low, high = compute_confidence_band(by_seed)
            if len(x) == 1:
                ax.vlines(x, low, high, style["color"], alpha=0.4)
            else:
                ax.fill_between(x, low, high, color=style["color"], **BAND_STYLE)
            ax.plot(x, by_seed.mean(0), marker="o" if len(x) < 8 else "", markersize=3, **style)
        _format_axes(ax, subplot)
    return figure


def _format_axes(ax: Axes, subplot: Subplot) -> None:
    panel = subplot.panel
    ax.set(xlabel=panel.x_label, ylabel=panel.y_label, title=textwrap.fill(subplot.title, 32))
    ax.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    if ax.get_xlim()[1] >= 1000:
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    if panel.name.startswith(LOG_SCALE_PREFIXES) and _spans_decades(ax):
        ax.set_yscale("log")
        ax.yaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())


def _spans_decades(ax: Axes) -> bool:
    values = np.concatenate([np.asarray(line.get_ydata()) for line in ax.lines])
    return bool(values.min() > 0 and values.max() > 30 * values.min())


def plot_sensitivity(
    arms_by_title: dict[str, list[ArmRuns]], layout: FigureLayout, labels: dict[str, str]
) -> Figure | None:
    """Plot the tuning score against each tuned key, with a panel for each title and key."""
    panels: dict[tuple[str, str], dict[str, SensitivityCurve]] = {}
    for title, arms in arms_by_title.items():
        for arm in arms:
            for curve in build_sensitivity_curves(arm):
                panels.setdefault((title, curve.key), {})[arm.label] = curve
    if not panels:
        return None
    arm_labels = (label for curves in panels.values() for label in curves)
    figure, axes = layout.create_figure(len(panels), arm_labels)
    for ax, ((title, key), curves) in zip(axes, panels.items(), strict=True):
        for label, curve in curves.items():
            _plot_sensitivity_curve(ax, curve, layout.get_line_style(label))
        values = sorted({value for curve in curves.values() for value in curve.values})
        if values[0] > 0 and values[-1] >= 3 * values[0]:
            ax.set_xscale("log")
        ax.xaxis.set(major_formatter="{x:.3g}", minor_locator=NullLocator())
        if len(values) <= MAX_TUNING_TICKS:
            ax.set_xticks(values)
            ax.tick_params("x", labelrotation=45 * (len(panels) > 1))
        ax.set(xlabel=labels.get(key, key), ylabel="Tuning score", title=textwrap.fill(title, 32))
    return figure


def _plot_sensitivity_curve(ax: Axes, curve: SensitivityCurve, style: dict[str, Any]) -> None:
    color = style["color"]
    means, low, high = np.transpose([estimate_tuning_score(row) for row in curve.rows])
    ax.plot(curve.values, means, **style)
    ax.vlines(curve.values, low, high, color, alpha=0.5)
    for value, mean, row in zip(curve.values, means, curve.rows, strict=True):
        if row["failed"]:  # on the x axis, since the value may have no score
            ax.plot(value, 0, "x", color=color, clip_on=False, transform=ax.get_xaxis_transform())
        ax.plot(
            value,
            mean,
            marker="*" if row["chosen"] else "o",
            markersize=10 if row["chosen"] else 4,
            color=color,
            markerfacecolor="white" if row.get("is_extension") else color,
        )


def plot_aggregate(aggregate: Aggregate, layout: FigureLayout) -> Figure:
    """Plot the interquartile means, the performance profiles and the improvement probabilities."""
    figure, axes = layout.create_figure(2 + bool(aggregate.comparisons), aggregate.iqms)
    iqm_ax, profile_ax, *probability_axes = axes
    for index, (label, (value, low, high)) in enumerate(aggregate.iqms.items()):
        style = layout.get_line_style(label)
        iqm_ax.plot([low, high], [-index, -index], **style)
        iqm_ax.plot(value, -index, "o", color=style["color"], markersize=4)
        thresholds, fractions, low_band, high_band = aggregate.profiles[label]
        profile_ax.fill_between(thresholds, low_band, high_band, color=style["color"], **BAND_STYLE)
        profile_ax.plot(thresholds, fractions, **style)
    iqm_ax.set(xlabel="IQM of normalised score", yticks=[], ylim=(-len(aggregate.iqms), 1))
    profile_ax.set(xlabel="Normalised score τ", ylabel="Fraction of runs above τ")
    for ax in probability_axes:
        ax.axvline(0.5, color="#888888", linewidth=0.8)
        for index, (verdict, _, (value, low, high)) in enumerate(aggregate.comparisons):
            ax.plot([low, high], [-index, -index], color="#444444")
            ax.plot(value, -index, "o", color="#444444", markersize=4)
            for x, label in ((-0.06, verdict.second), (1.06, verdict.first)):
                ax.plot(x, -index, "s", color=layout.get_line_style(label)["color"], markersize=4)
        ax.set(xlabel="P(right arm beats left arm)", xticks=[0, 0.5, 1], yticks=[])
        ax.set_ylim(-len(aggregate.comparisons), 1)
    return figure
