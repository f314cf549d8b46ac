"""The conditions under which `compare` ranks fits."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp

import stanirt as si
from tests.analysis.synthetic_fits import build_synthetic_fit
from tests.assertions import call_without_warnings, expect_error
from tests.simulated import VERBAL_TREE, simulate_rasch


@pytest.mark.usefixtures("programs")
def test_compare_ranks_different_trees_by_response_but_not_by_node():
    table = pd.DataFrame([[1, 2, 3]] * 4, columns=list("abc"))
    trees = {"linear": si.Tree.linear([1, 2, 3, 4]), "nested": si.Tree.nested([1, 2, 3, 4])}
    fits = {name: si.IRTree(table, tree, "0 + node").fit(seed=1) for name, tree in trees.items()}

    # The numbers of node rows are equal, so the error must come from comparing the trees.
    assert len(fits["linear"].loo("node").pointwise) == len(fits["nested"].loo("node").pointwise)
    with expect_error("different trees", 'unit="response"'):
        si.compare(fits, unit="node")

    ranking = call_without_warnings(si.compare, fits)
    assert ranking["elpd"].is_monotonic_decreasing
    assert ranking["elpd_diff"].iloc[0] == 0


def test_compare_rejects_fits_of_different_responses(verbal):
    table = si.datasets.verbal_aggression().iloc[:, 2:]
    table.iloc[0, 0] = "yes"
    modified_fit = si.IRTree(table, VERBAL_TREE, "0 + node").fit(seed=1)
    with expect_error("same observations"):
        si.compare({"a": verbal, "b": modified_fit})


def build_grouped_table(row_count):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"g": rng.integers(8, size=row_count), "x": rng.normal(size=row_count)})
    return table.assign(y=rng.normal(size=row_count) + table["g"] / 4)


@pytest.mark.parametrize("row_count", [40, 6_000])
@pytest.mark.parametrize("resets_index", [False, True])
def test_compare_holds_out_levels_from_pooled_model(row_count, resets_index):
    table = build_grouped_table(row_count)
    shuffled = table[["x", "y"]].sample(frac=1, random_state=1, ignore_index=resets_index)
    priors = {"b": "normal(0.5, 0.02)"}
    pooled_fit = build_synthetic_fit(si.Model("y ~ 0 + x", shuffled, priors=priors), {"sigma": 1})
    multilevel_fit = build_synthetic_fit(si.Model("y ~ x + (1 | g)", table))
    fits = {"pooled": pooled_fit, "multilevel": multilevel_fit}

    ranking = si.compare(fits, unit="g", criterion="waic")

    means = np.outer(table["x"], pooled_fit.idata.posterior["b"])
    row_densities = pd.DataFrame(stats.norm.logpdf(table[["y"]], means))
    level_densities = row_densities.groupby(table["g"]).sum().to_numpy()
    expected = logsumexp(level_densities, 1, 1 / 400) - level_densities.var(axis=1, ddof=1)
    assert ranking.loc["pooled", "elpd"] == pytest.approx(expected.sum())
    differences = expected - multilevel_fit.waic("g").pointwise["elpd"]
    assert ranking["se_diff"].max() == pytest.approx(8**0.5 * differences.std())


def test_compare_by_person_ties_pooled_model_with_zero_trait_variance():
    table = simulate_rasch(si.Tree.linear([1, 2, 3]), 20, 3, missing=0.2)
    b = [1, 0.5, 0, -1, -0.5, -2]
    pooled_model = si.IRTree(table.iloc[::-1], si.Tree.linear([1, 2, 3]), "0 + item:node")
    tree_model = si.IRTree(table, si.Tree.linear([1, 2, 3]), "0 + item:node + (1 | person)")
    fits = {
        "pooled": build_synthetic_fit(pooled_model, {"b": b}),
        "tree": build_synthetic_fit(tree_model, {"b": b, "sd_person": 1e-3}),
    }
    ranking = call_without_warnings(si.compare, fits, unit="person")
    assert ranking["elpd_diff"].min() > -0.01
    assert ranking["se_diff"].max() < 0.01


def test_compare_by_student_equals_compare_by_response():
    scores = pd.Series([1, 9, 4, 7, 2], list("edcba"))
    fits = {
        pooling: build_synthetic_fit(si.StudentAbility(scores, 10, pooling=pooling))
        for pooling in ("complete", "none", "partial")
    }
    by_student = call_without_warnings(si.compare, fits, unit="student", criterion="waic")
    by_response = call_without_warnings(si.compare, fits, criterion="waic")
    pd.testing.assert_frame_equal(by_student, by_response, rtol=1e-3)


def test_compare_rejects_unit_that_no_model_has_or_that_contains_another_group():
    table = build_grouped_table(40).assign(school=lambda table: table["g"] // 2)
    fits = {
        name: build_synthetic_fit(si.Model(f"y ~ (1 | {name})", table)) for name in ("g", "school")
    }
    with expect_error("unit", '"district"'):
        si.compare(fits, unit="district")
    with expect_error("nested levels of g"):
        si.compare(fits, unit="school")


def test_arviz_plots_ranking():
    table = build_grouped_table(40)
    fits = {
        formula: build_synthetic_fit(si.Model(formula, table)) for formula in ("y ~ 1", "y ~ x")
    }
    ranking = si.compare(fits, criterion="waic")
    axes = az.plot_compare(ranking).viz["plot"].item()
    assert np.ptp(axes.lines[1].get_xdata()) == pytest.approx(2 * ranking["se_diff"].iloc[1])


def test_compare_names_model_in_warning():
    model = si.Model("y ~ x", build_grouped_table(40))
    fits = {
        "prior draws": build_synthetic_fit(model),
        "constant": build_synthetic_fit(model, {"b": 0, "sigma": 1}),
    }
    with pytest.warns(si.StanirtWarning, match='^Model "prior draws": LOO by response') as records:
        si.compare(fits)
    assert [record.filename for record in records] == [__file__]
