"""Predictions, traits, scores and likelihoods of the general form, against its equations."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import stanirt as si
from stanirt.api.fit_file import _find_model_change
from tests.analysis.general.conftest import build_case
from tests.analysis.synthetic_fits import build_synthetic_fit
from tests.assertions import call_without_warnings, expect_error
from tests.reference.cases import ITEMS, define_ratings, define_styles


def compute_fitted_traits(equations, person):
    deviations = equations.parameters["r_person"].loc[person]
    return equations.compute_traits(equations.table.loc[person], deviations)


def test_persons_are_the_whole_traits(case):
    means = case.fit.persons()["mean"]
    for person in case.equations.table.index:
        expected = compute_fitted_traits(case.equations, person)
        assert means[person].to_dict() == pytest.approx(expected, abs=1e-5)


def test_predictions_and_log_likelihood_follow_the_equations(case):
    equations = case.equations
    probabilities = case.fit.predict()
    means = case.fit.predict(kind="mean")["mean"]
    log_likelihoods = case.fit.waic().pointwise["elpd"]
    assert len(probabilities) == equations.table[ITEMS].notna().sum(axis=None)
    for (person, item), row in probabilities.iterrows():
        record = equations.table.loc[person]
        categories = equations.get_categories(item)
        traits = compute_fitted_traits(equations, person)
        expected = pd.Series(equations.compute_probabilities(item, record, traits), categories)
        np.testing.assert_allclose(row, expected.reindex(row.index, fill_value=0), atol=2e-6)
        assert means[person, item] == pytest.approx(expected @ categories, abs=1e-5)
        expected_log_likelihood = np.log(expected[record[item]])
        assert log_likelihoods[person, item] == pytest.approx(expected_log_likelihood, abs=1e-4)


def test_likelihood_by_person_integrates_the_traits(case):
    pointwise = case.fit.waic("person").pointwise["elpd"].iloc[:3]
    records = [case.equations.table.loc[person] for person in pointwise.index]
    expected = [np.log(case.equations.integrate_traits(record)[0]) for record in records]
    np.testing.assert_allclose(pointwise, expected, atol=0.02)


def test_calibration_scores_by_the_conditional_posterior(case):
    calibration = case.fit.calibration()
    assert calibration.posterior.values["r_person"].size == 0
    table = case.equations.table.iloc[:3]
    scores = calibration.score(table)
    for person, record in table.iterrows():
        _, means, sds = case.equations.integrate_traits(record)
        np.testing.assert_allclose(scores.loc[person, "mean"], means, atol=0.03)
        np.testing.assert_allclose(scores.loc[person, "sd"], sds, atol=0.03)


def test_score_integrates_a_new_school():
    case = build_case("content loading in schools")
    equations = case.equations
    record = equations.table.iloc[2]
    scores = case.fit.score(equations.table.iloc[[2]].assign(zq_school=99))

    covariance = equations.get_covariance() + np.diag(equations.parameters["sd_zq_school"] ** 2)
    values = np.random.default_rng(1).multivariate_normal(np.zeros(4), covariance, 200_000).T
    weights = equations.compute_likelihood(
        record, dict(zip(equations.trait_names, values, strict=True))
    )
    np.testing.assert_allclose(scores["mean"], np.average(values, 1, weights), atol=0.06)


def test_simulated_frequencies_follow_the_equations(case):
    equations = case.equations
    record = equations.table.iloc[3]
    person_count = 2000
    design = equations.table.iloc[[3] * person_count].set_axis(range(100, 100 + person_count))
    parameters = {name: value for name, value in equations.parameters.items() if name != "r_person"}
    if "r_zq_school" in parameters:
        parameters["r_zq_school"] = parameters["r_zq_school"].loc[[record["zq_school"]]]
    simulation = case.model.simulate(parameters, design=design, seed=1)
    traits = equations.compute_traits(record, simulation.parameters["r_person"].to_numpy().T)
    for item in ITEMS:
        expected = equations.compute_probabilities(item, record, traits).sum(axis=1)
        counts = [
            (simulation.data[item] == label).sum() for label in equations.get_categories(item)
        ]
        assert sum(counts) == person_count
        assert (np.abs(counts - expected) < 5 * np.sqrt(expected + 1)).all()


@pytest.mark.parametrize("name", ["mixture with content loading", "3PL", "ragged styles"])
def test_category_check_replicates_the_expected_counts(name):
    case = build_case(name)
    equations = case.equations
    fit = build_synthetic_fit(case.model, equations.parameters, draw_count=400)
    table = fit.check("categories")
    for item in ITEMS:
        records = equations.table.dropna(subset=item)
        expected = sum(
            equations.compute_probabilities(item, record, compute_fitted_traits(equations, person))
            for person, record in records.iterrows()
        )
        observed = [(records[item] == label).sum() for label in equations.get_categories(item)]
        assert table.loc[item, "observed"].tolist() == observed
        # A count of at most 18 responses has an SD below 2.2, so the mean of 400 has one of 0.11.
        np.testing.assert_allclose(table.loc[item, "replicated"], expected, atol=0.55)


@pytest.mark.parametrize("name", ["content loading by item", "styles with discriminations", "3PL"])
def test_conditional_effects_follow_the_equations(name):
    case = build_case(name)
    conditions = {"zq_age": [30, 55], "zq_sex": "zq_m", "item": "Q2"}
    table = case.fit.conditional_effects("zq_age", kind="probability", conditions=conditions)
    for age in conditions["zq_age"]:
        record = {"zq_age": age, "zq_sex": "zq_m"}
        traits = case.equations.compute_traits(record, np.zeros(len(case.equations.columns)))
        expected = case.equations.compute_probabilities("Q2", record, traits)
        np.testing.assert_allclose(table.loc[age, "mean"], expected, atol=1e-5)


@pytest.mark.parametrize("unit", ["response", "person"])
def test_compare_pairs_the_responses_of_general_and_plain_models(unit):
    names = ["content loading", "acquiescence mixture", "styles"]
    fits = {name: build_case(name).fit for name in names}
    fits["plain"] = build_synthetic_fit(call_without_warnings(define_ratings()), draw_count=28)
    ranking = call_without_warnings(si.compare, fits, unit=unit)
    best = call_without_warnings(fits[ranking.index[0]].loo, unit).pointwise["elpd"]
    for name, fit in fits.items():
        differences = call_without_warnings(fit.loo, unit).pointwise["elpd"] - best
        assert ranking.loc[name, "elpd_diff"] == pytest.approx(differences.sum(), abs=1e-3)
        expected_error = len(differences) * differences.sem()
        assert ranking.loc[name, "se_diff"] == pytest.approx(expected_error, abs=1e-3)


def test_node_rows_sum_to_responses_unless_paths_are_unobserved():
    fit = build_case("shift with content loading").fit
    by_response = fit.waic().pointwise["elpd"]
    by_node = fit.waic("node").pointwise["elpd"].groupby(["person", "item"]).sum()
    np.testing.assert_allclose(by_node[by_response.index], by_response, atol=1e-5)
    with expect_error('unit="node"', "several paths"):
        build_case("3PL").fit.loo("node")


@pytest.mark.parametrize("name", ["mixture with content loading", "3PL", "ragged styles"])
def test_saved_fit_is_reused_and_keeps_its_results(name, tmp_path):
    case = build_case(name)
    run = replace(case.fit.run, options={"chains": 4})
    si.Fit(case.fit.posterior, case.fit._sample_stats, run).save(tmp_path / "fit.nc")
    loaded = call_without_warnings(case.model.fit, file=tmp_path / "fit.nc")
    assert loaded.run == run
    pd.testing.assert_frame_equal(loaded.predict(), case.fit.predict(), atol=1e-5)
    pd.testing.assert_frame_equal(loaded.loadings(), case.fit.loadings(), atol=1e-5)


def test_saved_calibration_keeps_its_scores(tmp_path):
    case = build_case("mixture with content loading")
    case.fit.calibration().save(tmp_path / "calibration.nc")
    table = case.equations.table.iloc[[2]]
    scores = si.load(tmp_path / "calibration.nc").score(table)
    pd.testing.assert_frame_equal(scores, case.fit.score(table), atol=1e-3)


def test_saved_fit_is_not_reused_with_other_scoring_weights():
    first, second = (
        call_without_warnings(define_styles({"own": [1, 0, 0, 0, weight]})).spec
        for weight in (1, 2)
    )
    assert _find_model_change(first, first) is None
    assert _find_model_change(first, second) is not None
