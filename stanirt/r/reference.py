"""Input of a reference: a CSV file of posterior summaries or draws from R."""

import re

import numpy as np
import pandas as pd

from stanirt.analysis.summary.summaries import summarise_draws
from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_list
from stanirt.io.files import PathLike
from stanirt.io.tables.reading import read_table
from stanirt.sampler.convergence import compute_convergence

MIN_DRAW_COUNT = 100

# The headers that posterior, brms, coda and rstan use, reduced to lower-case letters.
# The first one that a file contains is used.
HEADER_ALIASES = {
    "variable": ("variable", "parameter", "term", "name"),
    "mean": ("mean", "estimate"),
    "sd": ("sd", "esterror", "stddev"),
    "mcse_mean": ("mcsemean", "timeseriesse", "semean", "mcse"),
    "mcse_sd": ("mcsesd",),
    "ess": ("essbulk", "bulkess", "neff", "ess"),
}
# Sampler output that is not a parameter of the model, such as .chain and lp__.
METADATA_NAMES = re.compile(r"\..*|.*__|lprior|deviance|disc|chain|iteration|draw")


def read_reference(path: PathLike, encoding: str) -> pd.DataFrame:
    """Read a reference as a table with one row per parameter.

    The columns include ``mean``, ``sd``, ``rounding_mean``, ``rounding_sd`` and ``mcse_mean``,
    which is NaN if it is unknown. ``mcse_sd`` is present only if the file provides it.
    """
    table = read_table(path, encoding=encoding)
    if list(table.index[:2]) == ["Mean", "SD"]:
        table = table.T  # coda writes the summary of a single variable as a column.
    columns = _find_summary_columns(table)
    if "mean" in columns and "sd" in columns:
        return _parse_summary(table, columns)
    return _parse_draws(table)


def summarise_chains(draws: np.ndarray, chain_count: int) -> dict[str, np.ndarray]:
    """Compute moments and their Monte Carlo errors from parameters by draws, in chain order."""
    draws_by_chain = draws.reshape(len(draws), chain_count, -1)
    return summarise_draws(draws, 0.5) | compute_convergence(draws_by_chain, True)


def _find_summary_columns(table: pd.DataFrame) -> dict[str, pd.Series]:
    headers = {re.sub(r"[^a-z]", "", header.lower()): header for header in table}
    columns = {}
    for name, aliases in HEADER_ALIASES.items():
        matches = [headers[alias] for alias in aliases if alias in headers]
        if matches:
            columns[name] = table[matches[0]]
    return columns


def _parse_summary(table: pd.DataFrame, columns: dict[str, pd.Series]) -> pd.DataFrame:
    has_row_names = table.index.dtype.kind != "i"
    default_names = table.index if has_row_names else table.iloc[:, 0]
    names = [str(name) for name in columns.pop("variable", default_names)]
    reference = pd.DataFrame(columns).apply(pd.to_numeric, errors="coerce").set_axis(names)
    is_incomplete = reference[["mean", "sd"]].isna().any(axis=1)
    if is_incomplete.any():
        raise StanirtError(
            "The reference has a missing or non-numeric mean or SD for "
            f"{format_list(reference.index[is_incomplete])}. Correct or remove those records."
        )
    if "mcse_mean" not in reference:
        reference["mcse_mean"] = reference["sd"] / np.sqrt(reference.get("ess", np.nan))
    for statistic in ("mean", "sd"):
        values = reference[statistic].to_numpy(float)
        reference[f"rounding_{statistic}"] = _estimate_rounding_error(values)
    is_parameter = [not METADATA_NAMES.fullmatch(name) for name in names]
    return reference[is_parameter]


def _estimate_rounding_error(values: np.ndarray) -> np.ndarray:
    """Return half a unit in the last decimal digit of each value.

    Parsing drops trailing zeros, so each value is assumed to have at least the median number of
    decimals: 1.2 in a column with 1.39 is taken as 1.20.
    """
    fractions = [np.format_float_positional(value).partition(".")[2] for value in values]
    decimal_counts = np.array([len(fraction) for fraction in fractions])
    min_decimal_count = np.ceil(np.median(decimal_counts))
    return 0.5 * 10.0 ** -np.maximum(decimal_counts, min_decimal_count)


def _parse_draws(table: pd.DataFrame) -> pd.DataFrame:
    single_chain = pd.Series(1, table.index)
    chain_ids = table.get(".chain", table.get("chain", single_chain))
    names = [name for name in table if not METADATA_NAMES.fullmatch(name)]
    has_unequal_chains = chain_ids.value_counts().nunique() > 1
    is_numeric = all(table[name].dtype.kind in "if" for name in names)
    if len(table) < MIN_DRAW_COUNT or has_unequal_chains or not names or not is_numeric:
        raise StanirtError(
            "The reference is neither a summary, with columns such as variable, mean and sd, nor "
            f"a table of at least {MIN_DRAW_COUNT} numeric draws in chains of equal length. "
            f"Its columns are {format_list(table.columns)}."
        )
    chain_order = np.argsort(chain_ids.to_numpy(), kind="stable")
    draws = table[names].to_numpy(float)[chain_order].T
    summary = summarise_chains(draws, chain_ids.nunique())
    return pd.DataFrame(summary, names).assign(rounding_mean=0.0, rounding_sd=0.0)
