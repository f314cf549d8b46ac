"""Identification of differential item functioning (DIF).

A difference between subpopulations in a trait's mean is equivalent to DIF in all of the trait's
items. Cells without DIF, such as those of anchors, resolve that. For any other trait the sampler
constrains the DIF to sum to zero, and `stanirt.posterior.dif_linking` then chooses a robust zero.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, sparse

from stanirt.core.indexing import find_unique_rows
from stanirt.formula.terms import Term
from stanirt.formula.variables import VariableMap, get_factor
from stanirt.spec.cross_loading import CrossLoading, find_cell_indices
from stanirt.spec.sum_to_zero import build_sum_to_zero_basis

TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class DifStructure:
    """How the DIF effects relate to the traits. An effect is an item's, at one node or stage.

    Attributes
    ----------
    cells
        One cell of each effect.
    loadings
        The weight of each trait at the effects that link it, as effects by traits.
    free_shifts
        A basis of the shifts in trait means that DIF can compensate, as traits by shifts.
    is_informed
        Whether both a subpopulation and the reference have responses for an effect, as
        subpopulations (without the reference) by effects.
    """

    cells: np.ndarray
    loadings: np.ndarray
    free_shifts: np.ndarray
    is_informed: np.ndarray

    @classmethod
    def from_term(
        cls,
        term: Term,
        cell_loadings: np.ndarray,
        cross_loadings: Sequence[CrossLoading],
        cell_variables: VariableMap,
        variables: VariableMap,
    ) -> DifStructure:
        """Return the structure of a DIF term, whose last factor is the subpopulation.

        `cell_loadings` has the person term's weights as cells by traits, and `variables` belongs
        to the likelihood's rows.
        """
        key = term.factors[-1]
        subpopulations = get_factor(variables, key)
        level_count = len(subpopulations.levels)
        reference = subpopulations.reference
        # The columns of the first contrast, evaluated in its subpopulation, select the effects.
        first_contrast = replace(subpopulations, codes=np.full(len(cell_loadings), reference == 0))
        matrix = (term.uncentred or term).build_matrix(
            cell_variables | {key: first_contrast}, len(cell_loadings)
        )
        cell_effects = matrix[:, : len(term.columns) // (level_count - 1)]
        has_responses = np.zeros((len(cell_loadings), level_count))
        has_responses[find_cell_indices(variables), subpopulations.codes] = 1

        # A cell outside its item's tree has no loadings, and must not represent an effect.
        cell_effects = sparse.diags_array(cell_loadings.any(axis=1).astype(float)) @ cell_effects
        cells = np.asarray(cell_effects.argmax(axis=0))
        weights = cell_loadings.copy()
        for cross_loading in cross_loadings:
            weights[range(len(weights)), cross_loading.traits.codes] += cross_loading.weights
        # A shift is free if it changes each cell as much as it changes the cell's effect.
        free_shifts = linalg.null_space(np.unique(weights - cell_effects @ weights[cells], axis=0))
        # A trait without cells of its own is linked through its cross-loading.
        is_cross_linked = ~cell_loadings.any(axis=0) & (np.abs(free_shifts) > TOLERANCE).any(axis=1)
        loadings = np.where(is_cross_linked, weights, cell_loadings)[cells]
        is_observed = (cell_effects.T @ has_responses).T > 0
        is_informed = np.delete(is_observed & is_observed[reference], reference, axis=0)
        return cls(cells, loadings, free_shifts, is_informed)

    def list_linked_sets(self, subpopulation: int) -> list[np.ndarray]:
        """Return the sets of informed effects whose common level is confounded with a mean."""
        first_effects, set_indices = find_unique_rows(self.loadings.T, len(self.cells))
        is_confounded = np.abs(self.loadings[first_effects] @ self.free_shifts) > TOLERANCE
        effect_sets = [
            np.flatnonzero((set_indices == index) & self.is_informed[subpopulation])
            for index in np.flatnonzero(is_confounded.any(axis=1))
        ]
        return [effects for effects in effect_sets if len(effects)]

    def compute_shift_matrix(self, effect_sets: list[np.ndarray]) -> np.ndarray:
        """Return the matrix that maps the sets' common levels to equivalent trait means."""
        set_loadings = self.loadings[[effects[0] for effects in effect_sets]]
        return self.free_shifts @ np.linalg.pinv(set_loadings @ self.free_shifts)

    def build_basis(self) -> sparse.csr_array | None:
        """Return the basis under which each linked set sums to zero, or None if there is none."""
        if not self.free_shifts.size:
            return None
        blocks = []
        for subpopulation in range(len(self.is_informed)):
            set_indices = np.full(len(self.cells), -1)
            for index, effects in enumerate(self.list_linked_sets(subpopulation)):
                set_indices[effects] = index
            identity = sparse.eye_array(len(self.cells), format="csr")
            is_linked = set_indices >= 0
            constrained = identity[:, is_linked] @ build_sum_to_zero_basis(set_indices[is_linked])
            blocks.append(sparse.hstack([constrained, identity[:, ~is_linked]]))
        return sparse.block_diag(blocks, format="csr")
