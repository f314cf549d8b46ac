"""The rows of the Stan program's table, and each pattern's coefficients on them."""

import numpy as np
from scipy import sparse

from stanirt.core.indexing import find_unique_rows
from stanirt.design.quadrature import TraitModel
from stanirt.kernels.marginal.traits.blocks import Block
from stanirt.kernels.marginal.traits.predictor import TraitPredictor
from stanirt.kernels.marginal.traits.rows import Normalisers, Slopes, hash_rows
from stanirt.kernels.program import StanData

# A factor's log scale is a multiple of this, so that it is 0 unless a test is long.
LOG_SCALE_UNIT = 100
# The standardised trait values at which a factor's maximum is sought.
SCALE_POINTS = np.linspace(-4, 4, 9)


class TableLayout:
    """The layout of ``table`` in the grid programs.

    Its rows are the normalisers, their totals, the slopes, the covariates of each trait, the
    weights of each slot, ones, and the log odds of response types. A slot is a component's position
    in the program, and `slots` has its traits. The first has the fewest distinct factors.
    """

    def __init__(self, predictor: TraitPredictor, model: TraitModel) -> None:
        self.predictor = predictor
        factorisation = self.factorisation = predictor.factorisation
        components = factorisation.components
        self.normalisers = Normalisers.from_factorisation(factorisation)
        self.slopes = Slopes.from_predictor(predictor)
        self.covariates = predictor.build_covariate_matrix()

        first_cells = self.normalisers.cells[0]
        self._normaliser_components = factorisation.cell_components[first_cells]
        self.normaliser_totals = (
            factorisation.cell_strata[first_cells] * len(components) + self._normaliser_components
        )
        self.total_count = len(factorisation.stratum_persons) * len(components)
        self._linear_offset = len(first_cells) + self.total_count
        self._covariate_offset = self._linear_offset + len(self.slopes.cells)
        self._prior_offset = (
            self._covariate_offset + factorisation.trait_count * self.covariates.shape[1]
        )

        tables = model.compute_tables([SCALE_POINTS] * factorisation.trait_count)
        designs = [
            self._build_design(index, table[0], model.base[0]) for index, table in enumerate(tables)
        ]
        keys = [[factorisation.person_strata, *hash_rows(design)] for design in designs]
        factors = [find_unique_rows(key, factorisation.person_count)[1] for key in keys]
        self._slot_components = np.argsort([codes.max() for codes in factors], kind="stable")
        self.slots = [components[index] for index in self._slot_components]
        self.trait_order = np.concatenate(self.slots)
        self.pattern_persons, person_patterns = find_unique_rows(factors, len(factors[0]))
        self._frequency = np.bincount(person_patterns)
        self.first_factors = factors[self._slot_components[0]][self.pattern_persons]
        self.pattern_strata = factorisation.person_strata[self.pattern_persons]
        self._designs = [designs[index][self.pattern_persons] for index in self._slot_components]

    def count_rows(self, patterns: np.ndarray) -> np.ndarray:
        """Return the number of table rows that `patterns` need in each slot."""
        slots = range(len(self.slots))
        return np.array([len(self._compress_design(slot, patterns)[0]) for slot in slots])

    def build_block_data(self, blocks: list[Block]) -> StanData:
        """Return the patterns' data, in the order of `blocks`."""
        slots = range(len(self.slots))
        first_factors = [self._find_first_factors(block) for block in blocks]
        compressed = [
            [self._compress_design(slot, block.patterns if slot else distinct) for slot in slots]
            for block, (distinct, _) in zip(blocks, first_factors, strict=True)
        ]
        row_counts = np.array([[len(rows) for rows, _ in by_slot] for by_slot in compressed])
        offsets = np.cumsum([0, *(len(block.patterns) for block in blocks)])
        table_rows = np.zeros((*row_counts.shape, row_counts.max()), dtype=int)
        # Integers are faster to write as JSON and to parse.
        dtype = float if any((design.data % 1).any() for design in self._designs) else int
        design = np.zeros((len(slots), offsets[-1], row_counts.max()), dtype)
        for index, by_slot in enumerate(compressed):
            for slot, (rows, values) in enumerate(by_slot):
                table_rows[index, slot, : len(rows)] = rows
                design[slot, offsets[index] : offsets[index] + len(values), : len(rows)] = values
        return {
            "pattern_count": offsets[-1],
            "frequency": self._frequency[np.concatenate([block.patterns for block in blocks])],
            "person_block_count": len(blocks),
            "pattern_offset": offsets,
            "max_row_count": row_counts.max(),
            "row_count": row_counts,
            "table_row": table_rows + 1,
            "design": design,
            "first_factor_count": np.array([len(distinct) for distinct, _ in first_factors]),
            "first_factor_index": np.concatenate([indices for _, indices in first_factors]) + 1,
        }

    def _find_first_factors(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """Return the patterns whose first factors are computed, and each pattern's among them."""
        patterns = block.patterns
        unique_indices, indices = find_unique_rows([self.first_factors[patterns]], len(patterns))
        is_shorter = len(self.slots) == 2 and 2 * len(unique_indices) < len(patterns)
        if is_shorter or block.shares_first_factor:
            return patterns[unique_indices], indices
        return patterns, np.arange(len(patterns))

    def _build_design(
        self, component: int, table: np.ndarray, base: np.ndarray
    ) -> sparse.csr_array:
        """Return the persons' coefficients on the rows of one component that can differ by person.

        `table` is the component's log likelihood at `SCALE_POINTS`, as points by types.
        """
        factorisation = self.factorisation
        normalisers = self.normalisers
        is_own_cell = factorisation.cell_components == component
        trials = normalisers.trials @ sparse.diags_array(
            1.0 * (self._normaliser_components == component)
        )
        successes = normalisers.successes @ sparse.diags_array(1.0 * is_own_cell)
        odds = sparse.diags_array(trials.sum(axis=1), format="csc")[:, normalisers.odds_types]
        type_design = sparse.hstack([-trials, successes @ self.slopes.weights, odds], format="csr")

        # The program adds the successes' bases to the target, and not to a factor.
        log_factors = factorisation.type_counts @ (table - successes @ base).T
        maxima = log_factors.max(axis=1, keepdims=True)
        log_scales = sparse.csr_array(LOG_SCALE_UNIT * np.trunc(-maxima / LOG_SCALE_UNIT))
        covariates = [self.covariates] * len(factorisation.components[component])
        design = factorisation.type_counts @ type_design
        return sparse.hstack([design, *covariates, log_scales], format="csr")

    def _compress_design(self, slot: int, patterns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the table rows that patterns of one stratum need, and their coefficients."""
        slot_count = len(self.slots)
        normaliser_count = len(self.normaliser_totals)
        covariate_count = self.covariates.shape[1]
        total = self.pattern_strata[patterns[0]] * slot_count + self._slot_components[slot]
        values = self._designs[slot][patterns].toarray()
        ones_row = self._prior_offset + slot_count
        first_covariate = (
            self._covariate_offset + sum(map(len, self.slots[:slot])) * covariate_count
        )
        rows = np.concatenate(
            [
                np.arange(normaliser_count),
                np.arange(self._linear_offset, self._covariate_offset),
                ones_row + 1 + np.arange(len(self.normalisers.odds_types)),
                first_covariate + np.arange(len(self.slots[slot]) * covariate_count),
                [ones_row],
            ]
        )
        constant_rows = {self._prior_offset + slot: 1}
        # With few missing responses, it is shorter to subtract the total and add those back.
        normalisers = np.flatnonzero(self.normaliser_totals == total)
        trials = -values[:, normalisers]
        if (trials != 1).any(axis=0).sum() + 1 < trials.any(axis=0).sum():
            values[:, normalisers] += 1
            constant_rows[normaliser_count + total] = -1
        is_used = values.any(axis=0)
        constants = np.tile(list(constant_rows.values()), (len(patterns), 1))
        used_rows = np.append(rows[is_used], list(constant_rows))
        return used_rows, np.hstack([values[:, is_used], constants])
