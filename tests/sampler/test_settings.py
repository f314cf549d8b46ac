"""Sampler arguments, automatic reruns and reproducibility."""

import arviz as az
import numpy as np
import pytest

import stanirt as si
from stanirt.sampler.settings import Settings, find_saturated_transitions
from tests.assertions import expect_error
from tests.simulated import build_verbal_model, simulate_rasch

TREE = si.Tree.linear([1, 2, 3])


@pytest.mark.usefixtures("programs")
def test_too_few_draws_warn_with_cause_and_remedy_and_are_not_rerun():
    with pytest.warns(si.ConvergenceWarning, match=r"only \d+ effective draws.*more draws="):
        fit = build_verbal_model().fit(seed=1, draws=20, warmup=30)
    assert fit.run.attempts == 1
    assert fit.idata.posterior.sizes["draw"] == 20


@pytest.mark.usefixtures("programs")
def test_poor_diagnostics_trigger_longer_run_with_user_settings_unchanged():
    model = si.IRTree(simulate_rasch(TREE, 30, 4), TREE)
    fit = model.fit(seed=1, max_treedepth=2)
    assert fit.run.attempts > 1
    assert fit.run.settings.draws > 1000
    assert fit.run.settings.max_treedepth == 2
    assert fit.diagnostics()["ok"].all()
    assert fit.idata.sample_stats["reached_max_treedepth"].mean() > 0.5


@pytest.mark.usefixtures("programs")
def test_seed_reproduces_draws_for_any_core_count(capsys):
    model = si.IRTree(simulate_rasch(TREE, 20, 4), TREE)
    serial_fit = model.fit(seed=5, cores=1)
    parallel_fit = model.fit(seed=5, cores=2, progress=True)
    other_seed_fit = model.fit(seed=6)
    assert serial_fit.idata.posterior.equals(parallel_fit.idata.posterior)
    assert not serial_fit.idata.posterior.equals(other_seed_fit.idata.posterior)
    assert "sampling" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("seed", -1),
        ("chains", 0),
        ("draws", 1.5),
        ("timeout", 0),
        ("target_accept", 1),
        ("cores", 0),
    ],
)
def test_fit_rejects_invalid_argument_by_name(name, value):
    with expect_error(f"{name}="):
        build_verbal_model().fit(**{name: value})


def list_metric_windows(arguments):
    """Return the planned and the actual length of each window of Stan's windowed_adaptation."""
    remaining = arguments["iter_warmup"] - arguments["adapt_init_phase"]
    remaining -= arguments["adapt_step_size"]
    planned = arguments["adapt_metric_window"]
    windows = []
    while remaining > 0:
        is_last = bool(windows) and 3 * planned > remaining
        actual = remaining if is_last else min(planned, remaining)
        windows.append((planned, actual))
        remaining -= actual
        planned *= 2
    return windows


@pytest.mark.parametrize("target_accept", [0.8, 0.95])
def test_metric_windows_are_whole(target_accept):
    for warmup in range(20, 2500):
        settings = Settings(1, 4, 1000, warmup, target_accept, 10, "diag_e", 1.0)
        windows = list_metric_windows(settings.to_cmdstanpy_arguments())
        assert windows, warmup
        assert all(actual >= planned >= 5 for planned, actual in windows), warmup


@pytest.mark.parametrize(
    ("metric", "max_treedepth", "expected"),
    [
        ("unit_e", 3, [False, False]),  # The automatic depth for this step size.
        ("unit_e", 2, [False, True]),
        ("unit_e", 10, [False, True]),
        ("diag_e", 3, [False, True]),
    ],
)
def test_only_unintended_truncation_reaches_max_treedepth(metric, max_treedepth, expected):
    settings = Settings(1, 4, 1000, 60, 0.7, max_treedepth, metric, 0.5)
    tree_depths = np.array([max_treedepth - 1, max_treedepth])
    assert find_saturated_transitions(settings, tree_depths).tolist() == expected


def test_arviz_diagnose_accepts_short_trajectories(verbal):
    assert (verbal.idata.sample_stats["tree_depth"] == verbal.run.settings.max_treedepth).any()
    _, results = az.diagnose(verbal.idata, return_diagnostics=True, show_diagnostics=False)
    assert results["treedepth"]["n_max"] == 0
