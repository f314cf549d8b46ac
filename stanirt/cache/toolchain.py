"""Discovery and installation of CmdStan and its C++ compiler."""

import hashlib
import os
import re
import shutil
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

import platformdirs

from stanirt.cache.condarc import get_conda_forge_channel
from stanirt.cache.locks import acquire_lock
from stanirt.core.errors import StanirtError
from stanirt.runtime.deadline import Deadline
from stanirt.runtime.pool import JobFailed, pool
from stanirt.runtime.progress import create_progress_bar, print_status

MIN_CMDSTAN_VERSION = (2, 37)
DEFAULT_CMDSTAN_VERSION = "2.39"
INSTALL_STAGE = "installing CmdStan"
# This file is created last, so an interrupted installation is never used.
COMPLETION_MARKER = "complete"
GCC_SPECS_PATTERN = "lib/gcc/*/*/specs"


def compute_file_digest(path: Path) -> str:
    """Return the SHA-256 digest of a file, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def format_version(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


@dataclass(frozen=True)
class Toolchain:
    """A CmdStan directory and its C++ compiler."""

    cmdstan: Path
    version: tuple[int, ...]

    @property
    def conda_prefix(self) -> Path | None:
        """The conda environment that contains CmdStan, if there is one."""
        prefix = self.cmdstan.parent.parent
        return prefix if (prefix / "conda-meta").is_dir() else None

    @property
    def make_settings(self) -> str:
        """The text of CmdStan's ``make/local``, which can override any compiler flag."""
        path = self.cmdstan / "make" / "local"
        return path.read_text(errors="replace") if path.exists() else ""

    @property
    def compiler(self) -> Path | None:
        """The C++ compiler, located without running it. A conda CmdStan requires conda's."""
        if prefix := self.conda_prefix:
            return _find_conda_compiler(prefix)
        return _find_system_compiler(self.make_settings)

    @property
    def tbb_source(self) -> Path | None:
        """The directory of the source of TBB that Stan Math includes."""
        makefiles = self.cmdstan.glob("stan/lib/stan_math/lib/tbb_*/build/Makefile.tbb")
        return next((path.parents[1] for path in makefiles), None)

    @property
    def can_compile(self) -> bool:
        """Whether both the C++ compiler and make exist."""
        make_path = shutil.which("make", path=self.environment.get("PATH"))
        return self.compiler is not None and make_path is not None

    @property
    def environment(self) -> dict[str, str]:
        """The environment variables with which cmdstanpy and make use this toolchain."""
        variables = {"CMDSTAN": str(self.cmdstan)}
        if prefix := self.conda_prefix:
            variables["PATH"] = os.pathsep.join([str(prefix / "bin"), os.environ.get("PATH", "")])
            if compiler := self.compiler:
                variables["CXX"] = compiler.name
        return variables

    def __str__(self) -> str:
        return f"CmdStan {format_version(self.version)} at {self.cmdstan}"


def _find_conda_compiler(prefix: Path) -> Path | None:
    for pattern in ("*-conda-*-c++", "*-apple-*-clang++"):
        for path in sorted((prefix / "bin").glob(pattern)):
            if path.exists():  # The match can be a dangling symbolic link.
                return path
    return None


def _find_system_compiler(make_settings: str) -> Path | None:
    """Return the first that exists of: CXX in ``make/local``, ``$CXX``, g++ and clang++."""
    assigned_names = re.findall(r"^\s*CXX\s*:?=\s*(\S+)", make_settings, flags=re.MULTILINE)
    environment_command = os.environ.get("CXX", "").split()
    for name in (*assigned_names[-1:], *environment_command[:1], "g++", "clang++"):
        if path := shutil.which(name):
            return Path(path)
    return None


def get_install_prefix() -> Path:
    """Return the conda prefix into which stanirt installs CmdStan."""
    directory = os.environ.get("STANIRT_HOME") or platformdirs.user_data_dir("stanirt")
    return Path(directory).expanduser().absolute() / f"cmdstan-{DEFAULT_CMDSTAN_VERSION}"


def find_toolchain() -> Toolchain | None:
    """Return the toolchain at ``$CMDSTAN``, else the first that can compile, else the first."""
    if configured_directory := os.environ.get("CMDSTAN"):
        return _read_configured_toolchain(configured_directory)
    candidates = []
    for directories in _list_search_locations():
        supported_toolchains = [
            toolchain
            for toolchain in map(_read_toolchain, directories)
            if toolchain is not None and toolchain.version >= MIN_CMDSTAN_VERSION
        ]
        candidates += sorted(supported_toolchains, key=attrgetter("version"), reverse=True)
    return max(candidates, key=attrgetter("can_compile"), default=None)


def _list_search_locations() -> list[list[Path]]:
    """Return the candidates in the active conda environment, ~/.cmdstan and stanirt's prefix."""
    locations = []
    if conda_prefix := os.environ.get("CONDA_PREFIX"):
        locations.append([Path(conda_prefix, "bin", "cmdstan")])
    # Unlike Path.expanduser, this does not raise for a user without a home directory.
    user_directory = Path(os.path.expanduser("~/.cmdstan"))  # noqa: PTH111
    locations.append(list(user_directory.glob("cmdstan-*")))
    install_prefix = get_install_prefix()
    if os.access(install_prefix / COMPLETION_MARKER, os.F_OK):
        locations.append([install_prefix / "bin" / "cmdstan"])
    return locations


def _read_configured_toolchain(directory: str) -> Toolchain:
    toolchain = _read_toolchain(Path(directory).expanduser())
    if toolchain is None or toolchain.version < MIN_CMDSTAN_VERSION:
        description = "not a CmdStan directory" if toolchain is None else str(toolchain)
        raise StanirtError(
            f"CMDSTAN is set to {directory}, which is {description}. Set it to the directory of "
            f"CmdStan {format_version(MIN_CMDSTAN_VERSION)} or later, or unset it."
        )
    return toolchain


def _read_toolchain(directory: Path) -> Toolchain | None:
    """Return the toolchain in `directory`, or None if it has no CmdStan makefile."""
    try:
        makefile = (directory / "makefile").read_text(errors="replace")
    except OSError:
        return None
    match = re.search(r"^CMDSTAN_VERSION\s*:?=\s*(\d+)\.(\d+)\.(\d+)", makefile, re.MULTILINE)
    if match is None:
        return None
    version = tuple(map(int, match.groups()))
    return Toolchain(directory.resolve(), version)


def require_toolchain(deadline: Deadline) -> Toolchain:
    """Return the result of `install_toolchain`, or with ``STANIRT_OFFLINE``, `find_toolchain`."""
    if os.environ.get("STANIRT_OFFLINE", "0") in ("", "0"):
        return install_toolchain(deadline)
    if toolchain := find_toolchain():
        return toolchain
    raise StanirtError(
        "CmdStan was not found, and STANIRT_OFFLINE disables downloads. Run `stanirt install` "
        "with network access, or set CMDSTAN to a CmdStan directory."
    )


def _find_usable_toolchain() -> Toolchain | None:
    """Return the toolchain if it can compile, or if ``$CMDSTAN`` excludes any other."""
    toolchain = find_toolchain()
    if toolchain and (toolchain.can_compile or os.environ.get("CMDSTAN")):
        return toolchain
    return None


def install_toolchain(deadline: Deadline) -> Toolchain:
    """Return the toolchain. If none is usable, install CmdStan and a compiler from conda-forge."""
    if toolchain := _find_usable_toolchain():
        return toolchain
    prefix = get_install_prefix()
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with acquire_lock(prefix.with_name("install.lock"), INSTALL_STAGE, deadline):
            # The lock's previous holder may have completed the installation.
            if _find_usable_toolchain() is None:
                _install_from_conda_forge(prefix, deadline)
    except TimeoutError:
        raise  # FitTimeout is also an OSError.
    except (JobFailed, OSError) as error:
        raise StanirtError(
            f"Could not install CmdStan into {prefix}: {error}\nCheck the network connection, set "
            "STANIRT_HOME to a writable directory, or set CMDSTAN to an existing CmdStan directory."
        ) from error
    toolchain = find_toolchain()
    assert toolchain is not None
    return toolchain


def _install_from_conda_forge(prefix: Path, deadline: Deadline) -> None:
    print_status(
        f"no toolchain found; installing CmdStan {DEFAULT_CMDSTAN_VERSION} and a compiler from "
        f"conda-forge into {prefix} (200 MB to download, 1 GB on disk)"
    )
    download_directory = prefix.with_name("downloads")
    # An interrupted installation can leave partial files in both directories.
    shutil.rmtree(prefix, ignore_errors=True)
    shutil.rmtree(download_directory, ignore_errors=True)
    job = {
        "task": "install",
        "channel": get_conda_forge_channel(),
        "package": f"cmdstan={DEFAULT_CMDSTAN_VERSION}",
        "prefix": str(prefix),
        "download_directory": str(download_directory),
    }
    with (
        pool.borrow_worker() as (worker, _),
        create_progress_bar(INSTALL_STAGE, None, "package") as progress_bar,
    ):
        worker.run(job, INSTALL_STAGE, deadline, progress_bar)
    shutil.rmtree(download_directory)
    _escape_prefix_in_gcc_specs(prefix)
    (prefix / COMPLETION_MARKER).touch()


def _escape_prefix_in_gcc_specs(prefix: Path) -> None:
    """Escape `prefix` in conda's GCC spec files, where an unescaped space breaks linking."""
    raw_prefix = os.fsencode(prefix)
    escaped_prefix = re.sub(rb"[\s%|]", rb"\\\g<0>", raw_prefix)
    for path in prefix.glob(GCC_SPECS_PATTERN):
        contents = path.read_bytes()
        path.write_bytes(contents.replace(raw_prefix, escaped_prefix))
