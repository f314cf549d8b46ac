"""Tables of derived effects: sums or transforms of parameters, computed for each draw."""

from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit

from stanirt.analysis.protocol import EffectScale
from stanirt.analysis.summary.cell_logits import compute_cell_logits
from stanirt.analysis.summary.summaries import (
    find_unique_students,
    summarise_draws,
    summarise_units,
)
from stanirt.core.errors import StanirtError
from stanirt.core.indexing import varies_within
from stanirt.core.labels import LabelLike, find_label_indices, to_label_array
from stanirt.core.validation import validate_choice
from stanirt.formula.model_frame import ModelFrame
from stanirt.formula.parser import strip_backticks
from stanirt.formula.terms import GroupSpec, Term, get_column_labels
from stanirt.formula.variables import get_factor
from stanirt.posterior.posterior import Posterior
from stanirt.posterior.variables import get_variables
from stanirt.spec.model_spec import ModelSpec


def summarise_cell_effects(
    posterior: Posterior,
    by: Literal["node", "item"],
    level: LabelLike | None,
    scale: EffectScale,
    interval: float,
) -> pd.DataFrame:
    """Summarise the logit of each item at each node, or of each node averaged over the items.

    `level` restricts the table to one level of the other factor: an item if `by` is ``"node"``,
    and a node if `by` is ``"item"``.
    """
    validate_choice("scale", scale, ("logit", "probability"))
    spec = posterior.spec
    instrument = spec.response_data.instrument
    item_count = len(instrument.items)
    cell_count = item_count * len(instrument.nodes)
    cell_nodes, cell_items = np.divmod(np.arange(cell_count), item_count)

    is_selected = instrument.has_cell.copy()
    if level is not None and by == "node":
        is_selected &= cell_items == find_label_indices([level], instrument.items, "item", "item=")
    elif level is not None:
        is_selected &= cell_nodes == find_label_indices([level], instrument.nodes, "node", "node=")
    cells = np.flatnonzero(is_selected)

    # `table_rows` holds the row of the result to which each selected cell contributes.
    if by == "node":
        node_indices, table_rows = np.unique(cell_nodes[cells], return_inverse=True)
        index = pd.Index(to_label_array(instrument.nodes)[node_indices], name="node")
    else:
        cells = cells[np.argsort(cell_items[cells], kind="stable")]
        table_rows = np.arange(len(cells))
        index = instrument.build_cell_index()[cells]

    weights = 1 / np.bincount(table_rows)[table_rows]
    averaging_matrix = sparse.csr_array((weights, (table_rows, cells)), (len(index), cell_count))
    draws = averaging_matrix @ compute_cell_logits(posterior)
    if scale == "probability":
        draws = expit(draws)
    table = pd.DataFrame(summarise_draws(draws, interval), index)

    variables = spec.frame.variables
    observed_cells = variables["node"].key * item_count + variables["item"].key
    is_informative = spec.family.find_informative_rows(spec.frame)
    responses_per_cell = np.bincount(observed_cells[is_informative], minlength=cell_count)
    response_counts = np.bincount(table_rows, responses_per_cell[cells]).astype(int)
    return table.assign(answers=response_counts, prior_only=response_counts == 0)


def summarise_parameter(
    posterior: Posterior, parameter: str, required_argument: str, interval: float
) -> pd.DataFrame:
    """Summarise a vector of coefficients, which a model has only with `required_argument`."""
    terms = posterior.spec.get_terms(parameter)
    if not terms:
        raise StanirtError(
            f"This model has no {parameter} parameters. To estimate them, define the model with "
            f"{required_argument}."
        )
    index = _build_column_index(posterior.spec, terms)
    table = pd.DataFrame(summarise_draws(posterior.values[parameter], interval), index)
    structure = posterior.spec.dif_structure if parameter == "dif" else None
    return table.assign(prior_only=~structure.is_informed.ravel()) if structure else table


def _build_column_index(spec: ModelSpec, terms: list[Term]) -> pd.Index:
    """Label indicator columns by their factor levels, or by name if the terms' factors differ."""
    if len({term.factors for term in terms}) > 1:
        return pd.Index(get_column_labels(terms), name="term")
    terms = [term.uncentred or term for term in terms]
    factor_keys = terms[0].factors
    factors = [get_factor(spec.frame.variables, key) for key in factor_keys]
    level_counts = [len(factor.levels) for factor in factors]
    combination_indices = np.concatenate([term.coding.tocsc().indices for term in terms])
    level_codes = np.unravel_index(combination_indices, level_counts, order="F")
    labels = [
        replace(factor, codes=codes).labels
        for factor, codes in zip(factors, level_codes, strict=True)
    ]
    names = [strip_backticks(key) for key in factor_keys]
    if len(names) == 1:
        return pd.Index(labels[0], name=names[0])
    return pd.MultiIndex.from_arrays(labels, names=names)


def summarise_coefficients(
    posterior: Posterior, group_name: str | None, interval: float
) -> pd.DataFrame:
    """Summarise each level's coefficients: the population's plus the effects in its hierarchy."""
    spec = posterior.spec
    group = find_group(spec, group_name, "coefficients()")
    levels = to_label_array(spec.get_levels(group))
    hierarchy = _find_enclosing_levels(spec, group)
    terms = list(dict.fromkeys(column for member in hierarchy for column in member.columns))

    population_labels = get_column_labels(spec.get_terms("b"))
    draws_by_term = dict(zip(population_labels, posterior.reported_values["b"], strict=True))
    zeros = np.zeros(posterior.draw_count)
    population_draws = np.array([draws_by_term.get(term, zeros) for term in terms])

    def compute_coefficients(level_indices: np.ndarray) -> np.ndarray:
        coefficients = np.repeat(population_draws[:, None], len(level_indices), axis=1)
        for member, enclosing_levels in hierarchy.items():
            member_levels = enclosing_levels[level_indices]
            has_level = member_levels >= 0
            term_indices = [terms.index(column) for column in member.columns]
            effects = posterior.get_reported_effects(member, member_levels)
            coefficients[term_indices] += effects * has_level[:, None]
        return coefficients.swapaxes(0, 1)

    if spec.is_integrated:
        unique_indices, inverse_indices = find_unique_students(posterior)
    else:
        unique_indices = inverse_indices = np.arange(len(levels))
    values_per_level = len(terms) * posterior.draw_count
    table = summarise_units(compute_coefficients, unique_indices, values_per_level, interval)
    table_rows = inverse_indices[:, None] * len(terms) + np.arange(len(terms))
    index = pd.MultiIndex.from_product([levels, terms], names=[group.name, "term"])
    return table.iloc[table_rows.ravel()].set_axis(index)


def find_group(spec: ModelSpec, name: str | None, call_name: str) -> GroupSpec:
    """Find a group by its name or by its last factor, such as ``b`` in ``a/b``.

    The default is the group with the most levels. An error message names `call_name`.
    """
    groups = spec.groups
    if not groups:
        raise StanirtError(
            f"{call_name} requires a group term such as (1 | group), and this model has none. "
            "Use summary() for the population coefficients."
        )
    if name is None:
        return max(groups, key=lambda group: len(spec.get_levels(group)))
    group_names = [group.name for group in groups]
    if name not in group_names:
        matches = [group for group in groups if strip_backticks(group.factors[-1]) == name]
        if len(matches) == 1:
            return matches[0]
    (index,) = find_label_indices([name], group_names, "group", "the model")
    return groups[index]


def _find_enclosing_levels(spec: ModelSpec, group: GroupSpec) -> dict[GroupSpec, np.ndarray]:
    """Map `group`, and each group in which it is nested, to its level for each level of `group`.

    The enclosing level is -1 for a level of `group` that has no rows.
    """
    variables = spec.frame.variables
    level_count = len(spec.get_levels(group))
    level_codes = variables[group.variable_key].key
    hierarchy = {group: np.arange(level_count)}
    for other_group in spec.groups:
        other_codes = variables[other_group.variable_key].key
        if other_group is not group and not varies_within(other_codes, level_codes).any():
            enclosing_levels = np.full(level_count, -1)
            enclosing_levels[level_codes] = other_codes
            hierarchy[other_group] = enclosing_levels
    return hierarchy


def summarise_abilities(posterior: Posterior, interval: float) -> pd.DataFrame:
    """Summarise each student's probability of a correct response."""
    spec = posterior.spec
    if not spec.pooling:
        raise StanirtError(
            "ability() requires a StudentAbility model. For other models, use persons() or "
            "coefficients()."
        )
    unique_indices, inverse_indices = find_unique_students(posterior)
    select_draws = get_variables(posterior)["ability"].select_draws
    summary = summarise_units(select_draws, unique_indices, posterior.draw_count, interval)
    student_labels = spec.regression_data.row_labels
    return build_ability_table(spec.frame, student_labels, summary.iloc[inverse_indices])


def build_ability_table(
    frame: ModelFrame, student_labels: np.ndarray, summary: pd.DataFrame
) -> pd.DataFrame:
    """Add each student's score, trials and expected score to a `summary` of the abilities."""
    index = pd.Index(student_labels, name="student")
    counts = {"score": frame.outcome.astype(int), "trials": frame.trials.astype(int)}
    table = pd.concat([pd.DataFrame(counts, index), summary.set_axis(index)], axis=1)
    return table.assign(expected_score=summary["mean"].to_numpy() * frame.trials)
