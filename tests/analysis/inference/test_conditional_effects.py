"""Conditional effects and population-level predictions, against calculations from the draws."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import stanirt as si
from tests.analysis.synthetic_fits import build_synthetic_fit
from tests.assertions import expect_error
from tests.simulated import to_long


def get_draws(fit, name, label):
    variable = fit.idata.posterior[name]
    return variable.sel({variable.dims[2]: label}).values.ravel()


def assert_summarises(row, draws):
    expected = [draws.mean(), draws.std(ddof=1), *np.quantile(draws, [0.025, 0.975])]
    np.testing.assert_allclose(row[["mean", "sd", "lower", "upper"]], expected, 1e-4, 1e-5)


def test_trait_contrasts_are_sums_of_reported_coefficients(survey_fit):
    table = survey_fit.conditional_effects("age:gender", conditions={"age": 40}, contrasts=True)
    assert table.index.names == ["age", "gender", "versus", "trait"]
    gender = get_draws(survey_fit, "b", "trait[B]:gender[m]")
    interaction = get_draws(survey_fit, "b", "trait[B]:log(age):gender[m]")
    difference = gender + np.log(40) * interaction
    assert_summarises(table.loc[40, "m", "f", "B"], difference)
    assert table.loc[(40, "m", "f", "B"), "probability"] == (difference > 0).mean()

    west, north = (
        get_draws(survey_fit, "b", f"trait[A]:region[{level}]") for level in ("west", "north")
    )
    table = survey_fit.conditional_effects("region", contrasts=True)
    assert_summarises(table.loc["west", "north", "A"], west - north)


def test_default_values_stay_within_range_of_skewed_covariate(survey_fit, survey_table):
    age = survey_table["age"]
    curve = survey_fit.conditional_effects("age")
    np.testing.assert_allclose(curve.index.unique("age"), np.linspace(age.min(), age.max(), 25))
    assert curve.attrs["conditions"] == {"gender": "f", "region": "east"}
    assert age.mean() - age.std() < age.min()
    moderators = survey_fit.conditional_effects("gender:age").index.unique("age")
    assert list(moderators) == [age.min(), round(age.mean()), round(age.mean() + age.std())]
    held_age = survey_fit.conditional_effects("gender").attrs["conditions"]["age"]
    assert held_age == pytest.approx(age.mean())


def test_item_responses_equal_population_predictions(survey_fit):
    conditions = {"age": 50, "gender": "m", "region": "west"}
    data = pd.DataFrame([conditions])
    for kind, prediction_kind in {"probability": "interval", "mean": "mean"}.items():
        table = survey_fit.conditional_effects("item", kind=kind, conditions=conditions)
        expected = survey_fit.predict(data, kind=prediction_kind, group_effects=False)
        np.testing.assert_allclose(table, expected, atol=1e-5)


def test_scale_average_reverses_keyed_item(survey_fit):
    by_item = survey_fit.conditional_effects("gender:item", kind="mean")["mean"]["m"]
    by_scale = survey_fit.conditional_effects("gender", kind="mean")["mean"]["m"]
    expected = (by_item["A1"] + (5 - by_item["A2"]) + by_item["A3"]) / 3
    assert by_scale["A"] == pytest.approx(expected, rel=1e-5)
    probabilities = survey_fit.conditional_effects("gender", kind="probability")["mean"]["m"]["A"]
    assert probabilities @ probabilities.index == pytest.approx(expected, rel=1e-5)


@pytest.fixture(scope="module")
def random_item_fit(survey_table):
    wide = survey_table.iloc[:, :6].replace({2: 1, 3: 2, 4: 9})
    long = to_long(wide).join(survey_table[["age", "school"]], on="id")
    model = si.IRTree(
        long.assign(length=long["question"].str[1].astype(int) ** 2),
        si.Tree([[1, 0], [1, 1], [0, None]], categories=[1, 2, 9], nodes=["a", "b"], skips=[9]),
        "0 + node + age + length + (1 | item) + (1 | school) + (1 | person)",
        person="id",
        item="question",
        response="answer",
    )
    return build_synthetic_fit(model)


def test_item_effects_are_kept_and_skips_have_no_score(random_item_fit):
    fit = random_item_fit
    eta = get_draws(fit, "b", "node[b]") + 30 * get_draws(fit, "b", "age")
    length = get_draws(fit, "b", "length")
    item_effect = get_draws(fit, "r_item", "B2")
    table = fit.conditional_effects("age", kind="mean", conditions={"age": 30, "item": "B2"})
    assert_summarises(table.loc[30], 1 + expit(eta + 4 * length + item_effect))

    conditions = {"age": 30, "item": "B2", "length": 7}
    table = fit.conditional_effects("length", kind="mean", conditions=conditions)
    assert_summarises(table.loc[7], 1 + expit(eta + 7 * length + item_effect))

    data = pd.DataFrame({"id": [0], "question": ["B2"], "age": [30]})
    prediction = fit.predict(data, kind="mean", group_effects=False)
    assert_summarises(prediction.iloc[0], 1 + expit(eta + 4 * length))


def test_population_predictions_follow_each_persons_covariates(survey_fit, survey_table):
    data = survey_table.iloc[[5, 2, 5, 7]].reset_index(drop=True)
    table = survey_fit.predict(data, group_effects=False)
    fitted = survey_fit.predict(group_effects=False)
    for index, person in enumerate([5, 2, 5, 7]):
        np.testing.assert_allclose(table.loc[index], fitted.loc[person], atol=1e-6)
    assert not np.allclose(fitted, survey_fit.predict(), atol=0.01)


def test_item_intervals_surround_predicted_probabilities(survey_fit):
    probabilities = survey_fit.predict()
    table = survey_fit.predict(kind="interval", interval=0.99)
    np.testing.assert_allclose(table["mean"], probabilities.stack().loc[table.index], atol=1e-6)
    assert (table["lower"] <= table["upper"]).all()
    means = survey_fit.predict(kind="mean")["mean"]
    np.testing.assert_allclose(means, probabilities @ [1, 2, 3, 4], atol=1e-5)


def test_binomial_mean_is_probability_without_group_effects(survey_table):
    formula = "A1 | trials(n) ~ age * factor(B1) + (age | school)"
    fit = build_synthetic_fit(si.Model(formula, survey_table.assign(n=4), "binomial"))
    intercept = get_draws(fit, "b", "Intercept") + get_draws(fit, "b", "factor(B1)[3]")
    slope = get_draws(fit, "b", "age") + get_draws(fit, "b", "age:factor(B1)[3]")
    table = fit.conditional_effects("age:B1", conditions={"age": [20, 60]})
    assert_summarises(table.loc[60, 3], expit(intercept + 60 * slope))
    prediction = fit.predict(pd.DataFrame({"age": [60], "B1": 3, "n": 4}), group_effects=False)
    assert_summarises(prediction.iloc[0], 4 * expit(intercept + 60 * slope))


def test_lognormal_mean_uses_sigma_of_level(survey_table):
    model = si.Model("age ~ log(A1)", survey_table, "lognormal", sigma_by="gender")
    fit = build_synthetic_fit(model, {"b": [1, 2], "sigma": [0.5, 1]})
    table = fit.conditional_effects("A1:gender", conditions={"A1": 3})
    np.testing.assert_allclose(table["mean"], 9 * np.exp(1 + np.array([0.125, 0.5])))


@pytest.mark.parametrize(
    ("name", "options", "phrases"),
    [
        ("height", {}, ["height", "name", "age"]),
        ("node", {}, ["node", "name"]),
        (["age"], {}, ["must be a string"]),
        ("age", {"kind": "link"}, ["kind", "probability"]),
        ("item", {"kind": "trait"}, ["regression="]),
        ("age", {"conditions": ["gender"]}, ["conditions must map"]),
        ("age", {"conditions": {"height": 1}}, ["height", "conditions"]),
        ("age", {"conditions": {"gender": "x"}}, ['conditions["gender"]', '"f"']),
        ("age", {"conditions": {"gender": ["f", "m"]}}, ['name="age:gender"']),
        ("age", {"conditions": {"age": []}}, ["is empty"]),
        ("age", {"conditions": {"age": "old"}}, ['conditions["age"]', "old"]),
        ("age", {"conditions": {"age": -1}}, ["log(age)", "not a finite number"]),
        ("age", {"conditions": {"age": range(1, 6000)}}, ["limit"]),
        ("age", {"conditions": {"age": 20}, "contrasts": True}, ["contrasts=True", "has 1"]),
        ("age", {"interval": 95}, ["interval=95"]),
    ],
)
def test_invalid_argument_is_rejected(survey_fit, name, options, phrases):
    with expect_error(*phrases):
        survey_fit.conditional_effects(name, **options)


def test_column_inside_expression_has_its_fitted_range(survey_table):
    model = si.Model("A1 ~ poly(age, 2) + offset(log(B1))", survey_table, "poisson")
    table = build_synthetic_fit(model).conditional_effects("age")
    assert table.index[-1] == survey_table["age"].max()
    assert table.attrs["conditions"] == {"B1": pytest.approx(survey_table["B1"].mean())}
