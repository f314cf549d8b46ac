"""The cross-loadings of ``content_loading=``, ``acquiescence="shift"`` and ``styles=``."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_list, format_value
from stanirt.core.labels import Label
from stanirt.data.derived_trees import (
    ACQUIESCENT_SUFFIX,
    SIDE_SUFFIXES,
    compute_orientation,
    find_direction_node,
    find_extremity_nodes,
    require_direction_node,
)
from stanirt.data.item_options import compute_scoring_weights
from stanirt.data.response_data import Instrument
from stanirt.formula.coding import code_product
from stanirt.formula.terms import GroupSpec, Term
from stanirt.formula.variables import Factor, VariableMap, get_factor
from stanirt.spec.cross_loading import CrossLoading
from stanirt.spec.identification import find_collinear_columns


def add_style_levels(variables: VariableMap, instrument: Instrument) -> None:
    """Append the traits that no cell has as its own to the levels of ``trait``, in place."""
    names = instrument.options.style_traits
    if not names or "trait" not in variables:
        return
    traits = get_factor(variables, "trait")
    if conflicts := [name for name in names if name in map(str, traits.levels)]:
        raise StanirtError(
            f"The style {format_list(conflicts)} has the same name as another trait. Rename the "
            "scale, the node or the style."
        )
    variables["trait"] = replace(traits, levels=(*traits.levels, *names))


def validate_keying(instrument: Instrument) -> None:
    """Reject acquiescence if no scale has items of both directions."""
    options = instrument.options
    if not options.acquiescence and ("acquiescence", None) not in options.styles:
        return
    scales = instrument.item_scale.codes
    is_reversed = instrument.reversed_items
    if not np.intersect1d(scales[is_reversed], scales[~is_reversed]).size:
        raise StanirtError(
            "Acquiescence is not identified: it differs from the trait only in agreement with "
            "items of both directions, and no scale has both. List the reverse-keyed items in "
            "reverse=, and pass their responses as they were given."
        )


def build_cross_loadings(
    instrument: Instrument,
    person_group: GroupSpec | None,
    cell_variables: VariableMap,
    has_discriminations: bool,
) -> tuple[CrossLoading, ...]:
    """Return the cross-loadings that the instrument's options add."""
    options = instrument.options
    if not options.has_cross_loadings:
        return ()
    terms = person_group.terms if person_group else ()
    if len(terms) != 1 or terms[0].variables != ("trait",) or terms[0].contrasted:
        raise StanirtError(
            'content_loading= and acquiescence="shift" require the person term (0 + trait | '
            "person), in which the nodes of the two sides share a trait."
        )
    cell_traits = get_factor(cell_variables, "trait")
    weights_by_name = {
        name: _compute_style_weights(instrument, name, weights) for name, weights in options.styles
    }
    if options.acquiescence == "shift":
        weights_by_name["acquiescence"] = _compute_shift_weights(instrument)
    _validate_weights(instrument, cell_traits, weights_by_name)

    cross_loadings = []
    if options.content_loading:
        cross_loadings.append(_build_content_loading(instrument, cell_traits))
    has_slopes = has_discriminations and bool(options.styles)
    for name, weights in weights_by_name.items():
        traits = replace(cell_traits, codes=np.full(len(weights), cell_traits.levels.index(name)))
        cross_loadings.append(
            CrossLoading(name, traits, weights, "discrimination" if has_slopes else None)
        )
    return tuple(cross_loadings)


def build_loading_term(
    cross_loading: CrossLoading, cell_variables: VariableMap, is_by_item: bool
) -> Term:
    """Return the estimated content loadings: one for each item, or else for each trait."""
    key = "item" if is_by_item else "trait"
    variables = cross_loading.substitute_trait(cell_variables)
    cells = np.flatnonzero(cross_loading.weights)
    columns, first_indices = np.unique(variables[key].key[cells], return_index=True)
    term = code_product([key], {key: False}, key, variables).select_columns(columns)
    traits = tuple(cross_loading.traits.codes[cells[first_indices]].tolist())
    return replace(term, role="loading", parameter="content_loading", traits=traits)


def share_acquiescent_effects(
    terms: list[Term], instrument: Instrument, cell_variables: VariableMap
) -> list[Term]:
    """Replace the item effects at the nodes after acquiescence by one effect for each node."""
    nodes = [
        index
        for index, node in enumerate(instrument.nodes)
        if node in instrument.node_origins and str(node).endswith(ACQUIESCENT_SUFFIX)
    ]
    is_shared = np.isin(cell_variables["node"].key, nodes)
    result = []
    for term in terms:
        if nodes and sorted(term.variables) == ["item", "node"] and not term.contrasted:
            matrix = term.build_matrix(cell_variables, len(is_shared))
            node_term = code_product(["node"], {"node": False}, "node", cell_variables)
            result.append(term.select_columns(np.unique(matrix[~is_shared].indices)))
            result.append(node_term.select_columns(np.array(nodes)))
        else:
            result.append(term)
    return result


def _compute_style_weights(
    instrument: Instrument, name: str, weights: tuple[float, ...] | None
) -> np.ndarray:
    """Return the difference in the scoring weights at each step of each item, by cell."""
    differences = np.zeros((len(instrument.nodes), len(instrument.items)))
    for item, tree_index in enumerate(instrument.item_tree_indices):
        scores = compute_scoring_weights(name, weights, len(instrument.trees[tree_index].paths))
        keyed_scores = scores[::-1] if instrument.reversed_items[item] else scores
        differences[: len(scores) - 1, item] = np.diff(keyed_scores)
    return differences.ravel()


def _compute_shift_weights(instrument: Instrument) -> np.ndarray:
    """Return 1 at a direction node whose outcome 1 is agreement, and -1 at the other ones."""
    weights = np.zeros((len(instrument.nodes), len(instrument.items)))
    for index, tree in enumerate(instrument.trees):
        node = require_direction_node(tree)
        items = instrument.item_tree_indices == index
        weights[instrument.nodes.index(node), items] = compute_orientation(tree, node)
    weights[:, instrument.reversed_items] *= -1
    return weights.ravel()


def _validate_weights(
    instrument: Instrument, cell_traits: Factor, weights_by_name: dict[str, np.ndarray]
) -> None:
    """Reject a style whose weights are a linear combination of those of the other traits."""
    weights = np.eye(len(cell_traits.levels))[cell_traits.codes]
    for name, style_weights in weights_by_name.items():
        if not style_weights.any():
            raise StanirtError(
                f"The style {format_value(name)} is not identified: within each item, all "
                "categories have the same weight. Remove it from styles=."
            )
        weights[:, cell_traits.levels.index(name)] = style_weights
    if columns := find_collinear_columns(sparse.csr_array(weights[instrument.has_cell])):
        *others, dependent = (cell_traits.levels[column] for column in columns)
        raise StanirtError(
            f"The style {format_value(dependent)} is not identified: its weights are a linear "
            f"combination of a constant and the weights of {format_list(others)}. Remove it."
        )


def _build_content_loading(instrument: Instrument, cell_traits: Factor) -> CrossLoading:
    """Return the direction node's trait at each extremity node, signed to raise the response."""
    shape = (len(instrument.nodes), len(instrument.items))
    own_traits = cell_traits.codes.reshape(shape)
    traits = np.zeros(shape, dtype=int)
    weights = np.zeros(shape)
    for index, declared_tree in enumerate(instrument.declared_trees):
        direction_index = find_direction_node(declared_tree)
        if direction_index is None:
            continue
        tree = instrument.trees[index]
        direction = declared_tree.nodes[direction_index]
        items = instrument.item_tree_indices == index
        traits[:, items] = own_traits[instrument.nodes.index(direction), items]
        for node_index in find_extremity_nodes(declared_tree):
            for node in _list_side_nodes(declared_tree.nodes[node_index], tree.nodes):
                sign = compute_orientation(tree, node) * compute_orientation(tree, direction)
                weights[instrument.nodes.index(node), items] = sign
    if not weights.any():
        raise StanirtError(
            "content_loading=True requires a node that decides between the two sides of the "
            "scale, and extremity nodes below it, as in Tree.midpoint with 4 or more categories."
        )
    if (traits == own_traits)[weights != 0].any():
        raise StanirtError(
            "content_loading=True is not identified if the direction node and an extremity node "
            "share their trait. Remove one of them from Sharing(traits=...)."
        )
    return CrossLoading(
        "content", replace(cell_traits, codes=traits.ravel()), weights.ravel(), "loading"
    )


def _list_side_nodes(declared_node: Label, nodes: tuple[Label, ...]) -> list[Label]:
    """Return the nodes into which `declared_node` was split, or that node if it was not."""
    if declared_node in nodes:
        return [declared_node]
    return [f"{declared_node}{suffix}" for suffix in SIDE_SUFFIXES.values()]
