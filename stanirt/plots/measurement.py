"""Plot items and persons along a latent trait."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from stanirt.analysis.protocol import FitProtocol
from stanirt.analysis.scoring.curves import GRID_HALF_WIDTH, Curves
from stanirt.analysis.scoring.persons import find_measured_traits
from stanirt.analysis.tables.score_table import list_scale_traits
from stanirt.core.errors import StanirtError
from stanirt.core.labels import LabelLike, find_label_indices, to_category_array, to_list
from stanirt.plots.axes import (
    MAX_ROW_LABELS,
    add_legend,
    prepare_axes,
    prepare_row_axes,
    style_axes,
)
from stanirt.plots.colours import DARK_GREY, HISTOGRAM_COLOUR, LIGHT_GREY, get_series_colour
from stanirt.plots.panels import Panel, draw_panel_grid
from stanirt.plots.text import format_label


def category_curves(
    fit: FitProtocol, item: LabelLike, *, trait: LabelLike | None = None, ax: Axes | None = None
) -> Axes:
    """Plot an item's category response curves along a latent trait.

    Item parameters are at their posterior means. The other traits are averaged over their
    distribution conditional on the plotted trait.

    Parameters
    ----------
    fit : Fit
        A fit of an `IRTree` or an `Ordinal` model with a person term.
    item : label
        The item to plot.
    trait : label, optional
        The trait on the horizontal axis. The default is the trait of the item's scale, or else the
        one with the largest effect on its expected score.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    curves = Curves(fit.posterior)
    item_labels = curves.instrument.items
    item_index = find_label_indices([item], item_labels, "item", "item=")[0]
    trait_index = _select_trait(curves, item_index, trait)
    probabilities = curves.compute_category_curves(item_index, trait_index)

    ax = prepare_axes(ax, 6.5, 3.6)
    handles: list[Artist] = []
    for index, (_, curve) in enumerate(probabilities.items()):
        handles += ax.plot(probabilities.index, curve, color=get_series_colour(index))
    add_legend(ax, handles, probabilities.columns)
    ax.set(ylim=(0, 1), title=format_label(item, 60))
    return style_axes(ax, f"trait: {probabilities.index.name}", "probability")


def item_curves(
    fit: FitProtocol,
    items: Iterable[LabelLike] | None = None,
    *,
    trait: LabelLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the `category_curves` of many items in a grid, with a panel for each.

    The panels share one axes. Their horizontal axis is in SDs of the trait, and a category has the
    same colour in all, so the colours of a reverse-keyed item are in the opposite order.

    Parameters
    ----------
    fit : Fit
        A fit of an `IRTree` or an `Ordinal` model with a person term.
    items : list of labels, optional
        The items to plot. The default is all.
    trait : label, optional
        The trait on the horizontal axis. The default is chosen for each item, as in
        `category_curves`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    curves = Curves(fit.posterior)
    instrument = curves.instrument
    labels = instrument.items if items is None else to_list(items, "items")
    item_indices = find_label_indices(labels, instrument.items, "item", "items=")
    if not item_indices:
        raise StanirtError("items is empty. Pass at least one item, or None for all.")

    all_categories = to_category_array(instrument.categories).tolist()
    panels = []
    for item_index in item_indices:
        table = curves.compute_category_curves(item_index, _select_trait(curves, item_index, trait))
        series = {all_categories.index(label): curve.to_numpy() for label, curve in table.items()}
        panels.append(Panel(instrument.items[item_index], table.index.name, series))
    trait_names = {panel.subtitle for panel in panels}
    x_label = "SDs of the trait in each panel"
    if len(trait_names) == 1:
        x_label = f"SDs of the trait: {trait_names.pop()}"
        panels = [replace(panel, subtitle="") for panel in panels]
    ax = draw_panel_grid(ax, panels, GRID_HALF_WIDTH)
    handles = [
        Line2D([], [], color=get_series_colour(index)) for index in range(len(all_categories))
    ]
    add_legend(ax, handles, all_categories)
    return style_axes(ax, x_label, "probability")


def expected_scores(
    fit: FitProtocol, *, trait: LabelLike | None = None, ax: Axes | None = None
) -> Axes:
    """Plot each scale's expected sum score along a latent trait (test characteristic curves).

    The sum is that of `Fit.score_table`. Item parameters are at their posterior means, and the
    other traits are averaged over their distribution conditional on the plotted trait.

    Parameters
    ----------
    fit : Fit
        A fit of an `IRTree` or an `Ordinal` model with a person term.
    trait : label, optional
        The trait on the horizontal axis, which selects the scales that measure it. The default is
        chosen for each scale, as in `Fit.score_table`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    curves = Curves(fit.posterior)
    scale_traits = list_scale_traits(curves, trait)
    ax = prepare_axes(ax, 6.5, 3.6)
    handles: list[Artist] = []
    labels = []
    trait_names = {curves.trait_names[trait_index] for _, _, trait_index in scale_traits}
    for index, (scale, item_indices, trait_index) in enumerate(scale_traits):
        curve = curves.compute_expected_score_curve(item_indices, trait_index)
        handles += ax.plot(curve, color=get_series_colour(index))
        is_trait_named = len(trait_names) == 1 or str(scale) == curve.index.name
        labels.append(scale if is_trait_named else f"{scale}, along {curve.index.name}")
    if len(curves.instrument.item_scale.levels) > 1:
        add_legend(ax, handles, labels)
    x_label = f"trait: {trait_names.pop()}" if len(trait_names) == 1 else "trait of each scale"
    return style_axes(ax, x_label, "expected sum score")


def information(fit: FitProtocol, ax: Axes | None = None) -> Axes:
    """Plot the test information along each latent trait.

    The test information is the sum of `Fit.information` over items.

    Parameters
    ----------
    fit : Fit
        A fit of an `IRTree` or an `Ordinal` model with a person term.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    test_information = fit.information().sum(axis=1)
    ax = prepare_axes(ax, 6.5, 3.6)
    handles: list[Artist] = []
    trait_names = []
    for index, (trait_name, curve) in enumerate(test_information.groupby("trait", sort=False)):
        handles += ax.plot(curve.droplevel("trait"), color=get_series_colour(index))
        trait_names.append(trait_name)
    add_legend(ax, handles, trait_names)
    ax.set_ylim(bottom=0)
    return style_axes(ax, "trait", "test information")


def person_item_map(
    fit: FitProtocol, *, trait: LabelLike | None = None, ax: Axes | None = None
) -> Axes:
    """Draw a person-item (Wright) map for one latent trait.

    A histogram of the persons' posterior means is drawn above the item locations. An item's
    location at a node is the trait value at which its logit is 0, with any other trait at 0. Nodes
    at which the trait has only a content loading are omitted.

    Parameters
    ----------
    fit : Fit
        A fit of an `IRTree` or an `Ordinal` model with a person term.
    trait : label, optional
        The trait to plot. The default is the first.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    curves = Curves(fit.posterior)
    trait_index = 0 if trait is None else curves.find_trait_index(trait)
    trait_name = curves.trait_names[trait_index]
    cells = _compute_cell_locations(curves, trait_index)
    item_locations = cells.groupby("item", sort=False)["location"].mean()
    sorted_items = item_locations.sort_values().index

    # The histogram occupies unlabelled rows above the items, about a quarter as many.
    labelled_row_count = min(len(sorted_items), MAX_ROW_LABELS)
    rows_per_label = math.ceil(len(sorted_items) / MAX_ROW_LABELS)
    histogram_row_count = max(4, labelled_row_count // 4 * rows_per_label)
    blank_labels = [""] * histogram_row_count
    ax = prepare_row_axes(ax, [*blank_labels, *sorted_items])
    ax.tick_params(axis="y", length=0)
    person_means = fit.persons()["mean"].xs(trait_name, level="trait")
    person_means = person_means[_find_measured_persons(fit, trait_index)]
    _draw_person_histogram(ax, person_means, histogram_row_count)
    ax.grid(axis="y", color=LIGHT_GREY, linewidth=0.4)

    handles: list[Artist] = [Patch(color=HISTOGRAM_COLOUR)]
    labels = ["persons"]
    for index, (node, node_cells) in enumerate(cells.groupby("node", sort=False)):
        rows = histogram_row_count + sorted_items.get_indexer(node_cells["item"])
        colour = get_series_colour(index)
        handles += ax.plot(node_cells["location"], rows, "o", color=colour, markersize=4)
        labels.append(node)
    add_legend(ax, handles, labels)
    return style_axes(ax, f"trait: {trait_name}")


def _find_measured_persons(fit: FitProtocol, trait_index: int) -> np.ndarray:
    """Return a mask of the persons who responded to an item of the trait, or of all if none did."""
    person_count = len(fit.spec.response_data.responses.person.levels)
    is_measured = find_measured_traits(fit.spec).reshape(person_count, -1)[:, trait_index]
    return is_measured if is_measured.any() else ~is_measured


def _select_trait(curves: Curves, item_index: int, trait: LabelLike | None) -> int:
    if trait is None:
        return curves.find_main_trait(np.array([item_index]))
    return curves.find_trait_index(trait)


def _compute_cell_locations(curves: Curves, trait_index: int) -> pd.DataFrame:
    """Return the item, node and location of each cell that loads on the trait."""
    # The posterior of a content loading can include 0, at which the location is infinite.
    is_located = curves.pattern.parameters[:, trait_index] != "content_loading"
    loadings = curves.slopes[:, trait_index] * is_located
    cells = curves.instrument.build_cell_index().to_frame(index=False)
    cells = cells[(loadings != 0) & curves.instrument.has_cell]
    # Solve logit + loading * theta = 0 for theta.
    return cells.assign(location=-curves.logits[cells.index] / loadings[cells.index])


def _draw_person_histogram(ax: Axes, person_means: pd.Series, row_count: int) -> None:
    """Draw a histogram in the top `row_count` rows of axes whose y axis points down."""
    counts, edges = np.histogram(person_means, bins=30)
    baseline = row_count - 0.8
    heights = counts / counts.max() * (row_count - 0.6)
    ax.stairs(baseline - heights, edges, baseline=baseline, fill=True, color=HISTOGRAM_COLOUR)
    ax.axhline(baseline, color=DARK_GREY, linewidth=0.8)
