"""The tutorials run, their pages show current output, and their results support their prose."""

import re

import numpy as np
import pytest

from docs.run_tutorials import CELL_PATTERN, TUTORIAL_DIRECTORY, run_page

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("programs")]


def list_output_words(page):
    """Return the words of each block's output, without those that depend on the draws."""
    outputs = [match["output"] or "" for match in CELL_PATTERN.finditer(page)]
    outputs = [re.sub(r"\w+Warning: .*\n(  \S.*\n)*", "", output) for output in outputs]
    return [set(re.findall(r"[A-Za-z_]\w+", text)) - {"True", "False", "inf"} for text in outputs]


def run_tutorial(name, figure_directory):
    """Run a tutorial, and return its page with new output and its variables."""
    stored_page = (TUTORIAL_DIRECTORY / f"{name}.md").read_text(encoding="utf-8")
    page, variables = run_page(stored_page, figure_directory)
    assert "ConvergenceWarning" not in page
    assert list_output_words(page) == list_output_words(stored_page), "python -m docs.run_tutorials"
    figure_names = set(re.findall(r"\((\w+\.png)\)", page))
    assert {path.name for path in figure_directory.iterdir()} == figure_names
    return page, variables


def test_response_style_study_supports_its_conclusions(tmp_path):
    page, variables = run_tutorial("response-styles", tmp_path)
    assert 'Item "Q3", "Q6" correlates negatively' in page
    graded_row = variables["ranking"].loc["graded"]
    assert graded_row["elpd_diff"] < -5 * graded_row["se_diff"]

    styles = variables["styles"]
    traits = variables["traits"]
    assert traits.loc["extreme", "sd"] >= traits.loc["satisfaction", "sd"]
    assert abs(traits.loc["extreme", "satisfaction"]) < 0.15
    reliability = styles.reliability()
    assert reliability[["satisfaction", "extreme"]].between(0.5, 0.8).all()
    assert reliability["midpoint"] < 0.5

    effects = variables["effects"]
    graded_effects = variables["graded"].regression_effects(standardised=True)
    assert (graded_effects["lower"] > 0).all()
    assert effects.loc[("satisfaction", "gender[woman]"), "mean"] == pytest.approx(0.5, abs=0.1)
    assert not effects.loc[("satisfaction", "age"), "excludes_zero"]
    assert effects.loc[("extreme", "age"), "lower"] > 0
    assert variables["tests"]["evidence_ratio"].iloc[0] > 10
    assert variables["tests"]["probability"].iloc[1] > 0.99

    probabilities = styles.conditional_effects("age", kind="probability")["mean"].unstack()
    changes = probabilities.iloc[-1] - probabilities.iloc[0]
    assert np.sign(changes[[1, 2, 4, 5]]).tolist() == [1, -1, -1, 1]
    assert (styles.item_parameters()["intercept[direction]"] > 0).all()
    assert not variables["flags"]["styles"].any()
    assert not variables["sensitivity"]["flagged"].any()


def test_memorability_study_supports_its_conclusions(tmp_path):
    _, variables = run_tutorial("memorability", tmp_path)
    assert all(fit.diagnostics()["ok"].all() for fit in variables["fits"].values())
    for ranking in variables["rankings"].values():
        assert (-ranking["elpd_diff"] <= 2 * ranking["se_diff"]).all()
    probabilities = variables["nodes"]["mean"].unstack()
    assert probabilities["node1"].tolist() == pytest.approx([1 / 3, 2 / 3], abs=0.05)
    assert (probabilities.loc["nonsense"] > probabilities.loc["meaningful"]).all()
    assert variables["spread"]["meaningful"] > variables["spread"]["nonsense"]
    correlations = variables["correlations"]
    assert (correlations["lower"] * correlations["upper"] < 0).all()
