"""Lay out and draw a response tree."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_list
from stanirt.core.labels import Label, LabelLike, find_label_indices, to_list
from stanirt.data.tree import Tree
from stanirt.plots.arguments import SupportsSpec
from stanirt.plots.axes import CHARACTER_WIDTH, draw_diagram_node, prepare_axes, style_axes
from stanirt.plots.colours import DARK_GREY
from stanirt.plots.text import compute_text_width, format_label
from stanirt.spec.loadings import NodeLoading, find_loading_pattern
from stanirt.spec.model_spec import ModelSpec

MAX_LABEL_WIDTH = 22
LINE_HEIGHT = 0.15  # in inches


@dataclass(frozen=True)
class _Leaf:
    path_index: int
    depth: int


@dataclass(frozen=True)
class _Split:
    node_index: int
    x: float
    depth: int
    child_x: tuple[float, float]  # for the decisions 0 and 1


class _TreeLayout:
    """The positions of a tree's splits and leaves. A leaf's x is its index in `leaves`."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.leaves: list[_Leaf] = []
        self.splits: list[_Split] = []
        self._add_subtree(np.arange(len(tree.paths)), depth=0)

    def _add_subtree(self, path_indices: np.ndarray, depth: int) -> float:
        """Position the subtree that ends in these paths, and return its root's x."""
        if len(path_indices) == 1:
            self.leaves.append(_Leaf(path_indices[0], depth))
            return len(self.leaves) - 1

        node_index = self._find_root_node(path_indices)
        decisions = self.tree.mapping[path_indices, node_index]
        branches = [path_indices[decisions == decision] for decision in (0, 1)]
        # The branch with the first path is on the left, which preserves the order of the mapping.
        child_x = [0.0, 0.0]
        for decision in np.argsort([branch[0] for branch in branches]):
            child_x[decision] = self._add_subtree(branches[decision], depth + 1)
        x = sum(child_x) / 2
        self.splits.append(_Split(node_index, x, depth, (child_x[0], child_x[1])))
        return x

    def _find_root_node(self, path_indices: np.ndarray) -> int:
        """Return the first node that all these paths reach, and that separates them."""
        # The range is NaN at a node that some path does not reach.
        decision_ranges = np.ptp(self.tree.mapping[path_indices], axis=0)
        node_indices = np.flatnonzero(decision_ranges == 1)
        if len(node_indices) == 0:
            categories = format_list(self.tree.paths[index] for index in path_indices)
            raise StanirtError(
                "tree has a valid mapping, but it cannot be drawn: no single node is reached by "
                f"and separates the categories {categories}. Inspect tree.mapping instead."
            )
        return int(node_indices[0])


def tree(
    tree: Tree | SupportsSpec, ax: Axes | None = None, *, items: Iterable[LabelLike] | None = None
) -> Axes:
    """Draw a response tree, with the sequence of decisions that leads to each category.

    A category has a leaf for each of its paths. The tree of a model includes the nodes that its
    options add, and its categories are those after reverse keying. The traits that load on a node
    are in parentheses, with their fixed weights.

    Parameters
    ----------
    tree : Tree, IRTree or Fit
        The response tree, or a model or a fit that has one.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.
    items : list of labels, optional
        For a model or a fit, the items to show, which must have the same tree. The default is
        all that have the tree of the first item.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the diagram.

    Examples
    --------
    >>> import stanirt as si
    >>> ax = si.plots.tree(si.Tree.midpoint([1, 2, 3, 4, 5]))
    >>> ax.figure.savefig("tree.png")
    """
    if isinstance(spec := getattr(tree, "spec", None), ModelSpec):
        return _draw_tree(ax, *_select_model_tree(spec, items))
    if not isinstance(tree, Tree):
        raise StanirtError(f"tree must be a Tree, an IRTree or a Fit; got {type(tree).__name__}.")
    if items is not None:
        raise StanirtError("items= applies to a model or a fit, but tree is a Tree. Omit items.")
    return _draw_tree(ax, tree, [])


def _select_model_tree(
    spec: ModelSpec, items: Iterable[LabelLike] | None
) -> tuple[Tree, list[NodeLoading]]:
    """Return the tree that `items` share, and their loadings."""
    if not spec.is_tree:
        raise StanirtError(
            "tree must be a Tree, or an IRTree or its fit, but this model has no response tree. "
            "Use plots.plate."
        )
    instrument = spec.response_data.instrument
    tree_indices = instrument.item_tree_indices
    is_selected = tree_indices == tree_indices[0]
    if items is not None:
        indices = find_label_indices(to_list(items, "items"), instrument.items, "item", "items=")
        is_selected = np.isin(np.arange(len(tree_indices)), indices)
    selected_trees = np.unique(tree_indices[is_selected])
    if len(selected_trees) != 1:
        raise StanirtError(
            f"items must select one tree, but its items have {len(selected_trees)}. print(model) "
            "lists the items of each tree."
        )
    pattern = find_loading_pattern(spec)
    loadings = pattern.list_node_loadings(is_selected) if pattern else []
    return instrument.trees[selected_trees[0]], loadings


def _format_node_label(node: Label, loadings: list[NodeLoading]) -> str:
    name = format_label(node, MAX_LABEL_WIDTH)
    traits = [loading.format_product(loading.trait) for loading in loadings if loading.node == node]
    if not traits:
        return name
    trait_list = f"({', '.join(dict.fromkeys(traits))})"
    return f"{name}\n{format_label(trait_list, MAX_LABEL_WIDTH)}"


def _draw_tree(ax: Axes | None, tree: Tree, loadings: list[NodeLoading]) -> Axes:
    layout = _TreeLayout(tree)
    category_labels = [format_label(category, MAX_LABEL_WIDTH) for category in tree.paths]
    node_labels = [_format_node_label(node, loadings) for node in tree.nodes]
    leaf_count = len(layout.leaves)
    max_depth = max(leaf.depth for leaf in layout.leaves)
    max_label_width = max(map(compute_text_width, category_labels + node_labels))
    leaf_spacing = 0.5 + CHARACTER_WIDTH * max_label_width
    level_spacing = 0.85 + LINE_HEIGHT * max(label.count("\n") for label in node_labels)
    ax = prepare_axes(ax, max(3.5, leaf_spacing * leaf_count), 0.9 + level_spacing * max_depth)
    for split in layout.splits:
        _draw_branches(ax, split)
        draw_diagram_node(
            ax, split.x, split.depth, node_labels[split.node_index], is_observed=False
        )
    for x, leaf in enumerate(layout.leaves):
        draw_diagram_node(ax, x, leaf.depth, category_labels[leaf.path_index], is_observed=True)
    ax.set(xlim=(-0.6, leaf_count - 0.4), ylim=(max_depth + 0.45, -0.45))
    ax.set_axis_off()
    return style_axes(ax)


def _draw_branches(ax: Axes, split: _Split) -> None:
    """Draw the edges from a split to its children, each labelled with its decision."""
    for decision, child_x in enumerate(split.child_x):
        ax.plot([split.x, child_x], [split.depth, split.depth + 1], color=DARK_GREY, linewidth=1)
        ax.text(
            (split.x + child_x) / 2,
            split.depth + 0.5,
            str(decision),
            ha="center",
            va="center",
            fontsize="small",
            backgroundcolor="white",
        )
