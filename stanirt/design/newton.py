"""A Newton step on `location` and the main effects, by block elimination.

With J and Z the derivatives of the linear predictor in `location` and in the main effects, W the
negative Hessian of the log likelihood in the predictor, and P the main effects' prior precision::

    [ A   C'    ] [ location_step ]   [ location_gradient ]      A = J' W J + prior terms
    [ C   H + P ] [ main_step     ] = [ main_gradient     ]      C = Z' W J,  H = Z' W Z

``H + P = L L'`` has one small block per level. Eliminating the main effects therefore leaves one
dense system, in the Schur complement ``A - (L^-1 C)' (L^-1 C)``.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

type CholeskyFactor = tuple[np.ndarray, bool]
"""The result of `scipy.linalg.cho_factor`."""

# Above this density of the whitened coupling, a dense product is faster than a sparse one.
MAX_SPARSE_DENSITY = 0.03
# Relative increase of the Schur complement's diagonal, which offsets rounding error.
DIAGONAL_JITTER = 1e-12
# The fraction of the precision that a replaced coupling must leave in every direction.
MIN_RETAINED_PRECISION = 0.3


@dataclass(frozen=True)
class NewtonStep:
    """The solution of a `ReducedSystem`."""

    location: np.ndarray
    main_effects: np.ndarray
    precision_factor: CholeskyFactor  # of the Schur complement


class ReducedSystem:
    """The Newton system with the main effects eliminated.

    The constructor overwrites `precision`, which is A, with the Schur complement.
    """

    def __init__(
        self,
        precision: np.ndarray,
        coupling: sparse.csr_array,
        whitening: sparse.csr_array,
        term_count: int,
    ) -> None:
        self._whitening = whitening  # L^-1
        self._term_count = term_count
        self._set_coupling(coupling)
        precision -= self.explained_precision
        precision[np.diag_indices_from(precision)] *= 1 + DIAGONAL_JITTER
        self.precision = precision

    def replace_coupling(self, coupling: sparse.csr_array) -> None:
        """Replace C, and update the Schur complement so that it stays positive definite."""
        previous_explained = self.explained_precision
        self._set_coupling(coupling)
        reduction = self.explained_precision - previous_explained
        # Each generalised eigenvalue is the fraction of the precision lost in one direction.
        lost_fractions, eigenvectors = linalg.eigh(reduction, self.precision)
        retained_fractions = np.maximum(1 - lost_fractions, MIN_RETAINED_PRECISION)
        dual_basis = self.precision @ eigenvectors
        self.precision = (dual_basis * retained_fractions) @ dual_basis.T

    def solve(self, location_gradient: np.ndarray, main_gradient: np.ndarray) -> NewtonStep:
        """Solve for the step in `location`, then back-substitute for the main effects."""
        whitened_gradient = self._whitening @ main_gradient
        factor = linalg.cho_factor(self.precision, check_finite=False)
        reduced_rhs = location_gradient - self._whitened_coupling.T @ whitened_gradient
        location_step = linalg.cho_solve(factor, reduced_rhs, check_finite=False)
        whitened_step = whitened_gradient - self._whitened_coupling @ location_step
        return NewtonStep(location_step, self._whitening.T @ whitened_step, factor)

    def _set_coupling(self, coupling: sparse.csr_array) -> None:
        """Store C, ``L^-1 C``, and the precision ``C' (H + P)^-1 C`` that elimination removes."""
        is_dense = coupling.nnz * self._term_count > MAX_SPARSE_DENSITY * np.prod(coupling.shape)
        whitened = self._whitening @ (coupling.toarray() if is_dense else coupling)
        explained = whitened.T @ whitened
        self.coupling = coupling
        self._whitened_coupling = whitened
        self.explained_precision = explained if is_dense else explained.toarray()
