"""Fixtures that isolate a test from the user's cache and toolchain."""

import shutil

import pytest

from stanirt.cache import store
from stanirt.kernels.templates import render_program
from stanirt.runtime.deadline import Deadline
from tests.cache.setups import PROGRAM_NAME


@pytest.fixture
def cached_executable(tmp_path, monkeypatch):
    """Switch to a temporary cache that contains one program, and return its executable."""
    entry = store.ensure_compiled(PROGRAM_NAME, render_program(PROGRAM_NAME), "native", Deadline())
    cache_directory = tmp_path / "cache"
    program_directory = cache_directory / "programs" / entry.file.parent.name
    shutil.copytree(entry.file.parent, program_directory)
    shutil.copytree(
        store.get_cache_directory() / "objects" / entry.build.key,
        cache_directory / "objects" / entry.build.key,
    )
    monkeypatch.setenv("STANIRT_CACHE", str(cache_directory))
    return program_directory / "model"


@pytest.fixture
def no_toolchain(tmp_path, monkeypatch):
    """Hide every CmdStan installation, and disable downloads."""
    for name in ("CMDSTAN", "CONDA_PREFIX", "CONDARC", "XDG_CONFIG_HOME", "PIXI_HOME"):
        monkeypatch.delenv(name, raising=False)
    for name in ("HOME", "STANIRT_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("STANIRT_OFFLINE", "1")
