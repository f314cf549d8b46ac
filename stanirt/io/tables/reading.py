"""The public function that reads a data file as a DataFrame."""

from collections.abc import Iterable
from typing import Literal

import pandas as pd

from stanirt.core.labels import LabelLike, to_list
from stanirt.io.tables.loading import FileFormat, TableSource, load_table


def read_table(
    path: TableSource,
    *,
    encoding: str = "utf-8",
    ids: Iterable[str] | str = (),
    numbers: Iterable[str] | str = (),
    labels: Iterable[LabelLike] = (),
    columns: Iterable[str] | str = (),
    sheet: str | None = None,
    delimiter: str | None = None,
    decimal: Literal[".", ","] | None = None,
    header: int | None = None,
    file_format: FileFormat | None = None,
) -> pd.DataFrame:
    r"""Read a CSV, TSV, xlsx, SPSS, Stata or parquet file.

    Each column of a text file or worksheet is converted independently. It becomes numeric only if
    every cell is a number and no two distinct cells, such as ``1.1`` and ``1.10``, have the same
    value. Codes such as ``007`` remain text. Titles, blank records and the additional header
    records of Qualtrics and SurveyMonkey are skipped. The missing-value codes of SPSS and Stata
    files become NaN.

    Parameters
    ----------
    path : str, os.PathLike or file object
        The file, of at most 512 MiB.
    encoding : str, default "utf-8"
        Encoding of a text file, such as ``"cp932"``, ``"cp1252"`` or ``"utf-16"``. It is never
        detected.
    ids : str or iterable of str, optional
        Columns to keep as text, in which only an empty cell is missing.
    numbers : str or iterable of str, optional
        Columns of measurements, in which ``1.1`` and ``1.10`` are equal and ``1,5`` is a number.
        An ambiguous decimal mark, or a word among the numbers, is then an error.
    labels : iterable of int or str, optional
        The response categories. A marker such as ``NA`` or ``None`` is not missing if it is
        listed. In SPSS and Stata files, a code whose value label is listed becomes that label.
    columns : str or iterable of str, optional
        Other expected columns. Like `ids` and `numbers`, they identify the header, match in any
        letter case, and take the spelling given here.
    sheet : str, optional
        Name of the worksheet. Required if several have data and the expected columns.
    delimiter : str, optional
        Field delimiter. By default, it is detected among comma, semicolon, tab and ``|``.
    decimal : {".", ","}, optional
        Decimal mark. By default, it is determined for each column.
    header : int, optional
        Line number of the header, counted from 1. By default, it is detected.
    file_format : {"csv", "xlsx", "sav", "dta", "parquet"}, optional
        Format of the file. The default follows its extension, and is otherwise ``"csv"``.

    Returns
    -------
    pandas.DataFrame
        One row for each nonblank record. The index is an unnamed first column, such as R's row
        names, or else the record's position below the header, counted from 1.

    Raises
    ------
    StanirtError
        If the file is unreadable, malformed or too large, or if a column in `ids` or `numbers`
        is absent or not unique.

    Examples
    --------
    >>> import io
    >>> import stanirt as si
    >>> si.read_table(io.StringIO("id;age;Q1\n007;20,5;1\n010;31;4\n"))
        id   age  Q1
    1  007  20.5   1
    2  010  31.0   4
    """
    id_names = list(map(str, to_list(ids, "ids")))
    number_names = list(map(str, to_list(numbers, "numbers")))
    expected_names = [*id_names, *number_names, *map(str, to_list(columns, "columns"))]
    categories = to_list(labels, "labels")
    table = load_table(
        path,
        expected_names,
        file_format=file_format,
        encoding=encoding,
        sheet=sheet,
        delimiter=delimiter,
        decimal=decimal,
        header=header,
    )
    names = list(table.names)
    for name in expected_names:
        if table.find_positions(name):
            names[table.get_position(name)] = name
    id_positions = set(map(table.get_position, id_names))
    number_positions = set(map(table.get_position, number_names))
    values = {}
    for position, column in enumerate(table.columns):
        if position in id_positions:
            values[position] = column.to_identifiers()
        elif position in number_positions:
            values[position] = column.to_numbers()
        else:
            values[position] = column.infer_values(categories)
    return pd.DataFrame(values, table.index, copy=False).set_axis(names, axis=1)
