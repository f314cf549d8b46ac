"""Power-scaling: planted conflicts, and agreement with ArviZ on the exact marginal likelihood."""

import arviz as az
import numpy as np
import pytest
import xarray as xr

import stanirt as si
from stanirt.io.arviz_adapter import build_log_prior
from tests.analysis.inference import mixed_model
from tests.analysis.synthetic_fits import build_synthetic_fit
from tests.assertions import expect_error
from tests.references.models import JAGS_SCORES
from tests.simulated import simulate_rasch


def test_only_planted_conflict_is_flagged_in_item_model(programs):
    tree = si.Tree.linear([0, 1])
    table = simulate_rasch(tree, 300, 8, sd=1.5, seed=1)
    assert not si.IRTree(table, tree).fit(seed=1).prior_sensitivity()["flagged"].any()

    fit = si.IRTree(table, tree, priors={"sd": "normal(0.5, 0.1)"}).fit(seed=1)
    sensitivity = fit.prior_sensitivity()
    assert list(sensitivity.index) == list(fit.summary().index)
    assert sensitivity["prior"].idxmax().startswith("sd_person")
    assert fit.prior_sensitivity("sd_person")["verdict"].item() == "prior-data conflict"


@pytest.mark.parametrize(
    ("prior", "verdict"),
    [
        ("normal(0, 5)", "ok"),
        ("normal(-2, 0.4)", "prior-data conflict"),
        ("normal(0.6, 0.05)", "weak likelihood"),
    ],
)
def test_verdict_with_integrated_abilities(programs, prior, verdict):
    fit = si.StudentAbility(JAGS_SCORES * 2, trials=10, priors={"b": prior}).fit(seed=1)
    assert fit.prior_sensitivity().loc["b[Intercept]", "verdict"] == verdict


def test_sensitivity_matches_arviz_on_marginal_likelihood(programs):
    data = mixed_model.simulate_table()
    fit = si.Model(mixed_model.FORMULA, data, priors={"b[x]": "normal(-0.5, 0.25)"}).fit(seed=1)
    values = fit.posterior.reported_values
    log_likelihood = mixed_model.compute_marginal_log_likelihood(
        data, *values["b"], values["sd_g"][0], values["sigma"]
    )
    groups = {
        "posterior": fit.idata.posterior.to_dataset()[["b", "sd_g", "sigma"]],
        "log_prior": build_log_prior(fit.posterior),
        "log_likelihood": xr.Dataset({"y": (("chain", "draw"), log_likelihood.reshape(4, -1))}),
    }
    table = fit.prior_sensitivity()
    expected = az.psense_summary(xr.DataTree.from_dict(groups), round_to=6).loc[table.index]
    np.testing.assert_allclose(table["prior"], expected["prior"], rtol=0.03)
    np.testing.assert_allclose(table["likelihood"], expected["likelihood"], atol=0.04, rtol=0.2)
    assert table.loc["b[x]", "verdict"] == "prior-data conflict"


def test_prior_draws_have_weak_likelihood(survey_table):
    priors = {"b": "student_t(5, 1, 2)", "sigma": "normal(0, 2)"}
    fit = build_synthetic_fit(si.Model("A1 ~ gender", survey_table, priors=priors), draw_count=8000)
    assert set(fit.prior_sensitivity()["verdict"]) == {"weak likelihood"}


def test_effects_of_levels_are_rejected(survey_fit):
    with expect_error("r_person", "variables", "cor_person"):
        survey_fit.prior_sensitivity("r_person")


def test_idata_has_log_prior(survey_fit):
    expected = az.psense(survey_fit.idata, var_names="sd_discrimination")["sd_discrimination"]
    table = survey_fit.prior_sensitivity("sd_discrimination")
    assert table["prior"].item() == pytest.approx(expected.item(), rel=0.1)
