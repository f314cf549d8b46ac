"""Posterior predictive checks of item response models, conditional on a posterior's effects."""

import numpy as np
import pandas as pd
from scipy import sparse

from stanirt.analysis.prediction.check_table import build_check_table, count_codes
from stanirt.analysis.prediction.predictions import MEMORY_HINT, ItemPredictions
from stanirt.analysis.prediction.sum_scores import (
    build_category_values,
    count_sum_scores,
    list_sum_scores,
    to_score_labels,
)
from stanirt.core.errors import StanirtError
from stanirt.core.labels import to_category_array, to_label_array
from stanirt.core.numerics import multiply_first_axis
from stanirt.posterior.posterior import Posterior
from stanirt.runtime.chunks import concatenate_chunks, validate_memory

# The persons that two items must have in common for their correlation to be checked.
MIN_COMMON_PERSONS = 5
# Dense matrix products are faster where at least one entry in this many is present.
MAX_ENTRIES_PER_RESPONSE = 20


class ItemChecks:
    """The observed responses with one replicated data set per posterior draw.

    Arrays have one row per response. In `categories`, and in statistics computed from it, column 0
    is the observed data and the other columns are the replicates.
    """

    def __init__(self, posterior: Posterior, seed: int, interval: float) -> None:
        response_data = posterior.spec.response_data
        self.interval = interval
        self.instrument = response_data.instrument
        self.responses = response_data.responses
        self.item_labels = to_label_array(self.instrument.items)
        self.item_indices = self.responses.item.codes
        self.tree_indices = self.instrument.item_tree_indices[self.item_indices]
        # Each category's position on its tree's rating scale. A skip has none, and counts as 0.
        self.category_ranks = np.nan_to_num(self.instrument.ranks).astype(np.float32)

        byte_count = 40 * len(self.item_indices) * posterior.draw_count
        validate_memory(byte_count, "The posterior predictive check", MEMORY_HINT)
        replicates = self._draw_replicates(ItemPredictions(posterior, response_data, seed))
        self.categories = replicates["categories"]
        self.expected_ranks = replicates["expected_ranks"]
        self.observed_log_likelihood = replicates["observed_log_likelihood"]
        self.replicated_log_likelihood = replicates["replicated_log_likelihood"]

    def check_category_counts(self) -> pd.DataFrame:
        """Check the frequency of each category of each item."""
        instrument = self.instrument
        category_labels = to_category_array(instrument.categories)
        levels = [self.item_labels, category_labels]
        index = pd.MultiIndex.from_product(levels, names=["item", "category"])

        item_indices = self.item_indices[:, None]
        decoded_categories = instrument.decode_categories(item_indices, self.categories).codes
        counts = count_codes(item_indices * len(category_labels) + decoded_categories, len(index))
        item_trees = [instrument.trees[tree_index] for tree_index in instrument.item_tree_indices]
        is_possible = np.array(
            [label in tree.categories for tree in item_trees for label in instrument.categories]
        )
        return self._build_table(counts[is_possible], index[is_possible])

    def check_sum_scores(self) -> pd.DataFrame:
        """Check the frequency of each sum score on each scale, in the declared categories."""
        scale_labels = to_label_array(self.instrument.item_scale.levels)
        person_scale_indices, scale_indices = self._find_person_scales()
        category_values = build_category_values(self.instrument)
        values = category_values[self.tree_indices[:, None], self.categories]
        sum_scores = _sum_by_code(values, person_scale_indices, len(scale_indices))

        scores_by_scale = []
        counts_by_scale = []
        observed_scales = np.unique(scale_indices)
        for scale_index in observed_scales:
            is_in_scale = scale_indices[person_scale_indices] == scale_index
            scores = list_sum_scores(
                category_values, self.tree_indices[is_in_scale], person_scale_indices[is_in_scale]
            )
            scores_by_scale.append(scores)
            scale_sums = sum_scores[scale_indices == scale_index]
            counts_by_scale.append(count_sum_scores(scale_sums, scores))

        scores = to_score_labels(np.concatenate(scores_by_scale))
        scales = np.repeat(scale_labels[observed_scales], list(map(len, scores_by_scale)))
        index = pd.MultiIndex.from_arrays([scales, scores], names=["scale", "score"])
        return self._build_table(np.concatenate(counts_by_scale), index)

    def check_item_rest_correlations(self) -> pd.DataFrame:
        """Check each item's correlation with the mean of the other items on its scale."""
        item_count = len(self.item_labels)
        response_counts = np.maximum(np.bincount(self.item_indices, minlength=item_count), 1)

        def sum_by_item(values: np.ndarray) -> np.ndarray:
            return _sum_by_code(values, self.item_indices, item_count)

        def centre_by_item(values: np.ndarray) -> np.ndarray:
            item_means = sum_by_item(values) / response_counts[:, None]
            return values - item_means.astype(np.float32)[self.item_indices]

        # Centring first keeps a rest score from depending on which items are missing.
        item_scores = centre_by_item(self._compute_ranks())
        rest_scores = centre_by_item(self._compute_rest_scores(item_scores))
        correlations = _compute_correlations(
            sum_by_item(item_scores * rest_scores),
            sum_by_item(item_scores * item_scores),
            sum_by_item(rest_scores * rest_scores),
        )
        return self._build_table(correlations, pd.Index(self.item_labels, name="item"))

    def check_residual_correlations(self) -> pd.DataFrame:
        """Check local independence by the residual correlation of each item pair (Yen's Q3)."""
        item_count = len(self.item_labels)
        byte_count = 32 * item_count**2 * self.expected_ranks.shape[1]
        validate_memory(byte_count, "The check of all item pairs", MEMORY_HINT)
        pairs = _ItemPairs(self._compute_person_occasion_codes(), self.item_indices, item_count)
        if not len(pairs.first_items):
            raise StanirtError(
                'check("pairs") requires two items with responses from at least '
                f"{MIN_COMMON_PERSONS} of the same persons, and the data have no such pair. "
                'Use check("items").'
            )

        ranks = self._compute_ranks()
        observed = []
        replicated = []
        for draw, expected_ranks in enumerate(self.expected_ranks.T):
            observed.append(pairs.correlate_residuals(ranks[:, 0] - expected_ranks))
            replicated.append(pairs.correlate_residuals(ranks[:, 1 + draw] - expected_ranks))
        labels = [self.item_labels[pairs.first_items], self.item_labels[pairs.second_items]]
        index = pd.MultiIndex.from_arrays(labels, names=["item", "other"])
        return build_check_table(
            np.transpose(observed), np.transpose(replicated), index, self.interval
        )

    def check_person_deviances(self) -> pd.DataFrame:
        """Check person fit by each person's deviance, -2 times the log likelihood."""
        person = self.responses.person
        index = pd.Index(to_label_array(person.levels), name="person")
        observed = -2 * _sum_by_code(self.observed_log_likelihood, person.codes, len(index))
        replicated = -2 * _sum_by_code(self.replicated_log_likelihood, person.codes, len(index))
        return build_check_table(observed, replicated, index, self.interval)

    def _draw_replicates(self, predictions: ItemPredictions) -> dict[str, np.ndarray]:
        """Draw the replicates, and keep what the checks use of the category probabilities."""

        def replicate_chunk(chunk: slice, probabilities: np.ndarray) -> dict[str, np.ndarray]:
            observed = self.responses.category[chunk]
            replicated = predictions.draw_categories(chunk, probabilities)
            ranks = self.category_ranks[self.tree_indices[chunk]]
            observed_likelihood = probabilities[np.arange(len(observed)), observed]
            replicated_likelihood = np.take_along_axis(probabilities, replicated[:, None], 1)[:, 0]
            return {
                "categories": np.hstack([observed[:, None], replicated]),
                "expected_ranks": np.einsum("rk,rks->rs", ranks, probabilities),
                "observed_log_likelihood": np.log(np.maximum(observed_likelihood, 1e-30)),
                "replicated_log_likelihood": np.log(np.maximum(replicated_likelihood, 1e-30)),
            }

        return concatenate_chunks(predictions.map_chunks(replicate_chunk))

    def _build_table(self, statistics: np.ndarray, index: pd.Index) -> pd.DataFrame:
        return build_check_table(statistics[:, 0], statistics[:, 1:], index, self.interval)

    def _compute_ranks(self) -> np.ndarray:
        """Return `categories` as positions on the rating scale."""
        return self.category_ranks[self.tree_indices[:, None], self.categories]

    def _compute_rest_scores(self, item_scores: np.ndarray) -> np.ndarray:
        """Return for each response the mean of the person's other scores on the same scale."""
        person_scale_indices, scale_indices = self._find_person_scales()
        totals = _sum_by_code(item_scores, person_scale_indices, len(scale_indices))
        other_item_counts = np.maximum(np.bincount(person_scale_indices) - 1, 1)
        rest_scores = totals[person_scale_indices] - item_scores
        rest_scores /= other_item_counts[person_scale_indices, None]
        return rest_scores.astype(np.float32)

    def _compute_person_occasion_codes(self) -> np.ndarray:
        """Return for each response a code of its combination of person and occasion."""
        person_codes = self.responses.person.codes
        occasion = self.responses.occasion
        if occasion is None:
            return person_codes
        return person_codes * np.int64(len(occasion.levels)) + occasion.codes

    def _find_person_scales(self) -> tuple[np.ndarray, np.ndarray]:
        """Find the combinations of person, occasion and scale, each of which has one sum score.

        Return the index of each response's combination, and the scale of each combination.
        """
        scale = self.instrument.item_scale
        scale_count = np.int64(len(scale.levels))
        codes = self._compute_person_occasion_codes() * scale_count + scale.codes[self.item_indices]
        unique_codes, person_scale_indices = np.unique(codes, return_inverse=True)
        return person_scale_indices, unique_codes % scale_count


class _ItemPairs:
    """The pairs of items that have at least `MIN_COMMON_PERSONS` persons in common."""

    def __init__(
        self, person_occasion_codes: np.ndarray, item_indices: np.ndarray, item_count: int
    ) -> None:
        self._coordinates = (person_occasion_codes, item_indices)
        shape = (person_occasion_codes.max() + 1, item_count)
        ones = np.ones(len(item_indices), np.float32)
        indicator = sparse.csr_array((ones, self._coordinates), shape)
        self._is_dense = np.prod(shape) < MAX_ENTRIES_PER_RESPONSE * indicator.nnz
        self._indicator = indicator.toarray() if self._is_dense else indicator

        common_person_counts = (indicator.T @ indicator).toarray()
        is_checked = np.triu(common_person_counts >= MIN_COMMON_PERSONS, 1)
        self.first_items, self.second_items = np.nonzero(is_checked)

    def correlate_residuals(self, residuals: np.ndarray) -> np.ndarray:
        """Return each pair's uncentred correlation, over the persons who responded to both."""
        matrix = sparse.coo_array((residuals, self._coordinates), self._indicator.shape)
        matrix = matrix.toarray() if self._is_dense else matrix.tocsr()
        cross_products = matrix.T @ matrix
        # Entry (i, j) sums item i's squared residuals over the persons who responded to item j.
        sums_of_squares = (matrix**2).T @ self._indicator
        if not self._is_dense:
            cross_products = cross_products.toarray()
            sums_of_squares = sums_of_squares.toarray()
        return _compute_correlations(
            cross_products[self.first_items, self.second_items],
            sums_of_squares[self.first_items, self.second_items],
            sums_of_squares[self.second_items, self.first_items],
        )


def _sum_by_code(values: np.ndarray, codes: np.ndarray, code_count: int) -> np.ndarray:
    """Sum the rows of `values` that share a code. The codes need not be sorted."""
    row_count = len(codes)
    coordinates = (codes, np.arange(row_count))
    aggregation = sparse.csr_array((np.ones(row_count), coordinates), (code_count, row_count))
    return multiply_first_axis(aggregation, values)


def _compute_correlations(
    cross_products: np.ndarray, first_squares: np.ndarray, second_squares: np.ndarray
) -> np.ndarray:
    """Return correlations from sums of products and of squares, or 0 where a variance is 0."""
    return cross_products / np.sqrt(np.maximum(first_squares * second_squares, 1e-12))
