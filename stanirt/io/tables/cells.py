"""Parsing of delimited text into records of text cells."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from stanirt.core.errors import StanirtError, warn
from stanirt.core.formatting import format_value

DELIMITERS = ",;\t|"
MAX_BYTES = 2**29  # of a file, and of a workbook after decompression
MAX_CELLS = 50_000_000  # of a binary file, whose size does not bound its cell count
SAMPLE_LINE_COUNT = 200
BATCH_SIZE = 500  # records; a larger batch of Python lists triggers more garbage collection
RECORD_TYPE = pa.list_(pa.string())
LINE_BREAK = re.compile(r"\r\n?|\n")
UNCALCULATED = "#UNCALCULATED!"  # the text of a formula cell that has no stored value


def validate_cell_count(cell_count: int, file_name: str) -> None:
    if cell_count > MAX_CELLS:
        raise StanirtError(f"{file_name} exceeds the limit of {MAX_CELLS:,} cells.")


@dataclass(frozen=True)
class Records:
    """Every record of a file, including blank ones. A worksheet has no delimiter."""

    columns: list[pa.ChunkedArray]  # with "" where a record has too few fields
    field_counts: np.ndarray
    line_numbers: np.ndarray  # where each record starts
    delimiter: str | None

    @classmethod
    def from_batches(
        cls,
        batches: list[pa.Array],
        line_numbers: np.ndarray,
        delimiter: str | None,
        file_name: str,
    ) -> Records:
        """Transpose batches of `RECORD_TYPE`."""
        records = pa.concat_arrays([pa.array([], RECORD_TYPE), *batches])
        batches.clear()  # reduces peak memory
        offsets = records.offsets.to_numpy()
        field_counts = np.diff(offsets)
        width = int(field_counts.max(initial=0))
        validate_cell_count(width * len(records) - len(records.values), file_name)  # the padding
        columns = []
        for position in range(width):
            indices = pa.array(offsets[:-1] + position, mask=field_counts <= position)
            columns.append(pa.chunked_array([records.values.take(indices).fill_null("")]))
        return cls(columns, field_counts, line_numbers, delimiter)

    def __len__(self) -> int:
        return len(self.field_counts)

    def get_record(self, index: int) -> list[str]:
        columns = self.columns[: self.field_counts[index]]
        return [column[index].as_py().strip() for column in columns]

    def get_fields(self, indices: np.ndarray, position: int) -> pa.ChunkedArray:
        """Return one field of the records at the increasing `indices`."""
        column = self.columns[position]
        if len(indices) and indices[-1] - indices[0] == len(indices) - 1:
            return column.slice(indices[0], len(indices))
        return column.take(indices)

    def find_nonblank(self) -> np.ndarray:
        """Return the indices of the records that contain more than whitespace."""
        is_nonblank = np.zeros(len(self), dtype=bool)
        pending = np.flatnonzero(self.field_counts)
        for position in range(len(self.columns)):
            fields = pc.utf8_trim_whitespace(self.get_fields(pending, position))
            has_text = pc.binary_length(fields).to_numpy() > 0
            is_nonblank[pending] = has_text
            pending = pending[~has_text]
            if not len(pending):
                break
        return np.flatnonzero(is_nonblank)


def _score_delimiter(lines: list[str], delimiter: str) -> tuple[int, int]:
    """Return how many records have the modal field count, and that count."""
    try:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        frequencies = Counter(map(len, reader))
    except csv.Error:
        return 0, 0
    return max(((count, size) for size, count in frequencies.items() if size > 1), default=(0, 0))


def _count_lines(record: list[str], delimiter: str, line_number: int) -> int:
    """Count the lines of a record, and warn if each of several could be a record itself."""
    lines = LINE_BREAK.split(delimiter.join(record))
    if len(lines) > 1 and all(line.count(delimiter) == len(record) - 1 > 0 for line in lines):
        warn(
            f"Quotes join lines {line_number} to {line_number + len(lines) - 1} into one record. "
            "If these lines are separate records, remove the quotes."
        )
    return len(lines)


def _iterate_lines(content: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")


def _parse_rectangular(content: bytes, offset: int, delimiter: str, width: int) -> pa.Table | None:
    """Parse RFC 4180 text that has one record of `width` fields per line, or else return None.

    This is the fast path for large files. Arrow's parser has no strict mode for quotes and no
    line numbers, so it is used only where it must agree with the standard library's.
    """
    if delimiter not in DELIMITERS or not width:
        return None
    buffer = pa.py_buffer(content)[offset:]
    if content.find(b'"', offset) >= 0:
        separators = rf"\x{ord(delimiter):02x}\r\n"
        field = rf'(?:"(?:[^"\r\n]|"")*"|[^"{separators}]*)'
        offsets = pa.py_buffer(np.array([0, len(buffer)], dtype=np.int32))
        text = pa.Array.from_buffers(pa.binary(), 1, [None, offsets, buffer])
        if not pc.match_substring_regex(text, f"^{field}(?:[{separators}]{field})*$")[0].as_py():
            return None
    names = list(map(str, range(width)))
    block_size = min(max(2**18, 2**12 * width), 2**26)  # Small blocks stay in the CPU cache.
    try:
        return pyarrow.csv.read_csv(
            buffer,
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=block_size),
            pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid:
        return None


def _append_table(records: Records, table: pa.Table, first_line: int) -> Records:
    columns = [
        pa.chunked_array([*leading.chunks, *remaining.chunks])
        for leading, remaining in zip(records.columns, table.columns, strict=True)
    ]
    field_counts = np.full(len(table), len(columns), dtype=np.int32)
    line_numbers = np.arange(first_line, first_line + len(table), dtype=np.int32)
    return Records(
        columns,
        np.concatenate([records.field_counts, field_counts]),
        np.concatenate([records.line_numbers, line_numbers]),
        records.delimiter,
    )


def _parse_records(content: bytes, delimiter: str, file_name: str) -> Records:
    """Parse UTF-8 text with the standard library's CSV reader in strict mode."""
    lines = _iterate_lines(content)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    batches: list[pa.Array] = []
    line_numbers = []
    remainder = None
    while remainder is None:
        first_line = reader.line_num + 1
        batch: list[list[str]] = []
        parse_error = None
        try:
            batch.extend(islice(reader, BATCH_SIZE))  # keeps the records before an error
        except csv.Error as error:
            parse_error = error
        starts = np.arange(first_line, first_line + len(batch) + 1, dtype=np.int32)
        if starts[-1] != reader.line_num + 1:
            for index, record in enumerate(batch):
                start = int(starts[index])
                starts[index + 1] = start + _count_lines(record, delimiter, start)
        if parse_error:
            raise StanirtError(
                f"Line {starts[-1]} of {file_name} starts a record that is not valid CSV "
                f"({parse_error}). Close each opening quote, and double any quote inside a field."
            )
        batches.append(pa.array(batch, RECORD_TYPE))
        line_numbers.append(starts[:-1])
        if len(batch) < BATCH_SIZE:
            break
        if len(batches) == 1:  # Titles and headers end within the first batch.
            offset = sum(
                len(line.encode()) for line in islice(_iterate_lines(content), reader.line_num)
            )
            remainder = _parse_rectangular(content, offset, delimiter, max(map(len, batch)))
    records = Records.from_batches(batches, np.concatenate(line_numbers), delimiter, file_name)
    return records if remainder is None else _append_table(records, remainder, reader.line_num + 1)


def parse_text(
    content: bytes | str, file_name: str, encoding: str, delimiter: str | None
) -> Records:
    """Decode and parse delimited text."""
    try:
        if isinstance(content, bytes):
            content = content.decode(encoding)
        content = content.encode().removeprefix(codecs.BOM_UTF8)
        if re.match(rb"[^\r\n]*?\0", content):
            raise UnicodeError("the first line contains NUL bytes")
    except LookupError:
        raise StanirtError(f"{format_value(encoding)} is not a text encoding.") from None
    except UnicodeError as error:
        raise StanirtError(
            f"{file_name} is not {encoding} text ({error}). Specify its encoding, such as cp932 "
            "for Japanese, cp1252 or utf-16, with --encoding or encoding=."
        ) from None
    if directive := re.match(rb'"?sep=([\t -~])"?(?=[\r\n])', content):  # written for Excel
        delimiter = delimiter or directive[1].decode()
        content = content[directive.end() :]
    if delimiter is None:
        sample = list(islice(_iterate_lines(content), SAMPLE_LINE_COUNT))
        delimiter = max(DELIMITERS, key=lambda candidate: _score_delimiter(sample, candidate))
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise StanirtError(
            "delimiter must be one character other than a quote or a line break; got "
            f"{format_value(delimiter)}."
        )
    return _parse_records(content, delimiter, file_name)
