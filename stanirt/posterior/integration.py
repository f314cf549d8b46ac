"""Marginalisation of a group's effects, for each level and each posterior draw.

Scoring of new persons and leave-one-level-out cross-validation both use it. The method is adaptive
importance sampling: the points of an `IntegrationRule` are shifted to the mode of the effects'
conditional posterior and scaled by its curvature.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from itertools import pairwise
from operator import add

import numpy as np
from scipy import sparse

from stanirt.core.batched_linalg import (
    compute_outer_products,
    factor_cholesky,
    solve_lower,
    solve_lower_transposed,
)
from stanirt.core.numerics import build_aggregation_matrix, log_mean_exp, multiply_first_axis
from stanirt.core.rng import create_rng
from stanirt.families.base import ItemFamily
from stanirt.formula.model_frame import ModelFrame
from stanirt.formula.terms import GroupSpec, build_model_matrix
from stanirt.formula.variables import get_factor
from stanirt.posterior.integration_rules import IntegrationRule
from stanirt.posterior.posterior import Posterior
from stanirt.posterior.predictor import PosteriorPredictor
from stanirt.runtime.chunks import CHUNK_VALUE_COUNT, map_parallel
from stanirt.spec.linear_predictor import LinearPredictor

type Reducer = Callable[[np.ndarray], dict[str, np.ndarray]]
"""A function from log likelihoods (units by draws) to named arrays with one row per unit."""

MAX_NEWTON_STEPS = 12
MAX_STEP_LOGITS = 3  # The quadratic approximation is not valid over a longer Newton step.
POINTS_PER_BATCH = 4
MIN_TRAPEZOID_POINTS = 32
REPLICATE_COUNT = 4
# The tolerance of a level's log likelihood, about 1% of its Monte Carlo error.
LOG_LIKELIHOOD_TOLERANCE = 3e-5


class ConditionalPosterior:
    """The Laplace approximation to the effects' conditional posterior, for a chunk of levels.

    `mode` is terms by levels by draws. `cholesky_factor` is that of the negative Hessian, as terms
    by terms by levels by draws. The predictor is the sum of `predictors`: the group's own term,
    then each cross-loading.
    """

    def __init__(self, integrator: Integrator, level_slice: slice) -> None:
        spec = integrator.posterior.spec
        self.family = spec.family
        self.level_slice = level_slice
        self.level_count = level_slice.stop - level_slice.start
        self.term_count = integrator.term_count
        self.precision = integrator.precision
        self.log_normaliser = integrator.log_normaliser

        row_bounds = np.searchsorted(integrator.level_codes, [level_slice.start, level_slice.stop])
        row_slice = slice(*row_bounds)
        self.frame = integrator.frame.take_outcomes(row_slice)
        self.sigma = integrator.predictor.get_sigma(row_slice)
        predictor, deviation = integrator.predictor.compute_components(row_slice)
        if integrator.group is spec.person_group:
            self.predictors = [predictor.simplify()]
        else:
            self.predictors = [LinearPredictor(base=predictor.compute_eta(deviation))]
        matrices = [integrator.loadings[row_slice]]
        for matrix, multiplier in integrator.predictor.list_cross_multipliers(
            integrator.group, row_slice
        ):
            matrices.append(matrix)
            self.predictors.append(LinearPredictor(discrimination=multiplier))

        dtype = integrator.predictor.dtype
        level_codes = integrator.level_codes[row_slice] - level_slice.start
        self.aggregation = build_aggregation_matrix(level_codes, self.level_count, dtype)
        self.loadings = [self._expand_loadings(matrix, level_codes) for matrix in matrices]
        self.transposed_loadings = [matrix.T.tocsr() for matrix in self.loadings]
        # For each pair of summands, a matrix of (term, term, level) by rows.
        shape = (self.term_count, self.level_count)
        self.outer_products = [
            [compute_outer_products(left, right, *shape).T.tocsr() for left in self.loadings]
            for right in self.loadings
        ]

        self.mode, self.cholesky_factor = self._find_modes(self._find_initial_mode(dtype))

    def compute_log_weights(self, rule: IntegrationRule) -> tuple[np.ndarray, np.ndarray]:
        """Return the effects (terms by levels by points by draws) and their log importance weights.

        The mean of the weights over the points is the level's marginal likelihood.
        """
        dtype = self.mode.dtype
        draw_count = self.mode.shape[-1]
        effects = np.empty((self.term_count, self.level_count, rule.point_count, draw_count), dtype)
        effects[:] = rule.points[:, None]
        effects = solve_lower_transposed(self.cholesky_factor[:, :, :, None], effects)
        effects += self.mode[:, :, None]

        sigma = None if self.sigma is None else self.sigma[:, None]
        predictors = [
            part.map_components(lambda values: values[:, None]) for part in self.predictors
        ]
        eta = self._compute_eta(predictors, effects)
        log_weights = multiply_first_axis(
            self.aggregation, self.family.compute_row_log_density(self.frame, eta, sigma)
        )
        # Subtract the prior's quadratic form, effects' precision effects / 2, by lower triangle.
        for i in range(self.term_count):
            row_product = 0.5 * self.precision[i, i] * effects[i]
            for j in range(i):
                row_product += self.precision[i, j] * effects[j]
            log_weights -= row_product * effects[i]
        log_determinant = sum(np.log(self.cholesky_factor[j, j]) for j in range(self.term_count))
        log_weights += (self.log_normaliser - log_determinant)[:, None]
        log_weights -= rule.log_density.astype(dtype)
        return effects, log_weights

    def compute_log_likelihood(self, rule: IntegrationRule) -> np.ndarray:
        """Return the marginal log likelihood as levels by draws. Batches bound the memory use."""
        batch_estimates = []
        for start in range(0, rule.point_count, POINTS_PER_BATCH):
            batch = rule.select_points(slice(start, start + POINTS_PER_BATCH))
            log_weights = self.compute_log_weights(batch)[1]
            batch_estimates.append(log_mean_exp(log_weights, 1))
        return log_mean_exp(np.array(batch_estimates), 0)

    def _expand_loadings(
        self, loadings: sparse.csr_array, level_codes: np.ndarray
    ) -> sparse.csr_array:
        """Convert a matrix of rows by terms to one of rows by (term, level)."""
        entries = loadings.tocoo()
        columns = entries.col * self.level_count + level_codes[entries.row]
        shape = (len(level_codes), self.term_count * self.level_count)
        return sparse.csr_array((entries.data, (entries.row, columns)), shape)

    def _compute_eta(self, predictors: list[LinearPredictor], effects: np.ndarray) -> np.ndarray:
        flat_effects = effects.reshape(self.term_count * self.level_count, *effects.shape[2:])
        deviations = (multiply_first_axis(matrix, flat_effects) for matrix in self.loadings)
        return reduce(add, map(LinearPredictor.compute_eta, predictors, deviations, strict=True))

    def _find_initial_mode(self, dtype: np.dtype) -> np.ndarray:
        """Return the mode at the mean of the draws, which is a cheap start for every draw."""
        predictors = [predictor.map_components(_average_draws) for predictor in self.predictors]
        sigma = None if self.sigma is None else _average_draws(self.sigma)
        precision = _average_draws(self.precision)
        mode = np.zeros((self.term_count, self.level_count, 1), dtype)
        for iteration in range(MAX_NEWTON_STEPS):
            step_limit = get_step_limit(iteration)
            mode, _, _ = self._take_newton_step(mode, step_limit, predictors, sigma, precision)
        return mode

    def _find_modes(self, initial_mode: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each draw's mode and Cholesky factor, iterating until its step is within 1 SD."""
        take_step = partial(
            self._take_newton_step,
            predictors=self.predictors,
            sigma=self.sigma,
            precision=self.precision,
        )
        mode, factor, is_unconverged = take_step(initial_mode, MAX_STEP_LOGITS)
        if self.family.is_normal:  # The log density is quadratic, so one step is exact.
            return mode, factor
        for iteration in range(MAX_NEWTON_STEPS):
            if not is_unconverged.any():
                break
            next_mode, next_factor, is_long_step = take_step(mode, get_step_limit(iteration))
            # Freeze converged modes, so that results do not depend on chunk membership.
            mode = np.where(is_unconverged, next_mode, mode)
            factor = np.where(is_unconverged, next_factor, factor)
            is_unconverged &= is_long_step
        return mode, factor

    def _take_newton_step(
        self,
        mode: np.ndarray,
        step_limit: float,
        predictors: list[LinearPredictor],
        sigma: np.ndarray | None,
        precision: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the next mode, the Cholesky factor at `mode`, and a mask of steps above 1 SD."""
        eta = self._compute_eta(predictors, mode)
        effect_gradient, information = self._compute_effect_derivatives(predictors, eta, sigma)
        factor = factor_cholesky(information + precision[:, :, None])
        for j in range(self.term_count):
            effect_gradient -= precision[:, j, None] * mode[j]
        whitened_step = solve_lower(factor, effect_gradient)
        is_long_step = (whitened_step**2).sum(axis=0) > 1
        step = solve_lower_transposed(factor, whitened_step)

        if not self.family.is_normal:
            # Damp each level's step by the root mean square change in eta over its own rows.
            eta_change = self._compute_eta([replace(part, base=None) for part in predictors], step)
            row_counts = np.maximum(np.diff(self.aggregation.indptr), 1).astype(step.dtype)
            mean_square = (self.aggregation @ eta_change**2) / row_counts[:, None]
            step /= np.maximum(1, np.sqrt(mean_square) / step_limit)
        return mode + step, factor, is_long_step

    def _compute_effect_derivatives(
        self, predictors: list[LinearPredictor], eta: np.ndarray, sigma: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the log likelihood's gradient and negative Hessian in each level's effects."""
        gradient, curvature = self.family.compute_derivatives(self.frame, eta, sigma)
        optional_multipliers = [part.compute_multiplier() for part in predictors]
        multipliers = [
            np.ones((1, 1), eta.dtype) if value is None else value for value in optional_multipliers
        ]
        gradients = []
        informations = []
        for index, multiplier in enumerate(multipliers):
            gradients.append(self.transposed_loadings[index] @ (gradient * multiplier))
            if len(multipliers) == 1:
                weighted = curvature * multiplier
            else:
                assert isinstance(self.family, ItemFamily)
                direction = np.broadcast_to(multiplier, eta.shape)
                weighted = self.family.multiply_curvature(self.frame, eta, curvature, direction)
            for matrix, other in zip(self.outer_products[index], multipliers, strict=True):
                informations.append(matrix @ (weighted * other))
        shape = (self.term_count, self.level_count, -1)
        return reduce(add, gradients).reshape(shape), reduce(add, informations).reshape(
            self.term_count, *shape
        )


def _average_draws(values: np.ndarray) -> np.ndarray:
    return values.mean(axis=-1, keepdims=True)


def get_step_limit(iteration: int) -> float:
    """Return the longest Newton step in logits, which decreases to prevent oscillation."""
    return max(1, MAX_STEP_LOGITS - iteration / 2)


class Integrator:
    """The inputs that all chunks of a group's levels share. Its fitted effects are ignored."""

    def __init__(
        self, posterior: Posterior, frame: ModelFrame, group: GroupSpec, seed: int
    ) -> None:
        factor = get_factor(frame.variables, group.variable_key)
        row_order = np.argsort(factor.codes, kind="stable")
        self.posterior = posterior
        self.group = group
        self.level_count = len(factor.levels)
        self.term_count = len(group.columns)
        self.frame = frame.take(row_order)
        self.level_codes = factor.codes[row_order]
        self.predictor = PosteriorPredictor(
            posterior, self.frame, excluded_groups=(group,), seed=seed
        )

        dtype = self.predictor.dtype
        loadings = build_model_matrix(group.terms, self.frame.variables, len(frame))
        self.loadings = loadings.astype(dtype)

        # The precision matrix and the log normalising constant of the effects' normal prior.
        cholesky_factor = posterior.compute_cholesky_factor(group)
        inverse = np.linalg.inv(cholesky_factor.transpose(2, 0, 1))
        self.precision = np.einsum("ski,skj->ijs", inverse, inverse).astype(dtype, order="C")
        diagonal = np.einsum("iis->is", cholesky_factor)
        self.log_normaliser = -np.log(np.sqrt(2 * np.pi) * diagonal).sum(axis=0).astype(dtype)

    def create_rule(
        self, point_count: int, draw_count: int, rng: np.random.Generator
    ) -> IntegrationRule:
        """Return quasi-random points for the group's effects."""
        family = self.posterior.spec.family
        return IntegrationRule.from_quasi_random(
            family, self.term_count, point_count, draw_count, rng
        )

    def map_chunks[Result](
        self,
        function: Callable[[ConditionalPosterior], Result],
        points_per_batch: int = POINTS_PER_BATCH,
    ) -> list[Result]:
        """Apply `function` to each chunk of levels, in parallel and in bounded memory."""
        return map_parallel(
            lambda level_slice: function(ConditionalPosterior(self, level_slice)),
            self._split_levels(points_per_batch),
        )

    def _split_levels(self, points_per_batch: int) -> list[slice]:
        row_counts = np.bincount(self.level_codes, minlength=self.level_count)
        cumulative_cost = np.cumsum(row_counts + self.term_count**2 // 2 + 1)
        max_cost = 4 * CHUNK_VALUE_COUNT // (points_per_batch * self.posterior.draw_count)
        # Split a small problem into about 8 chunks, so that it uses every core and fits the cache.
        preferred_cost = max(max_cost // 32, int(cumulative_cost.max(initial=0)) // 8)
        chunk_cost = max(1, min(max_cost, preferred_cost))
        _, starts = np.unique(cumulative_cost // chunk_cost, return_index=True)
        return [slice(start, stop) for start, stop in pairwise([*starts, self.level_count])]


def compute_marginal_log_likelihood(
    integrator: Integrator, reducer: Reducer
) -> list[dict[str, np.ndarray]]:
    """Return `reducer` of each chunk's marginal log likelihoods (levels by draws).

    Each result also has ``replicates`` (levels by replicates), whose standard error is the
    integration error.
    """
    posterior = integrator.posterior
    cost_per_point = (len(integrator.frame) + integrator.level_count) * posterior.draw_count
    exponent = int(np.log2(max(2e8 / cost_per_point, 1)))
    point_count = int(np.clip(2**exponent, 16, 256))

    if posterior.spec.family.is_normal:
        rule = integrator.create_rule(2, 1, create_rng(posterior.seed, "nodes"))
        return integrator.map_chunks(partial(_integrate_exactly, reducer, rule))
    if integrator.term_count == 1:
        return integrator.map_chunks(partial(_integrate_by_trapezoid, reducer, point_count // 2))

    common_rule = integrator.create_rule(point_count, 1, create_rng(posterior.seed, "nodes"))
    replicate_rules = []
    for index in range(REPLICATE_COUNT):
        rng = create_rng(posterior.seed, "check", index)
        rule = integrator.create_rule(max(2, point_count // 16), posterior.draw_count, rng)
        replicate_rules.append(rule)
    return integrator.map_chunks(
        partial(_integrate_by_sampling, reducer, common_rule, replicate_rules)
    )


def _integrate_exactly(
    reducer: Reducer, rule: IntegrationRule, conditional: ConditionalPosterior
) -> dict[str, np.ndarray]:
    """Integrate a normal conditional posterior, for which every point has the exact weight."""
    estimate = conditional.compute_log_likelihood(rule)
    return reducer(estimate) | {"replicates": np.zeros((conditional.level_count, 2))}


def _integrate_by_trapezoid(
    reducer: Reducer, max_point_count: int, conditional: ConditionalPosterior
) -> dict[str, np.ndarray]:
    """Integrate one effect, doubling the points until a narrower rule gives the same result."""
    point_count = MIN_TRAPEZOID_POINTS
    while True:
        # The range starts at 33 SDs and grows, because slow convergence indicates heavy tails.
        half_width = np.log2(point_count) - 0.8
        rule = IntegrationRule.from_trapezoid(point_count, half_width)
        narrow_rule = IntegrationRule.from_trapezoid(point_count, half_width - 0.5)
        estimate = conditional.compute_log_likelihood(rule)
        error = log_mean_exp(conditional.compute_log_likelihood(narrow_rule) - estimate, 1)
        if point_count >= max_point_count or np.abs(error).max() < LOG_LIKELIHOOD_TOLERANCE:
            return reducer(estimate) | {"replicates": np.outer(error, [1, -1])}
        point_count *= 2


def _integrate_by_sampling(
    reducer: Reducer,
    common_rule: IntegrationRule,
    replicate_rules: list[IntegrationRule],
    conditional: ConditionalPosterior,
) -> dict[str, np.ndarray]:
    """Integrate several effects with common random numbers, and correct the resulting bias.

    All draws share `common_rule`, so its error is nearly constant over draws. Each replicate rule
    has different points for each draw, and estimates that error independently. Their mean is the
    correction, and their variation measures the remaining error.
    """
    estimate = conditional.compute_log_likelihood(common_rule)
    log_ratios = [
        log_mean_exp(conditional.compute_log_likelihood(rule) - estimate, 1)
        for rule in replicate_rules
    ]
    replicates = np.transpose(log_ratios)
    correction = log_mean_exp(replicates, 1)
    return reducer(estimate + correction[:, None]) | {"replicates": replicates}
