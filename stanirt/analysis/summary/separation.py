"""Detection of SDs that the data does not bound, because of complete separation.

If the linear predictor has the sign of the outcome in every row on which a varying effect acts,
multiplying it by a constant above 1 never lowers those rows' likelihood (Albert and Anderson,
1984). Only the priors then limit the effect's SD. Examples are persons who each give one response
to all items, and a perfect Guttman scale.
"""

import numpy as np

from stanirt.formula.terms import GroupSpec, build_model_matrix
from stanirt.posterior.posterior import Posterior, find_discrimination_traits
from stanirt.posterior.predictor import PosteriorPredictor
from stanirt.priors.defaults import compute_column_sizes
from stanirt.runtime.chunks import split_rows

# An SD is examined only if this posterior quantile exceeds `MAX_BOUNDED_SD`, on the link scale.
UPPER_TAIL_PROBABILITY = 0.95
MAX_BOUNDED_SD = 10
# The linear predictor is averaged over this many draws, which are those with the largest SD.
TAIL_DRAW_COUNT = 50


def find_unbounded_sds(posterior: Posterior) -> list[tuple[GroupSpec, int]]:
    """Return the group and the column index of each SD that only the priors bound."""
    spec = posterior.spec
    directions = spec.family.find_unbounded_directions(spec.frame)
    if not directions.any():
        return []
    unbounded_sds = []
    for group in spec.groups:
        sds = _compute_link_scale_sds(posterior, group)
        upper_quantiles = np.quantile(sds, UPPER_TAIL_PROBABILITY, axis=1)
        for column in np.flatnonzero(upper_quantiles > MAX_BOUNDED_SD).tolist():
            tail_posterior = posterior.select_draws(sds[column].argsort()[-TAIL_DRAW_COUNT:])
            rows = _find_informative_rows(posterior, group, column)
            if len(rows) and _separates_rows(tail_posterior, rows, directions[rows]):
                unbounded_sds.append((group, column))
    return unbounded_sds


def _compute_link_scale_sds(posterior: Posterior, group: GroupSpec) -> np.ndarray:
    """Return the SD of each column's contribution to the linear predictor, by draw."""
    spec = posterior.spec
    column_sizes = compute_column_sizes(group, spec.frame.variables)
    sds = posterior.values[f"sd_{group.name}"] * column_sizes[:, None]
    if group is spec.person_group and spec.unit_traits:
        traits = find_discrimination_traits(spec)
        log_discriminations = posterior.get_coefficients("discrimination")
        for trait in spec.unit_traits:
            sds[trait] *= np.exp(log_discriminations[traits == trait].mean(axis=0))
    return sds


def _find_informative_rows(posterior: Posterior, group: GroupSpec, column: int) -> np.ndarray:
    """Return the indices of the rows with data on which a column of the group acts."""
    frame = posterior.spec.frame
    matrix = build_model_matrix(group.terms, frame.variables, len(frame))
    loadings = matrix[:, [column]].toarray().ravel()
    return np.flatnonzero((loadings != 0) & (frame.trials > 0))


def _separates_rows(posterior: Posterior, rows: np.ndarray, directions: np.ndarray) -> bool:
    """Return whether the mean linear predictor has the sign `directions` in all of `rows`."""
    if not directions.all():
        return False
    frame = posterior.spec.frame.take(rows)
    predictor = PosteriorPredictor(posterior, frame)
    return all(
        (predictor.compute_eta(row_slice).mean(axis=1) * directions[row_slice] > 0).all()
        for row_slice in split_rows(frame.observation, posterior.draw_count)
    )
