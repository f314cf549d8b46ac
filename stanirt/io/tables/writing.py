"""CSV output in which a spreadsheet program never evaluates text as a formula."""

import csv
import re

import pandas as pd

from stanirt.formula.parser import NUMBER_PATTERN
from stanirt.io.files import PathLike, write_atomically

FORMULA_PREFIX = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
NEGATIVE_NUMBER = re.compile(f"-{NUMBER_PATTERN}")


def escape_csv_formula(cell: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet program would evaluate."""
    if isinstance(cell, str) and FORMULA_PREFIX.match(cell) and not NEGATIVE_NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell


def format_csv(table: pd.DataFrame) -> str:
    """Format a table and its index as CSV, with seven significant digits.

    Text is quoted, so that a program whose delimiter is the semicolon does not split it.
    """
    table = table.reset_index()
    for name in table.columns:
        if table[name].dtype.kind == "f":
            table[name] = [float(f"{value:.7g}") for value in table[name]]
        elif table[name].dtype.kind not in "biu":
            table[name] = table[name].map(escape_csv_formula)
    table = table.rename(columns=escape_csv_formula)
    return table.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC)


def write_csv(table: pd.DataFrame, path: PathLike) -> None:
    """Write a table atomically, with the byte-order mark by which Excel detects UTF-8."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(format_csv(table), encoding="utf-8-sig")
