"""Atomic file writes."""

import contextlib
import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from stanirt.core.errors import StanirtError

PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path in the directory of `path`, and rename it to `path` on success."""
    requested_path = Path(path).expanduser()
    # The rename would replace a FIFO, a device or a socket by a regular file.
    if requested_path.exists() and not requested_path.is_file():
        kind = "a directory" if requested_path.is_dir() else "a FIFO, device or socket"
        raise StanirtError(
            f"Could not write {requested_path}: it is {kind}. Give the path of a regular file."
        )
    target_path = requested_path.resolve()
    if not target_path.parent.is_dir():
        raise StanirtError(
            f"Could not write {target_path}: the directory {target_path.parent} does not exist."
        )
    temporary_path = target_path.with_name(f".stanirt-{secrets.token_hex(8)}.tmp")
    try:
        temporary_path.touch(exist_ok=False)
        if target_path.is_file():
            shutil.copymode(target_path, temporary_path)
        yield temporary_path
        with temporary_path.open("rb") as file:
            os.fsync(file.fileno())
        temporary_path.replace(target_path)
    except OSError as error:
        is_disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        reason = "the disk is full" if is_disk_full else error.strerror or error
        raise StanirtError(
            f"Could not write {target_path}: {reason}. Any existing file is unchanged."
        ) from error
    finally:
        with contextlib.suppress(OSError):
            temporary_path.unlink()
