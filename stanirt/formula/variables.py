"""Factors and numeric variables, and their construction from table columns.

A `description` parameter is the subject of any error message, such as ``Column "age"``.
"""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_list, format_value
from stanirt.core.indexing import find_unique_rows
from stanirt.core.labels import (
    Label,
    LabelLike,
    find_label_indices,
    format_rows,
    to_label,
    to_label_array,
    to_unique_labels,
)
from stanirt.formula.collation import compute_collation_key

# The results of `pandas.api.types.infer_dtype` for which a covariate is numeric.
NUMERIC_TYPES = ("integer", "floating", "mixed-integer-float", "decimal", "empty", "complex")
TEMPORAL_TYPES = (
    datetime.date,
    datetime.time,
    datetime.timedelta,
    np.datetime64,
    np.timedelta64,
    pd.Period,
)
# A text covariate with a larger fraction of numeric levels is probably a misread numeric column.
MAX_NUMERIC_LEVEL_FRACTION = 0.8


@dataclass(frozen=True, eq=False)
class Factor:
    """A categorical variable. `codes` (one per row) and `reference` are indices into `levels`."""

    levels: tuple[Label, ...]
    codes: np.ndarray
    reference: int = 0

    @classmethod
    def from_series(cls, column: pd.Series, description: str, *, sort: bool = True) -> Factor:
        """Create a factor from the values that occur in a column, none of which may be missing.

        With `sort`, a categorical keeps the order of its categories and other levels are sorted.
        Without it, the levels are in order of first appearance.
        """
        is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
        value_codes, unique_values = factorize_column(
            column, description, sort=is_categorical and sort
        )
        optional_labels = [to_label(value) for value in unique_values]
        # The appended element is selected by the code -1, which pandas gives to a missing value.
        is_missing_by_code = np.array([label is None for label in optional_labels] + [True])
        is_missing = is_missing_by_code[value_codes]
        if is_missing.any():
            raise StanirtError(
                f"{description} is missing in {format_rows(column.index, is_missing)}. Supply the "
                "values or remove those rows; stanirt does not drop rows automatically."
            )

        labels = [label for label in optional_labels if label is not None]
        if not all(isinstance(label, int) for label in labels):
            labels = [str(label) for label in labels]
        # Distinct values, such as 1 and "1", can have the same label.
        levels = list(dict.fromkeys(labels))
        if sort and not is_categorical:
            levels = sort_levels(levels)
        index_by_level = {level: index for index, level in enumerate(levels)}
        level_indices = np.array([index_by_level[label] for label in labels], dtype=np.int32)
        return cls(tuple(levels), level_indices[value_codes])

    def take(self, rows: np.ndarray | slice) -> Factor:
        return replace(self, codes=self.codes[rows])

    def recode_levels(self, target: Factor, label_kind: str, *, extend: bool = False) -> Factor:
        """Recode the rows with the levels and reference level of `target`.

        A level that `target` lacks is appended if `extend` is true, and is otherwise an error.
        """
        levels = target.levels
        if extend:
            target_labels = set(map(str, levels))
            levels += tuple(level for level in self.levels if str(level) not in target_labels)
        level_indices = find_label_indices(self.levels, levels, label_kind, "the new data")
        codes = np.array(level_indices, dtype=np.int32)[self.codes]
        return Factor(levels, codes, target.reference)

    def to_pandas(self) -> pd.Categorical:
        return pd.Categorical.from_codes(self.codes, to_label_array(self.levels))

    @property
    def labels(self) -> np.ndarray:
        """The label of each row."""
        return to_label_array(self.levels)[self.codes]

    @property
    def key(self) -> np.ndarray:
        """The number by which each row is compared and grouped: its code."""
        return self.codes


@dataclass(frozen=True, eq=False)
class Numeric:
    """A numeric variable, with a finite value in each row."""

    values: np.ndarray

    @classmethod
    def from_series(cls, column: pd.Series, description: str) -> Numeric:
        """Copy a column as floats, all of which must be finite."""
        # As objects, dates and durations become NaN instead of counts of time units.
        convertible = column.astype(object) if column.dtype.kind in "mMO" else column
        numbers = pd.to_numeric(convertible, errors="coerce")
        if numbers.dtype.kind == "c":
            raise StanirtError(f"{description} contains complex numbers. Convert them to real.")
        values = numbers.to_numpy(dtype=float, na_value=np.nan)
        is_invalid = ~np.isfinite(values)
        if is_invalid.any():
            first_invalid = column[is_invalid].iloc[0]
            if to_label(first_invalid) is None:
                reason = "missing"
            else:
                reason = f"not a finite number ({format_value(first_invalid)})"
            raise StanirtError(
                f"{description} is {reason} in {format_rows(column.index, is_invalid)}. Correct "
                "the values or remove those rows; stanirt does not drop rows automatically."
            )
        return cls(values.copy())

    def take(self, rows: np.ndarray | slice) -> Numeric:
        return Numeric(self.values[rows])

    @property
    def key(self) -> np.ndarray:
        """The number by which each row is compared and grouped: its value."""
        return self.values


Variable = Factor | Numeric
VariableMap = dict[str, Variable]
"""Variables by key: the source text, such as ``log(age)``, or ``|a:b`` for a grouping factor."""


def factorize_column(
    column: pd.Series, description: str, sort: bool = False
) -> tuple[np.ndarray, list[LabelLike]]:
    """Return each row's index into the unique values (-1 if missing), and the unique values."""
    try:
        codes, unique_values = pd.factorize(column, sort=sort)
    except TypeError as error:
        raise StanirtError(f"{description} must contain a scalar in each row: {error}.") from None
    return codes, unique_values.tolist()


def sort_levels(levels: list[Label]) -> list[Label]:
    """Sort levels numerically if all are numbers, and otherwise as R does in English."""
    numbers = _parse_numbers(levels)
    if numbers.isna().any():
        return sorted(levels, key=compute_collation_key)
    order = np.argsort(numbers.to_numpy(), kind="stable")
    return [levels[index] for index in order]


def _parse_numbers(levels: Sequence[Label]) -> pd.Series:
    """Convert levels to numbers, with NaN for those that are not numeric."""
    return pd.to_numeric(pd.Series(levels, dtype=object), errors="coerce")


def read_covariate(column: pd.Series, name: str) -> Variable:
    """Convert a numeric column to a `Numeric`, and text, booleans or categories to a `Factor`."""
    description = f"Column {format_value(name)}"
    inferred_type = pd.api.types.infer_dtype(column)
    if inferred_type in NUMERIC_TYPES:
        return Numeric.from_series(column, description)
    if inferred_type not in ("string", "categorical") and _has_temporal_values(column, description):
        raise StanirtError(
            f"{description} contains dates or durations. Convert them to numbers or to text."
        )
    factor = Factor.from_series(column, description)
    is_numeric = np.isfinite(_parse_numbers(factor.levels))
    if inferred_type != "categorical" and is_numeric.mean() > MAX_NUMERIC_LEVEL_FRACTION:
        text_levels = [factor.levels[index] for index in np.flatnonzero(~is_numeric)]
        exceptions = f", except for {format_list(text_levels)}" if text_levels else ""
        raise StanirtError(
            f"{description} is text that looks like numbers{exceptions}. Convert it with "
            f"pandas.to_numeric, or write factor({name}) to treat it as a factor."
        )
    return factor


def _has_temporal_values(column: pd.Series, description: str) -> bool:
    """Return whether a column has dates, times, periods or durations, in any dtype."""
    if column.dtype.kind in "mM":
        return True
    _, unique_values = factorize_column(column, description)
    return any(isinstance(value, TEMPORAL_TYPES) for value in unique_values)


def take_rows(variables: VariableMap, rows: np.ndarray | slice) -> VariableMap:
    return {key: variable.take(rows) for key, variable in variables.items()}


def cross_factors(factors: Sequence[Factor], name: str) -> Factor:
    """Combine factors into one, whose levels ``a:b`` are the combinations that occur."""
    if len(factors) == 1:
        return factors[0]
    code_columns = [factor.codes for factor in factors]
    unique_indices, inverse_indices = find_unique_rows(code_columns, len(code_columns[0]))
    label_columns = [factor.take(unique_indices).labels for factor in factors]
    levels = to_unique_labels(zip(*label_columns, strict=True), f"combined labels of {name}")
    return Factor(levels, inverse_indices.astype(np.int32))


def get_factor(variables: VariableMap, key: str) -> Factor:
    """Return a variable that is known to be a factor, with its type narrowed."""
    factor = variables[key]
    assert isinstance(factor, Factor)
    return factor
