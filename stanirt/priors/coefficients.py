"""The prior of the population coefficients ``b``: the user's, or else the preset's.

Independent priors on K effects give their mean a prior SD proportional to ``1 / sqrt(K)``, which
biases the persons in the opposite direction. The default prior therefore puts one distribution on
the mean of each set of effects, its common level, and another on the deviations from that mean.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from stanirt.formula.centring import CentredTerms
from stanirt.formula.model_frame import ModelFrame
from stanirt.formula.terms import Term
from stanirt.priors.defaults import (
    COEFFICIENT_SD,
    COMMON_LEVEL_SD,
    build_brms_coefficient_priors,
    build_normal_prior,
    compute_default_moments,
)
from stanirt.priors.distributions import REAL_DISTRIBUTIONS, Prior
from stanirt.priors.scaling import PriorScaling
from stanirt.priors.user_priors import RESERVED_KEYS, UserPriors

MIN_SET_SIZE = 3  # the mean of fewer effects has a wide prior without a common level


@dataclass(frozen=True, eq=False)
class CommonLevel:
    """A normal prior on the mean of some coefficients.

    Their own priors are identical normal ones, and apply to their deviations from that mean.
    """

    columns: np.ndarray
    prior: Prior


def compute_level_correction(
    priors: Sequence[Prior], common_levels: Sequence[CommonLevel]
) -> tuple[np.ndarray, np.ndarray]:
    """Return what the common levels add to the precision matrix and precision-weighted mean.

    For n effects, the precision ``I / sd^2`` becomes ``(I - J / n) / sd^2 + J / (n level_sd)^2``,
    where J is a matrix of ones.
    """
    precision = np.zeros((len(priors), len(priors)))
    precision_mean = np.zeros(len(priors))
    for level in common_levels:
        size = len(level.columns)
        level_mean, level_sd = level.prior.parameters
        _, deviation_sd = priors[level.columns[0]].parameters
        block = np.ix_(level.columns, level.columns)
        precision[block] = (size * level_sd) ** -2 - deviation_sd**-2 / size
        precision_mean[level.columns] = level_mean / (size * level_sd**2)
    return precision, precision_mean


def resolve_coefficient_priors(
    user_priors: UserPriors,
    centred: CentredTerms,
    frame: ModelFrame,
    scaling: PriorScaling,
    effect_sets: Sequence[np.ndarray],
    has_thresholds: bool,
) -> tuple[list[Prior], sparse.csr_array, list[CommonLevel]]:
    """Return the prior of each column, the centring matrix of `Priors`, and the common levels.

    `effect_sets` lists the sets of columns that may share a common level.
    """
    explicit_priors = [
        user_priors.find_prior(_list_keys(term, column, user_priors.preset), REAL_DISTRIBUTIONS)
        for term in centred.terms
        for column in term.columns
    ]
    is_explicit = np.array([prior is not None for prior in explicit_priors])
    common_levels: list[CommonLevel] = []
    if user_priors.preset == "brms":
        default_priors, centring = build_brms_coefficient_priors(
            centred.terms, frame, scaling, has_thresholds
        )
    else:
        default_sets = [columns[~is_explicit[columns]] for columns in effect_sets]
        default_priors, common_levels = _build_default_priors(
            centred.terms, frame, scaling, default_sets
        )
        centring = sparse.csr_array(centred.basis.shape)

    # An explicit prior applies to the reported coefficient, which is a row of the basis.
    to_reported = centred.basis - sparse.eye_array(len(is_explicit))
    centring = _select_rows(to_reported, is_explicit) + _select_rows(centring, ~is_explicit)
    centring.eliminate_zeros()
    priors = [
        explicit or default
        for explicit, default in zip(explicit_priors, default_priors, strict=True)
    ]
    return priors, centring, common_levels


def _build_default_priors(
    terms: Sequence[Term],
    frame: ModelFrame,
    scaling: PriorScaling,
    effect_sets: Sequence[np.ndarray],
) -> tuple[list[Prior], list[CommonLevel]]:
    means, units = compute_default_moments(terms, frame.variables, scaling)
    common_levels = []
    for columns in effect_sets:
        if len(columns) >= MIN_SET_SIZE and not np.ptp(means[columns]):
            prior = build_normal_prior(means[columns[0]], COMMON_LEVEL_SD * units[columns[0]])
            common_levels.append(CommonLevel(columns, prior))
            means[columns] = 0
    priors = list(map(build_normal_prior, means, COEFFICIENT_SD * units, strict=True))
    return priors, common_levels


def _select_rows(matrix: sparse.csr_array, is_selected: np.ndarray) -> sparse.csr_array:
    """Set the other rows to zero."""
    return (sparse.diags_array(is_selected.astype(float)) @ matrix).tocsr()


def has_explicit_prior(user_priors: UserPriors, terms: Sequence[Term]) -> bool:
    """Return whether the user gave a prior for any column of `terms`."""
    return any(
        key in user_priors
        for term in terms
        for column in term.columns
        for key in _list_keys(term, column, user_priors.preset)
    )


def _list_keys(term: Term, column: str, preset: str) -> list[str]:
    """List the keys that can set a column's prior, in order of decreasing specificity."""
    bare_keys = [name for name in (column, term.label) if name not in RESERVED_KEYS]
    keys = [f"b[{column}]", *bare_keys[:1], f"b[{term.label}]", *bare_keys[1:]]
    # In brms, the class "b" excludes the intercept.
    if preset != "brms" or term.variables:
        keys.append("b")
    return keys
