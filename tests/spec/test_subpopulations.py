"""Identification of differences between subpopulations, and of DIF. All data is simulated."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import stanirt as si
from stanirt.posterior import posterior as posterior_module
from stanirt.posterior.predictor import PosteriorPredictor
from stanirt.posterior.prior_draws import draw_from_priors
from tests.assertions import call_without_warnings, expect_error
from tests.simulated import simulate_rasch, simulate_responses

BINARY = si.Tree.linear([0, 1])
LINEAR = si.Tree.linear([1, 2, 3])
ITEMS = [f"Q{number}" for number in range(1, 7)]
TABLE = simulate_rasch(LINEAR, 60, 6).assign(g=["a", "b", "c"] * 20)


def blank_items(table, items, is_selected):
    table = table.astype(dict.fromkeys(items, float))
    table.loc[is_selected, items] = np.nan
    return table


def build_model(table, formula=None, **options):
    return call_without_warnings(si.IRTree, table, LINEAR, formula, items=ITEMS, **options)


BOOKLETS = blank_items(
    blank_items(TABLE, ITEMS[:3], TABLE["g"] == "c"), ITEMS[3:], TABLE["g"] != "c"
)
UNSEEN_ITEM = blank_items(TABLE, ["Q1"], TABLE["g"] == "c")


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (BOOKLETS, {"groups": si.Groups("g")}),
        (BOOKLETS, {"groups": si.Groups("g", dif=True)}),
        (BOOKLETS, {"regression": "g", "discrimination": True}),
        (BOOKLETS, {"formula": "0 + item:node + g + (1 | person)"}),
        (UNSEEN_ITEM, {"groups": si.Groups("g", dif=True, anchors=["Q1"])}),
    ],
)
def test_difference_without_common_item_is_rejected(table, options):
    with expect_error("g[c]", "not identified"):
        build_model(table, **options)


def test_random_items_link_booklets():
    model = build_model(BOOKLETS, "0 + node + (1 | item) + (1 | person)", groups=si.Groups("g"))
    assert model.spec.get_terms("b")[-1].columns == ("g[b]", "g[c]")


@pytest.mark.usefixtures("programs")
@pytest.mark.parametrize(("reference", "expected"), [("a", {"c"}), ("c", {"a", "b"})])
def test_dif_of_unseen_item_is_prior_only(reference, expected):
    model = build_model(UNSEEN_ITEM, groups=si.Groups("g", dif=True), reference={"g": reference})
    table = call_without_warnings(model.fit, seed=1, chains=1, draws=50, warmup=50).dif()
    marked = table[table["prior_only"]].index.droplevel("node")
    assert set(marked) == {("Q1", level) for level in expected}


@pytest.mark.parametrize(
    "options",
    [
        {"discrimination": ["node1"]},
        {"formula": "0 + item:node + (1 | person)"},
        {"formula": "0 + node + (1 | item) + (node | person)"},
        {"sharing": si.Sharing(items={"both": ["node1", "node2"]})},
    ],
)
def test_linking_leaves_the_predictor_unchanged(options, monkeypatch):
    spec = build_model(UNSEEN_ITEM, groups=si.Groups("g", dif=True), **options).spec
    linked = draw_from_priors(spec, 20, seed=1)
    monkeypatch.setattr(posterior_module, "link_subpopulations", lambda *_: None)
    unlinked = draw_from_priors(spec, 20, seed=1)
    assert np.abs(linked.values["dif"] - unlinked.values["dif"]).max() > 0.1
    predictors = [PosteriorPredictor(draws, spec.frame) for draws in (linked, unlinked)]
    actual, expected = (predictor.compute_eta(slice(None)) for predictor in predictors)
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)


def test_nodes_without_dif_anchor_their_trait():
    formula = "0 + item:node + (1 | person)"
    (term,) = build_model(TABLE, formula, groups=si.Groups("g", dif=["node2"])).spec.get_terms(
        "dif"
    )
    assert term.free_count == len(term.columns)


@pytest.mark.usefixtures("programs")
def test_dif_in_a_minority_of_items_does_not_flag_the_others():
    group = np.arange(800) % 2
    true_dif = np.array([1.5, 1.5, 0, 0, 0, 0, 0, 0])
    models = []
    for seed in range(8):
        traits = (rng := np.random.default_rng(seed)).normal(size=(800, 1))
        logits = traits + np.linspace(-1, 1, 8) + group[:, None] * true_dif
        data = simulate_responses(rng, BINARY, logits[:, :, None]).assign(g=group)
        models.append(si.IRTree(data, BINARY, groups=si.Groups("g", dif=True)))
    fits = call_without_warnings(si.fit_many, models, seed=1, chains=1, draws=400)
    is_flagged = np.array([fit.dif()["excludes_zero"] for fit in fits])
    differences = pd.DataFrame([fit.summary("b").iloc[-1] for fit in fits])
    assert is_flagged[:, :2].all()
    assert is_flagged[:, 2:].mean() < 0.11
    # Linking by the mean of all items would give 0.375.
    assert differences["mean"].mean() == pytest.approx(0, abs=0.12)
    assert ((differences["lower"] < 0) & (differences["upper"] > 0)).sum() >= 7


@pytest.mark.usefixtures("programs")
def test_weak_trait_with_discriminations_and_groups_has_no_funnel():
    rng = np.random.default_rng(11)
    logits = 0.1 * rng.normal(size=(60, 1)) + np.linspace(-0.5, 0.5, 5)
    data = pd.DataFrame((rng.random(logits.shape) < expit(logits)) * 1).assign(g=np.arange(60) % 2)
    model = si.IRTree(data, BINARY, discrimination=True, groups=si.Groups("g"))
    fit = call_without_warnings(model.fit, seed=1, warmup=200, draws=1000, target_accept=0.9)
    assert fit.diagnostics()["value"]["divergences"] < 5


@pytest.mark.parametrize(("parameter", "variance"), [("sd_ratio", 0.25), ("dif", 1)])
def test_default_prior_is_the_same_for_every_pair_of_groups(parameter, variance):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(2, size=(40, 4)), columns=list("abcd"))
    groups = si.Groups("g", sds=True, dif=True, anchors=["a", "b", "c"])
    model = call_without_warnings(
        si.IRTree, table.assign(g=np.arange(40) % 4), si.Tree.linear([0, 1]), groups=groups
    )
    contrasts = draw_from_priors(model.spec, 20_000, seed=1).get_coefficients(parameter)
    effects = np.vstack([np.zeros(20_000), contrasts])
    pair_variances = [(first - second).var() for first, second in combinations(effects, 2)]
    np.testing.assert_allclose(pair_variances, variance, rtol=0.05)


@pytest.mark.parametrize("incomplete_levels", ["", "a", "b", "c", "bc"])
@pytest.mark.parametrize("reference", ["a", "c"])
def test_default_dif_prior_is_centred_on_each_groups_items(incomplete_levels, reference):
    table = simulate_rasch(BINARY, 60, 6).assign(g=["a", "b", "c"] * 20)
    is_answered = pd.DataFrame(True, list("abc"), ITEMS)
    for level, item in zip(incomplete_levels, ITEMS, strict=False):
        table = blank_items(table, [item], table["g"] == level)
        is_answered.loc[level, item] = False
    options = {"groups": si.Groups("g", dif=True), "reference": {"g": reference}}
    (term,) = si.IRTree(table, BINARY, items=ITEMS, **options).spec.get_terms("dif")

    # Each contrast is centred over the items that its group and the reference both answered.
    is_linked = (is_answered.drop(reference) & is_answered.loc[reference]).to_numpy(float)
    first, second = (np.eye(6) - np.outer(row, row) / row.sum() for row in is_linked)
    expected = np.block([[first, first @ second / 2], [second @ first / 2, second]])
    np.testing.assert_allclose((term.basis @ term.basis.T).toarray(), expected, atol=1e-10)
    assert term.free_count == 10
