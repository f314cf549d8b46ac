"""Parallel array computations in chunks that fit in the CPU cache."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_bytes
from stanirt.runtime.blas import limit_blas_threads
from stanirt.runtime.resources import get_allowed_cores, get_available_memory

CHUNK_VALUE_COUNT = 2**19
# Allocations up to this size skip the query of available memory.
MAX_UNCHECKED_BYTES = 2**27


def split_rows(unit_indices: np.ndarray, values_per_row: int) -> list[slice]:
    """Split rows into chunks of about `CHUNK_VALUE_COUNT` values, without splitting a unit.

    `unit_indices` is sorted, and gives each row's unit, such as a person or an observation.
    """
    rows_per_chunk = max(1, CHUNK_VALUE_COUNT // values_per_row)
    boundary_units = unit_indices[::rows_per_chunk]
    starts = np.unique(np.searchsorted(unit_indices, boundary_units))
    return [slice(start, stop) for start, stop in pairwise([*starts, len(unit_indices)])]


def split_units(units: np.ndarray, values_per_unit: int) -> list[np.ndarray]:
    """Split `units` into at least one chunk, each of about `CHUNK_VALUE_COUNT` values."""
    chunk_count = min(len(units), len(units) * values_per_unit // CHUNK_VALUE_COUNT)
    return np.array_split(units, max(1, chunk_count))


def map_parallel[Chunk, Result](
    function: Callable[[Chunk], Result], chunks: Iterable[Chunk]
) -> list[Result]:
    """Apply `function` to each chunk, on one thread per allowed core, preserving the order."""
    with limit_blas_threads():
        executor = ThreadPoolExecutor(get_allowed_cores())
        try:
            return list(executor.map(function, chunks))
        finally:
            executor.shutdown(cancel_futures=True)


def concatenate_chunks(chunks: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Concatenate the chunks' arrays of each name along the first axis."""
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def validate_memory(byte_count: int, operation: str, hint: str) -> None:
    """Raise an error that names `operation` if `byte_count` exceeds the available memory."""
    if byte_count <= MAX_UNCHECKED_BYTES:
        return
    available_bytes = get_available_memory()
    if byte_count > available_bytes:
        raise StanirtError(
            f"{operation} requires about {format_bytes(byte_count)} of memory, but only "
            f"{format_bytes(available_bytes)} is available. {hint}"
        )
