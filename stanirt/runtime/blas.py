"""Restriction of the BLAS to one thread during stanirt's computations.

On small matrices, BLAS threading is a net cost: a slowdown of tens of times when other fits occupy
the cores. The thread count also changes floating-point rounding, and so the draws for a seed.
"""

import contextlib
import threading
from collections.abc import Iterator
from functools import cache

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_active_limit = contextlib.ExitStack()
_reference_count = 0


@cache
def _get_controller() -> ThreadpoolController:
    # SciPy bundles a separate BLAS, and the controller detects only loaded libraries.
    import scipy.linalg  # noqa: F401

    return ThreadpoolController()


@contextlib.contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit the BLAS to one thread inside the context.

    The limit is process-wide, so it is reference-counted: the last context to exit restores it.
    """
    global _reference_count
    with _lock:
        if _reference_count == 0:
            _active_limit.enter_context(_get_controller().limit(limits=1, user_api="blas"))
        _reference_count += 1
    try:
        yield
    finally:
        with _lock:
            _reference_count -= 1
            if _reference_count == 0:
                _active_limit.close()
