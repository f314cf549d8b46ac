"""The units over which ``scale()``, ``center()`` and ``poly()`` compute their constants."""

import numpy as np
import pandas as pd
import pytest

import stanirt as si
from tests.data.tables import ITEMS, LONG_LAYOUT, TREE, WIDE_TABLE
from tests.simulated import to_long

AGES = pd.Series(20.0 + np.arange(30) ** 1.2)
LENGTHS = pd.Series([4.0, 9.0, 6.0, 21.0], ITEMS)
# Young persons have a short form, and the two oldest have no responses.
UNBALANCED_TABLE = WIDE_TABLE.astype(float)
UNBALANCED_TABLE.iloc[:12, 2:] = np.nan
UNBALANCED_TABLE.iloc[28:] = np.nan
LONG_TABLE = to_long(UNBALANCED_TABLE)
LONG_TABLE["age"] = LONG_TABLE["id"].map(AGES)
LONG_TABLE["length"] = LONG_TABLE["question"].map(LENGTHS)
LONG_TABLE["seconds"] = np.random.default_rng(0).lognormal(size=len(LONG_TABLE))


def build_spec(layout, terms, **options):
    formula = f"0 + node + {terms} + (1 | person)"
    if layout == "long":
        return si.IRTree(LONG_TABLE, TREE, formula, **LONG_LAYOUT, **options).spec
    table = UNBALANCED_TABLE.assign(age=AGES)
    item_data = LENGTHS.to_frame("length")
    return si.IRTree(table, TREE, formula, items=ITEMS, item_data=item_data, **options).spec


def assert_moments(spec, source, values):
    assert spec.constants[source, 0] == pytest.approx((values.mean(), values.std()))


@pytest.mark.parametrize("layout", ["wide", "long"])
def test_scale_uses_responding_persons_and_items(layout):
    spec = build_spec(layout, "scale(age) + scale(log(length))", regression="scale(log(age))")
    assert_moments(spec, "scale(age)", AGES[:28])
    assert_moments(spec, "scale(log(age))", np.log(AGES[:28]))
    assert_moments(spec, "scale(log(length))", np.log(LENGTHS))


def test_scale_uses_responses_for_other_covariates():
    spec = build_spec("long", "scale(seconds) + scale(age * length)")
    responses = LONG_TABLE.dropna()
    assert_moments(spec, "scale(seconds)", responses["seconds"])
    assert_moments(spec, "scale(age*length)", responses["age"] * responses["length"])


def test_scale_uses_nodes_for_node_covariate():
    node_data = pd.DataFrame({"depth": [1.0, 2.0, 4.0]}, TREE.nodes)
    model = si.IRTree(UNBALANCED_TABLE, TREE, "scale(depth) + (1 | person)", node_data=node_data)
    assert_moments(model.spec, "scale(depth)", node_data["depth"])


@pytest.mark.parametrize("layout", ["wide", "long"])
def test_poly_is_orthonormal_over_persons(layout):
    variables = build_spec(layout, "poly(age, degree = 2, raw = FALSE)").frame.variables
    _, first_rows = np.unique(variables["|person"].codes, return_index=True)
    columns = [variables[f"poly(age,degree=2,raw=FALSE)[{degree}]"].values for degree in (1, 2)]
    matrix = np.column_stack(columns)[first_rows]
    np.testing.assert_allclose(matrix.T @ matrix, np.eye(2), atol=1e-12)
    np.testing.assert_allclose(matrix.sum(axis=0), 0, atol=1e-12)
