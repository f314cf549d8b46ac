"""Plot point estimates and their intervals."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from stanirt.analysis.comparison.ranking import compare
from stanirt.analysis.protocol import EffectScale, FitProtocol
from stanirt.core.errors import StanirtError
from stanirt.core.labels import LabelLike
from stanirt.plots.arguments import Fits, to_named_fits
from stanirt.plots.axes import (
    draw_forest,
    draw_intervals,
    prepare_axes,
    prepare_row_axes,
    style_axes,
)
from stanirt.plots.colours import DARK_GREY, PRIMARY_COLOUR


def items(
    fit: FitProtocol,
    *,
    node: LabelLike | None = None,
    scale: EffectScale = "logit",
    interval: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Draw a forest plot of `Fit.item_effects`, sorted by posterior mean.

    Parameters
    ----------
    fit : Fit
        A fit of an `IRTree` or an `Ordinal` model.
    node : label, optional
        The node to plot. The default is all nodes, with items sorted by their mean over nodes.
    scale : {"logit", "probability"}, default "logit"
        The scale on which a decision of 1 is plotted.
    interval : float, default 0.95
        The probability mass of the equal-tailed posterior intervals.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    effects = fit.item_effects(scale, node=node, interval=interval)
    item_means = effects["mean"].groupby("item", sort=False).mean()
    sorted_items = item_means.sort_values(ascending=False).index
    effects_by_node = {
        name: node_effects.droplevel("node")
        for name, node_effects in effects.groupby("node", sort=False)
    }
    quantity = f"{scale} of a 1"
    if len(effects_by_node) == 1:
        quantity += f" at {next(iter(effects_by_node))}"
    ax = draw_forest(ax, sorted_items, effects_by_node)
    return style_axes(ax, f"{quantity}, with {interval:.0%} interval")


def nodes[Name: LabelLike](
    fits: Fits[Name],
    *,
    item: LabelLike | None = None,
    interval: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Plot the probability of a decision of 1 at each node, from `Fit.node_effects`.

    Parameters
    ----------
    fits : Fit or dict of Fit
        One fit of an `IRTree` or an `Ordinal` model, or several by name to plot side by side.
    item : label, optional
        The item to plot. The default is the mean logit over all items.
    interval : float, default 0.95
        The probability mass of the equal-tailed posterior intervals.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    effects_by_fit = {
        name: fit.node_effects("probability", item=item, interval=interval)
        for name, fit in to_named_fits(fits).items()
    }
    node_labels = [node for effects in effects_by_fit.values() for node in effects.index]
    ax = draw_forest(ax, pd.Index(node_labels).unique(), effects_by_fit)
    ax.set_xlim(0, 1)
    return style_axes(ax, f"probability of a 1, with {interval:.0%} interval")


def comparison(fits: Mapping[str, FitProtocol] | pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Plot each model's elpd difference from the best model, ± 2 standard errors.

    Parameters
    ----------
    fits : dict of Fit or pandas.DataFrame
        Fits by name, which are compared by leave-one-out cross-validation over responses, or a
        table that `compare` returned.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    ranking = fits if isinstance(fits, pd.DataFrame) else compare(fits)
    difference = ranking["elpd_diff"]
    margin = 2 * ranking["se_diff"]
    intervals = ranking.assign(
        mean=difference, lower=difference - margin, upper=difference + margin
    )
    ax = prepare_row_axes(ax, ranking.index)
    ax.axvline(0, color=DARK_GREY, linewidth=1, linestyle="--")
    draw_intervals(ax, np.arange(len(ranking)), intervals)
    return style_axes(ax, "elpd difference from the best model, ± 2 standard errors")


def abilities(fit: FitProtocol, ax: Axes | None = None) -> Axes:
    """Plot `Fit.ability` against the proportion of correct responses, with 95% intervals.

    Students with the same score and trials share a point, unless the model has a formula. A point's
    distance from the dashed diagonal is the shrinkage.

    Parameters
    ----------
    fit : Fit
        A fit of a `StudentAbility`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    table = fit.ability()
    if fit.spec.has_student_predictors:
        # Points that are too close to tell apart are drawn once, which bounds a figure's size.
        positions = pd.concat([table["score"] / table["trials"], table["mean"]], axis=1)
        table = table[~positions.round(2).duplicated()]
    else:
        table = table.groupby(["trials", "score"], as_index=False).mean()
    proportions = table["score"] / table["trials"]
    ax = prepare_axes(ax, 5, 4.2)
    ax.plot([0, 1], [0, 1], color=DARK_GREY, linewidth=1, linestyle="--")
    ax.vlines(proportions, table["lower"], table["upper"], color=PRIMARY_COLOUR, linewidth=1.3)
    ax.plot(proportions, table["mean"], "o", color=PRIMARY_COLOUR, markersize=4)
    return style_axes(ax, "observed proportion correct", "ability, with 95% interval")


def shrinkage(unpooled: FitProtocol, pooled: FitProtocol, ax: Axes | None = None) -> Axes:
    """Plot each student's or level's posterior mean under no pooling and partial pooling.

    The dashed line is the mean of the partially pooled estimates. Give `unpooled` a weak prior,
    since a prior that is narrower than the population shrinks the estimates more than pooling does.

    Parameters
    ----------
    unpooled : Fit
        A fit of ``StudentAbility(..., pooling="none")``, or of a `Model` such as
        ``y ~ 0 + factor(g)``.
    pooled : Fit
        A fit of the same students with ``pooling="partial"``, or of the same levels with
        ``y ~ 1 + (1 | g)``.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    if pooled.spec.pooling:
        unpooled_means = unpooled.ability()["mean"]
        pooled_means = pooled.ability()["mean"]
        y_label = "probability of a correct response"
    else:
        unpooled_means, pooled_means = _get_intercept_means(unpooled, pooled)
        y_label = f"intercept of each {pooled_means.index.name}"
    unmatched_labels = set(unpooled_means.index) ^ set(pooled_means.index)
    if unmatched_labels:
        raise StanirtError(
            "unpooled and pooled must be fits of the same students or levels; the number that "
            f"occur in only one is {len(unmatched_labels):,}. Fit both models to the same data."
        )

    # Students with equal scores have coincident lines, which are drawn once.
    mean_pairs = np.array([unpooled_means, pooled_means[unpooled_means.index]])
    endpoints = np.unique(mean_pairs.round(3), axis=1)
    opacity = max(0.15, min(0.8, 10 / endpoints.shape[1]))
    ax = prepare_axes(ax, 4.5, 4)
    ax.plot([0, 1], endpoints, "o-", color=PRIMARY_COLOUR, alpha=opacity, markersize=4, linewidth=1)
    ax.axhline(pooled_means.mean(), color=DARK_GREY, linewidth=1, linestyle="--")
    ax.set_xticks([0, 1], ["no pooling", "partial pooling"])
    ax.set_xlim(-0.25, 1.25)
    return style_axes(ax, y_label=y_label)


def _get_intercept_means(unpooled: FitProtocol, pooled: FitProtocol) -> tuple[pd.Series, pd.Series]:
    """Return the posterior mean of each level's intercept in the two fits."""
    pooled_means = pooled.coefficients()["mean"].unstack("term")
    levels = pooled_means.index
    group_name = levels.name
    unpooled_means = unpooled.summary("b")["mean"]
    # A coefficient's label contains the factor as it was written in the formula.
    for template in ("{}", "factor({})", "C({})", "as.factor({})"):
        term_name = template.format(group_name)
        labels = [f"b[{term_name}[{level}]]" for level in levels]
        if "Intercept" in pooled_means and set(labels) <= set(unpooled_means.index):
            return unpooled_means[labels].set_axis(levels), pooled_means["Intercept"]
    raise StanirtError(
        f"unpooled and pooled must each have an intercept per level of {group_name}. Fit unpooled "
        f"with 0 + factor({group_name}), and pooled with 1 + (1 | {group_name})."
    )
