"""The groups of `Fit.idata`, and their compatibility with ArviZ."""

import warnings

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import stanirt as si
from stanirt.io import arviz_adapter
from stanirt.posterior.likelihood import reduce_log_likelihood
from tests.analysis.synthetic_fits import build_synthetic_fit
from tests.assertions import call_without_warnings
from tests.fixtures.make import FIXTURE_DIRECTORY
from tests.simulated import simulate_rasch


def test_idata_is_labelled_and_has_no_auxiliary_variables(verbal):
    idata = verbal.idata
    posterior = idata.posterior
    assert isinstance(idata, xr.DataTree)
    assert {name: posterior[name].dims[2:] for name in posterior.data_vars} == {
        "b": ("term",),
        "sd_person": ("person_term",),
        "cor_person": ("person_term", "person_term_2"),
        "r_person": ("person", "person_term"),
    }
    assert posterior["r_person"].sel(person=316, person_term="node[node2]").shape == (4, 1000)
    assert not idata.sample_stats["diverging"].any()
    assert idata.observed_data["response"].shape == (7584,)


@pytest.mark.usefixtures("programs")
def test_log_likelihood_is_computed_only_for_indexed_observations(monkeypatch):
    observation_counts = []

    def record_call(posterior, unit, reducer, observation_indices):
        observation_counts.append(len(observation_indices))
        return reduce_log_likelihood(posterior, unit, reducer, observation_indices)

    monkeypatch.setattr(arviz_adapter, "reduce_log_likelihood", record_call)
    fit = si.Model("y ~ 1", pd.DataFrame({"y": [0, 1, 1, 1, 0]}), "bernoulli").fit(seed=1)
    log_likelihood = fit.idata.log_likelihood["response"]
    assert "response" in repr(fit.idata.log_likelihood)
    assert observation_counts == []

    selection = log_likelihood.isel(observation=[3, 0], chain=1).to_numpy()
    assert observation_counts == [2]
    np.testing.assert_array_equal(selection, log_likelihood.to_numpy()[1][:, [3, 0]])
    np.testing.assert_allclose(np.exp(selection).sum(axis=1), 1, atol=1e-6)


def test_arviz_summary_matches_fit_summary(special_label_fit):
    expected = az.summary(special_label_fit.idata, var_names=["b", "sd_person"], round_to=8)
    actual = special_label_fit.summary(["b", "sd_person"])
    for column in ("mean", "sd", "ess_bulk", "r_hat", "mcse_mean"):
        np.testing.assert_allclose(
            actual[column], expected[column].astype(float), rtol=2e-3, atol=1e-6, err_msg=column
        )


def test_arviz_loo_matches_fit_loo(special_label_fit):
    expected = az.loo(special_label_fit.idata, reff=1.0)
    assert call_without_warnings(special_label_fit.loo).elpd == pytest.approx(
        expected.elpd, abs=0.01
    )


def test_arviz_plots_trace(verbal):
    assert az.plot_trace(verbal.idata, var_names=["sd_person"]) is not None


def test_predictive_idata_has_prior_and_predictive_groups(special_label_fit):
    idata = special_label_fit.predictive_idata(prior_draws=1600)
    replicated = idata.posterior_predictive["response"]
    observed_mean = float(idata.observed_data["response"].mean())
    assert replicated.shape == (4, 300, 480)
    assert float(replicated.mean()) == pytest.approx(observed_mean, abs=0.03)
    assert set(np.unique(idata.prior_predictive["response"])) == {1, 2, 3}
    # Each node has a common level of SD 5, and its 8 items have centred deviations of SD 3.
    assert float(idata.prior["b"].std()) == pytest.approx((25 + 9 * 7 / 8) ** 0.5, rel=0.05)


@pytest.mark.usefixtures("programs")
@pytest.mark.parametrize("pooling", ["partial", "none"])
def test_arviz_loo_predictions_do_not_use_the_held_out_score(pooling):
    rng = np.random.default_rng(0)
    scores = rng.binomial(40, stats.logistic.cdf(rng.normal(0, 1.5, 60)))
    priors = {"b": "normal(0, 1.5)"}
    model = si.StudentAbility(scores, 40, pooling=pooling, priors=priors)
    idata = call_without_warnings(model.fit, seed=1, draws=500).predictive_idata(prior=False)
    with warnings.catch_warnings(action="ignore"):  # ArviZ warns of constant weights.
        r_squared = az.loo_r2(idata, "response", summary=False).mean()
        pit_values = az.loo_pit(idata)["response"]
    assert abs(r_squared) < 0.1
    # A uniform distribution has an SD of 0.29.
    assert pit_values.std() == pytest.approx(0.29, abs=0.05)


def test_replicates_redraw_observation_level_effects():
    data = pd.DataFrame({"y": [0, 5, 10], "x": [1, 2, 4], "row": list("abc")})
    model = si.Model("y | trials(10) ~ x + (1 | row)", data, "binomial")
    fit = build_synthetic_fit(model, {"b": 0, "sd_row": 1, "r_row": 4})
    replicates = fit.predictive_idata(prior=False).posterior_predictive["response"]
    # The standard error is 0.073.
    assert float(replicates.mean()) == pytest.approx(5, abs=0.35)


def build_reordered_models(kind):
    """Return two equal models, of which the second has its data in reverse order."""
    if kind == "items":
        tree = si.Tree.linear([1, 2, 3])
        table = simulate_rasch(tree, 12, 11, missing=0.1)
        return [si.IRTree(data, tree, "0 + node") for data in (table, table.iloc[::-1, ::-1])]
    table = pd.DataFrame({"y": [3, 1, 4, 1, 5, 9], "x": range(6)}, list("cabbed"))
    if kind == "students":
        scores = table["y"].set_axis(list("cabfed"))
        return [si.StudentAbility(data, 10) for data in (scores, scores.iloc[::-1])]
    return [si.Model("y ~ x", data) for data in (table, table.iloc[::-1])]


@pytest.mark.parametrize("kind", ["items", "rows", "students"])
def test_idata_does_not_depend_on_data_order(kind):
    first, second = (build_synthetic_fit(model).idata for model in build_reordered_models(kind))
    xr.testing.assert_equal(first.observed_data, second.observed_data)
    xr.testing.assert_allclose(first.log_likelihood.dataset, second.log_likelihood.dataset)


def test_arviz_compare_pairs_observations_by_label():
    models = build_reordered_models("items")
    fits = {
        "first": build_synthetic_fit(models[0], {"b": [0.5, 0.5]}),
        "second": build_synthetic_fit(models[1], {"b": [0.6, 0.7]}),
    }
    with warnings.catch_warnings(action="ignore"):  # ArviZ warns of constant weights.
        results = {name: az.loo(fit.idata, pointwise=True, reff=1.0) for name, fit in fits.items()}
        actual = az.compare(results, round_to="none")["dse"].max()
    assert actual == pytest.approx(si.compare(fits)["se_diff"].max(), rel=1e-3)


def test_sorted_groups_agree_with_their_labels():
    data = pd.DataFrame({"y": [30.0, 10, 40, 20], "x": [3, 1, 4, 2]}, ["p10", "p2", "p1", "p9"])
    fit = build_synthetic_fit(si.Model("y ~ x", data), {"b": [0, 10], "sigma": 1e-6})
    replicates = fit.predictive_idata(prior=False).posterior_predictive["response"]
    assert replicates["observation_row"].to_numpy().tolist() == ["p1", "p2", "p9", "p10"]
    np.testing.assert_allclose(replicates[0, 0], [40, 10, 20, 30], atol=1e-3)

    fit = build_synthetic_fit(si.Model("y ~ x", data), {"b": 0, "sigma": 10})
    selection = fit.idata.log_likelihood["response"][0, 0, [3, 0, 1]]
    np.testing.assert_allclose(selection, stats.norm.logpdf([30, 40, 10], 0, 10))


def test_two_text_categories_are_coded_as_0_and_1():
    data = pd.DataFrame({"Q1": ["yes", "yes", "yes", "no"], "Q2": ["no", "no", "yes", "no"]})
    model = si.IRTree(data, si.Tree.linear(["no", "yes"]), "0 + item")
    idata = build_synthetic_fit(model, {"b": [2, -2]}).predictive_idata(prior=False)
    assert idata.observed_data["response"].to_numpy().tolist() == [1, 0, 1, 0, 1, 1, 0, 0]
    with warnings.catch_warnings(action="ignore"):  # ArviZ warns of constant weights.
        assert az.loo_metrics(idata, kind="acc").mean == 0.75


@pytest.mark.parametrize("name", ["sample", "group", "model", "label", "column", "summary"])
def test_arviz_accepts_group_with_name_of_its_own_dimension(name):
    data = pd.DataFrame({"y": np.arange(9.0), name: list("abc") * 3})
    idata = build_synthetic_fit(si.Model(f"y ~ (1 | {name})", data)).predictive_idata()
    assert az.extract(idata)[f"r_{name}"].shape == (3, 1, 400)
    assert len(az.summary(idata)) == 6
    if name == "group":
        assert az.plot_prior_posterior(idata, var_names=["r_group"]) is not None
    if name in ("model", "column"):
        assert az.plot_forest({"first": idata, "second": idata}, combined=True) is not None


def test_arviz_diagnoses_correlated_traits():
    idata = si.load(FIXTURE_DIRECTORY / "format1_tree.nc").idata
    _, results = az.diagnose(idata, return_diagnostics=True, show_diagnostics=False)
    assert results["divergent"]["n_divergent"] == idata.sample_stats["diverging"].sum()
