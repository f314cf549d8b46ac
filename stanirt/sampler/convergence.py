"""R-hat, effective sample size (ESS) and Monte Carlo standard error, vectorised over parameters.

These are the rank-normalised split-chain diagnostics of Vehtari, Gelman, Simpson, Carpenter and
Bürkner (2021), as ArviZ and the R package posterior compute them. Arrays are parameters by chains
by draws.
"""

from functools import lru_cache

import numpy as np
from scipy import fft
from scipy.special import ndtri

from stanirt.core.numerics import compute_quantiles

CHUNK_SIZE = 2**17  # array elements


def compute_convergence(draws: np.ndarray, errors: bool = False) -> dict[str, np.ndarray]:
    """Return ``ess_bulk``, ``ess_tail`` and ``r_hat``, which are NaN for a constant parameter.

    With `errors`, also return ``mcse_mean`` and ``mcse_sd``.
    """
    parameters_per_chunk = max(1, CHUNK_SIZE // draws[0].size)
    with np.errstate(invalid="ignore", divide="ignore"):
        chunks = [
            _compute_diagnostics(draws[start : start + parameters_per_chunk], errors)
            for start in range(0, len(draws), parameters_per_chunk)
        ]
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def _compute_diagnostics(draws: np.ndarray, include_mcse: bool) -> dict[str, np.ndarray]:
    chains = _split_chains(draws)
    pooled = draws.reshape(len(draws), -1)
    lower, median, upper = compute_quantiles(pooled, [0.05, 0.5, 0.95])[..., None, None]
    normalised = _rank_normalise(chains)
    folded = _rank_normalise(np.abs(chains - median))
    lower_tail_ess = _compute_ess((chains <= lower).astype(np.float32))
    upper_tail_ess = _compute_ess((chains <= upper).astype(np.float32))
    diagnostics = {
        "ess_bulk": _compute_ess(normalised),
        "ess_tail": np.fmin(lower_tail_ess, upper_tail_ess),
        # The folded draws are constant, and their R-hat is NaN, for two equally frequent values.
        "r_hat": np.fmax(_compute_r_hat(normalised), _compute_r_hat(folded)),
    }
    if include_mcse:
        diagnostics |= _compute_mcse(chains, pooled)
    is_constant = pooled.min(axis=1) == pooled.max(axis=1)
    return {name: np.where(is_constant, np.nan, values) for name, values in diagnostics.items()}


def _compute_mcse(chains: np.ndarray, pooled: np.ndarray) -> dict[str, np.ndarray]:
    """Return the Monte Carlo standard errors of the mean and, by the delta method, of the SD."""
    mean = pooled.mean(axis=1, dtype=float)
    sd = pooled.std(axis=1, ddof=1, dtype=float)
    standardised = (chains - mean[:, None, None]) / sd[:, None, None]
    squares = standardised**2
    return {
        "mcse_mean": sd / np.sqrt(_compute_ess(standardised)),
        "mcse_sd": sd / 2 * np.sqrt(squares.var(axis=(1, 2)) / _compute_ess(squares)),
    }


def _split_chains(draws: np.ndarray) -> np.ndarray:
    half_length = draws.shape[2] // 2
    return np.concatenate([draws[..., :half_length], draws[..., -half_length:]], axis=1)


@lru_cache(maxsize=4)
def _compute_normal_scores(draw_count: int) -> np.ndarray:
    """Return Blom's normal scores of the ranks 1, 1.5, 2, ..., `draw_count`."""
    ranks = np.arange(2, 2 * draw_count + 1) / 2
    return ndtri((ranks - 3 / 8) / (draw_count + 1 / 4)).astype(np.float32)


def _rank_normalise(chains: np.ndarray) -> np.ndarray:
    """Replace each draw by the normal score of its rank. Tied draws share their average rank."""
    pooled = chains.reshape(len(chains), -1)
    draw_count = pooled.shape[1]
    normal_scores = _compute_normal_scores(draw_count)
    integer_rank_scores = normal_scores[::2].copy()
    normalised = np.empty(pooled.shape, dtype=np.float32)
    order = pooled.argsort(axis=1)
    sorted_draws = np.empty(pooled.shape, pooled.dtype)
    for index, draw_order in enumerate(order):
        normalised[index][draw_order] = integer_rank_scores
        sorted_draws[index] = pooled[index].take(draw_order)

    # Ties are usually few, so only their scores are corrected.
    tied_indices, score_indices = _find_ties(sorted_draws)
    draw_indices = order.ravel()[tied_indices]
    normalised[tied_indices // draw_count, draw_indices] = normal_scores[score_indices]
    return normalised.reshape(chains.shape)


def _find_ties(sorted_draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat index of each tied draw, and the sum of its tie's first and last column."""
    parameter_count, draw_count = sorted_draws.shape
    equals_previous = np.zeros(sorted_draws.size + 1, dtype=bool)
    by_parameter = equals_previous[:-1].reshape(parameter_count, draw_count)
    np.equal(sorted_draws[:, 1:], sorted_draws[:, :-1], out=by_parameter[:, 1:])
    equals_next = equals_previous[1:]
    tied_indices = np.flatnonzero(equals_previous[:-1] | equals_next)
    first_indices = tied_indices[~equals_previous[tied_indices]]
    last_indices = tied_indices[~equals_next[tied_indices]]
    column_sums = first_indices % draw_count + last_indices % draw_count
    return tied_indices, np.repeat(column_sums, last_indices - first_indices + 1)


def _compute_r_hat(chains: np.ndarray) -> np.ndarray:
    draw_count = chains.shape[2]
    within_variance = chains.var(axis=2, ddof=1).mean(axis=1)
    between_variance = chains.mean(axis=2).var(axis=1, ddof=1)
    return np.sqrt((draw_count - 1) / draw_count + between_variance / within_variance)


def _compute_autocorrelation(chains: np.ndarray) -> np.ndarray:
    """Return the multi-chain autocorrelation estimate, as parameters by lags."""
    draw_count = chains.shape[2]
    chain_means = chains.mean(axis=2, keepdims=True)
    centred = (chains - chain_means).astype(np.float32, copy=False)
    # Padding to twice the length prevents the circular convolution from wrapping around.
    fft_length = fft.next_fast_len(2 * draw_count, real=True)
    spectrum = fft.rfft(centred, fft_length)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    autocovariance = fft.irfft(power, fft_length)[:, :draw_count].astype(float) / draw_count

    within_variance = autocovariance[:, :1] * draw_count / (draw_count - 1)
    total_variance = autocovariance[:, :1] + chain_means.var(axis=1, ddof=1)
    autocorrelation = 1 - (within_variance - autocovariance) / total_variance
    autocorrelation[:, 0] = 1
    return autocorrelation


def _compute_ess(chains: np.ndarray) -> np.ndarray:
    """Return the effective sample size, by Geyer's initial monotone sequence estimator."""
    parameter_count, chain_count, draw_count = chains.shape
    autocorrelation = _compute_autocorrelation(chains)
    pair_count = max((draw_count - 1) // 2, 1)
    even_lags = autocorrelation[:, 0 : 2 * pair_count : 2]
    odd_lags = autocorrelation[:, 1 : 2 * pair_count : 2]
    pair_sums = even_lags + odd_lags

    # Truncate at the first pair whose sum is not positive, or else at the last pair.
    pair_sums[:, -1] = np.minimum(pair_sums[:, -1], 0)
    cutoff = np.argmax(~(pair_sums > 0), axis=1)
    is_retained = np.arange(pair_count) < cutoff[:, None]
    monotone_sums = np.where(is_retained, np.minimum.accumulate(pair_sums, axis=1), 0)
    # Including the next even lag reduces the estimator's variance for antithetic chains.
    next_even_lag = np.maximum(autocorrelation[np.arange(parameter_count), 2 * cutoff], 0)
    autocorrelation_time = 2 * monotone_sums.sum(axis=1) - 1 + next_even_lag

    total_draw_count = chain_count * draw_count
    return total_draw_count / np.maximum(autocorrelation_time, 1 / np.log10(total_draw_count))
