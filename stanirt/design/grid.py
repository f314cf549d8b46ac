"""The grid layout of a design: a dense table of cells by levels of the main group.

- A cell is a combination of the variables that vary within a level, such as an item and a node.
- A class is a set of cells in which each level has a single trait value.
- A segment is the cells of a class that share a discrimination, so a level adds the same value to
  the predictor in all of them.
"""

from dataclasses import dataclass
from itertools import compress

import numpy as np
from scipy import sparse

from stanirt.core.indexing import find_unique_rows, varies_within
from stanirt.design.design import Design
from stanirt.formula.terms import GroupSpec, Role, build_model_matrix, get_variable_keys
from stanirt.formula.variables import VariableMap, take_rows

# Evaluation costs, relative to one entry of the grid.
ROW_COST = 3.7  # of one row in the indexed layout
SEGMENT_COST = 0.5  # of the exponential that the cells of a segment share


@dataclass(frozen=True)
class Grid:
    """The data of a design in the grid layout. Cells are sorted by class, then by segment."""

    segment_offsets: np.ndarray  # each class's first segment, then the segment count
    cell_offsets: np.ndarray  # each segment's first cell, then the cell count
    loading: np.ndarray  # the main group's terms by classes
    # "base" is cells by locations, and "discrimination" is segments by locations.
    cell_matrices: dict[str, sparse.csr_array]
    # "trait_mean" and "sd_ratio" are (class, level) by locations.
    level_matrices: dict[str, sparse.csr_array]
    trials: np.ndarray  # cells by levels
    successes: np.ndarray


@dataclass(frozen=True)
class _Partition:
    """The division of a design's rows into cells, segments and classes."""

    cell_keys: list[str]  # the variables that vary within a level
    level_term_mask: list[bool]  # the terms that are evaluated per class and level, not per cell
    cell_indices: np.ndarray  # the cell of each row
    cell_rows: np.ndarray  # the first row of each cell
    segment_starts: np.ndarray  # the first cell of each segment
    class_starts: np.ndarray  # the first cell of each class


def find_grid(design: Design) -> Grid | None:
    """Return the grid layout of `design`, or None if it has none or the indexed one is cheaper."""
    group = design.main_group
    has_grid_kernel = any(kernel.layout == "grid" for kernel in design.family.joint_kernels)
    if group is None or not has_grid_kernel or design.offset:
        return None
    partition = _partition_rows(design, group)
    if partition is None or _estimate_grid_cost(design, partition) > ROW_COST * len(design.frame):
        return None
    return _build_grid(design, group, partition)


def _partition_rows(design: Design, group: GroupSpec) -> _Partition | None:
    """Return the partition, or None if the predictor does not separate into cells and levels."""
    variables = design.frame.variables
    level_indices = variables[group.variable_key].key
    cell_keys = [key for key in variables if varies_within(variables[key].key, level_indices).any()]
    level_keys = {key for key in variables if key not in cell_keys and np.ptp(variables[key].key)}
    if level_keys.intersection(get_variable_keys(group.terms)):
        return None

    level_term_mask = [
        term.role in ("trait_mean", "sd_ratio") or not level_keys.isdisjoint(term.variables)
        for term in design.terms
    ]
    level_terms = list(compress(design.terms, level_term_mask))
    has_level_specific_items = any(term.role in ("base", "discrimination") for term in level_terms)
    if design.has_trait_multipliers and has_level_specific_items:
        return None

    trait_keys = get_variable_keys([*group.terms, *level_terms])
    class_keys = [key for key in trait_keys if key in cell_keys]
    discrimination_terms = [term for term in design.terms if term.role == "discrimination"]
    discrimination_keys = get_variable_keys(discrimination_terms)
    segment_keys = class_keys + [key for key in discrimination_keys if key in cell_keys]

    # The leading sort keys make the cells of each class, and of each segment, contiguous.
    sort_keys = [variables[key].key for key in segment_keys + cell_keys]
    cell_rows, cell_indices = find_unique_rows(sort_keys, len(design.frame))

    def find_first_cells(keys: list[str]) -> np.ndarray:
        cell_values = [variables[key].key[cell_rows] for key in keys]
        return find_unique_rows(cell_values, len(cell_rows))[0]

    return _Partition(
        cell_keys=cell_keys,
        level_term_mask=level_term_mask,
        cell_indices=cell_indices,
        cell_rows=cell_rows,
        segment_starts=find_first_cells(segment_keys),
        class_starts=find_first_cells(class_keys),
    )


def _estimate_grid_cost(design: Design, partition: _Partition) -> float:
    class_cost = 1 + ROW_COST if any(partition.level_term_mask) else 1
    cost_per_level = (
        len(partition.cell_rows)
        + SEGMENT_COST * len(partition.segment_starts)
        + class_cost * len(partition.class_starts)
    )
    return design.main_shape[1] * cost_per_level


def _build_grid(design: Design, group: GroupSpec, partition: _Partition) -> Grid:
    frame = design.frame
    level_indices = frame.variables[group.variable_key].key
    level_count = design.main_shape[1]
    cell_count = len(partition.cell_rows)
    class_count = len(partition.class_starts)
    class_offsets = np.append(partition.class_starts, cell_count)
    cell_offsets = np.append(partition.segment_starts, cell_count)

    cell_matrices = _build_cell_matrices(design, partition)
    level_matrices = _build_level_matrices(design, partition, level_indices)
    if any(partition.level_term_mask) and not design.has_trait_multipliers:
        # The kernel exponentiates the cell and level components separately, and a covariate far
        # from 0 would overflow both. Move the first level's component to the cells.
        classes = np.arange(class_count)
        first_level = level_matrices["trait_mean"][classes * level_count]
        level_matrices["trait_mean"] -= first_level[np.repeat(classes, level_count)]
        cell_matrices["base"] += first_level[np.repeat(classes, np.diff(class_offsets))]

    trials = np.zeros((cell_count, level_count))
    successes = np.zeros((cell_count, level_count))
    trials[partition.cell_indices, level_indices] = frame.trials
    successes[partition.cell_indices, level_indices] = frame.outcome

    class_variables = take_rows(frame.variables, partition.cell_rows[partition.class_starts])
    class_matrix = build_model_matrix(group.terms, class_variables, class_count)
    return Grid(
        segment_offsets=np.searchsorted(cell_offsets, class_offsets),
        cell_offsets=cell_offsets,
        loading=class_matrix.toarray().T,
        cell_matrices=cell_matrices,
        level_matrices=level_matrices,
        trials=trials,
        successes=successes,
    )


def _build_cell_matrices(design: Design, partition: _Partition) -> dict[str, sparse.csr_array]:
    variables = take_rows(design.frame.variables, partition.cell_rows)

    def build_matrix(role: Role) -> sparse.csr_array:
        term_mask = _select_terms(design, partition, role, per_level=False)
        return design.build_partial_matrix(term_mask, variables, len(partition.cell_rows))

    return {
        "base": build_matrix("base"),
        "discrimination": build_matrix("discrimination")[partition.segment_starts],
    }


def _build_level_matrices(
    design: Design, partition: _Partition, level_indices: np.ndarray
) -> dict[str, sparse.csr_array]:
    level_count = design.main_shape[1]
    class_count = len(partition.class_starts)
    # A level without rows takes the covariates of row 0. It has no trials, so they have no effect.
    level_rows = np.zeros(level_count, dtype=int)
    level_rows[level_indices] = np.arange(len(design.frame))
    class_rows = partition.cell_rows[partition.class_starts]

    # Cross the classes with the levels, with the level varying fastest.
    repeated_class_rows = np.repeat(class_rows, level_count)
    tiled_level_rows = np.tile(level_rows, class_count)
    variables: VariableMap = {
        key: variable.take(repeated_class_rows if key in partition.cell_keys else tiled_level_rows)
        for key, variable in design.frame.variables.items()
    }

    def build_matrix(role: Role) -> sparse.csr_array:
        term_mask = _select_terms(design, partition, role, per_level=True)
        return design.build_partial_matrix(term_mask, variables, class_count * level_count)

    return {
        "trait_mean": build_matrix("trait_mean" if design.has_trait_multipliers else "base"),
        "sd_ratio": build_matrix("sd_ratio"),
    }


def _select_terms(
    design: Design, partition: _Partition, role: Role, *, per_level: bool
) -> list[bool]:
    """Return a mask of the terms with `role` that are evaluated per level, or else per cell."""
    return [
        term.role == role and is_level_term == per_level
        for term, is_level_term in zip(design.terms, partition.level_term_mask, strict=True)
    ]
