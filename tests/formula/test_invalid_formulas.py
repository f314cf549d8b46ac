"""The errors for invalid formulas, and for formulas that exceed a size limit."""

import time

import pytest

from tests.assertions import expect_error
from tests.formula.tables import build_gaussian_spec


def join_variables(separator, variable_count):
    return separator.join(f"x{index}" for index in range(variable_count))


@pytest.mark.parametrize(
    ("formula", "phrases"),
    [
        ("y ~ open(x)", ["open(x)", "not Python"]),
        ("y ~ __import__('os').system('true')", ["not Python"]),
        ("y ~ I(x.real)", ["x.real"]),
        ("y ~ x + w", ['"w"']),
        ("y ~ x + I(2 * x)", ["collinear", '"I(2*x)"', '"x"']),
        ("y ~ x^2", ["I(x^2)"]),
        ("y ~ log(x - 1.5)", ["not a finite number", "rows"]),
        ("y ~ (1 | g) + (1 | g)", ["Intercept", "repeat"]),
        ("y ~ x | g", ["each group term in parentheses"]),
        ("y ~ (1 | g + h)", ["group term"]),
        ("y ~ (x", ["parentheses", "unbalanced"]),
        ("y ~ x +", ["no term"]),
        ("y ~ 0", ["no population term"]),
        ("y ~ y", ["both sides"]),
        ("x + a", ["response"]),
        ("y ~ 0:x", ["0 sets the intercept", '"0:x"']),
        ("y ~ x * 1", ["1 sets the intercept"]),
        ("y ~ (0 + a)", ["0 sets the intercept"]),
        ("y ~ (0:x | g)", ["0 sets the intercept"]),
        ("y ~ x:-1", [": with no term"]),
        ("y ~ x 0", ["operator is missing between x and 0"]),
        ("y ~ (x) a", ["operator is missing"]),
        ("y ~ x - 01", ["01 is not a term"]),
        ("y ~ x - -1", ["no term"]),
        ("y ~ s(x, k = 5)", ["unknown function s()"]),
        ('y ~ relevel(a, ref = "q")', ["unknown function relevel()"]),
        ("y ~ log(ifelse(x > 1, 1, 2))", ["unknown function ifelse()"]),
        ("y | weights(x) ~ a", ["unknown function weights()"]),
        ("y ~ (1 | gr(g, by = a))", ["unknown function gr()"]),
        ("y ~ log(x, base = 2)", ["log()", "one argument"]),
        ("y ~ cbind(x, g)", ["cbind(successes, failures) ~"]),
        ("cbind(y, x, g) ~ a", ["two unnamed arguments"]),
        ("y ~ x, a", ['invalid character ","']),
        ("y ~ x[1]", ['invalid character "["', "backticks"]),
        ("y ~ poly(x, g)", ["poly(x,g)", "degree"]),
        ("y ~ poly(x, 0)", ["degree from 1"]),
        ("y ~ poly(x, 2)[3]", ["from 1 to 2"]),
        ("y ~ poly(h, 3)", ["4 distinct values", "has 3"]),
        ("y ~ log(poly(x, 2))", ["outside any other function"]),
    ],
)
def test_invalid_formula_raises_error_with_cause(formula, phrases):
    with expect_error(*phrases):
        build_gaussian_spec(formula)


@pytest.mark.parametrize(
    ("terms", "phrase"),
    [
        pytest.param("x + " * 3000 + "x", "10,000", id="length"),
        pytest.param("(" * 30 + "x" + ")" * 30, "20 deep", id="nesting"),
        pytest.param(join_variables(" * ", 40), "2,000 terms", id="products"),
        pytest.param(f"({join_variables(' + ', 200)})^6", "2,000 terms", id="power"),
        pytest.param("(x + a)^1000000", "1 to 6", id="exponent"),
        pytest.param(join_variables(":", 30), "at most 6", id="order"),
        pytest.param(":".join(f"poly(x{i}, 20)" for i in range(6)), "2,000 terms", id="poly"),
    ],
)
def test_formula_over_limit_is_rejected_before_expansion(terms, phrase):
    start_time = time.process_time()
    with expect_error(phrase):
        build_gaussian_spec(f"y ~ {terms}")
    assert time.process_time() - start_time < 10
