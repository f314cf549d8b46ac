"""Bayes factors of content loadings and guessing probabilities."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

import stanirt as si
from stanirt.analysis.inference.conditional_density import estimate_conditional_densities
from stanirt.analysis.inference.hypotheses import evaluate_hypotheses
from stanirt.posterior.predictor import PosteriorPredictor
from stanirt.posterior.prior_draws import draw_from_priors
from tests.assertions import call_without_warnings, expect_error
from tests.reference.cases import ITEMS, KEYED, RATING_TREE, RATINGS, define_exam, define_ratings

DRAW_COUNT = 4000


def draw_priors(build_model):
    return replace(draw_from_priors(call_without_warnings(build_model).spec, DRAW_COUNT, 5), seed=6)


def assert_bayes_factor(posterior, hypothesis, expected):
    (row,) = evaluate_hypotheses(posterior, hypothesis, 0.95).itertuples()
    assert row.relative_error < 0.15
    assert abs(np.log(row.evidence_ratio / expected)) < 4.5 * row.relative_error


@pytest.mark.parametrize("discrimination", [False, ["direction"]])
def test_zero_loading_is_tested_in_the_units_of_its_prior(discrimination):
    priors = {"content_loading": "normal(0.5, 2)"}
    posterior = draw_priors(
        define_ratings(content_loading=True, discrimination=discrimination, priors=priors)
    )
    units = stats.gmean(posterior.values["discrimination"]) if discrimination else 1
    loadings = np.random.default_rng(1).normal(0.3, 0.25, (1, DRAW_COUNT)) * units
    posterior = replace(posterior, values=posterior.values | {"content_loading": loadings})
    expected = stats.norm.pdf(0, 0.3, 0.25) / stats.norm.pdf(0, 0.5, 2)
    assert_bayes_factor(posterior, "content_loading[trait[direction]] = 0", expected)


def test_prior_draws_give_no_evidence_on_loadings():
    posterior = draw_priors(define_ratings(content_loading=True, discrimination=True))
    assert_bayes_factor(posterior, "content_loading[item[Q1]] = content_loading[item[Q2]]", 1)
    assert_bayes_factor(posterior, "content_loading[item[Q1]] = 2", 1)


def test_prior_draws_give_no_evidence_on_guessing():
    posterior = draw_priors(define_exam(guessing=True))
    assert_bayes_factor(posterior, "guessing[item[Q1]] = 0.25", 1)
    with expect_error("boundary of the prior"):
        evaluate_hypotheses(posterior, "guessing[item[Q1]] = 0", 0.95)
    with expect_error("guessing probabilities", "Test an inequality"):
        evaluate_hypotheses(posterior, "guessing[item[Q1]] = guessing[item[Q2]]", 0.95)


@pytest.mark.parametrize("is_ordinal", [True, False])
def test_conditional_density_matches_importance_sampling(is_ordinal):
    """The posterior of two persons is the prior, weighted by the likelihood."""
    table = RATINGS[ITEMS].iloc[2:4].dropna(axis=1).iloc[:, :2].set_axis(["Q1", "Q2"], axis=1)
    options = {"priors": {"b": "normal(0, 1)", "sd": "gamma(20, 20)", "cor": "lkj(10)"}}
    options["reverse"] = KEYED[:1]
    if is_ordinal:
        model = si.Ordinal(table, range(1, 6), "partial_credit", styles="extreme", **options)
    else:
        model = si.IRTree(
            table, RATING_TREE, acquiescence="mixture", content_loading=True, **options
        )
    prior = draw_from_priors(model.spec, 100_000, 1)
    log_likelihood = PosteriorPredictor(prior, model.spec.frame).compute_log_likelihood(slice(None))
    weights = softmax(log_likelihood.sum(axis=0, dtype=float))
    indices = np.random.default_rng(1).choice(len(weights), 1000, p=weights)
    draws = prior.values["b"][0]
    expected = weights @ stats.norm.pdf(draws, 0, 0.1)
    (estimate,) = estimate_conditional_densities(prior.select_draws(indices), draws[indices], [0])
    assert np.exp(estimate.log_density) == pytest.approx(expected, rel=0.1)
