"""The marginal kernels' log densities, compared with independent implementations."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from scipy.special import log_expit

import stanirt as si
from tests.kernels.stan_density import (
    COEFFICIENT_PRIOR,
    PRIORS,
    StanDensity,
    assert_equal_up_to_constant,
    compute_correlation_matrix,
    compute_covariance_log_prior,
)

pytestmark = pytest.mark.usefixtures("programs")


def simulate_nested_table():
    """Return 40 rows in which `inner` is nested in `outer`, and `rater` is crossed with both."""
    rng = np.random.default_rng(5)
    inner = np.repeat(np.arange(8), 5)
    columns = {
        "x": rng.normal(3, 1, 40),
        "y": rng.lognormal(size=40),
        "outer": inner % 3,
        "inner": inner,
        "rater": rng.integers(0, 4, 40),
        "form": rng.integers(0, 2, 40),
    }
    return pd.DataFrame(columns)


def compute_lognormal_log_density(table, output):
    """Return the log posterior, with the nested effects in a dense marginal covariance matrix."""
    centred_intercept, slope = output["b"][:, 0]
    b = np.array([centred_intercept - slope * table["x"].mean(), slope])
    sigma = output["sigma"][:, 0]
    rater_effects = output["location"][:, 0]
    sd = output["group_sd"][:, 0]
    cor = compute_correlation_matrix(output)

    model_matrix = np.column_stack([np.ones(len(table)), table["x"]])
    term_covariance = cor * np.outer(sd, sd)
    covariance = np.diag(sigma[table["form"]] ** 2)
    for group_name, term_slice in (("inner", slice(1, 3)), ("outer", slice(3, 5))):
        levels = table[group_name].to_numpy()
        is_same_level = np.equal.outer(levels, levels)
        group_covariance = term_covariance[term_slice, term_slice]
        covariance += is_same_level * (model_matrix @ group_covariance @ model_matrix.T)
    mean = model_matrix @ b + rater_effects[table["rater"]]
    log_density = stats.multivariate_normal(mean, covariance).logpdf(np.log(table["y"]))

    log_density += stats.logistic(0, 2).logpdf(b[0])
    log_density += COEFFICIENT_PRIOR.logpdf(b[1])
    log_density += stats.cauchy.logpdf(sigma).sum()
    log_density += compute_covariance_log_prior(sd[1:], cor)

    # The raters' prior is on their precision, so the density of their SD has a Jacobian.
    rater_sd = sd[0]
    log_density += stats.norm(0, rater_sd).logpdf(rater_effects).sum()
    log_density += stats.gamma(3, scale=0.5).logpdf(rater_sd**-2) - 3 * np.log(rater_sd)
    return log_density


def test_normal_log_density_matches_scipy(tmp_path):
    table = simulate_nested_table()
    priors = PRIORS | {
        "Intercept": "logistic(0, 2)",
        "precision_rater": "gamma(3, 2)",
        "sigma": "cauchy(0, 1)",
    }
    formula = "y ~ x + (x | outer/inner) + (1 | rater)"
    model = si.Model(formula, table, "lognormal", sigma_by="form", priors=priors)
    assert_equal_up_to_constant(
        StanDensity(model, tmp_path),
        partial(compute_lognormal_log_density, table),
        ["b", "sigma", "location"],
    )


def compute_binomial_log_marginal(successes, trials, mean, sd):
    """Integrate the ability out by the trapezoid rule, on a grid that resolves both factors."""
    likelihood_grid = np.linspace(-20, 20, 40_001)
    prior_grid = mean + sd * np.linspace(-12, 12, 40_001)
    ability = np.union1d(likelihood_grid, prior_grid)
    log_integrand = successes * log_expit(ability) + (trials - successes) * log_expit(-ability)
    log_integrand += stats.norm.logpdf(ability, mean, sd)
    log_maximum = log_integrand.max()
    return log_maximum + np.log(integrate.trapezoid(np.exp(log_integrand - log_maximum), ability))


@pytest.mark.parametrize(
    ("scores", "trials"),
    [
        ([0, 10, 10, 3, 0, 9], 10),
        ([0, 1, 1, 0, 1], 1),
        ([0, 400, 950, 1000, 3, 2], [1000, 1000, 1000, 1000, 5, 2]),
    ],
)
def test_binomial_quadrature_is_accurate_for_small_and_large_sds(scores, trials, tmp_path):
    model = si.StudentAbility(scores, trials, priors={"b": "normal(0, 100)", "sd": "cauchy(0, 5)"})
    density = StanDensity(model, tmp_path)
    log_sd_centre = density.data["covariance_centre"][0]
    log_sd_scale = density.data["covariance_sqrt"][0][0]

    differences = []
    for sd in (0.02, 0.3, 1, 4, 20, 100):
        raw = np.array([0.7, (np.log(sd) - log_sd_centre) / log_sd_scale])
        mean = density.compute_output(raw)["b"][0, 0]
        expected = stats.norm(0, 100).logpdf(mean) + stats.cauchy(0, 5).logpdf(sd)
        for successes, trial_count in np.broadcast(scores, trials):
            expected += compute_binomial_log_marginal(successes, trial_count, mean, sd)
        log_jacobian = density.compute_log_jacobian(raw, ["b"])
        differences.append(density.compute_log_density(raw) - log_jacobian - expected)
    assert np.ptp(differences) < 2e-3
