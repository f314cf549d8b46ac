"""Detect reverse-keyed items that the user did not declare.

The signs of the first eigenvector of a scale's correlation matrix divide its items into two
directions. An item of the less common direction is reported if it correlates negatively with the
items of the other. Item-rest correlations fail when about half of the items are unkeyed, because
the two directions cancel in the rest score.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import aslinearoperator, eigsh

from stanirt.core.errors import warn
from stanirt.core.formatting import format_list
from stanirt.data.response_data import ResponseData

# An item is reported if its correlation is below both limits. The first excludes negligible
# correlations in large samples, and the second chance ones in small samples.
CORRELATION_LIMIT = -0.1
Z_SCORE_LIMIT = -3
MIN_SUM_OF_SQUARES = 1e-12  # identifies a constant variable
MAX_LISTED_ITEM_COUNT = 100


def warn_unkeyed_items(response_data: ResponseData) -> None:
    """Warn about items whose direction is opposite to that of most items of their scale."""
    items = response_data.instrument.items
    ranks, person_scale_index, item_codes = _read_centred_ranks(response_data)
    if len(ranks) == 0:
        return
    shape = (person_scale_index.max() + 1, len(items))
    signs = _find_item_signs(sparse.csc_array((ranks, (person_scale_index, item_codes)), shape))

    # A mean, unlike a sum, is comparable between persons who responded to different items.
    is_majority = signs[item_codes] > 0
    majority_counts = np.bincount(person_scale_index, is_majority)
    majority_sums = np.bincount(person_scale_index, ranks * is_majority)
    majority_means = majority_sums / np.maximum(majority_counts, 1)
    is_tested = (signs[item_codes] < 0) & (majority_counts[person_scale_index] > 0)
    tested_items = item_codes[is_tested]
    correlations = _correlate_by_item(
        ranks[is_tested], majority_means[person_scale_index[is_tested]], tested_items, len(items)
    )

    # For independent variables, a correlation has a standard error of about 1 / sqrt(count).
    z_scores = correlations * np.sqrt(np.bincount(tested_items, minlength=len(items)))
    is_unkeyed = (z_scores < Z_SCORE_LIMIT) & (correlations < CORRELATION_LIMIT)
    if not is_unkeyed.any():
        return
    unkeyed_items = [items[index] for index in np.flatnonzero(is_unkeyed)]
    item_list = format_list(unkeyed_items, MAX_LISTED_ITEM_COUNT)
    correlation_list = format_list(
        correlations[is_unkeyed].round(2).tolist(), MAX_LISTED_ITEM_COUNT
    )
    warn(
        f"Item {item_list} correlates negatively with the other items of its scale (correlation "
        f"{correlation_list}). If it is reverse-keyed, list it in reverse=; if the other items "
        "are, list those; if it is already listed, check its keying. The responses were not "
        "changed."
    )


def _read_centred_ranks(response_data: ResponseData) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each response's item-centred rank, person-by-scale index and item, without skips."""
    instrument = response_data.instrument
    responses = response_data.responses
    ranks = instrument.ranks[instrument.item_tree_indices[responses.item.codes], responses.category]
    has_rank = ~np.isnan(ranks)
    item_codes = responses.item.codes[has_rank]
    person_codes = responses.person.codes[has_rank].astype(np.int64)
    scales = instrument.item_scale
    person_scale_index = person_codes * len(scales.levels) + scales.codes[item_codes]
    return _centre_by_item(ranks[has_rank], item_codes), person_scale_index, item_codes


def _find_item_signs(ranks: sparse.csc_array) -> np.ndarray:
    """Return 1 for each item of the majority direction, -1 for the opposite, and 0 if unknown.

    `ranks` has a column per item. Items that no rows connect, such as those of different scales
    or of disjoint test forms, are analysed separately.
    """
    sums_of_squares = ranks.power(2).sum(axis=0)
    item_indices = np.flatnonzero(sums_of_squares > MIN_SUM_OF_SQUARES)
    signs = np.zeros(ranks.shape[1])
    if len(item_indices) < 2:
        return signs
    inverse_norms = sparse.diags_array(sums_of_squares[item_indices] ** -0.5, format="csc")
    standardised = ranks[:, item_indices] @ inverse_norms

    # The vertices of this bipartite graph are the items, followed by the rows.
    item_count = len(item_indices)
    vertex_count = sum(standardised.shape)
    offsets = np.pad(standardised.indptr, (0, vertex_count - item_count), mode="edge")
    edges = (standardised.data, standardised.indices + item_count, offsets)
    graph = sparse.csr_array(edges, shape=(vertex_count, vertex_count))
    components = connected_components(graph, directed=False)[1][:item_count]
    for component in np.flatnonzero(np.bincount(components) > 1):
        column_indices = np.flatnonzero(components == component)
        component_signs = _compute_eigenvector_signs(standardised[:, column_indices])
        signs[item_indices[column_indices]] = component_signs
    return signs


def _compute_eigenvector_signs(standardised: sparse.csc_array) -> np.ndarray:
    """Return the signs of the first principal component of centred columns with unit norm.

    They are 0 if independent items could have produced that component.
    """
    item_count = standardised.shape[1]
    # The correlation matrix is not formed, because its size is quadratic in an item bank's.
    operator = aslinearoperator(standardised)
    eigenvalues, eigenvectors = eigsh(operator.T @ operator, k=1, tol=1e-4, rng=0)

    # For complete data, noise_variance is (items - 1) / persons, and the largest eigenvalue of
    # independent items is near the Marchenko-Pastur edge. The margin has the Tracy-Widom scale.
    squares = standardised.power(2)
    noise_variance = ((squares.sum(axis=1) ** 2).sum() - squares.power(2).sum()) / item_count
    noise_sd = np.sqrt(max(noise_variance, 0))
    margin = 2 * noise_sd * item_count ** (-2 / 3)
    if eigenvalues[0] <= (1 + noise_sd) ** 2 + margin:
        return np.zeros(item_count)
    signs = np.sign(eigenvectors[:, 0])
    # In a tie, the first item defines the direction.
    return signs * np.sign(signs.sum() or signs[0])


def _correlate_by_item(
    first: np.ndarray, second: np.ndarray, item_codes: np.ndarray, item_count: int
) -> np.ndarray:
    """Return the correlation of two variables within each item, or 0 if either is constant."""
    first = _centre_by_item(first, item_codes)
    second = _centre_by_item(second, item_codes)
    cross_products = np.bincount(item_codes, first * second, item_count)
    first_squares = np.bincount(item_codes, first**2, item_count)
    second_squares = np.bincount(item_codes, second**2, item_count)
    return cross_products / np.sqrt(np.maximum(first_squares * second_squares, MIN_SUM_OF_SQUARES))


def _centre_by_item(values: np.ndarray, item_codes: np.ndarray) -> np.ndarray:
    counts = np.maximum(np.bincount(item_codes), 1)
    means = np.bincount(item_codes, values) / counts
    return values - means[item_codes]
