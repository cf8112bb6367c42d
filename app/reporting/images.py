"""Selects the figures of a report, and renders them as PNG and PDF."""

import io
import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import matplotlib
from matplotlib.figure import Figure

from inferl.app.reporting import figures, panels
from inferl.app.reporting.analysis import Analysis
from inferl.app.reporting.comparisons import TaskResults
from inferl.app.reporting.figure_layout import COLORS, LINE_STYLES, STYLE, FigureLayout
from inferl.app.reporting.figures import Subplot
from inferl.app.reporting.grid_figure import plot_grid
from inferl.app.reporting.metrics import list_info_metrics
from inferl.app.reporting.options import ReportOptions
from inferl.errors import BadInputError

MAX_TASKS_WITH_OWN_FIGURES = 5  # the figures of one task take about 5 s
MAX_PLOTTED_ARMS = len(COLORS) * len(LINE_STYLES)  # further arms would repeat a style
OPTIMALITY_COLUMNS = ["optimal_value_loss", "wrong_states", "optimal_cross_entropy"]
_MEAN_CAPTION = "The mean over seeds, with its 95% bootstrap band."
CAPTIONS = {
    "learning": _MEAN_CAPTION,
    "metrics": _MEAN_CAPTION,
    "grid": "Values and greedy actions. Orange is not optimal. Each arm shows its first seed.",
    "diagnostics": "Measurements of sampled updates. Under backprop, the energies and the cosine "
    "are those that predictive coding would have had there.",
    "sensitivity": "The mean over the tuning seeds, with its 95% interval if their scores were "
    "recorded. A star is the chosen value, a hollow marker extends the given grid, and a cross "
    "marks failed seeds. Other tuned keys have their chosen values.",
    "aggregate": "Interquartile means, performance profiles and probabilities of improvement, "
    "with 95% stratified bootstrap intervals.",
}

# A figure's task, or None if it covers all tasks; its name; and the figure, if it has data.
type NamedFigure = tuple[str | None, str, Figure | None]


class Image(NamedTuple):
    path: Path  # relative to the report, without a suffix
    caption: str
    contents: dict[str, bytes]  # by file format


def render_images(
    analysis: Analysis, curve_names: list[str], layout: FigureLayout, options: ReportOptions
) -> dict[str | None, dict[str, Image]]:
    """Return the images by task and name. Those under None cover all tasks.

    Args:
        analysis: The study's results.
        curve_names: The columns of metrics.csv that the study asks to plot.
        layout: Its height is None. `options.size` sets that of the learning figures.
        options: The user's options.
    """
    prefixes: dict[str | None, str] = {None: ""}
    for number, task in enumerate(analysis.tasks, 1):
        slug = re.sub(r"[^a-z0-9]+", "-", task.name.lower())[:40].strip("-")
        prefixes[task.name] = f"{number}-{slug}-" * (len(analysis.tasks) > 1)
    images: dict[str | None, dict[str, Image]] = {task_name: {} for task_name in prefixes}
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the HTML text still shows every character
        if options.size:
            warnings.filterwarnings("error", "constrained_layout not applied")
        for task_name, name, figure in _generate_figures(analysis, curve_names, layout, options):
            if figure:
                path = Path("figures", prefixes[task_name] + name)
                caption = CAPTIONS.get(name, _MEAN_CAPTION)
                images[task_name][name] = Image(path, caption, _render_figure(figure, name))
    return images


def _generate_figures(
    analysis: Analysis, curve_names: list[str], layout: FigureLayout, options: ReportOptions
) -> Iterator[NamedFigure]:
    tasks = [replace(task, arms=task.arms[:MAX_PLOTTED_ARMS]) for task in analysis.tasks]
    if analysis.aggregate:
        yield None, "aggregate", figures.plot_aggregate(analysis.aggregate, layout)
    if len(tasks) <= MAX_TASKS_WITH_OWN_FIGURES:
        for task in tasks:
            yield from _generate_task_figures(task, curve_names, layout, options)
        return
    for name in options.panels or ["return", "eval_return", *curve_names]:
        panel = panels.build_panel(name, options.labels)
        subplots = [Subplot(panel, task.arms, task.label) for task in tasks]
        figure = figures.plot_curves(subplots, _apply_height(layout, options))
        yield None, "tasks-" + re.sub(r"\W+", "-", name), figure
    arms_by_title = {task.label: task.arms for task in tasks}
    yield None, "sensitivity", figures.plot_sensitivity(arms_by_title, layout, options.labels)


def _generate_task_figures(
    task: TaskResults, curve_names: list[str], layout: FigureLayout, options: ReportOptions
) -> Iterator[NamedFigure]:
    arms = task.arms

    def plot_panels(names: list[str], layout: FigureLayout) -> Figure | None:
        subplots = [Subplot(panels.build_panel(name, options.labels), arms) for name in names]
        return figures.plot_curves(subplots, layout)

    info_columns = list_info_metrics(run for arm in arms for run in arm.completed_runs)
    learning_names = options.panels or panels.LEARNING_PANEL_NAMES
    metric_names = curve_names or [*info_columns, *OPTIMALITY_COLUMNS]
    yield task.name, "learning", plot_panels(learning_names, _apply_height(layout, options))
    yield task.name, "metrics", plot_panels(metric_names, layout)
    yield task.name, "grid", plot_grid(arms, layout.width)
    yield task.name, "sensitivity", figures.plot_sensitivity({"": arms}, layout, options.labels)
    yield task.name, "diagnostics", plot_panels(panels.list_diagnostic_names(arms), layout)


def _apply_height(layout: FigureLayout, options: ReportOptions) -> FigureLayout:
    return replace(layout, height=options.size[1]) if options.size else layout


def _render_figure(figure: Figure, name: str) -> dict[str, bytes]:
    contents = {}
    for file_format in ("png", "pdf"):
        content = io.BytesIO()
        try:
            figure.savefig(content, format=file_format)
        except UserWarning:
            raise BadInputError(
                f"size is too small for the {len(figure.axes)} panels and the legend of the "
                f"figure {name!r}. Increase size, or select fewer panels."
            ) from None
        figure.set_layout_engine("none")  # layout is slow, and the next format reuses it
        contents[file_format] = content.getvalue()
    return contents
