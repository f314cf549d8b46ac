"""The nested groups that ``stan/marginal/normal.stan`` integrates out, and their Gram matrix."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy import sparse

from stanirt.core.errors import StanirtError
from stanirt.core.indexing import varies_within
from stanirt.formula.terms import GroupSpec, build_free_matrix
from stanirt.kernels.program import StanData
from stanirt.kernels.stan_data import build_sparse_data
from stanirt.spec.model_spec import ModelSpec

MAX_GRAM_SIZE = 50_000_000


def split_hierarchy(spec: ModelSpec) -> tuple[list[GroupSpec], list[GroupSpec]]:
    """Return the hierarchy, and the groups that are crossed with it.

    The hierarchy starts with the group that has the most levels, and each of its groups is nested
    in the next. The crossed groups are in increasing order of their number of levels.
    """
    hierarchy: list[GroupSpec] = []
    crossed_groups = []
    for group in sorted(spec.groups, key=lambda group: -len(spec.get_levels(group))):
        if not hierarchy or _is_nested(spec, hierarchy[-1], group):
            hierarchy.append(group)
        else:
            crossed_groups.append(group)
    return hierarchy, crossed_groups[::-1]


def _is_nested(spec: ModelSpec, inner_group: GroupSpec, outer_group: GroupSpec) -> bool:
    inner_levels = _get_level_indices(spec, inner_group)
    outer_levels = _get_level_indices(spec, outer_group)
    return not varies_within(outer_levels, inner_levels).any()


def _get_level_indices(spec: ModelSpec, group: GroupSpec) -> np.ndarray:
    """Return the index of each row's level of `group`."""
    return spec.frame.variables[group.variable_key].key


def build_hierarchy_data(spec: ModelSpec, hierarchy: Sequence[GroupSpec]) -> StanData:
    """Return the sizes of the nested groups, and the maps between their levels."""
    depth = len(hierarchy)
    level_indices = [_get_level_indices(spec, group) for group in hierarchy]
    level_counts = [len(spec.get_levels(group)) for group in hierarchy]
    term_counts = [len(group.columns) for group in hierarchy]

    max_descendant_count = level_counts[0] if depth > 1 else 0
    ancestor = np.zeros((depth, depth, max_descendant_count), dtype=int)
    descendant = np.zeros_like(ancestor)
    descendant_start = np.zeros((depth, depth, max_descendant_count + 1), dtype=int)
    for inner, outer in combinations(range(depth), 2):
        outer_levels = np.zeros(level_counts[inner], dtype=int)
        outer_levels[level_indices[inner]] = level_indices[outer]
        descendant_counts = np.bincount(outer_levels)
        ancestor[inner, outer, : level_counts[inner]] = outer_levels
        descendant[inner, outer, : level_counts[inner]] = np.argsort(outer_levels, kind="stable")
        descendant_start[inner, outer, 1 : level_counts[outer] + 1] = np.cumsum(descendant_counts)
    return {
        "hierarchy_depth": depth,
        "hierarchy_term_count": sum(term_counts),
        "nested_level_counts": np.array(level_counts, dtype=int),
        "nested_term_counts": np.array(term_counts, dtype=int),
        "depth_of_term": np.repeat(np.arange(depth), term_counts) + 1,
        "max_descendant_count": max_descendant_count,
        "ancestor": ancestor + 1,
        "descendant": descendant + 1,
        "descendant_start": descendant_start + 1,
    }


def build_gram_data(
    spec: ModelSpec,
    hierarchy: Sequence[GroupSpec],
    population_matrix: sparse.csr_array,
    has_crossed_groups: bool,
) -> StanData:
    """Return the linear maps from which Stan computes the entries of the Gram matrix.

    `population_matrix` has a column for each coefficient and, last, one for the response. Its
    columns are stored like the terms of a group with one level.
    """
    frame = spec.frame
    row_count = len(frame)
    sigma_indices = spec.get_sigma_indices(frame).astype(int)
    group_of_term = [group for group in hierarchy for _ in group.columns]
    term_matrices = [
        build_free_matrix(group.terms, frame.variables, row_count) for group in hierarchy
    ]
    full_matrix = sparse.hstack([*term_matrices, population_matrix], format="csc")
    gram_offsets = _compute_gram_offsets(spec, group_of_term, full_matrix.shape[1])
    gram_size = int(gram_offsets[-1]) + population_matrix.shape[1] ** 2

    gram_blocks = []
    response_blocks = []
    for index in range(full_matrix.shape[1]):
        column = full_matrix[:, [index]].toarray().ravel()
        if index < len(group_of_term):
            level_indices = _get_level_indices(spec, group_of_term[index])
            level_count = len(spec.get_levels(group_of_term[index]))
            paired_columns = full_matrix[:, index:].tocoo()
        else:
            level_indices = np.zeros(row_count, dtype=int)
            level_count = 1
            paired_columns = population_matrix.tocoo()
        gram_block = _build_gram_block(
            column, paired_columns, level_indices, level_count, sigma_indices
        )
        gram_blocks.append(gram_block)
        if has_crossed_groups:
            block_size = gram_block.shape[0]
            # The products with the response are the last `level_count` entries of the block.
            coordinates = (block_size - level_count + level_indices, np.arange(row_count))
            response_blocks.append(sparse.csr_array((column, coordinates), (block_size, row_count)))

    if has_crossed_groups:
        # The last block is that of the response, which is a factor of each of its entries.
        response_blocks[-1] = response_blocks[-1] + population_matrix.T
        response_map = sparse.vstack(response_blocks, format="csr")
    else:
        response_map = sparse.csr_array((gram_size, 1))
    return {
        "gram_size": gram_size,
        "gram_offset": gram_offsets,
        **build_sparse_data("gram", sparse.vstack(gram_blocks, format="csr")),
        **build_sparse_data("response", response_map),
    }


def _compute_gram_offsets(
    spec: ModelSpec, group_of_term: Sequence[GroupSpec], column_count: int
) -> np.ndarray:
    """Return the offset of each term's block, and last that of the population block."""
    block_sizes = [
        len(spec.get_levels(group)) * (column_count - index)
        for index, group in enumerate(group_of_term)
    ]
    if sum(block_sizes) > MAX_GRAM_SIZE:
        raise StanirtError(
            f"The nested groups need {sum(block_sizes):,} cross-products (levels times varying "
            f"terms times model columns); the limit is {MAX_GRAM_SIZE:,}. Use fewer terms in the "
            "formula."
        )
    return np.cumsum([0, *block_sizes])


def _build_gram_block(
    column: np.ndarray,
    paired_columns: sparse.coo_array,
    level_indices: np.ndarray,
    level_count: int,
    sigma_indices: np.ndarray,
) -> sparse.csr_array:
    """Return the sums of ``column * paired_columns`` within each level and residual SD.

    The rows are ordered by paired column and then by level. There is a column for each residual SD.
    """
    row_indices = paired_columns.row
    products = column[row_indices] * paired_columns.data
    entry_indices = paired_columns.col * np.int64(level_count) + level_indices[row_indices]
    shape = (level_count * paired_columns.shape[1], int(sigma_indices.max()) + 1)
    # The constructor sums the products that have the same coordinates.
    return sparse.csr_array((products, (entry_indices, sigma_indices[row_indices])), shape)
