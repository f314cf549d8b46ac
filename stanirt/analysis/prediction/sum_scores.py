"""The values of categories in a sum score, and the frequencies of the attainable sums."""

import numpy as np
import pandas as pd

from stanirt.analysis.prediction.check_table import count_codes
from stanirt.analysis.prediction.predictions import MEMORY_HINT
from stanirt.data.response_data import Instrument
from stanirt.runtime.chunks import validate_memory

# Sums of fractional categories that are closer than this differ only by rounding error.
SUM_TOLERANCE = 1e-7


def build_category_values(instrument: Instrument) -> np.ndarray:
    """Return what each category adds to a sum score, as trees by categories.

    That is its label if the tree's rating scale is numeric, and otherwise its zero-based rank. A
    skip adds 0. Padding repeats the first category.
    """
    values = np.nan_to_num(instrument.ranks)
    for tree_values, ranks, tree in zip(values, instrument.ranks, instrument.trees, strict=True):
        rated_indices = np.flatnonzero(~np.isnan(ranks))
        labels = pd.Series([tree.categories[index] for index in rated_indices], dtype=object)
        numbers = pd.to_numeric(labels, errors="coerce").to_numpy(float)
        if np.isfinite(numbers).all():
            tree_values[rated_indices] = numbers
        tree_values[len(tree.categories) :] = tree_values[0]
    return values


def list_sum_scores(
    category_values: np.ndarray, tree_indices: np.ndarray, sum_indices: np.ndarray
) -> np.ndarray:
    """Return the attainable sum scores, in increasing order.

    `tree_indices` and `sum_indices` give each response's tree, and the sum that it is part of.
    """
    response_counts = np.zeros((sum_indices.max() + 1, len(category_values)), dtype=int)
    np.add.at(response_counts, (sum_indices, tree_indices), 1)
    response_counts = response_counts[response_counts.any(axis=1)]
    min_counts = response_counts.min(axis=0)
    max_counts = response_counts.max(axis=0)

    scores = np.zeros(1)
    for values, min_count, max_count in zip(category_values, min_counts, max_counts, strict=True):
        for count in range(max_count):
            # A response that some persons lack can also add nothing.
            increments = values if count < min_count else np.append(values, 0)
            scores = list_distinct_sums(scores, increments)
    min_score = (response_counts @ category_values.min(axis=1)).min() - SUM_TOLERANCE
    max_score = (response_counts @ category_values.max(axis=1)).max() + SUM_TOLERANCE
    return scores[(min_score < scores) & (scores < max_score)]


def count_sum_scores(sum_scores: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the frequency of each of `scores` in each column of `sum_scores`."""
    byte_count = 32 * len(scores) * sum_scores.shape[1]
    validate_memory(byte_count, "The frequencies of the sum scores", MEMORY_HINT)
    return count_codes(find_score_indices(scores, sum_scores), len(scores))


def list_distinct_sums(scores: np.ndarray, increments: np.ndarray) -> np.ndarray:
    """Return the distinct sums of a score and an increment, in increasing order."""
    sums = np.sort(np.add.outer(scores, increments), axis=None)
    return sums[np.diff(sums, prepend=-np.inf) > SUM_TOLERANCE]


def find_score_indices(scores: np.ndarray, sum_scores: np.ndarray) -> np.ndarray:
    """Return the index of each of `sum_scores` in the increasing array `scores`."""
    return np.searchsorted(scores + SUM_TOLERANCE, sum_scores)


def to_score_labels(scores: np.ndarray) -> np.ndarray:
    """Remove the rounding error of sum scores, and convert them to integers if all are whole."""
    scores = scores.round(9)
    return scores.astype(int) if (scores % 1 == 0).all() else scores
