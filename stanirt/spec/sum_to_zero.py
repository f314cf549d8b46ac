"""A sparse basis for sum-to-zero constraints."""

from collections import deque

import numpy as np
from scipy import sparse


def build_sum_to_zero_basis(set_indices: np.ndarray) -> sparse.csr_array:
    """Return an orthonormal basis of the vectors that sum to zero within each set.

    This is a Haar basis: each column contrasts the two halves of a set, of a half, and so on. A row
    has about log2 of its set's size in nonzero entries, so a large item bank's design stays sparse.
    """
    rows: list[int] = []
    values: list[float] = []
    column_offsets = [0]
    pending = deque(np.flatnonzero(set_indices == index) for index in np.unique(set_indices))
    while pending:
        members = pending.popleft()
        size = len(members)
        if size < 2:
            continue
        left_size = size // 2
        right_size = size - left_size
        rows += members.tolist()
        values += [np.sqrt(right_size / (left_size * size))] * left_size
        values += [-np.sqrt(left_size / (right_size * size))] * right_size
        column_offsets.append(len(rows))
        pending.extendleft([members[left_size:], members[:left_size]])
    shape = (len(set_indices), len(column_offsets) - 1)
    return sparse.csc_array((values, rows, column_offsets), shape, float).tocsr()
