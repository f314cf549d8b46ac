"""Pareto-smoothed importance sampling LOO, and WAIC, vectorised over units.

The method is that of Vehtari, Simpson, Gelman, Yao and Gabry (2024), for a relative efficiency of
1. Each log likelihood array is units by draws.
"""

import numpy as np

from stanirt.analysis.criterion import MAX_PARETO_K
from stanirt.core.numerics import log_mean_exp

MIN_TAIL_LENGTH = 5
# The grid of the Pareto fit grows as 1 / quartile, and overflows single precision below this.
MIN_SINGLE_PRECISION_QUARTILE = 1e-30


def compute_pareto_k_limit(draw_count: int) -> float:
    """Return the largest Pareto k at which `draw_count` draws give a reliable estimate."""
    return float(min(1 - 1 / np.log10(draw_count), MAX_PARETO_K))


def compute_loo(log_likelihood: np.ndarray) -> dict[str, np.ndarray]:
    """Return each unit's ``elpd``, effective number of parameters ``p``, and ``pareto_k``."""
    draw_count = log_likelihood.shape[1]
    tail_length = int(np.ceil(min(draw_count / 5, 3 * np.sqrt(draw_count))))

    # An importance ratio is 1 / likelihood, so the tail has the lowest likelihoods. The ratios are
    # scaled to a maximum of 1.
    partitioned = np.partition(log_likelihood, tail_length, axis=1)
    lowest_values = np.sort(partitioned[:, : tail_length + 1], axis=1)[:, ::-1].astype(float)
    min_log_likelihood = lowest_values[:, -1:]
    largest_ratios = np.exp(min_log_likelihood - lowest_values)
    cutoff = largest_ratios[:, :1]
    tail_ratios = largest_ratios[:, 1:]
    tail_weights, pareto_k = _smooth_tail(tail_ratios, cutoff)

    body_weights = np.exp(
        min_log_likelihood.astype(partitioned.dtype) - partitioned[:, tail_length:]
    )
    weight_sum = body_weights.sum(axis=1, dtype=float) + tail_weights.sum(axis=1)
    # In units of the minimum likelihood, weight * likelihood is 1 for each unsmoothed draw.
    tail_products = tail_weights / np.maximum(tail_ratios, 1e-300)
    tail_products[tail_weights == tail_ratios] = 1  # This includes ratios that underflow to 0.
    weighted_likelihood_sum = draw_count - tail_length + tail_products.sum(axis=1)
    elpd = min_log_likelihood[:, 0] + np.log(weighted_likelihood_sum / weight_sum)
    return {"elpd": elpd, "p": log_mean_exp(log_likelihood, 1) - elpd, "pareto_k": pareto_k}


def compute_waic(log_likelihood: np.ndarray) -> dict[str, np.ndarray]:
    """Return each unit's ``elpd`` and effective number of parameters ``p``."""
    penalty = log_likelihood.var(axis=1, ddof=1).astype(float)
    return {"elpd": log_mean_exp(log_likelihood, 1) - penalty, "p": penalty}


def _smooth_tail(tail_ratios: np.ndarray, cutoff: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the fitted Pareto quantiles that replace the sorted `tail_ratios`, and the shape k.

    Where the fit fails, the ratios are returned unchanged and k is infinite.
    """
    tail_length = tail_ratios.shape[1]
    if tail_length < MIN_TAIL_LENGTH:
        return tail_ratios, np.full(len(tail_ratios), np.inf)
    with np.errstate(all="ignore"):
        shape, pareto_scale = _fit_generalised_pareto((tail_ratios - cutoff) / (1 - cutoff))
        log_survival = np.log1p(-(np.arange(tail_length) + 0.5) / tail_length)
        quantiles = np.expm1(-shape[:, None] * log_survival) * (pareto_scale / shape)[:, None]
        weights = np.minimum(cutoff + (1 - cutoff) * quantiles, 1)
    has_failed = ~np.isfinite(weights).all(axis=1)
    shape[has_failed] = np.inf
    # A constant tail needs no smoothing, and none of its draws can dominate the estimate.
    # Rounding to single precision ties the values of a nearly constant tail, whose fit then fails.
    is_constant = 1 - cutoff[:, 0] < np.where(has_failed, 1e-4, 1e-6)
    shape[is_constant] = 0
    is_unsmoothed = has_failed | is_constant
    weights[is_unsmoothed] = tail_ratios[is_unsmoothed]
    return weights, shape


def _fit_generalised_pareto(exceedances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the shape and scale for each row of sorted `exceedances`, whose maximum is 1.

    The estimator is that of Zhang and Stephens (2009): the posterior mean of
    theta = -shape / scale on a grid, under the profile likelihood.
    """
    tail_length = exceedances.shape[1]
    grid_size = 30 + int(np.sqrt(tail_length))
    quartile_index = int(tail_length / 4 + 0.5) - 1
    first_quartile = exceedances[:, [quartile_index]]
    grid_offsets = 1 - np.sqrt(grid_size / (np.arange(grid_size) + 0.5))
    theta_grid = 1 + grid_offsets / (3 * first_quartile)

    # Single precision is faster, and suffices unless the weights span many orders of magnitude.
    shape_grid = _compute_shape_grid(theta_grid, exceedances, np.float32)
    is_wide = first_quartile[:, 0] < MIN_SINGLE_PRECISION_QUARTILE
    shape_grid[is_wide] = _compute_shape_grid(theta_grid[is_wide], exceedances[is_wide], np.float64)
    # Near theta = 0, single precision cancels catastrophically, so use the exponential limit.
    exponential_rate = 1 / exceedances.mean(axis=1, keepdims=True)
    inverse_scale = np.where(np.abs(theta_grid) < 1e-3, exponential_rate, -theta_grid / shape_grid)

    log_profile = tail_length * (np.log(inverse_scale) - shape_grid - 1)
    weights = np.exp(log_profile - log_profile.max(axis=1, keepdims=True))
    theta = (theta_grid * weights).sum(axis=1) / weights.sum(axis=1)
    shape = np.log(1 - theta[:, None] * exceedances).mean(axis=1)
    # A prior with the weight of 10 draws shrinks the shape towards 0.5.
    regularised_shape = (tail_length * shape + 5) / (tail_length + 10)
    return regularised_shape, -shape / theta


def _compute_shape_grid(
    theta_grid: np.ndarray, exceedances: np.ndarray, dtype: type[np.floating]
) -> np.ndarray:
    """Return ``mean(log(1 - theta * exceedances))`` for each unit and each theta of its grid."""
    tail_length = exceedances.shape[1]
    terms = theta_grid.astype(dtype)[:, :, None] * -exceedances.astype(dtype)[:, None]
    terms += 1
    np.log(terms, out=terms)
    return (terms @ np.ones(tail_length, dtype)).astype(float) / tail_length
