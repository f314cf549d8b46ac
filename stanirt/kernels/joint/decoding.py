"""Conversion of the output of ``stan/joint.stan`` to a model's parameters."""

import numpy as np

from stanirt.core.batched_linalg import factor_cholesky, solve_lower, solve_lower_transposed
from stanirt.design.design import Design
from stanirt.design.preconditioner import Preconditioner
from stanirt.kernels.decoding import compute_precision, decode_locations
from stanirt.kernels.program import Draws, StanOutput

CHUNK_ELEMENT_COUNT = 2**17  # in the Cholesky factors of one chunk of levels, over all draws


def decode_joint_output(
    design: Design, preconditioner: Preconditioner, output: StanOutput
) -> Draws:
    """Return the model's parameters. This overwrites ``output["main_raw"]``."""
    location = output["location"]
    draws = decode_locations(design, output)
    if layout := design.main_layout:
        precision = compute_precision(draws.sd[layout.name], draws.cor[layout.name])
        effects = output["main_raw"].reshape(layout.term_count, layout.level_count, -1)
        _transform_main_effects(effects, preconditioner, precision, location)
        draws.effects[layout.name] = effects
    return draws


def _transform_main_effects(
    effects: np.ndarray, preconditioner: Preconditioner, precision: np.ndarray, location: np.ndarray
) -> None:
    """Convert raw values to effects in place, as ``compute_level_effects`` does in Stan.

    Stan always writes the raw values, and writing the effects too would take a third more time.
    """
    term_count, level_count, draw_count = effects.shape
    left_factor, *right_factors = preconditioner.coupling
    projected_location = right_factors[0] @ location if right_factors else location

    # Reverse the terms, because Stan's Cholesky elimination starts from the last one.
    effects = effects[::-1]
    precision = precision[::-1, ::-1]
    information = preconditioner.main_information[::-1, ::-1]
    precision_mean = preconditioner.main_precision_mean.reshape(term_count, level_count, 1)[::-1]
    term_offsets = np.arange(term_count)[::-1, None] * level_count

    chunk_size = max(1, CHUNK_ELEMENT_COUNT // (term_count * term_count * draw_count))
    for start in range(0, level_count, chunk_size):
        stop = min(start + chunk_size, level_count)
        level_indices = np.arange(start, stop)
        effect_indices = (term_offsets + level_indices).ravel()
        coupling_term = left_factor[effect_indices] @ projected_location
        rhs = precision_mean[:, level_indices] - coupling_term.reshape(term_count, stop - start, -1)
        factor = factor_cholesky(information[:, :, level_indices, None] + precision[:, :, None])
        whitened = solve_lower(factor, rhs)
        whitened += effects[:, start:stop]
        effects[:, start:stop] = solve_lower_transposed(factor, whitened)
