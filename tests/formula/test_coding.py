"""The columns, values and groups that a valid formula produces."""

import numpy as np
import pytest

import stanirt as si
from stanirt.formula.terms import build_model_matrix, get_column_labels
from tests.formula.tables import TABLE, build_gaussian_spec


@pytest.mark.parametrize(
    ("terms", "expected_columns"),
    [
        ("x + 1", "Intercept x"),
        ("0 + a + f", "a[p] a[q] a[r] f[v]"),
        ("f - 1", "f[u] f[v]"),
        ("x:f + x", "Intercept x:f[v] x"),
        ("f * x + a", "Intercept f[v] x f[v]:x a[q] a[r]"),
        ("0 + f:a", "f[u]:a[p] f[v]:a[p] f[u]:a[q] f[v]:a[q] f[u]:a[r] f[v]:a[r]"),
        ("(x + f)^2 - x:f", "Intercept x f[v]"),
        ("factor(h) + I(x^2)", "Intercept factor(h)[1] factor(h)[2] I(x^2)"),
        ("(1 | g) - 1 + x", "x"),
        ("f + -1", "f[u] f[v]"),
        ("-1 + x + (x + -1 | g)", "x"),
        ("x * f + -x:f", "Intercept x f[v]"),
        ("poly(x)", "Intercept poly(x)[1]"),
        (
            "(poly(x, 2) + f)^2",
            "Intercept poly(x,2)[1] poly(x,2)[2] poly(x,2)[1]:f[v] poly(x,2)[2]:f[v] f[v]",
        ),
        ("f + poly(x, 2) - poly(x,2)", "Intercept f[v]"),
    ],
)
def test_terms_have_r_contrasts_in_formula_order(terms, expected_columns):
    spec = build_gaussian_spec(f"y ~ {terms}")
    assert get_column_labels(spec.population) == tuple(expected_columns.split())


def test_model_matrix_evaluates_functions_and_quoted_names():
    spec = build_gaussian_spec("y ~ 0 + log(x):`my z` + scale(x) + I(2 * x^3 - 1)")
    terms = [term.uncentred or term for term in spec.population]
    matrix = build_model_matrix(terms, spec.frame.variables, len(TABLE))
    x = TABLE["x"]
    expected_columns = [np.log(x) * TABLE["my z"], (x - x.mean()) / x.std(), 2 * x**3 - 1]
    np.testing.assert_allclose(matrix.toarray().T, expected_columns)


@pytest.mark.parametrize(
    ("terms", "expected_block_sizes"),
    [
        ("(x | g)", {"g": (2,)}),
        ("(0 + a || g)", {"g": (1, 1, 1)}),
        ("(1 | g) + (0 + x + `my z` | g)", {"g": (1, 2)}),
        ("(1 | g/h) + (1 | a)", {"g": (1,), "g:h": (1,), "a": (1,)}),
    ],
)
def test_group_terms_define_correlation_blocks(terms, expected_block_sizes):
    spec = build_gaussian_spec(f"y ~ {terms}")
    assert {group.name: group.block_sizes for group in spec.groups} == expected_block_sizes


def test_reference_argument_sets_reference_level():
    model = si.Model("y ~ a", TABLE, reference={"a": "r"})
    assert get_column_labels(model.spec.population) == ("Intercept", "a[p]", "a[q]")
    assert 'reference level of a: "r"' in repr(model)
