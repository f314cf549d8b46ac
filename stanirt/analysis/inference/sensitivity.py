"""Sensitivity to power-scaling the prior and the likelihood (Kallioinen et al., 2024).

The likelihood is the marginal one, with all group effects integrated out. The sum of the
conditional log likelihoods has a variance that grows with the number of persons, so its importance
weights would mostly add noise, and it would differ between kernels that define the same model.

The marginal log likelihood is the log posterior minus the log prior. A parameter's sensitivity
depends on the log posterior only through its expectation given that parameter, which is the
parameter's own log density minus the conditional entropy of the others. That entropy is taken as
constant, as it is in a normal posterior. So the computation needs the draws, but not the data.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from stanirt.analysis.summary.summaries import tabulate_variable
from stanirt.core.errors import StanirtError
from stanirt.core.labels import find_label_indices, to_list
from stanirt.posterior.log_prior import compute_log_priors
from stanirt.posterior.posterior import Posterior
from stanirt.posterior.variables import get_variables

# The exponents and the threshold are the defaults of ArviZ's psense_summary.
LOWER_ALPHA = 0.99
UPPER_ALPHA = 1.01
SENSITIVITY_THRESHOLD = 0.05
MIN_DRAW_COUNT = 100


def compute_prior_sensitivity(
    posterior: Posterior, variable_names: Iterable[str] | str | None
) -> pd.DataFrame:
    """Return the table of `Fit.prior_sensitivity`."""
    if posterior.draw_count < MIN_DRAW_COUNT:
        raise StanirtError(
            f"prior_sensitivity() requires at least {MIN_DRAW_COUNT} draws, but the fit has "
            f"{posterior.draw_count}. Refit with more draws=."
        )
    variables = {
        name: variable
        for name, variable in get_variables(posterior).items()
        if not variable.parameter.is_per_level
    }
    names = list(variables) if variable_names is None else to_list(variable_names, "variables")
    find_label_indices(names, list(variables), "population-level variable", "variables")
    log_prior = np.sum(list(compute_log_priors(posterior).values()), axis=0)

    def compute_statistics(draws: np.ndarray) -> dict[str, np.ndarray]:
        pooled_draws = draws.reshape(len(draws), -1).astype(float)
        # ArviZ sorts the draws eight times, which is faster if they are already in order.
        order = pooled_draws.argsort(axis=1)
        sorted_draws = np.take_along_axis(pooled_draws, order, axis=1)
        log_likelihood = _estimate_log_densities(sorted_draws) - log_prior[order]
        return {
            "prior": _compute_sensitivity(sorted_draws, log_prior[order]),
            "likelihood": _compute_sensitivity(sorted_draws, log_likelihood),
        }

    tables = [
        tabulate_variable(posterior, variables[name], compute_statistics)
        for name in dict.fromkeys(names)
    ]
    table = pd.concat([pd.DataFrame(columns=["prior", "likelihood"], dtype=float), *tables])
    is_sensitive = table >= SENSITIVITY_THRESHOLD
    conditions = [is_sensitive["prior"] & is_sensitive["likelihood"], is_sensitive["prior"]]
    verdicts = np.select(conditions, ["prior-data conflict", "weak likelihood"], "ok")
    return table.assign(verdict=verdicts, flagged=is_sensitive["prior"]).rename_axis("variable")


def _compute_sensitivity(draws: np.ndarray, log_density: np.ndarray) -> np.ndarray:
    """Return the gradient of the cumulative Jensen-Shannon distance, for each row of `draws`."""
    from arviz_stats.base import array_stats  # Importing it is slow.

    # At exponents this close to 1, the weights are nearly equal and need no Pareto smoothing.
    centred = log_density - np.median(log_density, axis=1, keepdims=True)
    lower_weights = np.exp((LOWER_ALPHA - 1) * centred)
    upper_weights = np.exp((UPPER_ALPHA - 1) * centred)
    with np.errstate(invalid="ignore"):  # The result is NaN for a constant parameter.
        return array_stats.power_scale_sense(
            draws, lower_weights, upper_weights, LOWER_ALPHA, UPPER_ALPHA, chain_axis=None
        )


def _estimate_log_densities(sorted_draws: np.ndarray) -> np.ndarray:
    """Return the log density at each draw, up to a constant, from the spacings of the draws.

    Unlike a kernel estimate, this one (Vasicek, 1976) adapts to boundaries and heavy tails.
    """
    draw_count = sorted_draws.shape[1]
    ranks = np.arange(draw_count)
    # The window narrows in the tails, where the density changes quickly between draws.
    half_widths = np.clip(np.minimum(ranks, ranks[::-1]) // 2, 2, int(np.sqrt(draw_count)))
    lower_ranks = np.maximum(ranks - half_widths, 0)
    upper_ranks = np.minimum(ranks + half_widths, draw_count - 1)
    spacings = sorted_draws[:, upper_ranks] - sorted_draws[:, lower_ranks]
    # Repeated draws have no spacing.
    min_spacing = np.ptp(sorted_draws, axis=1, keepdims=True) / draw_count**2 + np.finfo(float).tiny
    return np.log(upper_ranks - lower_ranks) - np.log(np.maximum(spacings, min_spacing))
