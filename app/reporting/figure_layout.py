"""The style, size and legend that all figures share."""

import math
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

STYLE = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e6e6e6",
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.3,
    "text.parse_math": False,  # names may hold dollar signs
    "axes.formatter.useoffset": False,
    "pdf.fonttype": 42,
    "savefig.dpi": 250,
}
FIGURE_WIDTH_INCHES = 7.0
PANEL_HEIGHT_INCHES = 2.0
# The Okabe-Ito palette, which is distinguishable with color blindness.
COLORS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
LINE_STYLES = ["-", "--", ":", "-."]
PANEL_WIDTH_INCHES = 2.3
CHARACTERS_PER_INCH = 15


@dataclass(frozen=True)
class FigureLayout:
    """Creates figures in which an arm always has the same color.

    Attributes:
        arm_labels: The study's distinct labels. An arm's index selects its style.
        width: In inches.
        height: In inches. If None, it follows from the number of panels.
    """

    arm_labels: list[str]
    width: float = FIGURE_WIDTH_INCHES
    height: float | None = None

    def get_line_style(self, arm_label: str) -> dict[str, Any]:
        cycle_index, color_index = divmod(self.arm_labels.index(arm_label), len(COLORS))
        return {
            "color": COLORS[color_index],
            "linestyle": LINE_STYLES[cycle_index % len(LINE_STYLES)],
        }

    def create_figure(
        self, panel_count: int, arm_labels: Iterable[str]
    ) -> tuple[Figure, list[Axes]]:
        """Return a figure with a legend of `arm_labels`, and its panels."""
        line_length = int(self.width * CHARACTERS_PER_INCH)
        lines = {label: textwrap.wrap(label, line_length - 8) or [""] for label in arm_labels}
        entry_length = 8 + max(len(line) for entry in lines.values() for line in entry)
        legend_columns = max(1, min(len(lines), line_length // entry_length))
        legend_height = 0.17 * math.ceil(sum(map(len, lines.values())) / legend_columns) + 0.1
        column_count = self._count_columns(panel_count)
        default_height = math.ceil(panel_count / column_count) * PANEL_HEIGHT_INCHES + legend_height
        size = self.width, self.height or default_height
        figure, axes = create_axes(panel_count, column_count, size)
        figure.legend(
            [Line2D([], [], **self.get_line_style(label)) for label in lines],
            ["\n".join(entry) for entry in lines.values()],
            loc="outside lower center",
            ncols=legend_columns,
            frameon=False,
        )
        return figure, axes

    def _count_columns(self, panel_count: int) -> int:
        if self.height is None:
            limit = max(round(self.width / PANEL_WIDTH_INCHES), 1)
        else:  # about square panels
            limit = math.ceil(math.sqrt(panel_count * self.width / self.height))
        return math.ceil(panel_count / math.ceil(panel_count / limit))  # balances the rows


def create_axes(
    count: int, column_count: int, size: tuple[float, float]
) -> tuple[Figure, list[Axes]]:
    row_count = math.ceil(count / column_count)
    figure = Figure(size, layout="constrained")
    axes = [figure.add_subplot(row_count, column_count, index + 1) for index in range(count)]
    return figure, axes
