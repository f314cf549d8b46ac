"""Assemble the response data of an item model from the user's tables and options."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from stanirt.core.indexing import find_unique_rows
from stanirt.core.labels import LabelLike, find_label_indices, to_label, to_list
from stanirt.data.cells import build_cell_table
from stanirt.data.covariates import add_covariates, validate_person_covariate
from stanirt.data.derived_trees import derive_tree
from stanirt.data.item_options import ItemOptions
from stanirt.data.layout import Layout, Table
from stanirt.data.options import NamedSets, assign_scales, assign_trees, flag_reversed_items
from stanirt.data.response_data import Instrument, ResponseData
from stanirt.data.sharing import Sharing
from stanirt.data.tree import Tree

__all__ = ["Sharing", "build_response_data"]


def build_response_data(
    data: pd.DataFrame,
    layout: Layout,
    tree: Tree | Mapping[LabelLike, Tree],
    columns: Sequence[str],
    *,
    item_data: pd.DataFrame | None,
    node_data: pd.DataFrame | None,
    reverse: Iterable[LabelLike] | None,
    scales: NamedSets | None,
    sharing: Sharing,
    varying: Iterable[LabelLike] | None,
    options: ItemOptions,
) -> ResponseData:
    """Build the instrument, and read the responses and covariates in `data`.

    `columns` lists the variable names that the model uses. The other arguments, except `layout`
    and `options`, are those of `IRTree`.
    """
    is_long = layout.item is not None
    item_codes = None
    if is_long:
        data, layout, item_codes = _select_item_records(data, layout)

    trees, item_tree_indices = assign_trees(tree, layout.items)
    item_trees = [trees[index] for index in item_tree_indices]
    instrument = Instrument(
        layout=layout,
        trees=trees,
        item_tree_indices=item_tree_indices,
        reversed_items=flag_reversed_items(reverse, item_trees, layout.items),
        item_scale=assign_scales(scales, layout.items),
        cells=pd.DataFrame(),
        covariates=(),
        options=options,
    )
    declared_instrument = instrument
    instrument = _derive_trees(instrument)
    cells = build_cell_table(instrument, declared_instrument, sharing, scales is not None)
    instrument = replace(instrument, cells=cells)
    instrument = add_covariates(instrument, columns, data, item_codes, item_data, node_data)
    response_data = instrument.read_responses(data, layout)

    varying_names = {str(to_label(name)) for name in to_list(varying, "varying")}
    for name in instrument.covariates:
        if is_long and name not in varying_names:
            validate_person_covariate(response_data, name)
    return response_data


def _derive_trees(instrument: Instrument) -> Instrument:
    """Return the instrument with the trees that its options derive from the declared ones."""
    options = instrument.options
    if not (options.guessing or options.content_loading or options.acquiescence):
        return instrument
    # Acquiescence leads to the lower keyed categories of a reverse-keyed item.
    is_reflected = instrument.reversed_items & (options.acquiescence == "mixture")
    keys = [instrument.item_tree_indices, is_reflected]
    first_items, item_tree_indices = find_unique_rows(keys, len(is_reflected))
    declared_trees = [instrument.trees[index] for index in keys[0][first_items]]
    derived = [
        derive_tree(tree, options, is_reversed, instrument.nodes)
        for tree, is_reversed in zip(declared_trees, is_reflected[first_items], strict=True)
    ]
    return replace(
        instrument,
        trees=tuple(result.tree for result in derived),
        item_tree_indices=item_tree_indices,
        declared_trees=tuple(declared_trees),
        node_origins={
            node: origin for result in derived for node, origin in result.origins.items()
        },
    )


def _select_item_records(
    data: pd.DataFrame, layout: Layout
) -> tuple[pd.DataFrame, Layout, np.ndarray]:
    """Restrict long data to the requested items, which default to all of its items.

    Returns the retained records, the layout with its items set, and each record's item index.
    """
    item = Table(data).read_factor(layout.item)
    items = layout.items or item.levels
    level_indices = find_label_indices(items, item.levels, "item", "items=")
    code_by_level = np.full(len(item.levels), -1)
    code_by_level[level_indices] = np.arange(len(items))
    item_codes = code_by_level[item.codes]
    is_requested = item_codes >= 0
    return data[is_requested], replace(layout, items=items), item_codes[is_requested]
