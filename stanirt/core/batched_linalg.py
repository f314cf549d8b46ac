"""Linear algebra on batches of small matrices.

The matrix axes come first and the remaining axes broadcast, so each step is one vector operation.
For the few terms of a group, this is several times faster than one LAPACK call per level.
"""

import numpy as np
from scipy import sparse


def factor_cholesky(matrix: np.ndarray) -> np.ndarray:
    """Overwrite the lower triangle of `matrix` with its Cholesky factor, and return `matrix`.

    The upper triangle is not cleared.
    """
    for j in range(len(matrix)):
        for k in range(j):
            matrix[j:, j] -= matrix[j:, k] * matrix[j, k]
        np.sqrt(matrix[j, j], out=matrix[j, j])
        matrix[j + 1 :, j] /= matrix[j, j]
    return matrix


def solve_lower(factor: np.ndarray, rhs: np.ndarray) -> np.ndarray:
    """Overwrite `rhs` with ``factor^-1 rhs`` by forward substitution, and return it."""
    for j in range(len(rhs)):
        for k in range(j):
            rhs[j] -= factor[j, k] * rhs[k]
        rhs[j] /= factor[j, j]
    return rhs


def solve_lower_transposed(factor: np.ndarray, rhs: np.ndarray) -> np.ndarray:
    """Overwrite `rhs` with ``factor'^-1 rhs`` by back substitution, and return it."""
    for j in reversed(range(len(rhs))):
        for k in range(j + 1, len(rhs)):
            rhs[j] -= factor[k, j] * rhs[k]
        rhs[j] /= factor[j, j]
    return rhs


def invert_cholesky_factor(matrix: np.ndarray) -> np.ndarray:
    """Return the inverse of the lower Cholesky factor of `matrix` (terms by terms by levels)."""
    identity = np.eye(len(matrix))[:, :, None] * np.ones(matrix.shape[-1])
    factor = factor_cholesky(matrix.copy())
    return solve_lower(factor, identity)


def pack_lower_triangle(matrix: np.ndarray) -> np.ndarray:
    """Return the diagonal, then the strict lower triangle by rows, as the Stan functions expect."""
    diagonal_indices = np.arange(len(matrix))
    lower_indices = np.tril_indices(len(matrix), -1)
    return np.concatenate([matrix[diagonal_indices, diagonal_indices], matrix[lower_indices]])


def build_block_diagonal(blocks: np.ndarray) -> sparse.csr_array:
    """Convert `blocks` (terms by terms by levels) to one matrix of effects by effects.

    Effects are ordered by term, with the level varying fastest.
    """
    term_count, _, level_count = blocks.shape
    effect_count = term_count * level_count
    effects_by_level = np.arange(effect_count).reshape(term_count, level_count).T
    columns = np.broadcast_to(effects_by_level, (term_count, level_count, term_count))
    row_offsets = np.arange(effect_count + 1) * term_count
    values = blocks.transpose(0, 2, 1).ravel()
    return sparse.csr_array((values, columns.ravel(), row_offsets), (effect_count, effect_count))


def extract_diagonal_blocks(matrix: np.ndarray, term_count: int) -> np.ndarray:
    """Return each level's block of a dense `matrix`, which reverses `build_block_diagonal`."""
    level_count = len(matrix) // term_count
    return np.einsum("injn->ijn", matrix.reshape(term_count, level_count, term_count, level_count))


def extract_sparse_blocks(matrix: sparse.csr_array, term_count: int) -> np.ndarray:
    """Return `extract_diagonal_blocks` of a sparse `matrix`."""
    level_count = matrix.shape[0] // term_count
    blocks = np.empty((term_count, term_count, level_count))
    for i, j in np.ndindex(term_count, term_count):
        start = min(i, j) * level_count
        blocks[i, j] = matrix.diagonal((j - i) * level_count)[start : start + level_count]
    return blocks


def compute_outer_products(
    left: sparse.csr_array, right: sparse.csr_array, term_count: int, level_count: int
) -> sparse.csr_array:
    """Return the outer product of each pair of rows, as rows by (term, term, level).

    The arguments are design matrices of a group, so all entries of a row belong to the same level.
    """
    left_counts = np.diff(left.indptr)
    right_counts = np.diff(right.indptr)
    # Enumerate all pairs (left, right) of stored entries that share a row.
    pair_counts = np.repeat(right_counts, left_counts)
    left_entries = np.repeat(np.arange(left.nnz), pair_counts)
    pair_offsets = np.cumsum(pair_counts) - pair_counts
    index_in_row = np.arange(len(left_entries)) - np.repeat(pair_offsets, pair_counts)
    right_entries = np.repeat(right.indptr[:-1], left_counts)[left_entries] + index_in_row

    effect_count = term_count * level_count
    left_terms = left.indices[left_entries].astype(np.int64) // max(level_count, 1)
    columns = left_terms * effect_count + right.indices[right_entries]
    values = left.data[left_entries] * right.data[right_entries]
    row_offsets = np.append(0, np.cumsum(left_counts * right_counts))
    shape = (left.shape[0], term_count * effect_count)
    return sparse.csr_array((values, columns, row_offsets), shape)
