"""Quadrature points for integrating over standardised effects."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.special import gammaln, ndtri, stdtrit

from stanirt.families.base import Family

# The proposal is a Student t, because the posterior under a logit link has heavier tails than its
# Laplace approximation.
DEGREES_OF_FREEDOM = 5


@dataclass(frozen=True)
class IntegrationRule:
    """Quadrature points, with the log density of the proposal distribution that they represent.

    `points` is terms by points by draws, and `log_density` is points by draws. The last axis has
    length 1 if all posterior draws share the points.
    """

    points: np.ndarray
    log_density: np.ndarray

    @classmethod
    def from_trapezoid(cls, point_count: int, half_width: float) -> IntegrationRule:
        """Return the points sinh(t), for t equally spaced within `half_width` of 0.

        This is the trapezoid rule in t, whose error decreases exponentially with `point_count`.
        """
        odd_multiples = 2 * np.arange(point_count) + 1 - point_count
        grid = half_width * odd_multiples[:, None] / point_count
        return cls(np.sinh(grid)[None], -np.log(2 * half_width * np.cosh(grid)))

    @classmethod
    def from_gauss_hermite(cls, term_count: int, points_per_term: int) -> IntegrationRule:
        """Return the product Gauss-Hermite rule. With no terms, it has one point of weight 1."""
        abscissas, weights = np.polynomial.hermite_e.hermegauss(points_per_term)
        # The density under which the mean of the importance weights is the quadrature sum.
        log_density = -0.5 * abscissas**2 - np.log(points_per_term * weights)
        indices = np.array(list(product(range(points_per_term), repeat=term_count)), dtype=int).T
        return cls(abscissas[indices][:, :, None], log_density[indices].sum(axis=0)[:, None])

    @classmethod
    def from_quasi_random(
        cls,
        family: Family,
        term_count: int,
        point_count: int,
        draw_count: int,
        rng: np.random.Generator,
    ) -> IntegrationRule:
        """Return randomised quasi-Monte Carlo points, in antithetic pairs."""
        uniform = _draw_antithetic_uniform(term_count, point_count // 2, draw_count, rng)
        if family.is_normal:
            points = ndtri(uniform)
            return cls(points, -0.5 * (points**2 + np.log(2 * np.pi)).sum(axis=0))

        # Overdispersion covers skewed posteriors. It decreases with the dimension, because in many
        # dimensions it would cost more efficiency than it gains.
        proposal_scale = 1 + 0.5 / term_count
        df = DEGREES_OF_FREEDOM
        points = stdtrit(df, uniform)
        log_gamma_ratio = gammaln((df + 1) / 2) - gammaln(df / 2)
        log_normaliser = log_gamma_ratio - 0.5 * np.log(df * np.pi * proposal_scale**2)
        log_density = log_normaliser - (df + 1) / 2 * np.log1p(points**2 / df)
        return cls(proposal_scale * points, log_density.sum(axis=0))

    @property
    def point_count(self) -> int:
        return len(self.log_density)

    def select_points(self, point_slice: slice) -> IntegrationRule:
        return IntegrationRule(self.points[:, point_slice], self.log_density[point_slice])


def _draw_antithetic_uniform(
    term_count: int, pair_count: int, draw_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return scrambled Sobol points, or shuffled midpoints for one term, with their reflections."""
    sample_count = pair_count * draw_count
    uniform: np.ndarray
    if term_count == 1:
        uniform = (rng.permutation(sample_count) + 0.5) / (2 * sample_count)
    else:
        from scipy.stats import qmc  # Importing scipy.stats is slow.

        exponent = int(np.ceil(np.log2(sample_count)))
        uniform = qmc.Sobol(term_count, seed=rng).random_base2(exponent)[:sample_count]
    uniform = np.clip(uniform, 1e-9, 1 - 1e-9)
    uniform = uniform.reshape(draw_count, pair_count, term_count).T
    return np.concatenate([uniform, 1 - uniform], axis=1)
