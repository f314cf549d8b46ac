"""Estimation of a density at one point, from draws."""

from dataclasses import dataclass

import numpy as np

from stanirt.core.numerics import compute_quantiles
from stanirt.sampler.convergence import compute_convergence

IQR_TO_SD = 0.7413
# The bandwidth is this multiple of sd * draw_count^(-1/5), which is 0.34 SD for 4,000 draws.
BANDWIDTH_FACTOR = 1.8
# The density is estimated only at a point with at least this many draws on each side.
MIN_TAIL_DRAWS = 20
LOG_SQRT_2_PI = 0.5 * np.log(2 * np.pi)


@dataclass(frozen=True)
class DensityEstimate:
    """A log density and its Monte Carlo standard error, or an upper bound on it."""

    log_density: float
    error: float = 0.0
    is_bound: bool = False

    def to_bound(self) -> DensityEstimate:
        """Return an upper bound for any point that is farther out in the same tail."""
        return DensityEstimate(self.log_density + 2 * self.error, np.nan, is_bound=True)


def compute_normal_log_density(
    values: np.ndarray | float, mean: np.ndarray | float, sd: np.ndarray | float
) -> np.ndarray:
    """Return the normalised log density, without the slow import of `scipy.stats`."""
    return np.asarray(-0.5 * np.square((values - mean) / sd) - np.log(sd) - LOG_SQRT_2_PI)


def compute_mean_error(values: np.ndarray, chain_count: int) -> float:
    """Return the Monte Carlo standard error of the mean of autocorrelated `values`."""
    if not np.ptp(values):
        return 0.0
    by_chain = values.astype(float).reshape(1, chain_count, -1)
    return float(compute_convergence(by_chain, errors=True)["mcse_mean"][0])


def estimate_density_at_zero(draws: np.ndarray, chain_count: int) -> DensityEstimate:
    """Estimate the density at 0, or bound it if 0 is beyond nearly all of the draws.

    The bound assumes that the density decreases from the last draws to 0.
    """
    tail_probability = min(MIN_TAIL_DRAWS / len(draws), 0.25)
    probabilities = [tail_probability, 0.25, 0.75, 1 - tail_probability]
    lowest, lower_quartile, upper_quartile, highest = compute_quantiles(draws, probabilities)
    robust_sd = IQR_TO_SD * (upper_quartile - lower_quartile) or draws.std()
    bandwidth = BANDWIDTH_FACTOR * robust_sd * len(draws) ** -0.2
    point = np.clip(0, lowest, highest)
    estimate = _fit_local_likelihood((draws - point) / bandwidth, bandwidth, chain_count)
    return estimate if point == 0 else estimate.to_bound()


def _fit_local_likelihood(
    offsets: np.ndarray, bandwidth: float, chain_count: int
) -> DensityEstimate:
    """Fit a quadratic log density around an offset of 0, with a normal kernel (Loader, 1996).

    The product of the kernel and the density is then normal, with the moments of the weighted
    draws. Unlike a kernel density estimate, this has no smoothing bias in a normal tail.
    """
    weights = np.exp(-0.5 * offsets**2)
    mass = weights.mean()
    mean = np.average(offsets, weights=weights)
    deviations = offsets - mean
    variance = np.average(deviations**2, weights=weights)
    log_density = np.log(mass / bandwidth) + compute_normal_log_density(0, mean, np.sqrt(variance))

    # The delta method: each draw's influence through the mass, the mean and the variance.
    variance_gradient = (mean**2 / variance - 1) / (2 * variance)
    influence = 1 - mean / variance * deviations + variance_gradient * (deviations**2 - variance)
    error = compute_mean_error(weights / mass * influence, chain_count)
    return DensityEstimate(float(log_density), error)
