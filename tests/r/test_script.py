"""The R scripts that `write_r` generates."""

import re

import numpy as np
import pandas as pd
import pytest

import stanirt as si
from tests.assertions import call_without_warnings, expect_error, mark_slow_cases
from tests.reference.cases import GENERAL_CASES, define_ragged
from tests.references.models import BIG_FIVE_FILE, REFERENCE_DIRECTORY, REFERENCE_MODELS

DECIMAL_NUMBER = re.compile(r"-?\d+\.\d+(?:e[-+]?\d+)?")
BASIS_MATRIX = re.compile(r"(?<=%\*% )matrix\(c\(([^)]*)\), (\d+)\)")


def parse_script(script):
    """Split a script into lines of code and numbers, which may differ by rounding error.

    Coefficients with i.i.d. normal priors give the same model under every orthonormal basis of a
    subspace, so a basis B is represented by its projection matrix B'B.
    """
    numbers = []
    for values, row_count in BASIS_MATRIX.findall(script):
        basis = np.array(values.split(","), float).reshape(int(row_count), -1, order="F")
        numbers.extend((basis.T @ basis).ravel())
    code = BASIS_MATRIX.sub(r"matrix(<basis>, \2)", script)
    code = re.sub(r"^# Written by stanirt \S+", "# Written by stanirt <version>", code)
    numbers.extend(map(float, DECIMAL_NUMBER.findall(code)))
    return DECIMAL_NUMBER.sub("<number>", code).splitlines(), numbers


@pytest.mark.parametrize("name", mark_slow_cases(REFERENCE_MODELS, "big_five"))
def test_script_matches_stored_script(name, shared_data, tmp_path):
    if name.startswith("big_five"):
        shared_data(BIG_FIVE_FILE)  # Skips the test if the file is absent.
    REFERENCE_MODELS[name].write_script(tmp_path)
    lines, numbers = parse_script((tmp_path / "model.R").read_text())
    stored_script = (REFERENCE_DIRECTORY / name / "model.R").read_text()
    expected_lines, expected_numbers = parse_script(stored_script)
    assert lines == expected_lines
    np.testing.assert_allclose(numbers, expected_numbers, rtol=1e-12, atol=1e-14)


def test_labels_appear_only_in_string_literals(tmp_path):
    code_label = '"); system("true"); #\n\\'
    table = pd.DataFrame({"y": [1.0, 2, 4, 3], "a`b": 1, "x); q(": [code_label, "b"] * 2})
    si.Model("y ~ `x); q(`", table).write_r(tmp_path)
    script = (tmp_path / "model.R").read_text()
    unquoted_code = "".join(part for line in script.splitlines() for part in line.split('"')[::2])
    assert "system" in script
    assert "system" not in unquoted_code
    assert "q(" not in unquoted_code


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("content loading", "one latent trait"),
        ("acquiescence shift", "one latent trait"),
        ("styles", "one latent trait"),
        ("acquiescence mixture", "sums over paths"),
        ("guessing with random items", "sums over paths"),
        ("two paths", "sums over paths"),
    ],
)
def test_general_models_write_no_script(name, reason, tmp_path):
    with expect_error(reason, "to_stan()"):
        call_without_warnings(GENERAL_CASES[name]).write_r(tmp_path)
    assert not list(tmp_path.iterdir())


def test_script_gives_each_item_its_own_thresholds(tmp_path):
    # The items have 1, 4, 2, 4, 3 and 2 steps, and brms orders the thresholds by item.
    call_without_warnings(define_ragged("partial_credit")).write_r(tmp_path)
    data = pd.read_csv(tmp_path / "data.csv")
    assert data.groupby("itemnumber")["stepcount"].unique().explode().tolist() == [1, 4, 2, 4, 3, 2]
    script = (tmp_path / "model.R").read_text()
    assert "thres(stepcount, gr = itemnumber)" in script
    assert "normal_lpdf(mean(-merged_Intercept[{1, 2, 6, 8, 12, 15}]) | 0, 5)" in script
    assert "normal_lpdf(-merged_Intercept[{5, 11}] | 0, 3)" in script
    brms_names = re.findall(r'"b_Intercept\[(\d),(\d)\]"', script)
    assert brms_names == re.findall(r'"b\[item\[Q(\d)\]:node\[step(\d)\]\]"', script)
    assert len(brms_names) == 16
