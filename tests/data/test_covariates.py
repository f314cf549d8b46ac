"""Resolution and validation of the covariates of an item model."""

import numpy as np
import pandas as pd
import pytest

import stanirt as si
from tests.assertions import expect_error
from tests.data.tables import ITEMS, LONG_LAYOUT, TREE, WIDE_TABLE
from tests.simulated import to_long


def test_inconsistent_person_covariate_is_rejected_unless_listed_as_varying():
    long = to_long(WIDE_TABLE)
    long["age"] = 20 + long["id"]
    long.loc[7, "age"] = 61
    formula = "0 + node + age + (1 | person)"
    with expect_error("Person 7", '"age"', "61"):
        si.IRTree(long, TREE, formula, **LONG_LAYOUT)
    model = si.IRTree(long, TREE, formula, varying=["age"], **LONG_LAYOUT)
    assert "age" in repr(model)


def test_unused_factor_levels_add_no_parameters():
    sex = pd.Categorical(["f", "m"] * 15, categories=["x", "m", "f"])
    table = WIDE_TABLE.assign(sex=sex, school=[10, 20, 30] * 10)
    description = repr(si.IRTree(table, TREE, "0 + node + sex + (1 | school)"))
    assert "sex, 1 column" in description
    assert 'reference level of sex: "m"' in description
    assert "3 levels" in description


def test_missing_person_covariate_is_rejected():
    table = WIDE_TABLE.assign(age=np.where(WIDE_TABLE.index == 4, np.nan, 30))
    with expect_error('"age"', "missing", "(4)"):
        si.IRTree(table, TREE, "node + age")


def test_incomplete_item_data_is_rejected():
    item_data = pd.DataFrame({"kind": ["a", "b", None, "a"]}, index=ITEMS)
    with expect_error('"kind"', "item_data", '"Q3"'):
        si.IRTree(WIDE_TABLE, TREE, "node + kind", item_data=item_data)
    with expect_error("item_data", '"Q4"'):
        si.IRTree(WIDE_TABLE, TREE, "node + kind", item_data=item_data.head(3))


def test_covariate_of_mostly_numeric_strings_is_rejected():
    table = WIDE_TABLE.assign(age=[*map(str, range(29)), "unknown"])
    with expect_error('"age"', "looks like numbers", '"unknown"'):
        si.IRTree(table, TREE, "node + age")


def test_factor_level_does_not_collide_with_column_name():
    # R would name the coefficient of level 1 of var2 "var21" too.
    rng = np.random.default_rng(0)
    table = WIDE_TABLE.assign(var2=pd.Categorical([0, 1] * 15), var21=rng.normal(size=30))
    assert si.IRTree(table, TREE, "var2 + var21").stan_data["term_count"] == 3


@pytest.mark.parametrize("name", ["item", "node"])
def test_column_named_as_builtin_variable_is_rejected(name):
    table = WIDE_TABLE.assign(**{name: 1})
    with expect_error(f'"{name}"', "Rename"):
        si.IRTree(table, TREE, items=ITEMS)


def test_items_may_be_named_as_builtin_variables():
    items = ["item", "node", "value", "person"]
    table = WIDE_TABLE.set_axis(items, axis=1)
    assert "4 items" in repr(si.IRTree(table, TREE, items=items))


def test_model_is_unaffected_by_later_changes_to_data():
    table = WIDE_TABLE.assign(age=np.arange(30.0))
    model = si.IRTree(table, TREE, "node + age")
    expected = model.stan_data
    table.iloc[:, :] = 1
    assert model.stan_data == expected


@pytest.mark.parametrize("code", [-99, -99.0, "-99"])
@pytest.mark.parametrize(
    "options",
    [{"regression": "x"}, {"groups": si.Groups("x")}, {"formula": "node + (1 | x)"}],
    ids=["regression", "groups", "formula"],
)
def test_missing_code_in_covariate_is_rejected(code, options):
    table = WIDE_TABLE.assign(x=[1, 2] * 14 + [code, 1])
    with expect_error('"x"', "is missing in 1 row (28)", "-99"):
        si.IRTree(table, TREE, missing=[-99], **options)


def test_missing_code_in_item_covariate_is_rejected():
    lengths = pd.Series([4, -99, 6, 12], ITEMS, name="length")
    with expect_error('"length" of item_data', '"Q2"', "-99"):
        si.IRTree(WIDE_TABLE, TREE, "length", missing=-99, item_data=lengths.to_frame())
    long = to_long(WIDE_TABLE).join(lengths, on="question")
    with expect_error('"length"', "30 rows", "-99"):
        si.IRTree(long, TREE, "length", missing=-99, **LONG_LAYOUT)


def test_missing_code_is_rejected_in_new_covariate_but_not_in_person_id():
    table = WIDE_TABLE.assign(age=np.arange(30) + 20, id=np.arange(30))
    model = si.IRTree(table, TREE, "age + (1 | id)", person="id", missing=9)
    with expect_error('"age"', "missing= lists 9"):
        model.simulate(design=table.assign(age=9))
