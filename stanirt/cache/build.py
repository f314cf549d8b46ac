"""The build configuration of an executable, which is part of its cache key."""

import hashlib
import json
import os
import platform
import re
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

from stanirt.cache.toolchain import Toolchain, compute_file_digest, format_version

type Target = Literal["native", "portable", "wheel"]
"""The CPUs on which a build runs: this model, the whole architecture, or those of a wheel."""

CPU_INFO_FILE = Path("/proc/cpuinfo")
DIGEST_LENGTH = 16
STANC_OPTIONS = {"O1": True}
NO_RANGE_CHECKS_FLAG = "-DSTAN_NO_RANGE_CHECKS"
# Inlining into a function as large as the log density costs compile time without any speed-up.
BASE_FLAGS = "--param=large-function-growth=0"
# Sampling spends little time in main.o.
MAIN_FLAGS = "-O1 -fno-inline-functions-called-once"
PARALLEL_OPTION_PATTERN = re.compile(r"STAN_(THREADS|MPI|OPENCL)")
# On x86-64, a wheel requires AVX2 and FMA. On any other architecture, it is a portable build.
WHEEL_MACHINE_FLAG = "-march=x86-64-v3"
# The features of x86-64-v3, as /proc/cpuinfo names them.
WHEEL_FEATURES = "abm avx avx2 bmi1 bmi2 cx16 f16c fma lahf_lm movbe pni popcnt sse4_1 sse4_2 ssse3"
# A machine-dependent compiler option, such as -march=native or -mavx2.
MACHINE_FLAG_PATTERN = re.compile(r"(?<![\w-])-m\w")


def compute_digest(value: object) -> str:
    """Return the truncated SHA-256 digest of the JSON representation of `value`."""
    serialised = json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(serialised).hexdigest()[:DIGEST_LENGTH]


def get_cpu_features() -> list[str]:
    """Return this CPU's sorted feature flags. If they are unavailable, all builds are portable."""
    cpu_info = CPU_INFO_FILE.read_text() if CPU_INFO_FILE.exists() else ""
    match = re.search(r"^(?:flags|Features)\s*:(.*)$", cpu_info, flags=re.MULTILINE)
    return sorted(match[1].split()) if match else []


def _get_target_options(target: Target) -> tuple[str, list[str]]:
    """Return the compiler flag that selects `target`, and the CPU features that it requires."""
    if target == "native" and (cpu_features := get_cpu_features()):
        return "-march=native", cpu_features
    if target == "wheel" and platform.machine() == "x86_64":
        return WHEEL_MACHINE_FLAG, WHEEL_FEATURES.split()
    return "", []


@dataclass(frozen=True)
class Build:
    """All inputs of a compilation except the Stan source. None marks a tool that is not installed.

    The field names are part of the cache key and of ``build.json``, so renaming one invalidates
    every existing cache.
    """

    machine: str
    flags: str
    features: list[str]  # The required CPU feature flags; empty for a portable build.
    cmdstan: str | None  # The directory with the shared libraries, unless none is needed.
    cmdstan_version: str | None
    cmdstan_settings: str | None  # The digest of make/local.
    compiler: str | None  # The digest of the compiler's executable.
    main_flags: str = MAIN_FLAGS

    @classmethod
    def from_toolchain(
        cls, toolchain: Toolchain | None, target: Target, range_checks: bool = False
    ) -> Build:
        """Return the build that `toolchain` produces for `target`."""
        make_settings = toolchain.make_settings if toolchain else ""
        compiler = toolchain.compiler if toolchain else None
        target_flag, target_features = _get_target_options(target)
        user_flags = os.environ.get("STANIRT_CXXFLAGS", "")
        range_flag = "" if range_checks else NO_RANGE_CHECKS_FLAG
        flags = " ".join(f"{range_flag} {BASE_FLAGS} {target_flag} {user_flags}".split())
        options = f"{user_flags} {re.sub('#.*', '', make_settings)}"
        # The user's flags or make/local can make any build specific to this CPU.
        is_cpu_specific = MACHINE_FLAG_PATTERN.search(options)
        cmdstan = None
        if toolchain and target != "native" and _supports_self_contained_build(toolchain, options):
            make_settings = make_settings.replace(str(toolchain.conda_prefix), "")
        elif toolchain:
            cmdstan = str(toolchain.cmdstan)
        return cls(
            machine=f"{platform.system()} {platform.machine()}",
            flags=flags,
            features=get_cpu_features() if is_cpu_specific else target_features,
            cmdstan=cmdstan,
            cmdstan_version=format_version(toolchain.version) if toolchain else None,
            cmdstan_settings=compute_digest(make_settings) if toolchain else None,
            compiler=compute_file_digest(compiler) if compiler else None,
        )

    @property
    def key(self) -> str:
        return compute_digest(asdict(self))

    @property
    def has_range_checks(self) -> bool:
        return NO_RANGE_CHECKS_FLAG not in self.flags.split()

    @property
    def is_self_contained(self) -> bool:
        """Whether the executable needs only the C library, and so runs without its toolchain."""
        return self.cmdstan is None

    def matches(self, cached_build: Build) -> bool:
        """Return whether `cached_build` equals this build in every field that is not None here."""
        unknown_fields = {name: None for name, value in asdict(self).items() if value is None}
        return replace(cached_build, **unknown_fields) == self  # type: ignore[arg-type]

    def is_supported_by_cpu(self) -> bool:
        return set(self.features) <= set(get_cpu_features())

    def has_runtime_libraries(self) -> bool:
        """Return whether the shared libraries that the executable needs still exist."""
        return self.is_self_contained or Path(str(self.cmdstan)).is_dir()


def _supports_self_contained_build(toolchain: Toolchain, options: str) -> bool:
    """Return whether static linking applies, given the make and compiler options."""
    return (
        platform.system() == "Linux"
        and toolchain.conda_prefix is not None
        and toolchain.tbb_source is not None
        and not PARALLEL_OPTION_PATTERN.search(options)
    )
