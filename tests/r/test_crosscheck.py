"""Reference formats and name matching in `crosscheck`."""

import numpy as np
import pandas as pd
import pytest

import stanirt as si
from stanirt.posterior.variables import get_variables
from tests.assertions import expect_error
from tests.references.models import REFERENCE_DIRECTORY, assert_all_agree
from tests.simulated import build_verbal_model

SUMMARY_PATH = REFERENCE_DIRECTORY / "verbal_fixed_items" / "brms_summary.csv"


@pytest.fixture(scope="module")
def long_fit(programs):
    """A fit whose Monte Carlo error is small relative to that of the references."""
    return build_verbal_model().fit(seed=1, draws=4000)


@pytest.fixture
def brms_summary():
    """The stored summary, with the column names of brms's own summaries."""
    summary = pd.read_csv(SUMMARY_PATH, index_col=0).rename_axis(None)
    return summary.rename(columns={"mean": "Estimate", "sd": "Est.Error", "ess_bulk": "Bulk_ESS"})


def crosscheck_table(fit, reference, directory):
    path = directory / "reference.csv"
    reference.to_csv(path)
    return si.crosscheck(fit, path)


def test_summary_uses_brms_names(long_fit, brms_summary):
    assert set(long_fit.summary(names="brms").index) == set(brms_summary.index)
    assert long_fit.summary("r_person", names="brms").index[1] == "r_person[1,nodenode2]"


def test_crosscheck_reads_posterior_summary(long_fit, brms_summary, tmp_path):
    reference = brms_summary[["Estimate", "Est.Error"]]
    assert_all_agree(crosscheck_table(long_fit, reference, tmp_path))


def test_crosscheck_reads_fixed_effects_summary(long_fit, brms_summary, tmp_path):
    coefficients = brms_summary.filter(like="b_", axis=0)
    coefficients = coefficients.rename(lambda name: name.removeprefix("b_"))
    reference = coefficients[["Estimate", "Est.Error", "Bulk_ESS"]]
    assert_all_agree(crosscheck_table(long_fit, reference, tmp_path))


def test_crosscheck_reads_random_effects_summary(long_fit, brms_summary, tmp_path):
    names = ["sd(nodenode1)", "sd(nodenode2)", "cor(nodenode1,nodenode2)"]
    reference = brms_summary.tail(3).set_axis(names)[["Estimate", "Est.Error"]]
    assert_all_agree(crosscheck_table(long_fit, reference, tmp_path))


def test_crosscheck_reads_draws(long_fit, tmp_path):
    # An independent run would disagree in 1% of cases at any length. These draws are a subset of
    # the fit's, so the tolerance is sqrt(3) SDs of the difference per standard error.
    variables = get_variables(long_fit.posterior)
    subset = slice(long_fit.posterior.draw_count // 2)
    reference = pd.DataFrame(
        {
            "b_nodenode1:itemS1WantCurse": variables["b"].stored_draws[0, subset],
            "r_person.2.nodenode2.": variables["r_person"].select_draws(np.array([1]))[
                0, 1, subset
            ],
            "lp__": 0.0,
        }
    )
    reference[".chain"] = np.repeat([1, 2], len(reference) // 2)
    table = crosscheck_table(long_fit, reference, tmp_path)
    assert_all_agree(table)
    assert table["parameter"].tolist() == [
        "b[item[S1WantCurse]:node[node1]]",
        "r_person[2, node[node2]]",
    ]


@pytest.fixture
def published_path(tmp_path):
    """A table with decimal commas: one correct row, one incorrect row and one unknown name."""
    path = tmp_path / "published.csv"
    path.write_text(
        "Variable;Mean;SD\n"
        "sd_person__nodenode1;1,40;0,07\n"
        "sd_person__nodenode2;1,45;0,09\n"
        "gamma;1;1\n"
    )
    return path


def test_crosscheck_lists_unmatched_parameter_as_disagreeing(long_fit, published_path):
    table = si.crosscheck(long_fit, published_path)
    assert table["agrees"].tolist() == [True, False, False]
    assert pd.isna(table["parameter"]["gamma"])


def test_crosscheck_rejects_mapping_to_unknown_parameter(long_fit, published_path):
    with expect_error('"b[nothing]"'):
        si.crosscheck(long_fit, published_path, names={"gamma": "b[nothing]"})


def test_crosscheck_rejects_unsupported_format(long_fit, tmp_path):
    path = tmp_path / "reference.csv"
    path.write_text("a,b\n1,x\n")
    with expect_error("neither"):
        si.crosscheck(long_fit, path)


@pytest.mark.slow
def test_crosscheck_detects_different_prior(programs):
    fit = build_verbal_model(priors={"b": "normal(0, 1)"}).fit(seed=1)
    assert si.crosscheck(fit, SUMMARY_PATH)["agrees"].mean() < 0.5
