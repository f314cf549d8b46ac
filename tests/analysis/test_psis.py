"""PSIS-LOO and WAIC, compared with ArviZ and with the definition."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.special import logsumexp, ndtri

import stanirt as si
from stanirt.analysis.comparison import psis
from tests.analysis.synthetic_fits import build_synthetic_fit
from tests.assertions import call_without_warnings

# The tail length, 3 sqrt(draws), is then an integer. Otherwise R rounds it up and ArviZ down.
DRAW_COUNT = 3600
UNIT_COUNT = 12


@pytest.fixture
def log_likelihood():
    """Units by draws, with importance ratios that range from light-tailed to heavy-tailed."""
    rng = np.random.default_rng(0)
    residual_sds = np.linspace(0.05, 1.2, UNIT_COUNT)[:, None]
    residuals = residual_sds * rng.normal(1, 1, (UNIT_COUNT, DRAW_COUNT))
    return -0.5 * residuals**2


def test_loo_matches_arviz(log_likelihood):
    by_chain = log_likelihood.T.reshape(4, -1, UNIT_COUNT)
    dataset = xr.Dataset({"y": (("chain", "draw", "unit"), by_chain)})
    idata = xr.DataTree.from_dict({"posterior": dataset, "log_likelihood": dataset})
    expected = az.loo(idata, pointwise=True, reff=1.0)

    actual = psis.compute_loo(log_likelihood)

    np.testing.assert_allclose(actual["pareto_k"], expected.pareto_k, atol=0.005)
    np.testing.assert_allclose(actual["elpd"], expected.elpd_i, atol=0.005)
    assert actual["pareto_k"].max() > 0.7


def test_waic_matches_definition(log_likelihood):
    log_predictive_density = logsumexp(log_likelihood, axis=1, b=1 / DRAW_COUNT)
    expected = log_predictive_density - log_likelihood.var(axis=1, ddof=1)
    np.testing.assert_allclose(psis.compute_waic(log_likelihood)["elpd"], expected)


# From loo 2.9.0:
# Rscript -e 'for (s in c(1, 10, 30, 100, 300, 1000)) print(loo::loo(
#   matrix(s * qnorm((1:4000 - 0.5) / 4000)), r_eff = 1)$pointwise, digits = 10)'
@pytest.mark.parametrize(
    ("log_weight_sd", "pareto_k", "elpd"),
    [
        (1, 0.26372003, -0.5003215221),
        (10, 3.7168849, -28.56196687),
        (30, 9.337739, -100.2391947),
        (100, 29.014837, -337.5407498),
        (300, 85.457075, -1007.852211),
        (1000, np.inf, -3653.965881),
    ],
)
def test_loo_matches_r_for_wide_log_weights(log_weight_sd, pareto_k, elpd):
    log_likelihood = log_weight_sd * ndtri((np.arange(4000) + 0.5) / 4000)
    actual = psis.compute_loo(log_likelihood[None])
    assert actual["pareto_k"].item() == pytest.approx(pareto_k, rel=1e-3)
    assert actual["elpd"].item() == pytest.approx(elpd, abs=1e-3)


def test_pareto_k_is_infinite_if_ties_make_the_fit_fail():
    log_likelihood = np.zeros((1, 4000))
    log_likelihood[0, :20] = -np.arange(20)
    assert psis.compute_loo(log_likelihood)["pareto_k"].item() == np.inf


@pytest.mark.parametrize(("draw_count", "limit"), [(100, 0.5), (400, 0.61569), (4000, 0.7)])
def test_pareto_k_limit_depends_on_draw_count(draw_count, limit):
    data = pd.DataFrame({"y": np.linspace(0, 8, 100)})
    model = si.Model("y ~ 1", data, priors={"b": "normal(0, 0.7)"})
    fit = build_synthetic_fit(model, {"sigma": 1}, draw_count)
    loo = call_without_warnings(fit.loo)
    assert loo.n_unreliable == (loo.pointwise["pareto_k"] > limit).sum()
    assert loo.pareto_k_limit == pytest.approx(limit, abs=1e-5)
    assert f"Pareto k above {limit:.2g}" in repr(loo)


def test_pareto_k_limit_counts_thinned_draws():
    data = pd.DataFrame({"y": np.linspace(0, 3, 2100), "g": np.arange(2100) % 3})
    fit = build_synthetic_fit(si.Model("y ~ (1 | g)", data), draw_count=2000)
    assert call_without_warnings(fit.loo, "g").pareto_k_limit == pytest.approx(2 / 3)
