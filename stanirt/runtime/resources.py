"""The cores and memory available to this process, within its cgroup (v1 or v2) limits."""

import itertools
import math
import os
from collections.abc import Iterator
from pathlib import Path

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")


def get_allowed_cores() -> int:
    """Return the minimum of the affinity mask's size and each cgroup CPU quota, rounded up."""
    v2_quotas = _read_cgroup_values("cpu", "cpu.max")
    v1_quotas = _read_cgroup_values("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    core_limits = [os.process_cpu_count() or 1]
    for quota, period in [*v2_quotas, *v1_quotas]:
        if quota.isdigit():  # An unlimited quota is "max" or "-1".
            core_limits.append(math.ceil(int(quota) / int(period)))
    return min(core_limits)


def get_available_memory() -> int:
    """Return the bytes that this process can still allocate, within each cgroup memory limit."""
    import psutil

    v2_values = _read_cgroup_values("memory", "memory.max", "memory.current", "memory.stat")
    v1_values = _read_cgroup_values(
        "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "memory.stat"
    )
    byte_limits = [psutil.virtual_memory().available]
    for limit, usage, *statistics in [*v2_values, *v1_values]:
        if limit.isdigit():
            used_bytes = int(usage) - _get_page_cache_bytes(statistics)
            byte_limits.append(max(0, int(limit) - used_bytes))
    return min(byte_limits)


def _get_page_cache_bytes(statistics: list[str]) -> int:
    """Return the usage that the kernel can reclaim, given the names and values of memory.stat."""
    values = dict(itertools.batched(statistics, 2, strict=True))
    # In v1, only the names with this prefix include the descendant cgroups.
    prefix = "total_" if "total_active_file" in values else ""
    return sum(int(values.get(prefix + name, 0)) for name in ("active_file", "inactive_file"))


def _read_cgroup_values(controller: str, *file_names: str) -> Iterator[list[str]]:
    """Yield the whitespace-separated values of the named files, for each cgroup that has them."""
    for directory in _list_cgroup_directories(controller):
        try:
            contents = [(directory / name).read_text() for name in file_names]
        except OSError:
            continue
        yield " ".join(contents).split()


def _list_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield the directories of this process's cgroup for `controller`, and of its ancestors."""
    if not CGROUP_MEMBERSHIP_FILE.exists():
        return
    for line in CGROUP_MEMBERSHIP_FILE.read_text().splitlines():
        _, controllers, cgroup_name = line.split(":", 2)
        # The v2 hierarchy has an empty controller list, and applies to every controller.
        if controllers and controller not in controllers.split(","):
            continue
        cgroup = Path(cgroup_name.lstrip("/"))
        for path in (cgroup, *cgroup.parents):
            yield CGROUP_ROOT / controllers / path
