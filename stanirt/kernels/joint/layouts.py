"""The data of the two layouts in ``stan/joint/``, which arrange the rows for the likelihood."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from stanirt.core.indexing import find_unique_rows
from stanirt.design.design import Design
from stanirt.design.grid import Grid
from stanirt.design.summands import Summand, list_summands
from stanirt.formula.terms import ROLES, Role, get_variable_keys
from stanirt.formula.variables import take_rows
from stanirt.kernels.program import StanData
from stanirt.kernels.stan_data import build_sparse_data

type Component = Role | Literal["main"]
"""A design matrix of the indexed layout: that of a role, or that of the main group's effects."""

# With fewer levels, the grid is faster as one matrix operation than as a product over cells.
MIN_PRODUCT_LEVEL_COUNT = 50
# The indexed layout pads to a multiple of this, so that a likelihood can process rows in chunks.
ROW_MULTIPLE = 8
# A step that an item lacks has negligible odds. A lower logit would trigger the overflow guard.
ABSENT_STEP_LOGIT = -25

# Each row index of the indexed layout, and the design matrices whose distinct rows it refers to.
ADDITIVE_COMPONENTS: dict[str, tuple[Component, ...]] = {"cell": ("base",), "trait": ("main",)}
MULTIPLICATIVE_COMPONENTS: dict[str, tuple[Component, ...]] = {
    "cell": ("base",),
    "trait": ("main", "trait_mean", "sd_ratio"),
    "discrimination": ("discrimination",),
}


def build_grid_data(design: Design, grid: Grid) -> StanData:
    """Return the data of ``stan/joint/grid_data.stan``."""
    cell_count, level_count = grid.trials.shape
    segment_starts = grid.cell_offsets[:-1]
    is_binary = grid.trials.max() <= 1
    is_product_faster = design.has_trait_multipliers or level_count >= MIN_PRODUCT_LEVEL_COUNT
    data: StanData = {
        "cell_count": cell_count,
        "segment_count": len(segment_starts),
        "class_count": len(grid.segment_offsets) - 1,
        "cell_offset": grid.cell_offsets,
        "segment_offset": grid.segment_offsets,
        "loading": grid.loading,
        "trials": grid.trials.ravel().astype(int),
        "cell_successes": grid.successes.sum(axis=1),
        "level_successes": np.add.reduceat(grid.successes, segment_starts).astype(int),
        "use_product": int(is_binary and is_product_faster),
    }
    matrices = grid.cell_matrices | grid.level_matrices
    roles: Sequence[Role] = ROLES if design.has_trait_multipliers else ("base", "trait_mean")
    for role in roles:
        data |= build_sparse_data(role, matrices[role])
    return data


def build_indexed_data(design: Design) -> StanData:
    """Return the data of ``stan/joint/indexed_data.stan``.

    A padding row has one trial, an outcome of 0 and empty design rows. Its linear predictor is
    therefore 0, and it adds a constant to the log density of any family without further parameters.
    """
    frame = design.frame
    has_coupled_rows = design.family.has_coupled_rows
    step_count = len(frame) // (frame.observation[-1] + 1) if has_coupled_rows else 1
    (summand,) = list_summands(design, frame.variables, len(frame))
    outcome = _pad_rows(frame.outcome, step_count, fill_value=0)

    data: StanData = {"row_count": len(outcome)}
    if has_coupled_rows:
        data["step_count"] = step_count
    else:
        data["trials"] = _pad_rows(frame.trials, step_count, fill_value=1)
        data["has_unit_trials"] = int((frame.trials == 1).all())

    if design.has_trait_multipliers:
        data["outcome"] = outcome
        components_by_index = MULTIPLICATIVE_COMPONENTS
    else:
        components_by_index = ADDITIVE_COMPONENTS

    for index_name, components in components_by_index.items():
        distinct, inverse_indices = find_distinct_rows(summand, components)
        # Padding rows refer to an empty row that is appended to each matrix.
        padding_index = len(distinct.weights)
        if has_coupled_rows and "main" in components:
            # The step that an item lacks must keep its logit.
            inverse_indices = np.where(frame.trials > 0, inverse_indices, padding_index)
        row_indices = _pad_rows(inverse_indices, step_count, fill_value=padding_index)
        distinct_count = padding_index + 1
        data[f"{index_name}_count"] = distinct_count
        data[f"{index_name}_of_row"] = row_indices + 1
        for component in components:
            matrix = (
                distinct.main_matrix if component == "main" else distinct.build_matrix(component)
            )
            matrix.resize(distinct_count, matrix.shape[1])
            data |= build_sparse_data(component, matrix)
        if "base" in components:
            offsets = np.append(build_base_offsets(design, inverse_indices), 0)
            data |= {"has_offset": int(offsets.any()), "base_offset": offsets}
        if not design.has_trait_multipliers:
            data[f"{index_name}_outcome_sum"] = np.bincount(row_indices, outcome, distinct_count)
    return data


def _pad_rows(values: np.ndarray, step_count: int, fill_value: int) -> np.ndarray:
    """Pad the observations to a multiple of `ROW_MULTIPLE`, and order the rows by step."""
    by_observation = values.astype(int).reshape(-1, step_count)
    padding_count = -len(by_observation) % ROW_MULTIPLE
    padding = np.full((padding_count, step_count), fill_value)
    return np.vstack([by_observation, padding]).T.ravel()


def build_base_offsets(design: Design, cells: np.ndarray) -> np.ndarray:
    """Return the constant part of each cell's predictor, given the cell of each row."""
    row_offsets = design.frame.get_offset(design.offset)
    if design.family.is_ordinal:
        row_offsets = np.where(design.frame.trials > 0, row_offsets, ABSENT_STEP_LOGIT)
    offsets = np.zeros(cells.max() + 1)
    offsets[cells] = row_offsets
    return offsets


def find_distinct_rows(
    summand: Summand, components: Sequence[Component]
) -> tuple[Summand, np.ndarray]:
    """Return the summand at the distinct rows of `components`, and each row's index in those."""
    design = summand.design
    terms = [
        term for term in design.terms if term.role in components and term.role in summand.roles
    ]
    if design.main_group and "main" in components:
        terms = [*design.main_group.expand_terms(summand.variables), *terms]
    keys = get_variable_keys(terms)
    if design.offset and "base" in components:
        keys.append(design.offset)
    key_values = [summand.variables[key].key for key in keys]
    if "loading" in components:
        key_values.append(summand.weights)
    rows, inverse_indices = find_unique_rows(key_values, len(summand.weights))
    variables = take_rows(summand.variables, rows)
    return replace(summand, variables=variables, weights=summand.weights[rows]), inverse_indices
