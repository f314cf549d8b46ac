"""The Gaussian family, with an identity link."""

from collections.abc import Iterator

import numpy as np

from stanirt.core.numerics import broadcast_rows
from stanirt.families.base import InvalidRows, RegressionFamily
from stanirt.formula.model_frame import ModelFrame
from stanirt.priors.scaling import PriorScaling


class Gaussian(RegressionFamily):
    """``y ~ normal(eta, sigma)``. A subclass can apply this to a transformed response."""

    name = "gaussian"
    brms_name = "gaussian"
    link_scale = "response"
    is_normal = True

    def _compute_residuals(self, frame: ModelFrame, eta: np.ndarray) -> np.ndarray:
        return broadcast_rows(self.transform_response(frame.outcome), eta) - eta

    def compute_row_log_density(
        self, frame: ModelFrame, eta: np.ndarray, sigma: np.ndarray | None = None
    ) -> np.ndarray:
        assert sigma is not None
        standardised = self._compute_residuals(frame, eta) / sigma
        return -0.5 * standardised**2 - np.log(sigma * np.sqrt(2 * np.pi))

    def compute_derivatives(
        self, frame: ModelFrame, eta: np.ndarray, sigma: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        assert sigma is not None
        precision = np.broadcast_to(sigma**-2.0, eta.shape)
        return self._compute_residuals(frame, eta) * precision, precision

    def compute_prior_scaling(self, frame: ModelFrame, offset: np.ndarray) -> PriorScaling:
        return PriorScaling.from_response(self.transform_response(frame.outcome), offset)

    def find_invalid_responses(
        self, outcome: np.ndarray, trials: np.ndarray
    ) -> Iterator[InvalidRows]:
        yield from ()

    def compute_mean(
        self, frame: ModelFrame, eta: np.ndarray, sigma: np.ndarray | None
    ) -> np.ndarray:
        return eta

    def draw_responses(
        self, frame: ModelFrame, eta: np.ndarray, sigma: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        assert sigma is not None
        return rng.normal(eta, sigma)
