"""The coding of a regression's text response as 0 and 1."""

import numpy as np
import pandas as pd
import pytest

from stanirt.data.binary_response import evaluate_response, find_response_levels
from stanirt.formula.expressions import Column, Evaluator
from tests.assertions import expect_error


def create_evaluator(values):
    column = pd.Series(values)
    rows = np.arange(len(column))
    return Evaluator(lambda _: Column(column, rows), column.index, rows, {})


@pytest.mark.parametrize(
    "values",
    [
        ["Yes", "no", "Yes"],
        pd.Categorical(["right", "wrong", "right"], ["wrong", "right"]),
        pd.Categorical([1, 0, 1], [1, 0]),
        [True, False, True],
        ["1", "0", "1"],
    ],
)
def test_second_level_is_coded_one(values):
    evaluator = create_evaluator(values)
    levels = find_response_levels(evaluator, "y")
    assert evaluate_response(evaluator, "y", levels).tolist() == [1, 0, 1]


def test_new_data_is_coded_with_fitted_levels():
    assert evaluate_response(create_evaluator(["yes"]), "y", ("no", "yes")).tolist() == [1]
    assert evaluate_response(create_evaluator([1]), "y", ("no", "yes")).tolist() == [1]
    with expect_error('Unknown level of y "maybe"'):
        evaluate_response(create_evaluator(["maybe"]), "y", ("no", "yes"))


@pytest.mark.parametrize(
    ("values", "phrase"),
    [(["yes"], "1 level"), (["no", "yes", "Yes"], "3 levels"), (["no", "yes", None], "missing")],
)
def test_response_without_two_levels_is_rejected(values, phrase):
    with expect_error('"y"', phrase):
        find_response_levels(create_evaluator(values), "y")
