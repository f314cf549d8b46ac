"""The data of ``stan/joint/general_data.stan``: several traits in a row, and several paths."""

import numpy as np
from scipy import sparse

from stanirt.design.design import Design
from stanirt.design.summands import Summand, list_summands
from stanirt.families.multi_path import MultiPath
from stanirt.formula.terms import Role
from stanirt.kernels.joint.layouts import Component, build_base_offsets, find_distinct_rows
from stanirt.kernels.paths import PathTable, separate_paths
from stanirt.kernels.program import StanData
from stanirt.kernels.stan_data import build_sparse_data

TRAIT_COMPONENTS: tuple[Component, ...] = ("main", "trait_mean", "sd_ratio")
SLOPE_COMPONENTS: tuple[Role, ...] = ("discrimination", "loading")


def build_general_data(design: Design) -> StanData:
    """Return the data of the rows, their summands and the paths."""
    frame = design.frame
    summands = list_summands(design, frame.variables, len(frame))
    rows, outcome, step_count, paths = _order_rows(design, summands)
    data: StanData = {"row_count": len(outcome), "step_count": step_count, "outcome": outcome}
    data |= paths.build_data()

    distinct_cells, cells = find_distinct_rows(summands[0], ("base",))
    data["cell_count"] = len(distinct_cells.weights)
    data["cell_of_row"] = cells[rows] + 1
    data["base_offset"] = build_base_offsets(design, cells)
    data |= build_sparse_data("base", distinct_cells.build_matrix("base"))

    traits = [find_distinct_rows(summand, TRAIT_COMPONENTS) for summand in summands]
    data |= _build_index_data("trait", traits, rows, TRAIT_COMPONENTS)
    slopes = [find_distinct_rows(summand, SLOPE_COMPONENTS) for summand in summands]
    data |= _build_index_data("slope", slopes, rows, SLOPE_COMPONENTS)
    data["slope_weight"] = np.concatenate([distinct.weights for distinct, _ in slopes])
    data["slope_is_fixed"] = np.concatenate(
        [
            np.full(len(distinct.weights), 1 - ("loading" in distinct.roles))
            for distinct, _ in slopes
        ]
    )
    # The step that an item lacks must keep its logit, so it gets the trait that is always 0.
    np.asarray(data["trait_of_row"])[:, frame.trials[rows] == 0] = data["trait_count"]

    # A summand without rows is 0 in the last one too.
    positions = [np.flatnonzero(_find_loaded_rows(summand)[rows]) for summand in summands]
    ends = np.array([used[[0, -1]] if len(used) else [len(rows) - 1] * 2 for used in positions])
    data["summand_count"] = len(summands)
    data["summand_start"], data["summand_end"] = ends.T + 1
    return data


def _find_loaded_rows(summand: Summand) -> np.ndarray:
    """Return a mask of the rows in which the summand has a trait."""
    return (summand.weights != 0) & (np.diff(summand.main_matrix.indptr) > 0)


def _order_rows(
    design: Design, summands: list[Summand]
) -> tuple[np.ndarray, np.ndarray, int, PathTable]:
    """Return the frame's row at each position, the first rows' outcomes and steps, and the paths.

    The rows of the responses with several paths come last.
    """
    frame = design.frame
    family = design.family
    if family.is_ordinal:
        by_step = np.arange(len(frame)).reshape(frame.observation[-1] + 1, -1).T
        rows = by_step.ravel()
        return rows, frame.outcome[rows].astype(int), len(by_step), PathTable.empty()
    outcomes, paths = frame.outcome, PathTable.empty()
    if isinstance(family, MultiPath):
        outcomes, paths = separate_paths(family.get_response_paths(frame))
    # Each summand is evaluated from its first row to its last, so those should be adjacent.
    rows = np.flatnonzero(np.isfinite(outcomes))
    rows = rows[np.lexsort([_find_loaded_rows(summand)[rows] for summand in summands])]
    return np.append(rows, paths.rows), outcomes[rows].astype(int), 1, paths


def _build_index_data(
    name: str,
    distinct_rows: list[tuple[Summand, np.ndarray]],
    rows: np.ndarray,
    components: tuple[Component, ...],
) -> StanData:
    """Return the matrices of all summands' distinct rows, and the index of each row's among them.

    The traits end with an empty row.
    """
    offsets = np.cumsum([0, *(len(distinct.weights) for distinct, _ in distinct_rows)])
    count = offsets[-1] + (name == "trait")
    indices = np.array([inverse[rows] for _, inverse in distinct_rows]) + offsets[:-1, None]
    data: StanData = {f"{name}_count": count, f"{name}_of_row": indices + 1}
    for component in components:
        blocks = [
            distinct.main_matrix if component == "main" else distinct.build_matrix(component)
            for distinct, _ in distinct_rows
        ]
        matrix = sparse.vstack(blocks, format="csr")
        matrix.resize(count, matrix.shape[1])
        data |= build_sparse_data(component, matrix)
    return data
