"""The summands of the predictor in matrix form: the person term's, then each cross-loading's."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from stanirt.core.numerics import scale_rows
from stanirt.design.design import Design
from stanirt.formula.terms import ROLES, Role
from stanirt.formula.variables import VariableMap
from stanirt.spec.linear_predictor import LinearPredictor


@dataclass(frozen=True)
class SummandValues:
    """A summand at given parameters. The Jacobians are rows by locations."""

    eta: np.ndarray
    multiplier: np.ndarray  # the derivative of `eta` in the row's main effect
    jacobian: sparse.csr_array
    multiplier_jacobian: sparse.csr_array | None


@dataclass(frozen=True, eq=False)
class Summand:
    """The variables of some rows as one summand sees them, and its roles and fixed weights."""

    design: Design
    variables: VariableMap
    roles: tuple[Role, ...]
    weights: np.ndarray

    @cached_property
    def matrices(self) -> dict[Role, sparse.csr_array]:
        """The design matrix of each role, as rows by locations."""
        return {role: self.build_matrix(role) for role in self.roles}

    @cached_property
    def main_matrix(self) -> sparse.csr_array:
        """The main group's design matrix, without the weights."""
        return self.design.build_main_matrix(self.variables, len(self.weights))

    @cached_property
    def log_multiplier_matrix(self) -> sparse.csr_array:
        """The design matrix of the part of the multiplier that is on the log scale."""
        return self.build_matrix("discrimination", "sd_ratio")

    def build_matrix(self, *roles: Role) -> sparse.csr_array:
        """Return the design matrix of those of `roles` that apply to this summand."""
        term_mask = [term.role in roles and term.role in self.roles for term in self.design.terms]
        return self.design.build_partial_matrix(term_mask, self.variables, len(self.weights))

    def build_predictor(self, location: np.ndarray) -> LinearPredictor:
        """Return the components at `location`."""
        coefficients = dict.fromkeys(self.roles, location)
        predictor = LinearPredictor.from_matrices(self.matrices, coefficients)
        return predictor if self.roles == ("base",) else predictor.apply_weights(self.weights)

    def evaluate(self, location: np.ndarray, main_effects: np.ndarray) -> SummandValues:
        """Return the summand and its derivatives."""
        deviation = self.main_matrix @ main_effects
        predictor = self.build_predictor(location)
        eta = predictor.compute_eta(deviation)
        multiplier = predictor.compute_multiplier()
        jacobian = self.matrices.get("base", sparse.csr_array((len(eta), len(location))))
        if multiplier is None:
            return SummandValues(eta, self.weights, jacobian, None)
        for role, gradient in predictor.compute_gradients(deviation).items():
            if role in self.roles:
                jacobian = jacobian + scale_rows(self.matrices[role], gradient)
        multiplier_jacobian = scale_rows(self.log_multiplier_matrix, multiplier)
        if "loading" in self.roles:
            assert predictor.sd_ratio is not None
            slope_jacobian = scale_rows(self.matrices["loading"], self.weights)
            jacobian += scale_rows(slope_jacobian, predictor.compute_trait(deviation))
            multiplier_jacobian += scale_rows(slope_jacobian, predictor.sd_ratio)
        return SummandValues(eta, multiplier, jacobian, multiplier_jacobian)


def list_summands(design: Design, variables: VariableMap, row_count: int) -> list[Summand]:
    """Return the summands of the rows that have `variables`."""
    roles: tuple[Role, ...] = ROLES if design.has_trait_multipliers else ("base",)
    summands = [Summand(design, variables, roles, np.ones(row_count))]
    for loading in design.cross_loadings:
        weights = loading.get_weights(variables)
        summands.append(
            Summand(design, loading.substitute_trait(variables), loading.roles, weights)
        )
    return summands
