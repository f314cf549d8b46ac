"""Grouping of rows by the values of key arrays."""

from collections.abc import Iterable

import numpy as np
import pandas as pd


def find_unique_rows(keys: Iterable[np.ndarray], row_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Find the unique combinations of `keys`, in lexicographic order.

    Return the first row of each combination and the combination of each row, as `np.unique` does
    with `return_index` and `return_inverse`. Hashing is several times faster than its sort.
    """
    inverse_indices = np.zeros(row_count, dtype=np.int64)
    for key in keys:
        codes, unique_values = pd.factorize(key, sort=True)
        combined_codes = inverse_indices * len(unique_values) + codes
        inverse_indices = pd.factorize(combined_codes, sort=True)[0]
    unique_indices = np.empty(inverse_indices.max(initial=-1) + 1, dtype=np.int64)
    # The last assignment to an index prevails, so assign in reverse to retain the first row.
    unique_indices[inverse_indices[::-1]] = np.arange(row_count)[::-1]
    return unique_indices, inverse_indices


def varies_within(key: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return for each code whether `key` takes more than one value among the code's rows."""
    code_count = codes.max(initial=-1) + 1
    reference_values = np.zeros(code_count, dtype=key.dtype)
    reference_values[codes] = key
    is_different = key != reference_values[codes]
    return np.bincount(codes, is_different, minlength=code_count) > 0
