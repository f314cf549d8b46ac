"""Code a regression's text response, such as "no" and "yes", as 0 and 1."""

import numpy as np
import pandas as pd

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_count, format_list, format_value
from stanirt.core.labels import Label, find_label_indices
from stanirt.formula.expressions import Evaluator
from stanirt.formula.tokens import is_name, strip_backticks


def find_response_levels(evaluator: Evaluator, key: str) -> tuple[Label, ...]:
    """Return the levels that are coded 0 and 1, or () if the response `key` is not text.

    As in R, the first level of the factor is coded 0.
    """
    if not _is_text_column(evaluator, key):
        return ()
    name = strip_backticks(key)
    levels = evaluator.evaluate_factor(name).levels
    if len(levels) != 2:
        raise StanirtError(
            f"The response {format_value(name)} has {format_count(len(levels), 'level')} "
            f"({format_list(levels)}), but a binary response requires 2. Recode it as 0 and 1."
        )
    return levels


def evaluate_response(evaluator: Evaluator, key: str, levels: tuple[Label, ...]) -> np.ndarray:
    """Evaluate the response `key`, coding text by its index in the fitted `levels`."""
    if not levels or not _is_text_column(evaluator, key):
        return evaluator.evaluate_numeric(key).values
    name = strip_backticks(key)
    factor = evaluator.evaluate_factor(name)
    level_indices = find_label_indices(factor.levels, levels, f"level of {name}", "the new data")
    return np.array(level_indices, dtype=float)[factor.codes]


def _is_text_column(evaluator: Evaluator, key: str) -> bool:
    """Return whether `key` names a column that has values, none of which is a number."""
    if not is_name(key):
        return False
    column = evaluator.find_column(strip_backticks(key)).values
    if column.dtype.kind in "biuf":
        return False
    numbers = pd.to_numeric(column.astype(object), errors="coerce")
    return bool(column.notna().any() and numbers.isna().all())
