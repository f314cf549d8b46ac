"""The posterior of a latent trait given only a sum score (Thissen et al., 1995)."""

import math

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from stanirt.analysis.prediction.sum_scores import (
    find_score_indices,
    list_distinct_sums,
    to_score_labels,
)
from stanirt.analysis.scoring.curves import Curves
from stanirt.analysis.scoring.persons import require_person_group
from stanirt.analysis.summary.cell_logits import is_cell_group
from stanirt.analysis.summary.summaries import get_tail_probabilities
from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_value
from stanirt.core.labels import LabelLike, to_label_array
from stanirt.posterior.posterior import Posterior
from stanirt.runtime.chunks import validate_memory
from stanirt.spec.model_spec import ModelSpec

# With several traits, each draw has one Sobol point for the others, and they need more draws.
DRAW_COUNT = 128
MULTIDIMENSIONAL_DRAW_COUNT = 512
# The initial grid, in SDs of the trait. It is refined until its step is below every posterior SD.
GRID_HALF_WIDTH = 7
GRID_SIZE = 57
MAX_GRID_SIZE = 1_000
# The number of values in a chunk of the recursion, which then stays in the processor's cache.
CHUNK_VALUE_COUNT = 2**17


def build_score_table(
    posterior: Posterior, trait_name: LabelLike | None, interval: float
) -> pd.DataFrame:
    """Summarise a trait at each attainable sum score of each scale."""
    tail_probabilities = get_tail_probabilities(interval)
    has_one_trait = len(require_person_group(posterior.spec).columns) == 1
    curves = Curves(posterior, DRAW_COUNT if has_one_trait else MULTIDIMENSIONAL_DRAW_COUNT)
    _validate_groups(posterior.spec)
    tables = {}
    for scale, items, trait in list_scale_traits(curves, trait_name):
        table = _summarise_trait(curves, items, trait, tail_probabilities)
        table.insert(0, "trait", curves.trait_names[trait])
        tables[scale] = table
    return pd.concat(tables, names=["scale"])


def list_scale_traits(
    curves: Curves, trait_name: LabelLike | None
) -> list[tuple[LabelLike, np.ndarray, int]]:
    """Return the label, item indices and trait index of each scale that measures `trait_name`.

    Without `trait_name`, each scale has its main trait.
    """
    scales = curves.instrument.item_scale
    entries = []
    for code, scale in enumerate(to_label_array(scales.levels)):
        items = np.flatnonzero(scales.codes == code)
        if trait_name is None:
            entries.append((scale, items, curves.find_main_trait(items)))
            continue
        trait = curves.find_trait_index(trait_name)
        if curves.find_measuring_items(trait)[items].any():
            entries.append((scale, items, trait))
    if not entries:
        raise StanirtError(f"No item measures trait={format_value(trait_name)}. Select another.")
    return entries


def _validate_groups(spec: ModelSpec) -> None:
    """Reject effects that vary between persons but are no part of their traits."""
    cell_frame = spec.build_cell_frame()
    for group in spec.groups:
        is_in_traits = group is spec.person_group or group.is_trait_column.all()
        if not is_in_traits and not is_cell_group(spec, group, cell_frame):
            raise StanirtError(
                "score_table() requires responses that are independent given the traits, but the "
                f"effects of {format_value(group.name)} are no part of a trait. Use score(), "
                "which integrates them out."
            )


def _summarise_trait(
    curves: Curves, items: np.ndarray, trait: int, tail_probabilities: list[float]
) -> pd.DataFrame:
    half_width = GRID_HALF_WIDTH * math.sqrt(curves.covariance[trait, trait])
    grid_size = GRID_SIZE
    while True:
        grid, step = np.linspace(-half_width, half_width, grid_size, retstep=True)
        scores, joint_density = _compute_joint_density(curves, items, trait, grid)
        totals = joint_density.sum(axis=1)
        # The probability of a score can underflow, and its row is then NaN.
        weights = joint_density / np.where(totals > 0, totals, np.nan)[:, None]
        means = weights @ grid
        sds = np.sqrt((weights * (grid - means[:, None]) ** 2).sum(axis=1))
        min_sd = np.nanmin(sds)
        if step <= min_sd or grid_size == MAX_GRID_SIZE:
            break
        refinement = min(1.25 * step / min_sd, 8)
        grid_size = min(math.ceil(grid_size * refinement), MAX_GRID_SIZE)

    lower, upper = _compute_quantiles(grid, weights, tail_probabilities)
    columns = {"mean": means, "sd": sds, "lower": lower, "upper": upper}
    columns["probability"] = totals / totals.sum()
    return pd.DataFrame(columns, pd.Index(to_score_labels(scores), name="score"))


def _compute_joint_density(
    curves: Curves, items: np.ndarray, trait: int, grid: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sum scores, and their unnormalised joint density with the trait: scores by grid.

    The recursion of Lord and Wingersky (1984) adds one item at a time.
    """
    scores = np.zeros(1)
    # For each item, the number of sums after it, and the sums to which each category leads.
    transitions = []
    for item in items.tolist():
        values = curves.get_category_values(item)
        validate_memory(
            32 * len(scores) * len(values) * max(len(grid), curves.point_count),
            "The score table",
            "Use equally spaced categories, which have fewer distinct sums.",
        )
        sums = list_distinct_sums(scores, values)
        targets = [_to_slice(find_score_indices(sums, scores + value)) for value in values]
        transitions.append((item, len(sums), targets))
        scores = sums

    variances = curves.point_covariance[trait, trait]
    chunk_count = math.ceil(len(scores) * len(grid) * curves.point_count / CHUNK_VALUE_COUNT)
    theta = curves.build_trait_points(trait, grid)
    prior_density = np.exp(-0.5 * grid[:, None] ** 2 / variances) / np.sqrt(variances)
    joint_density = np.empty((len(scores), len(grid)))
    for chunk in np.array_split(np.arange(len(grid)), min(chunk_count, len(grid))):
        density = prior_density[None, chunk]
        for item, sum_count, targets in transitions:
            probabilities = curves.compute_probabilities(item, theta[:, chunk])
            next_density = np.zeros((sum_count, *density.shape[1:]))
            for target, probability in zip(targets, probabilities, strict=True):
                next_density[target] += density * probability
            density = next_density
        joint_density[:, chunk] = density.mean(axis=2)
    return scores, joint_density


def _to_slice(indices: np.ndarray) -> np.ndarray | slice:
    """Convert increasing indices to a slice if they are consecutive, which avoids a copy."""
    is_consecutive = indices[-1] - indices[0] == len(indices) - 1
    return slice(indices[0], indices[-1] + 1) if is_consecutive else indices


def _compute_quantiles(
    grid: np.ndarray, weights: np.ndarray, probabilities: list[float]
) -> np.ndarray:
    """Return the quantiles of each row's density on `grid`, as probabilities by rows."""
    from scipy.integrate import cumulative_simpson  # Deferred, because it is slow to import.

    cumulative = cumulative_simpson(weights, initial=0)
    cumulative = np.maximum.accumulate(cumulative / cumulative[:, -1:], axis=1)
    # On the probit scale, the distribution function of a nearly normal posterior is nearly linear.
    z_scores = ndtri(cumulative.clip(ndtr(-8), ndtr(8)))
    return np.transpose([np.interp(ndtri(probabilities), row, grid) for row in z_scores])
