"""The plot of conditional effects shows the values of the table."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import stanirt as si
from stanirt.plots.conditional import conditional_effects
from tests.analysis.synthetic_fits import build_synthetic_fit
from tests.assertions import expect_error
from tests.simulated import build_verbal_model


@pytest.fixture(scope="module")
def fit():
    return build_synthetic_fit(build_verbal_model(regression="Anger * Gender"))


def test_numeric_covariate_has_curve_per_trait_and_level(fit):
    ax = conditional_effects(fit, "Anger:Gender", ax=Figure().subplots())
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    expected = fit.conditional_effects("Anger:Gender")["mean"].xs(("M", "node2"), level=(1, 2))
    line = ax.lines[labels.index("node2, Gender M")]
    np.testing.assert_allclose(line.get_xydata(), expected.reset_index())
    assert len(ax.lines) == 4


def test_factor_has_interval_per_level(fit):
    ax = conditional_effects(fit, "Gender", trait="node1", ax=Figure().subplots())
    expected = fit.conditional_effects("Gender").xs("node1", level="trait")
    (intervals,) = ax.collections
    bounds = np.array(intervals.get_segments())[:, :, 1]
    np.testing.assert_allclose(bounds, expected[["lower", "upper"]])
    assert [label.get_text() for label in ax.get_xticklabels()] == ["F", "M"]


def test_regression_has_one_curve():
    data = si.datasets.verbal_aggression().assign(index=np.arange(316))
    fit = build_synthetic_fit(si.Model("Anger ~ index", data))
    (line,) = conditional_effects(fit, "index", ax=Figure().subplots()).lines
    np.testing.assert_allclose(line.get_ydata(), fit.conditional_effects("index")["mean"])


def test_invalid_selection_is_rejected(fit):
    with expect_error("72 series", "conditions="):
        conditional_effects(fit, "Anger:item")
    with expect_error('trait="node1"', "kind="):
        conditional_effects(fit, "Anger", kind="mean", trait="node1")
