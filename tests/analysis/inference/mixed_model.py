"""A simulated normal model with varying intercepts, whose marginal likelihood has a closed form."""

import numpy as np
import pandas as pd

GROUP_COUNT = 12
GROUP_SIZE = 5
FORMULA = "y ~ x + (1 | g)"


def simulate_table():
    """Simulate rows whose skewed covariate varies mostly between the groups."""
    rng = np.random.default_rng(8)
    group = np.repeat(np.arange(GROUP_COUNT), GROUP_SIZE)
    x = 3 + rng.exponential(1, GROUP_COUNT)[group] + rng.normal(0, 0.3, len(group))
    y = 1 + 0.5 * x + rng.normal(0, 0.8, GROUP_COUNT)[group] + rng.normal(0, 1, len(group))
    return pd.DataFrame({"y": y, "x": x, "g": group})


def compute_covariance(sd, sigma):
    """Return the covariance matrix of the responses, given the coefficients."""
    same_group = np.kron(np.eye(GROUP_COUNT), np.ones((GROUP_SIZE, GROUP_SIZE)))
    return sd**2 * same_group + sigma**2 * np.eye(len(same_group))


def compute_marginal_log_likelihood(table, intercept, slope, sd, sigma):
    """Return the log likelihood at each draw up to a constant, with the effects integrated out."""
    residuals = table[["y"]].to_numpy() - intercept - slope * table[["x"]].to_numpy()
    by_group = residuals.reshape(GROUP_COUNT, GROUP_SIZE, -1)
    between = GROUP_SIZE * (by_group.mean(axis=1) ** 2).sum(axis=0)
    within = (residuals**2).sum(axis=0) - between
    between_variance = sigma**2 + GROUP_SIZE * sd**2
    return -0.5 * (
        within / sigma**2
        + between / between_variance
        + GROUP_COUNT * ((GROUP_SIZE - 1) * np.log(sigma**2) + np.log(between_variance))
    )
