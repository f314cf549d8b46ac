"""The factorisation of each person's likelihood into one factor per component.

- A stratum is a set of persons who share item parameters and trait SDs, such as a subpopulation.
- A cell is a stratum and a combination of the variables that vary within a person, such as an item
  and a node.
- A component is a set of traits that a cell, or a response with coupled rows, measures together.
  It is a single trait unless the model has cross-loadings or several paths to a category.
- A response type is a sequence of cells and outcomes, such as one category of one item.

Within a stratum, the persons' covariates only shift the means of their traits.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from stanirt.core.errors import StanirtError
from stanirt.core.indexing import find_unique_rows, varies_within
from stanirt.data.response_data import ResponseData
from stanirt.families.base import Family
from stanirt.formula.model_frame import ModelFrame
from stanirt.formula.terms import Term, build_model_matrix, get_variable_keys
from stanirt.formula.variables import VariableMap, get_factor, take_rows
from stanirt.spec.cross_loading import CELL_KEYS
from stanirt.spec.model_spec import ModelSpec

MAX_TRAIT_COUNT = 3
# The limits of the general program, in the traits of a component and in components.
MAX_COMPONENT_SIZE = 2
MAX_GENERAL_COMPONENT_COUNT = 2
MAX_STRATUM_COUNT = 50
MAX_CELL_COUNT = 5_000


class FactorisationError(StanirtError):
    """The model's traits cannot be integrated out on a grid. The message is the reason."""


@dataclass(frozen=True, eq=False)
class Factorisation:
    """The cells, strata and response types of an item model. Rows are those of `frame`."""

    family: Family
    frame: ModelFrame
    person_keys: frozenset[str]  # the variables that are constant within each person
    has_shifts: bool  # whether the means of the traits can differ within a stratum
    person_rows: np.ndarray  # a row of each person, or 0 for a person without responses
    person_strata: np.ndarray
    stratum_persons: np.ndarray  # the reference person of each stratum
    cell_rows: np.ndarray  # a row of each cell
    cell_strata: np.ndarray
    cell_offsets: np.ndarray  # of the formula's offset() terms
    # The trait and the fixed weight of each summand of the predictor, as summands by cells.
    summand_traits: np.ndarray
    summand_weights: np.ndarray
    components: tuple[tuple[int, ...], ...]
    cell_components: np.ndarray
    is_general: bool  # whether the model needs the general program
    response_persons: np.ndarray
    response_types: np.ndarray
    type_frame: ModelFrame  # the rows of one response per type, without variables
    type_cells: np.ndarray  # the cell of each row of `type_frame`

    @property
    def person_count(self) -> int:
        return len(self.person_rows)

    @property
    def trait_count(self) -> int:
        return sum(map(len, self.components))

    @property
    def type_count(self) -> int:
        return int(self.type_frame.observation[-1]) + 1

    @cached_property
    def type_counts(self) -> sparse.csr_array:
        """The number of responses, as persons by types."""
        indices = (self.response_persons, self.response_types)
        shape = (self.person_count, self.type_count)
        return sparse.csr_array((np.ones(len(self.response_types)), indices), shape)

    @cached_property
    def trait_cells(self) -> np.ndarray:
        """For each trait, a cell whose own trait it is, or any cell if it has none."""
        is_own = self.summand_traits[0] == np.arange(self.trait_count)[:, None]
        return (is_own & (self.summand_weights[0] != 0)).argmax(axis=1)

    def cross_variables(self, cells: np.ndarray, persons: np.ndarray) -> VariableMap:
        """Return the variables of rows in which each of `persons` meets the cell beside it."""
        cell_rows = self.cell_rows[cells]
        person_rows = self.person_rows[persons]
        return {
            key: variable.take(person_rows if key in self.person_keys else cell_rows)
            for key, variable in self.frame.variables.items()
        }

    def build_cell_variables(self) -> VariableMap:
        """Return the variables of each cell, for the reference person of its stratum."""
        cells = np.arange(len(self.cell_rows))
        return self.cross_variables(cells, self.stratum_persons[self.cell_strata])

    def build_trait_variables(self, persons: np.ndarray) -> VariableMap:
        """Return the variables of `persons` at one cell of each trait, with persons fastest."""
        cells = np.repeat(self.trait_cells, len(persons))
        variables = self.cross_variables(cells, np.tile(persons, self.trait_count))
        if len(self.summand_traits) > 1:
            traits = np.repeat(np.arange(self.trait_count), len(persons))
            variables["trait"] = replace(get_factor(variables, "trait"), codes=traits)
        return variables


def factorise_model(spec: ModelSpec) -> Factorisation:
    """Return the factorisation, or raise `FactorisationError` if the model has none."""
    group = spec.person_group
    if group is None or not isinstance(spec.data, ResponseData):
        raise FactorisationError("it is not an IRTree or Ordinal model with a person term")
    if len(group.columns) > MAX_TRAIT_COUNT:
        raise FactorisationError(
            f"it has {len(group.columns)} traits, and the limit is {MAX_TRAIT_COUNT}"
        )
    frame = spec.frame
    variables = frame.variables
    row_persons = variables[group.variable_key].key
    terms = [*spec.population]
    for other_group in spec.groups:
        if other_group is not group:
            terms += other_group.expand_terms(variables)
    offset_keys = [spec.offset] if spec.offset else []
    is_general = spec.is_general or bool(offset_keys) or not frame.trials.all()
    keys = list(dict.fromkeys([*get_variable_keys([*group.terms, *terms]), *offset_keys]))
    keys += [key for key in CELL_KEYS if is_general and key not in keys]
    row_keys = [key for key in keys if varies_within(variables[key].key, row_persons).any()]
    person_keys = {key for key in keys if key not in row_keys and np.ptp(variables[key].key)}
    if person_keys.intersection(get_variable_keys(group.terms)):
        raise FactorisationError("the person term has a variable that is constant within persons")

    row_values = [variables[key].key for key in row_keys]
    combination_rows, row_combinations = find_unique_rows(row_values, len(frame))
    _validate_count(len(combination_rows), MAX_CELL_COUNT, "item-level predictors")
    combination_variables = take_rows(variables, combination_rows)
    summand_traits, summand_weights = _find_summands(spec, frame.take(combination_rows))
    # The nodes of a tree that have no trait form a class of their own.
    has_trait = (summand_weights[0] != 0) | spec.family.is_ordinal
    combination_traits = np.where(has_trait, summand_traits[0], len(group.columns))
    if (
        spec.family.is_ordinal
        and varies_within(summand_traits[0, row_combinations], frame.observation).any()
    ):
        raise FactorisationError("the steps of one item measure different traits")

    trait_keys = {
        key
        for key in row_keys
        if not varies_within(combination_variables[key].key, combination_traits).any()
    }
    stratum_keys = _find_stratum_keys(spec, terms, person_keys, set(row_keys) - trait_keys)
    stratum_keys += [key for key in offset_keys if key in person_keys]
    stratum_values = [variables[key].key for key in stratum_keys]
    stratum_rows, row_strata = find_unique_rows(stratum_values, len(frame))
    _validate_count(len(stratum_rows), MAX_STRATUM_COUNT, "sets of item parameters among persons")
    cell_rows, row_cells = find_unique_rows([row_strata, row_combinations], len(frame))
    _validate_count(len(cell_rows), MAX_CELL_COUNT, "item-level predictors")

    person_rows = np.zeros(len(spec.get_levels(group)), dtype=int)
    person_rows[row_persons] = np.arange(len(frame))
    response_starts = np.flatnonzero(np.diff(frame.observation, prepend=-1))
    type_rows, type_observations, response_types = _find_response_types(
        frame, row_cells, response_starts
    )
    cell_combinations = row_combinations[cell_rows]
    summand_traits = summand_traits[:, cell_combinations]
    summand_weights = summand_weights[:, cell_combinations]
    is_measured = np.zeros((len(cell_rows), len(group.columns)), dtype=bool)
    is_measured[np.nonzero(summand_weights)[1], summand_traits[summand_weights != 0]] = True
    if spec.family.has_coupled_rows:
        cells_by_type = row_cells[type_rows].reshape(type_observations[-1] + 1, -1)
        np.logical_or.at(
            is_measured, cells_by_type, is_measured[cells_by_type].any(axis=1, keepdims=True)
        )
    components = _find_components(is_measured, is_general)
    cell_components = np.argmax(
        [is_measured[:, traits].any(axis=1) for traits in components], axis=0
    )
    return Factorisation(
        family=spec.family,
        frame=frame,
        person_keys=frozenset({*person_keys, group.variable_key}),
        has_shifts=bool(person_keys.difference(stratum_keys)),
        person_rows=person_rows,
        person_strata=row_strata[person_rows],
        stratum_persons=row_persons[stratum_rows],
        cell_rows=cell_rows,
        cell_strata=row_strata[cell_rows],
        cell_offsets=frame.get_offset(spec.offset)[cell_rows],
        summand_traits=summand_traits,
        summand_weights=summand_weights,
        components=components,
        cell_components=cell_components,
        is_general=is_general,
        response_persons=row_persons[response_starts],
        response_types=response_types,
        type_frame=replace(frame.take_outcomes(type_rows), observation=type_observations),
        type_cells=row_cells[type_rows],
    )


def _validate_count(count: int, limit: int, description: str) -> None:
    if count > limit:
        raise FactorisationError(
            f"it has {count:,} distinct {description}, and the limit is {limit:,}"
        )


def _find_summands(spec: ModelSpec, rows: ModelFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the trait and the fixed weight of each summand, as summands by rows."""
    assert spec.person_group is not None
    loadings = build_model_matrix(spec.person_group.terms, rows.variables, len(rows)).toarray()
    own_weights = loadings.sum(axis=1)
    is_simple = ((loadings != 0).sum(axis=1) == 1) & (own_weights == 1)
    if not (is_simple | (spec.is_multi_path & ~loadings.any(axis=1))).all():
        raise FactorisationError("some node does not measure exactly one trait, with a weight of 1")
    traits = [loadings.argmax(axis=1)]
    weights = [own_weights]
    for cross_loading in spec.cross_loadings:
        traits.append(cross_loading.substitute_trait(rows.variables)["trait"].key)
        weights.append(cross_loading.get_weights(rows.variables))
    return np.array(traits), np.array(weights) * (rows.trials > 0)


def _find_components(is_measured: np.ndarray, is_general: bool) -> tuple[tuple[int, ...], ...]:
    """Return the sets of traits that are measured together. `is_measured` is cells by traits."""
    if not is_measured.any(axis=0).all():
        raise FactorisationError("no response measures one of its traits")
    count, labels = connected_components(sparse.csr_array(is_measured.T @ is_measured))
    if is_general and count > MAX_GENERAL_COMPONENT_COUNT:
        labels = np.minimum(labels, MAX_GENERAL_COMPONENT_COUNT - 1)
    components = tuple(
        tuple(np.flatnonzero(labels == label).tolist()) for label in np.unique(labels)
    )
    _validate_count(max(map(len, components)), MAX_COMPONENT_SIZE, "traits that act together")
    return components


def _find_stratum_keys(
    spec: ModelSpec, terms: list[Term], person_keys: set[str], item_keys: set[str]
) -> list[str]:
    """Return the person variables of the terms that do more than shift a trait's mean.

    `item_keys` are the variables that vary among the rows of one person and trait.
    """
    shift_roles = ("trait_mean",) if spec.unit_traits or spec.is_general else ("trait_mean", "base")
    stratum_terms = [
        term
        for term in terms
        if term.role not in shift_roles or not item_keys.isdisjoint(term.variables)
    ]
    return [key for key in get_variable_keys(stratum_terms) if key in person_keys]


def _find_response_types(
    frame: ModelFrame, row_cells: np.ndarray, response_starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows of one response per type, the type of those rows, and each response's."""
    response_count = len(response_starts)
    row_counts = np.diff(response_starts, append=len(frame))
    outcomes = frame.outcome.astype(int)
    row_codes = (outcomes.max() + 1) * row_cells + outcomes
    codes_by_position = (
        np.where(position < row_counts, row_codes.take(response_starts + position, mode="clip"), -1)
        for position in range(row_counts.max())
    )
    type_responses, response_types = find_unique_rows(codes_by_position, response_count)
    type_indices, positions = np.nonzero(
        np.arange(row_counts.max()) < row_counts[type_responses, None]
    )
    return response_starts[type_responses[type_indices]] + positions, type_indices, response_types
