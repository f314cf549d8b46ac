"""The content-addressed cache of compiled programs.

``programs/<source key>-<build key>/`` contains an executable, its Stan source and ``build.json``.
``objects/<build key>/`` contains ``main.o`` and any library that a build's programs share. An entry
is written to ``staging/`` under a lock, and published by an atomic rename. A platform wheel has
entries of the same format in ``stanirt/_programs/``.
"""

import contextlib
import json
import os
import shutil
from dataclasses import asdict
from pathlib import Path

import platformdirs

from stanirt.cache.build import Build, Target
from stanirt.cache.compiler import COMPILE_STAGE, TBB_ARCHIVE, compile_program, find_build_directory
from stanirt.cache.entry import (
    Entry,
    compute_entry_key,
    read_entry,
    read_program_entries,
    write_entry,
)
from stanirt.cache.locks import acquire_lock
from stanirt.cache.permissions import validate_permissions
from stanirt.cache.stanc import Declarations, read_declarations
from stanirt.cache.toolchain import Toolchain, find_toolchain, require_toolchain
from stanirt.core.errors import StanirtError
from stanirt.runtime.deadline import Deadline
from stanirt.runtime.pool import pool

# The name of every program but the tuned kernels. It can index out of bounds, so it is compiled
# with range checks.
USER_PROGRAM_NAME = "user"
# The entry of a user's program includes this file, so that its fit does not need stanc.
DECLARATIONS_FILE = "declarations.json"
WHEEL_PROGRAM_DIRECTORY = Path(__file__).parent.parent / "_programs"


def get_cache_directory() -> Path:
    """Return ``$STANIRT_CACHE``, or by default the platform's user cache directory."""
    directory = os.environ.get("STANIRT_CACHE") or platformdirs.user_cache_dir("stanirt")
    return Path(directory).expanduser().resolve()


def find_entry(source: str, build: Build) -> Entry | None:
    """Return the cache's entry of `source` for `build`."""
    cache_directory = get_cache_directory()
    for entry in read_program_entries(cache_directory / "programs", source):
        if build.matches(entry.build) and entry.build.has_runtime_libraries():
            validate_permissions(entry.file, cache_directory)
            return entry
    return None


def find_wheel_entry(source: str) -> Entry | None:
    """Return the wheel's entry of `source`, if this CPU can run it and its flags are requested."""
    build = Build.from_toolchain(None, "wheel")
    for entry in read_program_entries(WHEEL_PROGRAM_DIRECTORY, source):
        if build.matches(entry.build) and entry.build.is_supported_by_cpu():
            return entry
    return None


def find_executable(name: str, source: str) -> tuple[Target, Entry] | None:
    """Return the first that exists of a native, a wheel's and a portable entry, with its target.

    No subprocess runs.
    """
    if entry := _find_cached_entry(name, source, "native"):
        return "native", entry
    if name != USER_PROGRAM_NAME and (entry := find_wheel_entry(source)):
        return "wheel", entry
    if entry := _find_cached_entry(name, source, "portable"):
        return "portable", entry
    return None


def _find_cached_entry(name: str, source: str, target: Target) -> Entry | None:
    toolchain = find_toolchain()
    if toolchain is not None and not toolchain.can_compile:
        toolchain = None  # Nothing can be rebuilt, so an entry of any toolchain is accepted.
    build = Build.from_toolchain(toolchain, target, range_checks=name == USER_PROGRAM_NAME)
    return find_entry(source, build)


def load_declarations(
    source: str, deadline: Deadline, description: str = "The Stan program"
) -> Declarations:
    """Return the variables of a user's program, from its cache entry or else from stanc."""
    if match := find_executable(USER_PROGRAM_NAME, source):
        _, entry = match
        with contextlib.suppress(OSError, ValueError, TypeError):
            names_by_block = json.loads(entry.file.with_name(DECLARATIONS_FILE).read_text())
            return Declarations(**{block: tuple(names) for block, names in names_by_block.items()})
    return read_declarations(source, deadline, description)


def ensure_executable(name: str, source: str, deadline: Deadline) -> Entry:
    """Return the entry of `find_executable`, or else compile a native one."""
    if match := find_executable(name, source):
        _, entry = match
        return entry
    return ensure_compiled(name, source, "native", deadline)


def ensure_compiled(name: str, source: str, target: Target, deadline: Deadline) -> Entry:
    """Return a program's cache entry for `target`. Concurrent callers compile it at most once."""
    cache_directory = get_cache_directory()
    for subdirectory in ("programs", "objects"):
        validate_permissions(cache_directory / subdirectory, cache_directory)
    if entry := _find_cached_entry(name, source, target):
        return entry
    toolchain = require_toolchain(deadline)
    build = Build.from_toolchain(toolchain, target, range_checks=name == USER_PROGRAM_NAME)
    if not toolchain.can_compile:
        raise StanirtError(
            f"The {name} program is not in the cache at {cache_directory}, and {toolchain} has no "
            "C++ compiler or no make. Install them, or run `stanirt cache warm` on a machine that "
            "has them."
        )
    try:
        for subdirectory in ("programs", "objects", "staging", "locks"):
            _create_directory(cache_directory / subdirectory)
        with lock_entry(compute_entry_key(source, build), deadline):
            # The lock's previous holder may have published the entry.
            if entry := find_entry(source, build):
                return entry
            return _compile_entry(name, source, build, toolchain, deadline)
    except TimeoutError:
        raise  # FitTimeout is also an OSError.
    except OSError as error:
        raise StanirtError(
            f"The {name} program is not in the cache at {cache_directory}, and could not be "
            f"added: {error}. Set STANIRT_CACHE to a writable directory, or run "
            "`stanirt cache warm` as the cache's owner."
        ) from error


def lock_entry(key: str, deadline: Deadline) -> contextlib.AbstractContextManager[None]:
    """Return a context that holds the lock of the entry whose directory is named `key`."""
    return acquire_lock(get_cache_directory() / "locks" / key, COMPILE_STAGE, deadline)


def _compile_entry(
    name: str, source: str, build: Build, toolchain: Toolchain, deadline: Deadline
) -> Entry:
    """Compile and publish a program. The caller holds the lock of its entry."""
    object_directory = get_cache_directory() / "objects" / build.key
    program_directory = get_cache_directory() / "programs" / compute_entry_key(source, build)
    with (
        contextlib.ExitStack() as object_lock,
        pool.borrow_worker(find_build_directory()) as (worker, job_directory),
    ):
        object_path = job_directory / "main.o"
        archive_paths = [job_directory / TBB_ARCHIVE] if build.is_self_contained else []
        source_path = job_directory / "model.stan"
        # If main.o is not cached, this job compiles it too, and holds its lock until it is.
        object_lock.enter_context(lock_entry(build.key, deadline))
        object_entry = read_entry(object_directory)
        if object_entry is not None:
            validate_permissions(object_entry.file, get_cache_directory())
            for path in (object_path, *archive_paths):
                shutil.copyfile(object_directory / path.name, path)
            object_lock.close()

        source_path.write_text(source, encoding="utf-8")
        program_paths = [job_directory / "model", source_path]
        if name == USER_PROGRAM_NAME:
            declarations_path = job_directory / DECLARATIONS_FILE
            declarations_path.write_text(json.dumps(asdict(read_declarations(source, deadline))))
            program_paths.append(declarations_path)
        compile_program(name, build, toolchain, worker, job_directory, deadline)

        if object_entry is None:
            _publish_entry(object_directory, "main.o", build, object_path, *archive_paths)
        _publish_entry(program_directory, name, build, *program_paths)
    return Entry(program_directory / "model", name, build)


def _create_directory(path: Path) -> None:
    """Create `path` and its missing ancestors with mode 755, regardless of the umask."""
    if not path.is_dir():
        _create_directory(path.parent)
        with contextlib.suppress(FileExistsError):
            path.mkdir(mode=0o755)
            path.chmod(0o755)


def _publish_entry(directory: Path, name: str, build: Build, *paths: Path) -> None:
    """Publish the files, of which the binary is first. The caller holds the entry's lock."""
    staging_directory = get_cache_directory() / "staging" / directory.name
    shutil.rmtree(staging_directory, ignore_errors=True)
    write_entry(staging_directory, name, build, *paths)
    shutil.rmtree(directory, ignore_errors=True)
    staging_directory.rename(directory)
