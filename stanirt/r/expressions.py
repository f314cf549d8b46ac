"""Stan and R expressions that refer to a brms model's parameters and draws."""

from collections.abc import Iterable

import numpy as np

from stanirt.formula.terms import Term
from stanirt.posterior.identifiers import format_parameter_name
from stanirt.r.identifiers import format_numeric_vector, format_string_vector

# A part is a non-linear parameter (nlpar) of brms. The full predictor is
# base + exp(logslope) * exp(logspread) * effect. A linear model has one unnamed part.
LINEAR_PART = ""
BASE_PART = "base"
TRAIT_PART = "effect"
PART_BY_ROLE = {"base": BASE_PART, "discrimination": "logslope", "sd_ratio": "logspread"}


def format_elements(vector: str, indices: np.ndarray) -> str:
    """Return the Stan expression for the elements of `vector` at 0-based `indices`."""
    indices = np.sort(indices) + 1
    if indices[-1] - indices[0] + 1 == len(indices):
        return f"{vector}[{indices[0]}:{indices[-1]}]"
    return f"{vector}[{{{', '.join(map(str, indices))}}}]"


def format_names(parameter: str, labels: Iterable[str]) -> list[str]:
    return [format_parameter_name(parameter, (label,)) for label in labels]


def format_draw_selection(brms_names: list[str]) -> str:
    return f"draws[, {format_string_vector(brms_names)}, drop = FALSE]"


def format_term_draws(term: Term, columns: list[str]) -> str:
    """Return the R expression that maps a term's free coefficients to its reported values."""
    part = PART_BY_ROLE[term.role]
    expression = format_draw_selection([f"b_{part}_{column}" for column in columns])
    if term.basis is not None:
        # R fills a matrix by column, so the row-major values give the transposed basis.
        basis_values = format_numeric_vector(term.basis.toarray())
        expression += f" %*% matrix({basis_values}, {len(columns)})"
    return expression if term.role == "base" else f"exp({expression})"
