"""The mean, SD and interval of persons' traits, from their conditional posteriors on a grid."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

from stanirt.posterior.trait_quadrature import Batch, TraitQuadrature

type TraitMap = Callable[[np.ndarray], np.ndarray]
"""Converts own effects to traits, both as traits by persons by draws. It may work in place."""


def summarise_traits(
    quadrature: TraitQuadrature,
    persons: np.ndarray,
    compute_traits: TraitMap,
    probabilities: list[float],
) -> dict[str, np.ndarray]:
    """Summarise the mixture of the conditional posteriors over draws, as persons by traits.

    The moments are exact. The quantiles are those of the mixture on the grid, moved to these
    moments. The trait is a different affine function of the grid at each draw, which changes the
    skewness slightly; the Cornish-Fisher term corrects for that.
    """
    draws = np.arange(quadrature.posterior.draw_count)
    axes = quadrature.axes
    powers = [axis.points ** np.arange(4)[:, None] for axis in axes]

    def reduce_batch(batch: Batch) -> list[np.ndarray]:
        """Store the batch's moments, and return each trait's masses summed over its draws."""
        draw_slice = slice(batch.draws[0], batch.draws[-1] + 1)
        means[:, :, draw_slice] = batch.conditional.means.transpose(1, 2, 0)
        sums = []
        for trait, trait_powers in enumerate(powers):
            masses = batch.conditional.compute_masses(trait).astype(float)
            masses /= masses.sum(axis=1, keepdims=True)
            moments[:, trait, :, draw_slice] = np.moveaxis(trait_powers @ masses, 0, 2)
            sums.append(masses.sum(axis=0))
        return sums

    # The raw moments of z, as powers by traits by persons by draws.
    moments = np.empty((4, len(axes), len(persons), len(draws)))
    means = np.empty(moments.shape[1:])
    batch_sums = quadrature.map_batches(reduce_batch, persons, draws)
    total_masses = [np.sum(sums, axis=0) for sums in zip(*batch_sums, strict=True)]

    sds = quadrature.sds.T[:, None]
    intercept = compute_traits(-sds * means)
    slope = compute_traits(sds * (1 - means)) - intercept
    mean, sd, skewness = _mix_moments(moments, intercept, slope)
    grid_mean, grid_sd, grid_skewness = _mix_moments(moments, 0, 1)
    summary = {"mean": mean, "sd": sd}
    for name, probability in zip(("lower", "upper"), probabilities, strict=True):
        targets = np.full((1, len(persons)), probability)
        quantiles = [
            axis.compute_quantiles(masses[None], targets)[0]
            for axis, masses in zip(axes, total_masses, strict=True)
        ]
        correction = (skewness - grid_skewness) * (ndtri(probability) ** 2 - 1) / 6
        summary[name] = mean + sd * ((quantiles - grid_mean) / grid_sd + correction)
    return {name: values.T for name, values in summary.items()}


def _mix_moments(
    moments: np.ndarray, intercept: np.ndarray | float, slope: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean, SD and skewness of ``intercept + slope * z``, mixed over the last axis."""
    _, first, second, third = moments
    mean = (intercept + slope * first).mean(axis=-1)
    offset = intercept - mean[..., None]
    linear = slope * first
    quadratic = slope * slope * second
    variance = (offset * (offset + 2 * linear) + quadratic).mean(axis=-1)
    cubic = (
        offset * (offset * (offset + 3 * linear) + 3 * quadratic) + slope * slope * slope * third
    )
    return mean, np.sqrt(variance), cubic.mean(axis=-1) / variance**1.5
