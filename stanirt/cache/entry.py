"""The directory of one compiled file, in the cache or in a wheel: its key, format and checksum."""

import json
import os
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from stanirt.cache.build import STANC_OPTIONS, Build, compute_digest
from stanirt.cache.toolchain import compute_file_digest


def compute_source_key(source: str) -> str:
    return compute_digest([source, STANC_OPTIONS])


def compute_entry_key(source: str, build: Build) -> str:
    return f"{compute_source_key(source)}-{build.key}"


@dataclass(frozen=True)
class Entry:
    """A verified cache entry. `file` is a program's executable or a build's ``main.o``."""

    file: Path
    name: str
    build: Build


def read_entry(directory: Path) -> Entry | None:
    """Return the entry in `directory`, or None if it is missing, corrupt or not executable."""
    path = directory / ("main.o" if directory.parent.name == "objects" else "model")
    try:
        metadata = json.loads((directory / "build.json").read_text())
        if compute_file_digest(path) != metadata["sha256"] or not os.access(path, os.X_OK):
            return None
        return Entry(path, metadata["name"], Build(**metadata["build"]))
    except OSError, ValueError, KeyError, TypeError:
        return None


def read_program_entries(parent_directory: Path, source: str) -> Iterator[Entry]:
    """Yield the entries in `parent_directory` that were compiled from exactly `source`."""
    for directory in sorted(parent_directory.glob(f"{compute_source_key(source)}-*")):
        try:
            compiled_source = (directory / "model.stan").read_bytes()
        except OSError:
            continue
        if compiled_source == source.encode() and (entry := read_entry(directory)):
            yield entry


def write_entry(
    directory: Path, name: str, build: Build, binary_path: Path, *other_paths: Path
) -> None:
    """Create `directory` with copies of the files, and the digest of `binary_path`."""
    directory.mkdir(mode=0o700)
    metadata = {"name": name, "sha256": compute_file_digest(binary_path), "build": asdict(build)}
    (directory / "build.json").write_text(json.dumps(metadata, indent=1))
    for path in (binary_path, *other_paths):
        shutil.copyfile(path, directory / path.name)
    for path in directory.iterdir():
        path.chmod(0o755 if path.name == binary_path.name else 0o644)
    directory.chmod(0o755)
