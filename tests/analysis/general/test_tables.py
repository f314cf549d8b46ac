"""Loadings, item parameters, curves and counts of the general form."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import stanirt as si
from stanirt.analysis.scoring.curves import Curves
from tests.analysis.general.conftest import build_case
from tests.analysis.general.equations import build_quadrature
from tests.analysis.synthetic_fits import build_synthetic_fit
from tests.assertions import call_without_warnings, expect_error
from tests.reference.cases import (
    BINARY_TREE,
    EXAM,
    ITEMS,
    KEYED,
    RATING_TREE,
    RATINGS,
    define_exam,
    define_ratings,
    define_styles,
)

INTERCEPTS = np.linspace(-1, 1, 6)
DISCRIMINATIONS = np.linspace(0.7, 1.7, 6)
GUESSING = np.linspace(0.1, 0.3, 6)


@pytest.fixture(scope="module")
def exam_fit():
    model = call_without_warnings(define_exam(guessing=True, discrimination=True))
    parameters = {"b": INTERCEPTS, "discrimination": DISCRIMINATIONS, "guessing": GUESSING}
    return build_synthetic_fit(model, parameters, draw_count=28)


def compute_exam_probabilities(grid):
    return GUESSING + (1 - GUESSING) * expit(INTERCEPTS + DISCRIMINATIONS * grid[:, None])


def test_loadings_list_each_trait_at_each_node():
    case = build_case("shift with content loading")
    parameters = case.equations.parameters
    table = case.fit.loadings()
    assert table.index.names == ["item", "node", "trait"]
    assert list(table.index.unique("item")) == ITEMS
    for item in ITEMS:
        midpoint, direction, extreme = (
            parameters["discrimination"][f"item[{item}]:stage[{stage}]"]
            for stage in RATING_TREE.nodes
        )
        content = parameters["content_loading"][f"item[{item}]"]
        expected = {
            ("midpoint", "midpoint"): midpoint,
            ("direction", "direction"): direction,
            ("direction", "acquiescence"): -1 if item in KEYED else 1,
            ("extreme_low", "direction"): -content,
            ("extreme_low", "extreme"): extreme,
            ("extreme_high", "direction"): content,
            ("extreme_high", "extreme"): extreme,
        }
        assert table["mean"][item].to_dict() == pytest.approx(expected)
    assert table["fixed"].tolist() == [trait == "acquiescence" for _, _, trait in table.index]


def test_loadings_of_styles_are_differences_of_scoring_weights():
    means = build_case("ragged styles").fit.loadings()["mean"].xs("extreme", level="trait")
    assert means["Q4"].to_dict() == {"step1": -1, "step4": 1}
    assert means["Q3"].to_dict() == {"step1": -1, "step2": 1}
    assert "Q1" not in means


def test_loadings_summarise_the_draws():
    model = call_without_warnings(define_ratings(content_loading=True))
    fit = build_synthetic_fit(model)
    draws = -fit.idata.posterior["content_loading"].to_numpy().ravel()
    row = fit.loadings(interval=0.5).loc["Q3", "extreme_low", "direction"]
    expected = [draws.mean(), draws.std(ddof=1), *np.quantile(draws, [0.25, 0.75])]
    assert row.iloc[:4].tolist() == pytest.approx(expected, abs=1e-5)


def test_loadings_require_traits_that_the_cells_determine():
    with expect_error("require an IRTree or Ordinal"):
        build_synthetic_fit(si.StudentAbility([1, 5], 10), draw_count=4).loadings()
    model = call_without_warnings(define_ratings("item + (0 + zq_age | person)"))
    with expect_error("loadings", "zq_age"):
        build_synthetic_fit(model, draw_count=4).loadings()


def test_item_parameters_of_the_3pl_model(exam_fit):
    expected = {"discrimination": DISCRIMINATIONS, "intercept[node1]": INTERCEPTS}
    expected = pd.DataFrame(expected | {"guessing": GUESSING}, ITEMS).rename_axis("item")
    pd.testing.assert_frame_equal(
        exam_fit.item_parameters(), expected, atol=1e-6, check_index_type=False
    )
    classical = exam_fit.item_parameters("difficulty")
    assert list(classical) == ["discrimination", "difficulty[node1]", "guessing"]
    np.testing.assert_allclose(classical["difficulty[node1]"], -INTERCEPTS / DISCRIMINATIONS, 1e-5)
    np.testing.assert_allclose(
        exam_fit.item_effects("probability", node="guess")["mean"], GUESSING, 1e-5
    )


def test_item_parameters_include_the_slopes_of_further_traits():
    case = build_case("styles with discriminations")
    table = case.fit.item_parameters()
    discriminations = case.equations.parameters["discrimination"]
    for column, trait in [("discrimination", "content"), ("discrimination[zq_own]", "zq_own")]:
        expected = discriminations[[f"item[{item}]:trait[{trait}]" for item in ITEMS]]
        np.testing.assert_allclose(table[column], expected)
        np.testing.assert_allclose(case.fit.discriminations()["mean"].xs(trait, level=1), expected)
    with expect_error("at most one trait"):
        case.fit.item_parameters("difficulty")

    case = build_case("content loading in schools")
    expected = case.equations.parameters["content_loading"].repeat(3)
    np.testing.assert_allclose(case.fit.item_parameters()["content_loading"], expected)


def test_information_of_the_3pl_model(exam_fit):
    table = exam_fit.information().loc["node1"]
    correct = compute_exam_probabilities(table.index.to_numpy())
    known = (correct - GUESSING) / (1 - GUESSING)
    expected = DISCRIMINATIONS**2 * known**2 * (1 - correct) / correct
    np.testing.assert_allclose(table, expected, rtol=1e-4)


def test_score_table_of_the_3pl_model(exam_fit):
    grid = np.linspace(-8, 8, 401)
    correct = compute_exam_probabilities(grid)
    densities = np.zeros((len(ITEMS) + 1, len(grid)))
    for pattern in product([0, 1], repeat=len(ITEMS)):
        likelihood = np.where(pattern, correct, 1 - correct).prod(axis=1)
        densities[sum(pattern)] += likelihood * np.exp(-(grid**2) / 2)
    table = exam_fit.score_table()
    np.testing.assert_allclose(table["mean"], densities @ grid / densities.sum(axis=1), atol=1e-4)
    np.testing.assert_allclose(table["probability"], densities.sum(axis=1) / densities.sum(), 1e-4)


@pytest.mark.parametrize(
    "name", ["shift with content loading", "acquiescence mixture", "ragged styles"]
)
def test_curves_and_information_average_over_the_other_traits(name):
    case = build_case(name)
    equations = case.equations
    covariance = equations.get_covariance()
    samples, weights = build_quadrature(np.zeros(len(covariance)), covariance)
    curves = Curves(case.fit.posterior)
    information = case.fit.information()["Q2"]

    def compute_probabilities(values):
        traits = dict(zip(equations.trait_names, values, strict=True))
        return equations.compute_probabilities("Q2", equations.table.iloc[0], traits)

    for trait, trait_name in enumerate(equations.trait_names):
        curve = curves.compute_category_curves(ITEMS.index("Q2"), trait).iloc[40]
        slopes = covariance[trait, :, None] / covariance[trait, trait]
        values = samples + slopes * (curve.name - samples[trait])
        probabilities = compute_probabilities(values)
        np.testing.assert_allclose(curve.sort_index(), probabilities @ weights, atol=0.015)
        values[trait] += 1e-6
        derivatives = (compute_probabilities(values) - probabilities) / 1e-6
        expected = (derivatives**2 / probabilities).sum(axis=0) @ weights
        assert information[trait_name].iloc[40] == pytest.approx(expected, rel=0.06, abs=0.002)


def test_default_trait_of_a_score_table_is_not_a_style():
    model = call_without_warnings(define_styles({"upper": [0, 0, 0, 9, 9]}))
    fit = build_synthetic_fit(model, {"b": 0, "sd_person": [0.2, 2]}, draw_count=4)
    assert set(fit.score_table()["trait"]) == {"content"}


def test_answers_count_responses_with_a_path_through_the_node():
    fit = build_case("acquiescence mixture").fit
    responses = RATINGS[ITEMS]
    answers = fit.item_effects()["answers"].unstack()
    assert answers["acquiescence"].tolist() == responses.count().tolist()
    assert answers["direction"].tolist() == responses.isin([1, 2, 4, 5]).sum().tolist()
    assert answers["extreme_acquiescent"].tolist() == responses.isin([4, 5]).sum().tolist()
    person_answers = fit.persons()["answers"].xs("extreme", level="trait")
    assert person_answers.tolist() == responses.isin([1, 2, 4, 5]).sum(axis=1).tolist()


def test_node_that_no_path_reaches_is_marked_prior_only():
    table = RATINGS[ITEMS].assign(Q1=3)
    model = call_without_warnings(
        si.IRTree, table, RATING_TREE, acquiescence="mixture", reverse=KEYED
    )
    summary = build_synthetic_fit(model, draw_count=28).summary("b")
    expected = ["b[item[Q1]:node[direction]]", "b[item[Q1]:node[extreme]]"]
    assert list(summary.index[summary["prior_only"]]) == expected


def test_total_correlations_include_the_regression_of_styles():
    case = build_case("styles with discriminations")
    equations = case.equations
    points, weights = build_quadrature(np.zeros(3), equations.get_covariance())
    records = equations.table.dropna(how="all", subset=ITEMS)
    traits = [
        list(equations.compute_traits(record, points).values()) for _, record in records.iterrows()
    ]
    covariance = np.cov(np.hstack(traits), aweights=np.tile(weights, len(records)), ddof=0)
    sds = np.sqrt(covariance.diagonal())
    expected = np.column_stack([sds, covariance / np.outer(sds, sds)])
    np.testing.assert_allclose(case.fit.correlations(total=True), expected, atol=1e-5)


def test_reliability_counts_the_persons_whom_a_style_measures():
    model = call_without_warnings(define_styles(["extreme"]))
    fit = build_synthetic_fit(model, {"sd_person": 1})
    respondents = RATINGS.index[RATINGS[ITEMS].notna().any(axis=1)]
    persons = fit.persons().xs("extreme", level="trait").loc[respondents]
    variance = persons["mean"].var(ddof=0)
    expected = variance / (variance + (persons["sd"] ** 2).mean())
    assert fit.reliability()["extreme"] == pytest.approx(expected)


def test_categories_of_unequal_items_are_in_numeric_order():
    table = EXAM[ITEMS].assign(Q1=EXAM["Q1"] + 1)
    trees = dict.fromkeys(ITEMS, BINARY_TREE) | {"Q1": si.Tree.linear([1, 2])}
    fit = build_synthetic_fit(call_without_warnings(si.IRTree, table, trees), draw_count=4)
    probabilities = fit.predict()
    assert list(probabilities) == [0, 1, 2]
    assert not probabilities.xs("Q1", level="item")[0].any()
    assert not probabilities.xs("Q2", level="item")[2].any()
