"""The prior density of a hypothesis's difference at 0, for the Savage-Dickey ratio."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from stanirt.analysis.inference.conditional_density import list_linear_parameters
from stanirt.analysis.inference.densities import (
    DensityEstimate,
    compute_normal_log_density,
    estimate_density_at_zero,
)
from stanirt.analysis.inference.statements import Statement
from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_value
from stanirt.formula.variables import Factor
from stanirt.posterior.log_prior import build_free_basis
from stanirt.posterior.posterior import Posterior
from stanirt.posterior.prior_draws import draw_from_priors
from stanirt.priors.distributions import Prior
from stanirt.spec.model_spec import ModelSpec

# Without a closed form, about this many coefficients are drawn, in a number of draws in this range.
PRIOR_VALUE_COUNT = 1.5e6
PRIOR_DRAW_RANGE = (8_000, 40_000)
NEGLIGIBLE_WEIGHT = 1e-10  # relative to the weight before the change of variables


class PriorDensityEstimator:
    """The prior densities of linear hypotheses: exact where possible, and otherwise simulated."""

    def __init__(self, spec: ModelSpec, seed: int) -> None:
        self.spec = spec
        self.seed = seed

    def estimate_density(
        self, statement: Statement, weights: np.ndarray, constant: float
    ) -> DensityEstimate:
        """Return the density at 0 of ``constant + weights @ statement.entries``."""
        prefix = f"The hypothesis {format_value(statement.text)} has no Bayes factor"
        if self._depends_on_flat_prior(statement):
            raise StanirtError(
                f"{prefix}, because it depends on a flat prior. Refit with a proper prior in "
                "priors=, or test an inequality."
            )
        log_density = self._compute_exact_density(statement, weights, constant)
        if log_density is not None:
            return DensityEstimate(log_density)
        estimate = estimate_density_at_zero(statement.compute_draws(self._prior_draws), 1)
        if estimate.is_bound:
            raise StanirtError(
                f"{prefix}, because its value is at the boundary of the prior, as an SD of 0 is, "
                "or far in the prior's tail. Test an inequality, or compare() the two models."
            )
        return estimate

    @cached_property
    def _prior_draws(self) -> Posterior:
        draw_count = int(np.clip(PRIOR_VALUE_COUNT / len(self.spec.priors.b), *PRIOR_DRAW_RANGE))
        return self._draw_top_level(draw_count, flat_prior_scale=1)

    def _draw_top_level(self, draw_count: int, flat_prior_scale: float) -> Posterior:
        """Draw all but the groups' effects, with a normal prior in place of each flat one."""
        spec = self.spec
        priors = spec.priors

        def make_proper(prior: Prior) -> Prior:
            return Prior("normal", (0, flat_prior_scale)) if prior.distribution == "flat" else prior

        proper_priors = replace(
            priors,
            b=tuple(map(make_proper, priors.b)),
            sd={name: tuple(map(make_proper, sd_priors)) for name, sd_priors in priors.sd.items()},
            sigma=priors.sigma and make_proper(priors.sigma),
        )
        # A grouping factor without levels has no effects to draw.
        empty_factors = {
            group.variable_key: Factor((), spec.frame.variables[group.variable_key].key)
            for group in spec.groups
            if group.variable_key != spec.sigma_by
        }
        frame = replace(spec.frame, variables=spec.frame.variables | empty_factors)
        top_level_spec = replace(spec, priors=proper_priors, frame=frame)
        return draw_from_priors(top_level_spec, draw_count, self.seed)

    def _depends_on_flat_prior(self, statement: Statement) -> bool:
        """Return whether the draws change with the width of the priors that replace flat ones."""
        priors = self.spec.priors
        sd_priors = [prior for group_priors in priors.sd.values() for prior in group_priors]
        if Prior("flat") not in (*priors.b, *sd_priors, priors.sigma):
            return False
        narrow, wide = (statement.compute_draws(self._draw_top_level(8, scale)) for scale in (1, 9))
        return bool(np.abs(wide - narrow).max() > 1e-7 * np.ptp(narrow))

    def _compute_exact_density(
        self, statement: Statement, weights: np.ndarray, constant: float
    ) -> float | None:
        """Return the log density of a sum of normal coefficients or of one other, or else None."""
        priors = self.spec.priors
        gradient = self._compute_prior_gradient(statement, weights)
        if gradient is None:
            return None
        terms = []
        for level in priors.common_levels:
            # The effects are their common level plus independent draws minus the draws' mean.
            terms.append((gradient[level.columns].sum(), level.prior))
            gradient[level.columns] -= gradient[level.columns].mean()
        terms += zip(gradient, priors.b, strict=True)
        terms = [(weight, prior) for weight, prior in terms if weight != 0]
        if terms and all(prior.distribution == "normal" for _, prior in terms):
            mean = constant + sum(weight * prior.parameters[0] for weight, prior in terms)
            sd = np.linalg.norm([weight * prior.parameters[1] for weight, prior in terms])
            return float(compute_normal_log_density(0, mean, float(sd)))
        if len(terms) == 1:
            ((weight, prior),) = terms
            log_density = prior.compute_log_density(-constant / weight) - prior.log_normaliser
            return float(log_density - np.log(abs(weight)))
        return None

    def _compute_prior_gradient(
        self, statement: Statement, weights: np.ndarray
    ) -> np.ndarray | None:
        """Return the weights of the variables to which `Priors.b` applies, or None if nonlinear."""
        spec = self.spec
        gradients = {
            name: np.zeros(build_free_basis(spec, name).shape[0])
            for name in dict.fromkeys(term.parameter for term in spec.population)
            if name != "discrimination"
        }
        for entry, weight in zip(statement.entries, weights, strict=True):
            if entry.parameter.name not in list_linear_parameters(spec):
                return None
            gradients[entry.parameter.name][entry.index] = weight
        if spec.coefficient_basis is not None:
            gradients["b"] = spec.coefficient_basis.T @ gradients["b"]
        if gradients["b"][_find_transformed_columns(spec)].any():
            return None
        free_gradient = np.concatenate(
            [build_free_basis(spec, name).T @ gradient for name, gradient in gradients.items()]
        )
        to_prior_scale = sparse.eye_array(len(free_gradient)) + spec.priors.centring
        gradient = np.atleast_1d(spsolve(to_prior_scale.T.tocsc(), free_gradient))
        # An explicit prior on a reported coefficient cancels the basis, up to rounding error.
        magnitudes = np.abs(free_gradient)
        gradient[np.abs(gradient) < NEGLIGIBLE_WEIGHT * magnitudes] = 0
        return gradient


def compute_loading_density(statement: Statement, weights: np.ndarray) -> DensityEstimate:
    """Return the density at 0 of a weighted sum of content loadings, in their priors' units."""
    mean, sd = statement.entries[0].parameter.priors[0].parameters
    sum_sd = sd * float(np.linalg.norm(weights))
    return DensityEstimate(float(compute_normal_log_density(0, mean * weights.sum(), sum_sd)))


def _find_transformed_columns(spec: ModelSpec) -> np.ndarray:
    """Return the columns of ``b`` that are sorted, linked or rescaled after their priors apply."""
    columns = [np.empty(0, int)]
    if spec.family.has_ordered_thresholds:
        columns.append(np.arange(spec.response_data.instrument.has_cell.sum()))
    if spec.dif_structure and spec.dif_structure.free_shifts.size:
        columns.append(spec.find_subpopulation_columns().ravel())
    if any(term.uncentred for term in spec.get_terms("sd_ratio")):
        columns.append(spec.find_scaled_terms()[0])
    return np.concatenate(columns)
