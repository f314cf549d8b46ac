"""Construction of the `ModelSpec` of a regression, from a table and a formula."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_list, format_value
from stanirt.core.indexing import varies_within
from stanirt.core.labels import LabelLike, format_rows, to_label, to_label_array
from stanirt.data.binary_response import evaluate_response, find_response_levels
from stanirt.data.layout import Table
from stanirt.data.regression_data import RegressionData
from stanirt.families.base import InvalidRows, RegressionFamily, find_invalid_counts
from stanirt.families.bernoulli import Bernoulli
from stanirt.formula.centring import TermCentring
from stanirt.formula.coding import code_groups, code_terms, read_variables, set_references
from stanirt.formula.expressions import Column, Evaluator, ScalingConstants
from stanirt.formula.model_frame import ModelFrame
from stanirt.formula.parser import (
    Formula,
    extract_column_names,
    parse_formula,
    quote_name,
    strip_backticks,
)
from stanirt.formula.terms import GroupSpec
from stanirt.formula.variables import Numeric, VariableMap, get_factor
from stanirt.priors.user_priors import UserPriors
from stanirt.spec.builder import build_spec, centre_groups
from stanirt.spec.model_spec import ModelSpec


def build_table_spec(
    formula_text: str,
    data: pd.DataFrame,
    family: RegressionFamily,
    user_priors: UserPriors,
    *,
    sigma_by: LabelLike | None = None,
    reference: Mapping[str, LabelLike] | None = None,
    pooling: str | None = None,
) -> ModelSpec:
    """Return the specification of a `Model`, or with `pooling` that of a `StudentAbility`."""
    formula = parse_formula(formula_text)
    response = _validate_formula(formula, family)
    if sigma_by is not None and not family.is_normal:
        raise StanirtError(f"sigma_by= does not apply: the {family.name} family has no sigma.")

    constants: ScalingConstants = {}
    evaluator = _create_evaluator(data, constants)
    variables = read_variables(formula, evaluator)
    set_references(variables, reference)
    # Conditional effects need the values of the columns inside expressions such as log(x).
    for key in [key for key, variable in variables.items() if isinstance(variable, Numeric)]:
        for name in map(quote_name, extract_column_names(key)):
            variables.setdefault(name, evaluator.evaluate_numeric(name))
    sigma_key = None
    if sigma_by is not None:
        sigma_key = f"|{quote_name(str(to_label(sigma_by)))}"
        variables[sigma_key] = evaluator.evaluate_group(sigma_key)
    row_labels = get_row_labels(data.index)
    levels = find_response_levels(evaluator, response) if isinstance(family, Bernoulli) else ()
    regression_data = RegressionData(
        response, formula.trials, sigma_key, row_labels, pooling, levels
    )
    frame = _build_frame(evaluator, variables, family, regression_data, has_outcome=True)
    if not frame.trials.any():
        raise StanirtError("Every row has 0 trials, so the data contains no information.")

    centring = TermCentring(variables, evaluator, slice(None), lambda: variables)
    groups = centre_groups(code_groups(formula, variables), centring, user_priors)
    if family.is_normal:
        adjusted = family.transform_response(frame.outcome) - frame.get_offset(formula.offset)
        _validate_residual_variance(replace(frame, outcome=adjusted), regression_data)
    if not family.allows_row_effects:
        _validate_replicated_levels(groups, frame)
    terms = code_terms(formula.population, variables) if formula.population else ()
    b_terms = centring.centre_terms(terms)
    return build_spec(
        family, formula, b_terms, groups, frame, regression_data, user_priors, constants
    )


def build_table_frame(
    spec: ModelSpec, data: pd.DataFrame, outcome: bool | None = None
) -> ModelFrame:
    """Code new data with the variables of `spec`.

    `outcome` says whether to read the response. By default it is read if it is complete.
    """
    regression_data = spec.regression_data
    evaluator = _create_evaluator(data, spec.constants)
    variables = evaluator.evaluate_fitted_variables(spec.frame.variables)
    if key := regression_data.sigma_by:
        # Unlike a group effect, the sigma of a new level has no population to be drawn from.
        fitted_factor = get_factor(spec.frame.variables, key)
        label_kind = f"level of {strip_backticks(key.removeprefix('|'))}"
        evaluator.evaluate_group(key).recode_levels(fitted_factor, label_kind)
    if outcome is None:
        names = extract_column_names(regression_data.response)
        outcome = all(name in data and data[name].notna().all() for name in names)
    return _build_frame(evaluator, variables, spec.regression_family, regression_data, outcome)


def get_row_labels(index: pd.Index) -> np.ndarray:
    """Return the labels of a table's index, with an empty string for a missing one."""
    if index.dtype.kind == "i":
        return index.to_numpy(np.int64, copy=True)
    labels = map(to_label, index)
    return to_label_array(["" if label is None else label for label in labels])


def _create_evaluator(data: pd.DataFrame, constants: ScalingConstants) -> Evaluator:
    table = Table(data)
    rows = np.arange(len(data))
    return Evaluator(lambda name: Column(table[name], rows), data.index, rows, constants)


def _build_frame(
    evaluator: Evaluator,
    variables: VariableMap,
    family: RegressionFamily,
    regression_data: RegressionData,
    has_outcome: bool,
) -> ModelFrame:
    index = evaluator.index
    trials = np.ones(len(index))
    if key := regression_data.trials:
        trials = evaluator.evaluate_numeric(key).values
        _validate_values(key, find_invalid_counts(trials), index)
    outcome = np.full(len(index), np.nan)
    if has_outcome:
        key = regression_data.response
        outcome = evaluate_response(evaluator, key, regression_data.response_levels)
        _validate_values(key, family.find_invalid_responses(outcome, trials), index)
    return ModelFrame(variables, outcome, trials, np.arange(len(index)))


def _validate_values(key: str, violations: Iterable[InvalidRows], index: pd.Index) -> None:
    for is_invalid, reason in violations:
        if is_invalid.any():
            expression = key[2:-1] if key.startswith("I(") else key
            raise StanirtError(
                f"{strip_backticks(expression)} is {reason} in {format_rows(index, is_invalid)}."
            )


def _validate_formula(formula: Formula, family: RegressionFamily) -> str:
    """Check the left-hand side against the family, and return the response's key."""
    if formula.response is None:
        raise StanirtError(
            f"The formula {format_value(formula.text)} needs a response, as in y ~ x."
        )
    if family.has_trials and formula.trials is None:
        raise StanirtError(f"The {family.name} family requires the formula y | trials(n) ~ ...")
    if formula.trials and not family.has_trials:
        raise StanirtError(
            'y | trials(n) requires family="binomial", as does cbind(); got '
            f"family={format_value(family.name)}."
        )
    if shared_names := set(extract_column_names(formula.response)) & set(formula.columns):
        raise StanirtError(f"{format_value(min(shared_names))} is on both sides of the formula.")
    return formula.response


def _validate_replicated_levels(groups: Sequence[GroupSpec], frame: ModelFrame) -> None:
    for group in groups:
        level_count = len(get_factor(frame.variables, group.variable_key).levels)
        has_intercept = any(not term.variables for term in group.terms)
        if has_intercept and level_count == len(frame):
            raise StanirtError(
                f"Each level of {group.name} has one row, so the SD of its intercepts is "
                "confounded with the residual variation. Remove its group term."
            )


def _validate_residual_variance(frame: ModelFrame, regression_data: RegressionData) -> None:
    """Reject a constant response, whose likelihood is unbounded as sigma tends to 0."""
    response_name = strip_backticks(regression_data.response)
    if np.ptp(frame.outcome) == 0:
        raise StanirtError(f"{response_name} has the same value in every row.")
    if key := regression_data.sigma_by:
        factor = get_factor(frame.variables, key)
        is_constant = ~varies_within(frame.outcome, factor.codes) & (np.bincount(factor.codes) > 1)
        if is_constant.any():
            levels = format_list(factor.levels[index] for index in np.flatnonzero(is_constant))
            raise StanirtError(
                f"{response_name} has one value in all rows of "
                f"{strip_backticks(key.removeprefix('|'))} {levels}, whose sigma would be 0."
            )
