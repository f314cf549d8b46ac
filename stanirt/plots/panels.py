"""A grid of small plots of probabilities within one axes, which is much faster than subplots."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from stanirt.plots.axes import prepare_axes
from stanirt.plots.colours import DARK_GREY, HISTOGRAM_COLOUR, get_series_colour
from stanirt.plots.text import format_label

MAX_COLUMN_COUNT = 5
# The distances between adjacent panels' origins, in the width and height of a panel.
COLUMN_PITCH = 1.1
ROW_PITCH = 1.08
TITLE_LINE_HEIGHT = 0.17
PANEL_OUTLINE = np.array([[0, 1], [0, 0], [1, 0]])


@dataclass(frozen=True)
class Panel:
    """One plot. Each of `series` is on an equally spaced grid, and its key selects its colour."""

    title: object
    subtitle: str
    series: dict[int, np.ndarray]


def draw_panel_grid(ax: Axes | None, panels: Sequence[Panel], x_limit: float) -> Axes:
    """Draw the panels in rows, each with x from ``-x_limit`` to `x_limit` and y from 0 to 1."""
    titles = [
        format_label(f"{panel.title} ({panel.subtitle})" if panel.subtitle else panel.title, 22)
        for panel in panels
    ]
    row_pitch = ROW_PITCH + TITLE_LINE_HEIGHT * max(title.count("\n") + 1 for title in titles)
    row_count = math.ceil(len(panels) / MAX_COLUMN_COUNT)
    column_count = math.ceil(len(panels) / row_count)
    ax = prepare_axes(ax, 1.8 + 1.6 * column_count, 0.8 + 1.05 * row_pitch * row_count)

    column_origins = np.arange(column_count) * COLUMN_PITCH
    row_origins = -np.arange(row_count) * row_pitch
    outlines = []
    lines = []
    colours = []
    for index, (panel, title) in enumerate(zip(panels, titles, strict=True)):
        row, column = divmod(index, column_count)
        x = column_origins[column]
        y = row_origins[row]
        outlines.append(PANEL_OUTLINE + np.array([x, y]))
        ax.text(x + 0.5, y + 1.03, title, ha="center", va="bottom", fontsize="small")
        for series_index, values in panel.series.items():
            lines.append(np.column_stack([np.linspace(x, x + 1, len(values)), y + values]))
            colours.append(get_series_colour(series_index))
    ax.add_collection(LineCollection(outlines, colors=HISTOGRAM_COLOUR, linewidths=0.8))
    ax.add_collection(LineCollection(lines, colors=colours, linewidths=1.2))

    x_values = np.array([-2, 0, 2]) * x_limit / 3
    x_ticks = np.add.outer(column_origins, 0.5 + x_values / (2 * x_limit))
    ax.set_xticks(x_ticks.ravel(), [f"{value:g}" for value in x_values] * column_count)
    ax.set_yticks(np.add.outer(row_origins, [0, 1]).ravel(), ["0", "1"] * row_count)
    ax.tick_params(labelsize="small", color=DARK_GREY)
    ax.set(xlim=(-0.005, column_origins[-1] + 1), ylim=(row_origins[-1] - 0.005, row_pitch))
    ax.spines[:].set_visible(False)
    return ax
