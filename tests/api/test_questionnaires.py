"""Parameter recovery for discriminations, scales, latent regression, groups and ordinal models."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import stanirt as si
from tests.assertions import assert_covers, call_without_warnings, expect_error
from tests.simulated import draw_categories, draw_exact_traits, simulate_rasch, simulate_responses

pytestmark = pytest.mark.usefixtures("programs")

LINEAR_TREE = si.Tree.linear([1, 2, 3])
MIDPOINT_TREE = si.Tree.midpoint([1, 2, 3, 4, 5])
SECOND_STAGE = {"second": ["node2", "node3"]}


def fit_and_assert_convergence(model):
    """Fit `model`. pytest turns any StanirtWarning, such as for divergences, into an error."""
    fit = model.fit(seed=1)
    assert fit.diagnostics()["ok"].all()
    return fit


def compute_coverage(scores, traits):
    """Return the proportion of the true `traits` that lie within the intervals of `scores`."""
    true_values = traits.ravel()
    is_covered = (scores["lower"] < true_values) & (true_values < scores["upper"])
    return is_covered.mean()


@pytest.mark.slow
def test_estimates_match_itemresponsetrees_vignette(shared_data):
    table = shared_data("jackson_vignette_321.csv").drop(columns="source_row")
    tree_model = si.IRTree(table, MIDPOINT_TREE, discrimination=["direction"])
    tree_fit = fit_and_assert_convergence(tree_model)
    graded_fit = fit_and_assert_convergence(si.Ordinal(table, [1, 2, 3, 4, 5]))
    assert_covers(tree_fit.summary("sd_person"), np.sqrt([0.888, 2.08]), min_coverage=1)
    assert_covers(tree_fit.summary("cor_person"), [-0.107, -0.826, 0.179], min_coverage=1)

    tree_scores = tree_fit.persons()["mean"].xs("direction", level="trait")
    graded_scores = graded_fit.persons()["mean"]
    assert np.corrcoef(tree_scores, graded_scores)[0, 1] == pytest.approx(0.902, abs=0.015)

    fits = {"tree": tree_fit, "graded": graded_fit}
    ranking = call_without_warnings(si.compare, fits, unit="person")
    assert list(ranking.index) == ["tree", "graded"]


def test_2pl_tree_recovers_discriminations():
    rng = np.random.default_rng(1)
    discriminations = np.exp(rng.normal(0.3, 0.4, 8))
    easiness = rng.normal(0.3, 0.7, (8, 2))
    traits = draw_exact_traits(rng, 500, [1, 0.9], 0.4)
    loadings = np.column_stack([discriminations, np.ones(8)])
    table = simulate_responses(rng, LINEAR_TREE, traits[:, None] * loadings + easiness)

    fit = fit_and_assert_convergence(si.IRTree(table, LINEAR_TREE, discrimination=["node1"]))
    assert_covers(fit.discriminations(), discriminations)
    assert_covers(fit.summary(["b", "sd_person", "cor_person"]), [*easiness.T.ravel(), 0.9, 0.4])
    # The SD of a trait with discriminations is fixed at 1.
    posterior = fit.idata.posterior
    assert (posterior["sd_person"][..., 0] == 1).all()
    assert float(posterior["r_person"][..., 0].std()) == pytest.approx(1, abs=0.03)


def test_scales_with_reverse_keyed_items_share_response_style_traits():
    rng = np.random.default_rng(12)
    trait_sds = [1.8, 1.2, 0.7, 1.4]
    traits = draw_exact_traits(rng, 300, trait_sds, 0.2)
    easiness = rng.normal([-1, 0, -0.5], 0.5, (10, 3))
    # The trait of each item at the nodes midpoint, direction and extreme.
    trait_indices = np.column_stack([np.full(10, 2), np.repeat([0, 1], 5), np.full(10, 3)])
    table = simulate_responses(rng, MIDPOINT_TREE, traits[:, trait_indices] + easiness)
    reversed_items = ["Q2", "Q7"]
    table[reversed_items] = 6 - table[reversed_items]
    items = list(table.columns)
    scales = {"E": items[:5], "A": items[5:]}

    model = si.IRTree(table, MIDPOINT_TREE, scales=scales, reverse=reversed_items)
    fit = fit_and_assert_convergence(model)
    assert list(fit.reliability().index) == ["E", "A", "midpoint", "extreme"]
    assert_covers(fit.summary(["b", "sd_person"]), [*easiness.T.ravel(), *trait_sds])
    persons = fit.persons()
    assert compute_coverage(persons, traits) > 0.93
    np.testing.assert_allclose(fit.score(table)["mean"], persons["mean"], atol=0.25)
    # Predictions for a reverse-keyed item use the coding of the data.
    predicted_means = fit.predict().xs("Q2", level="item") @ np.arange(1, 6)
    assert np.corrcoef(predicted_means, table["Q2"])[0, 1] > 0.5


@pytest.mark.parametrize(
    ("sharing", "coefficient_count", "trait_count"),
    [
        pytest.param(si.Sharing(traits=SECOND_STAGE), 18, 2, id="traits"),
        pytest.param(si.Sharing(items=SECOND_STAGE), 12, 3, id="items"),
        pytest.param(si.Sharing(traits=SECOND_STAGE, items=SECOND_STAGE), 12, 2, id="both"),
    ],
)
def test_traits_and_item_parameters_are_shared_independently(
    sharing, coefficient_count, trait_count
):
    rng = np.random.default_rng(3)
    tree = si.Tree.nested([1, 2, 3, 4])
    stage_of_node = [0, 1, 1]
    easiness = rng.normal(0, 0.7, (6, 2))[:, stage_of_node]
    traits = draw_exact_traits(rng, 200, [1.3, 1.3], 0)
    table = simulate_responses(rng, tree, traits[:, None, stage_of_node] + easiness)

    fit = call_without_warnings(si.IRTree(table, tree, sharing=sharing).fit, seed=1)
    assert fit.diagnostics()["ok"].all()
    assert len(fit.summary("b")) == coefficient_count
    assert len(fit.summary("sd_person")) == trait_count
    assert_covers(fit.item_effects(), easiness, min_coverage=0.8)


def test_item_specific_trees_with_skip_node_recover_item_effects():
    rng = np.random.default_rng(4)
    skip_tree = LINEAR_TREE.with_skip()
    binary_tree = si.Tree.linear(["no", "yes"])
    traits = draw_exact_traits(rng, 250, [1, 1, 1], 0.3)
    easiness = rng.normal([-1.5, 0.3, 0], 0.5, (6, 3))
    table = simulate_responses(rng, skip_tree, traits[:, None] + easiness)
    table["Q7"] = simulate_responses(rng, binary_tree, traits[:, None, [1]] - 0.5)["Q1"]
    trees = dict.fromkeys(table.columns, skip_tree) | {"Q7": binary_tree}

    fit = fit_and_assert_convergence(si.IRTree(table, trees))
    assert_covers(fit.item_effects(), [*easiness.ravel(), -0.5])
    probabilities = fit.predict()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)
    assert probabilities.xs("Q7", level="item")["skipped"].max() == 0


@pytest.mark.slow
def test_2pl_tree_recovers_latent_regression_and_group_differences():
    rng = np.random.default_rng(5)
    age = rng.normal(size=600)
    is_male = np.arange(600) % 2
    sd_ratios = [1.5, 0.7]
    traits = draw_exact_traits(rng, 600, [1, 1.1], 0.3) * np.where(is_male[:, None], sd_ratios, 1)
    traits += np.column_stack([0.5 * age - 0.4 * is_male, 0.6 * is_male])
    discriminations = np.exp(rng.normal(0.5, 0.25, 8))
    loadings = np.column_stack([discriminations, np.ones(8)])
    easiness = rng.normal(0.5, 0.6, (8, 2))
    table = simulate_responses(rng, LINEAR_TREE, traits[:, None] * loadings + easiness)
    table = table.assign(age=age, sex=np.where(is_male, "m", "f"))

    model = si.IRTree(
        table,
        LINEAR_TREE,
        discrimination=["node1"],
        regression={"node1": "age"},
        groups=si.Groups("sex", sds=True),
    )
    fit = fit_and_assert_convergence(model)
    assert len(fit.summary("b")) == 19
    effect_names = ["b[node[node1]:age]", "b[node[node1]:sex[m]]", "b[node[node2]:sex[m]]"]
    estimates = pd.concat([fit.summary().loc[effect_names], fit.summary("sd_ratio")])
    assert_covers(estimates, [0.5, -0.4, 0.6, *sd_ratios], min_coverage=0.8)
    assert_covers(fit.discriminations(), discriminations)
    assert compute_coverage(fit.persons(), traits) > 0.92
    assert compute_coverage(fit.score(table), traits) > 0.92


@pytest.mark.slow
@pytest.mark.parametrize(
    ("anchors", "expected_dif"),
    [
        pytest.param([], [1.2, 0, 0, 0, 0, 0], id="no anchors"),
        pytest.param(["Q2", "Q3", "Q4"], [1.2, 0, 0], id="anchors"),
    ],
)
def test_dif_recovers_shift_of_one_item(anchors, expected_dif):
    rng = np.random.default_rng(6)
    group = np.arange(700) % 2
    traits = draw_exact_traits(rng, 700, [1, 1], 0.5)
    easiness = rng.normal(0.3, 0.5, (6, 2))
    eta = traits[:, None] + easiness + 0.5 * group[:, None, None]
    eta[:, 0, 0] += 1.2 * group
    table = simulate_responses(rng, LINEAR_TREE, eta).assign(group=group)

    groups = si.Groups("group", dif=["node1"], anchors=anchors)
    fit = fit_and_assert_convergence(si.IRTree(table, LINEAR_TREE, groups=groups))
    dif = fit.dif()
    assert_covers(dif, expected_dif, min_coverage=0.66)
    assert dif.loc[("Q1", "node1", 1), "excludes_zero"]
    if not anchors:
        # The items without DIF set the zero. A sum-to-zero constraint would give them -0.2.
        assert dif["mean"].iloc[1:].mean() == pytest.approx(0, abs=0.1)


def compute_graded_probabilities(eta):
    return -np.diff(expit(eta), prepend=1, append=0)


def compute_partial_credit_probabilities(eta):
    step_logits = np.pad(eta, [(0, 0), (0, 0), (1, 0)])
    return softmax(np.cumsum(step_logits, axis=2), axis=2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family_name", "compute_probabilities"),
    [
        ("graded", compute_graded_probabilities),
        ("partial_credit", compute_partial_credit_probabilities),
    ],
)
def test_ordinal_model_recovers_item_parameters(family_name, compute_probabilities):
    rng = np.random.default_rng(7)
    categories = ["a", "b", "c", "d"]
    discriminations = np.exp(rng.normal(0.2, 0.3, 7))
    intercepts = np.array([1.5, 0, -1.2]) + rng.normal(0, 0.5, (7, 1))
    traits = draw_exact_traits(rng, 400, [1], 0)
    eta = traits[:, None] * discriminations[:, None] + intercepts
    table = draw_categories(rng, compute_probabilities(eta), categories)

    model = si.Ordinal(table, categories, family_name, discrimination=True)
    fit = fit_and_assert_convergence(model)
    assert_covers(fit.summary(["b", "discrimination"]), [*intercepts.T.ravel(), *discriminations])
    assert not fit.check("categories")["flagged"].any()
    np.testing.assert_allclose(fit.score(table)["mean"], fit.persons()["mean"], atol=0.1)
    with expect_error('"node"'):
        fit.loo("node")


def test_graded_model_gives_unobserved_categories_small_positive_probability():
    table = simulate_rasch(LINEAR_TREE, 60, 4).replace(3, 4)
    fit = fit_and_assert_convergence(si.Ordinal(table, [1, 2, 3, 4, 5]))
    probabilities = fit.predict().mean()[[3, 5]]
    assert probabilities.min() > 0
    assert probabilities.min() < probabilities.max()
    assert probabilities.max() < 0.05
