"""The public operations that list and remove cache entries."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from stanirt.cache.build import (
    DIGEST_LENGTH,
    WHEEL_MACHINE_FLAG,
    Build,
    get_cpu_features,
)
from stanirt.cache.entry import Entry, compute_source_key, read_entry
from stanirt.cache.store import USER_PROGRAM_NAME, get_cache_directory, lock_entry
from stanirt.core.errors import FitTimeout, StanirtError
from stanirt.kernels.templates import PROGRAMS, render_program
from stanirt.runtime.deadline import Deadline

PRUNE_LOCK_TIMEOUT = 0.1


@dataclass(frozen=True)
class CacheEntryInfo:
    """The description of one cache entry. `entries` documents the attributes."""

    name: str
    state: Literal["current", "outdated", "damaged"]
    target: str
    size: int
    folder: Path


def entries() -> list[CacheEntryInfo]:
    """List the compiled programs and object files in the cache.

    Returns
    -------
    list of CacheEntryInfo
        The entries, sorted by name. Each has these attributes:

        ``name`` : str
            A tuned kernel's name, ``"user"`` for any other program, ``"main.o"`` for the object
            file that a build's programs share, or ``"?"`` for a damaged entry.
        ``state`` : {"current", "outdated", "damaged"}
            An entry is outdated if it needs a CmdStan directory that no longer exists, or if this
            version of stanirt would not use it. It is damaged if it is unreadable or fails its
            checksum.
        ``target`` : str
            ``"portable"``, ``"wheel"``, ``"this CPU"`` or ``"another CPU"``, followed by the
            CmdStan version; or ``"?"`` for a damaged entry.
        ``size`` : int
            The total size of the entry's files, in bytes.
        ``folder`` : pathlib.Path
            The entry's directory.

    Examples
    --------
    >>> import stanirt as si
    >>> total_bytes = sum(entry.size for entry in si.cache.entries())
    """
    directories = _list_entry_directories("programs") + _list_entry_directories("objects")
    return sorted(map(_describe_entry, directories), key=lambda info: (info.name, info.folder))


def _list_entry_directories(subdirectory: str) -> list[Path]:
    """Return the paths in a subdirectory of the cache whose names are long enough to be keys."""
    pattern = "?" * DIGEST_LENGTH + "*"
    return list((get_cache_directory() / subdirectory).glob(pattern))


def _describe_entry(directory: Path) -> CacheEntryInfo:
    size = sum(path.stat().st_size for path in directory.glob("*") if path.is_file())
    entry = read_entry(directory)
    if entry is None:
        return CacheEntryInfo(name="?", state="damaged", target="?", size=size, folder=directory)
    return CacheEntryInfo(
        name=entry.name,
        state="current" if _is_current(entry) else "outdated",
        target=f"{_describe_target_cpu(entry.build)}, CmdStan {entry.build.cmdstan_version}",
        size=size,
        folder=directory,
    )


def _is_current(entry: Entry) -> bool:
    directory = entry.file.parent
    if not entry.build.has_runtime_libraries():
        return False
    if directory.parent.name == "objects":
        return True  # main.o does not depend on a Stan source.
    if entry.name not in PROGRAMS:
        return entry.name == USER_PROGRAM_NAME
    source_key = compute_source_key(render_program(entry.name))
    return directory.name.startswith(source_key)


def _describe_target_cpu(build: Build) -> str:
    if not build.features:
        return "portable"
    if build.features == get_cpu_features():
        return "this CPU"
    return "wheel" if WHEEL_MACHINE_FLAG in build.flags.split() else "another CPU"


def prune(*, everything: bool = False) -> list[Path]:
    """Remove outdated, damaged and partially written entries from the cache.

    An entry that is locked by a running compilation is skipped.

    Parameters
    ----------
    everything : bool, default False
        Whether to remove the current entries too.

    Returns
    -------
    list of pathlib.Path
        The directories that were removed.

    Raises
    ------
    StanirtError
        If a directory cannot be removed.
    """
    entry_directories = [info.folder for info in entries() if everything or info.state != "current"]
    staging_directories = _list_entry_directories("staging")

    def is_removable(directory: Path) -> bool:
        if not directory.exists():
            return False
        if everything or directory in staging_directories:
            return True
        # Another process may have rebuilt the entry since it was listed.
        return _describe_entry(directory).state != "current"

    removed_directories = []
    for directory in entry_directories + staging_directories:
        try:
            with lock_entry(directory.name, Deadline(PRUNE_LOCK_TIMEOUT)):
                if is_removable(directory):
                    shutil.rmtree(directory)
                    removed_directories.append(directory)
        except FitTimeout:
            continue  # A compilation holds the lock.
        except OSError as error:
            raise StanirtError(f"Could not remove {directory}: {error.strerror}.") from error
    return removed_directories
