"""Fits of `IRTree`: agreement with reference values, invariances, and difficult designs."""

import warnings
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import stanirt as si
from stanirt.posterior.posterior import Posterior
from tests.assertions import (
    assert_matches,
    assert_same_posterior,
    call_without_warnings,
    compute_mean_deviance,
    mark_slow_cases,
)
from tests.simulated import build_verbal_model, simulate_rasch, to_long

pytestmark = pytest.mark.usefixtures("programs")

TWO_NODE_TREE = si.Tree.linear([1, 2, 3])
THREE_NODE_TREE = si.Tree.linear([1, 2, 3, 4])
NESTED_TREE = si.Tree.nested([1, 2, 3, 4])

RARE_NODE_DESIGN = "a node reached by under 1%"
# The arguments of `simulate_rasch`: tree, person count, item count and options.
DIFFICULT_DESIGNS = {
    **{f"10 by 20, seed {seed}": (NESTED_TREE, 10, 20, {"seed": seed}) for seed in range(5)},
    "a correlation of 0.99": (TWO_NODE_TREE, 300, 10, {"cor": 0.99}),
    "1,000 persons, 3 items": (TWO_NODE_TREE, 1000, 3, {}),
    "one SD of 0": (TWO_NODE_TREE, 300, 10, {"sd": [1.2, 0]}),
    "SDs of 4": (TWO_NODE_TREE, 300, 10, {"sd": 4}),
    "90% missing": (THREE_NODE_TREE, 300, 20, {"missing": 0.9}),
    RARE_NODE_DESIGN: (THREE_NODE_TREE, 300, 10, {"shift": np.array([-2.4, -4.4, 0])}),
}


def test_verbal_aggression_posterior_matches_brms(verbal):
    expected = {
        "sd_person[node[node1]]": (1.404, 0.074),
        "sd_person[node[node2]]": (1.388, 0.091),
        "cor_person[node[node1], node[node2]]": (0.374, 0.066),
        "b[item[S1WantCurse]:node[node1]]": (1.237, 0.159),
        "b[item[S1WantCurse]:node[node2]]": (0.393, 0.179),
    }
    summary = verbal.summary()
    # The brms run had an effective sample size of about 800.
    assert_matches(summary, expected, rounding=5e-4, reference_error=800**-0.5)
    assert verbal.diagnostics()["ok"].all()
    assert summary["r_hat"].max() <= 1.01


def test_verbal_aggression_information_criteria_match_brms():
    # An estimate from 4,000 draws has a Monte Carlo error of 1.6, both here and in brms.
    fit = build_verbal_model().fit(seed=1, draws=4000)
    assert compute_mean_deviance(fit, "loo", "node") == pytest.approx(11783.6, abs=5)
    assert compute_mean_deviance(fit, "waic", "node") == pytest.approx(11776.1, abs=5)

    # brms conditions on the traits. Integrating them out removes a bias of about 1.5.
    posterior = fit.posterior
    effects = posterior.get_effects(fit.spec.person_group, np.arange(316))
    conditional = Posterior(fit.spec, posterior.values | {"r_person": effects}, 4, 1)
    deviance = compute_mean_deviance(SimpleNamespace(posterior=conditional), "loo", "response")
    assert deviance == pytest.approx(11783.4, abs=5)
    assert fit.loo().deviance == pytest.approx(deviance - 1.5, abs=3)


@pytest.mark.parametrize("name", mark_slow_cases(DIFFICULT_DESIGNS, "%", "1,000"))
def test_difficult_design_converges_with_default_settings(name):
    tree, person_count, item_count, options = DIFFICULT_DESIGNS[name]
    table = simulate_rasch(tree, person_count, item_count, **options)
    if name == RARE_NODE_DESIGN:
        assert 0 < (table > 2).mean(axis=None) < 0.01
    fit = call_without_warnings(lambda: si.IRTree(table, tree).fit(seed=1))
    diagnostics = fit.diagnostics()
    assert diagnostics["ok"].all(), diagnostics


def test_big_five_responses_with_strong_correlation_converge(shared_data):
    table = shared_data("jackson_vignette_321.csv").iloc[:250, 1:7]
    model = si.IRTree(table, si.Tree.midpoint(range(1, 6)))
    fit = call_without_warnings(model.fit, seed=1)
    assert fit.diagnostics()["ok"].all()
    assert fit.summary("cor_person")["mean"].min() < -0.7


@pytest.mark.slow
def test_fit_warns_of_trait_correlation_near_one():
    table = simulate_rasch(TWO_NODE_TREE, 400, 12, cor=0.9999, sd=1.5)
    with pytest.warns(si.StanirtWarning, match='"node1" and "node2" by person is near 1'):
        si.IRTree(table, TWO_NODE_TREE).fit(seed=1)


@pytest.mark.parametrize("category", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_constant_responses_fit_with_declared_categories(category):
    table = pd.DataFrame(category, range(10), list("abcd"))
    with warnings.catch_warnings(record=True, action="always") as recorded_warnings:
        fit = si.IRTree(table, THREE_NODE_TREE).fit(seed=1)

    is_ok = fit.diagnostics()["ok"]
    assert is_ok.drop("divergences").all()
    assert np.isfinite(fit.summary()["mean"]).all()
    if not is_ok["divergences"]:
        # With complete separation at all three nodes, the likelihood does not bound the SDs, and a
        # few transitions diverge in the tail.
        assert category == 3
        assert any("diverged" in str(warning) for warning in recorded_warnings)

    probabilities = fit.predict()
    assert list(probabilities) == [1, 2, 3, 4]
    assert probabilities.mean().idxmax() == category
    assert fit.node_effects()["prior_only"].tolist() == [False, category == 1, category == 1]


def test_item_and_person_without_responses_follow_prior():
    table = simulate_rasch(TWO_NODE_TREE, 80, 5).astype(float).assign(Q5=np.nan)
    table.loc[7] = np.nan
    fit = si.IRTree(table, TWO_NODE_TREE).fit(seed=1)

    summary = fit.summary()
    expected_names = ["b[item[Q5]:node[node1]]", "b[item[Q5]:node[node2]]"]
    assert list(summary.index[summary["prior_only"]]) == expected_names
    # Given the other four effects, this is the normal prior with a common level of SD 5.
    covariance = 5**2 + 3**2 * (np.eye(5) - 1 / 5)
    weights = np.linalg.solve(covariance[:4, :4], covariance[:4, 4])
    other_effects = fit.idata.posterior["b"].to_numpy().reshape(-1, 10)[:, :4]
    conditional_means = other_effects @ weights
    variance = covariance[4, 4] - covariance[:4, 4] @ weights + conditional_means.var()
    expected = {expected_names[0]: (conditional_means.mean(), np.sqrt(variance))}
    assert_matches(summary, expected, rounding=0)

    person = fit.persons().loc[7]
    assert person["answers"].tolist() == [0, 0]
    assert person["mean"].abs().max() < 0.1
    population_sd = fit.summary("sd_person")
    expected_sd = np.hypot(population_sd["mean"], population_sd["sd"])
    np.testing.assert_allclose(person["sd"], expected_sd, rtol=0.08)


def test_posterior_is_invariant_to_row_and_column_order():
    formula = "0 + node + item + (1 | person)"
    table = simulate_rasch(TWO_NODE_TREE, 50, 5)
    shuffled_table = table.sample(frac=1, random_state=0).iloc[:, ::-1]
    original_fit = si.IRTree(table, TWO_NODE_TREE, formula).fit(seed=1)
    shuffled_model = si.IRTree(shuffled_table, TWO_NODE_TREE, formula, reference={"item": "Q1"})
    shuffled_fit = shuffled_model.fit(seed=2)

    names = ["b", "sd_person", "r_person"]
    assert_same_posterior(original_fit.summary(names), shuffled_fit.summary(names))
    ranking = si.compare({"original": original_fit, "shuffled": shuffled_fit})
    assert ranking["se_diff"].max() < 0.5


def test_default_priors_are_invariant_to_covariate_origin_and_units():
    formula = "0 + item:node + node:x + (1 | person)"
    table = simulate_rasch(TWO_NODE_TREE, 80, 4)
    covariate = np.random.default_rng(0).normal(size=80)
    standard_table = table.assign(x=covariate)
    rescaled_table = table.assign(x=20_000 + 10 * covariate)
    standard_fit = si.IRTree(standard_table, TWO_NODE_TREE, formula).fit(seed=1)
    rescaled_fit = si.IRTree(rescaled_table, TWO_NODE_TREE, formula).fit(seed=1)
    assert rescaled_fit.run.program == "grid"

    standard_effects = standard_fit.item_effects()[["mean", "sd"]]
    rescaled_effects = rescaled_fit.item_effects()[["mean", "sd"]]
    np.testing.assert_allclose(standard_effects, rescaled_effects, atol=0.05)
    standard_slopes = standard_fit.summary("b")["mean"][-2:]
    rescaled_slopes = rescaled_fit.summary("b")["mean"][-2:]
    np.testing.assert_allclose(standard_slopes, 10 * rescaled_slopes, atol=0.03)


def test_sparse_item_bank_uses_indexed_kernel_and_recovers_sds():
    table = to_long(simulate_rasch(TWO_NODE_TREE, 200, 80, missing=0.92)).dropna()
    formula = "0 + node + (0 + node | item) + (0 + node || person)"
    columns = {"person": "id", "item": "question", "response": "answer"}
    fit = si.IRTree(table, TWO_NODE_TREE, formula, **columns).fit(seed=1)
    assert fit.run.program == "indexed"
    assert "cor_person" not in fit.idata.posterior

    summary = fit.summary(["sd_item", "sd_person"])
    errors = summary["mean"] - [0.8, 0.8, 1.2, 1.2]
    assert (errors.abs() < 3 * summary["sd"]).all()


def test_effects_are_transformed_per_draw(verbal):
    # Draws by nodes by items.
    coefficients = verbal.idata.posterior["b"].to_numpy().reshape(-1, 2, 24)
    logits = coefficients[:, 1, 1]
    item_effect = verbal.item_effects("probability", node="node2").loc["S1WantScold", "node2"]
    assert item_effect["mean"] == pytest.approx(expit(logits).mean(), abs=1e-5)
    assert item_effect["upper"] == pytest.approx(expit(np.quantile(logits, 0.975)), abs=1e-5)

    node_effects = verbal.node_effects()
    np.testing.assert_allclose(node_effects["mean"], coefficients.mean(axis=(0, 2)), atol=1e-5)
    assert node_effects["answers"].sum() == 11_195
