"""The assignment of priors to parameters, and the errors for invalid priors."""

import pytest

import stanirt as si
from tests.assertions import expect_error
from tests.formula.tables import TABLE, build_gaussian_spec
from tests.simulated import simulate_rasch


def test_most_specific_prior_takes_precedence():
    user_priors = {
        "b": "normal(0, 1)",
        "Intercept": "flat",
        "a": "cauchy(0, 2)",
        "a[r]": "logistic(1, 1)",
        "sd": "exponential(1)",
        "precision_h": "gamma(2, 1)",
        "sd_g[x]": "normal(0, 4)",
        "cor": "lkj(2)",
    }
    priors = build_gaussian_spec("y ~ x + a + (x | g) + (1 | h)", priors=user_priors).priors
    assert list(map(str, priors.b)) == ["flat", "normal(0, 1)", "cauchy(0, 2)", "logistic(1, 1)"]
    assert list(map(str, priors.sd["g"])) == ["exponential(1)", "normal(0, 4)"]
    assert priors.sd["h"][0].on_precision
    assert str(priors.cor["g"]) == "lkj(2)"
    # Each prior applies to a reported coefficient, which undoes the centring of x.
    assert priors.centring.nnz == 1
    assert priors.centring[0, 1] == pytest.approx(-TABLE["x"].mean())


def test_brms_preset_centres_intercept():
    table = TABLE.assign(y=100 + 10 * TABLE["y"])
    model = si.Model("y ~ x + (1 | g)", table, priors={"preset": "brms", "sd": "exponential(1)"})
    priors = model.spec.priors
    median = table["y"].median()
    absolute_deviations = (table["y"] - median).abs()
    expected_scale = round(1.4826 * absolute_deviations.median(), 1)
    assert priors.b[0].parameters == (3, round(median, 1), expected_scale)
    assert priors.b[1].distribution == "flat"
    # The sampled intercept is already at the mean of x.
    assert model.spec.coefficient_basis[0, 1] == pytest.approx(-TABLE["x"].mean())
    assert priors.centring[0, 1] == pytest.approx(0, abs=1e-12)
    assert priors.sigma.parameters == (3, 0, expected_scale)
    assert priors.sd["g"][0].distribution == "exponential"


@pytest.mark.parametrize(
    ("priors", "phrases"),
    [
        ({"beta": "normal(0, 1)"}, ['"beta"', '"b"', '"sd_g"']),
        ({"b": "normal(0, -1)"}, ["sd must be positive"]),
        ({"b": "normal(0)"}, ["normal(mean, sd)"]),
        ({"b": "gamma(1, 1)"}, ['"b"', "student_t"]),
        ({"b": "normal(0, 1); target += 1"}, ["normal"]),
        ({"sd": "flat", "precision": "gamma(1, 1)"}, ["not both"]),
        ("jags", ['"brms"']),
    ],
)
def test_invalid_priors_raise_error_with_cause(priors, phrases):
    with expect_error(*phrases):
        build_gaussian_spec("y ~ x + (1 | g)", priors=priors)


def test_dif_prior_with_nonzero_mean_requires_anchors():
    tree = si.Tree.linear([1, 2, 3])
    table = simulate_rasch(tree, 30, 4).assign(g=[0, 1] * 15)
    priors = {"dif": "normal(1, 1)"}
    with expect_error("sums to zero", "mean of 0", "normal(1, 1)"):
        si.IRTree(table, tree, groups=si.Groups("g", dif=True), priors=priors)
    anchored_groups = si.Groups("g", dif=True, anchors=["Q1"])
    model = si.IRTree(table, tree, groups=anchored_groups, priors=priors)
    assert "normal(1, 1)" in repr(model)
