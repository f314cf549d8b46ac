"""The design matrices that give the cells' predictors and the persons' means from `location`."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from stanirt.design.design import Design
from stanirt.design.factorisation import Factorisation
from stanirt.design.summands import list_summands
from stanirt.formula.terms import ROLES, Role
from stanirt.formula.variables import VariableMap
from stanirt.spec.linear_predictor import LinearPredictor


@dataclass(frozen=True, eq=False)
class TraitPredictor:
    """The matrices of the grid programs, with `location` on their columns."""

    factorisation: Factorisation
    # For each summand, the cells' matrices for the average person of their stratum.
    summand_matrices: list[dict[Role, sparse.csr_array]]
    # For each stratum, its persons by covariates, centred.
    covariates: list[np.ndarray]
    # For each trait, the covariates' coefficients in its mean, and the log SD ratio of the stratum.
    shifts: list[sparse.csr_array]
    shift_ratios: list[sparse.csr_array]

    @classmethod
    def from_design(cls, design: Design, factorisation: Factorisation) -> TraitPredictor:
        cell_count = len(factorisation.cell_rows)
        trait_count = factorisation.trait_count
        cell_variables = factorisation.build_cell_variables()
        summands = list_summands(design, cell_variables, cell_count)
        summand_matrices = [
            {role: summand.build_matrix(role) for role in dict.fromkeys([*ROLES, *summand.roles])}
            for summand in summands
        ]
        covariates = []
        offsets = []
        shifts = []
        ratios = []
        for stratum, reference in enumerate(factorisation.stratum_persons):
            persons = np.flatnonzero(factorisation.person_strata == stratum)
            values, shift = _find_covariates(design, factorisation, persons, reference)
            averages = values.mean(axis=0)
            covariates.append(values - averages)
            shifts.append(shift)
            offsets += [sparse.csr_array(averages[None]) @ matrix for matrix in shift]
            variables = factorisation.build_trait_variables(np.array([reference]))
            ratio = _build_matrix(design, ("sd_ratio",), variables, trait_count)
            ratios.append([ratio[np.full(len(averages), trait)] for trait in range(trait_count)])
        average_offsets = sparse.vstack(offsets, format="csr")
        for matrices, traits in zip(summand_matrices, factorisation.summand_traits, strict=True):
            matrices["trait_mean"] += average_offsets[
                factorisation.cell_strata * trait_count + traits
            ]
        return cls(factorisation, summand_matrices, covariates, _stack(shifts), _stack(ratios))

    def evaluate_cells(
        self, location: np.ndarray, sds: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each cell's base, and its slopes in the standardised traits as cells by traits."""
        factorisation = self.factorisation
        cells = np.arange(len(factorisation.cell_rows))
        base = factorisation.cell_offsets.astype(float)
        slopes = np.zeros((len(cells), len(sds)))
        for index, matrices in enumerate(self.summand_matrices):
            predictor = LinearPredictor.from_matrices(matrices, dict.fromkeys(matrices, location))
            predictor = predictor.apply_weights(factorisation.summand_weights[index])
            base += predictor.compute_eta()
            multiplier = predictor.compute_multiplier()
            assert multiplier is not None
            slopes[cells, factorisation.summand_traits[index]] += multiplier
        return base, slopes * sds

    def select_rows(self, role: Role, summands: np.ndarray, cells: np.ndarray) -> sparse.csr_array:
        """Return the design matrix of `role` at each pair of a summand and a cell."""
        shape = self.summand_matrices[0]["base"].shape
        blocks = [matrices.get(role, sparse.csr_array(shape)) for matrices in self.summand_matrices]
        return sparse.vstack(blocks, format="csr")[summands * shape[0] + cells]

    def compute_means(self, location: np.ndarray, sds: np.ndarray) -> np.ndarray:
        """Return the means of the standardised traits, as traits by persons."""
        shifts = np.array([matrix @ location for matrix in self.shifts])
        ratios = np.exp([matrix @ location for matrix in self.shift_ratios])
        return shifts / (ratios * sds[:, None]) @ self.build_covariate_matrix().T

    def build_covariate_matrix(self) -> sparse.csr_array:
        """Return all persons by the covariates of all strata."""
        by_stratum = sparse.block_diag([*map(sparse.csr_array, self.covariates)], format="csr")
        order = np.argsort(self.factorisation.person_strata, kind="stable")
        return by_stratum[np.argsort(order)]


def _build_matrix(
    design: Design, roles: tuple[Role, ...], variables: VariableMap, row_count: int
) -> sparse.csr_array:
    term_mask = [term.role in roles for term in design.terms]
    return design.build_partial_matrix(term_mask, variables, row_count)


def _stack(matrices: list[list[sparse.csr_array]]) -> list[sparse.csr_array]:
    """Concatenate the strata's matrices for each trait."""
    return [sparse.vstack(by_stratum, format="csr") for by_stratum in zip(*matrices, strict=True)]


def _find_covariates(
    design: Design, factorisation: Factorisation, persons: np.ndarray, reference: int
) -> tuple[np.ndarray, list[sparse.csr_array]]:
    """Return how `persons` differ from `reference`, as distinct columns that the traits share.

    Also return each trait's map from `location` to the coefficients of those columns.
    """
    trait_count = factorisation.trait_count
    row_count = len(persons) + 1
    variables = factorisation.build_trait_variables(np.append(persons, reference))
    matrix = _build_matrix(design, ("base", "trait_mean"), variables, trait_count * row_count)
    index_by_column: dict[bytes, int] = {}
    entries = []
    for trait in range(trait_count):
        trait_matrix = matrix[trait * row_count : (trait + 1) * row_count]
        locations = np.unique(trait_matrix.indices)
        values = trait_matrix[:, locations].toarray()
        for location, column in zip(locations, (values[:-1] - values[-1]).T, strict=True):
            if column.any():
                index = index_by_column.setdefault(column.tobytes(), len(index_by_column))
                entries.append((trait, index, location))
    covariates = np.array([np.frombuffer(column) for column in index_by_column])
    shifts = np.zeros((trait_count, len(covariates), design.location_count))
    shifts[*np.array(entries, dtype=int).reshape(-1, 3).T] = 1
    return covariates.reshape(-1, len(persons)).T, list(map(sparse.csr_array, shifts))
