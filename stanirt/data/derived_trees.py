"""The trees that ``content_loading=``, ``acquiescence=`` and ``guessing=`` derive from a user's.

A direction node separates the upper half of the ordered categories from the lower half. An
extremity node separates categories on one side of it.
"""

from dataclasses import dataclass

import numpy as np

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_list, format_value
from stanirt.core.labels import Label
from stanirt.data.item_options import ItemOptions
from stanirt.data.tree import Tree, create_tree, is_reversible

GUESS_NODE = "guess"
ACQUIESCENCE_NODE = "acquiescence"
ACQUIESCENT_SUFFIX = "_acquiescent"
SIDE_SUFFIXES = {-1: "_low", 1: "_high"}


@dataclass(frozen=True)
class DerivedTree:
    """A tree, and the declared node of which each derived node is a copy."""

    tree: Tree
    origins: dict[Label, Label]


def derive_tree(
    tree: Tree, options: ItemOptions, is_reversed: bool, declared_nodes: tuple[Label, ...]
) -> DerivedTree:
    """Return the tree of an item under `options`. Its categories are keyed.

    `declared_nodes` has the nodes of all items, whose names an added node must not have.
    """
    is_guessed = options.guessing and len(tree.categories) - len(tree.skips) == 2
    if not (is_guessed or options.content_loading or options.acquiescence):
        return DerivedTree(tree, {})
    if tree.is_multi_path or not is_reversible(tree):
        raise StanirtError(
            "content_loading=, acquiescence= and guessing= require a tree with one path to each "
            "category, whose categories are in ascending order, such as Tree.midpoint([1, 2, 3, "
            f"4, 5]); got the categories {format_list(tree.paths, 12)}."
        )
    builder = _TreeBuilder(tree, declared_nodes)
    if is_guessed:
        builder.add_guessing()
    if options.content_loading:
        builder.split_sides()
    if options.acquiescence == "mixture":
        builder.add_acquiescence(agreeing_side=-1 if is_reversed else 1)
    return builder.build_tree()


def find_sides(tree: Tree) -> np.ndarray:
    """Return -1, 0 or 1 for a path to a lower, middle or upper category, and NaN for a skip."""
    ranks = _rank_paths(tree)
    return np.sign(ranks - np.nanmax(ranks) / 2)


def find_direction_node(tree: Tree) -> int | None:
    """Return the index of the node that decides between the two sides, if there is one."""
    sides = find_sides(tree)
    lower = tree.mapping[sides == -1]
    upper = tree.mapping[sides == 1]
    # The comparison is false for a node that some path does not reach.
    is_direction = (np.abs(upper[:, None] - lower) == 1).all(axis=(0, 1))
    return int(is_direction.argmax()) if is_direction.any() else None


def find_extremity_nodes(tree: Tree) -> np.ndarray:
    """Return the indices of the nodes that have both outcomes on one side."""
    sides = find_sides(tree)
    is_extremity = np.zeros(len(tree.nodes), dtype=bool)
    for side in SIDE_SUFFIXES:
        outcomes = tree.mapping[sides == side]
        is_extremity |= (outcomes == 0).any(axis=0) & (outcomes == 1).any(axis=0)
    return np.flatnonzero(is_extremity)


def compute_orientation(tree: Tree, node: Label) -> float:
    """Return 1 if the outcome 1 at `node` leads to the higher categories, and -1 if 0 does."""
    outcomes = tree.mapping[:, tree.nodes.index(node)]
    ranks = _rank_paths(tree)
    return float(np.sign(ranks[outcomes == 1].mean() - ranks[outcomes == 0].mean()))


def _rank_paths(tree: Tree) -> np.ndarray:
    ordered = [label for label in tree.categories if label not in tree.skips]
    return np.array([ordered.index(label) if label in ordered else np.nan for label in tree.paths])


class _TreeBuilder:
    """A tree under construction: the outcomes of each node, and the category of each path."""

    def __init__(self, tree: Tree, declared_nodes: tuple[Label, ...]) -> None:
        self._tree = tree
        self._declared_nodes = declared_nodes
        self._sides = find_sides(tree)
        self._columns = dict(zip(tree.nodes, tree.mapping.T, strict=True))
        self._paths = list(tree.paths)
        self._origins: dict[Label, Label] = {}

    def add_guessing(self) -> None:
        """Let a person who does not know the answer guess it."""
        outcomes = self._tree.mapping[:, find_direction_node(self._tree)]
        is_wrong = (outcomes == 0) & np.isfinite(self._sides)
        is_right = (outcomes == 1) & np.isfinite(self._sides)
        self._append_paths(np.flatnonzero(is_wrong), [self._paths[is_right.argmax()]])
        self._add_node(GUESS_NODE, np.append(np.where(is_wrong, 0, np.nan), 1))

    def split_sides(self) -> None:
        """Replace each extremity node that both sides reach by one node for each side."""
        if find_direction_node(self._tree) is None:
            return
        for index in find_extremity_nodes(self._tree):
            node = self._tree.nodes[index]
            outcomes = self._columns[node]
            by_side = {
                f"{node}{suffix}": np.where(self._sides == side, outcomes, np.nan)
                for side, suffix in SIDE_SUFFIXES.items()
            }
            if all(np.isfinite(column).any() for column in by_side.values()):
                del self._columns[node]
                for name, column in by_side.items():
                    self._add_node(name, column, origin=node)

    def add_acquiescence(self, agreeing_side: int) -> None:
        """Add a node that leads to agreement whatever the content (Plieninger and Heck, 2018)."""
        tree = self._tree
        require_direction_node(tree)
        is_ordered = np.isfinite(self._sides)
        path_count = len(self._paths)
        agreeing = np.flatnonzero(self._sides == agreeing_side)
        self._append_paths(agreeing, [tree.paths[index] for index in agreeing])
        # Only a decision to respond at all precedes acquiescence.
        for outcomes in self._columns.values():
            if np.ptp(outcomes[:path_count][is_ordered]) != 0:
                outcomes[path_count:] = np.nan
        declined = np.where(is_ordered, 0, np.nan)
        self._add_node(ACQUIESCENCE_NODE, np.append(declined, np.ones(len(agreeing))))
        for index in find_extremity_nodes(tree):
            outcomes = np.append(np.full(path_count, np.nan), tree.mapping[agreeing, index])
            if np.isfinite(outcomes).any():
                node = tree.nodes[index]
                self._add_node(f"{node}{ACQUIESCENT_SUFFIX}", outcomes, origin=node)

    def build_tree(self) -> DerivedTree:
        mapping = np.column_stack(list(self._columns.values()))
        tree = create_tree(
            mapping, self._paths, self._columns, self._tree.skips, self._tree.categories
        )
        return DerivedTree(tree, self._origins)

    def _append_paths(self, copied_paths: np.ndarray, categories: list[Label]) -> None:
        self._paths += categories
        for node, outcomes in self._columns.items():
            self._columns[node] = np.append(outcomes, outcomes[copied_paths])

    def _add_node(self, name: str, outcomes: np.ndarray, origin: Label | None = None) -> None:
        if name in self._declared_nodes:
            raise StanirtError(
                f"The model adds a node named {format_value(name)}, which a tree already has. "
                "Rename the tree's node."
            )
        self._columns[name] = outcomes
        if origin is not None:
            self._origins[name] = origin


def require_direction_node(tree: Tree) -> Label:
    """Return the direction node, at which acquiescence acts."""
    index = find_direction_node(tree)
    if index is None:
        raise StanirtError(
            "acquiescence= requires a node that decides between agreement and disagreement, as "
            f"in Tree.midpoint; none of the nodes {format_list(tree.nodes)} does."
        )
    return tree.nodes[index]
