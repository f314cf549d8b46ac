"""Parsing of xlsx worksheets into records of text cells."""

import io
import warnings
import zipfile
from itertools import batched
from typing import Any

import numpy as np
import pyarrow as pa

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_list, format_value
from stanirt.io.tables.cells import (
    BATCH_SIZE,
    MAX_BYTES,
    RECORD_TYPE,
    UNCALCULATED,
    Records,
    validate_cell_count,
)


def _format_cell(cell: Any, decimal: str) -> str:
    """Format a cell as text. Numbers get the decimal mark with which text cells are parsed."""
    if type(cell.value) not in (int, float):
        return "" if cell.value is None else str(cell.value)
    if cell.value % 1:
        return str(cell.value).replace(".", decimal)
    is_zero_padded = set(cell.number_format) == {"0"}  # 7 displayed as 007
    return str(int(cell.value)).zfill(len(cell.number_format) if is_zero_padded else 0)


def _parse_worksheet(values: Any, formulas: Any, decimal: str, file_name: str) -> Records:
    """Parse two views of a worksheet, as openpyxl loads either stored values or formulas."""
    from openpyxl.cell.read_only import EMPTY_CELL

    values.reset_dimensions()  # Some writers store wrong dimensions.
    formulas.reset_dimensions()
    formula_rows = enumerate(formulas.iter_rows())  # advanced only as far as necessary
    batches = []
    cell_count = 0
    for rows in batched(enumerate(values.iter_rows()), BATCH_SIZE, strict=False):
        batch = []
        for row_index, row in rows:
            cell_count += len(row) + 1
            validate_cell_count(cell_count, file_name)
            record = [_format_cell(cell, decimal) for cell in row]
            # A formula whose stored value is "" has the data type "str".
            valueless_positions = [
                position
                for position, cell in enumerate(row)
                if cell.value is None and cell is not EMPTY_CELL and cell.data_type == "n"
            ]
            if valueless_positions:
                formula_row = next(cells for index, cells in formula_rows if index == row_index)
                for position in valueless_positions:
                    if formula_row[position].data_type == "f":
                        record[position] = UNCALCULATED
            batch.append(record)
        batches.append(pa.array(batch, RECORD_TYPE))
    line_numbers = np.arange(1, sum(map(len, batches)) + 1)
    return Records.from_batches(batches, line_numbers, None, file_name)


def parse_workbook(
    content: bytes, file_name: str, sheet: str | None, decimal: str
) -> dict[str, Records]:
    """Parse the worksheet named `sheet`, or else every visible worksheet."""
    import openpyxl

    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise StanirtError(f"{file_name} decompresses to more than {MAX_BYTES >> 20} MiB.")
    with warnings.catch_warnings(action="ignore"):  # about styles and extensions
        values = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        formulas = openpyxl.load_workbook(io.BytesIO(content), read_only=True)
        if sheet is not None and sheet not in values.sheetnames:
            raise StanirtError(
                f"{file_name} has no worksheet {format_value(sheet)}. Its worksheets are "
                f"{format_list(values.sheetnames)}."
            )
        visible = [entry.title for entry in values.worksheets if entry.sheet_state == "visible"]
        return {
            title: _parse_worksheet(values[title], formulas[title], decimal, file_name)
            for title in ([sheet] if sheet else visible)
        }
