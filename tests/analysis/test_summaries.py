"""Parameter names in summaries, and the header of a printed fit."""

import numpy as np
import pandas as pd
import pytest

import stanirt as si
from tests.analysis.synthetic_fits import build_synthetic_fit
from tests.assertions import call_without_warnings, expect_error
from tests.fixtures.make import FIXTURE_DIRECTORY
from tests.simulated import simulate_rasch

BINARY_TREE = si.Tree.linear([0, 1])


def test_brms_names_match_brms():
    """The expected names are ``colnames(brms::standata(formula, data)$X)``."""
    data = pd.DataFrame(
        {
            "y": range(8),
            "a": ["Agree", "Don't know", "Why?", "Yes-no"] * 2,
            "l": np.repeat([True, False], 4),
            "x": [1, 4, 2, 8, 5, 7, 3, 9],
        }
    )
    fit = build_synthetic_fit(si.Model("y ~ a + l + I(x**2) + (1 | l)", data))
    expected = ["Intercept", "aDontknow", "aWhy", "aYesMno", "lTRUE", "IxE2"]
    assert fit.summary("b", names="brms").index.tolist() == [f"b_{name}" for name in expected]
    effects = fit.summary("r_l", names="brms")
    assert effects.index.tolist() == ["r_l[FALSE,Intercept]", "r_l[TRUE,Intercept]"]


def test_brms_names_reject_duplicates():
    data = pd.DataFrame({"y": range(6), "var2": [0, 1] * 3, "var21": [1, 4, 2, 8, 5, 7]})
    fit = build_synthetic_fit(si.Model("y ~ var2 + var21", data.astype({"var2": "category"})))
    with expect_error("b[var2[1]]", "b[var21]", "b_var21"):
        fit.summary(names="brms")
    assert fit.summary(["b", "b"]).index.is_unique


def build_named_group_model(name, has_discrimination, has_sd_ratios):
    responses = simulate_rasch(BINARY_TREE, 40, 4)
    data = responses.assign(**{name: np.arange(40) // 5, "sex": np.arange(40) % 2})
    return si.IRTree(
        data,
        BINARY_TREE,
        f"0 + item + (1 | person) + (1 | {name})",
        items=list(responses),
        discrimination=has_discrimination,
        groups=si.Groups("sex", sds=has_sd_ratios, dif=True),
    )


@pytest.mark.parametrize("is_sampled", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("has_sd_ratios", [False, True])
@pytest.mark.parametrize("has_discrimination", [False, True])
@pytest.mark.parametrize("name", ["ratio", "discrimination", "dif"])
def test_group_with_parameter_name_works_unless_names_collide(
    name, has_discrimination, has_sd_ratios, is_sampled, tmp_path
):
    collisions = {"ratio": has_sd_ratios, "discrimination": has_discrimination, "dif": True}
    if collisions[name]:
        with expect_error(f'"{name}"', "Rename the column"):
            build_named_group_model(name, has_discrimination, has_sd_ratios)
        return

    model = build_named_group_model(name, has_discrimination, has_sd_ratios)
    assert f"sd_{name} ~ student_t" in repr(model)
    simulation = model.simulate({f"sd_{name}": 1e-9}, seed=1)
    assert simulation.parameters[f"r_{name}"].abs().max(axis=None) < 1e-8

    if is_sampled:
        fit = call_without_warnings(model.fit, seed=1, draws=100, target_accept=0.8)
    else:
        fit = build_synthetic_fit(model)
    assert f"sd_{name}[Intercept]" in repr(fit)
    assert f"sd_{name}__Intercept" in fit.summary(names="brms").index
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(si.load(tmp_path / "fit.nc").summary(), fit.summary())


@pytest.mark.parametrize(
    ("family", "scale"),
    [("gaussian", "response"), ("lognormal", "log"), ("poisson", "log"), ("binomial", "logit")],
)
def test_printed_regression_names_its_scale(family, scale):
    formula = "y | trials(9) ~ 1" if family == "binomial" else "y ~ 1"
    fit = build_synthetic_fit(si.Model(formula, pd.DataFrame({"y": [1, 2, 5]}), family))
    assert f"on the {scale} scale" in repr(fit)
    assert f"on the {scale} scale" in fit._repr_html_()


@pytest.mark.parametrize("case", ["tree", "graded", "partial_credit"])
def test_printed_item_model_names_logit_scale(case):
    assert "on the logit scale" in repr(si.load(FIXTURE_DIRECTORY / f"format1_{case}.nc"))
