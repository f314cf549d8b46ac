"""The binomial family, with a logit link."""

from collections.abc import Iterator

import numpy as np
from scipy.special import expit, gammaln

from stanirt.core.numerics import broadcast_rows, softplus
from stanirt.families.base import InvalidRows, RegressionFamily, find_invalid_counts
from stanirt.families.logit import LogitFamily
from stanirt.formula.model_frame import ModelFrame


class LogitRegressionFamily(LogitFamily, RegressionFamily):
    """The mean and random draws of a number of successes, for any number of trials."""

    def compute_mean(
        self, frame: ModelFrame, eta: np.ndarray, sigma: np.ndarray | None
    ) -> np.ndarray:
        return broadcast_rows(frame.trials, eta) * expit(eta)

    def draw_responses(
        self, frame: ModelFrame, eta: np.ndarray, sigma: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        return rng.binomial(frame.trials.astype(int)[:, None], expit(eta))


class Binomial(LogitRegressionFamily):
    """``y ~ binomial(trials, expit(eta))``."""

    name = "binomial"
    brms_name = "binomial"
    has_trials = True
    allows_row_effects = True

    def compute_row_log_density(
        self, frame: ModelFrame, eta: np.ndarray, sigma: np.ndarray | None = None
    ) -> np.ndarray:
        successes = frame.outcome
        trials = frame.trials
        log_choose = gammaln(trials + 1) - gammaln(successes + 1) - gammaln(trials - successes + 1)
        return (
            broadcast_rows(log_choose, eta)
            + broadcast_rows(successes, eta) * eta
            - broadcast_rows(trials, eta) * softplus(eta)
        )

    def find_invalid_responses(
        self, outcome: np.ndarray, trials: np.ndarray
    ) -> Iterator[InvalidRows]:
        yield from find_invalid_counts(outcome)
        yield outcome > trials, "above its trials"
