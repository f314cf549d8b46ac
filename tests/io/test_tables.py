"""Tests of `read_table` on text files and workbooks, and of CSV output."""

import csv
import io
import re
import tracemalloc
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stanirt as si
from stanirt.io.tables import cells
from stanirt.io.tables.writing import format_csv
from tests.assertions import call_without_warnings, expect_error

CLEAN = "id,age,Q1,Q2\n007,20.5,1,NA\n010,31,2,None\n7,,3,yes\n"
OPTIONS = {"ids": "id", "numbers": "age", "labels": ["NA", "None", "yes"], "columns": ["Q1", "Q2"]}


def read_text(content, **options):
    return si.read_table(io.StringIO(content, newline=""), **options)


def build_workbook(records):
    workbook = openpyxl.Workbook()
    for record in records:
        workbook.active.append(record)
    return workbook


def serialise_workbook(workbook):
    workbook.save(buffer := io.BytesIO())
    return buffer.getvalue()


def read_xlsx(content, **options):
    return si.read_table(io.BytesIO(content), file_format="xlsx", **options)


def test_ids_and_declared_labels_remain_text():
    table = read_text(CLEAN, **OPTIONS)
    assert table["id"].tolist() == ["007", "010", "7"]
    assert table["Q2"].tolist() == ["NA", "None", "yes"]
    assert table["age"].fillna(-1).tolist() == [20.5, 31, -1]
    assert table["Q1"].dtype.kind == "i"
    default_table = read_text(CLEAN)
    assert default_table["id"].tolist() == ["007", "010", "7"]
    assert default_table["Q2"].isna().tolist() == [True, False, False]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "My survey, wave 2\n\n" + CLEAN,
        "My survey,,,\n,,,\n" + CLEAN.replace("\n", "\n,,,\n"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n", ",\n").replace("Q2,", "Q2"),
        CLEAN.replace("id,age,Q1,Q2", "ID,AGE,q1,q2"),
        CLEAN.replace("20.5", '"20,5"'),
        CLEAN + "Source: a simulated survey\n",
        CLEAN.replace("7,,3", "id,age,Q1,Q2\n7,,3"),
    ],
)
def test_layout_variant_gives_clean_table(content):
    table = call_without_warnings(read_text, content, **OPTIONS)
    expected = read_text(CLEAN, **OPTIONS)
    pd.testing.assert_frame_equal(table.set_axis(expected.index), expected)


@pytest.mark.parametrize("header", ['"","a","b"', '"a","b"'])
@pytest.mark.parametrize("marks", [",.", ";,"])
def test_r_row_names_become_index(header, marks):
    content = f'{header}\n"p1",1.125,2\n"p2",NA,-1.5e-04\n'
    table = read_text(content.translate(str.maketrans(",.", marks)))
    assert table.index.tolist() == ["p1", "p2"]
    assert table.fillna(0).to_dict("list") == {"a": [1.125, 0], "b": [2, -1.5e-4]}


@pytest.mark.parametrize(
    "labels", [["1.1", "1.10"], ["1E2", "100"], ["AA", "Aa", "aa"], ["1", "1.0"], ["a", "a."]]
)
def test_distinct_labels_remain_distinct(labels):
    table = read_text("group,y\n" + "".join(f"{label},1\n" for label in labels))
    assert table["group"].tolist() == labels


def test_numbers_argument_merges_spellings_of_one_number():
    assert read_text("x\n1.1\n1.10\n", numbers="x")["x"].tolist() == [1.1, 1.1]


def test_decimal_mark_is_determined_for_each_column():
    workbook = build_workbook([["id", "rt", "pets"], ["a", 1.125, "1,2"], ["b", 2.375, 2]])
    content = serialise_workbook(workbook)
    for table in (read_text('id,rt,pets\na,1.125,"1,2"\nb,2.375,2\n'), read_xlsx(content)):
        assert table["rt"].tolist() == [1.125, 2.375]
        assert table["pets"].tolist() == ["1,2", "2"]
    assert read_xlsx(content, decimal=",")["rt"].tolist() == [1.125, 2.375]


@pytest.mark.parametrize("content", ["a\tb\n1,234\t1\n", "a;b\n1.234;1\n", "a;b\n1,5;1\n2.5;1\n"])
def test_ambiguous_decimal_mark_is_never_guessed(content):
    with pytest.warns(si.StanirtWarning, match="decimal mark"):
        assert read_text(content)["a"].dtype == "str"
    with expect_error('Column "a"', "line", "--decimal"):
        read_text(content, numbers="a")


def test_decimal_argument_resolves_ambiguity():
    assert read_text("a\tb\n1,234\t1\n", decimal=",")["a"].tolist() == [1.234]
    assert read_text("a\tb\n1,234\t1\n", decimal=".")["a"].tolist() == [1234]


def test_index_is_position_in_file():
    assert read_text("Q1,Q2\n1,2\n,\n4,5\n").index.tolist() == [1, 3]


def test_quoted_field_may_span_many_lines():
    comment = "\n".join(["a line"] * 22)
    assert read_text(f'id,note\na,"{comment}"\nb,ok\n')["note"].tolist() == [comment, "ok"]


def test_quotes_that_join_complete_records_give_warning():
    with pytest.warns(si.StanirtWarning, match="lines 2 to 3"):
        read_text('id,Q1,note\na,1,"\nb,2,"\nc,4,ok\n')


def test_duplicate_and_unnamed_columns_are_retained():
    content = "id,Comment,Comment,\na,x,y,z\n"
    assert list(read_text(content, ids="id")) == ["id", "Comment", "Comment", "Unnamed: 4"]
    with expect_error("more than one", '"Comment"'):
        read_text(content, columns="Comment")


@pytest.mark.parametrize("encoding", ["cp932", "utf-16", "utf-16-le"])
def test_encoding_must_be_specified(encoding, tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("番号,有意味\n1,はい\n", encoding=encoding)
    assert si.read_table(path, encoding=encoding)["有意味"].tolist() == ["はい"]
    with expect_error("not utf-8", "cp932"):
        si.read_table(path)


@pytest.mark.parametrize(
    ("content", "phrases"),
    [
        ("", ["empty"]),
        ("a,b\n", ["no rows"]),
        ("1,3,2\n2,2,1\n", ["Line 1", "header"]),
        ("a,b,c\n1,2,3\n1,2\n4,5,6\n", ["Line 3", "2 fields"]),
        ("a,b,c\n1,2,3\n1,2,3,4\n4,5,6\n", ["Line 3", "4 fields"]),
        ("a,b,c\n1,2,3\n1,x,y,\n4,5,6\n", ["Line 3", "4 fields"]),
        ('a,b\n1,"x\ny"\n2\n', ["Line 4", "1 field"]),
        ('id,Q1,note\na,1,ok\nb,2,"so so\nc,4,ok\n', ["Line 3", "quote"]),
        ('id,Q1,note\na,1,ok\nb,2,"so so\nc,4,"ok"\n', ["Line 3", "quote"]),
        ("a,b\n" + "1,x\n" * 900 + '2,"x\n3,"y"\n', ["Line 902", "quote"]),
        ("a,b\n" + "1,x\n" * 900 + "2\n", ["Line 902", "1 field"]),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_malformed_text_is_rejected(content, phrases):
    with expect_error(*phrases):
        read_text(content)


def test_oversized_input_is_rejected(tmp_path, monkeypatch):
    path = tmp_path / "table.csv"
    with path.open("wb") as file:
        file.truncate(cells.MAX_BYTES + 1)
    with expect_error("512 MiB"):
        si.read_table(path)
    with expect_error("50,000,000 cells"):
        read_text("," * 10_000 + "\n" + "a\n" * 10_000)
    monkeypatch.setattr(cells, "MAX_BYTES", 10)
    with expect_error("size limit"):
        read_text(CLEAN)


def test_large_file_creates_no_python_object_for_each_cell(tmp_path):
    path = tmp_path / "table.csv"
    expected = pd.DataFrame(np.random.default_rng(1).integers(1, 6, (50_000, 20))).add_prefix("Q")
    expected.to_csv(path, index=False, quoting=csv.QUOTE_ALL)
    assert cells.parse_text(path.read_bytes(), "", "utf-8", None).columns[0].num_chunks > 1
    tracemalloc.start()
    try:
        table = si.read_table(path)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert np.array_equal(table, expected)
    assert peak_bytes < 3 * expected.memory_usage().sum()


def test_workbook_matches_csv():
    workbook = build_workbook(
        [
            ["A title"],
            [],
            ["id", "age", "Q1", "Q2"],
            [7, 20.5, 1, "NA"],
            ["010", 31, " 2", "None"],
            [],
            [7, None, 3.0, "yes"],
        ]
    )
    workbook.active["A4"].number_format = "000"
    workbook.create_sheet("notes")
    expected = read_text(CLEAN, **OPTIONS).set_axis([1, 2, 4])
    pd.testing.assert_frame_equal(read_xlsx(serialise_workbook(workbook), **OPTIONS), expected)

    workbook["notes"].append(["a note"])
    content = serialise_workbook(workbook)
    with expect_error('"Sheet"', '"notes"', "--sheet"):
        read_xlsx(content)
    assert len(read_xlsx(content, sheet="Sheet")) == 3
    with pytest.warns(si.StanirtWarning, match='only "Sheet"'):
        assert len(read_xlsx(content, ids="id")) == 3


def test_formula_requires_stored_value():
    content = serialise_workbook(build_workbook([["id", "Q1"], ["a", 1], ["b", "=1+1"]]))
    with expect_error('"Q1"', "line 3", "no stored value"):
        read_xlsx(content)
    for stored_cell, expected in ((' t="n"><f>1+1</f><v>2</v>', 2), (' t="str"><f>""</f><v/>', -1)):
        buffer = io.BytesIO()
        with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(buffer, "w") as target:
            for name in source.namelist():
                text = source.read(name).decode()
                target.writestr(name, re.sub("><f>.*?(?=</c>)", stored_cell, text))
        assert read_xlsx(buffer.getvalue())["Q1"].fillna(-1).tolist() == [1, expected]


def test_corrupt_workbook_is_rejected():
    content = bytearray(serialise_workbook(build_workbook([["id", "Q1"], ["a", 1]])))
    offset = content.index(b"xl/worksheets/sheet1.xml") + 30
    content[offset : offset + 40] = b"\xff" * 40
    with expect_error("not a valid xlsx file"):
        read_xlsx(content)


AWKWARD_LABELS = st.sampled_from(["007", "1.10", "1.1", "1E2", "NA", "=1+1", "AA", "aa", "名前"])
RANDOM_LABELS = st.text(",;\t|\"'\n\r #a1.é", max_size=8).map(str.strip)
RECORDS = st.lists(st.lists(AWKWARD_LABELS | RANDOM_LABELS, min_size=3, max_size=3), max_size=12)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    records=RECORDS,
    blank_positions=st.sets(st.integers(0, 11)),
    delimiter=st.sampled_from(cells.DELIMITERS),
    line_ending=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    leading_count=st.sampled_from([1, cells.BATCH_SIZE]),  # The latter reaches the fast path.
)
def test_every_written_record_is_read_back(
    records, blank_positions, delimiter, line_ending, quoting, leading_count
):
    names = ["id", "x", "y", "z"]
    body = [["p", "1", "2", "3"]] * leading_count
    for position, record in enumerate(records):
        if position in blank_positions:
            body.append([""] * len(names) if position % 2 else [])
        body.append([f"p{position}", *record])
    buffer = io.StringIO(newline="")
    writer = csv.writer(buffer, delimiter=delimiter, lineterminator=line_ending, quoting=quoting)
    writer.writerows([names, *body])
    table = call_without_warnings(read_text, buffer.getvalue(), ids=names)
    expected = {position: record for position, record in enumerate(body, 1) if any(record)}
    assert table.index.tolist() == list(expected)
    assert table.fillna("").to_numpy().tolist() == list(expected.values())


def test_format_csv_escapes_formulas():
    index = pd.Index(["=1+1", "@SUM(A1)", "-2", "a;=b"], name="id")
    table = pd.DataFrame({"=x": [-1.5, 2, 3, 4]}, index)
    expected = ['"id","\'=x"', '"\'=1+1",-1.5', '"\'@SUM(A1)",2.0', '"-2",3.0', '"a;=b",4.0']
    assert format_csv(table).splitlines() == expected
