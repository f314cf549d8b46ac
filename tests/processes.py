"""Utilities for tests that start real processes."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

REPOSITORY_ROOT = Path(__file__).parents[1]
# The start of a script that defines `model`.
DEFINE_MODEL_SCRIPT = "import stanirt as si\nmodel = si.StudentAbility([1, 0, 10, 4, 7], 10)\n"
# The process name of a chain, which is the file name of every cached executable.
CHAIN_PROCESS_NAME = "model"


def start_script(script, **variables):
    """Start a Python script with additional environment variables. A value of None unsets one."""
    environment = {
        name: str(value) for name, value in (os.environ | variables).items() if value is not None
    }
    return subprocess.Popen(
        [sys.executable, "-c", script],
        env=environment,
        cwd=REPOSITORY_ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def collect_output(process):
    """Wait for `process` to exit successfully, and return its standard output and error."""
    stdout, stderr = process.communicate(timeout=1200)
    assert process.returncode == 0, stderr
    return stdout, stderr


def run_script(script, **variables):
    """Run a Python script to completion, and return its standard output and error."""
    return collect_output(start_script(script, **variables))


def wait_until(predicate, timeout=120):
    """Poll `predicate` for up to `timeout` seconds, and return its first truthy result."""
    deadline = time.monotonic() + timeout
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"the predicate was still false after {timeout} s"
        time.sleep(0.02)
    return result


def list_descendants(pid, name=None):
    """Return the descendants of process `pid`, or only those whose process name is `name`."""
    descendants = []
    for process in psutil.Process(pid).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if name in (None, process.name()):
                descendants.append(process)
    return descendants


def list_chain_processes(pid):
    return list_descendants(pid, CHAIN_PROCESS_NAME)


def has_exited(process):
    try:
        # A process has zombie status while its other threads are still exiting.
        is_zombie = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
        return is_zombie or not process.is_running()
    except psutil.NoSuchProcess:
        return True


def have_exited(processes):
    return all(map(has_exited, processes))
