"""Draws from the prior distribution, in the form of a `Posterior`."""

from collections.abc import Mapping
from dataclasses import replace
from operator import attrgetter

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from stanirt.core.errors import StanirtError
from stanirt.core.rng import create_rng
from stanirt.kernels.program import Draws
from stanirt.posterior.fixed_parameters import build_fixed_draws
from stanirt.posterior.posterior import Posterior
from stanirt.posterior.reporting import to_centred
from stanirt.priors.distributions import Prior
from stanirt.spec.model_spec import ModelSpec

SCIPY_DISTRIBUTION_NAMES = {"normal": "norm", "student_t": "t"}


def draw_from_priors(
    spec: ModelSpec,
    draw_count: int,
    seed: int,
    fixed_parameters: Mapping[str, ArrayLike] | None = None,
) -> Posterior:
    """Return prior draws, in which each of `fixed_parameters` is constant."""
    rng = create_rng(seed, "priors")
    fixed_draws = build_fixed_draws(spec, fixed_parameters, draw_count)
    draws = _draw_free_parameters(spec, draw_count, rng, fixed_draws)
    posterior = Posterior.from_draws(spec, draws, 1, seed)
    posterior = _fix_parameters(posterior, fixed_draws)
    for name, values in posterior.values.items():
        if np.isnan(values).any():
            raise StanirtError(
                f"{name} has a flat prior, which cannot be sampled. Pass a proper one in priors=."
            )
    effects = {}
    for group in spec.groups:
        shape = (len(group.columns), len(spec.get_levels(group)), draw_count)
        cholesky_factor = posterior.compute_cholesky_factor(group)
        noise = rng.standard_normal(shape)
        effects[f"r_{group.name}"] = np.einsum("ijs,jns->ins", cholesky_factor, noise)
    return replace(posterior, values=effects | posterior.values)


def _fix_parameters(posterior: Posterior, fixed_draws: dict[str, np.ndarray]) -> Posterior:
    """Replace the draws of the parameters in `fixed_draws`, which is on the user's scale."""
    if not fixed_draws:
        return posterior
    values = to_centred(posterior.spec, posterior.reported_values | fixed_draws)
    return replace(posterior, values=values)


def _draw_free_parameters(
    spec: ModelSpec, draw_count: int, rng: np.random.Generator, fixed_draws: dict[str, np.ndarray]
) -> Draws:
    """Draw all parameters but the groups' effects, in the Stan program's parameterisation."""
    priors = spec.priors
    draws = Draws(_draw_coefficients(spec, draw_count, rng))
    for name, sd_priors in priors.sd.items():
        sds = [_draw_scalar(prior, draw_count, rng, is_positive=True) for prior in sd_priors]
        draws.sd[name] = np.array(sds)
    for group in spec.groups:
        concentration = priors.cor[group.name].parameters[0]
        draws.cor[group.name] = _draw_lkj(group.block_sizes, concentration, draw_count, rng)
    if priors.sigma:
        sigma_count = int(spec.get_sigma_indices(spec.frame).max()) + 1
        sigma = _draw_scalar(priors.sigma, sigma_count * draw_count, rng, is_positive=True)
        draws.sigma = sigma.reshape(sigma_count, draw_count)
    for term in filter(attrgetter("pooled_count"), spec.population):
        if (fixed_sd := fixed_draws.get(f"sd_{term.parameter}")) is not None:
            draws.sd[term.parameter] = fixed_sd[None]
        noise = rng.standard_normal((1, term.pooled_count, draw_count))
        draws.effects[term.parameter] = draws.sd[term.parameter] * noise
    if spec.person_group:
        # These priors apply to a standardised trait, and `Posterior.from_draws` divides by its SD.
        coefficient_indices, trait_indices = spec.find_scaled_terms()
        draws.population[coefficient_indices] *= draws.sd[spec.person_group.name][trait_indices]
    return draws


def _draw_scalar(
    prior: Prior, draw_count: int, rng: np.random.Generator, *, is_positive: bool = False
) -> np.ndarray:
    """Draw from `prior`, truncated at 0 if `is_positive`. A flat prior gives NaN."""
    from scipy import stats  # Importing scipy.stats is slow.

    if prior.distribution == "flat":
        return np.full(draw_count, np.nan)
    if prior.distribution in ("exponential", "gamma"):
        shape = prior.parameters[0] if prior.distribution == "gamma" else 1
        rate = prior.parameters[-1]
        values = np.maximum(rng.gamma(shape, 1 / rate, draw_count), 1e-300)
    else:
        # Inverse transform sampling of the survival function.
        scipy_name = SCIPY_DISTRIBUTION_NAMES.get(prior.distribution, prior.distribution)
        distribution = getattr(stats, scipy_name)
        support_mass = distribution.sf(0, *prior.parameters) if is_positive else 1
        tail_probabilities = support_mass * (1 - rng.random(draw_count))
        values = distribution.isf(tail_probabilities, *prior.parameters)
    return values**-0.5 if prior.on_precision else values


def _draw_lkj(
    block_sizes: tuple[int, ...], concentration: float, draw_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw block-diagonal correlation matrices, as terms by terms by draws.

    This is the C-vine method of Lewandowski, Kurowicka and Joe (2009), in which the partial
    correlations have independent beta distributions.
    """
    term_count = sum(block_sizes)
    cholesky_factor = np.zeros((term_count, term_count, draw_count))
    offset = 0
    for block_size in block_sizes:
        for i in range(offset, offset + block_size):
            remaining_variance = np.ones(draw_count)
            for j in range(offset, i):
                shape = concentration + (block_size - 2 - (j - offset)) / 2
                partial_correlation = 2 * rng.beta(shape, shape, draw_count) - 1
                cholesky_factor[i, j] = partial_correlation * np.sqrt(remaining_variance)
                remaining_variance = remaining_variance - cholesky_factor[i, j] ** 2
            cholesky_factor[i, i] = np.sqrt(remaining_variance)
        offset += block_size
    return np.einsum("iks,jks->ijs", cholesky_factor, cholesky_factor)


def _draw_coefficients(spec: ModelSpec, draw_count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw the population coefficients, whose priors apply to centred covariates."""
    priors = spec.priors
    centred = np.array([_draw_scalar(prior, draw_count, rng) for prior in priors.b])
    for level in priors.common_levels:
        shift = _draw_scalar(level.prior, draw_count, rng) - centred[level.columns].mean(axis=0)
        centred[level.columns] += shift
    if spec.family.has_ordered_thresholds:
        _sort_thresholds(spec, centred)
    if not priors.centring.nnz:
        return centred
    centring_matrix = priors.centring.toarray() + np.eye(len(centred))
    return linalg.solve(centring_matrix, centred, check_finite=False)


def _sort_thresholds(spec: ModelSpec, coefficients: np.ndarray) -> None:
    """Sort each item's thresholds in decreasing order, in place.

    Order statistics have the order-constrained prior only if they are identically distributed.
    """
    priors = spec.priors.b
    for indices in spec.response_data.instrument.threshold_indices.T:
        thresholds = indices[indices >= 0]
        if len({priors[index] for index in thresholds}) > 1:
            raise StanirtError(
                "Ordered thresholds cannot be sampled if the thresholds of one item have different "
                "priors. Give them the same prior in priors=."
            )
        coefficients[thresholds] = np.sort(coefficients[thresholds], axis=0)[::-1]
