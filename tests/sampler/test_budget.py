"""The gradient budget of automatic reruns, and a timeout or cancellation during one."""

import itertools
import threading
from dataclasses import replace

import pandas as pd
import pytest

import stanirt as si
from stanirt.api import fitting
from stanirt.runtime.deadline import Deadline
from stanirt.sampler.budget import GRADIENTS_PER_CHAIN, RerunBudget
from stanirt.sampler.chains import run_chains
from stanirt.sampler.settings import SamplerOptions, Settings
from tests.assertions import expect_error
from tests.simulated import simulate_rasch

DEFAULT_OPTIONS = SamplerOptions(1, 4, None, None, None, None)
FIRST_RUN = Settings(1, 4, 1000, 300, 0.8, 10, "diag_e", 0.5)
RERUN = replace(FIRST_RUN, draws=4000, warmup=600, target_accept=0.95)


def limit_rerun(steps_per_draw, charged_gradients=0, options=DEFAULT_OPTIONS):
    budget = RerunBudget(options)
    budget.record_run(steps_per_draw, charged_gradients)
    return budget.limit_settings(RERUN, FIRST_RUN)


def test_rerun_cannot_exceed_remaining_budget():
    rerun_count = 0
    for steps, charged in itertools.product([3, 20, 60, 120, 500], range(0, 2_500_000, 100_000)):
        if settings := limit_rerun(steps, charged):
            rerun_count += 1
            max_cost = 4 * (settings.warmup + settings.draws) * (2**settings.max_treedepth - 1)
            assert max_cost + charged <= 2_000_000
            assert 2**settings.max_treedepth > steps
    assert rerun_count > 50


def test_cheap_rerun_keeps_its_length():
    assert limit_rerun(15) == replace(RERUN, max_treedepth=6)


def test_expensive_rerun_is_shortened_and_then_omitted():
    assert limit_rerun(60) == replace(RERUN, draws=2000, max_treedepth=7)
    assert limit_rerun(200) is None


def test_budget_keeps_user_treedepth():
    options = replace(DEFAULT_OPTIONS, max_treedepth=10)
    assert limit_rerun(15, options=options) == RERUN
    assert limit_rerun(500, options=options) is None


def test_budget_grows_with_requested_draws():
    options = replace(DEFAULT_OPTIONS, draws=10_000)
    assert RerunBudget(options).remaining_gradients == 20_000_000


@pytest.mark.usefixtures("programs")
def test_separated_persons_end_within_budget_with_message(monkeypatch):
    rerun_costs = []

    def record_cost(*arguments, count_warmup):
        output, step_count = run_chains(*arguments, count_warmup=count_warmup)
        if count_warmup:
            assert step_count > output["n_leapfrog__"].sum()
            rerun_costs.append(step_count)
        return output, step_count

    monkeypatch.setattr(fitting, "run_chains", record_cost)
    table = pd.DataFrame([[1] * 6] * 15 + [[2] * 6] * 15, columns=list("abcdef"))
    with pytest.warns(si.StanirtWarning) as warnings:
        fit = si.IRTree(table, si.Tree.linear([1, 2])).fit(seed=1)
    assert len(rerun_costs) == fit.run.attempts - 1
    assert sum(rerun_costs) <= 4 * GRADIENTS_PER_CHAIN
    assert any("does not bound the SD sd_person" in str(warning.message) for warning in warnings)


def expire_deadline_in_rerun(monkeypatch, expired_deadline):
    def run_with_deadline(*arguments, count_warmup):
        *other_arguments, deadline = arguments
        deadline = expired_deadline if count_warmup else deadline
        return run_chains(*other_arguments, deadline, count_warmup=count_warmup)

    monkeypatch.setattr(fitting, "run_chains", run_with_deadline)


@pytest.fixture
def slowly_mixing_model(programs):
    """A model that fails its diagnostics with ``max_treedepth=1``."""
    tree = si.Tree.linear([1, 2, 3])
    return si.IRTree(simulate_rasch(tree, 30, 4), tree)


def test_timeout_in_rerun_returns_completed_run(slowly_mixing_model, monkeypatch):
    expire_deadline_in_rerun(monkeypatch, Deadline(timeout=1e-9))
    with pytest.warns(si.ConvergenceWarning):
        fit = slowly_mixing_model.fit(seed=1, max_treedepth=1, target_accept=0.99)
    assert fit.run.attempts == 1
    assert fit.idata.posterior.sizes["draw"] == 1000


def test_cancellation_in_rerun_raises(slowly_mixing_model, monkeypatch):
    stop_event = threading.Event()
    stop_event.set()
    expire_deadline_in_rerun(monkeypatch, Deadline(1e-9, stop_event))
    with expect_error("cancelled"):
        slowly_mixing_model.fit(seed=1, max_treedepth=1, target_accept=0.99)
