"""Polars tables, text responses, ``cbind()`` and fractional categories, through public calls."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import stanirt as si
from tests.assertions import call_without_warnings, expect_error
from tests.simulated import simulate_rasch

TREE = si.Tree.linear([0, 0.5, 1])
RESPONSES = simulate_rasch(si.Tree.linear([0, 1, 2]), 30, 4) / 2
WIDE_TABLE = pl.DataFrame(RESPONSES.assign(age=np.arange(30)).to_dict("list"))


@pytest.fixture(scope="module")
def fit():
    model = si.IRTree(WIDE_TABLE, TREE, "0 + item:node + (1 | person)", regression="poly(age, 2)")
    return call_without_warnings(model.fit, seed=1, chains=1, draws=100)


def test_fractional_categories_are_predicted_as_numbers(fit):
    assert fit.predict(WIDE_TABLE).columns.tolist() == [0, 0.5, 1]
    assert set(fit.predict(kind="response").to_numpy().ravel()) == {0, 0.5, 1}
    assert set(fit.check("categories").index.get_level_values("category")) == {0, 0.5, 1}


def test_score_requires_an_item_column_but_predict_does_not(fit):
    covariates = pd.DataFrame({"age": [3, 40]}, ["new1", "new2"])
    with expect_error("no responses", '"Q1"'):
        fit.score(covariates)
    assert len(fit.predict(covariates)) == 8


def test_saved_calibration_scores_with_fitted_polynomials(fit, tmp_path):
    fit.calibration().save(tmp_path / "calibration.nc")
    scores = si.load(tmp_path / "calibration.nc").score(WIDE_TABLE.head(3))
    expected = fit.score(WIDE_TABLE).head(3)
    np.testing.assert_allclose(scores["mean"], expected["mean"], atol=1e-3)


def test_text_response_keeps_its_levels_after_loading(tmp_path):
    table = pl.DataFrame({"y": ["yes", "no", "yes"] * 10, "x": np.arange(30)})
    model = si.Model("y ~ x", table, "bernoulli")
    assert model.spec.frame.outcome.tolist() == [1, 0, 1] * 10
    assert 'coded 0 and 1: "no", "yes"' in repr(model)
    call_without_warnings(model.fit, seed=1, chains=1, draws=100).save(tmp_path / "fit.nc")
    intervals = si.load(tmp_path / "fit.nc").predict(table.head(1), kind="interval")
    assert intervals["observed"].tolist() == [1]


def test_simulated_failures_complement_successes():
    table = pl.DataFrame({"right": [1, 5, 9], "wrong": [9, 3, 11]})
    model = si.Model("cbind(right, wrong) ~ 1", table, "binomial")
    simulated = model.simulate({"b": 3}, design=table, seed=1).data
    assert simulated.sum(axis=1).tolist() == [10, 8, 20]
