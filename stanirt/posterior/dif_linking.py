"""Linking of subpopulations when DIF has no anchors.

Under the sampler's sum-to-zero constraint, a few items with large DIF give all other items DIF of
the opposite sign, and bias the difference in trait means. Each draw is therefore moved along the
direction that leaves the likelihood unchanged, until the majority of the items average zero.
"""

import numpy as np

from stanirt.posterior.slopes import compute_cell_slopes, compute_discriminations
from stanirt.priors.scaling import MAD_TO_SD
from stanirt.spec.dif import DifStructure
from stanirt.spec.model_spec import ModelSpec

MAX_DEVIATION = 2.5  # from the median, in robust SDs


def link_subpopulations(
    spec: ModelSpec, structure: DifStructure, values: dict[str, np.ndarray]
) -> None:
    """Move the items' common DIF into the subpopulations' trait means, in place."""
    discriminations = compute_discriminations(spec, values)[structure.cells]
    slopes = compute_cell_slopes(spec, values)[structure.cells]
    effect_count = len(structure.cells)
    mean_columns = spec.find_subpopulation_columns()
    for subpopulation, columns in enumerate(mean_columns):
        effect_sets = structure.list_linked_sets(subpopulation)
        if not effect_sets:
            continue
        dif = values["dif"][subpopulation * effect_count : (subpopulation + 1) * effect_count]
        dif_in_trait_units = dif / discriminations
        levels = [compute_skipped_mean(dif_in_trait_units[effects]) for effects in effect_sets]
        shifts = structure.compute_shift_matrix(effect_sets) @ levels
        dif -= np.einsum("ets,ts->es", slopes, shifts)
        values["b"][columns] += shifts


def compute_skipped_mean(values: np.ndarray) -> np.ndarray:
    """Return the mean over axis 0 without outliers, which is Huber's skipped mean."""
    deviations = np.abs(values - np.median(values, axis=0))
    robust_sd = MAD_TO_SD * np.median(deviations, axis=0)
    return np.mean(values, axis=0, where=deviations <= MAX_DEVIATION * robust_sd)
