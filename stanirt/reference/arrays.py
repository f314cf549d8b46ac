"""Conversion of model matrices to the index vectors and dense matrices of a reference program."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from stanirt.formula.model_frame import ModelFrame
from stanirt.formula.terms import Term, build_model_matrix
from stanirt.runtime.chunks import validate_memory

BYTES_PER_DENSE_ENTRY = 48  # in an array, and as a float in a list


def build_matrix(terms: Sequence[Term], frame: ModelFrame) -> sparse.csr_array:
    """Return the model matrix of `terms`, without stored zeros and with sorted columns."""
    matrix = build_model_matrix(terms, frame.variables, len(frame)).copy()
    matrix.eliminate_zeros()
    matrix.sort_indices()
    return matrix


def is_indicator(matrix: sparse.csr_array) -> bool:
    """Return whether each row consists of a single 1, so that an index can replace it."""
    return bool((np.diff(matrix.indptr) == 1).all() and (matrix.data == 1).all())


def to_indices(codes: ArrayLike) -> np.ndarray:
    """Convert 0-based codes, which may have a narrow integer type, to Stan's 1-based indices."""
    return np.asarray(codes, dtype=np.int64) + 1


def to_dense(matrix: sparse.csr_array) -> np.ndarray:
    """Return `matrix` as an array, if it fits in memory."""
    row_count, column_count = matrix.shape
    validate_memory(
        BYTES_PER_DENSE_ENTRY * math.prod(matrix.shape),
        f"The reference program's matrix of {row_count:,} by {column_count:,} entries",
        "Generate it for a subset of the data, or use to_stan(optimized=True).",
    )
    return matrix.toarray()


def drop_axes(values: np.ndarray, *is_dropped: bool) -> np.ndarray:
    """Remove the marked axes, which have length 1, as the macros of ``types.stan`` do."""
    return values.squeeze(tuple(np.flatnonzero(is_dropped)))


def find_row_columns(indicators: sparse.csr_array) -> np.ndarray:
    """Return the 1-based column of each row's entry, or the column count plus 1 if it has none."""
    codes = np.full(indicators.shape[0], indicators.shape[1])
    codes[np.diff(indicators.indptr) > 0] = indicators.indices
    return to_indices(codes)
