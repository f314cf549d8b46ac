"""Labels of the observations, and the units into which cross-validation divides them."""

import numpy as np
import pandas as pd

from stanirt.core.errors import StanirtError
from stanirt.core.indexing import varies_within
from stanirt.core.labels import to_label_array
from stanirt.core.validation import validate_choice
from stanirt.data.regression_data import RegressionData
from stanirt.formula.terms import GroupSpec
from stanirt.formula.variables import Factor, get_factor
from stanirt.spec.model_spec import ModelSpec


def get_observations(spec: ModelSpec) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return the label columns that identify each observation, and its original value."""
    data = spec.data
    if isinstance(data, RegressionData):
        label_name = "student" if data.pooling else "row"
        return {label_name: data.row_labels}, spec.frame.outcome
    responses = data.responses
    categories = data.instrument.decode_categories(responses.item.codes, responses.category)
    return data.get_response_labels(), categories.labels


def sort_observations(spec: ModelSpec) -> np.ndarray:
    """Return the indices that sort the observations by label, and equal labels by response."""
    labels, responses = get_observations(spec)
    keys = [_rank_labels(column) for column in labels.values()]
    if isinstance(spec.data, RegressionData):
        keys += [responses, spec.frame.trials]
    return np.lexsort(keys[::-1])  # np.lexsort treats its last key as the primary one.


def _rank_labels(labels: np.ndarray) -> np.ndarray:
    """Return sort keys. Text is ordered by length first, so that "Q2" precedes "Q10"."""
    if labels.dtype != object:
        return labels
    codes, unique_labels = pd.factorize(labels, sort=True)
    lengths = np.fromiter(map(len, unique_labels), np.int64)
    return lengths[codes] * len(unique_labels) + codes


def build_label_index(labels: dict[str, np.ndarray]) -> pd.Index:
    """Return an index of the label columns, which is a MultiIndex if there are several."""
    if len(labels) == 1:
        ((name, column),) = labels.items()
        return pd.Index(column, name=name)
    return pd.MultiIndex.from_arrays(list(labels.values()), names=list(labels))


def find_unit_group(spec: ModelSpec, unit: str) -> GroupSpec | None:
    """Validate `unit`, and return the group whose effects it marginalises, if any."""
    groups = _get_groups_by_unit(spec)
    if spec.is_multi_path and unit == "node":
        raise StanirtError(
            'unit="node" requires observed decisions, but several paths of this model\'s tree lead '
            'to one category. Use unit="response" or "person".'
        )
    observation_units = ["response", "node"] if spec.is_tree else ["response"]
    validate_choice("unit", unit, dict.fromkeys([*observation_units, *groups]))
    if unit not in observation_units:
        group = groups[unit]
        validate_unit_levels(spec, unit, spec.frame.variables[group.variable_key].key, group)
        return group
    if isinstance(spec.data, RegressionData):
        # An observation-level effect cannot be conditioned on while its observation is held out.
        for group in groups.values():
            if len(spec.get_levels(group)) == len(spec.frame):
                return group
    return None


def has_unit_group(spec: ModelSpec, unit: str) -> bool:
    """Return whether `unit` names one of the model's grouping factors."""
    return unit not in ("response", "node") and unit in list(_get_groups_by_unit(spec))


def get_observation_levels(spec: ModelSpec, group: GroupSpec) -> Factor:
    """Return each observation's level of `group`."""
    _, first_rows = np.unique(spec.frame.observation, return_index=True)
    return get_factor(spec.frame.variables, group.variable_key).take(first_rows)


def build_unit_index(spec: ModelSpec, unit: str) -> pd.Index:
    """Return the labels of the cross-validation units, in the order of their log likelihoods."""
    labels, _ = get_observations(spec)
    group = find_unit_group(spec, unit)
    frame = spec.frame
    if unit == "node":
        row_labels = {name: column[frame.observation] for name, column in labels.items()}
        row_labels["node"] = get_factor(frame.variables, "node").labels
        return build_label_index(row_labels)
    if group is None or unit == "response":
        return build_label_index(labels)
    observed_codes = np.unique(frame.variables[group.variable_key].key)
    level_labels = to_label_array(spec.get_levels(group))
    return pd.Index(level_labels[observed_codes], name=unit)


def _get_groups_by_unit(spec: ModelSpec) -> dict[str, GroupSpec]:
    """Return the groups by name, and by the alias ``"person"`` or ``"group"`` if one applies."""
    groups = {group.name: group for group in spec.groups}
    if spec.person_group:
        return {"person": spec.person_group} | groups
    if len(groups) == 1 and isinstance(spec.data, RegressionData):
        return {"group": spec.groups[0]} | groups
    return groups


def validate_unit_levels(
    spec: ModelSpec, unit: str, level_codes: np.ndarray, group: GroupSpec | None = None
) -> None:
    """Reject levels that split a response, or that contain the levels of a group but `group`.

    `level_codes` has one element per row.
    """
    frame = spec.frame
    if varies_within(level_codes, frame.observation).any():
        raise StanirtError(
            f'unit="{unit}" is invalid, because one response belongs to several levels of {unit}. '
            'Use unit="response".'
        )
    for other_group in spec.groups:
        if other_group is group:
            continue
        other_codes = frame.variables[other_group.variable_key].key
        is_nested = not varies_within(level_codes, other_codes).any()
        if is_nested:
            raise StanirtError(
                f'unit="{unit}" also holds out the nested levels of {other_group.name}, but only '
                f'the effects of {unit} can be marginalised. Use unit="{other_group.name}" or '
                '"response".'
            )
