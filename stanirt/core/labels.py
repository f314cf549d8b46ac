"""Normalisation and lookup of labels: the names of persons, items, categories and levels.

Two labels are equal if their string forms are. So 1, 1.0 and "1" are the same label, while 7 and
"007" are different labels.
"""

from collections.abc import Hashable, Iterable, Sequence
from numbers import Integral, Real
from typing import Any, cast

import numpy as np
import pandas as pd

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_count, format_list

Label = int | str

# A value that a user passes as a label, before `to_label` normalises it.
type LabelLike = Hashable

INT64_LIMIT = 2**63


def to_label(value: object) -> Label | None:
    """Normalise a value to a label, or to None if it is missing or blank.

    An integral number within the range of int64 becomes an int, and a tuple becomes ``"a:b"``. Any
    other value becomes a string. Whitespace around a string is removed.
    """
    if isinstance(value, str):
        return str(value).strip() or None
    if type(value) is int and abs(value) < INT64_LIMIT:
        return value
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return None
    if isinstance(value, bool | np.bool_):
        return str(value)
    if isinstance(value, Integral):
        return int(value) if abs(int(value)) < INT64_LIMIT else str(value)
    if isinstance(value, Real):
        number = float(value)
        if number.is_integer() and abs(number) < INT64_LIMIT:
            return int(number)
    if isinstance(value, tuple):
        return ":".join(str(to_label(part)) for part in value)
    return str(value)


def to_list(values: object, argument_name: str) -> list[Any]:
    """Convert an argument that accepts None, a scalar or an ordered collection to a list."""
    if values is None:
        return []
    if isinstance(values, set | frozenset):
        raise StanirtError(f"{argument_name} is a set, which is unordered. Pass a list.")
    if pd.api.types.is_list_like(values):
        return list(cast(Iterable[Any], values))
    return [values]


def to_unique_labels(values: Iterable[LabelLike], description: str) -> tuple[Label, ...]:
    """Normalise values to labels, which must be neither missing nor duplicated.

    `description` is the plural noun phrase that identifies the values in an error message.
    """
    labels = [to_label(value) for value in values]
    if None in labels:
        raise StanirtError(f"One of the {description} is empty. Each must have a label.")
    strings = pd.Index([str(label) for label in labels], dtype=object)
    if strings.has_duplicates:
        duplicates = strings[strings.duplicated()].unique()
        raise StanirtError(
            f"The {description} repeat {format_list(duplicates)}. Each must occur only once."
        )
    return tuple(label for label in labels if label is not None)


def find_label_indices(
    values: Iterable[LabelLike], valid_labels: Sequence[Label], label_kind: str, argument_name: str
) -> list[int]:
    """Return the index in `valid_labels` of each value.

    `label_kind` and `argument_name` identify an unknown value in the error message.
    """
    index_by_label = {str(label): index for index, label in enumerate(valid_labels)}
    labels = [to_label(value) for value in values]
    unknown_labels = [
        label for label in labels if label is None or str(label) not in index_by_label
    ]
    if unknown_labels:
        raise StanirtError(
            f"Unknown {label_kind} {format_list(dict.fromkeys(unknown_labels))} in "
            f"{argument_name}. The valid labels are {format_list(valid_labels, 12)}."
        )
    return [index_by_label[str(label)] for label in labels]


def format_rows(index: pd.Index, mask: np.ndarray) -> str:
    """Format the count and first labels of the masked rows, as in ``3 rows (4, 9, 12)``."""
    max_label_count = 5
    row_count = int(mask.sum())
    labels = format_list(index[mask][:max_label_count])
    if row_count > max_label_count:
        labels += ", ..."
    return f"{format_count(row_count, 'row')} ({labels})"


def to_label_array(labels: Sequence[Label]) -> np.ndarray:
    """Convert labels to an int64 array if all are integers, and otherwise to strings."""
    if all(isinstance(label, int) for label in labels):
        return np.array(labels, dtype=np.int64)
    return np.array([str(label) for label in labels], dtype=object)


def to_category_array(labels: Sequence[Label]) -> np.ndarray:
    """Convert response categories like `to_label_array`, but a scale such as 0, 0.5, 1 to floats.

    Other labels are not converted to floats, because an item such as "1.1" is not a number.
    """
    array = to_label_array(labels)
    if array.dtype != object:
        return array
    try:
        numbers = array.astype(float)
    except ValueError:
        return array
    # A label such as "01" or "1.10" would not be recovered from its number.
    is_lossless = [to_label(number) for number in numbers] == list(labels)
    return numbers if is_lossless and np.isfinite(numbers).all() else array
