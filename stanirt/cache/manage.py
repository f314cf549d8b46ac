"""The public operations that install the toolchain and fill the cache."""

import os
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from stanirt.cache.build import Target
from stanirt.cache.store import USER_PROGRAM_NAME, ensure_compiled, load_declarations
from stanirt.cache.toolchain import install_toolchain
from stanirt.core.errors import StanirtError
from stanirt.core.validation import validate_choice
from stanirt.kernels.templates import PROGRAMS, render_program
from stanirt.runtime.deadline import Deadline
from stanirt.runtime.resources import get_allowed_cores, get_available_memory

type ProgramChoice = str | os.PathLike[str]

BYTES_PER_COMPILATION = 3 * 2**30


@dataclass(frozen=True)
class Installation:
    """The result of `install`, which documents the attributes."""

    cmdstan: Path
    environment: dict[str, str]

    def __fspath__(self) -> str:
        return str(self.cmdstan)


def install() -> Installation:
    """Install CmdStan and a C++ compiler from conda-forge, unless both are found.

    The search order is ``CMDSTAN``, the active conda environment, ``~/.cmdstan`` and stanirt's
    installation in ``STANIRT_HOME``. An installation downloads about 200 MB and occupies about
    1 GB. Unlike the automatic installation in a first fit, it ignores ``STANIRT_OFFLINE``.

    Returns
    -------
    Installation
        The toolchain that stanirt uses, with these attributes:

        ``cmdstan`` : pathlib.Path
            The CmdStan directory.
        ``environment`` : dict of str to str
            The environment variables with which cmdstanpy compiles with this CmdStan and its
            compiler. Pass them to ``os.environ.update``.

    Raises
    ------
    StanirtError
        If the installation fails, or ``CMDSTAN`` does not name a supported CmdStan.

    Examples
    --------
    >>> import stanirt as si
    >>> installation = si.install()
    >>> installation.environment["CMDSTAN"] == str(installation.cmdstan)
    True
    """
    toolchain = install_toolchain(Deadline())
    return Installation(toolchain.cmdstan, toolchain.environment)


def warm(
    programs: ProgramChoice | Iterable[ProgramChoice] | None = None, *, native: bool = False
) -> list[Path]:
    """Compile Stan programs into the cache, so that later fits need no compiler.

    Programs that are already cached are not recompiled. The executables are readable by all users.
    With stanirt's own toolchain on Linux, the cache can be moved, and works without the toolchain.

    Parameters
    ----------
    programs : str, os.PathLike or list of them, optional
        The names of tuned kernels, as in ``fit.run.program``, or ``.stan`` files that contain the
        code of a `StanModel`. The default is all tuned kernels.
    native : bool, default False
        Whether to optimise for this machine's CPU. A native build is faster, but requires a CPU
        with the same features. A portable build runs on any CPU of the same architecture.

    Returns
    -------
    list of pathlib.Path
        The executables, in the order of `programs`. They may support only NUTS sampling.

    Examples
    --------
    >>> import stanirt as si
    >>> executables = si.cache.warm("integrated_binomial", native=True)
    >>> [path.name for path in executables]
    ['model']
    """
    if programs is None:
        programs = PROGRAMS
    choices = [programs] if isinstance(programs, str | os.PathLike) else programs
    named_sources = [_read_program(choice) for choice in choices]
    return compile_programs(named_sources, "native" if native else "portable")


def compile_programs(named_sources: list[tuple[str, str]], target: Target) -> list[Path]:
    """Return the executable of each pair of name and source. They are compiled in parallel."""
    stop_event = threading.Event()

    def compile_program(named_source: tuple[str, str]) -> Path:
        name, source = named_source
        return ensure_compiled(name, source, target, Deadline(stop_event=stop_event)).file

    thread_count = min(get_allowed_cores(), get_available_memory() // BYTES_PER_COMPILATION)
    with ThreadPoolExecutor(max(1, thread_count)) as executor:
        try:
            return list(executor.map(compile_program, named_sources))
        finally:
            stop_event.set()  # After an error or an interrupt, this cancels the compilations.


def _read_program(choice: ProgramChoice) -> tuple[str, str]:
    """Return the name and source of a tuned kernel, or of a Stan file that stanc accepts."""
    is_file = isinstance(choice, os.PathLike) or str(choice).endswith(".stan")
    if not is_file:
        validate_choice("program", choice, PROGRAMS)
        return str(choice), render_program(str(choice))
    try:
        source = Path(choice).expanduser().read_text(encoding="utf-8")
    except (OSError, UnicodeDecodeError) as error:
        raise StanirtError(
            f"Could not read the program {os.fspath(choice)}: {error}. Pass the path of a UTF-8 "
            "Stan file."
        ) from error
    load_declarations(source, Deadline(), os.fspath(choice))
    return USER_PROGRAM_NAME, source
