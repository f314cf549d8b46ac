"""Joint marginalisation of all the effects on one person's responses that were not fitted.

Those are the person's own, and those of new levels such as a school or ``person:testlet``. The
group with the most new levels is the inner one. Its levels are independent given all other (outer)
effects, so each is integrated by its own adaptive quadrature, and the cost is linear in their
number. The outer effects are importance sampled from a Laplace approximation. All effects are
standardised, so their prior is standard normal.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from scipy import sparse

from stanirt.core.batched_linalg import factor_cholesky, solve_lower, solve_lower_transposed
from stanirt.core.numerics import log_mean_exp, multiply_first_axis
from stanirt.core.rng import create_rng
from stanirt.families.base import Family
from stanirt.formula.model_frame import ModelFrame
from stanirt.formula.terms import GroupSpec
from stanirt.formula.variables import Factor
from stanirt.posterior.integration import MAX_NEWTON_STEPS, get_step_limit
from stanirt.posterior.integration_rules import IntegrationRule
from stanirt.posterior.posterior import Posterior
from stanirt.posterior.predictor import PosteriorPredictor

NEWTON_TOLERANCE = 0.25  # in logits
# Gauss-Hermite points per term, by the inner group's term count. More terms get Sobol points.
INNER_POINTS_PER_TERM = {0: 1, 1: 9, 2: 6, 3: 4}
INNER_SOBOL_POINT_COUNT = 128


@dataclass(frozen=True, eq=False)
class LatentLevels:
    """The new levels of one group in one person's rows."""

    gradients: np.ndarray  # of eta, as terms by rows by draws; 0 in the rows of fitted levels
    codes: np.ndarray  # each row's level
    level_count: int

    def expand_levels(self) -> np.ndarray:
        """Return the gradients as (level, term) by rows by draws."""
        level_masks = self.codes == np.arange(self.level_count)[:, None]
        return np.concatenate(self.gradients * level_masks[:, None, :, None])


class NestedPosterior:
    """The Laplace approximation to one person's outer and inner effects, at every draw.

    `offset` is the predictor without them, as rows by draws. `outer_gradients` is outer effects by
    rows by draws. In subscripts, i and j are outer effects, k inner terms, l inner levels, r rows,
    p points and s draws.
    """

    def __init__(
        self,
        family: Family,
        frame: ModelFrame,
        offset: np.ndarray,
        outer_gradients: np.ndarray,
        inner: LatentLevels,
    ) -> None:
        self.family = family
        self.frame = frame
        self.offset = offset
        self.outer_gradients = outer_gradients
        self.inner = inner
        row_count, draw_count = offset.shape
        dtype = offset.dtype
        entries = (np.ones(row_count, dtype), (inner.codes, np.arange(row_count)))
        self.aggregation = sparse.csr_array(entries, (inner.level_count, row_count))
        self.outer_mode = np.zeros((len(outer_gradients), draw_count), dtype)
        self.inner_mode = np.zeros((len(inner.gradients), inner.level_count, draw_count), dtype)
        self._find_mode()

    def compute_log_weights(
        self, outer_rule: IntegrationRule, inner_rule: IntegrationRule
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the outer effects (effects by points by draws) and their log importance weights.

        The weights omit a constant.
        """
        dtype = self.offset.dtype
        points = outer_rule.points.astype(dtype)
        shift = solve_lower_transposed(self.outer_factor[:, :, None], points)
        effects = self.outer_mode[:, None] + shift
        outer_eta = self.offset[:, None] + np.einsum("irs,ips->rps", self.outer_gradients, effects)

        # The conditional mode of the inner effects is linear in the outer ones, to first order.
        inner_factor = self.inner_factor[:, :, :, None]
        coupled_shift = np.einsum("kils,ips->klps", self.coupling, shift)
        inner_shift = solve_lower_transposed(inner_factor, coupled_shift)
        conditional_mode = self.inner_mode[:, :, None] - inner_shift
        log_integrands = []
        for index, log_density in enumerate(inner_rule.log_density.astype(dtype)):
            point = np.empty_like(self.inner_mode[:, :, None])
            point[:] = inner_rule.points[:, index, None, None]
            inner_effects = conditional_mode + solve_lower_transposed(inner_factor, point)
            log_integrands.append(self._compute_log_joint(outer_eta, inner_effects) - log_density)

        log_weights = log_mean_exp(np.array(log_integrands), 0).sum(axis=0)
        log_weights -= np.log(np.einsum("kkls->kls", self.inner_factor)).sum(axis=(0, 1))
        log_weights -= np.log(np.einsum("iis->is", self.outer_factor)).sum(axis=0)
        log_weights -= 0.5 * (effects**2).sum(axis=0) + outer_rule.log_density
        return effects, log_weights

    def _compute_log_joint(self, outer_eta: np.ndarray, inner_effects: np.ndarray) -> np.ndarray:
        """Return each inner level's log likelihood and log prior, as levels by points by draws."""
        eta = outer_eta
        for gradients, effects in zip(self.inner.gradients, inner_effects, strict=True):
            eta = eta + gradients[:, None] * effects[self.inner.codes]
        row_density = self.family.compute_row_log_density(self.frame, eta)
        log_likelihood = multiply_first_axis(self.aggregation, row_density)
        return log_likelihood - 0.5 * (inner_effects**2).sum(axis=0)

    def _find_mode(self) -> None:
        eta = self.offset.copy()
        for iteration in range(MAX_NEWTON_STEPS):
            outer_step, inner_step = self._compute_newton_step(eta)
            eta_step = np.einsum("irs,is->rs", self.outer_gradients, outer_step)
            eta_step += (self.inner.gradients * inner_step[:, self.inner.codes]).sum(axis=0)
            step_length = np.abs(eta_step).max(axis=0, initial=0)
            damping = np.maximum(1, step_length / get_step_limit(iteration))
            self.outer_mode += outer_step / damping
            self.inner_mode += inner_step / damping
            eta += eta_step / damping
            if step_length.max() < NEWTON_TOLERANCE:
                break

    def _compute_newton_step(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Factor the block-arrow Hessian at `eta`, and return the outer and inner steps."""
        gradient, curvature = self.family.compute_derivatives(self.frame, eta)
        outer = self.outer_gradients
        inner = self.inner.gradients
        weighted_inner = (inner * curvature)[:, None]

        inner_precision = _add_identity(self._sum_by_level(weighted_inner * inner))
        self.inner_factor = factor_cholesky(inner_precision)
        cross_precision = self._sum_by_level(weighted_inner * outer)
        self.coupling = solve_lower(self.inner_factor[:, :, None], cross_precision)
        inner_gradient = self._sum_by_level(inner * gradient) - self.inner_mode
        inner_rhs = solve_lower(self.inner_factor, inner_gradient)

        # The Schur complement eliminates the inner effects.
        outer_precision = _add_identity(np.einsum("irs,jrs->ijs", outer * curvature, outer))
        outer_precision -= np.einsum("kils,kjls->ijs", self.coupling, self.coupling)
        self.outer_factor = factor_cholesky(outer_precision)
        outer_rhs = np.einsum("irs,rs->is", outer, gradient) - self.outer_mode
        outer_rhs -= np.einsum("kils,kls->is", self.coupling, inner_rhs)

        whitened_step = solve_lower(self.outer_factor, outer_rhs)
        outer_step = solve_lower_transposed(self.outer_factor, whitened_step)
        inner_rhs -= np.einsum("kils,is->kls", self.coupling, outer_step)
        return outer_step, solve_lower_transposed(self.inner_factor, inner_rhs)

    def _sum_by_level(self, values: np.ndarray) -> np.ndarray:
        """Sum the rows of each inner level, on the axis before the draws."""
        sums = multiply_first_axis(self.aggregation, np.moveaxis(values, -2, 0))
        return np.moveaxis(sums, 0, -2)


def _add_identity(matrices: np.ndarray) -> np.ndarray:
    """Add 1 to the diagonal of the first two axes, in place."""
    diagonal = np.arange(len(matrices))
    matrices[diagonal, diagonal] += 1
    return matrices


class PersonIntegrator:
    """The inputs that the persons of `frame` share. Its rows are sorted by person.

    `memberships` has each person's level of each trait group. Persons share the integration points
    but no new level, so a result depends neither on labels nor on the other persons.
    """

    def __init__(
        self,
        posterior: Posterior,
        frame: ModelFrame,
        memberships: Mapping[GroupSpec, Factor],
        point_count: int,
        seed: int,
    ) -> None:
        spec = posterior.spec
        assert spec.person_group is not None
        self.spec = spec
        self.person_group = spec.person_group
        self.frame = frame
        self.memberships = memberships
        self.point_count = point_count
        self.draw_count = posterior.draw_count
        self.seed = seed
        unfitted_groups = [group for group in spec.groups if not spec.get_levels(group)]
        omitted_groups = (self.person_group, *unfitted_groups)
        self.predictor = PosteriorPredictor(
            posterior, frame, excluded_groups=omitted_groups, seed=None
        )
        self.cholesky_factors = {
            group: posterior.compute_cholesky_factor(group).astype(self.predictor.dtype)
            for group in spec.groups
        }
        self._get_outer_rule = cache(self._create_outer_rule)
        self._get_inner_rule = cache(self._create_inner_rule)

    def draw_effects(self, person: int) -> tuple[dict[GroupSpec, np.ndarray], np.ndarray]:
        """Return importance samples of a person's effects, and log weights as points by draws.

        The effects are those of the person group and of new levels of trait groups. Their axes are
        terms, one person, points and draws.
        """
        person_codes = self.frame.variables[self.person_group.variable_key].key
        # Bounds of another dtype would make NumPy convert all the codes.
        bounds = np.array([person, person + 1], person_codes.dtype)
        row_slice = slice(*np.searchsorted(person_codes, bounds))
        offset, levels_by_group = self._build_latent_levels(person, row_slice)

        inner_group = max(levels_by_group, key=lambda group: levels_by_group[group].level_count)
        if levels_by_group[inner_group].level_count > 1:
            inner = levels_by_group.pop(inner_group)
        else:
            no_gradients = np.zeros((0, *offset.shape), offset.dtype)
            inner = LatentLevels(no_gradients, np.zeros(len(offset), dtype=int), 1)
        blocks = [levels.expand_levels() for levels in levels_by_group.values()]
        outer_gradients = np.concatenate(blocks)

        frame = self.frame.take_outcomes(row_slice)
        conditional = NestedPosterior(self.spec.family, frame, offset, outer_gradients, inner)
        outer_effects, log_weights = conditional.compute_log_weights(
            self._get_outer_rule(len(outer_gradients)), self._get_inner_rule(len(inner.gradients))
        )
        block_effects = np.split(outer_effects, np.cumsum([len(block) for block in blocks])[:-1])
        effects = {
            group: np.einsum("ijs,jps->ips", self.cholesky_factors[group], standardised)[:, None]
            for group, standardised in zip(levels_by_group, block_effects, strict=True)
            if group is self.person_group or group in self.memberships
        }
        return effects, log_weights

    def _build_latent_levels(
        self, person: int, row_slice: slice
    ) -> tuple[np.ndarray, dict[GroupSpec, LatentLevels]]:
        """Return the rows' predictor without the new levels, and the groups that have any."""
        predictor, _ = self.predictor.compute_components(row_slice)
        levels_by_group = {}
        for group in self.spec.groups:
            codes = self.frame.variables[group.variable_key].key[row_slice]
            fitted_count = 0 if group is self.person_group else len(self.spec.get_levels(group))
            is_new = codes >= fitted_count
            # The order of first appearance does not depend on the labels.
            level_codes = np.zeros(len(codes), dtype=int)
            level_codes[is_new], new_levels = pd.factorize(codes[is_new])
            level_count = len(new_levels)
            # These levels are part of the trait even if the person has no rows.
            if group is self.person_group:
                level_count = 1
            elif group in self.memberships:
                level_count = int(self.memberships[group].codes[person] >= fitted_count)
            if level_count:
                gradients = self.predictor.compute_effect_gradients(group, predictor, row_slice)
                gradients[:, ~is_new] = 0
                gradients = np.einsum("irs,ijs->jrs", gradients, self.cholesky_factors[group])
                levels_by_group[group] = LatentLevels(gradients, level_codes, level_count)
        return predictor.compute_eta(), levels_by_group

    def _create_outer_rule(self, effect_count: int) -> IntegrationRule:
        rng = create_rng(self.seed, "score")
        return IntegrationRule.from_quasi_random(
            self.spec.family, effect_count, self.point_count, self.draw_count, rng
        )

    def _create_inner_rule(self, term_count: int) -> IntegrationRule:
        if term_count in INNER_POINTS_PER_TERM:
            return IntegrationRule.from_gauss_hermite(term_count, INNER_POINTS_PER_TERM[term_count])
        rng = create_rng(self.seed, "inner")
        return IntegrationRule.from_quasi_random(
            self.spec.family, term_count, INNER_SOBOL_POINT_COUNT, 1, rng
        )
