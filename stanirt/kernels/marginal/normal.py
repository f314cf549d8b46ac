"""The data of ``stan/marginal/normal.stan``, and the decoding of its output."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import linalg, sparse

from stanirt.design.covariance import standardise_covariances
from stanirt.design.design import GroupLayout, build_design, build_group_layout
from stanirt.design.preconditioner import LocationTransform, build_location_transform
from stanirt.design.variational import fit_approximation
from stanirt.formula.terms import GroupSpec, build_free_matrix
from stanirt.formula.variables import Factor
from stanirt.kernels.decoding import decode_covariances, decode_group_effects
from stanirt.kernels.marginal.hierarchy import (
    build_gram_data,
    build_hierarchy_data,
    split_hierarchy,
)
from stanirt.kernels.program import Draws, Program, StanData, StanOutput
from stanirt.kernels.stan_data import (
    build_location_data,
    build_prior_data,
    build_sparse_data,
    encode_prior,
)
from stanirt.priors.coefficients import compute_level_correction
from stanirt.spec.model_spec import ModelSpec

# The cost of the variational fit is cubic in the number of effects of the hierarchy's outer groups.
MAX_OUTER_EFFECT_COUNT = 500
MAX_DENSE_METRIC_SIZE = 30


@dataclass(frozen=True)
class NormalPreconditioner:
    """The standardisation of the parameters that the program samples, apart from ``b``."""

    covariance_centre: np.ndarray
    covariance_sqrt: np.ndarray
    sigma: np.ndarray  # the estimates of the residual SDs
    locations: LocationTransform  # of the crossed groups' effects


def build_normal_program(spec: ModelSpec, check_deadline: Callable[[], object]) -> Program:
    """Return the program that integrates out the nested groups of a model with normal errors."""
    frame = spec.frame
    hierarchy, crossed_groups = split_hierarchy(spec)
    crossed_layouts = [build_group_layout(spec, group) for group in crossed_groups]
    nested_layouts = [build_group_layout(spec, group) for group in hierarchy]

    model_matrix = build_free_matrix(spec.population, frame.variables, len(frame))
    response = spec.family.transform_response(frame.outcome) - frame.get_offset(spec.offset)
    coefficients = _solve_least_squares(model_matrix, response)
    residuals = response - model_matrix @ coefficients
    residual_column = sparse.csr_array(residuals[:, None])
    population_matrix = sparse.hstack([model_matrix, residual_column], format="csr")

    preconditioner = _fit_preconditioner(spec, hierarchy, crossed_groups, check_deadline)
    sigma_row_counts = np.bincount(spec.get_sigma_indices(frame))
    data = build_prior_data(
        spec.priors,
        [*crossed_layouts, *nested_layouts],
        preconditioner.covariance_centre,
        preconditioner.covariance_sqrt,
    )
    data |= _build_coefficient_data(spec, coefficients)
    data |= _build_sigma_data(spec, sigma_row_counts, preconditioner.sigma)
    data |= build_hierarchy_data(spec, hierarchy)
    data |= build_gram_data(spec, hierarchy, population_matrix, bool(crossed_groups))
    data |= build_location_data(crossed_layouts, preconditioner.locations)
    data |= _build_crossed_data(spec, crossed_groups)

    parameter_count = (
        len(coefficients)
        + len(sigma_row_counts)
        + len(preconditioner.covariance_centre)
        + len(preconditioner.locations.centre)
    )
    return Program(
        name="normal",
        data=data,
        decode=partial(_decode_output, crossed_layouts, nested_layouts),
        parameter_count=parameter_count,
        is_regular=False,
        metric="dense_e" if parameter_count <= MAX_DENSE_METRIC_SIZE else "diag_e",
        significant_digits=10,
    )


def _solve_least_squares(model_matrix: sparse.csr_array, response: np.ndarray) -> np.ndarray:
    """Solve the normal equations, with the columns scaled to unit norm for conditioning."""
    gram = (model_matrix.T @ model_matrix).toarray()
    squared_norms = np.where(gram.diagonal() > 0, gram.diagonal(), 1)
    inverse_norms = 1 / np.sqrt(squared_norms)
    scaled_gram = gram * np.outer(inverse_norms, inverse_norms)
    scaled_rhs = inverse_norms * (model_matrix.T @ response)
    return inverse_norms * linalg.lstsq(scaled_gram, scaled_rhs)[0]


def _fit_preconditioner(
    spec: ModelSpec,
    hierarchy: Sequence[GroupSpec],
    crossed_groups: Sequence[GroupSpec],
    check_deadline: Callable[[], object],
) -> NormalPreconditioner:
    """Derive the standardisation from a variational fit whose main group is the innermost."""
    sample_spec = spec if crossed_groups else _subsample_levels(spec, hierarchy)
    design = build_design(sample_spec, [*crossed_groups, *reversed(hierarchy)])
    approximation = fit_approximation(design, check_deadline)
    assert approximation.sigma is not None
    crossed_count = len(crossed_groups)
    crossed_covariances = approximation.covariances[:crossed_count]
    nested_covariances = approximation.covariances[crossed_count:][::-1]

    # The crossed effects follow the coefficients. Marginalise over all the other locations.
    crossed_effect_count = sum(map(spec.count_effects, crossed_groups))
    effect_indices = len(design.priors) + np.arange(crossed_effect_count)
    location_covariance = np.linalg.inv(approximation.precision)
    marginal_precision = np.linalg.inv(location_covariance[np.ix_(effect_indices, effect_indices)])
    groups = list(zip(design.other_layouts[:crossed_count], crossed_covariances, strict=True))
    locations = build_location_transform(
        approximation.location[effect_indices], marginal_precision, groups, len(design.frame)
    )

    covariance_centre, covariance_sqrt = standardise_covariances(
        [*crossed_covariances, *nested_covariances]
    )
    return NormalPreconditioner(covariance_centre, covariance_sqrt, approximation.sigma, locations)


def _subsample_levels(spec: ModelSpec, hierarchy: Sequence[GroupSpec]) -> ModelSpec:
    """Keep a systematic sample of the second group's levels, if the outer groups are too large."""
    outer_effect_count = sum(map(spec.count_effects, hierarchy[1:]))
    stride = math.ceil(outer_effect_count / MAX_OUTER_EFFECT_COUNT)
    if stride <= 1:
        return spec
    second_level_indices = spec.frame.variables[hierarchy[1].variable_key].key
    frame = spec.frame.take(second_level_indices % stride == 0)
    for group in hierarchy:
        levels, codes = np.unique(frame.variables[group.variable_key].key, return_inverse=True)
        frame.variables[group.variable_key] = Factor(tuple(levels.tolist()), codes)
    return replace(spec, frame=frame)


def _build_coefficient_data(spec: ModelSpec, least_squares: np.ndarray) -> StanData:
    """Return a Gaussian approximation to the prior of ``b - least_squares``."""
    priors = spec.priors
    _, prior_means, prior_scales = np.transpose([prior.student_t_parameters for prior in priors.b])
    # The priors apply to ``transform @ b``.
    transform = priors.centring.toarray() + np.eye(len(least_squares))
    weighted_transform = transform.T / prior_scales
    level_precision, level_precision_mean = compute_level_correction(priors.b, priors.common_levels)
    level_gradient = level_precision_mean - level_precision @ least_squares
    weighted_means = (prior_means - transform @ least_squares) / prior_scales**2
    return {
        "b_least_squares": least_squares,
        "b_precision": weighted_transform @ weighted_transform.T + level_precision,
        "b_precision_mean": transform.T @ weighted_means + level_gradient,
    }


def _build_sigma_data(spec: ModelSpec, row_counts: np.ndarray, estimates: np.ndarray) -> StanData:
    assert spec.priors.sigma is not None
    distribution, arguments = encode_prior(spec.priors.sigma)
    # A subsample can lack the last residual SDs, which then start from the mean of the others.
    imputed = np.full(len(row_counts) - len(estimates), estimates.mean())
    return {
        "sigma_count": len(row_counts),
        "sigma_row_counts": row_counts,
        "sigma_distribution": distribution,
        "sigma_prior": arguments,
        "sigma_centre": np.log(np.append(estimates, imputed)),
        "sigma_scale": 1 / np.sqrt(2 * row_counts),  # the standard error of a log SD
    }


def _build_crossed_data(spec: ModelSpec, crossed_groups: Sequence[GroupSpec]) -> StanData:
    """Return the data for each row, which Stan needs only if there are crossed groups."""
    frame = spec.frame
    row_count = len(frame) if crossed_groups else 0
    terms = [term for group in crossed_groups for term in group.expand_terms(frame.variables)]
    sigma_indices = spec.get_sigma_indices(frame)[:row_count]
    return {
        "row_count": row_count,
        "sigma_of_row": sigma_indices.astype(int) + 1,
        **build_sparse_data("crossed", build_free_matrix(terms, frame.variables, row_count)),
    }


def _decode_output(
    crossed_layouts: Sequence[GroupLayout],
    nested_layouts: Sequence[GroupLayout],
    output: StanOutput,
) -> Draws:
    draws = Draws(output["b"], sigma=output["sigma"])
    decode_covariances(output, [*crossed_layouts, *nested_layouts], draws)
    # Stan omits empty variables from its output.
    if crossed_layouts:
        decode_group_effects(output["location"], crossed_layouts, draws)
    if nested_layouts:
        decode_group_effects(output["nested_effects"], nested_layouts, draws)
    return draws
