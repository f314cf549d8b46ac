"""Tables and series from polars."""

import sys

import numpy as np
import pandas as pd
import polars as pl

import stanirt as si
from stanirt.data.conversion import convert_to_pandas
from stanirt.formula.variables import read_covariate
from tests.assertions import expect_error
from tests.data.tables import ITEMS, TREE, WIDE_TABLE

POLARS_TABLE = pl.DataFrame(WIDE_TABLE.to_dict("list"))


def test_conversion_keeps_values_and_level_order_without_pyarrow(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    columns = {
        "count": [1, None],
        "enum": pl.Series(["low", "high"], dtype=pl.Enum(["low", "high"])),
        "category": pl.Series(["Treatment", "control"], dtype=pl.Categorical),
    }
    with pd.option_context("mode.string_storage", "python"):
        table = convert_to_pandas(pl.DataFrame(columns))
        assert read_covariate(table["enum"], "enum").levels == ("low", "high")
        assert read_covariate(table["category"], "category").levels == ("control", "Treatment")
    np.testing.assert_array_equal(table["count"], [1, np.nan])


def test_tree_accepts_polars_tables():
    pd.testing.assert_frame_equal(TREE.expand(POLARS_TABLE), TREE.expand(WIDE_TABLE))
    mapping = pl.DataFrame({"any": [0, 1, 1], "all": [None, 0, 1]})
    assert si.Tree(mapping) == si.Tree.linear([1, 2, 3], ["any", "all"])


def test_lazy_frame_is_rejected():
    with expect_error("polars DataFrame", "LazyFrame"):
        TREE.expand(POLARS_TABLE.lazy())


def test_recoding_accepts_polars_tables():
    marked = si.mark_not_reached(pl.DataFrame({"a": [1, 9], "b": [9, 0]}), ["a", "b"], skipped=9)
    assert marked["b"].tolist() == ["not reached", 0]
    responses = si.speed_accuracy(pl.DataFrame({"a": [1, 0]}), pl.DataFrame({"a": [1.0, 5.0]}))
    assert responses["a"].tolist() == ["fast right", "slow wrong"]


def test_student_ability_accepts_polars_series():
    model = si.StudentAbility(pl.Series([1, 0, 7]), pl.Series([10, 9, 8]))
    assert model.stan_data == si.StudentAbility([1, 0, 7], [10, 9, 8]).stan_data


def test_polars_item_data_is_aligned_by_item_column():
    def build_model(item_data):
        return si.IRTree(WIDE_TABLE, TREE, "node + length + (1 | person)", item_data=item_data)

    item_data = pl.DataFrame({"item": ITEMS, "length": [4, 9, 6, 12]}).reverse()
    expected = build_model(pd.DataFrame({"length": [4, 9, 6, 12]}, ITEMS)).stan_data
    assert build_model(item_data).stan_data == expected
    with expect_error('a column named "item"'):
        build_model(item_data.drop("item"))


def test_new_responses_accept_polars_table():
    response_data = si.IRTree(WIDE_TABLE, TREE).spec.response_data
    responses = response_data.instrument.read_new_responses(POLARS_TABLE).responses
    np.testing.assert_array_equal(responses.category, response_data.responses.category)
