"""The steps that complete and validate every `ModelSpec`."""

from collections.abc import Callable, Sequence

import numpy as np

from stanirt.core.errors import StanirtError
from stanirt.data.regression_data import RegressionData
from stanirt.data.response_data import ResponseData
from stanirt.families.base import Family
from stanirt.formula.centring import CentredTerms, TermCentring
from stanirt.formula.expressions import ScalingConstants
from stanirt.formula.model_frame import ModelFrame, build_merged_matrix
from stanirt.formula.parser import Formula
from stanirt.formula.terms import GroupSpec, Term, get_column_labels
from stanirt.priors.resolution import has_default_covariance_prior, resolve_priors
from stanirt.priors.user_priors import UserPriors
from stanirt.spec.cross_loading import CrossLoading
from stanirt.spec.effect_sets import list_effect_sets
from stanirt.spec.identification import (
    find_collinear_columns,
    validate_full_rank,
    validate_person_effects,
)
from stanirt.spec.model_spec import ModelSpec
from stanirt.spec.parameters import validate_unique_names
from stanirt.spec.propriety import validate_flat_priors


def build_spec(
    family: Family,
    formula: Formula,
    b_terms: CentredTerms,
    groups: Sequence[GroupSpec],
    frame: ModelFrame,
    data: ResponseData | RegressionData,
    user_priors: UserPriors,
    constants: ScalingConstants,
    *,
    other_terms: Sequence[Term] = (),
    build_complete_frame: Callable[[], ModelFrame] | None = None,
    unit_traits: tuple[int, ...] = (),
    cross_loadings: tuple[CrossLoading, ...] = (),
) -> ModelSpec:
    """Assign the priors, and reject a model that is not identified.

    `other_terms` are the population terms of parameters other than ``b``.
    `build_complete_frame` returns every row that the design could have produced. Terms that are
    collinear only because no response reached some node are identified by their priors.
    """
    terms = b_terms.terms
    if not terms:
        raise StanirtError("The formula has no population term. Add one, such as 1.")
    matrix, _ = build_merged_matrix(terms, frame)
    if find_collinear_columns(matrix):
        if build_complete_frame:
            matrix, _ = build_merged_matrix(terms, build_complete_frame())
        validate_full_rank(matrix, get_column_labels(terms))

    if isinstance(data, ResponseData):
        validate_person_effects(data, frame.variables, constants, [*terms, *other_terms])

    scaling = family.compute_prior_scaling(frame, frame.get_offset(formula.offset))
    effect_sets = list_model_effect_sets(family, terms, frame, data)
    priors = resolve_priors(
        user_priors,
        b_terms,
        other_terms,
        groups,
        frame,
        scaling,
        effect_sets,
        has_sigma=family.is_normal,
        has_thresholds=family.is_ordinal,
    )
    spec = ModelSpec(
        family=family,
        formula=formula.text,
        population=(*terms, *other_terms),
        groups=tuple(groups),
        priors=priors,
        constants=constants,
        frame=frame,
        data=data,
        unit_traits=unit_traits,
        offset=formula.offset,
        coefficient_basis=b_terms.basis if b_terms.changes_coefficients else None,
        cross_loadings=cross_loadings,
    )
    validate_unique_names(spec)
    validate_flat_priors(spec)
    return spec


def centre_groups(
    groups: Sequence[GroupSpec], centring: TermCentring, user_priors: UserPriors
) -> list[GroupSpec]:
    """Centre the varying slopes' covariates, unless a prior is set on the uncentred effects."""
    return [
        centring.centre_group(group) if has_default_covariance_prior(user_priors, group) else group
        for group in groups
    ]


def list_model_effect_sets(
    family: Family, terms: Sequence[Term], frame: ModelFrame, data: ResponseData | RegressionData
) -> list[np.ndarray]:
    """Return the sets of columns of `terms` that share a common level under the default prior."""
    if isinstance(data, RegressionData):
        # Unpooled students must be independent in the prior too.
        return [] if data.pooling == "none" else list_effect_sets(terms, frame.variables, None)
    # Under an order constraint, a level per step would have a prior that depends on the number of
    # items, since each item's constraint pushes the levels apart. All thresholds share one level.
    nodes = None if family.has_ordered_thresholds else frame.variables["node"].key
    return list_effect_sets(terms, frame.variables, nodes)
