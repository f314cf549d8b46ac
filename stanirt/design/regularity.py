"""Criteria for a regular posterior: one that is close to its Gaussian approximation."""

from collections.abc import Sequence

import numpy as np

from stanirt.design.covariance import CovarianceParameters
from stanirt.design.design import Design

# Limits on the posterior SD of a population coefficient's contribution to the linear predictor.
# The many effects of a main group keep the leapfrog steps short, which permits a higher limit.
MAX_PREDICTOR_SD = 0.9
MAX_PREDICTOR_SD_WITH_MAIN_GROUP = 1.5
# Limits on the posterior SDs of a group's log SDs and unconstrained correlations.
MAX_MAIN_COVARIANCE_SD = 0.2
MAX_OTHER_COVARIANCE_SD = 0.35


def is_well_identified(design: Design, covariance: CovarianceParameters) -> bool:
    """Return whether the data determine a group's SDs and correlations precisely."""
    is_main_group = covariance.layout is design.main_layout
    max_sd = MAX_MAIN_COVARIANCE_SD if is_main_group else MAX_OTHER_COVARIANCE_SD
    return covariance.posterior_sds.max() < max_sd


def is_regular(
    design: Design, location_precision: np.ndarray, covariances: Sequence[CovarianceParameters]
) -> bool:
    """Return whether every SD, correlation and population coefficient is well identified.

    The posterior of a weakly identified coefficient is skewed, or wider than its curvature implies.
    """
    coefficient_count = len(design.priors)
    trials = design.frame.trials
    matrix = design.build_role_matrix("base")[:, :coefficient_count]
    # The root mean square of each column's nonzero entries, weighted by trials.
    square_sums = (matrix**2).T @ trials
    trial_counts = (matrix != 0).T @ trials
    column_scales = np.sqrt(square_sums / np.maximum(trial_counts, 1))
    predictor_sds = column_scales / np.sqrt(location_precision.diagonal()[:coefficient_count])
    max_sd = MAX_PREDICTOR_SD_WITH_MAIN_GROUP if design.main_layout else MAX_PREDICTOR_SD
    has_precise_coefficients = bool(predictor_sds.max() < max_sd)
    return has_precise_coefficients and all(
        is_well_identified(design, covariance) for covariance in covariances
    )
