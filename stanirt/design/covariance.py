"""A Gaussian approximation to the posterior of a group's unconstrained SDs and correlations."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from stanirt.design.design import GroupLayout

# As an SD approaches 0, the posterior SD of its logarithm stays near 1, although the curvature of
# the log prior vanishes.
MIN_PRIOR_CURVATURE = 0.8
MAX_SCORING_STEP = 0.5  # in any unconstrained parameter
# The step sizes of central finite differences.
COVARIANCE_DIFFERENCE_STEP = 1e-5
PRIOR_DIFFERENCE_STEP = 1e-3
QUANTILE_DRAW_COUNT = 200


class CovarianceParameters:
    """The parameters of one group's covariance matrix, on Stan's unconstrained scale.

    `unconstrained` holds the log SDs, then the arctanh of the canonical partial correlations in
    row-major order. `curvature` is their approximate posterior precision.
    """

    def __init__(self, layout: GroupLayout) -> None:
        self.layout = layout
        self._correlation_indices: list[tuple[int, int]] = []
        # Under the LKJ prior, each partial correlation is beta(shape, shape) on (-1, 1).
        beta_shapes = []
        offset = 0
        for block_size in layout.block_sizes:
            for i in range(block_size):
                for j in range(i):
                    self._correlation_indices.append((offset + i, offset + j))
                    beta_shapes.append(layout.lkj_eta + (block_size - 2 - j) / 2)
            offset += block_size
        self._beta_shapes = np.array(beta_shapes)
        self.unconstrained = np.zeros(layout.term_count + len(beta_shapes))
        self.curvature = np.eye(len(self.unconstrained))

    @property
    def precision(self) -> np.ndarray:
        """Return the prior precision of one level's effects, as terms by terms."""
        covariance = self._build_covariances(self.unconstrained[None])[0]
        return np.linalg.inv(covariance)

    @property
    def posterior_sds(self) -> np.ndarray:
        """Return the approximate posterior SDs of `unconstrained`."""
        return np.sqrt(np.linalg.inv(self.curvature).diagonal())

    def estimate_precision_quantiles(self, probability: float) -> np.ndarray:
        """Return a posterior quantile of each diagonal entry of the inverse correlation matrix."""
        covariance = np.linalg.inv(self.curvature)
        points = np.random.default_rng(0).multivariate_normal(
            self.unconstrained, covariance, QUANTILE_DRAW_COUNT, method="cholesky"
        )
        points[:, : self.layout.term_count] = 0
        precisions = np.linalg.inv(self._build_covariances(points))
        return np.quantile(np.einsum("sii->si", precisions), probability, axis=0)

    def update(self, effect_means: np.ndarray, effect_covariances: np.ndarray) -> float:
        """Take one Fisher scoring step, and return its largest component in posterior SDs.

        The arguments are the posterior moments of the effects, with levels on the last axis.
        """
        gradient, information = self._compute_likelihood_derivatives(
            effect_means, effect_covariances
        )
        prior_gradient, prior_curvature = self._compute_prior_derivatives()
        self.curvature = information + np.diag(prior_curvature)
        step = np.linalg.solve(self.curvature, gradient + prior_gradient)
        largest_component = max(np.abs(step).max(), 1e-12)
        step *= min(1, MAX_SCORING_STEP / largest_component)
        # Rebind instead of adding in place, so that shallow copies keep their values.
        self.unconstrained = self.unconstrained + step
        standardised_step = step * np.sqrt(self.curvature.diagonal())
        return float(np.abs(standardised_step).max())

    def _build_covariances(self, points: np.ndarray) -> np.ndarray:
        """Return the covariance matrix for each row of unconstrained parameters in `points`."""
        term_count = self.layout.term_count
        factors = np.zeros((len(points), term_count, term_count))
        # Each row of the correlation matrix's Cholesky factor has a squared norm of 1.
        remaining_norms = np.ones((len(points), term_count))
        partial_correlations = np.tanh(points[:, term_count:].T)
        for (i, j), correlation in zip(
            self._correlation_indices, partial_correlations, strict=True
        ):
            factors[:, i, j] = correlation * np.sqrt(remaining_norms[:, i])
            remaining_norms[:, i] *= 1 - correlation**2
        diagonal_indices = np.arange(term_count)
        factors[:, diagonal_indices, diagonal_indices] = np.sqrt(remaining_norms)
        factors *= np.exp(points[:, :term_count, None])
        return factors @ factors.transpose(0, 2, 1)

    def _compute_covariance_jacobian(self) -> np.ndarray:
        """Return the derivative of the flattened covariance matrix, with one row per parameter."""
        parameter_count = len(self.unconstrained)
        perturbations = COVARIANCE_DIFFERENCE_STEP * np.eye(parameter_count)
        upper = self._build_covariances(self.unconstrained + perturbations)
        lower = self._build_covariances(self.unconstrained - perturbations)
        derivatives = (upper - lower) / (2 * COVARIANCE_DIFFERENCE_STEP)
        return derivatives.reshape(parameter_count, -1)

    def _compute_likelihood_derivatives(
        self, effect_means: np.ndarray, effect_covariances: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient and Fisher information of the marginal log likelihood.

        Let S be the covariance matrix, S_a its derivative in parameter a, and P its inverse. For a
        level with posterior mean m and covariance V, M = P - P V P is the precision of the level's
        estimate with the effect integrated out. Summing over levels::

            gradient[a]       = tr(S_a (P m m' P - M)) / 2
            information[a, b] = tr(S_a M S_b M) / 2
        """
        term_count, level_count = effect_means.shape
        precision = self.precision
        jacobian = self._compute_covariance_jacobian()

        flattened_covariances = effect_covariances.reshape(-1, level_count)
        precision_reductions = np.kron(precision, precision) @ flattened_covariances
        marginal_precisions = precision.reshape(-1, 1) - precision_reductions
        weighted_means = precision @ effect_means
        scatter = (weighted_means @ weighted_means.T).ravel()
        gradient = 0.5 * jacobian @ (scatter - marginal_precisions.sum(axis=1))

        # Rearrange the sum of vec(M) vec(M)' into the sum of kron(M, M).
        outer_sum = (marginal_precisions @ marginal_precisions.T).reshape((term_count,) * 4)
        kronecker_sum = outer_sum.transpose(0, 2, 1, 3).reshape(term_count**2, -1)
        information = 0.5 * jacobian @ kronecker_sum @ jacobian.T
        return gradient, information

    def _compute_prior_derivatives(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient and diagonal curvature of the log prior, including its Jacobian."""
        term_count = self.layout.term_count
        step = PRIOR_DIFFERENCE_STEP
        stencils = self.unconstrained[:term_count, None] + [-step, 0, step]
        log_densities = [
            prior.compute_log_sd_density(stencil)
            for prior, stencil in zip(self.layout.sd_priors, stencils, strict=True)
        ]
        lower, centre, upper = np.transpose(log_densities)
        sd_gradient = (upper - lower) / (2 * step)
        sd_curvature = (2 * centre - lower - upper) / step**2

        # The log density of z = arctanh(r) is shape * log(1 - r^2).
        correlations = np.tanh(self.unconstrained[term_count:])
        correlation_gradient = -2 * self._beta_shapes * correlations
        correlation_curvature = 2 * self._beta_shapes * (1 - correlations**2)

        gradient = np.append(sd_gradient, correlation_gradient)
        curvature = np.append(sd_curvature, correlation_curvature)
        return gradient, np.maximum(curvature, MIN_PRIOR_CURVATURE)


def standardise_covariances(
    covariances: Sequence[CovarianceParameters],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the posterior mean of all groups' parameters and the square root of their covariance.

    The log SDs of all groups come first, followed by the correlation parameters.
    """
    if not covariances:
        return np.zeros(0), np.zeros((0, 0))
    correlation_masks = [
        np.arange(len(parameters.unconstrained)) >= parameters.layout.term_count
        for parameters in covariances
    ]
    order = np.argsort(np.concatenate(correlation_masks), kind="stable")
    centre = np.concatenate([parameters.unconstrained for parameters in covariances])[order]
    blocks = [np.linalg.inv(parameters.curvature) for parameters in covariances]
    posterior_covariance = linalg.block_diag(*blocks)[np.ix_(order, order)]
    eigenvalues, eigenvectors = np.linalg.eigh(posterior_covariance)
    return centre, (eigenvectors * np.sqrt(eigenvalues)) @ eigenvectors.T
