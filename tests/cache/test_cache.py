"""The cache of compiled programs. The slow tests run the compiler."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import asdict, replace

import pytest

import stanirt as si
from stanirt.cache import build, store
from stanirt.cache.build import Build
from stanirt.cache.entry import compute_entry_key
from stanirt.cache.toolchain import find_toolchain
from stanirt.kernels.templates import render_program
from stanirt.runtime.deadline import Deadline
from tests.assertions import expect_error
from tests.cache.setups import MODEL, PROGRAM_NAME, create_fake_cmdstan
from tests.processes import (
    DEFINE_MODEL_SCRIPT,
    collect_output,
    have_exited,
    list_descendants,
    run_script,
    start_script,
    wait_until,
)

PRINT_MEAN_SCRIPT = DEFINE_MODEL_SCRIPT + "print(model.fit(seed=1).summary()['mean'].iloc[0])"


def compute_posterior_mean():
    return MODEL.fit(seed=1).summary()["mean"].iloc[0]


def get_native_build():
    return Build.from_toolchain(find_toolchain(), "native")


def find_program_entry():
    _, entry = store.find_executable(PROGRAM_NAME, render_program(PROGRAM_NAME)) or (None, None)
    return entry


@pytest.fixture(scope="module")
def expected_mean(programs):
    return compute_posterior_mean()


def test_offline_fit_without_toolchain_names_install_command(no_toolchain, tmp_path, monkeypatch):
    monkeypatch.setenv("STANIRT_CACHE", str(tmp_path / "empty"))
    assert "data {" in MODEL.stan_code
    assert MODEL.to_stan(optimized=True).data["pattern_count"] == 5
    with expect_error("STANIRT_OFFLINE", "stanirt install"):
        MODEL.fit()
    assert not si.doctor().ok
    assert not list(tmp_path.iterdir())


def test_cached_program_runs_without_toolchain(expected_mean, cached_executable, no_toolchain):
    assert compute_posterior_mean() == expected_mean


def test_lookup_starts_no_subprocess(cached_executable, monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", None)
    assert find_program_entry().file == cached_executable


@pytest.mark.parametrize("changed_input", ["flags", "cpu", "cmdstan", "compiler"])
def test_changed_build_misses_cache(changed_input, cached_executable, tmp_path, monkeypatch):
    assert find_program_entry().file == cached_executable
    original_build = get_native_build()
    match changed_input:
        case "flags":
            monkeypatch.setenv("STANIRT_CXXFLAGS", "-g")
        case "cpu":
            features = " ".join([*original_build.features[:-1], "other"])
            cpu_info_file = tmp_path / "cpuinfo"
            cpu_info_file.write_text(f"flags : {features}\n")
            monkeypatch.setattr(build, "CPU_INFO_FILE", cpu_info_file)
        case "cmdstan":
            cmdstan = create_fake_cmdstan(tmp_path / "other", original_build.cmdstan_version)
            monkeypatch.setenv("CMDSTAN", str(cmdstan))
        case "compiler":
            monkeypatch.setattr(build, "compute_file_digest", lambda _: "other digest")
    assert find_program_entry() is None
    assert get_native_build().key != original_build.key


def test_changed_source_misses_cache(cached_executable):
    assert find_program_entry().file == cached_executable
    changed_source = render_program(PROGRAM_NAME) + " "
    assert store.find_entry(changed_source, get_native_build()) is None


def test_user_program_needs_range_checks_and_survives_pruning(cached_executable):
    source = "parameters { real x; } model { x ~ std_normal(); }"
    checked_build = Build.from_toolchain(find_toolchain(), "native", range_checks=True)
    assert "NO_RANGE_CHECKS" not in checked_build.flags
    assert store.find_entry(render_program(PROGRAM_NAME), checked_build) is None

    directory = cached_executable.parents[1] / compute_entry_key(source, checked_build)
    shutil.copytree(cached_executable.parent, directory)
    (directory / "model.stan").write_text(source)
    metadata = json.loads((directory / "build.json").read_text())
    metadata |= {"name": "user", "build": asdict(checked_build)}
    (directory / "build.json").write_text(json.dumps(metadata))
    assert si.cache.prune() == []
    assert store.ensure_executable("user", source, Deadline()).file.parent == directory


def test_prune_removes_only_damaged_and_outdated_entries(cached_executable):
    directory = cached_executable.parent
    damaged_directory = shutil.copytree(directory, directory.with_name("0" * 16 + "-0"))
    (damaged_directory / "model").write_bytes(b"")
    outdated_directory = shutil.copytree(directory, directory.with_name("1" * 16 + "-0"))
    states = sorted(entry.state for entry in si.cache.entries())
    assert states == ["current", "current", "damaged", "outdated"]

    assert set(si.cache.prune()) == {damaged_directory, outdated_directory}
    assert find_program_entry().file == cached_executable

    assert len(si.cache.prune(everything=True)) == 2
    assert si.cache.entries() == []


@pytest.mark.slow
def test_concurrent_processes_and_threads_compile_once(expected_mean, tmp_path):
    fit_in_threads = """
from concurrent.futures import ThreadPoolExecutor
for fit in ThreadPoolExecutor(8).map(lambda _: model.fit(seed=1), range(8)):
    print(fit.summary()["mean"].iloc[0])
"""
    scripts = [DEFINE_MODEL_SCRIPT + fit_in_threads] + [PRINT_MEAN_SCRIPT] * 8
    processes = [
        start_script(f"import os\nos.umask(0)\n{script}", STANIRT_CACHE=tmp_path / "cache")
        for script in scripts
    ]
    outputs = [collect_output(process) for process in processes]
    means = [float(line) for stdout, _ in outputs for line in stdout.split()]
    assert means == [expected_mean] * 16
    assert sum(stderr.count("compiling") for _, stderr in outputs) == 1
    # Even with a umask of 0, no path is writable by the group or by other users.
    assert not [path for path in tmp_path.rglob("*") if path.stat().st_mode & 0o022]


def copy_entry_for_another_cpu(directory):
    metadata = json.loads((directory / "build.json").read_text())
    other_build = replace(Build(**metadata["build"]), features=["unknown_feature"])
    key = compute_entry_key(render_program(PROGRAM_NAME), other_build)
    other_directory = shutil.copytree(directory, directory.with_name(key))
    metadata["build"] = asdict(other_build)
    (other_directory / "build.json").write_text(json.dumps(metadata))


@pytest.mark.slow
def test_cache_recovers_from_truncated_executable_and_killed_compilation(
    expected_mean, cached_executable, tmp_path
):
    # This entry is intact, but the lookup must skip it.
    copy_entry_for_another_cpu(cached_executable.parent)
    truncated_size = 100_000
    os.truncate(cached_executable, truncated_size)

    temporary_directory = tmp_path / "temporary"
    temporary_directory.mkdir()
    process = start_script(PRINT_MEAN_SCRIPT, TMPDIR=temporary_directory)
    compilers = wait_until(lambda: list_descendants(process.pid, "cc1plus"))
    with pytest.raises(si.FitTimeout, match="compiling"):
        MODEL.fit(timeout=1)
    process.kill()
    process.communicate()
    wait_until(
        lambda: have_exited(compilers) and not list(temporary_directory.iterdir()), timeout=10
    )

    assert compute_posterior_mean() == expected_mean
    assert cached_executable.stat().st_size > truncated_size
    entries = [entry for entry in si.cache.entries() if entry.name == PROGRAM_NAME]
    target_cpus = sorted(entry.target.partition(",")[0] for entry in entries)
    assert target_cpus == ["another CPU", "this CPU"]


@pytest.mark.slow
def test_first_fit_installs_and_compiles_in_directories_with_spaces(expected_mean, tmp_path):
    home_directory = tmp_path / "Ana María 有"
    home_directory.mkdir()
    stdout, stderr = run_script(
        "import sys\nsys.stderr.isatty = lambda: True\n" + PRINT_MEAN_SCRIPT,
        HOME=home_directory,
        TMPDIR=home_directory,
        CMDSTAN=None,
        CONDA_PREFIX=None,
        STANIRT_HOME=None,
        STANIRT_CACHE=None,
        XDG_DATA_HOME=None,
        XDG_CACHE_HOME=None,
    )
    assert float(stdout) == pytest.approx(expected_mean, abs=0.1)
    assert "installing CmdStan" in stderr
    assert re.search(r"compiling:.* [1-3]/4", stderr)
    assert str(home_directory) in stderr
    shutil.rmtree(home_directory)
