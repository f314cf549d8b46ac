"""The default prior's common levels. All data is simulated."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import stanirt as si
from stanirt.posterior.prior_draws import draw_from_priors
from stanirt.priors.coefficients import compute_level_correction
from tests.assertions import call_without_warnings
from tests.coverage import SIMULATORS, evaluate_cell, is_covered, is_within_bounds
from tests.simulated import draw_categories, simulate_rasch

TREE = si.Tree.linear([1, 2, 3])


def build_model(item_count, formula=None, **options):
    return call_without_warnings(
        si.IRTree, simulate_rasch(TREE, 30, item_count), TREE, formula, **options
    )


@pytest.mark.parametrize("item_count", [5, 40])
def test_prior_of_each_node_mean_does_not_depend_on_item_count(item_count):
    draws = draw_from_priors(build_model(item_count).spec, 10_000, seed=1).values["b"]
    node_means = draws.reshape(2, item_count, -1).mean(axis=1)
    np.testing.assert_allclose(np.cov(node_means), 25 * np.eye(2), atol=1.8)


@pytest.mark.parametrize("model", ["graded", "partial_credit"])
def test_prior_of_mean_threshold_does_not_tighten_with_items(model):
    data = simulate_rasch(TREE, 30, 40)
    spec = call_without_warnings(si.Ordinal, data, [1, 2, 3], model).spec
    draws = draw_from_priors(spec, 10_000, seed=1).values["b"]
    # The graded model has one level for both steps, and the partial credit model one for each.
    expected_sd = 5 if model == "graded" else 5 / np.sqrt(2)
    assert draws.mean(axis=0).std() == pytest.approx(expected_sd, rel=0.035)


def test_treatment_contrasts_share_a_level():
    (level,) = build_model(6, "node + item + (1 | person)").spec.priors.common_levels
    assert level.columns.tolist() == [2, 3, 4, 5, 6]


@pytest.mark.parametrize("priors", [{"b": "normal(0, 3)"}, {"item:node": "normal(0, 3)"}])
def test_explicit_priors_stay_independent(priors):
    assert build_model(6, priors=priors).spec.priors.common_levels == ()


def test_unpooled_students_stay_independent():
    assert si.StudentAbility([1, 5, 7, 9], 10, pooling="none").spec.priors.common_levels == ()


def test_level_correction_gives_the_precision_of_the_stated_prior():
    table = pd.DataFrame({"y": [48.0, 50, 55, 47, 51, 52, 49, 53], "g": list("abcd") * 2})
    priors = si.Model("y ~ 0 + g", table).spec.priors
    level_mean, level_sd = priors.common_levels[0].prior.parameters
    deviation_sd = priors.b[0].parameters[1]
    correction, precision_mean = compute_level_correction(priors.b, priors.common_levels)
    precision = np.eye(4) / deviation_sd**2 + correction
    expected = deviation_sd**2 * (np.eye(4) - 1 / 4) + level_sd**2
    np.testing.assert_allclose(np.linalg.inv(precision), expected)
    np.testing.assert_allclose(np.linalg.solve(precision, precision_mean), level_mean)
    assert level_mean == pytest.approx(table["y"].mean(), abs=0.05)


def test_covariate_prints_one_prior_for_all_nodes():
    tree = si.Tree.midpoint([1, 2, 3, 4, 5])
    data = simulate_rasch(tree, 50, 5).assign(age=np.linspace(20, 60, 50))
    lines = str(call_without_warnings(si.IRTree, data, tree, regression="age")).splitlines()
    assert "  b[item:node] ~ common level normal(0, 5) + deviation normal(0, 3)" in lines
    assert sum("age" in line and "~" in line for line in lines) == 1


@pytest.mark.slow
@pytest.mark.usefixtures("programs")
def test_default_prior_recovers_skewed_graded_scale():
    """mirt gives a mean threshold of -3.60."""
    rng = np.random.default_rng(3)
    traits = rng.normal(size=300)
    discriminations = rng.uniform(2.2, 3.8, 28)
    difficulties = np.array([0.2, 0.9, 1.6, 2.3]) + rng.normal(0, 0.25, (28, 1))
    logits = discriminations[:, None] * (traits[:, None, None] - difficulties)
    probabilities = -np.diff(stats.logistic.cdf(logits), prepend=1, append=0)
    fit = si.Ordinal(draw_categories(rng, probabilities, range(1, 6)), range(1, 6)).fit(seed=1)
    assert is_covered(fit.persons(), traits).mean() > 0.9
    assert fit.item_effects()["mean"].mean() == pytest.approx(-3.6, abs=0.3)


@pytest.mark.slow
@pytest.mark.usefixtures("programs")
@pytest.mark.parametrize("name", SIMULATORS)
def test_intervals_cover_the_truth_on_skewed_items(name):
    _, person_coverage, item_coverage = evaluate_cell(name, True, 40, 100, 12)
    assert is_within_bounds(person_coverage, item_coverage)


def test_brms_preset_gives_thresholds_its_intercept_prior():
    data = simulate_rasch(TREE, 30, 4).assign(age=np.arange(30.0))
    model = call_without_warnings(si.Ordinal, data, [1, 2, 3], regression="age", priors="brms")
    assert list(map(str, model.spec.priors.b)) == ["student_t(3, 0, 2.5)"] * 8 + ["flat"]
