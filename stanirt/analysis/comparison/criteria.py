"""Estimation of LOO or WAIC for one fit."""

import numpy as np
import pandas as pd

from stanirt.analysis.comparison import psis
from stanirt.analysis.criterion import Criterion
from stanirt.core.errors import StanirtError, warn
from stanirt.core.labels import to_label_array
from stanirt.formula.variables import Factor
from stanirt.posterior.likelihood import reduce_level_log_likelihood, reduce_log_likelihood
from stanirt.posterior.observations import build_unit_index
from stanirt.posterior.posterior import Posterior
from stanirt.posterior.trait_likelihood import reduce_integrated_likelihood

CRITERION_FUNCTIONS = {"loo": psis.compute_loo, "waic": psis.compute_waic}
MIN_DRAW_COUNT = 25


def estimate_criterion(
    posterior: Posterior, name: str, unit: str, unit_factor: Factor | None = None
) -> Criterion:
    """Return the criterion called `name`, with a warning if LOO's Pareto k diagnostic fails.

    For a model without the grouping factor `unit`, `unit_factor` gives each observation's level.
    """
    validate_draw_count(name, posterior.draw_count)

    def reduce_chunk(log_likelihood: np.ndarray) -> dict[str, np.ndarray]:
        # The draws may have been thinned, and the limit of Pareto k depends on their number.
        draw_counts = np.full(len(log_likelihood), log_likelihood.shape[1])
        return CRITERION_FUNCTIONS[name](log_likelihood) | {"draw_count": draw_counts}

    if unit_factor is None:
        columns = reduce_integrated_likelihood(posterior, name, unit, reduce_chunk)
        columns = columns or reduce_log_likelihood(posterior, unit, reduce_chunk)
        index = build_unit_index(posterior.spec, unit)
    else:
        columns = reduce_level_log_likelihood(posterior, unit, unit_factor.codes, reduce_chunk)
        level_labels = to_label_array(unit_factor.levels)
        index = pd.Index(level_labels[np.unique(unit_factor.codes)], name=unit)
    pareto_k_limit = psis.compute_pareto_k_limit(columns.pop("draw_count")[0])
    total_error = None
    if (replicates := columns.pop("replicates", None)) is not None:
        columns["integration_error"], total_error = _estimate_integration_error(replicates)
    pointwise = pd.DataFrame(columns, index)
    criterion = Criterion(name, unit, pointwise, total_error, pareto_k_limit)
    warn_if_unreliable(criterion)
    return criterion


def validate_draw_count(name: str, draw_count: int) -> None:
    if draw_count < MIN_DRAW_COUNT:
        raise StanirtError(
            f"{name.upper()} requires at least {MIN_DRAW_COUNT} draws; the fit has {draw_count}. "
            "Refit with more draws=."
        )


def warn_if_unreliable(criterion: Criterion) -> None:
    if criterion.name == "loo" and criterion.n_unreliable:
        warn(
            f"LOO by {criterion.unit} is unreliable for {criterion.n_unreliable:,} of "
            f"{len(criterion.pointwise):,} units: their Pareto k exceeds "
            f"{criterion.pareto_k_limit:.2g}, so each strongly influences the posterior. See the "
            "pareto_k column of `.pointwise`."
        )


def _estimate_integration_error(replicates: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the standard error of each unit and of their sum, from units by replicates."""
    root_replicate_count = np.sqrt(replicates.shape[1])
    unit_errors = replicates.std(axis=1, ddof=1) / root_replicate_count
    # Units share their quadrature points, so their errors are correlated, and the error of the sum
    # can exceed the value for independent units.
    correlated_error = replicates.sum(axis=0).std(ddof=1) / root_replicate_count
    independent_error = np.linalg.norm(unit_errors)
    return unit_errors, float(max(correlated_error, independent_error))
