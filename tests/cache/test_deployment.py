"""Installation from both kinds of wheel and from git, and the steps of a container image."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest

from stanirt.kernels.templates import PROGRAMS
from tests.cache.setups import PROGRAM_NAME
from tests.processes import DEFINE_MODEL_SCRIPT, REPOSITORY_ROOT

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("programs")]

requires_root = pytest.mark.skipif(os.geteuid() != 0, reason="switching users requires root")

MAX_WHEEL_BYTES = 40 * 10**6
# Each program takes minutes to compile, so by default the wheel has only the smallest.
HAS_ALL_PROGRAMS = os.environ.get("STANIRT_TEST_ALL_PROGRAMS") == "1"
VERIFY_ISOLATION_SCRIPT = """
import os, socket, sys
import stanirt as si
assert os.getuid() != 0
assert not any(name.startswith("e") for _, name in socket.if_nameindex())  # No Ethernet interface.
assert os.statvfs(sys.prefix).f_flag & os.ST_RDONLY
assert si.doctor().facts["toolchain"] == "none"
"""
# It uses the functions that need TBB.
USER_PROGRAM = """
functions {
  real partial_sum(array[] real y, int start, int end, real mu) { return normal_lpdf(y | mu, 1); }
}
data { array[4] real y; }
parameters { real mu; }
model { profile("likelihood") { target += reduce_sum(partial_sum, y, 1, mu); } }
"""


def run_command(*command, **options):
    """Run a command that must succeed, and return its standard output."""
    arguments = [str(argument) for argument in command]
    result = subprocess.run(arguments, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def image_directory():
    """Create a world-readable directory with a standalone Python and the wheel installed in it."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        directory.chmod(0o755)
        run_command(sys.executable, REPOSITORY_ROOT / "tests/get_python.py", directory / "python")
        run_command(sys.executable, "-m", "build", "--outdir", directory, REPOSITORY_ROOT)
        wheels = directory.glob("*.whl")
        run_command(directory / "python/bin/python", "-m", "pip", "install", *wheels)
        yield directory


def assert_installation_runs_example(python, working_directory):
    shutil.copy(REPOSITORY_ROOT / "examples/verbal_aggression.py", working_directory)
    assert "cor_person" in run_command(python, "verbal_aggression.py", cwd=working_directory)
    script = "import stanirt; print(stanirt.__file__)"
    package_path = run_command(python, "-c", script, cwd=working_directory)
    assert str(REPOSITORY_ROOT) not in package_path


def test_wheel_installation_runs_example(image_directory, tmp_path):
    assert_installation_runs_example(image_directory / "python/bin/python", tmp_path)


def test_default_wheel_is_pure_and_declares_licence_of_data(image_directory):
    (wheel_path,) = image_directory.glob("*-py3-none-any.whl")
    (metadata_directory,) = zipfile.Path(wheel_path).glob("*.dist-info/")
    metadata = (metadata_directory / "METADATA").read_text()
    assert "License-File: stanirt/datasets/GPL-2.txt" in metadata
    assert not zipfile.Path(wheel_path, "stanirt/_programs/").exists()


def test_git_installation_runs_example(tmp_path):
    run_command(sys.executable, "-m", "venv", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    run_command(python, "-m", "pip", "install", f"git+{REPOSITORY_ROOT.as_uri()}")
    assert_installation_runs_example(python, tmp_path)


def run_isolated_script(image_directory, python, script, **variables):
    """Run a Python script as `nobody`, with a read-only image, no network and no toolchain."""
    shell_script = (
        'mount --bind -o ro "$0" "$0" && '
        'exec setpriv --reuid 65534 --regid 65534 --clear-groups env -i "$@"'
    )
    variables |= {"STANIRT_OFFLINE": "1", "PATH": "/nonexistent", "HOME": "/nonexistent"}
    assignments = [f"{name}={value}" for name, value in variables.items()]
    python_command = [python, "-c", VERIFY_ISOLATION_SCRIPT + script]
    shell_command = ["sh", "-c", shell_script, image_directory, *assignments, *python_command]
    # The mount and network namespaces exist only for this command.
    return run_command("unshare", "--mount", "--net", *shell_command, cwd="/")


@requires_root
def test_moved_cache_fits_unprivileged_read_only_offline_without_toolchain(
    image_directory, tmp_path
):
    build_directory = tmp_path / "build"
    environment = os.environ | {
        "STANIRT_HOME": str(build_directory / "toolchain"),
        "STANIRT_CACHE": str(build_directory / "cache"),
    }
    environment.pop("CMDSTAN", None)
    environment.pop("CONDA_PREFIX", None)
    source_path = tmp_path / "program.stan"
    source_path.write_text(USER_PROGRAM)
    executable = image_directory / "python/bin/stanirt"
    run_command(executable, "cache", "warm", PROGRAM_NAME, source_path, env=environment)
    cache_listing = run_command(executable, "cache", "list", env=environment)
    assert cache_listing.count("portable") == 4  # Each program has its own main.o.

    cache_directory = image_directory / "cache"
    shutil.copytree(build_directory / "cache/programs", cache_directory / "programs")
    shutil.rmtree(build_directory)
    script = f"""{DEFINE_MODEL_SCRIPT}
print(model.fit(seed=1).run.program)
fit = si.StanModel({USER_PROGRAM!r}, {{"y": [1, 2, 3, 2]}}).fit(seed=1)
print(fit.summary().loc["mu", "mean"])
"""
    python = image_directory / "python/bin/python"
    output = run_isolated_script(image_directory, python, script, STANIRT_CACHE=cache_directory)
    program_name, mean = output.split()
    assert program_name == PROGRAM_NAME
    # The posterior is normal(2, 0.5), so the Monte Carlo error of its mean is about 0.013.
    assert float(mean) == pytest.approx(2, abs=0.07)


@pytest.fixture(scope="module")
def platform_wheel(tmp_path_factory):
    """Build the wheel with compiled programs. It reuses those that are in the user's cache."""
    directory = tmp_path_factory.mktemp("dist")
    source_directory = tmp_path_factory.mktemp("source")
    for name in ("stan", "stanirt"):
        shutil.copytree(REPOSITORY_ROOT / name, source_directory / name)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(REPOSITORY_ROOT / name, source_directory)
    if not HAS_ALL_PROGRAMS:
        with (source_directory / "stanirt/kernels/templates.py").open("a") as file:
            file.write(f"PROGRAMS = {{{PROGRAM_NAME!r}: PROGRAMS[{PROGRAM_NAME!r}]}}\n")
    command = [sys.executable, "-m", "build", "--wheel", "--outdir", directory, source_directory]
    run_command(*command, env=os.environ | {"STANIRT_BUILD_PROGRAMS": "1"})
    (wheel_path,) = directory.glob("*.whl")
    return wheel_path


def test_platform_wheel_is_small_and_has_correct_tag_and_notices(platform_wheel):
    assert platform_wheel.stat().st_size < MAX_WHEEL_BYTES
    command = [sys.executable, "-m", "auditwheel", "show", "--json", platform_wheel]
    report = json.loads(run_command(*command))
    assert platform_wheel.name.endswith(f"-py3-none-{report['overall_tag']}.whl")
    assert report["overall_tag"].startswith("manylinux")
    assert not report["external_libs"]
    licence_directory = zipfile.Path(platform_wheel, "stanirt/_programs/licenses/")
    assert "Mozilla Public License" in (licence_directory / "eigen.txt").read_text()
    for path in licence_directory.iterdir():
        assert path.name in (licence_directory / "NOTICE.txt").read_text() + "NOTICE.txt"


@requires_root
def test_platform_wheel_fits_every_program_without_cache(platform_wheel, image_directory):
    # This environment has the dependencies of the image's Python, and its own stanirt.
    directory = image_directory / "venv"
    base_python = image_directory / "python/bin/python"
    run_command(base_python, "-m", "venv", "--system-site-packages", directory)
    python = directory / "bin/python"
    run_command(python, "-m", "pip", "install", "--no-deps", "--ignore-installed", platform_wheel)
    script = Path(__file__).with_name("fit_every_program.py").read_text()
    if not HAS_ALL_PROGRAMS:
        script = f"{DEFINE_MODEL_SCRIPT}\nprint(model.fit(seed=1).run.program)\n"
    output = run_isolated_script(image_directory, python, script + "assert si.doctor().ok")
    assert set(output.split()) == set(PROGRAMS if HAS_ALL_PROGRAMS else [PROGRAM_NAME])
