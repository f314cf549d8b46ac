"""Array operations that NumPy and SciPy lack, or compute several times more slowly."""

import numpy as np
from scipy import sparse


def broadcast_rows(values: np.ndarray, eta: np.ndarray) -> np.ndarray:
    """Cast and reshape one value per row so that it broadcasts against the predictor `eta`."""
    trailing_shape = (1,) * (eta.ndim - 1)
    return values.astype(eta.dtype).reshape(-1, *trailing_shape)


def softplus(x: np.ndarray) -> np.ndarray:
    """Return ``log(1 + exp(x))``, several times faster than `np.logaddexp`."""
    # The cap prevents overflow. Above it the result equals x, which the maximum restores.
    result = np.exp(np.minimum(x, 60))
    result += 1
    np.log(result, out=result)
    return np.maximum(result, x, out=result)


def build_aggregation_matrix(
    codes: np.ndarray, code_count: int, dtype: np.dtype
) -> sparse.csr_array:
    """Return the matrix (codes by rows) that sums the rows of each code. `codes` must be sorted."""
    row_count = len(codes)
    offsets = np.searchsorted(codes, np.arange(code_count + 1))
    ones = np.ones(row_count, dtype)
    return sparse.csr_array((ones, np.arange(row_count), offsets), (code_count, row_count))


def multiply_first_axis(matrix: sparse.csr_array, values: np.ndarray) -> np.ndarray:
    """Return ``matrix @ values``, contracting the first axis of `values` and keeping the others."""
    trailing_shape = values.shape[1:]
    flattened = values.reshape(len(values), int(np.prod(trailing_shape)))
    return (matrix @ flattened).reshape(matrix.shape[0], *trailing_shape)


def scale_rows(matrix: sparse.csr_array, multipliers: np.ndarray) -> sparse.csr_array:
    """Return ``diag(multipliers) @ matrix``, in about half the time of ``matrix.multiply``."""
    values = matrix.data * np.repeat(multipliers, np.diff(matrix.indptr))
    return sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


def log_mean_exp(values: np.ndarray, axis: int) -> np.ndarray:
    """Return ``log(mean(exp(values)))`` along `axis`, without overflow."""
    maximum = values.max(axis=axis, keepdims=True)
    relative_mean = np.exp(values - maximum).mean(axis=axis, dtype=float)
    return np.log(relative_mean) + maximum.squeeze(axis)


def compute_quantiles(draws: np.ndarray, probabilities: list[float]) -> np.ndarray:
    """Return ``np.quantile(draws, probabilities, axis=-1)`` by a full sort, which is faster."""
    sorted_draws = np.sort(draws, axis=-1)
    positions = np.multiply(probabilities, draws.shape[-1] - 1)
    lower = sorted_draws[..., np.floor(positions).astype(int)]
    upper = sorted_draws[..., np.ceil(positions).astype(int)]
    fractions = positions % 1
    return np.moveaxis(lower + fractions * (upper - lower), -1, 0)
