"""The values of ``poly()`` and ``cbind()``."""

import json

import numpy as np
import pandas as pd
import pytest

import stanirt as si
from stanirt.formula.parser import find_failure_column
from stanirt.formula.terms import build_model_matrix
from stanirt.io.codec import decode_value, encode_value
from stanirt.spec.table_model import build_table_frame
from tests.assertions import expect_error

TABLE = pd.DataFrame({"x": [1, 2, 4, 7, 11, 16], "y": [3, 1, 4, 1, 5, 9], "n": 10})
# In R: p <- poly(c(1, 2, 4, 7, 11, 16), 3)
R_POLYNOMIALS = [
    [-0.4516223023309454, 0.442497678868710, -0.4222003309207498],
    [-0.3742013362170693, 0.189641862372304, 0.0844400661841508],
    [-0.2193594039893164, -0.205445350903330, 0.5277504136509359],
    [0.0129034943523127, -0.521515121523837, 0.2322101820064117],
    [0.3225873588078181, -0.426694190337684, -0.6544105129271609],
    [0.7096921893772001, 0.521515121523837, 0.2322101820064119],
]
# In R: predict(p, c(0, 5, 20))
R_PREDICTIONS = [
    [-0.529043268444822, 0.732228301937508, -1.160112687074457],
    [-0.141938437875440, -0.347676747682558, 0.526343079214533],
    [1.019376053832705, 1.943829089316117, 4.952409881700381],
]


def build_columns(spec, table):
    """Return the model matrix of `table`, without the intercept."""
    frame = build_table_frame(spec, table)
    terms = [term.uncentred or term for term in spec.population]
    return build_model_matrix(terms, frame.variables, len(table)).toarray()[:, 1:]


@pytest.mark.parametrize("term", ["poly(x, 3)", "poly(x, degree = 3, raw = FALSE)"])
@pytest.mark.parametrize(("origin", "tolerance"), [(0, 1e-12), (1.7e9, 1e-6)])
def test_poly_matches_r_on_fitted_and_new_data_after_serialisation(term, origin, tolerance):
    table = TABLE.assign(x=TABLE["x"] + origin)
    spec = si.Model(f"y ~ {term}", table).spec
    np.testing.assert_allclose(build_columns(spec, table), R_POLYNOMIALS, atol=tolerance)

    arrays = {}
    document = json.dumps(encode_value(spec, arrays))
    loaded_spec = decode_value(json.loads(document), arrays)
    new_table = pd.DataFrame({"x": np.array([0, 5, 20]) + origin})
    np.testing.assert_allclose(build_columns(loaded_spec, new_table), R_PREDICTIONS, atol=tolerance)


def test_raw_poly_gives_powers():
    spec = si.Model("y ~ poly(log(x), 2, raw = TRUE)", TABLE).spec
    expected = np.log(TABLE[["x"]].to_numpy()) ** [1, 2]
    np.testing.assert_allclose(build_columns(spec, TABLE), expected)


def test_poly_column_can_be_nested_in_expression():
    spec = si.Model("y ~ I(poly(x, 3)[2] - 0.5)", TABLE).spec
    expected = np.array(R_POLYNOMIALS)[:, [1]] - 0.5
    np.testing.assert_allclose(build_columns(spec, TABLE), expected)


@pytest.mark.parametrize("pair", ["y, `not y`", "y, n - y", "n - `not y`, `not y`"])
def test_cbind_is_equivalent_to_trials(pair):
    table = TABLE.assign(**{"not y": 10 - TABLE["y"]})
    model = si.Model(f"cbind({pair}) ~ x", table, "binomial")
    assert model.stan_data == si.Model("y | trials(n) ~ x", table, "binomial").stan_data


def test_cbind_with_total_needs_no_response_in_new_data():
    spec = si.Model("cbind(y, n - y) ~ x", TABLE, "binomial").spec
    frame = build_table_frame(spec, pd.DataFrame({"x": [3], "n": [7]}))
    assert frame.trials.tolist() == [7]


def test_cbind_rejects_negative_failures():
    with expect_error("1 row (5)"):
        si.Model("cbind(y, wrong) ~ x", TABLE.assign(wrong=8 - TABLE["y"]), "binomial")


@pytest.mark.parametrize(
    ("trials", "expected"),
    [("I(y+`not y`)", "not y"), ("I(y+1)", None), ("I(n)", None), (None, None)],
)
def test_failure_column_is_found_in_trials(trials, expected):
    assert find_failure_column("y", trials) == expected
