"""Posterior means, SDs and credible intervals, and the table of `Fit.summary`."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Literal

import numpy as np
import pandas as pd

from stanirt.analysis.summary.selection import iterate_entry_labels, select_parameters
from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_list, format_value
from stanirt.core.indexing import find_unique_rows
from stanirt.core.numerics import compute_quantiles
from stanirt.core.validation import validate_choice
from stanirt.data.regression_data import RegressionData
from stanirt.posterior.identifiers import (
    capitalise_logicals,
    format_brms_name,
    format_parameter_name,
)
from stanirt.posterior.posterior import Posterior
from stanirt.posterior.variables import PosteriorVariable, get_variables
from stanirt.runtime.chunks import concatenate_chunks, map_parallel, split_units
from stanirt.sampler.convergence import compute_convergence

SUMMARY_COLUMNS = ["mean", "sd", "lower", "upper"]
CONVERGENCE_COLUMNS = ["mcse_mean", "mcse_sd", "ess_bulk", "ess_tail", "r_hat"]

# Returns the draws of the units at the given indices, with the draws on the last axis.
type DrawSelector = Callable[[np.ndarray], np.ndarray]
type NameFormatter = Callable[[str, tuple[object, ...]], str]


def validate_interval(interval: float) -> None:
    """Reject a value that is not the probability of a credible interval."""
    if not isinstance(interval, Real) or not 0 < interval < 1:
        raise StanirtError(
            f"interval={format_value(interval)} must be a probability between 0 and 1, "
            "such as 0.95."
        )


def get_tail_probabilities(interval: float) -> list[float]:
    """Return the probabilities of the two quantiles that bound an equal-tailed interval."""
    validate_interval(interval)
    return [(1 - interval) / 2, (1 + interval) / 2]


def summarise_draws(draws: np.ndarray, interval: float) -> dict[str, np.ndarray]:
    """Return the mean, SD and equal-tailed interval along the last axis."""
    lower, upper = compute_quantiles(draws, get_tail_probabilities(interval)).astype(float)
    return {
        "mean": draws.mean(axis=-1, dtype=float),
        "sd": draws.std(axis=-1, ddof=1).astype(float),
        "lower": lower,
        "upper": upper,
    }


def summarise_units(
    select_draws: DrawSelector, units: np.ndarray, values_per_unit: int, interval: float
) -> pd.DataFrame:
    """Summarise draws that are computed for one chunk of `units` at a time, to bound memory.

    A unit, such as a person with several traits, may contribute several rows.
    """
    validate_interval(interval)

    def summarise_chunk(chunk: np.ndarray) -> dict[str, np.ndarray]:
        draws = select_draws(chunk)
        return summarise_draws(draws.reshape(-1, draws.shape[-1]), interval)

    summaries = map_parallel(summarise_chunk, split_units(units, values_per_unit))
    return pd.DataFrame(concatenate_chunks(summaries))


def find_unique_students(posterior: Posterior) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of one student per distinct posterior, and the inverse indices."""
    spec = posterior.spec
    frame = spec.frame
    student_count = len(frame)
    if spec.pooling == "none" or spec.has_student_predictors:
        return np.arange(student_count), np.arange(student_count)
    if not spec.groups:
        return find_unique_rows([], student_count)
    # With partial pooling, a student's posterior depends only on the score and the trials.
    level_order = np.argsort(frame.variables[spec.groups[0].variable_key].key)
    return find_unique_rows([frame.outcome[level_order], frame.trials[level_order]], student_count)


def tabulate_variable(
    posterior: Posterior,
    variable: PosteriorVariable,
    compute_statistics: Callable[[np.ndarray], dict[str, np.ndarray]],
    format_name: NameFormatter = format_parameter_name,
) -> pd.DataFrame:
    """Return a row of statistics for each reported entry of `variable`.

    `compute_statistics` receives an array of entries by chains by draws.
    """
    parameter = variable.parameter
    if not parameter.is_reported.any():
        return pd.DataFrame()

    inverse_indices = None
    if parameter.is_per_level:
        units = np.arange(parameter.shape[0])
        if variable.stored_draws is None and isinstance(posterior.spec.data, RegressionData):
            units, inverse_indices = find_unique_students(posterior)
        select_draws = variable.select_draws
        entries_per_unit = math.prod(parameter.shape[1:])
    else:
        assert variable.stored_draws is not None
        reported_draws = variable.stored_draws[parameter.is_reported]
        units = np.arange(len(reported_draws))
        select_draws = reported_draws.__getitem__
        entries_per_unit = 1

    def tabulate_chunk(chunk: np.ndarray) -> dict[str, np.ndarray]:
        draws_per_chain = posterior.draw_count // posterior.chains
        draws = select_draws(chunk).reshape(-1, posterior.chains, draws_per_chain)
        return compute_statistics(draws)

    # The factor 4 allows for the temporary arrays of the convergence statistics.
    chunks = split_units(units, 4 * entries_per_unit * posterior.draw_count)
    table = pd.DataFrame(concatenate_chunks(map_parallel(tabulate_chunk, chunks)))
    if inverse_indices is not None:
        table = table.iloc[inverse_indices]
    names = [format_name(parameter.name, labels) for labels in iterate_entry_labels(parameter)]
    return table.set_axis(names)


def build_summary(
    posterior: Posterior,
    variable_names: Iterable[str] | str | None,
    interval: float,
    naming_style: Literal["stanirt", "brms"],
) -> pd.DataFrame:
    """Return the summary and the convergence statistics of each requested parameter."""
    validate_choice("names", naming_style, ("stanirt", "brms"))
    validate_interval(interval)
    selection = select_parameters(posterior.spec, variable_names)
    variables_by_name = get_variables(posterior)
    variables = [variables_by_name[name] for name in selection]
    format_name: NameFormatter = format_parameter_name
    if naming_style == "brms":
        group_names = [group.name for group in posterior.spec.groups]
        format_name = partial(_format_brms_row_name, group_names)
        _validate_brms_names(variables, format_name)

    def compute_statistics(draws: np.ndarray) -> dict[str, np.ndarray]:
        pooled_draws = draws.reshape(len(draws), -1)
        return summarise_draws(pooled_draws, interval) | compute_convergence(draws, errors=True)

    tables = [
        _tabulate_entries(posterior, variable, is_selected, compute_statistics, format_name)
        for variable, is_selected in zip(variables, selection.values(), strict=True)
    ]
    columns = [*SUMMARY_COLUMNS, *CONVERGENCE_COLUMNS]
    # The empty table supplies the columns if no variable has a reported entry.
    empty_table = pd.DataFrame(columns=columns, dtype=float)
    table = pd.concat([empty_table, *tables])[columns]
    prior_only_names = [
        format_name(name, labels) for name, labels in posterior.spec.find_prior_only_effects()
    ]
    return table.assign(prior_only=table.index.isin(prior_only_names)).rename_axis("variable")


def _tabulate_entries(
    posterior: Posterior,
    variable: PosteriorVariable,
    is_selected: np.ndarray,
    compute_statistics: Callable[[np.ndarray], dict[str, np.ndarray]],
    format_name: NameFormatter,
) -> pd.DataFrame:
    """Return the rows of `tabulate_variable` for the entries in the mask `is_selected`."""
    parameter = variable.parameter
    if parameter.is_per_level:
        table = tabulate_variable(posterior, variable, compute_statistics, format_name)
        return table[is_selected[parameter.is_reported]]
    variable = replace(variable, parameter=replace(parameter, reported_mask=is_selected))
    return tabulate_variable(posterior, variable, compute_statistics, format_name)


def _format_brms_row_name(group_names: list[str], name: str, labels: tuple[object, ...]) -> str:
    return format_brms_name(name, capitalise_logicals(labels), group_names)


def _validate_brms_names(variables: list[PosteriorVariable], format_name: NameFormatter) -> None:
    """Reject two parameters that have the same name in brms's convention, as brms does."""
    original_by_name: dict[str, str] = {}
    for variable in variables:
        parameter = variable.parameter
        for labels in iterate_entry_labels(parameter):
            name = format_name(parameter.name, labels)
            original = format_parameter_name(parameter.name, labels)
            if name in original_by_name:
                raise StanirtError(
                    f'With names="brms", {format_list([original_by_name[name], original])} have '
                    f"the same name {format_value(name)}. Rename a column or a level, or use "
                    'names="stanirt".'
                )
            original_by_name[name] = original
