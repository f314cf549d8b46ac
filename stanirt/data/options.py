"""Validate the options that assign items or nodes to trees, scales and named sets."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_list, format_value
from stanirt.core.labels import (
    Label,
    LabelLike,
    find_label_indices,
    to_label,
    to_list,
    to_unique_labels,
)
from stanirt.data.tree import Tree, is_reversible
from stanirt.formula.variables import Factor

type NamedSets = Mapping[LabelLike, Sequence[LabelLike]]


def assign_set_names(
    named_sets: NamedSets | None, labels: Sequence[Label], label_kind: str, argument_name: str
) -> list[str | None]:
    """Return the name of the set that contains each label, or None if no set does.

    The sets must be disjoint. `label_kind` and `argument_name` are used in error messages.
    """
    set_names: list[str | None] = [None] * len(labels)
    if named_sets is None:
        return set_names
    if not isinstance(named_sets, Mapping):
        raise StanirtError(
            f"{argument_name} must be a dict that maps each name to a list of {label_kind}s, not "
            f"{type(named_sets).__name__}."
        )
    names = to_unique_labels(named_sets, f"names in {argument_name}")
    for name, members in zip(names, named_sets.values(), strict=True):
        member_labels = to_list(members, argument_name)
        for index in find_label_indices(member_labels, labels, label_kind, argument_name):
            if set_names[index] is not None:
                raise StanirtError(
                    f"{argument_name} lists the {label_kind} {format_value(labels[index])} in "
                    f"both {format_value(set_names[index])} and {format_value(name)}. List it "
                    "only once."
                )
            set_names[index] = str(name)
    return set_names


def assign_trees(
    tree: Tree | Mapping[LabelLike, Tree], items: Sequence[Label]
) -> tuple[tuple[Tree, ...], np.ndarray]:
    """Return the distinct trees, and the index of each item's tree among them."""
    if isinstance(tree, Mapping):
        item_indices = find_label_indices(tree, items, "item", "tree")
        tree_by_index = dict(zip(item_indices, tree.values(), strict=True))
        unassigned = [item for index, item in enumerate(items) if tree_by_index.get(index) is None]
        if unassigned:
            raise StanirtError(
                f"tree has no entry for the item {format_list(unassigned)}. A dict of trees must "
                "include every item."
            )
        item_trees = [tree_by_index[index] for index in range(len(items))]
    else:
        item_trees = [tree] * len(items)
    for item_tree in item_trees:
        if not isinstance(item_tree, Tree):
            raise StanirtError(
                "tree must be a Tree, such as Tree.linear([1, 2, 3]), or a dict that maps each "
                f"item to a Tree; got {type(item_tree).__name__}."
            )
    distinct_trees = tuple(dict.fromkeys(item_trees))
    index_by_tree = {item_tree: index for index, item_tree in enumerate(distinct_trees)}
    return distinct_trees, np.array([index_by_tree[item_tree] for item_tree in item_trees])


def assign_scales(scales: NamedSets | None, items: Sequence[Label]) -> Factor:
    """Return each item's scale, with the levels in declaration order."""
    if scales is None:
        return Factor(("all",), np.zeros(len(items), dtype=np.int32))
    scale_names = assign_set_names(scales, items, "item", "scales")
    unassigned = [item for item, name in zip(items, scale_names, strict=True) if name is None]
    if unassigned:
        raise StanirtError(
            f"The item {format_list(unassigned)} is in no scale. Add it to scales, or exclude it "
            "with items=."
        )
    levels = [str(to_label(name)) for name in scales]
    return Factor.from_series(pd.Series(pd.Categorical(scale_names, levels)), "scales")


def flag_reversed_items(
    reverse: Iterable[LabelLike] | None, item_trees: Sequence[Tree], items: Sequence[Label]
) -> np.ndarray:
    """Return a boolean mask of the items that `reverse` lists, given each item's tree."""
    # The order of the labels is irrelevant, so a set is accepted.
    if isinstance(reverse, set):
        reverse = sorted(reverse, key=str)
    labels = to_list(reverse, "reverse")
    skip_names = {str(category) for tree in item_trees for category in tree.skips}
    skip_names -= set(map(str, items))
    for label in labels:
        if str(label) in skip_names:
            raise StanirtError(
                f"reverse contains {format_value(label)}, which is a skip category and cannot be "
                "reversed. List only items in reverse=."
            )
    indices = find_label_indices(labels, items, "item", "reverse")
    for index in indices:
        if not is_reversible(item_trees[index]):
            raise StanirtError(
                f"reverse contains {format_value(items[index])}, but the order of its categories "
                f"{format_list(item_trees[index].categories, 12)} is unknown. Pass them in "
                "ascending order as Tree.from_splits(splits, categories=[...]), or sort the rows "
                "of the mapping. Add a category that is outside the scale with with_skip()."
            )
    return np.isin(np.arange(len(items)), indices)
