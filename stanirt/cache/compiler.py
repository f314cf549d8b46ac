"""The compilation of one program, by cmdstanpy and CmdStan's makefile in a worker process."""

import contextlib
import os
import re
import shlex
import tempfile
from pathlib import Path

from stanirt.cache.build import STANC_OPTIONS, Build
from stanirt.cache.stanc import run_command
from stanirt.cache.toolchain import GCC_SPECS_PATTERN, Toolchain
from stanirt.core.errors import StanirtError
from stanirt.runtime.deadline import Deadline
from stanirt.runtime.pool import JobFailed, Message, Worker
from stanirt.runtime.progress import create_progress_bar, is_interactive, print_status
from stanirt.runtime.resources import get_allowed_cores

COMPILE_STAGE = "compiling"
TBB_ARCHIVE = "libtbb.a"
MAX_COMPILER_OUTPUT_LENGTH = 3000
# Environment variables that would change an executable without changing its build key.
EXCLUDED_VARIABLE_PATTERN = re.compile(
    r"(CXX|CPP|LD|STANC|MAKE|C)FLAGS.*|LDLIBS.*|STAN_.*|TBB_.*|O|MAKELEVEL"
)
# A path that is one word for both make and the shell.
MAKE_PATH_PATTERN = re.compile(r"[\w/.+@-]+")
FALLBACK_TEMPORARY_DIRECTORIES = ("/tmp", "/var/tmp")
RPATH_SPEC_PATTERN = re.compile(rb"%\{!static:-rpath [^}]*\}")
# The files that make creates. Each is a step of the progress bar.
STEP_FILES = ("model.hpp", "main.o", "model.o", "model")
# The steps differ too much in duration for an estimate of the remaining time.
BAR_FORMAT = "{l_bar}{bar}| {n_fmt}/{total_fmt} steps [{elapsed}]"


def find_build_directory() -> Path:
    """Return the temporary directory, or the system's if make cannot handle the former's path."""
    for name in (tempfile.gettempdir(), *FALLBACK_TEMPORARY_DIRECTORIES):
        directory = Path(name).resolve()
        if MAKE_PATH_PATTERN.fullmatch(str(directory)) and os.access(directory, os.W_OK):
            return directory
    raise StanirtError(
        f"make cannot compile in {tempfile.gettempdir()}. Set TMPDIR to a writable directory "
        "whose path has no spaces or special characters."
    )


def compile_program(
    name: str,
    build: Build,
    toolchain: Toolchain,
    worker: Worker,
    directory: Path,
    deadline: Deadline,
) -> None:
    """Compile ``model.stan`` to ``model`` in `directory`.

    CmdStan's ``main.o`` is compiled there with the same flags, unless it exists. The prebuilt one
    is incompatible: Eigen's allocation alignment changes when ``-march`` widens its vectors. A
    self-contained build also compiles `TBB_ARCHIVE`, unless that exists.
    """
    print_status(f"compiling the {name} program for the cache; this can take a few minutes")
    if build.is_self_contained:
        _write_specs_without_rpath(toolchain, directory / "specs")
        if not (directory / TBB_ARCHIVE).exists():
            _compile_tbb_archive(toolchain, directory, deadline)
    job = _create_job(build, toolchain, directory)
    with contextlib.ExitStack() as stack:
        progress_bar = None
        if is_interactive():
            bar_context = create_progress_bar(COMPILE_STAGE, len(STEP_FILES), "step", BAR_FORMAT)
            progress_bar = stack.enter_context(bar_context)
        try:
            worker.run(job, COMPILE_STAGE, deadline, progress_bar)
        except JobFailed as error:
            compiler_output = str(error)[-MAX_COMPILER_OUTPUT_LENGTH:]
            raise StanirtError(
                f"The {name} program failed to compile with {toolchain}. Run `stanirt doctor` to "
                f"check the toolchain. The end of the compiler output was:\n{compiler_output}"
            ) from None


def _compile_tbb_archive(toolchain: Toolchain, directory: Path, deadline: Deadline) -> None:
    """Compile TBB as a static library. The toolchain's shared one needs its libstdc++ too."""
    assert toolchain.compiler is not None
    source = toolchain.tbb_source
    tool_prefix = toolchain.compiler.name.removesuffix("c++")
    command = [
        *("make", "-r", "-f", f"{source}/build/Makefile.tbb"),
        *(f"tbb_root={source}", "compiler=gcc", "cfg=release", "stdver=c++17"),
        "runtime=conda",  # Otherwise the makefile runs the system's gcc.
        "extra_inc=big_iron.inc",  # This file selects static linking.
        f"CPLUS={tool_prefix}c++",
        f"CONLY={tool_prefix}cc",
        f"LIB_LINK_CMD={tool_prefix}ar rcs",
        # A chain has one thread, so it spends no time in this library.
        "CXXFLAGS=-O0 -g0 -w",
    ]
    environment = _build_environment(toolchain, directory)
    result = run_command(command, directory, COMPILE_STAGE, deadline, environment)
    if result.returncode:
        raise StanirtError(
            f"TBB failed to compile with {toolchain}. The end of the compiler output was:\n"
            f"{result.stderr[-MAX_COMPILER_OUTPUT_LENGTH:]}"
        )


def _write_specs_without_rpath(toolchain: Toolchain, path: Path) -> None:
    """Copy conda's GCC spec file without its RPATH. With ``-B``, GCC reads the copy instead."""
    assert toolchain.conda_prefix is not None
    for specs_path in toolchain.conda_prefix.glob(GCC_SPECS_PATTERN):
        path.write_bytes(RPATH_SPEC_PATTERN.sub(b"", specs_path.read_bytes()))


def _build_environment(toolchain: Toolchain, directory: Path) -> dict[str, str]:
    environment = {
        name: value
        for name, value in os.environ.items()
        if not EXCLUDED_VARIABLE_PATTERN.fullmatch(name)
    }
    environment |= toolchain.environment
    environment["TMPDIR"] = str(directory)
    environment["MAKEFLAGS"] = f"-j{min(get_allowed_cores(), 2)}"
    return environment


def _create_job(build: Build, toolchain: Toolchain, directory: Path) -> Message:
    return {
        "task": "compile",
        "source": str(directory / "model.stan"),
        # stanc's optimisations skip the initialisation to NaN that exposes an unassigned element.
        "stanc_options": {} if build.has_range_checks else STANC_OPTIONS,
        "make_options": _build_make_options(build, toolchain, directory),
        "environment": _build_environment(toolchain, directory),
        "step_files": [str(directory / name) for name in STEP_FILES],
    }


def _build_make_options(build: Build, toolchain: Toolchain, directory: Path) -> dict[str, str]:
    options = {
        "CXXFLAGS_OPTIM": build.flags,
        "CPPFLAGS_OPTIM": f"$(if $(filter %/main.o,$@),{build.main_flags})",
        "CMDSTAN_MAIN_O": str(directory / "main.o"),
        "PRECOMPILED_HEADERS": "false",
        # Without targets, make skips the preprocessor runs that list the header dependencies.
        "STAN_TARGETS": "",
    }
    if prefix := toolchain.conda_prefix:
        assert toolchain.compiler is not None
        options["CXX"] = toolchain.compiler.name
        options["CXXFLAGS_TBB"] = f"-I {shlex.quote(str(prefix / 'include'))}"
    if build.is_self_contained:
        options["CXXFLAGS_TBB"] = f"-I {shlex.quote(f'{toolchain.tbb_source}/include')}"
        options["CPPFLAGS_TBB"] = ""
        # TBB must precede the objects, so that its static variables outlive Stan's observer.
        archive = directory / TBB_ARCHIVE
        options["LDFLAGS_TBB"] = f"-Wl,--whole-archive {archive} -Wl,--no-whole-archive"
        options["LDLIBS_TBB"] = "-lrt"
        options["LDFLAGS_OPTIM"] = f"-B {directory} -static-libstdc++ -static-libgcc -s"
    return options
