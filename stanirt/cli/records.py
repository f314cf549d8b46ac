"""Loading of the input file, and validation that each record describes a person."""

import re
from argparse import Namespace
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from stanirt.core.errors import StanirtError, warn
from stanirt.core.formatting import format_list, format_value
from stanirt.core.labels import LabelLike, format_rows
from stanirt.io.tables.columns import ColumnValues, TextColumn, normalize_text
from stanirt.io.tables.loading import RawTable, load_table

SUMMARY_LABEL = re.compile(
    r"((class|grand|group|overall) )?(totals?|sum|mean|median|average|avg)( scores?)?[.:]?"
    r"|points possible|合計|平均点?"
)
SUMMARY_SEARCH_DEPTH = 5  # records at each end of the table


def load_input(options: Namespace, expected_names: Iterable[LabelLike]) -> RawTable:
    return load_table(
        options.file,
        [str(name) for name in expected_names if name is not None],
        encoding=options.encoding,
        sheet=options.sheet,
        delimiter="\t" if options.delimiter == "\\t" else options.delimiter,
        decimal=options.decimal,
        header=options.header,
    )


def _find_case_variants(labels: pd.Series) -> list[str]:
    """Return the first set of labels that differ only in case, spacing or a final full stop."""
    variants: dict[str, list[str]] = {}
    for label in map(str, labels.dropna().unique()):
        variants.setdefault(normalize_text(label).rstrip("."), []).append(label)
    return next((group for group in variants.values() if len(group) > 1), [])


def _validate_no_summary(labels: pd.Series, file_name: str) -> None:
    """Reject a record such as "Class average" at either end of the table."""
    ends = pd.concat([labels.head(SUMMARY_SEARCH_DEPTH), labels.tail(SUMMARY_SEARCH_DEPTH)])
    for label in ends.dropna():
        if SUMMARY_LABEL.fullmatch(normalize_text(str(label))):
            raise StanirtError(
                f"{file_name} has the row {format_value(label)}, which is not a person. Remove it."
            )


def _find_implicit_identifiers(table: RawTable, used_names: Iterable[str]) -> list[pd.Series]:
    """Return the values that name a single record in the unused columns that resemble IDs."""
    used_positions = set(map(table.get_position, used_names))
    identifiers = []
    for position, column in enumerate(table.columns):
        if position in used_positions or not isinstance(column, TextColumn):
            continue
        if position == 0 or len(column.texts) == len(column.codes):
            is_unique = np.bincount(column.codes)[column.codes] == 1
            labels = pd.Series(column.texts.take(column.codes), dtype="str")
            identifiers.append(labels.where(is_unique))
    return identifiers


def build_frame(
    table: RawTable, person: LabelLike, columns: Mapping[str, ColumnValues]
) -> pd.DataFrame:
    """Combine the converted `columns` with the person IDs, and validate the IDs."""
    frame = pd.DataFrame(columns, table.index)
    if person is None:
        identifiers = table.index.to_series()
        for labels in _find_implicit_identifiers(table, columns):
            _validate_no_summary(labels, table.file_name)
    else:
        frame[str(person)] = table.get_column(str(person)).to_identifiers()
        identifiers = frame[str(person)]
    _validate_no_summary(identifiers, table.file_name)
    if (is_missing := identifiers.isna().to_numpy()).any():
        positions = pd.RangeIndex(1, len(frame) + 1) if frame.index.hasnans else frame.index
        raise StanirtError(
            f"{table.file_name} has no person ID in {format_rows(positions, is_missing)}, counted "
            "from the header. Enter the IDs or remove those rows."
        )
    if variants := _find_case_variants(identifiers):
        raise StanirtError(
            f"The IDs {format_list(variants)} differ only in letter case, spacing or a full stop. "
            "Use one spelling for each person, and clearly distinct IDs for different persons."
        )
    return frame


def convert_predictors(
    table: RawTable, names: Iterable[LabelLike], numeric_names: Iterable[str]
) -> dict[str, ColumnValues]:
    """Convert the columns in `numeric_names` as covariates, and the other `names` as labels."""
    numeric_names = set(numeric_names)
    columns = {}
    for name in dict.fromkeys(str(name) for name in names if name is not None):
        column = table.get_column(name)
        columns[name] = column.to_numbers() if name in numeric_names else column.to_labels()
        values = pd.Series(columns[name])
        if values.dtype.kind == "O" and (variants := _find_case_variants(values)):
            warn(
                f"{column.description} has the similar values {format_list(variants)}, which are "
                "treated as distinct levels. If they are one level, use one spelling."
            )
    return columns
