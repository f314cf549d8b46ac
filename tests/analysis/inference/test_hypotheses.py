"""Hypotheses: their syntax, and Bayes factors against closed forms."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import stanirt as si
from stanirt.analysis.inference.densities import estimate_density_at_zero
from stanirt.analysis.inference.prior_density import PriorDensityEstimator
from stanirt.analysis.inference.statements import StatementParser
from stanirt.posterior.prior_draws import draw_from_priors
from tests.analysis.inference import mixed_model
from tests.analysis.synthetic_fits import build_synthetic_fit
from tests.assertions import call_without_warnings, expect_error
from tests.conftest import SPECIAL_LABEL_TREE

Z_SCORES = np.arange(-4, 5)


def compute_bayes_factors(fit, name):
    """Return null values from 4 SDs below the mean to 4 above, and their rows."""
    row = fit.summary().loc[name]
    nulls = row["mean"] + Z_SCORES * row["sd"]
    return nulls, fit.hypothesis([f"{name} = {null}" for null in nulls])


@pytest.fixture(scope="module")
def bernoulli_fit(programs):
    table = pd.DataFrame({"y": [1] * 9 + [0] * 31})
    return si.Model("y ~ 1", table, "bernoulli", priors={"b": "logistic(0, 1)"}).fit(seed=1)


def test_bayes_factor_matches_beta_binomial(bernoulli_fit):
    # A standard logistic prior on the logit is a uniform prior on the probability.
    nulls, table = compute_bayes_factors(bernoulli_fit, "b[Intercept]")
    expected = stats.beta(10, 32).pdf(expit(nulls))
    np.testing.assert_allclose(table["evidence_ratio"], expected, rtol=0.1)
    np.testing.assert_allclose(table["probability"], expected / (1 + expected), rtol=0.1)
    assert not table["is_bound"].any()


def test_bayes_factor_matches_marginal_likelihoods_of_mixed_model(programs):
    data = mixed_model.simulate_table()
    priors = {"b": "normal(0, 2)", "sd": "gamma(20, 25)", "sigma": "gamma(20, 20)"}
    fit = si.Model(mixed_model.FORMULA, data, priors=priors).fit(seed=1, draws=2000)
    nulls, table = compute_bayes_factors(fit, "b[x]")

    # The coefficients are integrated out exactly, and the two SDs by the rectangle rule.
    x = data["x"].to_numpy()
    null_evidence = np.zeros(len(nulls))
    evidence = 0
    for sd in np.linspace(0.2, 2, 19):
        for sigma in np.linspace(0.55, 1.6, 16):
            weight = stats.gamma.pdf(sd, 20, scale=1 / 25) * stats.gamma.pdf(sigma, 20, scale=0.05)
            covariance = mixed_model.compute_covariance(sd, sigma) + 4
            residuals = data["y"].to_numpy() - nulls[:, None] * x
            null_evidence += weight * stats.multivariate_normal(cov=covariance).pdf(residuals)
            covariance += 4 * np.outer(x, x)
            evidence += weight * stats.multivariate_normal(cov=covariance).pdf(data["y"])
    np.testing.assert_allclose(table["evidence_ratio"], null_evidence / evidence, rtol=0.1)


def test_null_beyond_reliable_range_gives_upper_bound(bernoulli_fit):
    draws = stats.norm(8, 1).rvs(4000, random_state=1)
    estimate = estimate_density_at_zero(draws, 4)
    assert estimate.is_bound
    assert stats.norm.logpdf(8) < estimate.log_density < stats.norm.logpdf(2)

    row = bernoulli_fit.hypothesis("b[Intercept] = 30").iloc[0]
    assert row["evidence_ratio"] < 1e-3
    assert row["is_bound"] or row["relative_error"] < 0.25


@pytest.mark.parametrize("distribution", [stats.norm(2), stats.gamma(8, -4), stats.t(4, 1)])
def test_local_density_has_its_stated_error(distribution):
    samples = distribution.rvs((60, 4000), random_state=2)
    estimates = [estimate_density_at_zero(draws, 4) for draws in samples]
    errors = np.array([estimate.log_density for estimate in estimates]) - distribution.logpdf(0)
    assert abs(errors.mean()) < 0.05
    assert 0.7 < errors.std() / np.mean([estimate.error for estimate in estimates]) < 1.4


@pytest.mark.parametrize(
    ("priors", "weights"),
    [
        (None, {"b[item[A1]]": 1}),
        (None, {"b[item[A1]]": 1, "b[item[B2]]": -2, "b[age]": 30}),
        ({"b[age]": "student_t(3, 0.1, 0.2)"}, {"b[age]": 4}),
        ({"b[age]": "normal(0.1, 0.05)"}, {"b[item[A1]]": 1}),
        ({"b": "cauchy(0, 1)"}, {"b[item[A1]]": 1, "b[item[B2]]": -1}),
        (None, {"dif[item[A2]:node[node1]:region[west]]": 1}),
        (None, {"b[region[west]]": 1, "b[region[north]]": -1}),
    ],
)
def test_prior_density_is_that_of_prior_draws(survey_table, priors, weights):
    data = survey_table.head(30).replace({3: 1, 4: 2})
    spec = si.IRTree(
        data,
        si.Tree.linear([1, 2]),
        "0 + item + age + (1 | person)",
        items=data.columns[:6],
        groups=si.Groups("region", dif=True, anchors=["A1"]),
        priors=priors,
    ).spec
    expression = " + ".join(f"{weight} * {name}" for name, weight in weights.items())
    statement = StatementParser(spec).parse(f"{expression} = 0.5")
    estimate = PriorDensityEstimator(spec, 1).estimate_density(
        statement, np.array(list(weights.values())), -0.5
    )
    distances = np.abs(statement.compute_draws(draw_from_priors(spec, 40_000, 2)))
    # A tenth of the draws lie within the radius, so the standard error is 1.5%.
    expected = 0.1 / (2 * np.quantile(distances, 0.1))
    assert np.exp(estimate.log_density) == pytest.approx(expected, rel=0.08)


def test_bayes_factor_is_one_if_posterior_is_prior(survey_fit):
    prior_draws = replace(draw_from_priors(survey_fit.spec, 8000, 5), chains=4)
    fit = si.Fit(prior_draws, {}, survey_fit.run)
    table = fit.hypothesis(
        [
            "sd_ratio[trait[A]:region[west]] = 1",
            "discrimination[item[B1]] = 2",
            "cor_person[trait[B],trait[A]] = 0",
        ]
    )
    assert (np.abs(np.log(table["evidence_ratio"])) < 4 * table["relative_error"]).all()
    assert (table["relative_error"] < 0.07).all()


def test_inequality_summarises_difference_of_sides(survey_fit):
    draws = survey_fit.idata.posterior["discrimination"].values.reshape(-1, 6)
    difference = np.log(draws[:, 0]) - (-(draws[:, 1] ** 2) / 4 + 1e-1)
    text = "log(discrimination[item[A1]]) <= -discrimination[item[A2]]^2 / 4 + 1e-1"
    row = survey_fit.hypothesis(text, interval=0.8).loc[text]
    probability = (difference < 0).mean()
    expected = [difference.mean(), difference.std(ddof=1), *np.quantile(difference, [0.1, 0.9])]
    expected += [probability, probability / (1 - probability)]
    np.testing.assert_allclose(row.iloc[:6].astype(float), expected)
    assert survey_fit.hypothesis("sd_discrimination > 0")["evidence_ratio"].item() == np.inf


def test_every_summary_name_is_valid(special_label_table):
    fit = build_synthetic_fit(si.IRTree(special_label_table, SPECIAL_LABEL_TREE))
    summary = pd.concat([fit.summary(), fit.summary("r_person").head(12)])
    table = fit.hypothesis([f"{name} > 0" for name in summary.index])
    np.testing.assert_allclose(table["mean"], summary["mean"], rtol=1e-5)


def test_hypothesis_reads_effects_that_are_drawn_on_demand(programs):
    fit = call_without_warnings(si.StudentAbility([1, 9, 5, 4], trials=10).fit, seed=1)
    first, second = fit.summary("ability")["mean"].head(2).items()
    row = fit.hypothesis(f"{second[0]} > {first[0]}").iloc[0]
    assert row["mean"] == pytest.approx(second[1] - first[1])


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ([], "is empty"),
        (3, "must be a string"),
        ("sd_discrimination", "exactly one of"),
        ("0 < sd_discrimination < 1", "exactly one of"),
        ("1 > 0", "names no parameter"),
        ("gender[m] > 0", "b[trait[A]:gender[m]]"),
        ("sd_person[trait[A]] > 1", "unknown name"),
        ("__import__('os') > 0", "unknown name"),
        ("sd_discrimination >", "not a comparison"),
        ("sd_discrimination) + (1 > 0", "not a comparison"),
        ("1 + " * 300 + "sd_discrimination > 0", "more than 500"),
        ("log(-sd_discrimination) > 0", "not a finite number"),
        ("sd_discrimination > sd_discrimination", "same difference"),
        ("sd_discrimination = 0", "boundary"),
        ("abs(b[trait[A]:gender[m]]) = 1", "not linear"),
        ("b[trait[A]:gender[m]] * b[trait[B]:gender[m]] = 0", "not linear"),
        ("dif[item[A1]:region[west]] = 0", "anchors="),
        ("r_person[0, trait[A]] = 0", "hierarchical prior"),
        ("discrimination[item[A1]] = discrimination[item[A2]]", "hierarchical prior"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_hypothesis_is_rejected(survey_fit, text, phrase):
    with expect_error(phrase):
        survey_fit.hypothesis(text)


def test_only_equalities_that_depend_on_flat_prior_are_rejected(programs):
    data = mixed_model.simulate_table()
    priors = {"preset": "brms", "b[g]": "normal(0, 1)"}
    fit = si.Model("y ~ x + g", data, priors=priors).fit(seed=1)
    for name in ("b[x]", "b[Intercept]"):
        with expect_error("flat prior", "priors="):
            fit.hypothesis(f"{name} = 0")
    row = fit.hypothesis("b[g] = 0").iloc[0]
    normal_approximation = stats.norm(row["mean"], row["sd"]).pdf(0) / stats.norm.pdf(0)
    assert row["evidence_ratio"] == pytest.approx(normal_approximation, rel=0.25)
