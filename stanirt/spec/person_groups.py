"""The relation of an item model's grouping factors to its persons and their traits."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from stanirt.core.indexing import varies_within
from stanirt.data.response_data import ResponseData
from stanirt.formula.model_frame import ModelFrame, build_merged_matrix
from stanirt.formula.parser import extract_column_names
from stanirt.formula.terms import GroupSpec, Term, TraitLoadings
from stanirt.formula.variables import get_factor

RELATIVE_TOLERANCE = 1e-8  # of a least-squares residual or weight that counts as 0


def get_person_columns(response_data: ResponseData) -> set[str]:
    """Return the names by which a formula can refer to the person."""
    return {"person", str(response_data.instrument.layout.person)}


def find_person_group(groups: Sequence[GroupSpec], response_data: ResponseData) -> GroupSpec | None:
    """Return the group whose levels are the persons, such as ``person`` or ``school:person``."""
    names = get_person_columns(response_data)
    return next(
        (group for group in groups if group.name in names or group.identifies_persons), None
    )


def assign_trait_roles(
    groups: Sequence[GroupSpec],
    presented_data: ResponseData,
    build_complete_frame: Callable[[], ModelFrame],
) -> list[GroupSpec]:
    """Mark the person group, and the terms of other groups that are part of a person's trait.

    Those belong to a group in which each person has one level, such as a school.
    `build_complete_frame` returns every row that `presented_data` could have produced.
    """
    instrument = presented_data.instrument
    group_columns = [name for group in groups for name in extract_column_names(group.variable_key)]
    if set(instrument.covariates).isdisjoint(group_columns):
        return list(groups)

    frame = build_complete_frame()
    persons = presented_data.responses.person.codes[frame.observation]
    person_keys = {
        key
        for key, variable in frame.variables.items()
        if not any(name in instrument.cells for name in extract_column_names(key))
        and not varies_within(variable.key, persons).any()
    }
    groups = _mark_person_group(groups, presented_data, person_keys)
    person_group = find_person_group(groups, presented_data)
    if person_group is None:
        return groups
    if instrument.options.has_cross_loadings and "trait" in frame.variables:
        # Any row can measure any trait, so only a term in `trait` or none is a shift in the traits.
        traits = get_factor(frame.variables, "trait")
        trait_codes, rows = np.divmod(np.arange(len(traits.levels) * len(frame)), len(frame))
        frame = frame.take(rows)
        frame.variables["trait"] = replace(traits, codes=trait_codes)
    return [
        _add_trait_loadings(group, person_group, frame, person_keys)
        if group is not person_group and group.variable_key in person_keys
        else group
        for group in groups
    ]


def _mark_person_group(
    groups: Sequence[GroupSpec], presented_data: ResponseData, person_keys: set[str]
) -> list[GroupSpec]:
    """Mark the first interaction with one level per person, if there is no plain person group."""
    marked_groups = list(groups)
    if find_person_group(groups, presented_data):
        return marked_groups
    person_columns = get_person_columns(presented_data)
    for index, group in enumerate(groups):
        key = group.variable_key
        if key in person_keys and person_columns.intersection(extract_column_names(key)):
            marked_groups[index] = replace(group, identifies_persons=True)
            break
    return marked_groups


def _add_trait_loadings(
    group: GroupSpec, person_group: GroupSpec, frame: ModelFrame, person_keys: set[str]
) -> GroupSpec:
    """Give the role ``trait_mean`` to each term that is equivalent to a shift in the traits.

    Any other term, such as ``(0 + item | school)``, acts on the items instead.
    """
    terms = []
    weight_blocks = []
    for term in group.terms:
        within_term = term.select_variables(set(term.variables) - person_keys, frame.variables)
        weights = _compute_trait_weights(within_term, person_group, frame)
        terms.append(replace(term, role="trait_mean") if weights.any() else term)
        weight_blocks.append(weights)
    if all(term.role == "base" for term in terms):
        return group
    covariate_terms = tuple(term.select_variables(person_keys, frame.variables) for term in terms)
    loadings = TraitLoadings(np.hstack(weight_blocks), covariate_terms)
    return replace(group, terms=tuple(terms), trait_loadings=loadings)


def _compute_trait_weights(term: Term, person_group: GroupSpec, frame: ModelFrame) -> np.ndarray:
    """Express the columns of `term` in those of the traits, or return zeros if that is impossible.

    The result is traits by columns.
    """
    matrix, _ = build_merged_matrix([*person_group.terms, term], frame)
    loadings, targets = np.hsplit(matrix.toarray(), [len(person_group.columns)])
    weights = np.linalg.lstsq(loadings, targets)[0]
    residuals = targets - loadings @ weights
    if np.abs(residuals).max() > RELATIVE_TOLERANCE * np.abs(targets).max():
        return np.zeros_like(weights)
    weights[np.abs(weights) < RELATIVE_TOLERANCE * np.abs(weights).max(axis=0)] = 0
    # If the traits are collinear, as in a bifactor model, a column belongs to the one it equals.
    for column, target in enumerate(targets.T):
        is_equal = (loadings == target[:, None]).all(axis=0)
        if is_equal.any():
            weights[:, column] = np.arange(len(weights)) == is_equal.argmax()
    return weights
