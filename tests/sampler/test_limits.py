"""Errors for fits that exceed the available memory or disk space."""

import subprocess
import sys

import pytest

import stanirt as si
from tests.assertions import expect_error
from tests.processes import REPOSITORY_ROOT
from tests.simulated import simulate_rasch

pytestmark = pytest.mark.usefixtures("programs")

TREE = si.Tree.linear([1, 2, 3])

# Its arguments are a directory on a 4 MB file system, and a saved fit that is larger than that.
FULL_DISK_SCRIPT = """
import pathlib, sys
import stanirt as si
from stanirt.sampler.limits import ResourceEstimate
from tests.assertions import expect_error
from tests.simulated import build_verbal_model

mount_point, large_fit_path = map(pathlib.Path, sys.argv[1:])
saved_path = mount_point / "fit.nc"
si.StudentAbility([1, 5, 7], 10).fit(seed=1).save(saved_path)
original_bytes = saved_path.read_bytes()

with expect_error("disk space", "TMPDIR"):
    build_verbal_model().fit()

# Simulate a disk that becomes full after the estimate is validated.
assert hasattr(ResourceEstimate, "validate_available")
ResourceEstimate.validate_available = lambda self: None
with expect_error("filled up"):
    build_verbal_model().fit()

with expect_error("the disk is full"):
    si.load(large_fit_path).save(saved_path)
assert saved_path.read_bytes() == original_bytes
assert [path.name for path in mount_point.iterdir()] == ["fit.nc"]
"""


def test_fit_exceeding_memory_raises_before_sampling():
    model = si.IRTree(simulate_rasch(TREE, 5000, 3), TREE)
    with expect_error("GiB of memory", "is available", "draws="):
        model.fit(draws=10**6, chains=200)


@pytest.mark.slow
def test_full_disk_raises_and_preserves_saved_fit(tmp_path):
    mount_point = tmp_path / "mount"
    mount_point.mkdir()
    large_fit_path = tmp_path / "large.nc"
    si.IRTree(simulate_rasch(TREE, 200, 3), TREE).fit(seed=1).save(large_fit_path)
    # The tmpfs exists only in the script's mount namespace.
    shell_script = 'mount -t tmpfs -o size=4m none "$1" && TMPDIR="$1" exec "$2" -c "$3" "$1" "$4"'
    shell_arguments = [mount_point, sys.executable, FULL_DISK_SCRIPT, large_fit_path]
    shell_command = ["sh", "-c", shell_script, "sh", *shell_arguments]
    command = ["unshare", "--map-root-user", "--mount", *shell_command]
    result = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
