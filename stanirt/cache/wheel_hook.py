"""The Hatch build hook that adds the compiled programs to a wheel if STANIRT_BUILD_PROGRAMS=1.

Hatch loads this file by its path, in an environment in which stanirt is not installed.
"""

import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def is_enabled() -> bool:
    return os.environ.get("STANIRT_BUILD_PROGRAMS", "0") not in ("", "0")


class ProgramsHook(BuildHookInterface):
    def dependencies(self) -> list[str]:
        """Return stanirt's dependencies, because its own code renders and compiles the programs."""
        return self.metadata.core.dependencies if is_enabled() else []

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if not is_enabled() or version == "editable":
            return
        sys.path.insert(0, self.root)
        from stanirt.cache.wheel import export_programs

        # The directory is removed when the build process exits.
        self._output_directory = tempfile.TemporaryDirectory()
        platform_tag = export_programs(Path(self._output_directory.name))
        build_data["force_include"][self._output_directory.name] = "stanirt/_programs"
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{platform_tag}"
