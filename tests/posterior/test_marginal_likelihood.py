"""Students' marginal likelihoods, compared with quadrature on a dense grid."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

import stanirt as si
from stanirt.posterior.likelihood import reduce_log_likelihood
from tests.assertions import call_without_warnings

pytestmark = pytest.mark.usefixtures("programs")


@pytest.mark.parametrize(
    "scores",
    [
        [1, 0, 10, 4, 10, 10, 10, 6, 4, 10, 1, 9, 0, 5, 10, 7, 1, 9, 2, 8],
        [0, 0, 10, 10, 10, 0, 5, 10],
    ],
    ids=["moderate_sd", "large_sd"],
)
def test_student_log_likelihood_matches_quadrature(scores):
    fit = call_without_warnings(si.StudentAbility(scores, 10).fit, seed=1, draws=100)
    intercept = fit.idata.posterior["b"].to_numpy().ravel()
    sd = fit.idata.posterior["sd_student"].to_numpy().ravel()
    grid = np.sinh(np.linspace(-8, 8, 8001))
    weights = stats.norm.pdf(grid[:, None], intercept, sd) * np.gradient(grid)[:, None]
    likelihood = np.exp(stats.binom.logpmf(np.array(scores)[:, None], 10, expit(grid)))
    expected = np.log(likelihood @ weights)

    results = reduce_log_likelihood(fit.posterior, "response", lambda values: {"all": values})

    mean_errors = np.abs(results["all"] - expected).mean(axis=1)
    assert mean_errors.max() < 1e-4
