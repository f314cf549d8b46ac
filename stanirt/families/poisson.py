"""The Poisson family, with a log link."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import gammaln, logsumexp

from stanirt.core.numerics import broadcast_rows
from stanirt.families.base import InvalidRows, JointKernel, RegressionFamily, find_invalid_counts
from stanirt.formula.model_frame import ModelFrame
from stanirt.priors.scaling import PriorScaling

MAX_LOG_RATE = 300  # the square of exp(300) is finite
MAX_SIMULATED_RATE = 1e18  # the limit of NumPy's Poisson generator
BRMS_ZERO_COUNT = 0.1  # brms takes the log of this in place of a count of 0


class Poisson(RegressionFamily):
    """``y ~ poisson(exp(eta))``. A merged row is the sum of `trials` such counts."""

    name = "poisson"
    brms_name = "poisson"
    link_scale = "log"
    joint_kernels = (JointKernel("poisson", "families/poisson.stan", "indexed"),)
    allows_row_effects = True

    def compute_row_log_density(
        self, frame: ModelFrame, eta: np.ndarray, sigma: np.ndarray | None = None
    ) -> np.ndarray:
        counts = broadcast_rows(frame.outcome, eta)
        return counts * eta - self.compute_mean(frame, eta, sigma) - gammaln(counts + 1)

    def compute_derivatives(
        self, frame: ModelFrame, eta: np.ndarray, sigma: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        mean = self.compute_mean(frame, eta, sigma)
        return broadcast_rows(frame.outcome, eta) - mean, mean

    def compute_prior_scaling(self, frame: ModelFrame, offset: np.ndarray) -> PriorScaling:
        # Half a count keeps the log rate finite when every count is 0.
        log_rate = np.log(frame.outcome.sum() + 0.5) - logsumexp(offset)
        log_counts = np.log(np.maximum(frame.outcome, BRMS_ZERO_COUNT))
        scaling = PriorScaling.from_response(log_counts, offset)
        return replace(scaling, centre=float(log_rate), sd=1.0)

    def find_unbounded_directions(self, frame: ModelFrame) -> np.ndarray:
        return np.where(frame.outcome == 0, -1.0, 0.0)

    def find_invalid_responses(
        self, outcome: np.ndarray, trials: np.ndarray
    ) -> Iterator[InvalidRows]:
        return find_invalid_counts(outcome)

    def compute_mean(
        self, frame: ModelFrame, eta: np.ndarray, sigma: np.ndarray | None
    ) -> np.ndarray:
        return broadcast_rows(frame.trials, eta) * np.exp(np.minimum(eta, MAX_LOG_RATE))

    def draw_responses(
        self, frame: ModelFrame, eta: np.ndarray, sigma: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        return rng.poisson(np.minimum(self.compute_mean(frame, eta, sigma), MAX_SIMULATED_RATE))
