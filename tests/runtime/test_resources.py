"""Core and memory limits from the CPU affinity mask and from cgroups."""

import os
import sys

import pytest

from stanirt.runtime import resources
from tests.processes import run_script

pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="CPU affinity and cgroups require Linux"
)

# The process is in cgroup a/b, and its limits are set on the parent cgroup.
CGROUP_V2_FILES = {
    "membership": "0::/a/b",
    "a/b/cpu.max": "max 100000",
    "a/cpu.max": "250000 100000",
    "a/b/memory.max": "max",
    "a/b/memory.current": "100",
    "a/b/memory.stat": "anon 100",
    "a/memory.max": "9000",
    "a/memory.current": "8000",
    "a/memory.stat": "anon 7000\nactive_file 300\ninactive_file 700",
}
CGROUP_V1_FILES = {
    "membership": "4:cpu,cpuacct:/\n5:memory:/",
    "cpu,cpuacct/cpu.cfs_quota_us": "50000",
    "cpu,cpuacct/cpu.cfs_period_us": "100000",
    "memory/memory.limit_in_bytes": "9000",
    "memory/memory.usage_in_bytes": "6000",
    "memory/memory.stat": "active_file 1\ntotal_active_file 300\ntotal_inactive_file 700",
}


def test_allowed_cores_respect_affinity_mask():
    script = """
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
from stanirt.runtime.resources import get_allowed_cores
print(get_allowed_cores())
"""
    stdout, _ = run_script(script)
    assert stdout == "1\n"


@pytest.mark.parametrize(
    ("files", "expected_cores", "expected_bytes"),
    [(CGROUP_V2_FILES, 3, 2000), (CGROUP_V1_FILES, 1, 4000)],
    ids=["v2", "v1"],
)
def test_resources_respect_limits_and_usage_of_cgroup(
    files, expected_cores, expected_bytes, tmp_path, monkeypatch
):
    monkeypatch.setattr(resources, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "CGROUP_MEMBERSHIP_FILE", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    for name, contents in files.items():
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(contents)
    assert resources.get_allowed_cores() == expected_cores
    assert resources.get_available_memory() == expected_bytes
