"""Identifiers and literals in R syntax."""

import re
from collections.abc import Sequence

import numpy as np

from stanirt.formula.parser import strip_backticks
from stanirt.posterior.identifiers import BRMS_TRANSLATION
from stanirt.spec.model_spec import ModelSpec

VALID_NAME = re.compile(r"[A-Za-z][A-Za-z0-9]*([._][A-Za-z0-9]+)*")
# R's keywords, then the names that brms and the generated script define.
RESERVED_NAMES = re.compile(
    r"if|else|repeat|while|function|for|in|next|break|TRUE|FALSE|NULL|Inf|NaN|NA|T|F|"
    r"Intercept|intercept|sigma|response|ntrials|base|effect|logslope|logspread|shift|"
    r"stepcount|[xzv]\d+"
)


def quote_string(text: str) -> str:
    """Return an ASCII string literal, escaped so that `text` cannot inject R code."""
    escaped = "".join(map(_escape_character, text))
    return f'"{escaped}"'


def _escape_character(character: str) -> str:
    is_printable_ascii = " " <= character <= "~"
    if is_printable_ascii and character not in '"\\':
        return character
    return f"\\U{{{ord(character):x}}}"


def format_string_vector(strings: Sequence[str]) -> str:
    return f"c({', '.join(map(quote_string, strings))})"


def format_numeric_vector(values: np.ndarray) -> str:
    """Return the values in row-major order, at full precision."""
    literals = [repr(float(value)) for value in values.ravel()]
    return f"c({', '.join(literals)})"


def get_variable_name(key: str) -> str:
    """Return a `VariableMap` key without backticks or the ``|`` that marks a grouping factor."""
    return strip_backticks(key.removeprefix("|"))


def assign_column_names(spec: ModelSpec) -> dict[str, str]:
    """Map each variable's key to its column name in data.csv.

    The name is the variable's, as brms spells it. If that is invalid in R, reserved or in use,
    the name is ``v`` followed by the variable's 1-based index.
    """
    column_names: dict[str, str] = {}
    variables = spec.frame.variables
    for number, key in enumerate(variables, start=1):
        name = get_variable_name(key).replace(":", ".").translate(BRMS_TRANSLATION)
        # A factor that is both a predictor ("item") and a grouping factor ("|item") has one column.
        can_share_column = all(
            other_key == key[1:] and type(variables[other_key]) is type(variables[key])
            for other_key, other_name in column_names.items()
            if other_name == name
        )
        is_valid = VALID_NAME.fullmatch(name) and not RESERVED_NAMES.fullmatch(name)
        column_names[key] = name if is_valid and can_share_column else f"v{number}"
    return column_names
