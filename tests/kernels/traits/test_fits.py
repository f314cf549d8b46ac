"""Fits on the grid: its selection, its error check, and agreement with the joint kernels."""

import pickle

import numpy as np
import pytest

import stanirt as si
from stanirt.analysis.scoring.persons import FittedTraits
from stanirt.kernels.marginal.traits import kernel
from stanirt.kernels.selection import build_program
from stanirt.sampler import grid_tuning
from stanirt.sampler.convergence import compute_convergence
from tests.assertions import assert_same_posterior, call_without_warnings, expect_error
from tests.kernels.traits.cases import ITEMS, MIDPOINT, TWO_NODES, build_tree
from tests.simulated import draw_exact_traits, simulate_rasch, simulate_responses

GRID_PROGRAM = "integrated_traits"
BINARY = si.Tree.linear([0, 1])


def simulate_model(tree, item_count, *, persons=250, sd=1.2, cor=0.3, shift=0, slope=1, gap=0):
    """Return a model of simulated data. With a `gap`, every other person's mean is that higher."""
    rng = np.random.default_rng(5)
    node_count = len(tree.nodes)
    group = np.arange(persons) % 2
    traits = draw_exact_traits(rng, persons, [sd] * node_count, cor) + gap * (group[:, None] - 0.5)
    slopes = np.geomspace(1, slope, item_count)[:, None]
    easiness = rng.normal(shift, 0.8, (item_count, node_count))
    table = simulate_responses(rng, tree, slopes * traits[:, None] + easiness)
    options = {"groups": si.Groups("group", sds=True)} if gap else {}
    items = list(table)
    return si.IRTree(
        table.assign(group=group), tree, items=items, discrimination=slope > 1, **options
    )


HARD_CASES = {
    "100 items": lambda: simulate_model(BINARY, 100, persons=150),
    "trait SD 4": lambda: simulate_model(TWO_NODES, 8, sd=4),
    "slopes of 4": lambda: simulate_model(BINARY, 10, sd=1, slope=4),
    "correlation of 0.95": lambda: simulate_model(TWO_NODES, 25, persons=300, sd=2, cor=0.95),
    "floor effects": lambda: simulate_model(BINARY, 10, persons=400, sd=1.8, shift=-3.5),
    "group three SDs away": lambda: simulate_model(TWO_NODES, 10, sd=1, gap=3),
}


@pytest.fixture(scope="module")
def model():
    return si.IRTree(simulate_rasch(TWO_NODES, 300, 8, seed=1), TWO_NODES)


@pytest.fixture(scope="module")
def fit(programs, model):
    return model.fit(seed=1)


def assert_same_persons(marginal, joint):
    """Assert that no person's mean or SD differs by five standard errors, nor their averages."""
    traits = FittedTraits(joint.posterior, 0)
    draws = traits.compute_traits(traits.person_indices)
    errors = compute_convergence(draws.reshape(-1, 4, draws.shape[-1] // 4), errors=True)
    expected = joint.persons()
    table = marginal.persons()
    for column in ("mean", "sd"):
        # The grid's persons share the Monte Carlo error of the parameters, which is at most that.
        z_scores = (table[column] - expected[column]) / (np.sqrt(2) * errors[f"mcse_{column}"])
        assert z_scores.abs().max() < 5, column
    assert (table["sd"] / expected["sd"]).mean() == pytest.approx(1, abs=0.01)
    for column in ("lower", "upper"):
        assert abs(((table[column] - expected[column]) / expected["sd"]).mean()) < 0.06


def test_grid_matches_joint_kernel(model, fit):
    joint = model.fit(seed=1, marginalize=False)
    assert (fit.run.program, joint.run.program) == (GRID_PROGRAM, "grid")
    assert "integration_error" not in joint.diagnostics().index
    assert_same_posterior(fit.summary(), joint.summary())
    assert_same_persons(fit, joint)
    assert fit.reliability().to_numpy() == pytest.approx(joint.reliability().to_numpy(), abs=0.01)
    for unit in ("response", "node", "person"):
        estimate = call_without_warnings(fit.loo, unit)
        expected = call_without_warnings(joint.loo, unit)
        assert estimate.elpd == pytest.approx(expected.elpd, abs=4)
        assert estimate.p == pytest.approx(expected.p, abs=2, rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("name", HARD_CASES)
def test_hard_case_matches_joint_kernel(programs, name):
    model = HARD_CASES[name]()
    marginal = call_without_warnings(model.fit, seed=1, marginalize=True)
    joint = call_without_warnings(model.fit, seed=1, marginalize=False)
    assert marginal.diagnostics()["ok"].all()
    assert_same_posterior(marginal.summary(), joint.summary())
    assert_same_persons(marginal, joint)


def use_coarse_grid(monkeypatch, resolution_count):
    """Start from a coarse grid, and accept any grid before sampling."""
    monkeypatch.setattr(kernel, "SPACING", 3)
    monkeypatch.setattr(kernel, "SPACING_FACTOR", 2)
    monkeypatch.setattr(kernel, "REFERENCE_STEP_COUNT", 1)
    monkeypatch.setattr(grid_tuning, "REFERENCE_STEP_COUNT", 1)
    monkeypatch.setattr(grid_tuning, "RESOLUTION_COUNT", resolution_count)
    monkeypatch.setattr(grid_tuning.TunedGrid, "is_promising", True)


def test_coarse_grid_is_refined(programs, model, fit, monkeypatch):
    use_coarse_grid(monkeypatch, resolution_count=2)
    refined = model.fit(seed=2)
    assert (refined.run.program, refined.run.attempts) == (GRID_PROGRAM, 2)
    assert_same_posterior(refined.summary(), fit.summary())


def test_coarse_grid_falls_back_to_joint_kernel(programs, model, monkeypatch):
    use_coarse_grid(monkeypatch, resolution_count=1)
    run = call_without_warnings(model.fit, seed=2, draws=100).run
    assert (run.program, run.attempts) == ("grid", 2)


def test_forced_coarse_grid_is_reported(programs, model, monkeypatch):
    use_coarse_grid(monkeypatch, resolution_count=1)
    with pytest.warns(si.ConvergenceWarning, match="too coarse"):
        coarse = model.fit(seed=2, draws=100, marginalize=True)
    assert coarse.diagnostics().loc["integration_error", "value"] > 0.03


def test_identical_traits_use_joint_kernel(programs):
    model = simulate_model(TWO_NODES, 6, persons=120, cor=0.9999)
    assert call_without_warnings(model.fit, seed=1, draws=50).run.program == "grid"


def test_small_model_uses_joint_kernel():
    assert build_program(build_tree(TWO_NODES).spec).name != GRID_PROGRAM


@pytest.mark.parametrize(
    ("build_model", "phrase"),
    [
        (lambda: build_tree(MIDPOINT, scales={"A": ITEMS[:3], "B": ITEMS[3:]}), "4 traits"),
        (lambda: build_tree(TWO_NODES, "0 + item:node + (1 + node | person)"), "exactly one trait"),
        (lambda: si.StudentAbility([1, 5, 9], trials=10), "IRTree or Ordinal"),
    ],
)
def test_forcing_is_rejected_where_grid_cannot_apply(build_model, phrase):
    with expect_error("marginalize=True", phrase):
        build_model().fit(marginalize=True)


def test_marginalize_must_be_boolean(model):
    with expect_error("marginalize", "yes"):
        model.fit(marginalize="yes")


def test_persons_are_drawn_from_stored_seed(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    assert "r_person" not in fit.posterior.values
    assert (tmp_path / "fit.nc").stat().st_size < 300 * 2 * 4000 * 4 / 4

    persons = [299, 3]
    expected = fit.idata.posterior["r_person"].isel(person=persons).to_numpy()
    for copy in (si.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        assert np.array_equal(copy.idata.posterior["r_person"].isel(person=persons), expected)
        assert copy.diagnostics().equals(fit.diagnostics())


def test_plausible_values_are_continuous_and_follow_seed(fit):
    first = fit.plausible_values(5, seed=1)
    second = fit.plausible_values(5, seed=2)
    assert first["pv1"].nunique() > 590
    means = fit.persons()["mean"]
    assert abs(np.corrcoef(first["pv1"] - means, second["pv1"] - means)[0, 1]) < 0.2
