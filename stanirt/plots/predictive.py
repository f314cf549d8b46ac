"""Plot observed data against the posterior predictive distribution."""

import math
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from stanirt.analysis.protocol import CheckName, FitProtocol
from stanirt.core.errors import StanirtError
from stanirt.core.labels import LabelLike, find_label_indices
from stanirt.formula.parser import strip_backticks
from stanirt.formula.variables import Factor, get_factor
from stanirt.plots.arguments import Fits, to_named_fits
from stanirt.plots.axes import (
    add_legend,
    draw_intervals,
    prepare_axes,
    prepare_row_axes,
    style_axes,
)
from stanirt.plots.colours import (
    INTERVAL_COLOUR,
    LIGHT_GREY,
    PRIMARY_COLOUR,
    WARNING_COLOUR,
    get_series_colour,
)
from stanirt.plots.text import compute_text_width, format_label
from stanirt.spec.model_spec import ModelSpec

STATISTIC_LABELS = {
    "categories": "responses in the category",
    "items": "item-rest correlation",
    "pairs": "residual correlation",
    "persons": "deviance",
    "moments": "ratio of observed to replicated",
}
MAX_CHECK_ROWS = 50
MAX_SUBJECT_LABELS = 60
# The fraction of the distance between two ticks that the bars at one tick occupy.
BAR_WIDTH = 0.9


def check(
    fit: FitProtocol, what: CheckName, *, seed: int | None = None, ax: Axes | None = None
) -> Axes:
    """Plot the statistics of `Fit.check` against their 95% posterior predictive intervals.

    Of more than 50 statistics, the 50 with the largest misfit are plotted. Misfit is the distance
    between the observed and replicated values, divided by the width of the interval.

    Parameters
    ----------
    fit : Fit
        The fit to check.
    what : {"categories", "scores", "items", "pairs", "persons", "moments"}
        The statistics, as in `Fit.check`. ``"scores"`` draws `score_distribution`. Each of the
        ``"moments"`` is divided by its replicated mean.
    seed : int, optional
        The seed of the replicated data. The default is the fit's seed.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    if what == "scores":
        return score_distribution(fit, seed=seed, ax=ax)
    return draw_check_table(fit.check(what, seed=seed), what, ax)


def draw_check_table(table: pd.DataFrame, what: CheckName, ax: Axes | None) -> Axes:
    """Draw a table of `Fit.check`, as `check` describes."""
    x_label = STATISTIC_LABELS[what]
    if what == "moments":
        # Moments have different units, so only their ratios can share an axis.
        value_columns = ["observed", "replicated", "lower", "upper"]
        table = table.assign(**table[value_columns].div(table["replicated"], axis=0))
    if len(table) > MAX_CHECK_ROWS:
        x_label += f" (the {MAX_CHECK_ROWS} largest misfits of {len(table):,})"
        table = _select_largest_misfits(table)

    ax = prepare_row_axes(ax, table.index)
    rows = np.arange(len(table))
    is_flagged = table["flagged"].to_numpy()
    handles = [draw_intervals(ax, rows, table.assign(mean=table["replicated"]))]
    for mask, colour in ((~is_flagged, "black"), (is_flagged, WARNING_COLOUR)):
        handles += ax.plot(table["observed"][mask], rows[mask], "x", color=colour, markersize=6)
    add_legend(ax, handles, ["replicated, 95%", "observed", "flagged"])
    return style_axes(ax, x_label)


def score_distribution[Name: LabelLike](
    fits: Fits[Name],
    *,
    scale: LabelLike | None = None,
    seed: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the observed distribution of sum scores against each fit's predictive distribution.

    Bars are observed counts. Lines are posterior predictive means, with 95% intervals.

    Parameters
    ----------
    fits : Fit or dict of Fit
        One fit of an `IRTree`, an `Ordinal` model or a `StudentAbility`, or several fits of the
        same data by name.
    scale : label, optional
        The scale whose items are summed, for a model with ``scales``. The default is the first.
    seed : int, optional
        The seed of the replicated data. The default is each fit's seed.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    tables = {name: fit.check("scores", seed=seed) for name, fit in to_named_fits(fits).items()}
    return draw_score_tables(tables, scale, ax)


def draw_score_tables(
    check_tables: Mapping[LabelLike, pd.DataFrame], scale: LabelLike | None, ax: Axes | None
) -> Axes:
    """Draw tables of ``check("scores")`` by model name, as `score_distribution` describes."""
    tables = {}
    x_label = "score"
    for name, table in check_tables.items():
        if table.index.nlevels > 1:
            table, x_label = _select_scale(table, scale)
        tables[name] = table

    ax = prepare_axes(ax, 7, 3.6)
    observed_counts = next(iter(tables.values()))["observed"]
    score_step = np.diff(observed_counts.index).min(initial=1)
    ax.bar(observed_counts.index, observed_counts, width=BAR_WIDTH * score_step, color=LIGHT_GREY)
    handles: list[Artist] = [Patch(color=LIGHT_GREY)]
    for series_index, table in enumerate(tables.values()):
        colour = get_series_colour(series_index)
        ax.fill_between(
            table.index, table["lower"], table["upper"], color=colour, alpha=0.12, linewidth=0
        )
        handles += ax.plot(table["replicated"], "o-", color=colour, markersize=3)
    series_labels = list(tables) if len(tables) > 1 else ["expected, 95%"]
    add_legend(ax, handles, ["observed", *series_labels])
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True))
    return style_axes(ax, x_label, "persons")


def subject_intervals(
    fit: FitProtocol,
    by: LabelLike | Collection[LabelLike] | None = None,
    *,
    interval: float = 0.95,
    seed: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot each observation and its posterior predictive interval, grouped by subject.

    Observations outside their interval are highlighted.

    Parameters
    ----------
    fit : Fit
        A fit of a `Model` or a `StudentAbility`.
    by : label or array-like, optional
        The name of a factor in the model, or a subject label for each row of the data. The
        default is the last grouping factor, or the last factor if there is none.
    interval : float, default 0.95
        The probability mass of the equal-tailed predictive intervals.
    seed : int, optional
        The seed of the predictive draws. The default is the fit's seed.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    spec = fit.spec
    response_name = strip_backticks(spec.regression_data.response)
    subjects, factor_name = _resolve_subjects(spec, by)
    if len(subjects.codes) != len(spec.frame):
        raise StanirtError(
            f"by has {len(subjects.codes):,} labels for {len(spec.frame):,} rows. "
            "Pass one label per row of the fitted data."
        )
    row_order = np.argsort(subjects.codes, kind="stable")
    predictions = fit.predict(kind="interval", interval=interval, seed=seed).iloc[row_order]
    x, bar_widths = _compute_bar_positions(subjects.codes[row_order])

    subject_labels = [format_label(level, 24) for level in subjects.levels]
    tick_step = math.ceil(len(subject_labels) / MAX_SUBJECT_LABELS)
    ticks = range(0, len(subject_labels), tick_step)
    is_horizontal = len(ticks) * max(map(compute_text_width, subject_labels)) < 70
    ax = prepare_axes(ax, max(8, 2 + 0.16 * len(ticks)), 4 if is_horizontal else 5)

    lower = predictions["lower"]
    ax.bar(x, predictions["upper"] - lower, bar_widths, lower, color=INTERVAL_COLOUR, linewidth=0)
    handles: list[Artist] = [Patch(color=INTERVAL_COLOUR)]
    is_outside = predictions["outside"].to_numpy()
    for mask, colour in ((~is_outside, PRIMARY_COLOUR), (is_outside, WARNING_COLOUR)):
        handles += ax.plot(
            x[mask], predictions["observed"][mask], ".", color=colour, markersize=3.5
        )
    add_legend(ax, handles, [f"{interval:.0%} predictive", "inside", "outside"])
    rotation = 0 if is_horizontal else 90
    ax.set_xticks(ticks, subject_labels[::tick_step], rotation=rotation, fontsize="small")
    # Bars would otherwise remove the margin below the lowest interval.
    ax.use_sticky_edges = False
    return style_axes(ax, factor_name, response_name)


def _select_largest_misfits(table: pd.DataFrame) -> pd.DataFrame:
    # A discrete statistic can have an interval of width 0.
    interval_widths = table["upper"] - table["lower"] + 1e-9
    misfits = (table["observed"] - table["replicated"]).abs() / interval_widths
    row_order = np.argsort(-misfits.to_numpy(), kind="stable")
    return table.iloc[row_order[:MAX_CHECK_ROWS]]


def _select_scale(table: pd.DataFrame, scale: LabelLike | None) -> tuple[pd.DataFrame, str]:
    """Return one scale's rows of a table indexed by scale and score, and their axis label."""
    scale_names = list(table.index.unique("scale"))
    scale_index = 0
    if scale is not None:
        scale_index = find_label_indices([scale], scale_names, "scale", "scale=")[0]
    scale_name = scale_names[scale_index]
    axis_label = f"sum score on {scale_name}" if len(scale_names) > 1 else "sum score"
    return table.xs(scale_name), axis_label


def _resolve_subjects(spec: ModelSpec, by: object) -> tuple[Factor, str]:
    """Return the factor that `by` specifies, and its name."""
    if pd.api.types.is_list_like(by):
        series_name = getattr(by, "name", None) or ""
        return Factor.from_series(pd.Series(by), "by"), str(series_name)

    variables = spec.frame.variables
    # Grouping factors follow the other variables, so the reversed order makes one the default.
    key_by_name = {
        strip_backticks(key.removeprefix("|")): key
        for key in reversed(variables)
        if isinstance(variables[key], Factor)
    }
    if not key_by_name:
        raise StanirtError(
            "The model has no factor that identifies subjects. Pass a label for each row as by=."
        )
    factor_names = list(key_by_name)
    factor_index = 0 if by is None else find_label_indices([by], factor_names, "factor", "by=")[0]
    factor_name = factor_names[factor_index]
    return get_factor(variables, key_by_name[factor_name]), factor_name


def _compute_bar_positions(sorted_codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the centre and width of each row's bar. A subject's bars adjoin around its tick."""
    subject_sizes = np.bincount(sorted_codes)[sorted_codes]
    index_in_subject = np.arange(len(sorted_codes)) - np.searchsorted(sorted_codes, sorted_codes)
    offsets = (index_in_subject + 0.5) / subject_sizes - 0.5
    return sorted_codes + BAR_WIDTH * offsets, BAR_WIDTH / subject_sizes
