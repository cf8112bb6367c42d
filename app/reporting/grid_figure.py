"""The figure of a grid world's values and actions."""

import itertools
import math
import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from inferl.app.reporting.figure_layout import COLORS, create_axes
from inferl.app.reporting.grouping import ArmRuns

SUBOPTIMAL_COLOR = COLORS[1]
GOAL_COLOR = COLORS[2]


def plot_grid(arms: list[ArmRuns], width: float) -> Figure | None:
    """Plot a grid world's optimal values and actions, and those of each arm's first seed."""
    grids = [(arm.label, run.grid) for arm in arms for run in arm.completed_runs[:1] if run.grid]
    if not grids:
        return None
    _, first_grid = grids[0]
    panels = [("The optimum", first_grid, "optimum")]
    panels += [(name, grid, "learnt") for name, grid in grids]
    cells = first_grid["cells"]
    column_count = 3 if len(cells[0]) <= 6 else 2
    height = width / column_count * len(cells) / len(cells[0]) + 0.3
    size = width, height * math.ceil(len(panels) / column_count)
    figure, axes = create_axes(len(panels), column_count, size)
    for ax, (name, grid, policy_key) in zip(axes, panels, strict=True):
        _plot_policy(ax, grid, grid[policy_key])
        ax.set_title(textwrap.fill(name, 36))
    return figure


def _plot_policy(ax: Axes, grid: dict[str, Any], policy: dict[str, Any]) -> None:
    cells = grid["cells"]
    optimal_values = grid["optimum"]["values"]
    row_count = len(cells)
    column_count = len(cells[0])
    values = np.reshape(policy["values"] or [np.nan] * len(optimal_values), (row_count, -1))
    color_limit = max(optimal_values) + 0.6 * np.ptp(optimal_values)  # keeps dark text legible
    ax.imshow(values, "Blues", vmin=min(optimal_values), vmax=color_limit)
    text_style: dict[str, Any] = {"ha": "center", "va": "center", "size": min(9, 48 / column_count)}
    arrow_style = {"head_width": 0.2, "head_length": 0.14, "linewidth": 0}
    for state, (y, x) in enumerate(itertools.product(range(row_count), range(column_count))):
        if cells[y][x] in "HG":
            color = "#444444" if cells[y][x] == "H" else GOAL_COLOR
            ax.fill_between([x - 0.5, x + 0.5], y - 0.5, y + 0.5, color=color, linewidth=0)
            ax.text(x, y, cells[y][x], color="white", **text_style)
            continue
        if policy["values"]:
            ax.text(x, y, f"{values[y, x]:.2f}", **text_style)
        for action, (dx, dy) in enumerate(grid["moves"]):
            if policy["actions"][state][action]:
                color = "black" if grid["optimum"]["actions"][state][action] else SUBOPTIMAL_COLOR
                ax.arrow(
                    x + 0.3 * dx, y + 0.3 * dy, 0.01 * dx, 0.01 * dy, color=color, **arrow_style
                )
    ax.set_xticks(np.arange(column_count + 1) - 0.5, [])
    ax.set_yticks(np.arange(row_count + 1) - 0.5, [])
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
