"""Plot traits or responses along a covariate."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from stanirt.analysis.inference.conditional_effects import EffectKind, compute_conditional_effects
from stanirt.analysis.inference.covariate_grid import MAX_DISCRETE_VALUES
from stanirt.analysis.protocol import FitProtocol
from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_value
from stanirt.core.labels import LabelLike, find_label_indices
from stanirt.plots.axes import add_legend, prepare_axes, style_axes
from stanirt.plots.colours import get_series_colour
from stanirt.plots.text import format_label

Y_LABELS = {"trait": "latent trait", "probability": "probability", "mean": "mean response"}
LINE_STYLES = ("-", "--", ":", "-.")
MARKERS = ("o", "s", "^", "D")
MAX_SERIES_COUNT = 32


def conditional_effects(
    fit: FitProtocol,
    name: str,
    *,
    kind: EffectKind | None = None,
    conditions: Mapping[str, object] | None = None,
    trait: LabelLike | None = None,
    scale: LabelLike | None = None,
    interval: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Plot the traits or the responses along a covariate or an interaction, with intervals.

    Parameters
    ----------
    fit : Fit
        A fit of a model with covariates.
    name : str
        The covariate on the horizontal axis, or an interaction such as ``"age:gender"``, whose
        other covariates have a series per value.
    kind : {"trait", "probability", "mean"}, optional
        The quantity on the vertical axis, as in `Fit.conditional_effects`.
    conditions : dict, optional
        The values of covariates, as in `Fit.conditional_effects`.
    trait : label, optional
        For ``kind="trait"``, the only trait to plot. The default is all.
    scale : label, optional
        For the responses to several scales, the only scale to plot. The default is all.
    interval : float, default 0.95
        The probability mass of the equal-tailed intervals.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    table = compute_conditional_effects(fit.posterior, name, kind, conditions, False, interval)
    y_label = Y_LABELS[table.attrs["kind"]]
    covariates = table.attrs["covariates"]
    held_values = table.attrs["conditions"]
    for level_name, label in {"trait": trait, "scale": scale}.items():
        if label is not None:
            table = _select_outcome(table, level_name, label)
    x_values, *series_levels = map(table.index.get_level_values, range(table.index.nlevels))
    is_numeric = x_values.dtype.kind == "f"
    is_curve = is_numeric and x_values.nunique() > MAX_DISCRETE_VALUES
    x_codes, x_labels = x_values.factorize()

    # An outcome, such as a category, has a colour. Its moderators' values then have line styles.
    moderators = _format_series(series_levels[: len(covariates) - 1], len(table), with_names=True)
    outcomes = _format_series(series_levels[len(covariates) - 1 :], len(table), with_names=False)
    colour_codes = pd.factorize(outcomes if len(set(outcomes)) > 1 else moderators)[0]
    style_codes = pd.factorize(moderators)[0] * (len(set(outcomes)) > 1)
    series_codes, series = pd.MultiIndex.from_arrays([outcomes, moderators]).factorize()
    if len(series) > MAX_SERIES_COUNT:
        raise StanirtError(
            f"name={format_value(name)} gives {len(series)} series, and a plot shows at most "
            f"{MAX_SERIES_COUNT}. Select some with trait=, scale= or conditions=."
        )

    ax = prepare_axes(ax, 7, max(3.8, 0.8 + 0.2 * len(series)))
    handles: list[Artist] = []
    for series_index in range(len(series)):
        (rows,) = np.nonzero(series_codes == series_index)
        rows = rows[np.argsort(x_values[rows])] if is_curve else rows
        mean, lower, upper = table[["mean", "lower", "upper"]].to_numpy()[rows].T
        colour = get_series_colour(colour_codes[rows[0]])
        style_index = style_codes[rows[0]] % len(LINE_STYLES)
        if is_curve:
            ax.fill_between(x_values[rows], lower, upper, color=colour, alpha=0.15, linewidth=0)
            handles += ax.plot(x_values[rows], mean, LINE_STYLES[style_index], color=colour)
        else:
            x = x_codes[rows] + (series_index - (len(series) - 1) / 2) * 0.6 / len(series)
            ax.vlines(x, lower, upper, color=colour, linewidth=1.3)
            handles += ax.plot(x, mean, MARKERS[style_index], color=colour, markersize=4)
    if not is_curve:
        tick_labels = [format_label(_format_value(label), 16) for label in x_labels]
        ax.set_xticks(range(len(x_labels)), tick_labels, rotation=90 * (len(x_labels) > 7))
        ax.set_xlim(-0.5, len(x_labels) - 0.5)
    if series_levels:
        add_legend(ax, handles, [", ".join(filter(None, labels)) for labels in series])
    if held_values:
        settings = [f"{column} = {_format_value(value)}" for column, value in held_values.items()]
        ax.set_title(format_label(f"at {', '.join(settings)}", 70), loc="left", fontsize="small")
    return style_axes(ax, covariates[0], y_label)


def _select_outcome(table: pd.DataFrame, level_name: str, label: LabelLike) -> pd.DataFrame:
    if level_name not in table.index.names:
        raise StanirtError(
            f"{level_name}={format_value(label)} does not apply, because this plot has no series "
            f"per {level_name}. Omit it, or change kind=."
        )
    codes, labels = table.index.get_level_values(level_name).factorize()
    (code,) = find_label_indices([label], list(labels), level_name, f"{level_name}=")
    return table[codes == code]


def _format_series(levels: list[pd.Index], row_count: int, *, with_names: bool) -> np.ndarray:
    """Return a label for each row's combination of `levels`."""
    prefixes = [f"{level.name} " if with_names else "" for level in levels]
    labels = [
        ", ".join(
            prefix + _format_value(level[row])
            for prefix, level in zip(prefixes, levels, strict=True)
        )
        for row in range(row_count)
    ]
    return np.array(labels, dtype=object)


def _format_value(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
