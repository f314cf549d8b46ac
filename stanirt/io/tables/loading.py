"""Loading of a file in any supported format as named, unconverted columns."""

import io
import os
import pickle
import subprocess
import sys
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Literal

import numpy as np
import pandas as pd

from stanirt.core.errors import StanirtError, warn
from stanirt.core.formatting import format_list, format_value
from stanirt.core.validation import validate_choice
from stanirt.io.files import PathLike
from stanirt.io.tables import cells, readstat_worker, structure, workbook
from stanirt.io.tables.columns import Column, TextColumn, TypedColumn, normalize_text

type TableSource = PathLike | IO[str] | IO[bytes]
type FileFormat = Literal["csv", "xlsx", "sav", "dta", "parquet"]

FILE_FORMATS = ("csv", "xlsx", "sav", "dta", "parquet")
SUFFIX_ALIASES = {"xlsm": "xlsx", "zsav": "sav", "pq": "parquet"}
UNSUPPORTED_SUFFIXES = ("xls", "ods", "rds", "rdata", "sas7bdat")
UNNAMED_PREFIX = "Unnamed: "


@dataclass(frozen=True)
class RawTable:
    """The columns of a file before conversion. Names need not be unique."""

    file_name: str
    names: list[str]
    columns: list[Column]
    index: pd.Index  # row names, or else each record's position below the header

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for position, name in enumerate(self.names):
            positions.setdefault(normalize_text(name), []).append(position)
        return positions

    def find_positions(self, name: str) -> list[int]:
        """Return the columns named exactly `name`, or else those that match in any case."""
        matches = self._positions.get(normalize_text(name), [])
        return [position for position in matches if self.names[position] == name] or matches

    def get_position(self, name: str) -> int:
        positions = self.find_positions(name)
        if not positions:
            raise StanirtError(
                f"{self.file_name} has no column {format_value(name)}. Its columns are "
                f"{format_list(self.names, 12)}."
            )
        if len(positions) > 1:
            raise StanirtError(
                f"{self.file_name} has more than one column named {format_value(name)}."
            )
        return positions[0]

    def get_column(self, name: str) -> Column:
        return self.columns[self.get_position(name)]


def _read_content(source: TableSource, file_name: str) -> bytes | str:
    try:
        if isinstance(source, str | os.PathLike):
            path = Path(source).expanduser()
            if path.stat().st_size <= cells.MAX_BYTES:
                with path.open("rb") as file:  # The size of a pipe is not known in advance.
                    return file.read() if path.is_file() else _read_content(file, file_name)
        elif len(content := source.read(cells.MAX_BYTES + 1)) <= cells.MAX_BYTES:
            return content
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise StanirtError(f"Could not read {file_name}: {reason}.") from None
    raise StanirtError(f"{file_name} exceeds the size limit of {cells.MAX_BYTES >> 20} MiB.")


def _select_worksheet(
    worksheets: dict[str, cells.Records], names: set[str], file_name: str
) -> cells.Records:
    """Select the only worksheet with data, or the only one that has the expected columns."""
    nonblank = {title: records.find_nonblank() for title, records in worksheets.items()}
    titles = [title for title in worksheets if len(nonblank[title])]
    if not titles:
        raise StanirtError(f"{file_name} is empty.")
    if len(titles) == 1:
        return worksheets[titles[0]]
    matches = [
        title
        for title in titles
        if structure.find_named_header(worksheets[title], nonblank[title], names) is not None
    ]
    if len(matches) != 1:
        raise StanirtError(
            f"{file_name} has data in the worksheets {format_list(titles)}. Select one with "
            "--sheet or sheet=."
        )
    warn(f"Of the worksheets {format_list(titles)}, only {format_value(matches[0])} was read.")
    return worksheets[matches[0]]


def _build_text_table(
    records: cells.Records,
    file_name: str,
    expected_names: set[str],
    header: int | None,
    decimal: str | None,
) -> RawTable:
    nonblank = records.find_nonblank()
    if not len(nonblank):
        raise StanirtError(f"{file_name} is empty.")
    if header is None:
        header_index = structure.find_header(records, nonblank, expected_names, file_name)
    elif (is_header := records.line_numbers[nonblank] == header).any():
        header_index = nonblank[np.argmax(is_header)]
    else:
        raise StanirtError(f"Line {header} of {file_name} is empty, so it cannot be the header.")
    header_names, header_end = structure.read_header(records, header_index)
    indices = nonblank[nonblank > header_end]
    indices = structure.select_data_records(records, indices, header_index, file_name)
    header_names = structure.align_names(records, indices, header_names, file_name)

    line_numbers = records.line_numbers[indices]
    index = pd.RangeIndex(1, len(records) - header_end).take(indices - header_end - 1)
    names = []
    columns: list[Column] = []
    for position, header_name in enumerate(header_names):
        texts, codes = TextColumn.encode_cells(records.get_fields(indices, position))
        if not header_name and texts[:2].to_pylist() == [""]:
            continue
        name = unicodedata.normalize("NFC", header_name) or f"{UNNAMED_PREFIX}{position + 1}"
        description = f"Column {format_value(name)} of {file_name}"
        column = TextColumn(description, texts, codes, line_numbers, records.delimiter, decimal)
        if not header_name and not columns and index.dtype.kind == "i":
            index = pd.Index(column.to_identifiers())
        else:
            names.append(name)
            columns.append(column)
    return RawTable(file_name, names, columns, index)


def _load_typed_table(content: bytes, file_name: str, file_format: str) -> RawTable:
    """Load an SPSS, Stata or parquet file."""
    value_labels = {}
    if file_format == "parquet":
        from pyarrow import parquet

        file = parquet.ParquetFile(io.BytesIO(content))
        cells.validate_cell_count(file.metadata.num_rows * file.metadata.num_columns, file_name)
        frame = file.read().to_pandas()
        if any(frame.index.names):
            frame = frame.reset_index(allow_duplicates=True)
    else:
        command = [
            sys.executable,
            "-P",
            readstat_worker.__file__,
            file_format,
            str(cells.MAX_CELLS),
        ]
        process = subprocess.run(command, input=content, capture_output=True, check=False)
        if process.returncode:
            error_lines = process.stderr.decode(errors="replace").splitlines()
            reason = (
                error_lines[-1] if process.returncode == 1 and error_lines else "ReadStat crashed"
            )
            raise StanirtError(f"Could not read {file_name} as a {file_format} file: {reason}.")
        cell_count, values_by_name, value_labels = pickle.loads(process.stdout)
        cells.validate_cell_count(cell_count, file_name)
        frame = pd.DataFrame(values_by_name)
    if not len(frame):
        raise StanirtError(f"{file_name} has no rows.")
    columns: list[Column] = [
        TypedColumn(
            f"Column {format_value(name)} of {file_name}", values, value_labels.get(name, {})
        )
        for name, values in frame.items()
    ]
    has_default_index = frame.index.equals(pd.RangeIndex(len(frame)))
    index = pd.RangeIndex(1, len(frame) + 1) if has_default_index else frame.index
    return RawTable(file_name, list(map(str, frame.columns)), columns, index)


def load_table(
    source: TableSource,
    expected_names: Iterable[str] = (),
    *,
    file_format: FileFormat | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: int | None = None,
) -> RawTable:
    """Load a file. `expected_names` identify its header; see `read_table` for the options."""
    validate_choice("decimal", decimal, (None, ".", ","))
    validate_choice("file_format", file_format, (None, *FILE_FORMATS))
    if isinstance(source, str | os.PathLike):
        file_name = os.fspath(source)
    elif hasattr(source, "read"):
        file_name = str(getattr(source, "name", "the input"))
    else:
        raise StanirtError(f"path must be a path or a file object; got {type(source).__name__}.")
    suffix = file_format or Path(file_name).suffix.lower().removeprefix(".")
    suffix = SUFFIX_ALIASES.get(suffix, suffix)
    if suffix in UNSUPPORTED_SUFFIXES:
        raise StanirtError(f"{file_name} is a .{suffix} file. Save it as xlsx or CSV.")
    content = _read_content(source, file_name)
    keys = set(map(normalize_text, expected_names))

    if suffix == "csv" or suffix not in FILE_FORMATS:
        records = cells.parse_text(content, file_name, encoding, delimiter)
    elif isinstance(content, str):
        raise StanirtError(f"{file_name} is a {suffix} file, so it must be opened in binary mode.")
    else:
        try:
            if suffix != "xlsx":
                return _load_typed_table(content, file_name, suffix)
            worksheets = workbook.parse_workbook(content, file_name, sheet, decimal or ".")
        except StanirtError, ImportError:
            raise
        except Exception as error:  # These libraries raise many types for a corrupt file.
            raise StanirtError(f"{file_name} is not a valid {suffix} file: {error}.") from error
        records = _select_worksheet(worksheets, keys, file_name)
    del content  # reduces peak memory
    return _build_text_table(records, file_name, keys, header, decimal)
