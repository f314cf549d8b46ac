"""File locks that exclude other processes and threads."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from stanirt.runtime.deadline import Deadline


@contextlib.contextmanager
def acquire_lock(path: Path, stage: str, deadline: Deadline) -> Iterator[None]:
    """Hold the lock at `path` inside the context, waiting for it until `deadline`.

    The operating system releases the lock when its holder exits, so it cannot become stale.
    """
    lock = FileLock(path, mode=0o600)
    while not lock.is_locked:
        with contextlib.suppress(Timeout):
            lock.acquire(timeout=deadline.check(stage))
    try:
        yield
    finally:
        lock.release()
