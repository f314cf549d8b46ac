"""The compiled programs and licence notices that a platform wheel contains."""

import os
import platform
import shutil
from pathlib import Path

from stanirt.cache.build import Build
from stanirt.cache.manage import compile_programs
from stanirt.cache.toolchain import Toolchain, require_toolchain
from stanirt.core.errors import StanirtError
from stanirt.kernels.templates import PROGRAMS, render_program
from stanirt.runtime.deadline import Deadline

NOTICE_FILE = Path(__file__).with_name("wheel_notice.txt")
MATH_DIRECTORY = "bin/cmdstan/stan/lib/stan_math"
# The licences of the code in an executable, as glob patterns relative to the conda prefix.
LICENCE_PATTERNS = {
    "cmdstan": "bin/cmdstan/LICENSE",
    "stan": "bin/cmdstan/stan/LICENSE.md",
    "stan-math": f"{MATH_DIRECTORY}/LICENSE.md",
    "boost": f"{MATH_DIRECTORY}/lib/boost_*/LICENSE_1_0.txt",
    "eigen": f"{MATH_DIRECTORY}/lib/eigen_*/COPYING.MPL2",
    "sundials": f"{MATH_DIRECTORY}/lib/sundials_*/LICENSE",
    "tbb": f"{MATH_DIRECTORY}/lib/tbb_*/LICENSE",
    "gcc-runtime": "share/licenses/gcc/RUNTIME.LIBRARY.EXCEPTION",
}


def export_programs(output_directory: Path) -> str:
    """Copy every tuned kernel and the licences into `output_directory`. Return the platform tag.

    The programs are compiled into the cache, so a later build compiles only those that changed.
    """
    toolchain = require_toolchain(Deadline())
    _validate_build(toolchain)
    prefix = toolchain.conda_prefix
    assert prefix is not None
    licence_directory = output_directory / "licenses"
    licence_directory.mkdir(parents=True)
    shutil.copyfile(NOTICE_FILE, licence_directory / "NOTICE.txt")
    for component, pattern in LICENCE_PATTERNS.items():
        shutil.copyfile(_find_file(prefix, pattern), licence_directory / f"{component}.txt")

    named_sources = [(name, render_program(name)) for name in PROGRAMS]
    for executable in compile_programs(named_sources, "wheel"):
        shutil.copytree(executable.parent, output_directory / executable.parent.name)

    # An executable runs with the glibc of the sysroot that it was linked against, or a later one.
    sysroot_record = _find_file(prefix, "conda-meta/sysroot_linux-*.json")
    _, glibc_version, _ = sysroot_record.name.rsplit("-", 2)
    return f"manylinux_{glibc_version.replace('.', '_')}_{platform.machine()}"


def _validate_build(toolchain: Toolchain) -> None:
    """Raise an error unless the executables will run, and be selected, on other machines."""
    if user_flags := os.environ.get("STANIRT_CXXFLAGS"):
        raise StanirtError(
            f"A wheel cannot be built with STANIRT_CXXFLAGS={user_flags!r}. Unset the variable."
        )
    build = Build.from_toolchain(toolchain, "wheel")
    if not build.is_self_contained or not Build.from_toolchain(None, "wheel").matches(build):
        raise StanirtError(
            "STANIRT_BUILD_PROGRAMS requires Linux and conda-forge's CmdStan with its default "
            f"make/local; found {toolchain}. Set CMDSTAN to the directory of such a CmdStan."
        )


def _find_file(prefix: Path, pattern: str) -> Path:
    for path in prefix.glob(pattern):
        return path
    raise StanirtError(f"A wheel requires the file {prefix / pattern}. Reinstall the toolchain.")
