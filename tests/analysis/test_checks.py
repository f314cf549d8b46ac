"""Posterior predictive checks of item response models."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import stanirt as si
from tests.analysis.synthetic_fits import build_synthetic_fit
from tests.assertions import call_without_warnings
from tests.simulated import draw_traits, simulate_responses

CHECK_NAMES = ("categories", "scores", "items", "pairs", "persons")


@pytest.mark.slow
@pytest.mark.usefixtures("programs")
def test_checks_pass_correct_model_and_flag_injected_misfit(linear_tree):
    rng = np.random.default_rng(9)
    traits = draw_traits(rng, 400, [1.4, 1.4], 0.5)
    intercepts = rng.normal(0.2, 0.6, (12, 2))
    table = simulate_responses(rng, linear_tree, traits[:, None] + intercepts)
    correct_fit = si.IRTree(table, linear_tree).fit(seed=1)
    flag_counts = {name: int(correct_fit.check(name)["flagged"].sum()) for name in CHECK_NAMES}
    assert flag_counts == dict.fromkeys(CHECK_NAMES, 0)

    # Q4 becomes independent of the traits, and Q9 locally dependent on Q8.
    table["Q4"] = rng.permutation(table["Q4"])
    table["Q9"] = table["Q9"].where(rng.random(400) < 0.5, table["Q8"])
    misspecified_fit = si.IRTree(table, linear_tree).fit(seed=1)

    items = misspecified_fit.check("items")
    assert items.loc["Q4", "flagged"]
    assert (items["observed"] - items["replicated"]).abs().idxmax() == "Q4"
    pairs = misspecified_fit.check("pairs")
    assert pairs.loc[("Q8", "Q9"), "flagged"]
    assert pairs["observed"].idxmax() == ("Q8", "Q9")


@pytest.mark.usefixtures("programs")
def test_person_check_flags_reversed_guttman_pattern(linear_tree):
    rng = np.random.default_rng(10)
    intercepts = np.linspace(-3, 3, 20)[:, None] * np.ones(2)
    traits = draw_traits(rng, 100, [1, 1], 0.5)
    table = simulate_responses(rng, linear_tree, traits[:, None] + intercepts)
    table.loc[5] = [3] * 10 + [1] * 10
    is_flagged = si.IRTree(table, linear_tree).fit(seed=1).check("persons")["flagged"]
    assert list(is_flagged.index[is_flagged]) == [5]


def compute_score_probabilities(means, sd, item_count):
    """Return each person's sum score distribution for equal binary items, by quadrature."""
    points, weights = np.polynomial.hermite_e.hermegauss(60)
    probabilities = expit(np.add.outer(means, sd * points))
    scores = np.arange(item_count + 1)[:, None, None]
    return stats.binom.pmf(scores, item_count, probabilities) @ weights / weights.sum()


@pytest.mark.parametrize(
    ("formula", "parameters", "group_effect"),
    [
        ("1 + x + (1 | person)", {"sd_person": 1.5}, 0),
        ("1 + x + (1 | person) + (1 | school)", {"sd_person": 1.5, "r_school": 1}, 1),
        (
            "1 + x + (1 | person) + (1 | person:testlet)",
            {"sd_person": 0, "sd_person:testlet": 0, "r_person:testlet": 3},
            0,
        ),
    ],
)
def test_score_check_draws_new_persons_with_fitted_covariates(formula, parameters, group_effect):
    rng = np.random.default_rng(0)
    responses = pd.DataFrame(rng.integers(2, size=(100, 6))).add_prefix("Q")
    data = responses.assign(x=np.arange(100) % 2, school=np.arange(100) // 20)
    item_data = pd.DataFrame({"testlet": list("aaabbb")}, responses.columns)
    tree = si.Tree.linear([0, 1])
    model = si.IRTree(data, tree, formula, items=list(responses), item_data=item_data)
    fit = build_synthetic_fit(model, parameters | {"b": [-1, 2], "r_person": 3}, 2000)

    means = group_effect - 1 + 2 * data["x"].to_numpy()
    expected = compute_score_probabilities(means, parameters["sd_person"], 6).sum(axis=1)
    # The standard error of a mean count is at most sqrt(25 / 2000) = 0.11.
    np.testing.assert_allclose(fit.check("scores")["replicated"], expected, atol=0.55)


@pytest.mark.parametrize(
    ("tree", "rows", "expected_scores", "observed_scores"),
    [
        (si.Tree.linear([1, 2, 3]), [[1, 3], [3, 2], [3, 1]], [2, 3, 4, 5, 6], [2, 5, 6]),
        (si.Tree.linear([1, 2, 3]), [[1, None], [3, 2]], [1, 2, 3, 4, 5, 6], [1, 5]),
        (si.Tree.linear([-2, 0, 2]), [[-2, 2], [2, 0]], [-4, -2, 0, 2, 4], [-4, 2]),
        (si.Tree.linear([0, 0.5, 1]), [[0, 0.5], [1, 0]], [0, 0.5, 1, 1.5, 2], [0.5, 2]),
        (si.Tree.linear(["no", "yes"]), [["no", "yes"], ["no", "no"]], [0, 1, 2], [0, 1]),
        (si.Tree.linear([1, 2]).with_skip(9), [[9, 9], [2, 2]], [0, 1, 2, 3, 4], [0, 3]),
    ],
)
def test_score_check_sums_keyed_values_of_declared_scale(
    tree, rows, expected_scores, observed_scores
):
    data = pd.DataFrame(rows, columns=["Q1", "Q2"])
    model = si.IRTree(data, tree, "1 + (1 | person)", reverse=["Q2"])
    table = build_synthetic_fit(model).check("scores").droplevel("scale")
    assert table.index.tolist() == expected_scores
    assert table.index[table["observed"] > 0].tolist() == observed_scores
    assert table["replicated"].sum() == pytest.approx(len(data))


@pytest.mark.usefixtures("programs")
def test_score_check_flags_bimodal_trait():
    rng = np.random.default_rng(5)
    logits = rng.choice([-1.5, 1.5], 300)[:, None] + np.linspace(-1, 1, 20)
    data = pd.DataFrame((rng.random(logits.shape) < expit(logits)) * 1).add_prefix("Q")
    table = si.IRTree(data, si.Tree.linear([0, 1])).fit(seed=1).check("scores")
    # The fitted normal population expects 15.0 persons at a sum score of 10.
    assert table["replicated"].iloc[10] == pytest.approx(15.0, rel=0.15)
    assert table["flagged"].any()


@pytest.mark.usefixtures("programs")
def test_score_check_of_long_test_matches_numerical_integration():
    model = si.StudentAbility([100, 400, 650, 990], 1000, priors={"sd": "gamma(20, 10)"})
    fit = call_without_warnings(model.fit, seed=1, chains=1, draws=20)
    intercepts = fit.posterior.values["b"][0]
    sds = fit.posterior.values["sd_student"][0]
    logits = np.linspace(-25, 25, 5001)
    weights = stats.norm.pdf(logits[:, None], intercepts, sds).mean(axis=1) * np.diff(logits)[0]
    expected = 4 * stats.binom.pmf(np.arange(1001)[:, None], 1000, expit(logits)) @ weights
    np.testing.assert_allclose(fit.check("scores")["replicated"], expected, rtol=3e-3)
