"""The lognormal family."""

from collections.abc import Iterator

import numpy as np

from stanirt.core.numerics import broadcast_rows
from stanirt.families.base import InvalidRows
from stanirt.families.gaussian import Gaussian
from stanirt.formula.model_frame import ModelFrame


class Lognormal(Gaussian):
    """``log(y) ~ normal(eta, sigma)``."""

    name = "lognormal"
    brms_name = "lognormal"
    link_scale = "log"

    def transform_response(self, outcome: np.ndarray) -> np.ndarray:
        return np.log(outcome)

    def compute_row_log_density(
        self, frame: ModelFrame, eta: np.ndarray, sigma: np.ndarray | None = None
    ) -> np.ndarray:
        log_jacobian = -broadcast_rows(np.log(frame.outcome), eta)
        return super().compute_row_log_density(frame, eta, sigma) + log_jacobian

    def find_invalid_responses(
        self, outcome: np.ndarray, trials: np.ndarray
    ) -> Iterator[InvalidRows]:
        yield outcome <= 0, "zero or negative, which the lognormal family does not allow,"

    def compute_mean(
        self, frame: ModelFrame, eta: np.ndarray, sigma: np.ndarray | None
    ) -> np.ndarray:
        assert sigma is not None
        return np.exp(eta + sigma**2 / 2)

    def draw_responses(
        self, frame: ModelFrame, eta: np.ndarray, sigma: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        return np.exp(super().draw_responses(frame, eta, sigma, rng))
