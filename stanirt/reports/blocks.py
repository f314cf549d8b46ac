"""Convert tables and plots to blocks, the units of content that the page template renders."""

import base64
import io
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.typing import RcKeyType

from stanirt.core.errors import StanirtError
from stanirt.plots.axes import RESIZABLE_LABEL

MAX_TABLE_ROWS = 500
SUMMARY_CAPTION = "Posterior means, SDs and 95% credible intervals."
# Text stays text, which the browser renders in its own fonts. The salt makes element IDs
# deterministic.
SVG_SETTINGS: dict[RcKeyType, str] = {"svg.fonttype": "none", "svg.hashsalt": "stanirt"}


@dataclass(frozen=True)
class FormattedTable:
    """A table whose labels and values are all strings."""

    index_names: list[str]
    column_names: list[str]
    rows: list[tuple[list[str], list[str]]]  # each row's index labels and cells


@dataclass(frozen=True)
class Block:
    """One element of a section. A figure's content is a base64-encoded SVG image."""

    kind: Literal["text", "success", "warning", "preformatted", "table", "figure"]
    content: str | FormattedTable
    caption: str = ""


def build_table_block(table: pd.DataFrame, caption: str) -> Block:
    """Format the first `MAX_TABLE_ROWS` rows of a table. The caption states any truncation."""
    if len(table) > MAX_TABLE_ROWS:
        caption += f" The first {MAX_TABLE_ROWS} of {len(table):,} rows are shown."
    index_names = [name or "" for name in table.index.names]
    column_names = [str(name) for name in table.columns]
    rows = []
    for key, *values in table.head(MAX_TABLE_ROWS).itertuples(name=None):
        labels = key if isinstance(key, tuple) else (key,)
        cells = map(_format_cell, values, column_names, strict=True)
        rows.append(([str(label) for label in labels], list(cells)))
    return Block("table", FormattedTable(index_names, column_names, rows), caption)


def build_figure_block(
    plot: Callable[..., Axes], *arguments: object, caption: str, **options: object
) -> Block:
    """Render a call of `plot` as SVG for an ``<img>`` element, in which no script can run."""
    figure = Figure(layout="constrained")
    svg_buffer = io.BytesIO()
    with warnings.catch_warnings(), matplotlib.rc_context(SVG_SETTINGS):
        # The browser renders the text, so glyphs that matplotlib's fonts lack do not matter.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        plot(*arguments, ax=figure.add_subplot(label=RESIZABLE_LABEL), **options)
        figure.savefig(svg_buffer, format="svg", metadata={"Date": None, "Creator": None})
    return Block("figure", base64.b64encode(svg_buffer.getvalue()).decode(), caption)


def build_optional_figure_block(
    plot: Callable[..., Axes], *arguments: object, caption: str
) -> Block:
    """Render a figure, or the error message if the model does not support the plot."""
    try:
        return build_figure_block(plot, *arguments, caption=caption)
    except StanirtError as error:
        return Block("text", f"Not shown: {error}")


def _format_cell(value: object, column_name: str) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if not isinstance(value, float):
        return str(value)
    if math.isnan(value):
        return "\N{EN DASH}"
    # The diagnostics table stores counts as floats, in the columns "value" and "limit".
    is_count = value.is_integer() and column_name in ("value", "limit")
    if is_count or column_name.startswith("ess"):
        return f"{value:,.0f}"
    if abs(value) >= 1000:
        return f"{value:,.1f}"
    if 0 < abs(value) < 5e-4:  # Three decimals would display it as 0.
        return f"{value:.3g}"
    return f"{value:.3f}"
