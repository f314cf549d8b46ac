"""Build the built-in factors of an item model: item, node, stage, trait and scale."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_list
from stanirt.core.labels import Label, find_label_indices, to_list
from stanirt.data.options import NamedSets, assign_set_names
from stanirt.data.response_data import Instrument
from stanirt.data.sharing import Sharing
from stanirt.data.tree import Tree
from stanirt.formula.variables import Factor

RESPONSE_STYLE_PREFIXES = ("midpoint", "extreme")


def build_cell_table(
    instrument: Instrument, declared_instrument: Instrument, sharing: Sharing, has_scales: bool
) -> pd.DataFrame:
    """Return the built-in factors, with one row for each cell (an item at a node).

    ``item`` and ``node`` always exist. ``stage``, ``trait`` and ``scale`` exist only if an option
    defines them, so their names are otherwise available for covariates. `sharing` refers to the
    nodes of `declared_instrument`, and a derived node has the trait and the stage of its origin.
    """
    items = instrument.items
    nodes = instrument.nodes
    node_codes, item_codes = np.divmod(np.arange(len(items) * len(nodes)), len(items))
    columns = {
        "item": Factor(items, item_codes).to_pandas(),
        "node": Factor(nodes, node_codes).to_pandas(),
    }
    options = instrument.options
    declared_nodes = declared_instrument.nodes
    origins = [instrument.node_origins.get(node, node) for node in nodes]
    traits = _assign_names(sharing.traits, declared_nodes, "Sharing.traits")
    node_traits = [str(traits.get(origin, origin)) for origin in origins]
    stages = _assign_names(sharing.items, declared_nodes, "Sharing.items")
    if sharing.items or options.has_derived_nodes:
        node_stages = [stages.get(origin, origin) for origin in origins]
        columns["stage"] = _to_categorical(node_stages[index] for index in node_codes)
    if has_scales:
        content_traits = _find_content_traits(declared_instrument, sharing, traits)
        _validate_scale_names(instrument, set(node_traits) - content_traits)
        cell_scales = instrument.item_scale.take(item_codes)
        columns["trait"] = _cross_traits_with_scales(
            node_traits, content_traits, node_codes, cell_scales
        )
        columns["scale"] = cell_scales.to_pandas()
    elif sharing.traits or options.has_derived_nodes or options.has_cross_loadings:
        columns["trait"] = _to_categorical(node_traits[index] for index in node_codes)
    return pd.DataFrame(columns)


def _assign_names(
    named_sets: NamedSets | None, nodes: Sequence[Label], argument_name: str
) -> dict[Label, Label]:
    """Return the name of each node's set, or the node's own name if it is in none."""
    names = assign_set_names(named_sets, nodes, "node", argument_name)
    return {node: name or node for node, name in zip(nodes, names, strict=True)}


def _to_categorical(labels: Iterable[Label]) -> pd.Categorical:
    """Return a categorical whose categories are in order of first appearance."""
    series = pd.Series(list(labels), dtype=object)
    return Factor.from_series(series, "A trait or stage name", sort=False).to_pandas()


def _find_content_traits(
    instrument: Instrument, sharing: Sharing, traits: dict[Label, Label]
) -> set[str]:
    """Return the traits of the content nodes, which are separate for each scale."""
    if sharing.content is None:
        content_nodes = _list_default_content_nodes(instrument)
    else:
        content_nodes = to_list(sharing.content, "Sharing.content")
    node_indices = find_label_indices(content_nodes, instrument.nodes, "node", "Sharing.content")
    content_traits = {str(traits[instrument.nodes[index]]) for index in node_indices}
    if not content_traits:
        raise StanirtError(
            "scales requires at least one content node, and there is none. Specify one with "
            "Sharing(content=[...])."
        )
    return content_traits


def _validate_scale_names(instrument: Instrument, common_traits: set[str]) -> None:
    if conflicts := set(instrument.item_scale.levels) & common_traits:
        raise StanirtError(
            f"The scale {format_list(sorted(conflicts))} has the same name as a trait that is "
            "common to all scales. Rename the scale."
        )


def _list_default_content_nodes(instrument: Instrument) -> list[Label]:
    skip_nodes = {node for tree in instrument.trees for node in _list_skip_nodes(tree)}
    return [
        node
        for node in instrument.nodes
        if node not in skip_nodes and not str(node).startswith(RESPONSE_STYLE_PREFIXES)
    ]


def _list_skip_nodes(tree: Tree) -> list[Label]:
    """Return the nodes that do not distinguish any two of the ordered categories."""
    is_ordered = [category not in tree.skips for category in tree.paths]
    outcomes = tree.mapping[is_ordered]
    has_both_outcomes = (outcomes == 0).any(axis=0) & (outcomes == 1).any(axis=0)
    return [tree.nodes[index] for index in np.flatnonzero(~has_both_outcomes)]


def _cross_traits_with_scales(
    node_traits: Sequence[str],
    content_traits: set[str],
    node_codes: np.ndarray,
    cell_scales: Factor,
) -> pd.Categorical:
    """Return each cell's trait after splitting the content traits by scale.

    The content traits come first among the categories.
    """

    def format_trait_name(trait: str, scale: Label) -> str:
        if trait not in content_traits:
            return trait
        return str(scale) if len(content_traits) == 1 else f"{scale} {trait}"

    ordered_traits = sorted(node_traits, key=lambda trait: trait not in content_traits)
    levels = dict.fromkeys(
        format_trait_name(trait, scale) for trait in ordered_traits for scale in cell_scales.levels
    )
    cell_traits = [
        format_trait_name(node_traits[node_code], cell_scales.levels[scale_code])
        for node_code, scale_code in zip(node_codes, cell_scales.codes, strict=True)
    ]
    return pd.Categorical(cell_traits, list(levels))
