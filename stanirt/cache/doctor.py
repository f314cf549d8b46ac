"""The check of the toolchain, the compiled programs and the machine."""

import os
import platform
import shutil
import tempfile
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from stanirt import __version__
from stanirt.cache.build import Target
from stanirt.cache.compiler import find_build_directory
from stanirt.cache.permissions import validate_permissions
from stanirt.cache.store import find_executable, get_cache_directory
from stanirt.cache.toolchain import Toolchain, find_toolchain
from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_bytes
from stanirt.kernels.templates import PROGRAMS, render_program
from stanirt.runtime.resources import get_allowed_cores, get_available_memory

LABEL_WIDTH = 12
REPORTED_LIBRARIES = ("cmdstanpy", "arviz", "numpy", "pandas")
# The executable that a fit uses, by the target that `find_executable` returns.
ORIGIN_DESCRIPTIONS: dict[Target | None, str] = {
    "native": "native build in the cache",
    "wheel": "built into the wheel",
    "portable": "portable build in the cache",
    None: "compiled on first use",
}


@dataclass(frozen=True)
class EnvironmentReport:
    """The result of `doctor`, which documents the attributes."""

    facts: dict[str, str]
    problems: list[str]

    @property
    def ok(self) -> bool:
        """Whether no problem was detected, so that every model can be fitted."""
        return not self.problems

    def __repr__(self) -> str:
        line_break = "\n" + " " * LABEL_WIDTH
        fact_lines = [
            name.ljust(LABEL_WIDTH) + value.replace("\n", line_break)
            for name, value in self.facts.items()
        ]
        problem_lines = self.problems or ["No problem found."]
        return "\n".join([*fact_lines, "", *problem_lines])


def doctor() -> EnvironmentReport:
    """Check the toolchain, the cache and the machine, without compiling or downloading.

    Returns
    -------
    EnvironmentReport
        A printable report, with these attributes:

        ``ok`` : bool
            Whether no problem was detected, so that every model can be fitted.
        ``problems`` : list of str
            One message per problem.
        ``facts`` : dict of str to str
            Descriptions of the versions, the toolchain, the cache, the executable that a fit
            would use for each program, the temporary directory, and the available cores and memory.

    Examples
    --------
    >>> import stanirt as si
    >>> report = si.doctor()
    >>> report.ok
    True
    >>> list(report.facts)
    ['stanirt', 'libraries', 'toolchain', 'compiler', 'cache', 'programs', 'temporary', 'machine']
    """
    cache_directory = get_cache_directory()
    problems = []
    toolchain = None
    names_by_target: dict[Target | None, list[str]] = {}
    try:
        toolchain = find_toolchain()
        validate_permissions(cache_directory / "programs", cache_directory)
        names_by_target = _group_programs_by_target()
        if None in names_by_target:
            _validate_compilation(toolchain, names_by_target[None])
    except StanirtError as error:
        problems.append(str(error))
    compiled_count = sum(len(names) for target, names in names_by_target.items() if target)
    origins = [
        f"{ORIGIN_DESCRIPTIONS[target]}: {', '.join(names)}"
        for target, names in names_by_target.items()
    ]

    try:
        temporary_directory = tempfile.gettempdir()
        free_bytes = shutil.disk_usage(temporary_directory).free
        temporary_description = f"{temporary_directory}, {format_bytes(free_bytes)} free"
    except OSError:
        temporary_description = "none"
        problems.append("No temporary directory is writable. Set TMPDIR to a writable directory.")

    compiler = toolchain.compiler if toolchain else None
    available_memory = format_bytes(get_available_memory())
    facts = {
        "stanirt": f"{__version__} on Python {platform.python_version()}, {platform.machine()}",
        "libraries": ", ".join(f"{name} {version(name)}" for name in REPORTED_LIBRARIES),
        "toolchain": str(toolchain or "none"),
        "compiler": str(compiler or "none"),
        "cache": str(cache_directory),
        "programs": "\n".join([f"{compiled_count} of {len(PROGRAMS)} programs compiled", *origins]),
        "temporary": temporary_description,
        "machine": f"{get_allowed_cores()} cores, {available_memory} of memory available",
    }
    return EnvironmentReport(facts, problems)


def _group_programs_by_target() -> dict[Target | None, list[str]]:
    """Return the programs by the target of the executable that a fit uses, or None without one."""
    names_by_target: dict[Target | None, list[str]] = {}
    for name in PROGRAMS:
        target, _ = find_executable(name, render_program(name)) or (None, None)
        names_by_target.setdefault(target, []).append(name)
    return names_by_target


def _validate_compilation(toolchain: Toolchain | None, program_names: list[str]) -> None:
    """Raise an error with the reason if the named programs cannot be compiled."""
    formatted_names = ", ".join(program_names)
    if toolchain is None:
        raise StanirtError(
            "CmdStan was not found. Run `stanirt install`, or the first fit will install it."
        )
    if not toolchain.can_compile:
        raise StanirtError(
            f"A C++ compiler and make are required to compile: {formatted_names}. Install them, "
            "or run `stanirt install` without setting CMDSTAN."
        )
    if not _is_writable(get_cache_directory()):
        raise StanirtError(
            f"The cache is read-only and does not contain: {formatted_names}. Run "
            "`stanirt cache warm` as its owner."
        )
    find_build_directory()


def _is_writable(directory: Path) -> bool:
    """Return whether `directory`, or else its nearest existing ancestor, is writable."""
    existing_path = next(path for path in (directory, *directory.parents) if path.exists())
    return os.access(existing_path, os.W_OK)
