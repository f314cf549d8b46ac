"""Create and style axes, and draw the elements that several plots share. Sizes are in inches."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.text import Text

from stanirt.core.labels import LabelLike
from stanirt.plots.colours import DARK_GREY, LIGHT_GREY, PRIMARY_COLOUR, get_series_colour
from stanirt.plots.text import compute_text_width, format_label, list_font_families

# A plot resizes the figure of axes with this label. It never resizes a user's figure.
RESIZABLE_LABEL = "stanirt: resize to fit"
MAX_ROW_LABELS = 120
# The width of one column of text in a diagram's node.
CHARACTER_WIDTH = 0.085


def prepare_axes(ax: Axes | None, width: float, height: float) -> Axes:
    """Return `ax`, or the axes of a new figure of this size if `ax` is None."""
    if ax is None:
        # Reports supply their own axes, and must not initialise a pyplot backend.
        from matplotlib import pyplot

        return pyplot.subplots(figsize=(width, height), layout="constrained")[1]
    if ax.get_label() == RESIZABLE_LABEL:
        ax.figure.set_size_inches(width, height)  # type: ignore[union-attr]
    return ax


def prepare_row_axes(ax: Axes | None, labels: Iterable[object], series_count: int = 1) -> Axes:
    """Return axes with a row per label from the top, each high enough for `series_count` series."""
    texts = [format_label(label) for label in labels]
    tick_step = math.ceil(len(texts) / MAX_ROW_LABELS)
    ticks = range(0, len(texts), tick_step)
    line_count = max(text.count("\n") + 1 for text in texts)
    row_height = max(0.08 + 0.15 * line_count, 0.1 + 0.1 * series_count)
    width = 5.5 + 0.08 * max(map(compute_text_width, texts))
    height = max(1.2 + len(ticks) * row_height, 2)

    ax = prepare_axes(ax, width, height)
    ax.set_yticks(ticks, texts[::tick_step], fontsize="small")
    ax.set_ylim(len(texts) - 0.5, -0.5)
    ax.grid(axis="x", color=LIGHT_GREY, linewidth=0.6)
    return ax


def draw_intervals(
    ax: Axes, rows: np.ndarray, table: pd.DataFrame, series_index: int = 0, series_count: int = 1
) -> Artist:
    """Draw the columns ``mean``, ``lower`` and ``upper`` at `rows`, and return a legend handle.

    Series that share the rows are offset vertically, so that they do not overlap.
    """
    offset = (series_index - (series_count - 1) / 2) * 0.6 / series_count
    y = rows + offset
    colour = get_series_colour(series_index)
    ax.hlines(y, table["lower"], table["upper"], color=colour, linewidth=1.3)
    return ax.plot(table["mean"], y, "o", color=colour, markersize=4)[0]


def draw_forest(
    ax: Axes | None, row_labels: pd.Index, tables: Mapping[LabelLike, pd.DataFrame]
) -> Axes:
    """Draw each table as a series of intervals, in the rows that match its index."""
    series_count = len(tables)
    ax = prepare_row_axes(ax, row_labels, series_count)
    handles = [
        draw_intervals(ax, row_labels.get_indexer(table.index), table, series_index, series_count)
        for series_index, table in enumerate(tables.values())
    ]
    if series_count > 1:
        add_legend(ax, handles, tables)
    return ax


def draw_diagram_node(ax: Axes, x: float, y: float, text: str, *, is_observed: bool) -> Text:
    """Draw text in a shaded rectangle if it is observed, and otherwise in a rounded outline."""
    if is_observed:
        box = {"boxstyle": "square,pad=0.4", "facecolor": LIGHT_GREY, "edgecolor": DARK_GREY}
    else:
        box = {
            "boxstyle": "round,pad=0.45,rounding_size=0.9",
            "facecolor": "white",
            "edgecolor": PRIMARY_COLOUR,
        }
    return ax.text(x, y, text, ha="center", va="center", fontsize="small", bbox=box, zorder=3)


def add_legend(ax: Axes, handles: Sequence[Artist], labels: Iterable[object]) -> None:
    """Add a legend to the right of the axes, where it covers no data."""
    # matplotlib treats labels that start with an underscore specially, so set the text later.
    placeholders = ["."] * len(handles)
    legend = ax.legend(
        handles,
        placeholders,
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        frameon=False,
        fontsize="small",
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(format_label(label, 22))


def style_axes(ax: Axes, x_label: str = "", y_label: str = "") -> Axes:
    """Set the axis labels, spines and fonts. Call it last, because it styles existing text."""
    ax.set(xlabel=format_label(x_label, 70), ylabel=format_label(y_label, 40), axisbelow=True)
    ax.spines[["top", "right"]].set_visible(False)
    font_families = list_font_families()
    for text in ax.findobj(Text):
        # The escaping in `format_label` requires these settings, whatever the user's rcParams.
        text.set(usetex=False, parse_math=True, family=font_families)
    return ax
