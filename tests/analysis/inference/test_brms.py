"""Hypotheses and conditional effects against the stored output of brms."""

import numpy as np
import pandas as pd
import pytest

import stanirt as si
from tests.references.models import REFERENCE_DIRECTORY

# The combined Monte Carlo error of two means, in posterior SDs, for an ESS of 1,000 and of 2,800.
MEAN_ERROR = np.sqrt(1 / 1000 + 1 / 2800)
QUANTILE_ERROR = 2.7 * MEAN_ERROR  # of the 2.5% quantile of a normal distribution
NAMES = {
    "b_GenderM": "b[Gender[M]]",
    "b_Anger": "b[Anger]",
    "sd_person__Intercept": "sd_person[Intercept]",
}


@pytest.fixture(scope="module")
def fit(programs):
    return si.Ordinal(
        si.datasets.verbal_aggression(),
        ["no", "perhaps", "yes"],
        items=["S1WantCurse", "S2WantShout", "S1DoScold", "S2DoCurse"],
        discrimination=False,
        regression="Anger + Gender",
        priors={"b": "normal(0, 1)", "b[item:node]": "normal(0, 3)"},
    ).fit(seed=1)


def test_hypothesis_matches_brms(fit):
    expected = pd.read_csv(REFERENCE_DIRECTORY / "inference" / "brms_hypothesis.csv")
    texts = expected["Hypothesis"].replace(NAMES, regex=True)
    table = fit.hypothesis(texts).reset_index()
    sd = expected["Est.Error"]
    assert (abs(table["mean"] - expected["Estimate"]) < 4 * MEAN_ERROR * sd).all()
    assert (abs(table["sd"] - sd) < 4 * MEAN_ERROR * sd).all()

    is_equality = texts.str.contains("=")
    probability = expected["Post.Prob"]
    tolerance = 4 * MEAN_ERROR * np.sqrt(probability * (1 - probability))
    assert (abs(table["probability"] - probability) < tolerance)[~is_equality].all()
    # brms's kernel estimates 1.7 SDs out have a standard error of 5% and a smoothing bias of 2%.
    np.testing.assert_allclose(
        table["evidence_ratio"][is_equality], expected["Evid.Ratio"][is_equality], rtol=0.2
    )


def test_conditional_effects_match_brms(fit):
    expected = pd.read_csv(REFERENCE_DIRECTORY / "inference" / "brms_conditional_effects.csv")
    expected = expected.sort_values(["Anger", "Gender", "cats__"], ignore_index=True)
    table = fit.conditional_effects("Anger:Gender", conditions={"item": "S1DoScold"}).reset_index()
    np.testing.assert_allclose(table["Anger"], expected["Anger"])
    assert list(table["Gender"]) == list(expected["Gender"])
    sd = expected["se__"]
    assert (abs(table["mean"] - expected["estimate__"]) < 4.5 * MEAN_ERROR * sd).all()
    for column in ("lower", "upper"):
        assert (abs(table[column] - expected[f"{column}__"]) < 4.5 * QUANTILE_ERROR * sd).all()
