"""Priors on differences between subpopulations that do not depend on the reference."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from stanirt.formula.terms import Term
from stanirt.formula.variables import VariableMap, get_factor
from stanirt.priors.resolution import SUBPOPULATION_PRIORS
from stanirt.priors.user_priors import UserPriors

ROUNDING_TOLERANCE = 1e-12


def correlate_contrasts(term: Term, variables: VariableMap, user_priors: UserPriors) -> Term:
    """Give the contrasts of a DIF or SD ratio term a default prior correlation of 1/2.

    Every pair of subpopulations then has the same prior for its difference. With independent
    contrasts, a pair without the reference would have twice the variance.

    The span of `term.basis` is preserved. Its sum-to-zero constraints differ between subpopulations
    that answered different items, so mixing the contrasts themselves would violate them.
    """
    prior_key, _ = SUBPOPULATION_PRIORS[term.parameter]
    contrast_count = len(get_factor(variables, term.factors[-1]).levels) - 1
    if contrast_count == 1 or prior_key in user_priors:
        return term
    identity = sparse.eye_array(len(term.columns) // contrast_count, format="csr")
    correlation = sparse.kron((np.eye(contrast_count) + 1) / 2, identity, format="csr")
    if term.basis is None:
        return replace(term, basis=_compute_cholesky_factor(correlation))
    # The basis is orthonormal, so this is the covariance of the contrasts' projection on its span.
    free_covariance = term.basis.T @ correlation @ term.basis
    return replace(term, basis=term.basis @ _compute_cholesky_factor(free_covariance))


def _compute_cholesky_factor(covariance: sparse.csr_array) -> sparse.csr_array:
    """Return a sparse lower triangular L for which ``L @ L.T`` is `covariance`."""
    # Rounding errors in the products of orthogonal columns would cause fill-in.
    covariance = covariance.multiply(abs(covariance) > ROUNDING_TOLERANCE)
    factors = splu(
        covariance.tocsc(), "NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True}
    )
    return sparse.csr_array(factors.L @ sparse.diags_array(np.sqrt(factors.U.diagonal())))
