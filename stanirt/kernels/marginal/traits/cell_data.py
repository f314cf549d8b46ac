"""The data of the grid programs that depends neither on the grid nor on the blocks."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from stanirt.families.multi_path import MultiPath
from stanirt.formula.terms import ROLES, Role
from stanirt.kernels.joint.layouts import ABSENT_STEP_LOGIT
from stanirt.kernels.marginal.traits.table import TableLayout
from stanirt.kernels.paths import PathTable, tabulate_paths
from stanirt.kernels.program import StanData
from stanirt.kernels.stan_data import build_sparse_data

SLOPE_ROLES: tuple[Role, ...] = ("trait_mean", "sd_ratio", "discrimination", "loading")


def build_cell_data(layout: TableLayout) -> StanData:
    """Return the data of the traits, cells, slopes and covariates."""
    factorisation = layout.factorisation
    predictor = layout.predictor
    normalisers = layout.normalisers
    step_count, normaliser_count = normalisers.cells.shape
    cells = normalisers.cells.ravel()
    # A cell can occur in several normalisers. Its first position holds its successes.
    _, cell_positions = np.unique(cells, return_index=True)
    cell_successes = np.zeros(len(cells))
    cell_successes[cell_positions] = factorisation.type_counts.sum(axis=0) @ normalisers.successes
    trait_positions = np.argsort(layout.trait_order)
    covariate_count = layout.covariates.shape[1]
    linear_traits = np.append(
        trait_positions[layout.slopes.traits],
        np.repeat(np.arange(factorisation.trait_count), covariate_count),
    )
    data: StanData = {
        "trait_count": factorisation.trait_count,
        "trait_order": layout.trait_order + 1,
        "step_count": step_count,
        "normaliser_count": normaliser_count,
        "cell_successes": cell_successes,
        "total_count": layout.total_count,
        "total_map": 1 * (layout.normaliser_totals == np.arange(layout.total_count)[:, None]),
        "covariate_count": covariate_count,
        "covariate_products": (layout.covariates.T @ layout.covariates).toarray(),
        "slope_count": len(layout.slopes.cells),
        "linear_count": len(linear_traits),
        "linear_trait": linear_traits + 1,
    }
    for name, matrices in ("shift", predictor.shifts), ("shift_ratio", predictor.shift_ratios):
        by_position = [matrices[trait] for trait in layout.trait_order]
        data |= build_sparse_data(name, sparse.vstack(by_position, format="csr"))
    if factorisation.is_general:
        return data | _build_general_data(layout, cell_positions)
    data["cell_trait"] = trait_positions[factorisation.summand_traits[0, cells]] + 1
    data["slope_cell"] = cell_positions[layout.slopes.cells] + 1
    for role in ROLES:
        data |= build_sparse_data(role, predictor.summand_matrices[0][role][cells])
    return data


def _build_general_data(layout: TableLayout, cell_positions: np.ndarray) -> StanData:
    """Return the data that only ``stan/marginal/general_cells.stan`` declares."""
    factorisation = layout.factorisation
    matrices = layout.predictor.summand_matrices
    normalisers = layout.normalisers
    slopes = layout.slopes
    cells = normalisers.cells.ravel()
    is_absent = factorisation.frame.trials[factorisation.cell_rows[cells]] == 0
    data: StanData = {
        "slot_count": len(layout.slots),
        "trait_slot": np.repeat(range(len(layout.slots)), list(map(len, layout.slots))) + 1,
        "base_offset": np.where(is_absent, ABSENT_STEP_LOGIT, factorisation.cell_offsets[cells]),
        "slope_is_fixed": np.array([1 - ("loading" in matrices[k]) for k in slopes.summands]),
        "summand_count": len(matrices),
        "cell_slope": slopes.indices[:, cells] + 1,
        "cell_weight": factorisation.summand_weights[:, cells],
        "odds_count": len(normalisers.odds_types),
        "odds_type": normalisers.odds_types + 1,
        "odds_normaliser": normalisers.trials[normalisers.odds_types].indices + 1,
        "reference_type": normalisers.reference_types + 1,
    }
    data |= build_sparse_data("base", matrices[0]["base"][cells])
    for role in SLOPE_ROLES:
        matrix = layout.predictor.select_rows(role, slopes.summands, slopes.cells)
        data |= build_sparse_data(role, matrix)
    if not isinstance(factorisation.family, MultiPath):
        return data | PathTable.empty().build_data()

    # Every type is a mixture, and its factors refer to the cells instead of its own rows.
    paths = factorisation.family.get_response_paths(factorisation.type_frame)
    table = tabulate_paths(paths, np.ones(len(paths), dtype=bool))
    positions = cell_positions[factorisation.type_cells[table.rows]]
    new_indices = np.concatenate([positions, len(cells) + positions, 2 * len(cells) + np.arange(2)])
    return data | replace(table, rows=cells, factors=new_indices[table.factors]).build_data()
