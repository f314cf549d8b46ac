"""Plot regression coefficients and correlation matrices."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from stanirt.analysis.protocol import FitProtocol
from stanirt.analysis.summary.summaries import build_summary
from stanirt.analysis.tables.correlations import tabulate_correlations
from stanirt.analysis.tables.regression_effects import summarise_regression_effects
from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_list
from stanirt.core.labels import LabelLike
from stanirt.plots.arguments import Fits, to_named_fits
from stanirt.plots.axes import draw_forest, prepare_axes, style_axes
from stanirt.plots.colours import DARK_GREY, PRIMARY_COLOUR, WARNING_COLOUR
from stanirt.plots.text import compute_text_width, format_label

CORRELATION_COLOURS = LinearSegmentedColormap.from_list(
    "correlation", [WARNING_COLOUR, "white", PRIMARY_COLOUR]
)


def coefficients[Name: LabelLike](
    fits: Fits[Name],
    variables: Iterable[str] | str | None = None,
    *,
    standardised: bool = False,
    interval: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Draw a forest plot of `Fit.regression_effects`, or of any rows of `Fit.summary`.

    Parameters
    ----------
    fits : Fit or dict of Fit
        One fit, or several by name to plot side by side.
    variables : str or list of str, optional
        The parameters, as in `Fit.summary`. The default is the effects of the covariates.
    standardised : bool, default False
        Whether to standardise the effects of the covariates. It excludes `variables`.
    interval : float, default 0.95
        The probability mass of the equal-tailed posterior intervals.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    if standardised and variables is not None:
        raise StanirtError(
            "standardised=True applies to the effects of all covariates. Omit variables."
        )
    tables = {}
    for name, fit in to_named_fits(fits).items():
        if variables is None:
            tables[name] = summarise_regression_effects(fit.posterior, standardised, interval)
        else:
            tables[name] = build_summary(fit.posterior, variables, interval, "stanirt")
    if variables is None:
        row_labels, tables = _label_by_term(tables)
    else:
        row_labels = pd.concat(tables.values()).index.unique()
    if row_labels.empty:
        raise StanirtError("variables selects no estimated parameter. See the rows of summary().")
    ax = draw_forest(ax, row_labels, tables)
    ax.axvline(0, color=DARK_GREY, linewidth=1, linestyle="--")
    quantity = "standardised effect" if standardised else "posterior mean"
    return style_axes(ax, f"{quantity}, with {interval:.0%} interval")


def correlations(
    fit: FitProtocol, group: str | None = None, *, total: bool = False, ax: Axes | None = None
) -> Axes:
    """Draw the lower triangle of `Fit.correlations` as a heat map, with 95% intervals.

    Parameters
    ----------
    fit : Fit
        A fit with at least two traits, or with a group of at least two terms.
    group : str, optional
        The grouping factor. The default is the persons, or else the one with the most levels.
    total : bool, default False
        Whether to plot the correlations of the whole traits, and not of their residuals.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    means, lower, upper = (
        tabulate_correlations(fit.posterior, group, total, statistic, 0.95).iloc[:, 1:]
        for statistic in ("mean", "lower", "upper")
    )
    size = len(means) - 1
    if not size:
        raise StanirtError(
            "correlations() requires at least two traits or terms, but there is only "
            f"{format_list(means.index)}. Use coefficients(fit, variables) to plot its SD."
        )
    labels = [format_label(label, 12) for label in means.index]
    label_width = 0.09 * max(map(compute_text_width, labels))
    ax = prepare_axes(ax, 1 + label_width + 1.05 * size, 0.9 + 0.6 * size)
    values = means.to_numpy()[1:, :-1]
    triangle = np.ma.masked_array(values, ~np.tri(size, dtype=bool))
    ax.pcolormesh(triangle, cmap=CORRELATION_COLOURS, vmin=-1, vmax=1, edgecolors="white")
    for row, column in zip(*np.tril_indices(size), strict=True):
        colour = "white" if abs(values[row, column]) > 0.75 else "black"
        bounds = f"[{lower.iat[row + 1, column]:.2f}, {upper.iat[row + 1, column]:.2f}]"
        lines = [(f"{values[row, column]:.2f}", 0.38, "medium"), (bounds, 0.7, "x-small")]
        for text, y, font_size in lines:
            ax.text(column + 0.5, row + y, text, c=colour, ha="center", va="center", size=font_size)
    ticks = np.arange(size) + 0.5
    ax.set_xticks(ticks, labels[:-1], fontsize="small")
    ax.set_yticks(ticks, labels[1:], fontsize="small")
    ax.set_ylim(size, 0)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return style_axes(ax)


def _label_by_term(
    tables: dict[LabelLike, pd.DataFrame],
) -> tuple[pd.Index, dict[LabelLike, pd.DataFrame]]:
    """Return row labels in which the effects of a term are adjacent, and the tables with them."""
    index = pd.concat(tables.values()).index.unique()
    has_one_outcome = len(index.unique("outcome")) == 1

    def format_labels(effects: pd.Index) -> list[str]:
        return [term if has_one_outcome else f"{term} → {outcome}" for outcome, term in effects]

    term_codes, _ = index.get_level_values("term").factorize()
    row_labels = pd.Index(format_labels(index[np.argsort(term_codes, stable=True)]))
    return row_labels, {
        name: table.set_axis(format_labels(table.index)) for name, table in tables.items()
    }
