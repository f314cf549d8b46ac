"""`fit_many` on local threads, a process pool and a Dask cluster."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import psutil
import pytest

import stanirt as si
from stanirt.runtime.resources import get_allowed_cores
from tests.assertions import call_without_warnings
from tests.processes import (
    has_exited,
    have_exited,
    list_chain_processes,
    list_descendants,
    wait_until,
)
from tests.runtime.small_models import MODELS, SEEDS, compute_expected_draws, get_coefficient_draws


@pytest.fixture(scope="module")
def expected_draws(programs):
    return compute_expected_draws()


def test_fit_many_preserves_order_and_seeds_within_core_limit(expected_draws):
    named_models = dict(zip("dcba", MODELS, strict=True))
    max_chain_count = 0
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(si.fit_many, named_models, seed=SEEDS[0])
        while not future.done():
            chains = list_chain_processes(os.getpid())
            chain_count = sum(not has_exited(chain) for chain in chains)
            max_chain_count = max(max_chain_count, chain_count)
    fits = future.result()
    assert list(fits) == list("dcba")
    assert [get_coefficient_draws(fit) for fit in fits.values()] == expected_draws
    assert 0 < max_chain_count <= get_allowed_cores()


def test_fit_many_runs_on_process_pool(expected_draws):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        fits = si.fit_many(MODELS, executor=executor, seed=SEEDS)
    assert [get_coefficient_draws(fit) for fit in fits] == expected_draws


def test_fit_many_failure_retains_successful_fits(expected_draws):
    invalid_model = si.StudentAbility([1, 2], 10)
    invalid_frame = replace(invalid_model.spec.frame, outcome=np.array([-1.0, 2]))
    invalid_model.spec = replace(invalid_model.spec, frame=invalid_frame)
    with (
        pytest.raises(si.FitsFailed, match=r"1 of 3 fits failed.*model 1") as exception_info,
        np.errstate(all="ignore"),
    ):
        call_without_warnings(si.fit_many, [MODELS[0], invalid_model, MODELS[2]], seed=SEEDS[0])
    first_fit, error, third_fit = exception_info.value.results
    assert get_coefficient_draws(first_fit) == expected_draws[0]
    assert isinstance(error, si.StanirtError)
    assert get_coefficient_draws(third_fit) == expected_draws[2]


@pytest.mark.slow
def test_fit_many_recovers_from_killed_dask_worker(expected_draws):
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
        ThreadPoolExecutor(1) as executor,
    ):
        dask_worker_pids = list(client.run(os.getpid).values())
        dask_worker = psutil.Process(dask_worker_pids[0])
        future = executor.submit(
            si.fit_many, MODELS * 4, executor=client.get_executor(), seed=SEEDS * 4
        )
        wait_until(lambda: list_chain_processes(dask_worker.pid))
        descendants = list_descendants(dask_worker.pid)
        dask_worker.kill()
        fits = future.result(timeout=300)
        assert [get_coefficient_draws(fit) for fit in fits] == expected_draws * 4
        assert have_exited(descendants)
