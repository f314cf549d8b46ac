"""The result of the variational fit."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from stanirt.design.covariance import CovarianceParameters


@dataclass(frozen=True)
class GaussianApproximation:
    """A Gaussian approximation to the posterior.

    Given `location`, the log likelihood of the main effects theta is approximately
    ``(precision_mean - coupling @ location)' theta - theta' information theta / 2``.
    """

    location: np.ndarray
    precision: np.ndarray  # of `location`, including its priors, with theta integrated out
    covariances: list[CovarianceParameters]  # in the order of `Design.layouts`
    information: np.ndarray  # terms by terms by levels
    precision_mean: np.ndarray
    coupling: sparse.csr_array  # main effects by locations
    explained_precision: np.ndarray  # the reduction in `precision` from integrating out theta
    sigma: np.ndarray | None  # the residual SDs of a normal family
    is_regular: bool = False  # whether the posterior is expected to be close to the approximation
