"""The summary and the convergence statistics of a `StanFit`."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from stanirt.analysis.summary.diagnostics import MAX_CHECKED_EFFECTS, tabulate_checks
from stanirt.analysis.summary.selection import Selection, _match_row_names
from stanirt.analysis.summary.summaries import (
    CONVERGENCE_COLUMNS,
    SUMMARY_COLUMNS,
    summarise_draws,
    tabulate_variable,
    validate_interval,
)
from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_list, format_value
from stanirt.core.labels import to_list
from stanirt.core.rng import create_rng
from stanirt.posterior.variables import PosteriorVariable
from stanirt.reference.posterior import StanPosterior
from stanirt.sampler.convergence import compute_convergence


def build_stan_summary(
    posterior: StanPosterior, variable_names: Iterable[str] | str | None, interval: float
) -> pd.DataFrame:
    """Return the summary and the convergence statistics of each requested variable."""
    validate_interval(interval)
    variables = [
        _select_entries(posterior.variables[name], is_selected)
        for name, is_selected in _select_parameters(posterior, variable_names).items()
    ]

    def compute_statistics(draws: np.ndarray) -> dict[str, np.ndarray]:
        draws = draws.astype(float, copy=False)
        # A generated quantity can be infinite or NaN, and its statistics are then NaN.
        with np.errstate(invalid="ignore"):
            moments = summarise_draws(draws.reshape(len(draws), -1), interval)
            return moments | compute_convergence(draws, errors=True)

    columns = [*SUMMARY_COLUMNS, *CONVERGENCE_COLUMNS]
    tables = [_tabulate(posterior, variable, compute_statistics) for variable in variables]
    empty_table = pd.DataFrame(columns=columns, dtype=float)
    return pd.concat([empty_table, *tables])[columns].rename_axis("variable")


def _select_parameters(
    posterior: StanPosterior, selectors: Iterable[str] | str | None
) -> Selection:
    """Return the entries that match a variable, a row name or a pattern, as `Fit.summary` does."""
    parameters = {name: variable.parameter for name, variable in posterior.variables.items()}
    if selectors is None:
        origin = posterior.program.origin
        auxiliary_names = origin.auxiliary_variables if origin else ()
        return {
            name: parameter.is_reported
            for name, parameter in parameters.items()
            if not parameter.is_per_level and name not in auxiliary_names
        }
    selection: Selection = {}
    for selector in map(str, to_list(selectors, "variables")):
        if selector in parameters:
            matches = {selector: parameters[selector].is_reported}
        else:
            matches = _match_row_names(list(parameters.values()), selector)
        if not matches:
            raise StanirtError(
                f"Unknown variable {format_value(selector)} in variables. Pass a variable "
                f"({format_list(parameters, 20)}), the name of a row, or a pattern with *."
            )
        for name, mask in matches.items():
            selection[name] = selection.get(name, False) | mask
    return selection


def compute_stan_diagnostics(
    posterior: StanPosterior, sampler_stats: dict[str, np.ndarray], seed: int
) -> pd.DataFrame:
    """Return the table of `Fit.diagnostics`, for the parameters and transformed parameters."""
    tables = []
    for stan_name in posterior.sampled_variables:
        variable = posterior.variables.get(posterior.program.get_reported_name(stan_name))
        if variable:
            variable = _select_checked_entries(variable, seed)
            tables.append(_tabulate(posterior, variable, compute_convergence))
    convergence = pd.concat([pd.DataFrame(), *tables])
    if convergence.empty:  # The sampler has not moved.
        convergence = pd.DataFrame(np.nan, ["lp__"], ["r_hat", "ess_bulk", "ess_tail"])
    convergence = convergence.fillna({"r_hat": np.inf, "ess_bulk": 0, "ess_tail": 0})
    return tabulate_checks(convergence, sampler_stats)


def _select_checked_entries(variable: PosteriorVariable, seed: int) -> PosteriorVariable:
    """Select at most `MAX_CHECKED_EFFECTS` entries, and none that is fixed, as in a triangle."""
    assert variable.stored_draws is not None
    with np.errstate(invalid="ignore"):
        varying_indices = np.flatnonzero(np.ptp(variable.stored_draws, axis=-1) > 0)
    indices = create_rng(seed, "checked").permutation(varying_indices)[:MAX_CHECKED_EFFECTS]
    is_checked = np.zeros(variable.parameter.shape, dtype=bool)
    is_checked.flat[indices] = True
    return _select_entries(variable, is_checked)


def _select_entries(variable: PosteriorVariable, is_selected: np.ndarray) -> PosteriorVariable:
    # The mask of a per-level kind would be ignored.
    parameter = replace(variable.parameter, kind="coefficient", reported_mask=is_selected)
    return replace(variable, parameter=parameter)


def _tabulate(
    posterior: StanPosterior,
    variable: PosteriorVariable,
    compute_statistics: Callable[[np.ndarray], dict[str, np.ndarray]],
) -> pd.DataFrame:
    # For stored draws, only the numbers of chains and draws are read from the posterior.
    return tabulate_variable(posterior, variable, compute_statistics)  # type: ignore[arg-type]
