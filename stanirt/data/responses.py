"""Code the responses in a wide or long table as indices into the declared categories."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_count, format_list, format_value
from stanirt.core.indexing import find_unique_rows
from stanirt.core.labels import (
    Label,
    LabelLike,
    find_label_indices,
    format_rows,
    to_label,
    to_unique_labels,
)
from stanirt.data.layout import Layout, Table
from stanirt.formula.tokens import NUMBER_PATTERN
from stanirt.formula.variables import Factor, factorize_column

MISSING_CODE = -1
INVALID_CODE = -2  # neither a category nor a missing code

_BOOLEAN_VALUES = {"true": 1.0, "false": 0.0}


@dataclass(frozen=True, eq=False)
class Responses:
    """Parallel arrays with one entry per response, sorted by person, occasion and item."""

    person: Factor
    item: Factor
    occasion: Factor | None
    category: np.ndarray  # an index into the item's categories, or MISSING_CODE
    record: np.ndarray  # the positional index in the input table

    def take(self, indices: np.ndarray) -> Responses:
        """Return the responses that an index array or a boolean mask selects."""
        return Responses(
            person=self.person.take(indices),
            item=self.item.take(indices),
            occasion=None if self.occasion is None else self.occasion.take(indices),
            category=self.category[indices],
            record=self.record[indices],
        )

    def drop_missing(self) -> Responses:
        """Remove missing responses, but keep every person and item as a factor level."""
        return self.take(self.category >= 0)


def read_responses(
    data: pd.DataFrame, layout: Layout, get_categories: Callable[[Label], Sequence[Label]]
) -> Responses:
    """Read every response in `data`, including missing ones.

    `get_categories` returns an item's declared categories. Any value that is neither one of them
    nor missing is an error.
    """
    table = Table(data)
    person = _read_persons(table, layout)
    occasion = None if layout.occasion is None else table.read_factor(layout.occasion)

    if layout.item is None:
        _validate_unique_records(person, None, occasion)
        items = layout.items
        records_by_item = [np.arange(len(data))] * len(items)
        columns = (table[label] for label in items)
    else:
        item = table.read_factor(layout.item)
        _validate_unique_records(person, item, occasion)
        items = layout.items or item.levels
        records_by_item = _group_records_by_item(item, items)
        response_column = table[layout.response]
        columns = (response_column.iloc[records] for records in records_by_item)

    codes_by_item = []
    for label, records, column in zip(items, records_by_item, columns, strict=True):
        categories = get_categories(label)
        codes = _encode_column(column, categories, layout.missing)
        _validate_codes(codes, column, label, person.take(records), categories)
        codes_by_item.append(codes)

    record_indices = np.concatenate(records_by_item)
    record_counts = [len(records) for records in records_by_item]
    item_codes = np.repeat(np.arange(len(items), dtype=np.int32), record_counts)
    responses = Responses(
        person=person.take(record_indices),
        item=Factor(items, item_codes),
        occasion=None if occasion is None else occasion.take(record_indices),
        category=np.concatenate(codes_by_item),
        record=record_indices,
    )
    return _sort_responses(responses)


def expand_responses(
    category: np.ndarray, mapping: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the response index, node index and binary outcome of each node that is reached."""
    is_reached = ~np.isnan(mapping)
    response_indices, node_indices = np.nonzero(is_reached[category])
    outcomes = mapping[category[response_indices], node_indices]
    return response_indices, node_indices.astype(np.int32), outcomes


def has_only_invalid_values(
    column: pd.Series, categories: Iterable[Label], missing: Sequence[Label]
) -> bool:
    """Return whether `column` has non-missing values, none of which is among `categories`."""
    codes = _encode_column(column, list(dict.fromkeys(categories)), missing)
    return bool((codes == INVALID_CODE).any() and not (codes >= 0).any())


def match_label(column: pd.Series, label: LabelLike) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the values that match `label` as a response would, and of missing values."""
    codes = _encode_column(column, to_unique_labels([label], "codes"), ())
    return codes == 0, codes == MISSING_CODE


def validate_no_missing_codes(
    column: pd.Series, description: str, missing: Sequence[Label]
) -> None:
    """Reject a covariate that contains one of the `missing` codes, matched as in a response."""
    if not missing or column.dtype.kind == "b":
        return
    code_indices = _encode_column(column, missing, ())
    is_missing = code_indices >= 0
    if is_missing.any():
        code = format_value(missing[code_indices[is_missing][0]])
        raise StanirtError(
            f"{description} is missing in {format_rows(column.index, is_missing)}, because "
            f"missing= lists {code}. Supply the values or remove those rows; stanirt does not "
            f"drop rows automatically. If {code} is a valid value of this column, replace it "
            "with NaN in the responses, and do not list it."
        )


def _read_persons(table: Table, layout: Layout) -> Factor:
    """Return each record's person. The levels are sorted for long data only."""
    is_long = layout.item is not None
    if layout.person is not None:
        return table.read_factor(layout.person, sort=is_long)
    index = table.data.index
    # An unnamed, unique index numbers the records, so it would give each response a new person.
    if is_long and index.is_unique and index.name is None:
        raise StanirtError("Long data requires person=, the column of person IDs.")
    person_ids = pd.Series(index.to_flat_index(), index=index)
    return Factor.from_series(person_ids, "The index, which identifies the persons,", sort=is_long)


def _group_records_by_item(item: Factor, items: Sequence[Label]) -> list[np.ndarray]:
    """Return the indices of the records of each of `items` in long data."""
    sort_order = np.argsort(item.codes, kind="stable")
    boundaries = np.cumsum(np.bincount(item.codes))[:-1]
    records_by_level = np.split(sort_order, boundaries)
    level_indices = find_label_indices(items, item.levels, "item", "items=")
    return [records_by_level[index] for index in level_indices]


def _sort_responses(responses: Responses) -> Responses:
    # np.lexsort treats its last key as the primary one.
    factors = (responses.item, responses.occasion, responses.person)
    keys = [factor.codes for factor in factors if factor is not None]
    return responses.take(np.lexsort(keys))


def _encode_column(
    column: pd.Series, categories: Sequence[Label], missing: Sequence[Label]
) -> np.ndarray:
    """Return each value's index in `categories`, or MISSING_CODE or INVALID_CODE.

    An exact match takes precedence. Otherwise a value matches by its normalised form, unless
    labels with different codes share that form.
    """
    coded_labels = [(label, MISSING_CODE) for label in missing]
    coded_labels += [(label, index) for index, label in enumerate(categories)]
    exact_codes = {str(label): code for label, code in coded_labels}
    for label in missing:
        if exact_codes[str(label)] != MISSING_CODE:
            raise StanirtError(
                f"{format_value(label)} is both a category and a missing code. Remove it from "
                "one of the two."
            )
    normalised_codes: dict[str | float, int] = {}
    for label, code in coded_labels:
        key = _normalise_label(label)
        is_ambiguous = normalised_codes.get(key, code) != code
        normalised_codes[key] = INVALID_CODE if is_ambiguous else code

    def find_code(label: Label | None) -> int:
        if label is None:
            return MISSING_CODE
        if str(label) in exact_codes:
            return exact_codes[str(label)]
        return normalised_codes.get(_normalise_label(label), INVALID_CODE)

    value_indices, unique_values = factorize_column(column, f"Column {format_value(column.name)}")
    codes = [find_code(to_label(value)) for value in unique_values]
    codes.append(MISSING_CODE)  # a missing value has the index -1
    return np.array(codes, dtype=np.int16)[value_indices]


def _normalise_label(label: Label) -> str | float:
    """Return the value of a numeric or boolean label, and the case-folded text of any other."""
    text = str(label).casefold()
    if re.fullmatch(f"[+-]?{NUMBER_PATTERN}", text):
        return float(text)
    return _BOOLEAN_VALUES.get(text, text)


def _validate_codes(
    codes: np.ndarray, column: pd.Series, item: Label, person: Factor, categories: Sequence[Label]
) -> None:
    """Raise an error that describes the first invalid value in `column`, if there is one."""
    is_invalid = codes == INVALID_CODE
    if not is_invalid.any():
        return
    first_index = int(np.argmax(is_invalid))
    first_person = person.levels[person.codes[first_index]]
    value = column.iloc[first_index]
    if isinstance(value, np.generic):
        value = value.item()
    occurrence_count = int((column == value).sum())
    value_text = format_value(value)
    hint = f"If {value_text} marks a missing response, pass missing=[{value_text}]."
    if is_invalid.sum() > (codes >= 0).sum():
        hint += " If this column is not an item, list the items in items=."
    raise StanirtError(
        f"Item {format_value(item)} has the value {value_text} in "
        f"{format_count(occurrence_count, 'row')} (first: person {format_value(first_person)}); "
        f"its categories are {format_list(categories, 12)}. {hint}"
    )


def _validate_unique_records(person: Factor, item: Factor | None, occasion: Factor | None) -> None:
    """Reject records that have the same person, item and occasion."""
    factors = {"person": person, "item": item, "occasion": occasion}
    keys = {name: factor for name, factor in factors.items() if factor is not None}
    key_codes = [factor.codes for factor in keys.values()]
    unique_indices, inverse_indices = find_unique_rows(key_codes, len(person.codes))
    if len(unique_indices) == len(inverse_indices):
        return
    record_counts = np.bincount(inverse_indices)
    duplicate_index = np.argmax(record_counts > 1)
    record = unique_indices[duplicate_index]
    key_text = ", ".join(
        f"{name} {format_value(factor.levels[factor.codes[record]])}"
        for name, factor in keys.items()
    )
    if occasion is None:
        hint = "Remove the duplicates or, if they are repeated measures, pass occasion=."
    else:
        hint = "Remove the duplicates."
    raise StanirtError(f"There are {record_counts[duplicate_index]} rows for {key_text}. {hint}")
