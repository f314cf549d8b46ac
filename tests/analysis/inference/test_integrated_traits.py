"""Results agree between a fit that integrates the traits out and one that samples them."""

import re

import numpy as np
import pytest

import stanirt as si
from stanirt.posterior.marginal_posterior import MarginalPosterior
from stanirt.reports import checks as report_checks
from tests.assertions import call_without_warnings
from tests.simulated import draw_traits, simulate_responses

TREE = si.Tree.linear([1, 2, 3])
PERSON_COUNT = 160
SLOPE = "b[node[node1]:x]"
MAX_Z_SCORE = 5


@pytest.fixture(scope="module")
def table():
    """Simulate two traits that depend on a covariate whose mean is not 0."""
    rng = np.random.default_rng(3)
    x = rng.normal(2, 1, PERSON_COUNT)
    traits = draw_traits(rng, PERSON_COUNT, [1.4, 1.4], 0.4) + np.outer(x - 2, [0.4, 0.2])
    return simulate_responses(rng, TREE, traits[:, None] + rng.normal(0.5, 0.6, (4, 2))).assign(x=x)


@pytest.fixture(scope="module")
def fits(programs, table):
    """Return the marginal fit and the joint fit."""
    model = si.IRTree(table, TREE, items=table.columns[:4], regression="x")
    marginal, joint = (model.fit(seed=1, marginalize=value) for value in (True, False))
    assert isinstance(marginal.posterior, MarginalPosterior)
    assert not isinstance(joint.posterior, MarginalPosterior)
    return marginal, joint


@pytest.fixture(scope="module")
def relative_error(fits):
    """Bound the standard error of a difference between the fits' means, in posterior SDs."""
    sample_sizes = [fit.summary()["ess_bulk"].min() for fit in fits]
    return np.sqrt(np.reciprocal(sample_sizes, dtype=float).sum())


def assert_same_summary(actual, expected, relative_error):
    assert actual.index.equals(expected.index)
    z_scores = (actual["mean"] - expected["mean"]) / (expected["sd"] * relative_error)
    assert z_scores.abs().max(skipna=False) < MAX_Z_SCORE
    assert abs(np.log(actual["sd"] / expected["sd"]).mean()) < relative_error * 2


def test_inequalities_agree(fits, relative_error):
    hypotheses = [f"{SLOPE} > 0.3", "sd_person[node[node2]] > 1.4", "r_person[7, node[node2]] > 0"]
    assert_same_summary(*(fit.hypothesis(hypotheses) for fit in fits), relative_error)


@pytest.mark.parametrize("distance", [0, -4, 4])
def test_bayes_factors_agree_into_the_tails(fits, distance):
    mean, sd = fits[1].summary().loc[SLOPE, ["mean", "sd"]]
    hypothesis = f"{SLOPE} = {mean + distance * sd:.6f}"
    marginal, joint = (fit.hypothesis(hypothesis).iloc[0] for fit in fits)
    assert not marginal["is_bound"]
    assert not joint["is_bound"]
    error = np.hypot(marginal["relative_error"], joint["relative_error"])
    assert abs(np.log(marginal["evidence_ratio"] / joint["evidence_ratio"])) < 4 * error


def test_prior_sensitivity_agrees(fits, relative_error):
    marginal, joint = (fit.prior_sensitivity() for fit in fits)
    assert marginal.index.equals(joint.index)
    # The sensitivity is about 0.2 times the covariance of the standardised draws and the log prior.
    log_prior_sd = float(fits[1].idata.log_prior.to_dataset().to_dataarray().sum("variable").std())
    tolerance = MAX_Z_SCORE * 0.2 * log_prior_sd * relative_error
    np.testing.assert_allclose(marginal["prior"], joint["prior"], atol=tolerance)
    assert marginal["likelihood"].mean() == pytest.approx(joint["likelihood"].mean(), rel=0.1)


@pytest.mark.parametrize("kind", ["trait", "probability", "mean"])
def test_conditional_effects_agree(fits, relative_error, kind):
    assert_same_summary(*(fit.conditional_effects("x", kind=kind) for fit in fits), relative_error)


@pytest.mark.parametrize("group_effects", [True, False])
def test_predictions_agree(fits, relative_error, group_effects):
    for kind in ("mean", "interval"):
        actual, expected = (fit.predict(kind=kind, group_effects=group_effects) for fit in fits)
        assert_same_summary(actual, expected, relative_error)
    probabilities = fits[0].predict(group_effects=group_effects)
    np.testing.assert_allclose(probabilities.to_numpy().ravel(), actual["mean"], atol=1e-5)


def test_predicted_responses_have_the_joint_fits_probabilities(fits):
    marginal, joint = fits
    responses = marginal.predict(kind="response")
    probabilities = joint.predict()[1]
    variances = probabilities * (1 - probabilities) / responses.shape[1]
    squared_errors = ((responses == 1).mean(axis=1) - probabilities) ** 2
    assert squared_errors.sum() / variances.sum() == pytest.approx(1, abs=0.3)


def test_new_persons_are_drawn_from_the_same_population(fits, table, relative_error):
    new_persons = table.head(5).set_axis(list("abcde"))
    assert_same_summary(*(fit.predict(new_persons, kind="mean") for fit in fits), relative_error)


def test_probabilities_draw_persons_on_a_subset_of_draws(fits, monkeypatch):
    draw_counts = []
    get_effects = MarginalPosterior.get_effects

    def record_draw_count(posterior, *arguments):
        draw_counts.append(posterior.draw_count)
        return get_effects(posterior, *arguments)

    monkeypatch.setattr(MarginalPosterior, "get_effects", record_draw_count)
    fits[0].predict()
    assert set(draw_counts) == {250_000 // PERSON_COUNT}
    fits[0].predict(draws=1800)
    assert draw_counts[-1] == 1800


def test_score_tables_agree(fits, relative_error):
    assert_same_summary(*(fit.score_table() for fit in fits), relative_error)


@pytest.mark.slow
def test_reports_agree(fits, relative_error, tmp_path, monkeypatch):
    check_tables = []
    describe_flags = report_checks._describe_flags

    def record_table(name, table):
        check_tables.append((name, table))
        return describe_flags(name, table)

    monkeypatch.setattr(report_checks, "_describe_flags", record_table)
    pages = []
    for fit in fits:
        call_without_warnings(fit.report, tmp_path / "report.html")
        pages.append((tmp_path / "report.html").read_text(encoding="utf-8"))
    marginal_headings, joint_headings = (re.findall(r"<h2[^>]*>(.*)</h2>", page) for page in pages)
    assert marginal_headings == joint_headings
    assert "marginalize=True" in pages[0]
    assert "marginalize=False" in pages[1]
    assert not any("Not shown" in page or "are not shown" in page for page in pages)

    marginal_tables, joint_tables = dict(check_tables[:5]), dict(check_tables[5:])
    assert marginal_tables["persons"].equals(fits[0].check("persons"))
    for name, expected in joint_tables.items():
        # A p-value is the mean of an indicator, whose SD is at most 0.5.
        tolerance = MAX_Z_SCORE * 0.5 * relative_error
        np.testing.assert_allclose(
            marginal_tables[name]["p_value"], expected["p_value"], atol=tolerance
        )
