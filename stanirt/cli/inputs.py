"""Construction of models and scoring data from the command-line options."""

from argparse import Namespace
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from stanirt.api.base_model import BaseModel
from stanirt.api.table_models import StudentAbility
from stanirt.cli import item_models
from stanirt.cli.arguments import parse_list
from stanirt.cli.records import build_frame, convert_predictors, load_input
from stanirt.cli.selection import find_series_members, format_items_option, select_names
from stanirt.core.errors import StanirtError, warn
from stanirt.core.formatting import format_list, format_value
from stanirt.core.labels import Label, to_label
from stanirt.formula.expressions import FACTOR_FUNCTIONS
from stanirt.formula.parser import Formula, extract_column_names, parse_formula
from stanirt.formula.variables import Numeric
from stanirt.io.tables.loading import RawTable
from stanirt.spec.model_spec import ModelSpec
from stanirt.spec.student_model import list_formula_columns, list_student_covariates

BUILTIN_VARIABLES = ("person", "item", "node", "trait")


def _list_formula_columns(options: Namespace) -> tuple[list[str], list[str]]:
    """Return the columns that the formula uses, and those that it may use as numbers."""
    if not options.formula:
        return [], []
    formula = parse_formula(options.formula)
    builtins = (*BUILTIN_VARIABLES, *(["scale"] if options.scale else []))
    names = [name for name in formula.columns if name not in builtins]
    return names, [name for name in _list_numeric_candidates(formula) if name != options.item]


def _list_numeric_candidates(formula: Formula) -> list[str]:
    """Return the columns that `formula` uses as predictors, other than through ``factor()``."""
    return [
        name
        for predictor in formula.predictors
        if not predictor.startswith(tuple(f"{function}(" for function in FACTOR_FUNCTIONS))
        for name in extract_column_names(predictor)
    ]


def _list_numeric_columns(spec: ModelSpec) -> list[str]:
    """Return the columns that a fitted model uses as numbers."""
    return [
        name
        for expression, variable in spec.frame.variables.items()
        if isinstance(variable, Numeric)
        for name in extract_column_names(expression)
    ]


def _has_only_categories(table: RawTable, name: str, declared: Sequence[Label]) -> bool:
    try:
        responses = pd.Series(table.get_column(name).to_responses(declared)).dropna().unique()
    except StanirtError:
        return False
    labels = {str(to_label(response)).casefold() for response in responses}
    return bool(labels) and labels <= {str(label).casefold() for label in declared}


def _select_default_items(
    table: RawTable, used_names: Iterable[str], declared: Sequence[Label]
) -> list[str]:
    """Return the remaining columns if all belong to numbered series, and else raise an error."""
    used_positions = set(map(table.get_position, used_names))
    remaining = [
        name for position, name in enumerate(table.names) if position not in used_positions
    ]
    members = find_series_members(remaining)
    others = list(pd.Index(remaining).difference(members, sort=False))
    if not others:
        return members
    candidates = members or [name for name in others if _has_only_categories(table, name, declared)]
    suggestion = format_items_option(candidates, table.names) if candidates else "--items A,B,..."
    raise StanirtError(
        f"--items is required, because these columns of {table.file_name} are not in a numbered "
        f"series such as Q1, Q2: {format_list(others, 30)}. List the items, for example: "
        f"{suggestion}"
    )


def _read_item_data(
    options: Namespace, declared: Sequence[Label]
) -> tuple[dict[str, Any], list[str]]:
    """Return the data and the column arguments that all the models share, and the items."""
    formula_names, numeric_names = _list_formula_columns(options)
    label_names = [options.item, options.occasion, *formula_names]
    named = [name for name in (options.person, options.response, *label_names) if name is not None]
    table = load_input(options, named or options.items or ())
    columns = convert_predictors(table, label_names, numeric_names)

    is_long = options.item is not None
    item_names = table.names
    if is_long:
        item_labels = pd.Series(columns[options.item]).dropna().unique()
        item_names = [str(to_label(label)) for label in item_labels]
    scales = {
        name: select_names(parse_list(patterns), item_names, "--scale")
        for name, patterns in options.scale
    }
    if len(scales) < len(options.scale):
        raise StanirtError("Each --scale option must have a different name.")
    items = select_names(options.items, item_names, "--items") if options.items else None
    if is_long or options.response is not None:
        response_names = [] if options.response is None else [options.response]
    else:
        scale_items = list(dict.fromkeys(item for scale in scales.values() for item in scale))
        items = items or scale_items or _select_default_items(table, named, declared)
        response_names = items
        named_positions = {table.get_position(name): name for name in named}
        if conflicts := [item for item in items if table.get_position(item) in named_positions]:
            raise StanirtError(
                f"The column {format_value(conflicts[0])} is an ID or a predictor, so it cannot "
                "also be an item."
            )
    for name in response_names:
        columns[name] = table.get_column(name).to_responses(declared)
    arguments = {
        "data": build_frame(table, options.person, columns),
        "items": items,
        "reverse": select_names(options.reverse, item_names, "--reverse"),
        "scales": scales or None,
        "person": options.person,
        "item": options.item,
        "response": options.response,
        "occasion": options.occasion,
        "missing": options.missing,
    }
    return arguments, items or item_names


def build_item_models(options: Namespace) -> dict[str, BaseModel]:
    """Build the models of ``stanirt fit``, by name."""
    trees = item_models.read_models(options)
    declared = [*options.missing, *item_models.list_categories(options, trees)]
    arguments, items = _read_item_data(options, declared)
    arguments["priors"] = dict(options.prior)
    categories = item_models.assign_categories(options, items) if options.item_categories else None
    return {
        name: item_models.build_model(options, name, tree, categories, arguments)
        for name, tree in trees.items()
    }


def read_new_responses(options: Namespace, spec: ModelSpec) -> pd.DataFrame:
    """Read the columns that a calibration uses, each in the role that it had in the fit."""
    instrument = spec.response_data.instrument
    layout = instrument.layout
    label_names = [layout.item, layout.occasion, *instrument.covariates]
    item_names = [str(item) for item in instrument.items]
    named = [name for name in (layout.person, layout.response, *label_names) if name is not None]
    table = load_input(options, named or item_names)
    numeric_names = [name for name in _list_numeric_columns(spec) if name in instrument.covariates]
    columns = convert_predictors(table, label_names, numeric_names)
    response_names = [str(layout.response)]
    if layout.item is None:
        exact_names = set(item_names).intersection(table.names)
        response_names = [
            name
            for name in item_names
            if name in exact_names
            or any(table.names[index] not in exact_names for index in table.find_positions(name))
        ]
        if 0 < len(response_names) < len(item_names):
            absent = pd.Index(item_names).difference(response_names, sort=False)
            warn(f"{table.file_name} has no column for the items {format_list(absent)}.")
    for name in response_names:
        declared = [*layout.missing, *instrument.categories]
        columns[name] = table.get_column(name).to_responses(declared)
    return build_frame(table, layout.person, columns)


def build_student_model(options: Namespace) -> StudentAbility:
    """Build the model of ``stanirt ability``."""
    names = list_formula_columns(options.formula, options.pooling)
    numeric_names = _list_numeric_candidates(parse_formula(options.formula)) if names else []
    scores, trials, covariates = read_scores(options, names, numeric_names)
    return StudentAbility(
        scores,
        trials,
        data=None if options.formula is None else covariates,
        formula=options.formula,
        pooling=options.pooling,
        priors=dict(options.prior),
    )


def read_new_scores(
    options: Namespace, spec: ModelSpec
) -> tuple[pd.Series, int | np.ndarray, pd.DataFrame | None]:
    """Return the scores, trials and covariates that a calibration of test scores requires."""
    names = list_student_covariates(spec)
    scores, trials, covariates = read_scores(options, names, _list_numeric_columns(spec))
    return scores, trials, covariates if names else None


def read_scores(
    options: Namespace, covariate_names: Sequence[str] = (), numeric_names: Sequence[str] = ()
) -> tuple[pd.Series, int | np.ndarray, pd.DataFrame]:
    """Return the test scores, the numbers of trials, and the covariates, indexed by person."""
    has_fixed_trials = options.trials is not None and options.trials.isdecimal()
    trials_name = None if has_fixed_trials else options.trials or "trials"
    table = load_input(options, [options.person, options.score, trials_name, *covariate_names])
    if trials_name is not None and not table.find_positions(trials_name):
        raise StanirtError(
            f"{table.file_name} has no column {format_value(trials_name)}. Pass the number of "
            "items, or the column that contains it, to --trials."
        )
    score_name = options.score or "score"
    if options.score is None and not table.find_positions(score_name):
        used_names = (options.person, trials_name, *covariate_names)
        used_positions = {table.get_position(name) for name in used_names if name}
        others = [
            name for position, name in enumerate(table.names) if position not in used_positions
        ]
        if len(others) != 1:
            raise StanirtError(
                f"Select the score column with --score, among {format_list(table.names)}."
            )
        score_name = others[0]
    columns = convert_predictors(table, covariate_names, numeric_names)
    columns |= {
        name: table.get_column(name).to_numbers() for name in (score_name, trials_name) if name
    }
    frame = build_frame(table, options.person, columns)
    if options.person is not None:
        frame = frame.set_index(options.person, drop=False)
    trials = int(options.trials) if has_fixed_trials else frame[trials_name].to_numpy()
    return frame[score_name], trials, frame[list(covariate_names)]
