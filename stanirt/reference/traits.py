"""The context and data of ``stan/reference/traits.stan``."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from stanirt.formula.model_frame import ModelFrame
from stanirt.formula.terms import get_column_traits
from stanirt.kernels.program import StanData
from stanirt.posterior.posterior import find_discrimination_traits
from stanirt.posterior.reporting import compute_subpopulation_shares
from stanirt.priors.distributions import Prior
from stanirt.reference.arrays import build_matrix, drop_axes, find_row_columns, to_dense, to_indices
from stanirt.reference.groups import Group
from stanirt.reference.persons import build_person_matrix
from stanirt.reference.priors import PriorStatement, build_shared_prior
from stanirt.spec.model_spec import ModelSpec
from stanirt.spec.parameters import list_parameters


@dataclass(frozen=True)
class SdRatios:
    """The subpopulations' SDs relative to the reference's. `parameter` has the prior."""

    parameter: str
    priors: list[PriorStatement]
    has_basis: bool
    are_centred: bool


@dataclass(frozen=True)
class Discriminations:
    """The discriminations. The rows index `variable`, which ends in a 1 if some have none."""

    variable: str
    cover_all_traits: bool
    sd_priors: list[PriorStatement]


@dataclass(frozen=True)
class Traits:
    """The parts of the persons' traits.

    Attributes
    ----------
    variable
        The whole trait: ``theta``, or the persons' own effects if it has no other part.
    unit
        The variable with the logits per unit of each trait.
    rescales_slopes
        Whether the slopes' priors are in units of the pooled SD, and not of the reference's.
    """

    group: Group
    variable: str
    unit: str
    has_predictors: bool
    rescales_slopes: bool
    sd_ratios: SdRatios | None
    discriminations: Discriminations | None


def build_traits(
    spec: ModelSpec, frame: ModelFrame, groups: Sequence[Group], data: StanData
) -> Traits | None:
    """Return the context, or None if the traits are plain effects. Add its variables to `data`."""
    mean_terms = [term for term in spec.get_terms("b") if term.role == "trait_mean"]
    if not mean_terms and not spec.has_trait_multipliers:
        return None
    group = next(group for group in groups if group.source is spec.person_group)
    if mean_terms:
        column_traits = get_column_traits(mean_terms)
        data["predictor_count"] = len(column_traits)
        data["X_person"] = build_person_matrix(spec, mean_terms)
        if group.size:
            data["predictor_trait"] = to_indices(column_traits)
    sd_ratios = _build_sd_ratios(spec, group, data)
    discriminations = _build_discriminations(spec, frame, group, data)
    has_other_parts = mean_terms or sd_ratios or any(other.is_in_trait for other in groups)
    has_logit_traits = discriminations and not discriminations.cover_all_traits
    return Traits(
        group=group,
        variable="theta" if has_other_parts else group.effects,
        unit="trait_unit" if has_logit_traits else "trait_scale",
        has_predictors=bool(mean_terms),
        rescales_slopes=bool(discriminations and sd_ratios and sd_ratios.are_centred),
        sd_ratios=sd_ratios,
        discriminations=discriminations,
    )


def get_shared_prior(spec: ModelSpec, parameter_name: str) -> Prior:
    """Return the prior of a parameter whose free values all have the same one."""
    parameters = list_parameters(spec)
    return next(parameter for parameter in parameters if parameter.name == parameter_name).priors[0]


def find_discrimination_indices(spec: ModelSpec, frame: ModelFrame) -> np.ndarray:
    """Return each row's 1-based discrimination, or their count plus 1 for a row without one."""
    return find_row_columns(build_matrix(spec.get_terms("discrimination"), frame))


def _build_sd_ratios(spec: ModelSpec, group: Group, data: StanData) -> SdRatios | None:
    terms = spec.get_terms("sd_ratio")
    if not terms:
        return None
    column_traits = get_column_traits(terms)
    data["sd_ratio_count"] = len(column_traits)
    uncentred_terms = [replace(term.uncentred or term, traits=term.traits) for term in terms]
    data["X_sd_ratio"] = build_person_matrix(spec, uncentred_terms)
    if group.size:
        data["sd_ratio_trait"] = to_indices(column_traits)
    shares = compute_subpopulation_shares(spec)
    if shares is not None:
        data["share"] = drop_axes(shares, not group.size, False)
    has_basis = terms[0].basis is not None
    if has_basis:
        data["sd_ratio_basis"] = to_dense(sparse.block_diag([term.basis for term in terms]))
    return SdRatios(
        parameter="log_sd_ratio_free" if has_basis else "log_sd_ratio",
        priors=build_shared_prior("log_sd_ratio", get_shared_prior(spec, "sd_ratio"), data),
        has_basis=has_basis,
        are_centred=shares is not None,
    )


def _build_discriminations(
    spec: ModelSpec, frame: ModelFrame, group: Group, data: StanData
) -> Discriminations | None:
    if not spec.unit_traits:
        return None
    (term,) = spec.get_terms("discrimination")
    data["discrimination_count"] = len(term.columns)
    data["discrimination_rank"] = term.free_count
    data["cell"] = find_discrimination_indices(spec, frame)
    data["discrimination_basis"] = to_dense(term.basis)
    if group.size:
        data["discrimination_trait"] = to_indices(find_discrimination_traits(spec))
    has_discriminations = np.isin(range(len(group.source.columns)), spec.unit_traits)
    cover_all_traits = bool(has_discriminations.all())
    if cover_all_traits:
        # A row without a discrimination then loads on no trait, so any valid index serves.
        data["cell"] = np.minimum(data["cell"], len(term.columns))
    else:
        data["has_discriminations"] = has_discriminations.astype(float)
    (sd_prior,) = spec.priors.sd[term.parameter]
    return Discriminations(
        variable="discrimination" if cover_all_traits else "discrimination_or_1",
        cover_all_traits=cover_all_traits,
        sd_priors=build_shared_prior("sd_discrimination", sd_prior, data),
    )
