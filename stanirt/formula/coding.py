"""Conversion of a parsed formula to terms and groups, with R's treatment contrasts."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from formulaic import Formula as FormulaicFormula
from scipy import sparse

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_list, format_value
from stanirt.core.labels import LabelLike, find_label_indices, to_unique_labels
from stanirt.formula.expansion import Products
from stanirt.formula.expressions import Evaluator
from stanirt.formula.parser import Formula, strip_backticks
from stanirt.formula.terms import GroupSpec, Term, get_column_labels, get_group_key
from stanirt.formula.variables import Factor, Numeric, VariableMap, get_factor

MAX_COLUMN_COUNT = 5_000
MAX_GROUP_COLUMN_COUNT = 30


def read_variables(formula: Formula, evaluator: Evaluator) -> VariableMap:
    """Evaluate the predictors and grouping factors of a formula."""
    variables = {key: evaluator.evaluate_variable(key) for key in formula.predictors}
    for group in formula.groups:
        key = get_group_key(group.factors)
        variables[key] = evaluator.evaluate_group(key)
    return variables


def set_references(variables: VariableMap, reference: Mapping[str, LabelLike] | None) -> None:
    """Apply the user's ``reference`` argument to the factors in `variables`, in place."""
    if not isinstance(reference, Mapping | None):
        raise StanirtError(
            'reference must map each factor to a level, such as {"item": "Q3"}; got '
            f"{type(reference).__name__}."
        )
    key_by_name = {
        strip_backticks(key): key
        for key, variable in variables.items()
        if isinstance(variable, Factor) and not key.startswith("|")
    }
    for name, level in (reference or {}).items():
        key = key_by_name.get(name) or key_by_name.get(f"factor({name})")
        if key is None:
            hint = f" The factors are {format_list(key_by_name)}." if key_by_name else ""
            raise StanirtError(
                f"reference has the key {format_value(name)}, which is not a factor in the "
                f"formula's terms.{hint}"
            )
        factor = get_factor(variables, key)
        [level_index] = find_label_indices([level], factor.levels, f"level of {name}", "reference")
        variables[key] = replace(factor, reference=level_index)


def code_product(
    product: Sequence[str], is_contrasted: Mapping[str, bool], label: str, variables: VariableMap
) -> Term:
    """Code one product of variables. A contrasted factor has no column for its reference level."""
    coding = sparse.csr_array(np.ones((1, 1)))
    labels_by_variable = []
    for key in product:
        variable = variables[key]
        name = strip_backticks(key)
        if isinstance(variable, Numeric):
            labels_by_variable.append([name])
            continue
        level_indices = list(range(len(variable.levels)))
        if is_contrasted[key]:
            level_indices.remove(variable.reference)
        if not level_indices:
            raise StanirtError(
                f"{name} has only one level, {format_value(variable.levels[0])}, so the term "
                f"{label} has no contrasts. Remove it from the formula."
            )
        if coding.shape[1] * len(level_indices) > MAX_COLUMN_COUNT:
            raise StanirtError(
                f"The term {label} has more than {MAX_COLUMN_COUNT:,} columns. For a factor with "
                f"many levels, use a group term such as (1 | {key})."
            )
        contrasts = sparse.eye_array(len(variable.levels), format="csr")[:, level_indices]
        coding = sparse.kron(contrasts, coding, format="csr")
        labels_by_variable.append([f"{name}[{variable.levels[index]}]" for index in level_indices])

    # The first variable varies fastest in `coding`, but the last does in `itertools.product`.
    combinations = itertools.product(*reversed(labels_by_variable))
    columns = tuple(":".join(reversed(labels)) or "Intercept" for labels in combinations)
    factors = tuple(key for key in product if isinstance(variables[key], Factor))
    numerics = tuple(key for key in product if key not in factors)
    contrasted = tuple(key for key in factors if is_contrasted[key])
    return Term(label, factors, numerics, coding, columns, contrasted)


def code_terms(products: Products, variables: VariableMap) -> tuple[Term, ...]:
    """Code products so that the model matrix has full rank, as R does, keeping formula order."""
    terms = []
    column_count = 0
    for product, subterms in zip(products, _choose_contrasts(products, variables), strict=True):
        label = ":".join(map(strip_backticks, product)) or "Intercept"
        for is_contrasted in subterms:
            term = code_product(list(is_contrasted), is_contrasted, label, variables)
            terms.append(term)
            column_count += len(term.columns)
            if column_count > MAX_COLUMN_COUNT:
                raise StanirtError(
                    f"The formula has more than {MAX_COLUMN_COUNT:,} columns. Remove terms, or "
                    "use group terms for factors with many levels."
                )
    to_unique_labels(get_column_labels(terms), "names of the formula's columns")
    return tuple(terms)


def _choose_contrasts(products: Products, variables: VariableMap) -> list[list[dict[str, bool]]]:
    """Return the subterms that span each product without redundancy.

    A subterm (formulaic's scoped term) maps each of its variables to whether it is contrasted.
    """
    keys = dict.fromkeys(key for product in products for key in product)
    alias_by_key = {key: f"v{index}" for index, key in enumerate(keys)}
    aliased_terms = [":".join(alias_by_key[key] for key in product) or "1" for product in products]

    # The contrasts depend only on the terms and the variables' types, so two rows are sufficient.
    dummy_columns = {
        alias: ["a", "b"] if isinstance(variables[key], Factor) else [0.0, 1.0]
        for key, alias in alias_by_key.items()
    }
    dummy_table = pd.DataFrame(dummy_columns, index=range(2))
    formula = FormulaicFormula(aliased_terms)
    matrix = formula.get_model_matrix(dummy_table, output="numpy", context={})
    scoped_terms = {str(entry.term): entry.scoped_terms for entry in matrix.model_spec.structure}

    subterms_by_product = []
    for product, aliased_term in zip(products, aliased_terms, strict=True):
        subterms = []
        for scoped_term in scoped_terms[aliased_term]:
            is_reduced = {scoped.factor.expr: scoped.reduced for scoped in scoped_term.factors}
            subterm_keys = [key for key in product if alias_by_key[key] in is_reduced]
            subterms.append({key: is_reduced[alias_by_key[key]] for key in subterm_keys})
        subterms_by_product.append(subterms)
    return subterms_by_product


def code_groups(formula: Formula, variables: VariableMap) -> tuple[GroupSpec, ...]:
    """Code the group terms, and merge those that share a grouping factor."""
    group_by_factors: dict[frozenset[str], GroupSpec] = {}
    for group_term in formula.groups:
        name = ":".join(map(strip_backticks, group_term.factors))
        factor_set = frozenset(group_term.factors)
        group = group_by_factors.get(factor_set, GroupSpec(name, group_term.factors, (), ()))
        terms = code_terms(group_term.terms, variables)
        column_count = len(get_column_labels(terms))
        block_sizes = (column_count,) if group_term.is_correlated else (1,) * column_count
        group = replace(
            group, terms=group.terms + terms, block_sizes=group.block_sizes + block_sizes
        )
        _validate_group(group, variables)
        group_by_factors[factor_set] = group
    return tuple(group_by_factors.values())


def _validate_group(group: GroupSpec, variables: VariableMap) -> None:
    to_unique_labels(group.columns, f"terms that vary by {group.name}")
    if len(group.columns) > MAX_GROUP_COLUMN_COUNT:
        raise StanirtError(
            f"{len(group.columns)} terms vary by {group.name}; the limit is "
            f"{MAX_GROUP_COLUMN_COUNT}."
        )
    levels = get_factor(variables, group.variable_key).levels
    if len(levels) < 2:
        raise StanirtError(
            f"The grouping factor {group.name} has only one level, {format_value(levels[0])}, so "
            "the SD between its levels cannot be estimated. Remove its group term."
        )
