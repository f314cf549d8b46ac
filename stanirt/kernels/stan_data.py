"""The data of the templates in ``stan/blocks/``, which several programs include."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from stanirt.core.batched_linalg import pack_lower_triangle
from stanirt.design.design import GroupLayout
from stanirt.design.preconditioner import LocationTransform
from stanirt.kernels.program import StanData
from stanirt.priors.distributions import PRIOR_PARAMETERS, Prior
from stanirt.priors.resolution import Priors

PRIOR_VECTOR_SIZE = 3  # of the `arguments` of prior_lpdf in stan/functions/priors.stan
# Stan's vectorised distributions for coefficients, and the priors that each one evaluates.
COEFFICIENT_DISTRIBUTIONS = {
    "normal": ("normal",),
    "student_t": ("student_t", "cauchy"),
    "logistic": ("logistic",),
}


def build_sparse_data(name: str, matrix: sparse.csr_array) -> StanData:
    """Return the variables that ``stan/sparse.jinja`` declares for the matrix `name`.

    An explicit zero pads the number of entries to be even. Stan's arena allocator loses its
    alignment if a new block starts with an odd number of integers, and Eigen then stops
    vectorising.
    """
    padding = matrix.nnz % 2
    entry_count = matrix.nnz + padding
    return {
        f"{name}_entry_count": entry_count,
        f"{name}_value": np.pad(matrix.data, (0, padding)),
        f"{name}_column": np.pad(matrix.indices, (0, padding)) + 1,
        f"{name}_row_start": np.concatenate([matrix.indptr[:-1], [entry_count]]) + 1,
    }


def encode_prior(prior: Prior) -> tuple[int, np.ndarray]:
    """Return the `distribution` and `arguments` of Stan's ``prior_lpdf``."""
    arguments = np.zeros(PRIOR_VECTOR_SIZE)
    arguments[: len(prior.parameters)] = prior.parameters
    return list(PRIOR_PARAMETERS).index(prior.distribution), arguments


def build_prior_data(
    priors: Priors,
    layouts: Sequence[GroupLayout],
    covariance_centre: np.ndarray,
    covariance_sqrt: np.ndarray,
) -> StanData:
    """Return the data of ``stan/blocks/prior_data.stan``."""
    return {
        "coefficient_count": len(priors.b),
        **build_sparse_data("centring", priors.centring),
        **_build_common_level_data(priors),
        **_build_coefficient_prior_data(priors.b),
        **_build_covariance_prior_data(layouts),
        "covariance_parameter_count": len(covariance_centre),
        "covariance_centre": covariance_centre,
        "covariance_sqrt": covariance_sqrt,
    }


def _build_common_level_data(priors: Priors) -> StanData:
    levels = priors.common_levels
    membership = np.zeros((len(levels), len(priors.b)))
    for index, level in enumerate(levels):
        membership[index, level.columns] = 1
    average = membership / membership.sum(axis=1, keepdims=True)
    return {
        "common_level_count": len(levels),
        "common_level_prior": np.reshape([level.prior.parameters for level in levels], (-1, 2)).T,
        **build_sparse_data("set_average", sparse.csr_array(average)),
        **build_sparse_data("set_membership", sparse.csr_array(membership.T)),
    }


def _build_coefficient_prior_data(priors: Sequence[Prior]) -> StanData:
    data: StanData = {}
    for name, distributions in COEFFICIENT_DISTRIBUTIONS.items():
        indices = [i for i, prior in enumerate(priors) if prior.distribution in distributions]
        arguments = [
            priors[i].student_t_parameters if name == "student_t" else priors[i].parameters
            for i in indices
        ]
        shape = (len(indices), len(PRIOR_PARAMETERS[name]))
        data[f"{name}_count"] = len(indices)
        data[f"{name}_index"] = np.array(indices, dtype=int) + 1
        data[f"{name}_prior"] = np.reshape(arguments, shape).T
    return data


def _build_covariance_prior_data(layouts: Sequence[GroupLayout]) -> StanData:
    sd_priors = [prior for layout in layouts for prior in layout.sd_priors]
    sd_distributions = np.zeros(len(sd_priors), dtype=int)
    sd_arguments = np.zeros((len(sd_priors), PRIOR_VECTOR_SIZE))
    for index, prior in enumerate(sd_priors):
        sd_distributions[index], sd_arguments[index] = encode_prior(prior)
    block_sizes = [size for layout in layouts for size in layout.block_sizes]
    lkj_etas = [layout.lkj_eta for layout in layouts for _ in layout.block_sizes]
    return {
        "sd_count": len(sd_priors),
        "sd_distribution": sd_distributions,
        "sd_prior": sd_arguments,
        "sd_on_precision": np.array([prior.on_precision for prior in sd_priors], dtype=int),
        "block_count": len(block_sizes),
        "block_sizes": np.array(block_sizes, dtype=int),
        "lkj_eta": np.array(lkj_etas, dtype=float),
    }


def build_location_data(layouts: Sequence[GroupLayout], transform: LocationTransform) -> StanData:
    """Return the data of ``stan/blocks/location_data.stan``.

    `layouts` describes the groups whose effects are the last locations.
    """
    location_count = len(transform.centre)
    effect_count = sum(layout.effect_count for layout in layouts)
    return {
        "location_count": location_count,
        "location_centre": transform.centre,
        "location_scale": transform.scale,
        "direction_count": len(transform.stretch),
        "direction": transform.direction,
        "stretch": transform.stretch,
        "other_group_count": len(layouts),
        "first_effect_index": location_count - effect_count + 1,
        "other_level_counts": np.array([layout.level_count for layout in layouts], dtype=int),
        "other_term_counts": np.array([layout.term_count for layout in layouts], dtype=int),
        "other_information": _stack_information(transform.information),
        "other_precision_mean": transform.precision_mean,
        **build_sparse_data("other_coupling", transform.coupling),
    }


def _stack_information(information_by_group: Sequence[np.ndarray]) -> np.ndarray:
    """Return a packed triangle for each level of each group, zero-padded to a common width."""
    triangles = [pack_lower_triangle(information).T for information in information_by_group]
    width = max((triangle.shape[1] for triangle in triangles), default=1)
    padded = [np.pad(triangle, [(0, 0), (0, width - triangle.shape[1])]) for triangle in triangles]
    return np.vstack([np.zeros((0, width)), *padded])
