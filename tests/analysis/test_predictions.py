"""Predictions of item responses, for fitted and for new persons."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import stanirt as si
from tests.analysis.synthetic_fits import build_synthetic_fit
from tests.assertions import expect_error
from tests.simulated import to_long


def test_new_person_effects_are_shared_within_and_independent_between_persons(tree_fit, new_table):
    def draw_responses(seed):
        return tree_fit.predict(new_table, kind="response", draws=4000, seed=seed)

    responses = draw_responses(seed=1)
    correlations = responses.T.corr().loc[("a", "Q1")]
    assert correlations["a", "Q2"] > 0.1
    assert abs(correlations["b", "Q2"]) < 0.1

    assert responses.equals(draw_responses(seed=1))
    assert not responses.equals(draw_responses(seed=2))

    frequencies = (responses == 3).mean(axis=1)
    probabilities = tree_fit.predict(new_table, seed=1)[3]
    np.testing.assert_allclose(frequencies, probabilities, atol=0.03)


def test_predictions_for_fitted_persons_use_their_fitted_effects(verbal, linear_tree):
    posterior = verbal.idata.posterior
    first_item_intercepts = posterior["b"][..., [0, 24]].to_numpy()
    person_effects = posterior["r_person"].sel(person=2).to_numpy()
    node_probabilities = expit(first_item_intercepts + person_effects)
    expected = linear_tree.probabilities(node_probabilities).mean(axis=(0, 1))
    np.testing.assert_allclose(
        verbal.predict(draws=4000).loc[2, "S1WantCurse"], expected, atol=1e-5
    )


BINARY_TREE = si.Tree.linear([0, 1])
AGE_TABLE = pd.DataFrame(
    {"age": [20, 30, 40.5, 50], "Q1": [0, 1, 1, 0], "Q2": [1, 1, 0, np.nan], "sex": list("fmfm")}
)


def build_age_fit(regression):
    """Return a fit in which every fitted person has the effect 2, and new persons have 0."""
    model = si.IRTree(AGE_TABLE, BINARY_TREE, items=["Q1", "Q2"], regression=regression)
    return build_synthetic_fit(model, {"b": 0, "sd_person": 0, "r_person": 2})


@pytest.mark.parametrize(
    ("regression", "data", "reason"),
    [
        ("age", pd.DataFrame({"age": [30, 30, 30]}), '"age"'),
        ("age", pd.DataFrame({"age": [30, 30, 30]}, [3, 0, 9]), '"age"'),
        ("sex", pd.DataFrame({"sex": ["f", "f"]}), '"sex"'),
        (None, pd.DataFrame({"age": [30, 30, 30]}), "no response or covariate"),
        (None, AGE_TABLE.tail(2).reset_index(drop=True), "responses are not"),
    ],
)
def test_predict_rejects_default_index_with_data_of_other_persons(regression, data, reason):
    fit = build_age_fit(regression)
    with expect_error(reason, "new persons", 'data.rename(index="new{}".format)'):
        fit.predict(data)
    np.testing.assert_allclose(fit.predict(data.rename(index="new{}".format))[1], 0.5)
    assert fit.predict(data.rename_axis("person")).loc[(0, "Q1"), 1] == pytest.approx(expit(2))


@pytest.mark.parametrize(
    ("regression", "data"),
    [
        ("age", AGE_TABLE.iloc[[2, 0]]),
        ("age + sex", AGE_TABLE[["age", "sex"]].head(2)),
        (None, AGE_TABLE.fillna(1)),
        (None, AGE_TABLE[["Q2"]]),
        (None, AGE_TABLE[["age"]]),
    ],
)
def test_predict_accepts_default_index_with_data_of_fitted_persons(regression, data):
    np.testing.assert_allclose(build_age_fit(regression).predict(data)[1], expit(2), rtol=1e-6)


def test_predict_uses_item_covariates_of_new_long_table():
    data = to_long(AGE_TABLE[["Q1", "Q2"]])
    data["length"] = data["question"].map({"Q1": 0, "Q2": 1})
    roles = {"person": "id", "item": "question", "response": "answer"}
    model = si.IRTree(data, BINARY_TREE, "1 + length", **roles)
    fit = build_synthetic_fit(model, {"b": [0, 1]})
    np.testing.assert_allclose(fit.predict(data.assign(length=3))[1], expit(3), rtol=1e-6)
