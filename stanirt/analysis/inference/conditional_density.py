"""The posterior density of a linear function of the coefficients, far into its tails.

This is the importance-weighted marginal density estimator of Chen (1994). Let q(x) be the joint
posterior density along a line through a draw, where x is the function's value, and w any normalised
density. The marginal density at 0 is then the posterior mean of ``q(0) * w(x) / q(x)``.

Its variance is small if w is close to the conditional density along the line, and if that is close
to the marginal one. So the line follows the regression of all coefficients and group effects on x,
and w is the normal density through three points of q. Neither choice affects the expectation.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg

from stanirt.analysis.inference.densities import (
    DensityEstimate,
    compute_mean_error,
    compute_normal_log_density,
)
from stanirt.design.factorisation import factorise_model
from stanirt.formula.terms import GroupSpec
from stanirt.posterior.log_prior import compute_coefficient_log_priors
from stanirt.posterior.marginal_posterior import MarginalPosterior
from stanirt.posterior.posterior import Posterior
from stanirt.posterior.predictor import PosteriorPredictor
from stanirt.posterior.trait_quadrature import TraitQuadrature
from stanirt.runtime.chunks import map_parallel, split_rows
from stanirt.spec.model_spec import ModelSpec

# The numbers of rows times draws in the first pass, and in a second if the error is above target.
VALUE_COUNTS = (300_000, 3_000_000)
# The same for persons times draws, if the persons are integrated out.
PERSON_VALUE_COUNTS = (20_000, 120_000)
TARGET_ERROR = 0.02
MIN_DRAW_COUNT = 100
NORMAL_FIT_SPACING = 1.5  # in posterior SDs
MAX_SOLVER_ITERATIONS = 200

type Direction = dict[str, np.ndarray]
"""The change in each array of `Posterior.values` per unit of x, with a last axis of length 1."""


def list_linear_parameters(spec: ModelSpec) -> list[str]:
    """Return the parameters in which the predictor and the sampler's coefficients are linear."""
    has_unlinked_dif = spec.dif_structure and not spec.dif_structure.free_shifts.size
    return ["b", "dif"] if has_unlinked_dif else ["b"]


def estimate_conditional_densities(
    posterior: Posterior, draws: np.ndarray, points: list[float]
) -> list[DensityEstimate]:
    """Estimate the density at `points` of a function that is linear in `list_linear_parameters`.

    `draws` is the function's value at every draw. The first point determines the precision.
    """
    spec = posterior.spec
    estimator_class: type[_LineEstimator] = _LineEstimator
    draw_counts = np.array(VALUE_COUNTS) // len(spec.frame)
    if isinstance(posterior, MarginalPosterior) and spec.person_group:
        estimator_class = _MarginalLineEstimator
        draw_counts = np.array(PERSON_VALUE_COUNTS) // len(spec.get_levels(spec.person_group))
    draw_counts = np.maximum(draw_counts, MIN_DRAW_COUNT)
    for draw_count in np.unique(np.minimum(draw_counts, posterior.draw_count)):
        estimates = estimator_class(posterior, draw_count).estimate_densities(draws, points)
        if estimates[0].error < TARGET_ERROR:
            break
    return estimates


class _LineEstimator:
    """The estimator on `draw_count` equally spaced draws, whose group effects it stores."""

    def __init__(self, posterior: Posterior, draw_count: int) -> None:
        self.posterior = posterior
        self.spec = posterior.spec
        self._draw_indices = np.arange(draw_count) * posterior.draw_count // draw_count
        sample = posterior.select_draws(self._draw_indices)
        effects = {
            f"r_{group.name}": sample.get_effects(group, np.arange(self._count_levels(group)))
            for group in self._list_groups()
        }
        self._sample = replace(sample, values=sample.values | effects)

    def estimate_densities(self, draws: np.ndarray, points: list[float]) -> list[DensityEstimate]:
        """Estimate the density at each of `points`, given the function's value at every draw."""
        direction = self._find_direction(draws)
        mean = draws.mean()
        sd = draws.std()
        spacing = NORMAL_FIT_SPACING * sd
        current = draws[self._draw_indices]
        fixed_points = np.array([mean - spacing, mean, mean + spacing, *points])
        steps = np.vstack([fixed_points[:, None] - current, np.zeros_like(current)])
        with np.errstate(all="ignore"):
            log_joint = self._compute_log_joint(direction, steps)
            lower, centre, upper, *point_log_ratios = log_joint[:-1] - log_joint[-1]
            variance = spacing**2 / (2 * centre - lower - upper)
            conditional_mean = mean + variance * (upper - lower) / (2 * spacing)
        is_concave = np.isfinite(conditional_mean) & (variance > 0)
        log_weights = compute_normal_log_density(
            current,
            np.where(is_concave, conditional_mean, mean),
            np.sqrt(np.where(is_concave, variance, sd**2)),
        )
        return [_average_densities(log_ratios + log_weights) for log_ratios in point_log_ratios]

    def _list_groups(self) -> list[GroupSpec]:
        """Return the groups whose effects are arguments of q."""
        return list(self.spec.groups)

    def _count_levels(self, group: GroupSpec) -> int:
        return len(self.spec.get_levels(group))

    def _find_direction(self, draws: np.ndarray) -> Direction:
        direction = self._regress_values(list_linear_parameters(self.spec), draws)
        return direction | self._find_effect_direction(direction) if self.spec.groups else direction

    def _regress_values(self, names: list[str], draws: np.ndarray) -> Direction:
        """Return the slope on `draws` of each entry of the parameters in `names`."""
        deviations = draws - draws.mean()
        regression_weights = deviations[:, None] / (deviations @ deviations)
        direction = {}
        for name in names:
            values = self.posterior.values[name].astype(float)
            direction[name] = (values - values.mean(axis=-1, keepdims=True)) @ regression_weights
        return direction

    def _find_effect_direction(self, direction: Direction) -> Direction:
        """Return the change in the effects' conditional mode, from the mixed model equations.

        A regression of thousands of effects on the draws would add too much noise to the line.
        """
        frame = self.spec.frame
        all_rows = slice(0, len(frame))
        means = {name: draws.mean(-1, keepdims=True) for name, draws in self._sample.values.items()}
        centre = replace(self._sample, values=means)
        predictor = PosteriorPredictor(centre, frame)
        components, deviation = predictor.compute_components(all_rows)
        eta = components.compute_eta(deviation)[:, 0].astype(float)
        shifted = PosteriorPredictor(_move_draws(centre, direction, 1), frame)
        eta_change = shifted.compute_eta(all_rows)[:, 0] - eta
        sigma = predictor.get_sigma(all_rows)
        _, hessian = self.spec.family.compute_expected_derivatives(
            frame, eta, np.zeros_like(eta), None if sigma is None else sigma[:, 0]
        )

        matrices = []
        prior_precisions = []
        for group in self.spec.groups:
            identity = sparse.eye_array(self._count_levels(group), format="csr")
            membership = identity[frame.variables[group.variable_key].key]
            for gradient in predictor.compute_effect_gradients(group, components, all_rows):
                matrices.append(sparse.diags_array(gradient[:, 0].astype(float)) @ membership)
            prior_precisions.append(sparse.kron(_compute_precisions(centre, group)[0], identity))
        matrix = sparse.hstack(matrices, format="csr")
        precision = matrix.T @ hessian @ matrix + sparse.block_diag(prior_precisions, format="csr")
        changes, _ = cg(
            precision,
            -matrix.T @ (hessian @ eta_change),
            maxiter=MAX_SOLVER_ITERATIONS,
            M=sparse.diags_array(1 / precision.diagonal()),
        )
        boundaries = np.cumsum([self.spec.count_effects(group) for group in self.spec.groups])[:-1]
        return {
            f"r_{group.name}": block.reshape(len(group.columns), -1, 1)
            for group, block in zip(self.spec.groups, np.split(changes, boundaries), strict=True)
        }

    def _compute_log_joint(self, direction: Direction, steps: np.ndarray) -> np.ndarray:
        """Return log q at `steps` (points by draws) from each draw, up to a constant per draw."""
        log_joint = self._compute_log_likelihood(direction, steps)
        coefficient_direction = {
            name: direction[name] for name in list_linear_parameters(self.spec)
        }
        for point_log_joint, step in zip(log_joint, steps, strict=True):
            moved = _move_draws(self._sample, coefficient_direction, step)
            point_log_joint += sum(compute_coefficient_log_priors(moved).values())
        for group in self._list_groups():
            changes = direction[f"r_{group.name}"][:, :, 0]
            effects = self._sample.values[f"r_{group.name}"]
            precisions = _compute_precisions(self._sample, group)
            slope = np.einsum("sij,ijs->s", precisions, np.tensordot(changes, effects, (1, 1)))
            curvature = np.einsum("sij,ij->s", precisions, changes @ changes.T)
            log_joint -= steps * slope + 0.5 * steps**2 * curvature
        return log_joint

    def _compute_log_likelihood(self, direction: Direction, steps: np.ndarray) -> np.ndarray:
        frame = self.spec.frame
        # The predictor is linear in the step. A step of typical size limits the rounding error.
        unit = np.abs(steps[:3]).mean()
        predictor = PosteriorPredictor(self._sample, frame)
        shifted = PosteriorPredictor(_move_draws(self._sample, direction, unit), frame)

        def sum_chunk(row_slice: slice) -> np.ndarray:
            rows = frame.take_outcomes(row_slice)
            sigma = predictor.get_sigma(row_slice)
            eta = predictor.compute_eta(row_slice)
            eta_change = shifted.compute_eta(row_slice) - eta
            totals = []
            for step in (steps / unit).astype(eta.dtype):
                with np.errstate(all="ignore"):
                    moved_eta = eta + step * eta_change
                    densities = self.spec.family.compute_row_log_density(rows, moved_eta, sigma)
                totals.append(densities.sum(axis=0, dtype=float))
            return np.array(totals)

        chunks = split_rows(frame.observation, self._sample.draw_count)
        return np.sum(map_parallel(sum_chunk, chunks), axis=0)


class _MarginalLineEstimator(_LineEstimator):
    """The estimator whose q has the persons integrated out.

    Persons that are drawn on a grid only approximate their conditional posterior, and the ratio of
    densities far out in a tail would amplify that error.
    """

    def _list_groups(self) -> list[GroupSpec]:
        return [group for group in self.spec.groups if group is not self.spec.person_group]

    def _find_direction(self, draws: np.ndarray) -> Direction:
        effect_names = [f"r_{group.name}" for group in self._list_groups()]
        return self._regress_values([*list_linear_parameters(self.spec), *effect_names], draws)

    def _compute_log_likelihood(self, direction: Direction, steps: np.ndarray) -> np.ndarray:
        factorisation = factorise_model(self.spec)
        draw_indices = np.arange(self._sample.draw_count)

        def sum_persons(step: np.ndarray) -> np.ndarray:
            total = np.zeros(len(step))
            with np.errstate(all="ignore"):
                moved = _move_draws(self._sample, direction, step)
                quadrature = TraitQuadrature(moved, factorisation)
                for persons in quadrature.split_persons():
                    batches = quadrature.map_batches(
                        lambda batch: batch.conditional.compute_log_likelihood(),
                        persons,
                        draw_indices,
                    )
                    total += np.concatenate(batches).sum(axis=1, dtype=float)
            return total

        return np.array(map_parallel(sum_persons, steps))


def _move_draws(posterior: Posterior, direction: Direction, step: np.ndarray | float) -> Posterior:
    moved = {name: posterior.values[name] + step * change for name, change in direction.items()}
    return replace(posterior, values=posterior.values | moved)


def _compute_precisions(posterior: Posterior, group: GroupSpec) -> np.ndarray:
    """Return the prior precision matrix of one level's effects, as draws by terms by terms."""
    inverse_factors = np.linalg.inv(posterior.compute_cholesky_factor(group).transpose(2, 0, 1))
    return inverse_factors.mT @ inverse_factors


def _average_densities(log_densities: np.ndarray) -> DensityEstimate:
    """Return the log of the mean density. Its error is infinite if that cannot be computed."""
    maximum = log_densities.max()
    if not np.isfinite(maximum):
        return DensityEstimate(np.nan, np.inf)
    ratios = np.exp(log_densities - maximum)
    mean = ratios.mean()
    return DensityEstimate(float(maximum + np.log(mean)), compute_mean_error(ratios / mean, 1))
