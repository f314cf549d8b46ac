"""The iteration of the variational fit.

One iteration takes a damped Newton step on all effects, then a Fisher scoring step on the SDs and
correlations, and then updates the residual SDs. The notation is that of `stanirt.design.newton`.
"""

from copy import copy
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np
from scipy import linalg, sparse

from stanirt.core.batched_linalg import (
    build_block_diagonal,
    compute_outer_products,
    extract_diagonal_blocks,
    extract_sparse_blocks,
    invert_cholesky_factor,
)
from stanirt.core.errors import StanirtError
from stanirt.core.numerics import scale_rows
from stanirt.design.approximation import GaussianApproximation
from stanirt.design.covariance import CovarianceParameters
from stanirt.design.design import Design
from stanirt.design.newton import CholeskyFactor, NewtonStep, ReducedSystem
from stanirt.design.prior_derivatives import LocationPrior, iterate_other_groups
from stanirt.design.summands import SummandValues, list_summands
from stanirt.families.base import build_diagonal_matrix
from stanirt.families.multi_path import MultiPath

# The curvature that the main effects' variance gives a log discrimination is overstated, because a
# higher discrimination also lowers the item's weights. With this fraction of it, the posterior SDs
# of the discriminations, and their population SD, are close to the sampler's.
VARIANCE_CURVATURE_FRACTION = 0.4

# The limits of one step.
MAX_PREDICTOR_CHANGE = 3
MAX_RELATIVE_INCREMENT_DECREASE = 0.7
MAX_LOG_MULTIPLIER_CHANGE = 0.4

# A residual variance below this fraction of the response's variance is rounding error.
MIN_RELATIVE_RESIDUAL_VARIANCE = 1e-13


@dataclass(frozen=True)
class _Linearisation:
    """The quadratic expansion of the expected log likelihood at the current estimates."""

    summands: list[SummandValues]
    # The posterior covariance of each row's main effects in two summands.
    main_covariances: np.ndarray
    residual: np.ndarray  # the gradient in eta
    weight: sparse.csr_array  # W
    trait_weight: sparse.csr_array  # its entries between rows that measure the same traits
    jacobian: sparse.csr_array  # J
    weighted_jacobian: sparse.csr_array  # W J
    main_jacobian: sparse.csr_array  # Z


class VariationalSolver:
    """The current estimates of the variational fit, with the updates that improve them."""

    def __init__(self, design: Design) -> None:
        self.design = design
        term_count, level_count = design.main_shape
        self._summands = list_summands(design, design.frame.variables, len(design.frame))
        self.main_matrix = self._summands[0].main_matrix
        main_matrices = [summand.main_matrix for summand in self._summands]
        self._outer_products = [
            [
                compute_outer_products(left, right, term_count, level_count)
                for right in main_matrices
            ]
            for left in main_matrices
        ]
        self._is_multi_path = isinstance(design.family, MultiPath)
        self._prior = LocationPrior(design)

        self.covariances = [CovarianceParameters(layout) for layout in design.layouts]
        self.location = np.zeros(design.location_count)
        self.main_effects = np.zeros(term_count * level_count)
        self.main_covariances = np.zeros((term_count, term_count, level_count))
        self.sigma: np.ndarray | None = None
        self.location[: len(design.priors)] = self._prior.compute_initial_coefficients()
        self._initialise_thresholds()
        if design.family.is_normal:
            self._initialise_normal_sds()

    def run_iteration(self, use_residual_coupling: bool) -> tuple[GaussianApproximation, float]:
        """Update all estimates. Return the approximation and the largest step in posterior SDs.

        With `use_residual_coupling`, C includes the second derivative of the predictor in the
        trait multipliers and the main effects: a response has more influence on a trait if its
        item's discrimination is higher. Without that term, the discriminations' posterior SDs and
        their population SD are underestimated.
        """
        linearisation = self._linearise_likelihood()
        gradient, precision = self._compute_location_derivatives(
            linearisation, use_residual_coupling
        )
        information = self._compute_main_information(linearisation)
        likelihood_gradient = linearisation.main_jacobian.T @ linearisation.residual

        # Each level's posterior precision is H + P = L L'.
        prior_precision = self._get_main_prior_precision()
        inverse_factors = invert_cholesky_factor(information + prior_precision[:, :, None])
        system = self._eliminate_main_effects(
            linearisation, precision, inverse_factors, use_residual_coupling
        )
        effects = self.main_effects.reshape(self.design.main_shape)
        main_gradient = likelihood_gradient - (prior_precision @ effects).ravel()
        step = system.solve(gradient, main_gradient)

        # Expanding about the current (location_0, theta_0), the likelihood's gradient in theta is
        # g - H (theta - theta_0) - C (location - location_0). This is its constant term.
        weighted_effects = np.einsum("ijn,jn->in", information, effects).ravel()
        precision_mean = likelihood_gradient + weighted_effects + system.coupling @ self.location

        step_size = self._limit_step_size(linearisation, step)
        self.location = self.location + step_size * step.location
        self.main_effects = self.main_effects + step_size * step.main_effects
        # (H + P)^-1 = L^-T L^-1
        self.main_covariances = np.einsum("kin,kjn->ijn", inverse_factors, inverse_factors)

        squared_distance = step.location @ system.precision @ step.location
        distances = [np.sqrt(squared_distance / len(step.location))]
        previous_values = [covariance.unconstrained for covariance in self.covariances]
        distances += self._update_covariances(step.precision_factor)
        # `precision` includes the other groups' priors, which the preconditioner subtracts again.
        # Near an SD of 0 they far exceed the likelihood's part, so the values must be the same.
        covariances = [copy(covariance) for covariance in self.covariances]
        for index in range(len(self.design.other_layouts)):
            covariances[index].unconstrained = previous_values[index]
        if self.sigma is not None:
            distances.append(self._update_sigma(self.sigma))

        approximation = GaussianApproximation(
            location=self.location,
            precision=system.precision,
            covariances=covariances,
            information=information,
            precision_mean=precision_mean,
            coupling=system.coupling,
            explained_precision=system.explained_precision,
            sigma=self.sigma,
        )
        return approximation, max(distances)

    def _initialise_thresholds(self) -> None:
        """Set every threshold increment to 1. Each threshold depends on the preceding one."""
        increments = self.design.increments
        for upper, lower in zip(increments.upper_indices, increments.lower_indices, strict=True):
            self.location[lower] = self.location[upper] - 1

    def _initialise_normal_sds(self) -> None:
        """Set the residual SDs, and each varying term's contribution, to the response's SD."""
        design = self.design
        response_sd = design.family.transform_response(design.frame.outcome).std()
        self.sigma = np.full(design.sigma_indices.max() + 1, response_sd)
        for covariance, column_scales in zip(
            self.covariances, design.compute_column_scales(), strict=True
        ):
            covariance.unconstrained[: len(column_scales)] = np.log(response_sd / column_scales)

    def _get_main_prior_precision(self) -> np.ndarray:
        return self.covariances[-1].precision if self.design.main_layout else np.zeros((0, 0))

    def _compute_main_covariances(self) -> np.ndarray:
        """Return `_Linearisation.main_covariances`, as summands by summands by rows."""
        covariances = self.main_covariances.ravel()
        return np.array([[pair @ covariances for pair in row] for row in self._outer_products])

    def _evaluate_summands(self) -> tuple[np.ndarray, list[SummandValues]]:
        """Return eta and its summands."""
        summands = [
            summand.evaluate(self.location, self.main_effects) for summand in self._summands
        ]
        offset = self.design.frame.get_offset(self.design.offset)
        return sum((summand.eta for summand in summands), offset), summands

    def _linearise_likelihood(self) -> _Linearisation:
        design = self.design
        eta, summands = self._evaluate_summands()
        multipliers = np.array([summand.multiplier for summand in summands])
        main_covariances = self._compute_main_covariances()
        eta_variance = (multipliers * (main_covariances * multipliers).sum(axis=1)).sum(axis=0)
        row_sigma = None if self.sigma is None else self.sigma[design.sigma_indices]
        residual, weight = design.family.compute_expected_derivatives(
            design.frame, eta, eta_variance, row_sigma
        )
        jacobian = reduce(add, (summand.jacobian for summand in summands))
        main_matrices = [summand.main_matrix for summand in self._summands]
        return _Linearisation(
            summands=summands,
            main_covariances=main_covariances,
            residual=residual,
            weight=weight,
            trait_weight=build_diagonal_matrix(weight.diagonal())
            if self._is_multi_path
            else weight,
            jacobian=jacobian,
            weighted_jacobian=weight @ jacobian,
            main_jacobian=reduce(add, map(scale_rows, main_matrices, multipliers, strict=True)),
        )

    def _compute_location_derivatives(
        self, linearisation: _Linearisation, use_residual_coupling: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient of the expected log posterior in `location`, and A."""
        gradient = linearisation.jacobian.T @ linearisation.residual
        precision = (linearisation.jacobian.T @ linearisation.weighted_jacobian).toarray()
        if self.design.has_trait_multipliers:
            fraction = VARIANCE_CURVATURE_FRACTION if use_residual_coupling else 1
            self._add_variance_penalty(linearisation, fraction, gradient, precision)
        self._prior.add_derivatives(self.location, self.covariances, gradient, precision)
        return gradient, precision

    def _add_variance_penalty(
        self,
        linearisation: _Linearisation,
        fraction: float,
        gradient: np.ndarray,
        precision: np.ndarray,
    ) -> None:
        """Add the derivatives of ``-tr(W Cov(eta)) / 2``, with `fraction` of the curvature."""
        weight = linearisation.trait_weight
        weighted_multipliers = [weight @ summand.multiplier for summand in linearisation.summands]
        for index, summand in enumerate(linearisation.summands):
            jacobian = summand.multiplier_jacobian
            assert jacobian is not None
            covariances = linearisation.main_covariances[index]
            gradient -= jacobian.T @ (covariances * weighted_multipliers).sum(axis=0)
            scaled_jacobian = scale_rows(jacobian, np.sqrt(fraction * covariances[index]))
            precision += (scaled_jacobian.T @ (weight @ scaled_jacobian)).toarray()

    def _compute_main_information(self, linearisation: _Linearisation) -> np.ndarray:
        """Return the blocks of ``H = Z' W Z``, as terms by terms by levels."""
        term_count, level_count = self.design.main_shape
        if term_count and (self._is_multi_path or self.design.cross_loadings):
            jacobian = linearisation.main_jacobian
            return extract_sparse_blocks(jacobian.T @ (linearisation.weight @ jacobian), term_count)
        # All rows of a response measure the same traits, which permits a faster product.
        multiplier = linearisation.summands[0].multiplier
        weights = multiplier * (linearisation.weight @ multiplier)
        return (self._outer_products[0][0].T @ weights).reshape(term_count, term_count, level_count)

    def _eliminate_main_effects(
        self,
        linearisation: _Linearisation,
        precision: np.ndarray,
        inverse_factors: np.ndarray,
        use_residual_coupling: bool,
    ) -> ReducedSystem:
        """Return the system in `location` alone. This overwrites `precision`."""
        coupling = (linearisation.main_jacobian.T @ linearisation.weighted_jacobian).tocsr()
        whitening = build_block_diagonal(inverse_factors)
        system = ReducedSystem(precision, coupling, whitening, self.design.main_shape[0])
        if use_residual_coupling:
            # The observed information has a term that the expected information Z' W J lacks:
            # -residual * d^2 eta / (d theta d location), summed over the rows.
            for summand, values in zip(self._summands, linearisation.summands, strict=True):
                weighted_jacobian = scale_rows(values.multiplier_jacobian, linearisation.residual)
                coupling = coupling - summand.main_matrix.T @ weighted_jacobian
            system.replace_coupling(coupling.tocsr())
        return system

    def _limit_step_size(self, linearisation: _Linearisation, step: NewtonStep) -> float:
        """Return the largest fraction of `step`, at most 1, that respects the limits of a step."""
        limit_ratios = [1.0]
        # The expansion is exact for a normal family, so its predictor needs no limit.
        if self.sigma is None:
            location_change = linearisation.jacobian @ step.location
            eta_change = location_change + linearisation.main_jacobian @ step.main_effects
            limit_ratios.append(np.abs(eta_change).max() / MAX_PREDICTOR_CHANGE)

        increments = self.design.increments
        decrease = -increments.compute_values(step.location)
        relative_decrease = decrease / increments.compute_values(self.location)
        limit_ratios.append(relative_decrease.max(initial=0) / MAX_RELATIVE_INCREMENT_DECREASE)

        for summand in self._summands if self.design.has_trait_multipliers else ():
            multiplier_change = summand.log_multiplier_matrix @ step.location
            limit_ratios.append(np.abs(multiplier_change).max() / MAX_LOG_MULTIPLIER_CHANGE)
        return 1 / max(limit_ratios)

    def _update_covariances(self, precision_factor: CholeskyFactor) -> list[float]:
        """Update each group's covariance parameters, and return their steps in posterior SDs."""
        design = self.design
        distances = []
        if design.other_layouts:
            identity = np.eye(len(self.location))
            location_covariance = linalg.cho_solve(precision_factor, identity, check_finite=False)
            for covariance, effect_slice in iterate_other_groups(design, self.covariances):
                term_count = covariance.layout.term_count
                effect_means = self.location[effect_slice].reshape(term_count, -1)
                group_covariance = location_covariance[effect_slice, effect_slice]
                effect_covariances = extract_diagonal_blocks(group_covariance, term_count)
                distances.append(covariance.update(effect_means, effect_covariances))
        if design.main_layout:
            effect_means = self.main_effects.reshape(design.main_shape)
            distances.append(self.covariances[-1].update(effect_means, self.main_covariances))
        return distances

    def _update_sigma(self, previous_sigma: np.ndarray) -> float:
        """Update the residual SDs by EM, and return the largest step in posterior SDs.

        Each variance is shrunk towards the pooled variance with the weight of one row.
        """
        design = self.design
        outcome = design.family.transform_response(design.frame.outcome)
        eta, _ = self._evaluate_summands()
        expected_squares = (outcome - eta) ** 2 + self._compute_main_covariances()[0, 0]
        pooled_variance = expected_squares.mean()
        min_variance = MIN_RELATIVE_RESIDUAL_VARIANCE * outcome.var()
        if pooled_variance < min_variance and len(outcome) > len(design.priors):
            raise StanirtError(
                "The formula's terms predict the response exactly, so sigma would be 0. Remove the "
                "terms that determine the response."
            )
        pooled_variance = max(pooled_variance, min_variance)
        row_counts = np.bincount(design.sigma_indices)
        square_sums = np.bincount(design.sigma_indices, expected_squares)
        self.sigma = np.sqrt((square_sums + pooled_variance) / (row_counts + 1))
        # The posterior SD of log(sigma) is about 1 / sqrt(2 * row_count).
        standardised_step = np.log(self.sigma / previous_sigma) * np.sqrt(2 * row_counts)
        return float(np.abs(standardised_step).max())
