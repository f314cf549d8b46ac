"""Conversion of the Stan variables that all programs share to each group's parameters."""

from collections.abc import Sequence

import numpy as np

from stanirt.design.design import Design, GroupLayout
from stanirt.kernels.program import Draws, StanOutput


def decode_locations(design: Design, output: StanOutput) -> Draws:
    """Return all parameters except the effects of the main group."""
    location = output["location"]
    coefficient_count = len(design.priors)
    draws = Draws(location[:coefficient_count])
    decode_covariances(output, design.layouts, draws)
    decode_group_effects(location[coefficient_count:], design.other_layouts, draws)
    return draws


def decode_group_effects(values: np.ndarray, layouts: Sequence[GroupLayout], draws: Draws) -> None:
    """Store each group's effects in `draws`, from `values` that concatenates the groups."""
    offset = 0
    for layout in layouts:
        effects = values[offset : offset + layout.effect_count]
        draws.effects[layout.name] = effects.reshape(layout.term_count, layout.level_count, -1)
        offset += layout.effect_count


def decode_covariances(output: StanOutput, layouts: Sequence[GroupLayout], draws: Draws) -> None:
    """Store each group's SDs and correlation matrix in `draws`."""
    sd_count = sum(layout.term_count for layout in layouts)
    offset = 0
    for layout in layouts:
        term_slice = slice(offset, offset + layout.term_count)
        # Stan's order is column-major, so this reshape transposes the Cholesky factor.
        upper_factor = output["cor_factor"].reshape(sd_count, sd_count, -1)
        draws.sd[layout.name] = output["group_sd"][term_slice]
        draws.cor[layout.name] = _compute_correlations(upper_factor[term_slice, term_slice])
        offset += layout.term_count


def _compute_correlations(upper_factor: np.ndarray) -> np.ndarray:
    """Return ``U' U`` for each draw, rescaled to the unit diagonal that CSV rounding perturbs."""
    product = np.einsum("kis,kjs->ijs", upper_factor, upper_factor)
    norms = np.sqrt(np.einsum("iis->is", product))
    correlations = product / (norms[:, None] * norms[None])
    diagonal = range(len(correlations))
    correlations[diagonal, diagonal] = 1
    return correlations


def compute_precision(sd: np.ndarray, cor: np.ndarray) -> np.ndarray:
    """Return the inverse covariance matrix, as terms by terms by draws."""
    inverse_cor = np.linalg.inv(cor.transpose(2, 0, 1)).transpose(1, 2, 0)
    return inverse_cor / (sd[:, None] * sd[None])
