"""Coding of responses, person IDs and item columns in wide and long tables."""

import numpy as np
import pandas as pd
import pytest

import stanirt as si
from tests.assertions import expect_error
from tests.data.tables import ITEMS, LONG_LAYOUT, TREE, WIDE_TABLE, replace_responses
from tests.simulated import to_long


@pytest.mark.parametrize("value", [0, 99, -9, 1.5, "often"])
def test_undeclared_value_is_rejected_unless_listed_as_missing(value):
    table = replace_responses([3, 5], "Q2", value)
    with expect_error('"Q2"', str(value), "2 rows", "person 3", "missing=["):
        si.IRTree(table, TREE)
    model = si.IRTree(table, TREE, missing=[value])
    expected_model = si.IRTree(replace_responses([3, 5], "Q2", None), TREE)
    assert model.stan_data == expected_model.stan_data


@pytest.mark.parametrize(
    "table",
    [
        pytest.param(WIDE_TABLE.astype(float), id="float"),
        pytest.param(WIDE_TABLE.astype(str), id="integer string"),
        pytest.param(WIDE_TABLE.astype(float).astype(str), id="float string"),
        pytest.param(" " + WIDE_TABLE.astype(str), id="padded string"),
        pytest.param(WIDE_TABLE.astype("Int64"), id="nullable integer"),
        pytest.param(WIDE_TABLE.astype(pd.CategoricalDtype([4, 3, 2, 1, 7])), id="categorical"),
    ],
)
def test_numeric_categories_match_in_any_representation(table):
    pd.testing.assert_frame_equal(TREE.expand(table), TREE.expand(WIDE_TABLE))


def test_categories_match_case_insensitively():
    tree = si.Tree.linear(["no", "yes"])
    node_rows = tree.expand(pd.DataFrame({"a": ["Yes", "yes ", "NO", ""]}))
    assert node_rows["value"].tolist() == [1, 1, 0]


def test_categories_that_differ_only_in_case_require_exact_match():
    tree = si.Tree.linear(["ab", "AB"])
    node_rows = tree.expand(pd.DataFrame({"a": ["AB", "ab"]}))
    assert node_rows["value"].tolist() == [1, 0]
    with expect_error('"Ab"'):
        tree.expand(pd.DataFrame({"a": ["Ab"]}))


def test_missing_code_that_is_a_category_is_rejected():
    with expect_error("4 is both"):
        si.IRTree(WIDE_TABLE, TREE, missing=[4])


def test_duplicate_wide_records_require_occasion():
    table = pd.concat([WIDE_TABLE.assign(wave=1), WIDE_TABLE.assign(wave=2)])
    with expect_error("2 rows for person 0", "occasion="):
        si.IRTree(table, TREE, items=ITEMS)
    assert "240 responses" in repr(si.IRTree(table, TREE, occasion="wave"))


def test_duplicate_long_records_are_rejected():
    long = to_long(WIDE_TABLE)
    with expect_error("person 0", 'item "Q1"'):
        si.IRTree(pd.concat([long, long.head(1)]), TREE, **LONG_LAYOUT)


def test_person_ids_match_across_types_and_whitespace():
    long = to_long(WIDE_TABLE).astype({"id": object})
    long.loc[long["question"] == "Q2", "id"] = [float(person) for person in range(30)]
    long.loc[long["question"] == "Q3", "id"] = [f" {person}" for person in range(30)]
    model = si.IRTree(long, TREE, **LONG_LAYOUT)
    assert model.stan_data == si.IRTree(WIDE_TABLE, TREE).stan_data


def test_leading_zeros_distinguish_person_ids():
    table = WIDE_TABLE.set_axis(["7", "007", *range(100, 128)])
    assert "30 persons" in repr(si.IRTree(table, TREE))


def test_items_default_to_columns_without_another_role():
    table = WIDE_TABLE.assign(age=np.arange(30) + 20, id=np.arange(30))
    model = si.IRTree(table, TREE, "node + age + (1 | id)", person="id")
    assert "4 items" in repr(model)
    with expect_error('"age"', "items="):
        si.IRTree(table, TREE, person="id")


@pytest.mark.parametrize("categories", [[0, 0.5, 1], [0, 1, 2], ["1.10", "1.20", "1.30"]])
def test_simulated_responses_have_declared_values(categories):
    model = si.IRTree(pd.DataFrame({"Q1": categories}), si.Tree.linear(categories), "node")
    responses = model.simulate({"b": 0}, design=200, seed=1).data["Q1"]
    assert set(responses) == set(categories)
    assert responses.dtype.kind == pd.Series(categories).dtype.kind


@pytest.mark.parametrize("is_long", [False, True])
def test_new_table_without_responses_is_rejected_only_if_they_are_required(is_long):
    table = WIDE_TABLE.assign(age=np.arange(30))
    options = {}
    new_table = table[["age"]]
    if is_long:
        table = to_long(WIDE_TABLE).assign(age=lambda long: long["id"])
        options = LONG_LAYOUT
        new_table = table.drop(columns="answer")
    model = si.IRTree(table, TREE, regression="age", **options)
    instrument = model.spec.response_data.instrument
    assert len(instrument.read_new_responses(new_table).responses.category) == 120
    with expect_error("no responses", '"answer"' if is_long else '"Q1"'):
        instrument.read_new_responses(new_table, require_responses=True)
