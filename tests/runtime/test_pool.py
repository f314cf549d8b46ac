"""Worker processes under threads, event loops, forks, signals and timeouts."""

import asyncio
import contextlib
import json
import logging
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

import stanirt as si
from stanirt.runtime.pool import WORKER_SCRIPT
from tests.assertions import call_without_warnings, expect_error
from tests.processes import (
    DEFINE_MODEL_SCRIPT,
    have_exited,
    list_chain_processes,
    list_descendants,
    run_script,
    start_script,
    wait_until,
)
from tests.runtime.small_models import (
    TREE,
    compute_expected_draws,
    fit_model,
    get_coefficient_draws,
)
from tests.simulated import simulate_rasch

pytestmark = pytest.mark.usefixtures("programs")


@pytest.fixture(scope="module")
def expected_draws(programs):
    return compute_expected_draws()


def list_sampling_processes():
    """Return the running chains, but not the short run in which cmdstanpy reads build options."""
    with contextlib.suppress(psutil.NoSuchProcess):
        chains = list_chain_processes(os.getpid())
        return [chain for chain in chains if "method=sample" in chain.cmdline()]
    return []


def get_process_state():
    return (
        Path.cwd(),
        dict(os.environ),
        list(logging.root.handlers),
        logging.root.level,
        logging.root.manager.disable,
    )


def test_concurrent_fits_preserve_draws_and_process_state(expected_draws):
    initial_state = get_process_state()
    with ThreadPoolExecutor(8) as executor:
        fits = list(executor.map(fit_model, [0, 1, 2, 3] * 2))
    assert [get_coefficient_draws(fit) for fit in fits] == expected_draws * 2
    assert get_process_state() == initial_state


def test_branched_chain_uses_spare_cores_without_changing_draws():
    model = si.IRTree(simulate_rasch(TREE, 800, 6), TREE)
    options = {"seed": 1, "chains": 1, "draws": 803, "marginalize": False}
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(call_without_warnings, model.fit, cores=2, **options)
        wait_until(lambda: len(list_chain_processes(os.getpid())) == 2)
    parallel_fit = future.result()
    serial_fit = call_without_warnings(model.fit, cores=1, **options)
    assert get_coefficient_draws(parallel_fit) == get_coefficient_draws(serial_fit)

    # The branches share one step size.
    sample_stats = parallel_fit.idata.sample_stats
    assert np.ptp(sample_stats["step_size"].values) == 0
    assert sample_stats["energy"].shape == (1, 803)

    # With a shared random number stream, each branch's draw 100 would correlate with the others'.
    person_effects = parallel_fit.posterior.values["r_person"]
    branch_draws = person_effects[0, :, [100, 301, 502, 703]]
    deviations = branch_draws - person_effects[0].mean(axis=1)
    correlations = np.corrcoef(deviations)[np.triu_indices(4, 1)]
    assert np.abs(correlations).max() < 0.3


def test_fit_runs_inside_event_loop(expected_draws):
    async def run_notebook_cell():
        return fit_model(0)

    fit = asyncio.run(run_notebook_cell())
    assert get_coefficient_draws(fit) == expected_draws[0]


def test_import_starts_no_process_and_writes_no_file(tmp_path):
    script = """
import psutil, stanirt
stanirt.IRTree
stanirt.cache
assert not psutil.Process().children()
"""
    run_script(script, HOME=tmp_path, TMPDIR=tmp_path, XDG_CACHE_HOME=None, STANIRT_CACHE=None)
    assert not list(tmp_path.iterdir())


def test_fit_imports_no_cmdstanpy_and_leaves_no_temporary_file(tmp_path):
    script = """
import sys
model.fit()
assert "cmdstanpy" not in sys.modules
"""
    run_script(DEFINE_MODEL_SCRIPT + script, TMPDIR=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "long_running_call",
    [
        "model.fit(warmup=10**6, draws=10**6, chains=6, cores=2, max_treedepth=3)",
        "si.fit_many([model] * 5, warmup=10**6, cores=2)",
    ],
    ids=["fit", "fit_many"],
)
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_signal_to_parent_terminates_chains(signal_number, long_running_call, tmp_path):
    # The script survives SIGINT, so the cleanup cannot rely on its exit.
    script = f"""
import signal, time
import stanirt as si
model = si.StudentAbility(range(200), range(200, 400))
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    {long_running_call}
except KeyboardInterrupt:
    print(flush=True)
    time.sleep(100)
"""
    parent = start_script(script, TMPDIR=tmp_path)
    try:
        wait_until(lambda: len(list_chain_processes(parent.pid)) == 2)
        time.sleep(0.2)
        descendants = list_descendants(parent.pid)
        parent.send_signal(signal_number)
        wait_until(lambda: have_exited(descendants) and not list(tmp_path.iterdir()), timeout=10)
        if signal_number == signal.SIGINT:
            parent.stdout.readline()
            time.sleep(0.3)
            assert not list_descendants(parent.pid)
    finally:
        parent.kill()
        parent.communicate()


def test_timeout_interrupts_fit_and_terminates_chains(expected_draws):
    model = si.StudentAbility(range(200), range(200, 400))
    start_time = time.monotonic()
    with pytest.raises(si.FitTimeout, match=r"1\.5 s while sampling"):
        model.fit(warmup=10**6, chains=6, timeout=1.5)
    assert time.monotonic() - start_time < 30
    assert not list_chain_processes(os.getpid())
    assert get_coefficient_draws(fit_model(0)) == expected_draws[0]


@pytest.mark.parametrize(
    ("signal_number", "phrases"),
    [(signal.SIGKILL, ["signal 9", "out of memory"]), (signal.SIGTERM, ["signal 15"])],
)
def test_killed_chain_names_signal(signal_number, phrases):
    model = si.StudentAbility(range(200), range(200, 400))
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(model.fit, warmup=10**6, chains=1, timeout=60)
        (chain,) = wait_until(list_sampling_processes)
        chain.send_signal(signal_number)
        with expect_error(*phrases) as error:
            future.result()
    assert "Exception" not in str(error.value)


def test_forked_child_neither_retains_nor_kills_parent_workers(tmp_path):
    script = """
import os, sys, time
expected = model.fit(seed=1).summary()
child_pid = os.fork()
if child_pid == 0:
    sys.exit(not model.fit(seed=1).summary().equals(expected))
_, exit_status = os.waitpid(child_pid, 0)
assert exit_status == 0
assert model.fit(seed=1).summary().equals(expected)
if os.fork() == 0:
    print(os.getpid(), flush=True)
time.sleep(100)
"""
    parent = start_script(DEFINE_MODEL_SCRIPT + script, TMPDIR=tmp_path)
    forked_child = psutil.Process(int(parent.stdout.readline()))
    workers = [process for process in list_descendants(parent.pid) if process != forked_child]
    parent.kill()
    try:
        assert workers
        wait_until(lambda: have_exited(workers), timeout=10)
    finally:
        forked_child.kill()
        parent.communicate()


def test_killed_worker_is_replaced(expected_draws):
    fit_model(0)
    children = psutil.Process().children()
    workers = [process for process in children if str(WORKER_SCRIPT) in process.cmdline()]
    assert workers
    for worker in workers:
        worker.kill()
    wait_until(lambda: have_exited(workers))
    assert get_coefficient_draws(fit_model(0)) == expected_draws[0]


@pytest.mark.slow
def test_repeated_fits_leak_no_files_descriptors_or_memory(tmp_path):
    script = """
import json, os, pathlib, psutil

def print_usage():
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    usage = {
        "file_count": len(list(pathlib.Path(os.environ["TMPDIR"]).rglob("*"))),
        "descriptor_count": sum(process.num_fds() for process in processes),
        "resident_bytes": sum(process.memory_info().rss for process in processes),
    }
    print(json.dumps(usage))

for seed in range(300):
    model.fit(seed=seed, draws=200, target_accept=0.9).idata
    if seed in (19, 299):
        print_usage()
"""
    stdout, _ = run_script(DEFINE_MODEL_SCRIPT + script, TMPDIR=tmp_path)
    initial_usage, final_usage = map(json.loads, stdout.splitlines())
    assert final_usage["file_count"] == initial_usage["file_count"]
    assert final_usage["descriptor_count"] == initial_usage["descriptor_count"]
    assert final_usage["resident_bytes"] < 1.1 * initial_usage["resident_bytes"]
