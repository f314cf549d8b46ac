"""The order of factor levels, and the types of column that can be covariates."""

import pandas as pd
import pytest

import stanirt as si
from stanirt.formula.terms import get_column_labels
from stanirt.formula.variables import Factor
from tests.assertions import expect_error
from tests.formula.tables import TABLE

# The results of sort() in R, after icuSetCollate(locale = "en_US").
R_SORTED_WORDS = (
    "_x|(a)|<5|>5|10x|1x|2x|5-9|5+|a b|a c|a_b|a-b|a.b|A1|a10|a2|ab|ad|æ|af|control|Control|e|E|é|"
    "f|o|Ø|p|ss|ß|st|Treatment|Z"
)
R_SORTED_CHARACTERS = "_-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$0123456789aAbBcCyYzZ"
R_SORTED_RANGES = ["≤0", "1\N{EN DASH}2", "10\N{EN DASH}12", "none"]
DATES = pd.Series(pd.date_range("2020-01-01", periods=30).repeat(2))


@pytest.mark.parametrize(
    "expected", [R_SORTED_WORDS.split("|"), list(R_SORTED_CHARACTERS), R_SORTED_RANGES]
)
def test_text_levels_are_sorted_as_in_r(expected):
    factor = Factor.from_series(pd.Series(expected[::-1]), "Column")
    assert list(factor.levels) == expected


def test_reference_level_ignores_letter_case():
    model = si.Model("y ~ arm", TABLE.assign(arm=["Treatment", "control"] * 30))
    assert get_column_labels(model.spec.population) == ("Intercept", "arm[Treatment]")


@pytest.mark.parametrize(
    "column",
    [
        pytest.param(DATES, id="datetime64"),
        pytest.param(DATES.dt.date, id="date"),
        pytest.param(DATES.dt.to_period("D"), id="period"),
        pytest.param(DATES.astype(object), id="timestamp"),
        pytest.param((DATES - DATES[0]).astype(object), id="timedelta"),
        pytest.param((DATES + pd.to_timedelta(DATES.index, "min")).dt.time, id="time"),
        pytest.param(DATES.dt.date.mask(DATES.index == 0, "unknown"), id="mixed"),
    ],
)
def test_temporal_covariate_is_rejected_unless_declared_as_factor(column):
    table = TABLE.assign(day=column)
    with expect_error('"day"', "dates or durations"):
        si.Model("y ~ day", table)
    spec = si.Model("y ~ factor(day)", table).spec
    assert len(get_column_labels(spec.population)) == column.nunique()
