"""Build, validate and format the categories-by-nodes matrix that defines a response tree."""

from collections import deque
from collections.abc import Iterable, Sequence
from itertools import combinations, compress

import numpy as np
import pandas as pd

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_list, format_value
from stanirt.core.labels import (
    Label,
    LabelLike,
    find_label_indices,
    to_label,
    to_label_array,
    to_list,
    to_unique_labels,
)

MAX_CATEGORIES = 200

type MappingLike = Sequence[Sequence[float | None]] | np.ndarray | pd.DataFrame

# A category, or a pair of subtrees.
type Splits = LabelLike | Sequence[Splits]


def read_categories(categories: Iterable[LabelLike]) -> tuple[Label, ...]:
    """Validate the `categories` argument, and return it as unique labels."""
    if not pd.api.types.is_list_like(categories):
        raise StanirtError(
            f"categories must be a list, such as [1, 2, 3, 4]; got {format_value(categories)}."
        )
    labels = to_unique_labels(to_list(categories, "categories"), "categories")
    if not 2 <= len(labels) <= MAX_CATEGORIES:
        raise StanirtError(f"categories must have 2 to {MAX_CATEGORIES} labels; got {len(labels)}.")
    return labels


def read_paths(categories: Iterable[LabelLike]) -> tuple[tuple[Label, ...], tuple[Label, ...]]:
    """Return the category of each row of a mapping, and the distinct ones as they first appear."""
    if not pd.api.types.is_list_like(categories):
        return (), read_categories(categories)
    row_labels = [to_label(category) for category in to_list(categories, "categories")]
    distinct = read_categories(dict.fromkeys(row_labels))
    paths = tuple(distinct[i] for i in find_label_indices(row_labels, distinct, "category", ""))
    return paths, distinct


def sort_numeric_categories(
    categories: tuple[Label, ...], skips: Sequence[Label]
) -> tuple[Label, ...]:
    """Sort the categories other than `skips` if they are all numbers. Each skip keeps its index."""
    rated = [label for label in categories if label not in skips]
    numbers = parse_category_numbers(rated)
    if numbers is None:
        return categories
    ascending = (rated[index] for index in np.argsort(numbers))
    return tuple(label if label in skips else next(ascending) for label in categories)


def parse_category_numbers(categories: Sequence[Label]) -> np.ndarray | None:
    """Return the categories as numbers, or None if any is not a finite number."""
    numbers = pd.to_numeric(np.array(categories, dtype=object), errors="coerce").astype(float)
    return numbers if np.isfinite(numbers).all() else None


def has_unsorted_numbers(categories: Sequence[Label]) -> bool:
    """Return whether the categories are numbers in neither ascending nor descending order."""
    numbers = parse_category_numbers(categories)
    if numbers is None:
        return False
    steps = np.diff(numbers)
    return bool((steps > 0).any() and (steps < 0).any())


def infer_category_order(categories: Sequence[Label]) -> list[Label] | None:
    """Return the categories in ascending order if they form a numeric scale, and otherwise None.

    The numbers must be symmetric about their midpoint, because a code such as the 9 in 1, 2, 3, 9
    is probably not a point of the scale.
    """
    numbers = parse_category_numbers(categories)
    if numbers is None:
        return None
    order = np.argsort(numbers)
    steps = np.diff(numbers[order])
    return [categories[index] for index in order] if np.allclose(steps, steps[::-1]) else None


def read_mapping(mapping: MappingLike) -> np.ndarray:
    """Validate the `mapping` argument, and return it as a read-only matrix of 0, 1 and NaN."""
    shape_message = (
        f"mapping must be a table of 0, 1 and None, with up to {MAX_CATEGORIES} rows of equal "
        "length."
    )
    try:
        entries = np.array(mapping, dtype=object)
        matrix = np.where(pd.isna(entries), np.nan, entries).astype(float)
    except TypeError, ValueError:
        raise StanirtError(shape_message) from None
    if matrix.ndim != 2 or max(matrix.shape) > MAX_CATEGORIES:
        raise StanirtError(shape_message)
    matrix += 0.0  # converts -0.0 to 0.0, because trees are compared by their bytes

    is_invalid = ~np.isnan(matrix) & (matrix != 0) & (matrix != 1)
    if is_invalid.any():
        row, column = np.argwhere(is_invalid)[0]
        raise StanirtError(
            f"mapping has the value {format_value(matrix[row, column])} in row {row + 1}, column "
            f"{column + 1}. Each entry must be 0, 1, or None for a node that is not reached."
        )
    matrix.flags.writeable = False
    return matrix


def validate_mapping(
    mapping: np.ndarray, categories: Sequence[Label], nodes: Sequence[Label]
) -> None:
    """Require mutually exclusive and exhaustive paths, and that every node is reached.

    The category probabilities then sum to 1 for any node probabilities.
    """
    for first, second in combinations(range(len(mapping)), 2):
        # Two paths are mutually exclusive if they have opposite outcomes at some node.
        if (mapping[first] + mapping[second] == 1).any():
            continue
        if np.array_equal(mapping[first], mapping[second], equal_nan=True):
            reason = "have the same row of mapping"
        else:
            reason = "do not differ at any node that both reach"
        pair_table = format_mapping(mapping, categories, nodes).iloc[[first, second]]
        raise StanirtError(
            f"The categories {format_list([categories[first], categories[second]])} {reason}, so "
            f"the category probabilities would not sum to 1:\n{pair_table.to_string()}"
        )

    # Kraft's equality: exclusive paths are exhaustive if and only if sum(2 ** -depth) is 1.
    # Python integers keep the sum exact at any depth.
    is_reached = ~np.isnan(mapping)
    depths = is_reached.sum(axis=1).tolist()
    max_depth = max(depths)
    if sum(2 ** (max_depth - depth) for depth in depths) != 2**max_depth:
        raise StanirtError(
            "mapping has no category for at least one path through the tree, so the category "
            "probabilities would not sum to 1:\n"
            + format_mapping(mapping, categories, nodes).to_string()
        )

    if unreached_nodes := list(compress(nodes, ~is_reached.any(axis=0))):
        raise StanirtError(
            f"No category reaches the node {format_list(unreached_nodes)}. Remove its column from "
            "mapping."
        )


def format_mapping(
    mapping: np.ndarray, categories: Sequence[Label], nodes: Sequence[Label]
) -> pd.DataFrame:
    """Return a labelled table of ``"0"``, ``"1"`` and, for a node that is not reached, ``"-"``."""
    table = pd.DataFrame(mapping, index=to_label_array(categories), columns=to_label_array(nodes))
    return table.map(lambda outcome: "-" if np.isnan(outcome) else str(int(outcome)))


def split_sequentially(categories: Sequence[Label]) -> Splits:
    """Return the splits of a linear tree, such as ``(1, (2, (3, 4)))``."""
    if len(categories) == 1:
        return categories[0]
    return categories[0], split_sequentially(categories[1:])


def split_in_halves(categories: Sequence[Label]) -> Splits:
    """Return the splits of a nested tree, such as ``((1, 2), (3, 4))``."""
    if len(categories) % 2:
        return split_sequentially(categories)
    middle = len(categories) // 2
    return split_in_halves(categories[:middle]), split_in_halves(categories[middle:])


def build_split_mapping(splits: Splits) -> tuple[list[list[int | None]], list[LabelLike]]:
    """Return the mapping of nested pairs, and their categories from left to right.

    Nodes are numbered in breadth-first order.
    """
    # A path maps each node index to its outcome, in order from the root.
    queue: deque[tuple[Splits, dict[int, int]]] = deque([(splits, {})])
    leaves: list[tuple[LabelLike, dict[int, int]]] = []
    node_count = 0
    while queue:
        subtree, path = queue.popleft()
        if not isinstance(subtree, tuple | list):
            leaves.append((subtree, path))
            continue
        if len(subtree) != 2:
            raise StanirtError(
                f"splits must consist of pairs, but contains a sequence of length {len(subtree)}."
            )
        if node_count == MAX_CATEGORIES:
            raise StanirtError(f"splits must have at most {MAX_CATEGORIES} categories.")
        for outcome, child in enumerate(subtree):
            queue.append((child, path | {node_count: outcome}))
        node_count += 1

    # The lexicographic order of the outcomes is the left-to-right order of the leaves.
    leaves.sort(key=lambda leaf: tuple(leaf[1].values()))
    mapping = [[path.get(node) for node in range(node_count)] for _, path in leaves]
    return mapping, [category for category, _ in leaves]


def build_midpoint_mapping(category_count: int) -> pd.DataFrame:
    """Return the mapping of a midpoint tree, with the node names as columns."""
    side_length = category_count // 2
    # A side's innermost category needs no node: it is 0 at every extreme node.
    extreme_nodes = [
        "extreme" if number == 1 else f"extreme{number}" for number in range(1, side_length)
    ]
    paths = []
    for index in range(category_count):
        distance_to_end = min(index, category_count - 1 - index)
        is_middle = distance_to_end == side_length
        path = {}
        if category_count % 2:
            path["midpoint"] = int(is_middle)
        if not is_middle:
            path["direction"] = int(index >= side_length)
            for distance, node in enumerate(extreme_nodes[: distance_to_end + 1]):
                path[node] = int(distance == distance_to_end)
        paths.append(path)
    return pd.DataFrame(paths)
