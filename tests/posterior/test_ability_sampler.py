"""The rejection sampler of abilities, compared with numerical integration."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

from stanirt.posterior.ability_sampler import AbilitySampler

DRAW_COUNT = 20_000


@pytest.mark.parametrize(
    ("score", "trials", "mean", "sd"),
    [(0, 10, 1, 30), (3, 10, 0, 1), (999, 1000, -2, 0.3), (0, 0, 1, 2)],
)
def test_draws_follow_conditional_posterior(score, trials, mean, sd):
    means = np.full(DRAW_COUNT, mean)
    sds = np.full(DRAW_COUNT, float(sd))
    draws = AbilitySampler(score, trials, means, sds).draw(np.random.default_rng(0))

    grid = np.linspace(-200, 30, 400_001)
    log_likelihood = score * grid - trials * np.logaddexp(0, grid)
    expected_cdf = np.cumsum(softmax(log_likelihood + stats.norm.logpdf(grid, mean, sd)))
    result = stats.kstest(draws, lambda values: np.interp(values, grid, expected_cdf))
    assert result.pvalue > 0.001
