"""Matching of the observations of several models, whose data may be in different orders."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_value
from stanirt.core.indexing import find_unique_rows
from stanirt.data.regression_data import RegressionData
from stanirt.formula.variables import Factor
from stanirt.posterior.observations import (
    find_unit_group,
    get_observation_levels,
    get_observations,
    has_unit_group,
)
from stanirt.spec.model_spec import ModelSpec


def align_observations(specs: Mapping[str, ModelSpec], unit: str) -> dict[str, np.ndarray | slice]:
    """Return for each model the indices that put its observations in one model's order.

    That is the first model with the grouping factor `unit`, or else the first model. With
    ``unit="node"`` they are indices of rows. Different data raises a `StanirtError`.
    """
    if unit == "node":
        for spec in specs.values():
            find_unit_group(spec, unit)  # This rejects a model that has no nodes.
        _validate_equal_trees(specs)
    reference_name = _find_reference_name(specs, unit)
    reference_spec = specs[reference_name]
    indices_by_name: dict[str, np.ndarray | slice] = {reference_name: slice(None)}
    for name, spec in specs.items():
        if name == reference_name:
            continue
        is_pooled = has_unit_group(reference_spec, unit) and not has_unit_group(spec, unit)
        indices = _align_pair((reference_spec, spec), "response" if is_pooled else unit)
        if indices is None:
            raise StanirtError(
                f"{format_value(name)} and {format_value(reference_name)} were not fitted to the "
                "same observations, so they cannot be compared. Fit them to data with the same "
                "labels and responses, in any order."
            )
        indices_by_name[name] = indices
    return indices_by_name


def assign_unit_levels(
    specs: Mapping[str, ModelSpec], unit: str, indices_by_name: Mapping[str, np.ndarray | slice]
) -> dict[str, Factor]:
    """Return each observation's level of `unit`, for the models without that grouping factor.

    The levels are those of another model, and `indices_by_name` is from `align_observations`.
    """
    reference_spec = specs[_find_reference_name(specs, unit)]
    group = find_unit_group(reference_spec, unit)
    if group is None or unit == "response":
        return {}
    levels = get_observation_levels(reference_spec, group)
    return {
        name: levels.take(np.argsort(np.asarray(indices_by_name[name])))
        for name, spec in specs.items()
        if not has_unit_group(spec, unit)
    }


def _find_reference_name(specs: Mapping[str, ModelSpec], unit: str) -> str:
    names_with_group = [name for name, spec in specs.items() if has_unit_group(spec, unit)]
    return (names_with_group or list(specs))[0]


def _validate_equal_trees(specs: Mapping[str, ModelSpec]) -> None:
    (reference_name, reference_spec), *other_specs = specs.items()
    reference_codings = _get_item_codings(reference_spec)
    for name, spec in other_specs:
        if _get_item_codings(spec) != reference_codings:
            raise StanirtError(
                f"{format_value(name)} and {format_value(reference_name)} have different trees or "
                'items, so unit="node" would compare different observations. Use '
                'unit="response", the default.'
            )


def _get_item_codings(spec: ModelSpec) -> dict[str, tuple[object, ...]]:
    """Return each item's tree mapping and whether the item is reversed."""
    instrument = spec.response_data.instrument
    # NaN is not equal to itself, so it is replaced by a value that no decision has.
    mappings = [np.nan_to_num(tree.mapping, nan=2).tolist() for tree in instrument.trees]
    items = zip(
        instrument.items, instrument.item_tree_indices, instrument.reversed_items, strict=True
    )
    return {
        str(item): (mappings[tree_index], is_reversed) for item, tree_index, is_reversed in items
    }


def _align_pair(specs: tuple[ModelSpec, ModelSpec], unit: str) -> np.ndarray | None:
    """Return the second model's index of each observation of the first, or None if they differ."""
    first, second = specs
    if first.family.is_normal != second.family.is_normal:
        return None  # A density and a probability are not comparable.
    indices = _match_rows(*(_build_key_table(spec, unit) for spec in specs))
    are_regressions = all(
        isinstance(spec.data, RegressionData) and not spec.pooling for spec in specs
    )
    if indices is None and are_regressions:
        # Rows that were shuffled and reindexed can still be identified by their covariates.
        shared_keys = [key for key in first.frame.variables if key in second.frame.variables]
        indices = _match_rows(*(_build_key_table(spec, unit, shared_keys) for spec in specs))
    return indices


def _build_key_table(
    spec: ModelSpec, unit: str, variable_keys: Sequence[str] | None = None
) -> pd.DataFrame:
    """Return the columns that identify each observation, or each row if `unit` is ``"node"``.

    The variables in `variable_keys`, if given, replace the observations' labels.
    """
    frame = spec.frame
    labels, responses = get_observations(spec)
    table = pd.DataFrame(labels if variable_keys is None else {}, index=range(len(responses)))
    table["response"] = responses
    if isinstance(spec.data, RegressionData):
        table["trials"] = frame.trials
        for key in variable_keys or ():
            variable = frame.variables[key]
            values = variable.labels if isinstance(variable, Factor) else variable.key
            table[f"variable {key}"] = values

    if unit == "node":
        # Rows are identified by their index within the response, so node names may differ.
        first_rows = np.searchsorted(frame.observation, frame.observation)
        depths = np.arange(len(frame)) - first_rows
        table = table.iloc[frame.observation].assign(depth=depths, decision=frame.outcome)
    elif unit != "response" and (group := find_unit_group(spec, unit)):
        table["level"] = get_observation_levels(spec, group).labels
    return table.reset_index(drop=True)


def _match_rows(first: pd.DataFrame, second: pd.DataFrame) -> np.ndarray | None:
    """Return the permutation of the rows of `second` that gives `first`, if there is one."""
    if first.shape != second.shape or list(first) != list(second):
        return None
    column_codes = []
    for name in first:
        columns = [first[name], second[name]]
        if first[name].dtype.kind != second[name].dtype.kind:
            columns = [column.astype(str) for column in columns]
        codes, _ = pd.factorize(pd.concat(columns))
        column_codes.append(codes)
    _, row_codes = find_unique_rows(column_codes, 2 * len(first))
    first_codes, second_codes = row_codes.reshape(2, -1)
    first_order = np.argsort(first_codes, kind="stable")
    second_order = np.argsort(second_codes, kind="stable")
    if not np.array_equal(first_codes[first_order], second_codes[second_order]):
        return None
    return second_order[np.argsort(first_order)]
