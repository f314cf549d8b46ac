"""The reparameterisation of a 3PL model's item effects in ``stan/marginal/shear.stan``.

An item's proportion correct P is known precisely. Given its guessing probability g and its slope a,
the effect is therefore close to ``sqrt(1 + 0.346 a^2) * log((P - g) / (1 - P))``, by the usual
approximation to the logistic-normal integral. The sampler moves the difference from that value.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.special import expit

from stanirt.core.numerics import softplus
from stanirt.data.derived_trees import GUESS_NODE, require_direction_node
from stanirt.data.response_data import ResponseData
from stanirt.design.approximation import GaussianApproximation
from stanirt.design.design import Design
from stanirt.kernels.program import StanData
from stanirt.kernels.stan_data import build_sparse_data
from stanirt.spec.guessing import find_guess_cells
from stanirt.spec.model_spec import ModelSpec

ATTENUATION = 0.346
DIFFERENCE_STEP = 1e-5


@dataclass(frozen=True, eq=False)
class Shear:
    """The items that have a coefficient of their own. The matrices are those items by locations."""

    location_indices: np.ndarray
    traits: np.ndarray
    proportions: np.ndarray
    standard_errors: np.ndarray
    guessing: sparse.csr_array
    discrimination: sparse.csr_array

    @classmethod
    def from_design(cls, spec: ModelSpec, design: Design) -> Shear:
        """Return the shear, which has no items unless the model has guessing and item effects."""
        cells = spec.build_cell_frame()
        effects = design.terms[0]
        guess_cells = np.flatnonzero(find_guess_cells(spec.response_data.instrument))
        if set(effects.variables) != {"item", "node"} or effects.contrasted:
            guess_cells = guess_cells[:0]
        own_cells, counts = _count_answers(spec.response_data, guess_cells)
        totals = counts.sum(axis=1) + 2
        proportions = (counts[:, 1] + 1) / totals

        def build_matrix(parameter: str) -> sparse.csr_array:
            term_mask = [term.parameter == parameter for term in design.terms]
            return design.build_partial_matrix(term_mask, cells.variables, len(cells))

        own_columns = own_cells
        if len(own_cells):
            own_columns = effects.build_matrix(cells.variables, len(cells))[own_cells].indices
        return cls(
            location_indices=own_columns,
            traits=spec.build_weight_matrix(cells).toarray().argmax(axis=1)[own_cells],
            proportions=proportions,
            standard_errors=np.sqrt(proportions * (1 - proportions) / totals),
            guessing=build_matrix("guessing")[guess_cells],
            discrimination=build_matrix("discrimination")[own_cells],
        )

    def build_data(self, design: Design) -> StanData:
        """Return the data of ``stan/marginal/shear_data.stan``."""
        sd_offset = sum(layout.term_count for layout in design.other_layouts)
        return {
            "shear_count": len(self.traits),
            "shear_index": self.location_indices + 1,
            "shear_sd_index": sd_offset + self.traits + 1,
            "proportion_correct": self.proportions,
            "proportion_error": self.standard_errors,
            **build_sparse_data("shear_guessing", self.guessing),
            **build_sparse_data("shear_discrimination", self.discrimination),
        }

    def transform_approximation(
        self, approximation: GaussianApproximation
    ) -> GaussianApproximation:
        """Return the approximation to the posterior of the sampled locations."""
        if not len(self.traits):
            return approximation
        location = approximation.location.copy()
        guessing_logits = self.guessing @ location
        log_sds = approximation.covariances[-1].unconstrained[self.traits]
        log_slopes = self.discrimination @ location + log_sds
        heights = self._compute_heights(guessing_logits, log_slopes)
        by_guessing = self._compute_heights(guessing_logits + DIFFERENCE_STEP, log_slopes) - heights
        by_slope = self._compute_heights(guessing_logits, log_slopes + DIFFERENCE_STEP) - heights
        changes = self.guessing * by_guessing[:, None] + self.discrimination * by_slope[:, None]
        jacobian = np.eye(len(location))
        jacobian[self.location_indices] += changes.toarray() / DIFFERENCE_STEP
        location[self.location_indices] -= heights
        precision = jacobian.T @ approximation.precision @ jacobian
        return replace(approximation, location=location, precision=precision)

    def _compute_heights(self, guessing_logits: np.ndarray, log_slopes: np.ndarray) -> np.ndarray:
        # The softplus keeps the excess positive where guessing alone explains the proportion.
        z_scores = (self.proportions - expit(guessing_logits)) / self.standard_errors
        excess = self.standard_errors * (1 + softplus(z_scores))
        attenuation = np.sqrt(1 + ATTENUATION * np.exp(2 * log_slopes))
        return attenuation * np.log(excess / (1 - self.proportions))


def _count_answers(data: ResponseData, guess_cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the cell at which each item is known, and its numbers of wrong and right answers."""
    instrument = data.instrument
    item_count = len(instrument.items)
    own_cells = np.zeros(len(guess_cells), dtype=int)
    counts = np.zeros((len(guess_cells), 2))
    for index, item in enumerate(guess_cells % item_count):
        tree_index = instrument.item_tree_indices[item]
        tree = instrument.trees[tree_index]
        node = require_direction_node(instrument.declared_trees[tree_index])
        own_cells[index] = instrument.nodes.index(node) * item_count + item
        guesses = tree.mapping[:, tree.nodes.index(GUESS_NODE)]
        categories = data.responses.category[data.responses.item.codes == item]
        for outcome in (0, 1):
            label = tree.paths[np.argmax(guesses == outcome)]
            counts[index, outcome] = np.sum(categories == tree.categories.index(label))
    return own_cells, counts
