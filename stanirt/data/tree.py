"""The public `Tree` class, which decomposes a response into binary decisions."""

from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_count, format_list
from stanirt.core.labels import (
    Label,
    LabelLike,
    find_label_indices,
    to_category_array,
    to_label_array,
    to_list,
    to_unique_labels,
)
from stanirt.data.conversion import convert_to_pandas
from stanirt.data.layout import Layout
from stanirt.data.responses import expand_responses, read_responses
from stanirt.data.tree_mapping import (
    MappingLike,
    Splits,
    build_midpoint_mapping,
    build_split_mapping,
    format_mapping,
    has_unsorted_numbers,
    infer_category_order,
    read_categories,
    read_mapping,
    read_paths,
    sort_numeric_categories,
    split_in_halves,
    split_sequentially,
    validate_mapping,
)
from stanirt.formula.variables import Factor


class Tree:
    """A response tree, which maps each response category to a path of binary decisions.

    Each decision is a *node*. The probability of a category is the product of the probabilities
    of its outcomes at the nodes that it reaches. If several paths lead to a category, their
    probabilities add up. `linear`, `nested`, `midpoint` and `from_splits` construct the common
    trees. Trees are immutable and hashable.

    Parameters
    ----------
    mapping : array_like, pandas.DataFrame or polars.DataFrame
        A matrix with one row per path and one column per node. An entry is the outcome at that
        node, 0 or 1, or else NaN or None if the path does not reach the node. The paths must be
        mutually exclusive and exhaustive.
    categories : list of label, optional
        The response category of each path, as it appears in the data. There may be 2 to 200. The
        default is the index of a labelled DataFrame, and otherwise 1, 2, 3 and so on.
        ``reverse=`` requires them, apart from `skips`, to be in the order of the scale. If a
        category has several paths, that order is ascending for numbers, and otherwise the order
        of first appearance.
    nodes : list of label, optional
        The node names. The default is the columns of a labelled DataFrame, and otherwise
        ``node1``, ``node2`` and so on.
    skips : list of label, default ()
        The categories that are not part of the category order, such as ``"skipped"``. Reverse
        keying leaves them unchanged.

    References
    ----------
    De Boeck, P. and Partchev, I. (2012). IRTrees: Tree-based item response models of the GLMM
    family. *Journal of Statistical Software, Code Snippets*, 48(1), 1-28.

    Böckenholt, U. (2012). Modeling multiple response processes in judgment and choice.
    *Psychological Methods*, 17(4), 665-678.

    Examples
    --------
    >>> import stanirt as si
    >>> si.Tree([[0, None], [1, 0], [1, 1]], categories=["no", "perhaps", "yes"])
    Tree of 3 categories and 2 nodes
            node1 node2
    no          0     -
    perhaps     1     0
    yes         1     1

    A correct answer is either known or guessed:

    >>> si.Tree([[1, None], [0, 1], [0, 0]], categories=[1, 1, 0], nodes=["know", "guess"])
    Tree of 2 categories and 2 nodes
      know guess
    1    1     -
    1    0     1
    0    0     0
    """

    def __init__(
        self,
        mapping: MappingLike,
        categories: Iterable[LabelLike] | None = None,
        nodes: Iterable[LabelLike] | None = None,
        skips: Iterable[LabelLike] = (),
    ) -> None:
        mapping = convert_to_pandas(mapping)
        if isinstance(mapping, pd.DataFrame):
            if categories is None and not isinstance(mapping.index, pd.RangeIndex):
                categories = mapping.index
            if nodes is None and not isinstance(mapping.columns, pd.RangeIndex):
                nodes = mapping.columns
        self._mapping = read_mapping(mapping)
        category_count, node_count = self._mapping.shape
        if categories is None:
            categories = range(1, category_count + 1)
        if nodes is None:
            nodes = [f"node{number}" for number in range(1, node_count + 1)]
        self._paths, self._categories = read_paths(categories)
        self._nodes = to_unique_labels(to_list(nodes, "nodes"), "nodes")
        if (len(self._paths), len(self._nodes)) != self._mapping.shape:
            raise StanirtError(
                f"mapping has {format_count(category_count, 'row')} and "
                f"{format_count(node_count, 'column')}, but categories has length "
                f"{len(self._paths)} and nodes has length {len(self._nodes)}. Pass one "
                "category per row and one node per column."
            )
        validate_mapping(self._mapping, self._paths, self._nodes)
        skip_labels = to_list(skips, "skips")
        skip_indices = find_label_indices(skip_labels, self._categories, "category", "skips")
        self._skips = tuple(self._categories[index] for index in skip_indices)
        if self.is_multi_path:
            self._categories = sort_numeric_categories(self._categories, self._skips)
        ordered_categories = [label for label in self._categories if label not in self._skips]
        # Only `is_reversible` reads this, when a model is built, so it is not saved or compared.
        self._has_known_order = not has_unsorted_numbers(ordered_categories)

    @property
    def mapping(self) -> np.ndarray:
        """The read-only paths-by-nodes matrix of 0, 1 and NaN (node not reached)."""
        return self._mapping

    @property
    def categories(self) -> tuple[Label, ...]:
        """The distinct categories, in the order of `paths` or, if numbers repeat, ascending."""
        return self._categories

    @property
    def paths(self) -> tuple[Label, ...]:
        """The category to which each row of `mapping` leads."""
        return self._paths

    @property
    def is_multi_path(self) -> bool:
        """Whether several paths lead to one category."""
        return len(self._paths) > len(self._categories)

    @property
    def nodes(self) -> tuple[Label, ...]:
        """The node names, in the order of the columns of `mapping`."""
        return self._nodes

    @property
    def skips(self) -> tuple[Label, ...]:
        """The categories that are not part of the category order."""
        return self._skips

    @classmethod
    def linear(
        cls, categories: Iterable[LabelLike], nodes: Iterable[LabelLike] | None = None
    ) -> Tree:
        """Construct a linear tree, also known as a sequential or continuation-ratio model.

        Node *k* is 1 if the response exceeds category *k*, given that it is at least category *k*.

        Parameters
        ----------
        categories : list of label
            The response categories, in ascending order.
        nodes : list of label, optional
            The node names, one fewer than the categories. The default is ``node1``, ``node2``
            and so on.

        Returns
        -------
        Tree
            The linear tree.

        Examples
        --------
        >>> import stanirt as si
        >>> si.Tree.linear([1, 2, 3, 4])
        Tree of 4 categories and 3 nodes
          node1 node2 node3
        1     0     -     -
        2     1     0     -
        3     1     1     0
        4     1     1     1
        """
        labels = read_categories(categories)
        return cls.from_splits(split_sequentially(labels), nodes, categories=labels)

    @classmethod
    def nested(
        cls, categories: Iterable[LabelLike], nodes: Iterable[LabelLike] | None = None
    ) -> Tree:
        """Construct a nested tree, whose first node is 1 for the upper half of the categories.

        Each half has separate nodes. It is halved again if its length is even, and is a linear
        tree otherwise.

        Parameters
        ----------
        categories : list of label
            An even number of response categories, in ascending order.
        nodes : list of label, optional
            The node names in breadth-first order, one fewer than the categories. The default is
            ``node1``, ``node2`` and so on.

        Returns
        -------
        Tree
            The nested tree.

        Examples
        --------
        >>> import stanirt as si
        >>> si.Tree.nested([1, 2, 3, 4])
        Tree of 4 categories and 3 nodes
          node1 node2 node3
        1     0     0     -
        2     0     1     -
        3     1     -     0
        4     1     -     1
        """
        labels = read_categories(categories)
        if len(labels) % 2:
            raise StanirtError(
                f"Tree.nested requires an even number of categories; got {len(labels)} "
                "categories. Use Tree.midpoint, Tree.linear or Tree.from_splits."
            )
        return cls.from_splits(split_in_halves(labels), nodes, categories=labels)

    @classmethod
    def midpoint(cls, categories: Iterable[LabelLike]) -> Tree:
        """Construct Böckenholt's response-style tree for rating data.

        The node ``midpoint`` is 1 for the middle category, and exists only if the number of
        categories is odd. For the other categories, ``direction`` is 1 on the upper side and,
        with four or more categories, ``extreme`` is 1 for an end category. Six or more categories
        add ``extreme2``, ``extreme3`` and so on, each one category further from the ends.

        Parameters
        ----------
        categories : list of label
            At least three response categories, in ascending order.

        Returns
        -------
        Tree
            The midpoint tree.

        References
        ----------
        Böckenholt, U. (2012). Modeling multiple response processes in judgment and choice.
        *Psychological Methods*, 17(4), 665-678.

        Examples
        --------
        >>> import stanirt as si
        >>> si.Tree.midpoint([1, 2, 3, 4, 5])
        Tree of 5 categories and 3 nodes
          midpoint direction extreme
        1        0         0       1
        2        0         0       0
        3        1         -       -
        4        0         1       0
        5        0         1       1
        """
        labels = read_categories(categories)
        if len(labels) < 3:
            raise StanirtError(
                f"Tree.midpoint requires at least 3 categories; got {len(labels)}. Use "
                "Tree.linear for binary responses."
            )
        tree = cls(build_midpoint_mapping(len(labels)), labels)
        tree._has_known_order = True
        return tree

    @classmethod
    def from_splits(
        cls,
        splits: Splits,
        nodes: Iterable[LabelLike] | None = None,
        *,
        categories: Iterable[LabelLike] | None = None,
    ) -> Tree:
        """Construct a tree from nested pairs of categories.

        Parameters
        ----------
        splits : tuple or list
            A pair whose elements are categories or further pairs, such as ``((1, 2), (3, 4))``.
            Each pair is a node, at which the second element is coded 1.
        nodes : list of label, optional
            The node names in breadth-first order: by depth, and then from left to right. The
            default is ``node1``, ``node2`` and so on.
        categories : list of label, optional
            The categories of `splits` in ascending order, which ``reverse=`` reflects. The default
            is numeric order, for numbers that are symmetric about their midpoint. The order of
            any other categories is unknown, so ``reverse=`` requires this argument.

        Returns
        -------
        Tree
            A tree whose categories are in ascending order or, if that is unknown, in their
            left-to-right order in `splits`.

        Examples
        --------
        >>> import stanirt as si
        >>> si.Tree.from_splits(((1, 2), 3), nodes=["high", "medium"])
        Tree of 3 categories and 2 nodes
          high medium
        1    0      0
        2    0      1
        3    1      -
        """
        mapping, leaves = build_split_mapping(splits)
        labels = read_categories(leaves)
        order = infer_category_order(labels) if categories is None else read_categories(categories)
        row_indices = find_label_indices(order or labels, labels, "category", "categories")
        if len(row_indices) < len(labels):
            omitted = [label for index, label in enumerate(labels) if index not in row_indices]
            raise StanirtError(
                f"categories omits {format_list(omitted)}. List every category of splits."
            )
        tree = cls([mapping[index] for index in row_indices], order or labels, nodes)
        tree._has_known_order = order is not None or len(labels) == 2
        return tree

    def with_skip(self, category: LabelLike = "skipped", node: LabelLike = "skip") -> Tree:
        """Return a tree with a new root node that models whether an item is skipped.

        Parameters
        ----------
        category : label, default "skipped"
            The code of a skipped item in the data.
        node : label, default "skip"
            The name of the new node.

        Returns
        -------
        Tree
            A tree whose root is 1 for `category`, and 0 for every category of this tree.

        Examples
        --------
        >>> import stanirt as si
        >>> si.Tree.linear(["wrong", "right"], nodes=["correct"]).with_skip()
        Tree of 3 categories and 2 nodes
                skip correct
        skipped    1       -
        wrong      0       0
        right      0       1
        """
        read_categories([category, *self.categories])  # rejects a category that the tree has
        mapping = np.full((len(self.paths) + 1, len(self.nodes) + 1), np.nan)
        mapping[0, 0] = 1
        mapping[1:, 0] = 0
        mapping[1:, 1:] = self.mapping
        tree = Tree(
            mapping,
            categories=[category, *self.paths],
            nodes=[node, *self.nodes],
            skips=[category, *self.skips],
        )
        tree._has_known_order = self._has_known_order
        return tree

    def probabilities(self, node_probabilities: ArrayLike) -> np.ndarray:
        """Compute category probabilities from node probabilities.

        Parameters
        ----------
        node_probabilities : array_like
            The probability of outcome 1 at each node, with shape ``(..., len(nodes))``.

        Returns
        -------
        numpy.ndarray
            The probability of each category, with shape ``(..., len(categories))``.

        Examples
        --------
        >>> import stanirt as si
        >>> si.Tree.linear([1, 2, 3]).probabilities([0.5, 0.25]).tolist()
        [0.5, 0.375, 0.125]
        """
        probabilities = np.asarray(node_probabilities, dtype=float)[..., None, :]
        if probabilities.shape[-1] != len(self.nodes):
            raise StanirtError(
                f"The last axis of node_probabilities must have length {len(self.nodes)}, the "
                f"number of nodes; got {probabilities.shape[-1]}."
            )
        # A node that is not reached contributes a factor of 1.
        factors = np.where(self.mapping == 0, 1 - probabilities, 1)
        factors = np.where(self.mapping == 1, probabilities, factors)
        is_path_of = [[path == category for category in self.categories] for path in self.paths]
        return factors.prod(axis=-1) @ np.array(is_path_of)

    def expand(
        self,
        data: pd.DataFrame,
        *,
        items: Iterable[LabelLike] | None = None,
        person: LabelLike = None,
        item: LabelLike = None,
        response: LabelLike = None,
        occasion: LabelLike = None,
        missing: LabelLike | Iterable[LabelLike] = None,
    ) -> pd.DataFrame:
        """Expand responses to one binary outcome for each node that they reach.

        This is the equivalent of ``dendrify`` in the R package irtrees.

        Parameters
        ----------
        data : pandas.DataFrame or polars.DataFrame
            Responses in wide format (one column per item) or long format (one row per response).
        items : list of label, optional
            The items to include. The default is every column of wide data except `person` and
            `occasion`, or every item of long data.
        person : label, optional
            The column of person IDs. The default is the index of `data`.
        item : label, optional
            The column of item labels. Long data requires it.
        response : label, optional
            The column of responses. Long data requires it.
        occasion : label, optional
            The column that distinguishes a person's repeated responses to an item. By default,
            repeated responses are an error.
        missing : label or list of label, optional
            Codes that mark a missing response, in addition to NaN and empty strings.

        Returns
        -------
        pandas.DataFrame
            The columns ``value`` (the outcome, 0 or 1), ``person``, ``item``, ``occasion`` if
            that argument is given, and ``node``. Missing responses have no rows.

        Examples
        --------
        >>> import stanirt as si
        >>> import pandas as pd
        >>> data = pd.DataFrame({"Q1": ["no", "yes"]}, index=["p1", "p2"])
        >>> si.Tree.linear(["no", "perhaps", "yes"]).expand(data)
           value person item   node
        0      0     p1   Q1  node1
        1      1     p2   Q1  node1
        2      1     p2   Q1  node2
        """
        if self.is_multi_path:
            raise StanirtError(
                "A response to this tree cannot be expanded, because several paths lead to one "
                "category."
            )
        data = convert_to_pandas(data)
        layout = Layout.from_arguments(data, items, person, item, response, occasion, missing)
        responses = read_responses(data, layout, lambda _: self.categories).drop_missing()
        response_indices, node_indices, outcomes = expand_responses(
            responses.category, self.mapping
        )
        columns = {
            "value": outcomes.astype(np.int64),
            "person": responses.person.take(response_indices).to_pandas(),
            "item": responses.item.take(response_indices).to_pandas(),
        }
        if responses.occasion is not None:
            columns["occasion"] = responses.occasion.take(response_indices).to_pandas()
        columns["node"] = Factor(self.nodes, node_indices).to_pandas()
        return pd.DataFrame(columns)

    def to_frame(self) -> pd.DataFrame:
        """Return the mapping as a labelled table.

        Returns
        -------
        pandas.DataFrame
            A copy of `mapping`, with the categories as its index and the nodes as its columns.
        """
        return pd.DataFrame(
            self.mapping.copy(),
            index=to_category_array(self.paths),
            columns=to_label_array(self.nodes),
        )

    def __repr__(self) -> str:
        title = (
            f"Tree of {len(self.categories)} categories and {format_count(len(self.nodes), 'node')}"
        )
        table = format_mapping(self.mapping, self.paths, self.nodes)
        with pd.option_context("display.unicode.east_asian_width", True):
            return f"{title}\n{table.to_string()}"

    def _repr_html_(self) -> str:
        return format_mapping(self.mapping, self.paths, self.nodes).to_html()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tree) and self._build_key() == other._build_key()

    def __hash__(self) -> int:
        return hash(self._build_key())

    def _build_key(self) -> Hashable:
        """Return the value by which trees are compared and hashed."""
        # NaN has many bit patterns, so it is replaced by a sentinel.
        mapping_bytes = np.nan_to_num(self.mapping, nan=2).tobytes()
        return self.paths, self.categories, self.nodes, self.skips, mapping_bytes


def create_tree(
    mapping: np.ndarray,
    paths: Iterable[Label],
    nodes: Iterable[Label],
    skips: Iterable[Label],
    categories: tuple[Label, ...] | None = None,
) -> Tree:
    """Return a tree whose distinct categories are in the order of `categories`, if it is given."""
    tree = Tree(mapping, paths, nodes, skips)
    tree._categories = categories or tree.categories
    return tree


def is_reversible(tree: Tree) -> bool:
    """Return whether the categories of `tree` are known to be in the order of the scale."""
    return tree._has_known_order
