"""`StudentAbility`, compared with exact values from numerical integration."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

import stanirt as si
from tests.assertions import assert_matches, call_without_warnings, expect_error

pytestmark = pytest.mark.usefixtures("programs")

TWENTY_SCORES = [1, 0, 10, 4, 10, 10, 10, 6, 4, 10, 1, 9, 0, 5, 10, 7, 1, 9, 2, 8]
TEN_SCORES = [1, 8, 9, 2, 4, 3, 2, 9, 5, 8]
JAGS_PRIORS = {"b": "normal(0, 100)", "precision": "gamma(0.1, 0.1)"}
FLAT_PRIORS = {"b": "flat", "sd": "flat"}
UNIFORM_ABILITY_PRIORS = {"b": "logistic(0, 1)"}
# Comparisons with refits have fixed tolerances, which this run length makes at least 4 Monte Carlo
# standard errors.
LONG_RUN_DRAWS = 5000


@pytest.fixture(scope="module")
def partial_fit(programs):
    return si.StudentAbility(TWENTY_SCORES, 10, priors=JAGS_PRIORS).fit(
        seed=1, draws=LONG_RUN_DRAWS
    )


def build_expected_abilities(scores, mean_by_score):
    """Return the expected mean ability of the first student with each score, and no SD."""
    return {
        f"ability[{scores.index(score)}]": (mean, None) for score, mean in mean_by_score.items()
    }


def test_complete_pooling_matches_beta_posterior():
    model = si.StudentAbility(TWENTY_SCORES, 10, pooling="complete", priors=UNIFORM_ABILITY_PRIORS)
    fit = model.fit(seed=1)
    assert_matches(fit.summary("ability"), {"ability[0]": (0.5842, 0.0346)}, rounding=5e-5)
    assert fit.check("moments").loc["overdispersion", "flagged"]
    assert fit.check("scores")["replicated"].idxmax() == 6


def test_no_pooling_matches_separate_beta_posteriors():
    model = si.StudentAbility([0, 3], [4, 9], pooling="none", priors=UNIFORM_ABILITY_PRIORS)
    fit = model.fit(seed=1)
    expected = {
        f"ability[{student}]": (posterior.mean(), posterior.std())
        for student, posterior in enumerate([stats.beta(1, 5), stats.beta(4, 7)])
    }
    assert_matches(fit.summary("ability"), expected, rounding=0)
    np.testing.assert_allclose(np.exp(fit.loo().pointwise["elpd"]), [1 / 5, 1 / 10], rtol=1e-3)


def test_partial_pooling_matches_exact_posterior(partial_fit):
    summary = partial_fit.summary()
    expected = {"b[Intercept]": (0.950, 0.920), "sd_student[Intercept]": (3.527, 1.045)}
    assert_matches(summary, expected, rounding=5e-4)

    mean_by_score = {0: 0.0463, 1: 0.1303, 5: 0.5082, 9: 0.8849, 10: 0.9657}
    expected_abilities = build_expected_abilities(TWENTY_SCORES, mean_by_score)
    assert_matches(partial_fit.summary("ability"), expected_abilities, rounding=5e-5)

    precision = partial_fit.idata.posterior["sd_student"] ** -2
    mcse = 0.0563 / np.sqrt(summary["ess_bulk"].min())
    assert float(precision.mean()) == pytest.approx(0.1008, abs=4 * mcse)
    # The precision is skewed, so the estimate of its SD has a larger Monte Carlo error.
    assert float(precision.std()) == pytest.approx(0.0563, abs=6 * mcse)


def test_moment_check_matches_published_values(partial_fit):
    moments = partial_fit.check("moments")
    assert moments.loc["mean", "replicated"] == pytest.approx(5.85, abs=0.03)
    # The published SD has no Bessel correction.
    uncorrected_sd = moments.loc["sd", "replicated"] * np.sqrt(19 / 20)
    assert uncorrected_sd == pytest.approx(3.80, abs=0.03)
    assert not moments["flagged"].any()


def test_score_check_replicates_bimodal_distribution(partial_fit):
    scores = partial_fit.check("scores")
    replicated = scores["replicated"]
    assert not scores["flagged"].any()
    assert scores["observed"].sum() == 20
    assert replicated.sum() == pytest.approx(20)
    assert replicated[[0, 10]].min() > 3 * replicated[5]


def test_flat_priors_match_exact_posterior():
    fit = si.StudentAbility(TEN_SCORES, 10, priors=FLAT_PRIORS).fit(seed=1)
    expected = {"b[Intercept]": (0.080, 0.647), "sd_student[Intercept]": (1.761, 0.669)}
    assert_matches(fit.summary(), expected, rounding=5e-4)

    mean_by_score = {1: 0.1757, 2: 0.2537, 5: 0.5026, 8: 0.7513, 9: 0.8289}
    expected_abilities = build_expected_abilities(TEN_SCORES, mean_by_score)
    assert_matches(fit.summary("ability"), expected_abilities, rounding=5e-5)

    observed = fit.check("moments")["observed"]
    assert observed["binomial_variance"] == pytest.approx(2.499, abs=5e-4)
    assert observed["variance"] == pytest.approx(9.878, abs=5e-4)


def test_loo_matches_exact_refits(partial_fit):
    loo = partial_fit.loo()
    assert loo.n_unreliable == 0
    normal_quantiles = stats.norm.ppf((np.arange(200) + 0.5) / 200)[:, None]
    for student in (0, 1, 2, 3, 13):
        other_scores = np.delete(TWENTY_SCORES, student)
        model = si.StudentAbility(other_scores, 10, priors=JAGS_PRIORS)
        refit = model.fit(seed=2, draws=LONG_RUN_DRAWS)
        intercept = refit.idata.posterior["b"].to_numpy().ravel()
        sd = refit.idata.posterior["sd_student"].to_numpy().ravel()
        abilities = expit(intercept + sd * normal_quantiles)
        log_likelihood = stats.binom.logpmf(TWENTY_SCORES[student], 10, abilities)
        expected = logsumexp(log_likelihood, b=1 / log_likelihood.size)
        assert loo.pointwise["elpd"][student] == pytest.approx(expected, abs=0.04)


def test_abilities_are_drawn_lazily_and_independently():
    rng = np.random.default_rng(0)
    scores = rng.binomial(10, expit(rng.normal(0.5, 1.5, 100_000)))
    fit = si.StudentAbility(scores, 10).fit(seed=1)

    summary = fit.summary()
    errors = (summary["mean"] - [0.5, 1.5]).abs()
    assert (errors < 4 * summary["sd"]).all()
    table = fit.ability()
    assert len(table) == 100_000
    assert table["mean"].nunique() == 11

    abilities = fit.idata.posterior["ability"]
    student_pair = np.flatnonzero(scores == 7)[:2]
    pair_draws = abilities.sel(student=student_pair).to_numpy().reshape(-1, 2)
    assert abs(np.corrcoef(pair_draws.T)[0, 1]) < 0.06
    single_draws = abilities.sel(student=student_pair[1]).to_numpy().ravel()
    np.testing.assert_array_equal(single_draws, pair_draws[:, 1])


def test_trials_are_aligned_by_student_label():
    scores = pd.Series([3, 0, 18], ["b", "a", "007"])
    trials = pd.Series([20, 0, 4], ["007", "a", "b"])
    table = si.StudentAbility(scores, trials).fit(seed=1).ability()
    assert table.index.tolist() == ["b", "a", "007"]
    assert table["trials"].tolist() == [4, 0, 20]
    assert table["sd"].idxmax() == "a"
    np.testing.assert_allclose(table["expected_score"], table["mean"] * table["trials"])


def test_score_of_new_student_matches_refit(partial_fit, tmp_path):
    model = si.StudentAbility([*TWENTY_SCORES, 17], [10] * 20 + [20], priors=JAGS_PRIORS)
    expected = model.fit(seed=1, draws=LONG_RUN_DRAWS).ability().loc[20]
    path = tmp_path / "calibration.nc"
    partial_fit.calibration().save(path)

    actual = si.load(path).score(pd.Series([0, 17], ["x", "y"]), trials=20).loc["y"]

    columns = ["mean", "sd", "lower"]
    np.testing.assert_allclose(actual[columns], expected[columns], atol=0.012)


def test_score_requires_trials(partial_fit):
    with expect_error("trials="):
        partial_fit.score([1])


@pytest.mark.parametrize(
    ("scores", "trials", "phrases"),
    [
        ([1, 11, 12], 10, ["above its trials", "2 rows (1, 2)"]),
        (pd.Series([1, -1], ["a", "b"]), 10, ["negative", '("b")']),
        ([1, 2.5], 10, ["not an integer", "(1)"]),
        ([1, None], 10, ["missing", "(1)"]),
        ([1, 2, 3], [10, 10], ["3 scores", "2 values", "from 2"]),
        ([1, 2], [10, -3], ["trials is negative", "(1)"]),
        ([1, 1], [5, 0], ["above its trials", "(1)"]),
        (pd.Series([1, 2], ["a", "a"]), 10, ["repeats", '"a"']),
        ([4], 10, ["one level"]),
        ([], 10, ["no scores"]),
    ],
)
def test_invalid_scores_are_rejected(scores, trials, phrases):
    with expect_error(*phrases):
        si.StudentAbility(scores, trials)


@pytest.mark.parametrize(
    ("scores", "options", "phrases"),
    [
        ([0, 10, 4, 5], {"priors": FLAT_PRIORS}, ["needs 3", "has 2"]),
        ([0, 10, 4], {"priors": {"sd": "flat"}}, ["needs 2", "has 1"]),
        ([3, 10, 4], {"pooling": "none", "priors": {"b": "flat"}}, ["student[1]"]),
        ([0, 0, 0], {"priors": {"b": "flat"}}, ["Intercept"]),
    ],
)
def test_improper_posterior_is_rejected(scores, options, phrases):
    with expect_error("improper", *phrases):
        si.StudentAbility(scores, 10, **options)


def test_flat_priors_are_accepted_if_posterior_is_proper():
    assert "flat" in repr(si.StudentAbility([0, 4, 5], 10, priors={"sd": "flat"}))
    model = call_without_warnings(si.StudentAbility, [0, 4, 5, 6], 10, priors=FLAT_PRIORS)
    assert "flat" in repr(model)
