"""The choice between the cache and a wheel's programs. `test_deployment` builds a real wheel."""

import shutil

import pytest

import stanirt as si
from stanirt.cache import build, store
from stanirt.cache.build import Build
from stanirt.cache.entry import compute_entry_key, write_entry
from stanirt.cache.toolchain import find_toolchain
from stanirt.cache.wheel import export_programs
from stanirt.kernels.templates import render_program
from tests.assertions import expect_error
from tests.cache.setups import MODEL, PROGRAM_NAME, create_fake_cmdstan

SOURCE = render_program(PROGRAM_NAME)


def copy_entry(executable, parent_directory, target):
    """Copy a native entry, and label it as a build for `target`. Return its executable."""
    target_build = Build.from_toolchain(find_toolchain(), target)
    directory = parent_directory / compute_entry_key(SOURCE, target_build)
    write_entry(
        directory, PROGRAM_NAME, target_build, executable, executable.with_name("model.stan")
    )
    return directory / "model"


def find_target():
    target, _ = store.find_executable(PROGRAM_NAME, SOURCE) or (None, None)
    return target


@pytest.fixture
def wheel_directory(tmp_path, monkeypatch):
    directory = tmp_path / "_programs"
    directory.mkdir()
    monkeypatch.setattr(store, "WHEEL_PROGRAM_DIRECTORY", directory)
    return directory


@pytest.fixture
def wheel_executable(cached_executable, wheel_directory):
    """Move the cached program into the wheel's directory."""
    executable = copy_entry(cached_executable, wheel_directory, "wheel")
    shutil.rmtree(cached_executable.parent)
    assert find_target() == "wheel"
    return executable


def test_order_is_native_wheel_portable_and_doctor_reports_it(cached_executable, wheel_directory):
    executables_by_origin = {
        "native build in the cache": cached_executable,
        "built into the wheel": copy_entry(cached_executable, wheel_directory, "wheel"),
        "portable build in the cache": copy_entry(
            cached_executable, cached_executable.parents[1], "portable"
        ),
    }
    for origin, executable in executables_by_origin.items():
        _, entry = store.find_executable(PROGRAM_NAME, SOURCE)
        assert entry.file == executable
        assert f"{origin}: {PROGRAM_NAME}\n" in f"{si.doctor()}"
        shutil.rmtree(executable.parent)
    assert find_target() is None
    assert PROGRAM_NAME in si.doctor().facts["programs"].partition("compiled on first use")[2]


def test_wheel_program_runs_without_toolchain(wheel_executable, no_toolchain):
    assert MODEL.fit(seed=1).run.program == PROGRAM_NAME


@pytest.mark.parametrize("change", ["template", "source", "executable", "cpu", "flags"])
def test_unsuitable_wheel_program_is_skipped(change, wheel_executable, tmp_path, monkeypatch):
    source = SOURCE
    match change:
        case "template":
            source += " "
        case "source":
            wheel_executable.with_name("model.stan").write_text(SOURCE + " ")
        case "executable":
            wheel_executable.write_bytes(b"")
        case "cpu":
            features = set(build.get_cpu_features()) - {"avx2"}
            (tmp_path / "cpuinfo").write_text(f"flags : {' '.join(features)}\n")
            monkeypatch.setattr(build, "CPU_INFO_FILE", tmp_path / "cpuinfo")
        case "flags":
            monkeypatch.setenv("STANIRT_CXXFLAGS", "-g")
    assert store.find_executable(PROGRAM_NAME, source) is None


def test_export_rejects_custom_flags(tmp_path, monkeypatch):
    monkeypatch.setenv("STANIRT_CXXFLAGS", "-march=native")
    with expect_error("STANIRT_CXXFLAGS", "-march=native"):
        export_programs(tmp_path)


def test_export_rejects_toolchain_whose_executables_need_it(tmp_path, monkeypatch):
    cmdstan = create_fake_cmdstan(tmp_path / "cmdstan", "2.38.0")
    monkeypatch.setenv("CMDSTAN", str(cmdstan))
    with expect_error("STANIRT_BUILD_PROGRAMS", "conda-forge", "2.38.0"):
        export_programs(tmp_path)
