"""Tests of the conversion of input files to models, without sampling."""

import csv
import json
import shlex
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest

import stanirt as si
from stanirt.cli import inputs
from stanirt.cli.arguments import build_parser
from stanirt.formula.variables import Factor
from stanirt.io.tables import readstat_worker
from tests.assertions import call_without_warnings, expect_error

SCALE = "--tree linear --categories 1,2,3,4,5"
CATEGORY_LABELS = ["never", "rarely", "sometimes", "often", "mostly", "always"]
REDCAP = """record_id,redcap_survey_identifier,mood_timestamp,q1,q2,mood_complete
11,,2026-03-01 09:00,1,2,2
12,,2026-03-01 09:30,4,5,2
"""
LIMESURVEY = "id,lastpage,G1[SQ001],G1[SQ002]\n1,2,1,2\n2,2,4,5\n"
SURVEYMONKEY = """Respondent ID,Collector ID,Email Address,Do you agree?,,,Age,And now?,
,,,"I read, often",I talk,I run,Open-Ended Response,I run,I swim
71,9,,1,2,3,30,1,2
72,9,,4,5,4,41,3,4
"""

pytestmark = pytest.mark.filterwarnings("ignore:.*reverse=:stanirt.StanirtWarning")


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def parse_options(command, path, arguments):
    return build_parser().parse_args([command, str(path), *shlex.split(arguments), "--out", "out"])


def build_spec(path, arguments):
    (model,) = inputs.build_item_models(parse_options("fit", path, arguments)).values()
    return model.spec


def write_text(content):
    Path("table.csv").write_text(content, encoding="utf-8")
    return "table.csv"


def get_items(spec):
    return list(spec.response_data.instrument.items)


def get_model_data(spec):
    """Return the outcomes and all variables, with labels as text."""
    model_data = {"outcome": spec.frame.outcome}
    for name, variable in spec.frame.variables.items():
        is_factor = isinstance(variable, Factor)
        model_data[name] = variable.labels.astype(str) if is_factor else variable.values
    return model_data


@pytest.mark.parametrize(
    ("content", "person", "other_column", "expected"),
    [
        ("id,sex,Q1,Q2\na,1,1,2\nb,2,4,5\n", "id", "sex", ["Q1", "Q2"]),
        ("id,Q1,Q2,Q3,wave1\na,1,1,2,1\nb,2,4,5,2\n", "id", "wave1", ["Q1", "Q2", "Q3"]),
        ('id,"it\'s, $x","a ""b"""\na,1,2\nb,4,5\n', "id", "$x", ["it's, $x", 'a "b"']),
        (REDCAP, "record_id", "mood_complete", ["q1", "q2"]),
        (LIMESURVEY, "id", "lastpage", ["G1[SQ001]", "G1[SQ002]"]),
    ],
)
def test_items_are_suggested_and_not_guessed(content, person, other_column, expected):
    arguments = f"{SCALE} --person {person}"
    with expect_error("--items is required", other_column) as error:
        build_spec(write_text(content), arguments)
    suggestion = str(error.value).rpartition("for example: ")[2]
    assert get_items(build_spec("table.csv", f"{arguments} {suggestion}")) == expected


def test_numbered_series_are_default_items():
    path = write_text("id,age,A1,A2,O1,O2\na,20,1,2,3,4\nb,31,2,3,4,5\n")
    spec = build_spec(path, f"{SCALE} --person id --formula 'node + age + (1 | person)'")
    assert get_items(spec) == ["A1", "A2", "O1", "O2"]


def test_brackets_in_pattern_are_literal():
    spec = build_spec(write_text(LIMESURVEY), f"{SCALE} --items 'G1[SQ*]'")
    assert get_items(spec) == ["G1[SQ001]", "G1[SQ002]"]


def test_unused_columns_cause_no_error():
    workbook = openpyxl.Workbook()
    workbook.active.append(["id", "Q1", "Q2", "Comment", "Comment", "total", None])
    workbook.active.append(["a", 1, 2, "1,234", "good", "=B2+C2", "x"])
    workbook.active.append(["b", 4, 5, "2.5", "average", "=B3+C3"])
    workbook.save("table.xlsx")
    assert get_items(build_spec("table.xlsx", f"{SCALE} --person id --items Q*")) == ["Q1", "Q2"]


def test_items_and_groups_are_labels():
    content = "id,q,y,g\na,1.1,1,1E2\na,1.10,2,1E2\nb,1.1,4,100\nb,1.10,5,100\n"
    formula = "node + (1 | g) + (1 | person)"
    arguments = f"{SCALE} --person id --item q --response y --formula '{formula}'"
    spec = build_spec(write_text(content), arguments)
    assert get_items(spec) == ["1.1", "1.10"]
    assert set(get_model_data(spec)["|g"]) == {"1E2", "100"}


def test_case_distinguishes_levels_but_not_responses():
    path = write_text("id,gene,Q1,Q2\na,AA,YES,no\nb,Aa,No.,yes\nc,aa,no,Yes\n")
    arguments = "--tree linear --categories no,yes --person id --formula 'gene + (1 | person)'"
    with pytest.warns(si.StanirtWarning, match="distinct levels"):
        spec = build_spec(path, arguments)
    assert set(get_model_data(spec)["gene"]) == {"AA", "Aa", "aa"}
    assert spec.response_data.responses.category.tolist() == [1, 0, 0, 1, 0, 1]


def test_covariates_are_numbers():
    content = "id;age;Q1;Q2\na;20,5;1;2\nb;20,50;4;5\nc;1.031,25;2;3\n"
    arguments = f"{SCALE} --person id --formula 'node + age + (1 | person)'"
    spec = build_spec(write_text(content), arguments)
    assert set(get_model_data(spec)["age"]) == {20.5, 1031.25}
    new_data = inputs.read_new_responses(parse_options("fit", "table.csv", ""), spec)
    assert new_data["age"].tolist() == [20.5, 20.5, 1031.25]
    with expect_error('"about 20"', "line 3"):
        build_spec(write_text(content.replace("20,50", "about 20")), arguments)


def test_scoring_input_reports_absent_items():
    spec = build_spec(write_text("Q1,Q2\n1,2\n4,5\n"), SCALE)
    options = parse_options("fit", write_text("q1,Q22\n1,2\n"), "")
    with pytest.warns(si.StanirtWarning, match='"Q2"'):
        assert list(inputs.read_new_responses(options, spec)) == ["Q1"]


def test_default_ids_are_positions_in_file():
    spec = build_spec(write_text("Q1,Q2\n1,2\n,\n4,5\n"), SCALE)
    assert spec.response_data.responses.person.levels == (1, 3)


@pytest.mark.parametrize("person_option", ["", "--person Student"])
@pytest.mark.parametrize(
    ("content", "label"),
    [
        ("Student,score\nAnn,3\nBob,15\nAverage,9\n", "Average"),
        ("score,Student\n3,Ann\n15,Bob\n9,Class average\n", "Class average"),
        ('Student,score\n    Points Possible,20\n"Kim, Jo",3\n"Ito, Al",15\n', "Points Possible"),
    ],
)
def test_summary_row_is_rejected(content, label, person_option):
    options = parse_options("ability", write_text(content), f"--trials 20 {person_option}")
    with expect_error(f'"{label}"', "not a person"):
        inputs.read_scores(options)


@pytest.mark.parametrize(
    ("identifier", "phrase"), [("ANN", "letter case"), ("", "no person ID in 1 row (2)")]
)
def test_invalid_id_is_rejected(identifier, phrase):
    path = write_text(f"name,score\nAnn,3\n{identifier},4\n")
    with expect_error(phrase):
        inputs.read_scores(parse_options("ability", path, "--trials 20 --person name"))


@pytest.mark.parametrize("arguments", ["", "--person 'Respondent ID'"])
def test_surveymonkey_header_names_matrix_rows(arguments):
    spec = build_spec(write_text(SURVEYMONKEY), f"{SCALE} {arguments} --items 'I *,*I run'")
    expected = ["I read, often", "I talk", "I swim", "Do you agree? - I run", "And now? - I run"]
    assert get_items(spec) == expected
    assert si.read_table("table.csv")["Age"].tolist() == [30, 41]


def write_exports(table, items):
    """Write `table` in every format, with missing-value codes and value labels."""
    value_labels = {item: dict(enumerate(CATEGORY_LABELS, 1)) for item in items}
    table.to_parquet("table.parquet")
    pyreadstat.write_sav(
        table.fillna(dict.fromkeys(items, -99)),
        "table.sav",
        variable_value_labels=value_labels,
        missing_ranges={item: [-99] for item in items},
    )
    pyreadstat.write_dta(
        table.astype(dict.fromkeys(items, object)).fillna(dict.fromkeys(items, "a")),
        "table.dta",
        variable_value_labels=value_labels,
        missing_user_values={item: ["a"] for item in items},
    )
    export = table.assign(ResponseId="R_1")
    captions = [*(f"Question {name},\nas shown" for name in table), "Response ID"]
    import_ids = [json.dumps({"ImportId": name}, separators=",:") for name in export]
    with Path("qualtrics.csv").open("w", newline="") as file:
        csv.writer(file).writerows([export.columns, captions, import_ids])
        export.to_csv(file, header=False, index=False)
    return ["table.sav", "table.dta", "table.parquet", "qualtrics.csv"]


@pytest.mark.parametrize("source", ["simulated", "bfi.csv"])
def test_every_format_gives_model_data_of_csv(source, shared_data):
    if source == "simulated":
        rng = np.random.default_rng(1)
        table = pd.DataFrame(rng.integers(1, 7, (60, 4)), columns=["A1", "A2", "O4", "O5"])
        table = table.mask(rng.random(table.shape) < 0.1)
        table = table.assign(id=range(100, 160), age=rng.integers(180, 700, 60) / 10)
        table.to_csv(csv_path := "table.csv", index=False)
    else:
        table = shared_data(source)
        csv_path = shared_data(source, path_only=True)
    arguments = "--tree linear --person id --items A1..O5 --formula 'item + age + (1 | person)'"
    by_code = f"{arguments} --categories 1,2,3,4,5,6"
    by_label = f"{arguments} --categories {','.join(CATEGORY_LABELS).upper()}"
    expected_spec = call_without_warnings(build_spec, csv_path, by_code)
    cases = [(path, by_code) for path in write_exports(table, get_items(expected_spec))]
    for path, case_arguments in [*cases, ("table.sav", by_label), ("table.dta", by_label)]:
        spec = call_without_warnings(build_spec, path, case_arguments)
        np.testing.assert_equal(get_model_data(spec), get_model_data(expected_spec), err_msg=path)


def test_qualtrics_workbook_has_two_header_records():
    records = [["ResponseId", "Q1", "Q2"], ["Response ID", "I read", "I run"], ["R_1", 1, 2]]
    pd.DataFrame(records).to_excel("table.xlsx", header=False, index=False)
    assert si.read_table("table.xlsx").to_numpy().tolist() == records[2:]


def test_conflict_between_codes_and_value_labels_gives_warning():
    value_labels = {"Q1": {1: "0", 2: "1"}}
    pyreadstat.write_sav(pd.DataFrame({"Q1": [1, 2]}), "a.sav", variable_value_labels=value_labels)
    with pytest.warns(si.StanirtWarning, match="codes were used"):
        assert si.read_table("a.sav", labels=[0, 1, 2])["Q1"].tolist() == [1, 2]


@pytest.mark.parametrize("file_format", ["sav", "dta", "parquet"])
def test_corrupt_binary_file_is_rejected(file_format):
    write_exports(pd.DataFrame({"Q1": [1.0, None]}), ["Q1"])
    path = Path(f"table.{file_format}")
    path.write_bytes(path.read_bytes()[:200])
    with expect_error(path.name, f"{file_format} file"):
        si.read_table(path)


def test_readstat_crash_becomes_error(monkeypatch):
    Path("crash.py").write_text("import os, signal\nos.kill(os.getpid(), signal.SIGKILL)\n")
    monkeypatch.setattr(readstat_worker, "__file__", "crash.py")
    Path("table.sav").touch()
    with expect_error("table.sav", "crashed"):
        si.read_table("table.sav")
