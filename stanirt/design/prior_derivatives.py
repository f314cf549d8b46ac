"""The contribution of the priors to a Newton step on `location`."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from stanirt.core.numerics import scale_rows
from stanirt.design.covariance import CovarianceParameters
from stanirt.design.design import Design
from stanirt.priors.coefficients import compute_level_correction


class LocationPrior:
    """The log prior of `location`, given the groups' covariance parameters."""

    def __init__(self, design: Design) -> None:
        self._design = design
        identity = sparse.eye_array(len(design.priors))
        self._centring_transform = (design.centring + identity).tocsr()
        self._student_t_parameters = np.transpose(
            [prior.student_t_parameters for prior in design.priors]
        )
        self._level_precision, self._level_precision_mean = compute_level_correction(
            design.priors, design.common_levels
        )

    def compute_initial_coefficients(self) -> np.ndarray:
        """Return zeros, or the prior means if those compensate for an offset or are of guessing."""
        coefficients = np.zeros(len(self._design.priors))
        if self._design.offset or any(term.parameter == "guessing" for term in self._design.terms):
            coefficients[:] = self._student_t_parameters[1]
            for level in self._design.common_levels:
                coefficients[level.columns] = level.prior.parameters[0]
        return coefficients

    def add_derivatives(
        self,
        location: np.ndarray,
        covariances: Sequence[CovarianceParameters],
        gradient: np.ndarray,
        precision: np.ndarray,
    ) -> None:
        """Add the gradient and negative Hessian at `location` to `gradient` and `precision`."""
        self._add_coefficient_priors(location, gradient, precision)
        for covariance, effect_slice in iterate_other_groups(self._design, covariances):
            _add_effect_prior(covariance, effect_slice, location, gradient, precision)
        if len(self._design.increments.response_counts):
            self._add_increment_terms(location, gradient, precision)

    def _add_coefficient_priors(
        self, location: np.ndarray, gradient: np.ndarray, precision: np.ndarray
    ) -> None:
        """Add each Student's t prior as a normal prior with its EM weight as the precision."""
        degrees_of_freedom, prior_mean, prior_scale = self._student_t_parameters
        transform = self._centring_transform
        coefficients = slice(len(prior_mean))
        deviation = transform @ location[coefficients] - prior_mean
        # weight = (df + 1) / (df * scale^2 + deviation^2), in a form that permits an infinite df.
        weight = (1 + 1 / degrees_of_freedom) / (prior_scale**2 + deviation**2 / degrees_of_freedom)
        gradient[coefficients] -= transform.T @ (weight * deviation)
        prior_precision = transform.T @ scale_rows(transform, weight)
        precision[coefficients, coefficients] += prior_precision.toarray() + self._level_precision
        level_gradient = self._level_precision_mean - self._level_precision @ location[coefficients]
        gradient[coefficients] += level_gradient

    def _add_increment_terms(
        self, location: np.ndarray, gradient: np.ndarray, precision: np.ndarray
    ) -> None:
        """Add ``count * log(1 - exp(-increment))``, which keeps graded thresholds in order.

        One pseudo-response per category approximates the Jacobian of the positivity constraint.
        """
        increments = self._design.increments
        upper = increments.upper_indices
        lower = increments.lower_indices
        counts = increments.response_counts + 1
        unit_gradient = 1 / np.expm1(increments.compute_values(location))
        increment_gradient = counts * unit_gradient
        increment_curvature = increment_gradient * (1 + unit_gradient)
        gradient[upper] += increment_gradient
        gradient[lower] -= increment_gradient
        precision[upper, upper] += increment_curvature
        precision[upper, lower] -= increment_curvature
        precision[lower, upper] -= increment_curvature
        precision[lower, lower] += increment_curvature


def iterate_other_groups(
    design: Design, covariances: Sequence[CovarianceParameters]
) -> Iterator[tuple[CovarianceParameters, slice]]:
    """Yield the covariance parameters and the slice of `location` of each non-main group."""
    offset = len(design.priors)
    for layout, covariance in zip(design.other_layouts, covariances, strict=False):
        yield covariance, slice(offset, offset + layout.effect_count)
        offset += layout.effect_count


def _add_effect_prior(
    covariance: CovarianceParameters,
    effect_slice: slice,
    location: np.ndarray,
    gradient: np.ndarray,
    precision: np.ndarray,
) -> None:
    """Add the multivariate normal prior of each level of one group."""
    term_count = covariance.layout.term_count
    prior_precision = covariance.precision
    effects = location[effect_slice].reshape(term_count, -1)
    gradient[effect_slice] -= (prior_precision @ effects).ravel()
    indices = np.arange(effect_slice.start, effect_slice.stop).reshape(term_count, -1)
    precision[indices[:, None], indices[None]] += prior_precision[:, :, None]
