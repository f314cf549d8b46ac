"""Assignment of a prior to each parameter: the user's most specific one, or else the preset's."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_value
from stanirt.formula.centring import CentredTerms
from stanirt.formula.model_frame import ModelFrame
from stanirt.formula.terms import GroupSpec, Term
from stanirt.formula.variables import VariableMap
from stanirt.priors.coefficients import CommonLevel, resolve_coefficient_priors
from stanirt.priors.defaults import build_default_sd_prior, compute_column_sizes
from stanirt.priors.distributions import (
    CORRELATION_DISTRIBUTIONS,
    POSITIVE_DISTRIBUTIONS,
    PROPER_POSITIVE_DISTRIBUTIONS,
    REAL_DISTRIBUTIONS,
    Prior,
)
from stanirt.priors.scaling import PriorScaling
from stanirt.priors.user_priors import UserPriors

# For each parameter that compares subpopulations, its key in ``priors`` and its default prior.
SUBPOPULATION_PRIORS = {
    "dif": ("dif", Prior("normal", (0, 1))),
    "sd_ratio": ("log_sd_ratio", Prior("normal", (0, 0.5))),
}
# The same for the content loadings, and for the mean logit of the guessing probabilities.
ITEM_PRIORS = {
    "content_loading": ("content_loading", Prior("normal", (0, 1))),
    "guessing": ("logit_guessing", Prior("normal", (-1.5, 1))),
}
# The prior of the SD of the log discriminations, and of the guessing probabilities' logits.
DEFAULT_POOLING_SD_PRIOR = Prior("normal", (0, 0.5))
UNIFORM_CORRELATION_PRIOR = Prior("lkj", (1,))


@dataclass(frozen=True, eq=False)
class Priors:
    """The priors of all the parameters of a model.

    Attributes
    ----------
    b
        The prior of each free population coefficient.
    centring
        The priors in `b` apply to ``coefficients + centring @ coefficients``.
    sd, cor
        By group name, the priors of each column's SD and of the correlation matrix. The log
        discriminations count as a group named "discrimination", and the logits of the guessing
        probabilities as one named "guessing".
    sigma
        The prior of the residual SD, if the family has one.
    common_levels
        The priors on the means of sets of coefficients.
    """

    b: tuple[Prior, ...]
    centring: sparse.csr_array
    sd: dict[str, tuple[Prior, ...]]
    cor: dict[str, Prior]
    sigma: Prior | None
    common_levels: tuple[CommonLevel, ...] = ()


def resolve_priors(
    user_priors: UserPriors,
    b_terms: CentredTerms,
    other_terms: Sequence[Term],
    groups: Sequence[GroupSpec],
    frame: ModelFrame,
    scaling: PriorScaling,
    effect_sets: Sequence[np.ndarray],
    *,
    has_sigma: bool,
    has_thresholds: bool,
) -> Priors:
    """Choose every prior, and reject unknown keys."""
    coefficient_priors, centring, common_levels = resolve_coefficient_priors(
        user_priors, b_terms, frame, scaling, effect_sets, has_thresholds
    )

    sd_priors: dict[str, tuple[Prior, ...]] = {}
    correlation_priors = {}
    for term in other_terms:
        if term.pooled_count:
            prior = user_priors.find_prior([f"sd_{term.parameter}"], PROPER_POSITIVE_DISTRIBUTIONS)
            sd_priors[term.parameter] = (prior or DEFAULT_POOLING_SD_PRIOR,)
            correlation_priors[term.parameter] = UNIFORM_CORRELATION_PRIOR
        if count := term.free_count - term.pooled_count:
            coefficient_priors += [_resolve_term_prior(user_priors, term)] * count
    centring.resize(len(coefficient_priors), len(coefficient_priors))

    for group in groups:
        sd_priors[group.name] = _resolve_sd_priors(user_priors, group, frame.variables, scaling)
        correlation_priors[group.name] = _resolve_correlation_prior(user_priors, group)

    sigma_prior = None
    if has_sigma:
        prior = user_priors.find_prior(["sigma"], POSITIVE_DISTRIBUTIONS)
        sigma_prior = prior or build_default_sd_prior(user_priors.preset, scaling)

    # These lookups make the class keys valid in every model, so that one dict of priors can be
    # used for several models, including those without groups or correlations.
    user_priors.find_sd_prior([""])
    user_priors.find_prior(["cor"], CORRELATION_DISTRIBUTIONS)
    user_priors.find_prior(["b"], REAL_DISTRIBUTIONS)
    user_priors.validate_keys()
    return Priors(
        tuple(coefficient_priors),
        centring,
        sd_priors,
        correlation_priors,
        sigma_prior,
        tuple(common_levels),
    )


def find_centred_priors(priors: Priors, basis: sparse.csr_array | None) -> np.ndarray:
    """Return a mask of the proper priors that apply to a centred, not a reported, coefficient."""
    to_reported = sparse.csr_array(priors.centring.shape)
    if basis is not None:
        to_reported = (basis - sparse.eye_array(basis.shape[0])).tocsr()
        to_reported.resize(priors.centring.shape)
    is_proper = np.array([prior.distribution != "flat" for prior in priors.b])
    return is_proper & (abs(priors.centring - to_reported).sum(axis=1) > 0)


def has_default_covariance_prior(user_priors: UserPriors, group: GroupSpec) -> bool:
    """Return whether all of the group's SDs and correlations have their default priors."""
    suffixes = ["", f"_{group.name}", *(f"_{group.name}[{column}]" for column in group.columns)]
    keys = [prefix + suffix for prefix in ("sd", "precision", "cor") for suffix in suffixes]
    return user_priors.preset == "default" and not any(key in user_priors for key in keys)


def _resolve_term_prior(user_priors: UserPriors, term: Term) -> Prior:
    """Return the normal prior of the coefficients of a term that is not part of ``b``."""
    key, default_prior = (SUBPOPULATION_PRIORS | ITEM_PRIORS)[term.parameter]
    prior = user_priors.find_prior([key], ("normal",)) or default_prior
    mean = prior.parameters[0]
    if term.parameter in SUBPOPULATION_PRIORS and term.basis is not None and mean != 0:
        raise StanirtError(
            "Without anchors, DIF sums to zero over the items, so the prior for "
            f"{format_value(key)} must have a mean of 0; got {prior}."
        )
    return prior


def _resolve_sd_priors(
    user_priors: UserPriors,
    group: GroupSpec,
    variables: VariableMap,
    scaling: PriorScaling,
) -> tuple[Prior, ...]:
    """Return the prior of the SD of each of a group's columns."""
    column_sizes = compute_column_sizes(group, variables)
    priors = []
    for column, column_size in zip(group.columns, column_sizes, strict=True):
        prior = user_priors.find_sd_prior([f"_{group.name}[{column}]", f"_{group.name}", ""])
        priors.append(prior or build_default_sd_prior(user_priors.preset, scaling, column_size))
    return tuple(priors)


def _resolve_correlation_prior(user_priors: UserPriors, group: GroupSpec) -> Prior:
    """Return the LKJ prior of a group's correlations. A flat prior is the same as lkj(1)."""
    if not group.has_correlations:
        return UNIFORM_CORRELATION_PRIOR
    prior = user_priors.find_prior([f"cor_{group.name}", "cor"], CORRELATION_DISTRIBUTIONS)
    if prior is None or prior.distribution == "flat":
        return UNIFORM_CORRELATION_PRIOR
    return prior
