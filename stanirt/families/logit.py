"""What the families share whose rows are binomial with a logit link."""

from typing import ClassVar

import numpy as np
from scipy import sparse

from stanirt.core.numerics import broadcast_rows, softplus
from stanirt.families.base import Family, JointKernel, build_diagonal_matrix
from stanirt.formula.model_frame import ModelFrame

MAX_EXPONENT = 60  # exp(60) is finite in single precision


class LogitFamily(Family):
    """A family whose likelihood is a product of logistic factors, one per row."""

    link_scale = "logit"
    joint_kernels: ClassVar[tuple[JointKernel, ...]] = (
        JointKernel("grid", "families/logit_grid.stan", "grid"),
        JointKernel("indexed", "families/logit_indexed.stan", "indexed"),
        JointKernel("grid_slopes", "families/logit_grid.stan", "grid", has_trait_multipliers=True),
        JointKernel(
            "indexed_slopes", "families/logit_indexed.stan", "indexed", has_trait_multipliers=True
        ),
    )

    def compute_row_log_density(
        self, frame: ModelFrame, eta: np.ndarray, sigma: np.ndarray | None = None
    ) -> np.ndarray:
        """Return ``log(expit(eta))`` for an outcome of 1, and ``log(expit(-eta))`` for 0."""
        log_density = softplus(eta * broadcast_rows(1 - 2 * frame.outcome, eta))
        return np.negative(log_density, out=log_density)

    def compute_derivatives(
        self, frame: ModelFrame, eta: np.ndarray, sigma: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        # NumPy's vectorised exp makes this faster than scipy.special.expit.
        odds_against = np.exp(np.minimum(-eta, MAX_EXPONENT))
        probability = 1 / (1 + odds_against)
        expected = broadcast_rows(frame.trials, eta) * probability
        return broadcast_rows(frame.outcome, eta) - expected, expected * (1 - probability)

    def compute_expected_derivatives(
        self, frame: ModelFrame, eta: np.ndarray, variance: np.ndarray, sigma: np.ndarray | None
    ) -> tuple[np.ndarray, sparse.csr_array]:
        # The probit approximation to the logistic-normal integral.
        attenuation = 1 / np.sqrt(1 + np.pi / 8 * variance)
        gradient, curvature = self.compute_derivatives(frame, attenuation * eta)
        return gradient, build_diagonal_matrix(curvature * attenuation)

    def find_unbounded_directions(self, frame: ModelFrame) -> np.ndarray:
        return find_extreme_outcomes(frame)


def find_extreme_outcomes(frame: ModelFrame) -> np.ndarray:
    """Return 1 for rows of only successes, -1 for rows of only failures, and otherwise 0."""
    return (frame.outcome == frame.trials) * 1.0 - (frame.outcome == 0)
