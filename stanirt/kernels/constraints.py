"""The data of ``stan/blocks/item_constraint_data.stan``."""

import numpy as np
from scipy import sparse

from stanirt.design.approximation import GaussianApproximation
from stanirt.design.design import Design
from stanirt.design.preconditioner import Preconditioner
from stanirt.kernels.program import StanData
from stanirt.kernels.stan_data import build_sparse_data
from stanirt.spec.model_spec import ModelSpec


def build_constraint_data(
    spec: ModelSpec,
    design: Design,
    approximation: GaussianApproximation,
    preconditioner: Preconditioner,
) -> StanData:
    """Return the data of the coefficients that are scaled by a trait's SD, or ordered."""
    data = _build_scaled_coefficient_data(spec, design, approximation)
    return data | _build_increment_data(design, preconditioner)


def _build_scaled_coefficient_data(
    spec: ModelSpec, design: Design, approximation: GaussianApproximation
) -> StanData:
    """Return the data of the coefficients that are in units of a trait's SD."""
    coefficient_indices, trait_indices = spec.find_scaled_terms()
    main_sd_offset = sum(layout.term_count for layout in design.other_layouts)
    standard_errors = approximation.precision.diagonal()[coefficient_indices] ** -0.5
    prior_scales = [design.priors[index].student_t_parameters[2] for index in coefficient_indices]
    return {
        "scaled_count": len(coefficient_indices),
        "scaled_index": coefficient_indices + 1,
        "scaled_sd_index": main_sd_offset + trait_indices + 1,
        "scaled_balance_sd": standard_errors / np.array(prior_scales),
    }


def _build_increment_data(design: Design, preconditioner: Preconditioner) -> StanData:
    """Return the data that keeps each item's thresholds ordered."""
    increments = design.increments
    return {
        "increment_count": len(increments.response_counts),
        "increment_upper_index": increments.upper_indices + 1,
        "increment_lower_index": increments.lower_indices + 1,
        "increment_scale": preconditioner.increment_scale,
        "increment_response_count": increments.response_counts,
        **build_sparse_data("increment_map", _build_increment_map(design)),
    }


def _build_increment_map(design: Design) -> sparse.csr_array:
    """Return a matrix of locations by increments, with 1 where the increment lowers a threshold.

    An increment lowers its lower threshold and all of the item's later thresholds.
    """
    increments = design.increments
    lower_indices = increments.lower_indices.tolist()
    next_indices = dict(zip(increments.upper_indices.tolist(), lower_indices, strict=True))
    entries = []
    for increment_index, threshold_index in enumerate(lower_indices):
        while threshold_index is not None:
            entries.append((threshold_index, increment_index))
            threshold_index = next_indices.get(threshold_index)
    row_indices, column_indices = np.array(entries, dtype=int).reshape(-1, 2).T
    shape = (design.location_count, len(lower_indices))
    return sparse.csr_array((np.ones(len(entries)), (row_indices, column_indices)), shape)
