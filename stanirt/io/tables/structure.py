"""Location of the header and the data records among the records of a file."""

import re
from collections import Counter
from itertools import zip_longest

import numpy as np
import pyarrow.compute as pc

from stanirt.core.errors import StanirtError, warn
from stanirt.core.formatting import format_count, format_list, format_value
from stanirt.io.tables.cells import Records
from stanirt.io.tables.columns import NUMBER_PATTERNS, normalize_text

SEARCH_DEPTH = 50  # nonblank records that are searched for the header
NUMBER = re.compile("|".join(NUMBER_PATTERNS.values()))
QUALTRICS_CAPTIONS = {("ResponseId", "Response ID"), ("StartDate", "Start Date")}


def _count_values(record: list[str]) -> int:
    return sum(map(bool, record))


def find_named_header(records: Records, nonblank: np.ndarray, names: set[str]) -> int | None:
    """Return the fullest leading record that has all the normalised `names`, if any."""
    leading = {int(index): records.get_record(index) for index in nonblank[:SEARCH_DEPTH]}
    matches = [index for index in leading if names <= set(map(normalize_text, leading[index]))]
    return max(matches, key=lambda index: _count_values(leading[index]), default=None)


def _is_surveymonkey_header(record: list[str]) -> bool:
    keys = [normalize_text(cell).replace("_", " ") for cell in record[:2]]
    return keys == ["respondent id", "collector id"]


def find_header(records: Records, nonblank: np.ndarray, names: set[str], file_name: str) -> int:
    """Return the index of the header, which may follow a title."""
    leading = [records.get_record(index) for index in nonblank[:SEARCH_DEPTH]]
    if _is_surveymonkey_header(leading[0]):
        return nonblank[0]
    if names and (index := find_named_header(records, nonblank, names)) is not None:
        return index
    # A title fills few columns. A header fills nearly all; R leaves the first one empty.
    width = max(map(_count_values, leading))
    position = next(
        position
        for position, record in enumerate(leading)
        if _count_values(record) + (not record[0]) >= 0.75 * width
    )
    header = leading[position]
    numbers = [cell for cell in header if NUMBER.match(cell)]
    is_sequence = len(numbers) > 2 and all(cell.isdecimal() and len(cell) < 9 for cell in numbers)
    is_sequence = is_sequence and (np.diff(list(map(int, numbers))) == 1).all()
    if 2 * len(numbers) >= _count_values(header) and not is_sequence:
        if position and len(leading[position - 1]) == len(header) - 1 > 1:
            return nonblank[position - 1]  # R's write.table writes a header one field short.
        raise StanirtError(
            f"Line {records.line_numbers[nonblank[position]]} of {file_name} has numbers instead "
            "of column names. Add a header, or specify its line with --header or header=."
        )
    return nonblank[position]


def _combine_surveymonkey_names(questions: list[str], choices: list[str]) -> list[str]:
    """Name each column by its matrix row, prefixed by its question where that is not unique."""
    frequencies = Counter(choices)
    names = []
    current_question = ""
    for question, choice in zip_longest(questions, choices, fillvalue=""):
        current_question = question or current_question
        if choice in ("", "Response", "Open-Ended Response"):
            names.append(question)
        else:
            names.append(choice if frequencies[choice] == 1 else f"{current_question} - {choice}")
    return names


def read_header(records: Records, header_index: int) -> tuple[list[str], int]:
    """Return the column names and the index of the last header record.

    Qualtrics adds a record of captions and, in CSV, one of import IDs. SurveyMonkey adds one
    that names the rows of matrix questions.
    """
    names = records.get_record(header_index)
    stop = min(header_index + 3, len(records))
    following = [records.get_record(index) or [""] for index in range(header_index + 1, stop)]
    if following and _is_surveymonkey_header(names) and not following[0][0]:
        return _combine_surveymonkey_names(names, following[0]), header_index + 1
    for offset, record in enumerate(following, 1):
        if any(cell.startswith('{"ImportId":') for cell in record):
            return names, header_index + offset
    if following and QUALTRICS_CAPTIONS.intersection(zip(names, following[0], strict=False)):
        return names, header_index + 1
    return names, header_index


def _is_sentence(record: list[str]) -> bool:
    return _count_values(record) == 1 and (record[0].startswith("#") or record[0].count(" ") > 1)


def select_data_records(
    records: Records, indices: np.ndarray, header_index: int, file_name: str
) -> np.ndarray:
    """Remove repetitions of the header and, with a warning, footnotes from `indices`."""
    names = records.get_record(header_index)
    first_fields = records.get_fields(indices, 0)
    is_data = pc.not_equal(first_fields, records.columns[0][header_index])
    is_data = is_data.to_numpy(zero_copy_only=False)
    for position in np.flatnonzero(~is_data):
        is_data[position] = records.get_record(indices[position]) != names
    indices = indices[is_data]

    # A footnote is a sentence alone in its record, below a first column that has few spaces.
    stop = len(indices)
    while stop and _count_values(names) > 1 and _is_sentence(records.get_record(indices[stop - 1])):
        stop -= 1
    if stop < len(indices):
        spaced_count = (
            pc.match_substring(pc.utf8_trim_whitespace(first_fields), " ").to_numpy().sum()
        )
        if spaced_count > max(3, len(indices) // 10):
            stop = len(indices)
    if stop < len(indices):
        lines = format_list(records.line_numbers[indices[stop:]].tolist())
        warn(f"Line {lines} of {file_name} was treated as a footnote and not as data.")
    if not stop:
        raise StanirtError(f"{file_name} has a header but no rows.")
    return indices[:stop]


def align_names(
    records: Records, indices: np.ndarray, names: list[str], file_name: str
) -> list[str]:
    """Return one name for each field, and reject records with a different field count."""
    field_counts = records.field_counts[indices]
    if records.delimiter is None:  # A worksheet omits trailing empty cells.
        return names + [""] * (field_counts.max() - len(names))
    named_count = len(np.trim_zeros(list(map(len, names)), "b"))  # without trailing delimiters
    if (field_counts == len(names) + 1).all():
        first_fields = records.get_fields(indices, 0)
        if not any(map(str.strip, records.get_fields(indices, len(names)).unique().to_pylist())):
            return names  # Every data record ends with a delimiter.
        if len(names) > 1 and len(first_fields.unique()) == len(indices):
            return ["", *names]  # R's write.table does not name the column of row names.
    is_invalid = (field_counts != len(names)) & (field_counts != named_count)
    if is_invalid.any():
        position = np.argmax(is_invalid)
        first_field = format_value(records.get_record(indices[position])[0])
        raise StanirtError(
            f"Line {records.line_numbers[indices[position]]} of {file_name}, which starts with "
            f"{first_field}, has {format_count(int(field_counts[position]), 'field')}, but the "
            f"header has {len(names)}. Add a delimiter, or quote a value that contains one."
        )
    return names
