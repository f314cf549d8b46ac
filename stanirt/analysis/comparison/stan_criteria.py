"""Estimation of LOO or WAIC from the ``log_lik`` of a Stan program."""

import numpy as np
import pandas as pd

from stanirt.analysis.comparison import psis
from stanirt.analysis.comparison.criteria import (
    CRITERION_FUNCTIONS,
    validate_draw_count,
    warn_if_unreliable,
)
from stanirt.analysis.criterion import Criterion
from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_count, format_value
from stanirt.reference.posterior import StanPosterior
from stanirt.runtime.chunks import concatenate_chunks, map_parallel, split_units


def validate_stan_unit(unit: object) -> None:
    """Reject a unit other than the elements of ``log_lik``."""
    if not isinstance(unit, str) or unit != "response":
        raise StanirtError(
            f"unit={format_value(unit)} does not apply to a StanFit, which holds out the elements "
            'of its log_lik. Use unit="response", and compute log_lik for the unit in the program.'
        )


def estimate_stan_criterion(posterior: StanPosterior, name: str, unit: str) -> Criterion:
    """Return the criterion called `name`, with a warning if LOO's Pareto k diagnostic fails."""
    validate_stan_unit(unit)
    log_likelihood = posterior.get_log_likelihood()
    index = posterior.build_observation_index()
    validate_draw_count(name, posterior.draw_count)
    is_invalid = ~np.isfinite(log_likelihood).all(axis=1)
    if is_invalid.any():
        raise StanirtError(
            f"log_lik is NaN or infinite for {format_count(int(is_invalid.sum()), 'observation')} "
            f"(first: element {is_invalid.argmax() + 1}). Assign a finite value to every element."
        )
    chunks = map_parallel(
        lambda rows: CRITERION_FUNCTIONS[name](log_likelihood[rows]),
        split_units(np.arange(len(index)), posterior.draw_count),
    )
    pointwise = pd.DataFrame(concatenate_chunks(chunks), index)
    pareto_k_limit = psis.compute_pareto_k_limit(posterior.draw_count)
    criterion = Criterion(name, unit, pointwise, None, pareto_k_limit)
    warn_if_unreliable(criterion)
    return criterion
