"""The rows of the table that state the likelihood, and each response type's coefficients on them.

In a tree or an ordinal model, a log probability is linear in the predictors, minus some log
normalisers. If a category has several paths, the normaliser of an item is instead the inverse
probability of a reference type, and each other type has a row with its log odds against that.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from stanirt.core.indexing import find_unique_rows
from stanirt.design.factorisation import Factorisation
from stanirt.families.multi_path import MultiPath
from stanirt.kernels.marginal.traits.predictor import TraitPredictor


@dataclass(frozen=True, eq=False)
class Normalisers:
    """The cells of each normaliser as steps by normalisers, and matrices with a row per type."""

    cells: np.ndarray
    trials: sparse.csr_array  # by normalisers
    successes: sparse.csr_array  # by cells
    # For a multi-path tree: each normaliser's reference type, and the other types.
    reference_types: np.ndarray
    odds_types: np.ndarray

    @classmethod
    def from_factorisation(cls, factorisation: Factorisation) -> Normalisers:
        frame = factorisation.type_frame
        type_count = factorisation.type_count
        step_count = len(frame) // type_count if factorisation.family.has_coupled_rows else 1
        step_cells = factorisation.type_cells.reshape(-1, step_count).T
        first_indices, normalisers = find_unique_rows(step_cells, step_cells.shape[1])
        indices = (frame.observation[::step_count], normalisers)
        trials = sparse.csr_array(
            (np.ones(len(normalisers)), indices), (type_count, len(first_indices))
        )
        cells = step_cells[:, first_indices]
        shape = (type_count, len(factorisation.cell_rows))
        if isinstance(factorisation.family, MultiPath):
            odds_types = np.setdiff1d(np.arange(type_count), first_indices)
            return cls(cells, trials, sparse.csr_array(shape), first_indices, odds_types)
        indices = (frame.observation, factorisation.type_cells)
        successes = sparse.csr_array((frame.outcome.astype(float), indices), shape)
        return cls(cells, trials, successes, np.zeros(0, int), np.zeros(0, int))


@dataclass(frozen=True, eq=False)
class Slopes:
    """The distinct multipliers of a standardised trait, each of which has a row of the table.

    `summands` and `cells` locate one use of each. `indices` is summands by cells, with any valid
    index where the weight is 0, and `weights` is cells by slopes.
    """

    summands: np.ndarray
    cells: np.ndarray
    traits: np.ndarray
    indices: np.ndarray
    weights: sparse.csr_array

    @classmethod
    def from_predictor(cls, predictor: TraitPredictor) -> Slopes:
        factorisation = predictor.factorisation
        summands, cells = np.nonzero(factorisation.summand_weights)
        traits = factorisation.summand_traits[summands, cells]
        keys = [summands, factorisation.cell_strata[cells], traits]
        for role in ("discrimination", "loading", "trait_mean", "sd_ratio"):
            keys += list(hash_rows(predictor.select_rows(role, summands, cells)))
        first_uses, slope_indices = find_unique_rows(keys, len(cells))
        indices = np.zeros(factorisation.summand_weights.shape, dtype=int)
        indices[summands, cells] = slope_indices
        weights = sparse.csr_array(
            (factorisation.summand_weights[summands, cells], (cells, slope_indices)),
            (len(factorisation.cell_rows), len(first_uses)),
        )
        return cls(summands[first_uses], cells[first_uses], traits[first_uses], indices, weights)


def hash_rows(matrix: sparse.csr_array) -> np.ndarray:
    """Return two random projections of the rows, both of which are equal only for equal rows."""
    matrix.sort_indices()
    return (matrix @ np.random.default_rng(0).random((matrix.shape[1], 2))).T
