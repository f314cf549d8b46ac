"""The Poisson family, and offsets in every kernel. All data is simulated."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import stanirt as si
from stanirt.families import get_family
from tests.assertions import assert_same_posterior, call_without_warnings, expect_error
from tests.simulated import simulate_rasch


def simulate_counts():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"site": np.arange(80) // 8, "exposure": rng.uniform(1e5, 1e6, 80)})
    table["dose"] = rng.integers(10, 14, 80).astype(float)
    log_rate = -15 + 0.3 * table["dose"] + rng.normal(0, 0.5, 10)[table["site"]]
    return table.assign(count=rng.poisson(table["exposure"] * np.exp(log_rate)))


COUNTS = simulate_counts()
FORMULA = "count ~ dose + offset(log(exposure)) + (1 | site)"


@pytest.fixture(scope="module")
def fit(programs):
    return si.Model(FORMULA, COUNTS, "poisson").fit(seed=1)


def compute_rates(fit):
    """Return each row's expected count by draw, from the reported parameters."""
    posterior = fit.idata.posterior.to_dataset().stack(sample=("chain", "draw"))
    intercept, slope = posterior["b"].to_numpy()
    effects = posterior["r_site"].to_numpy()[COUNTS["site"], 0]
    log_rates = intercept + slope * COUNTS[["dose"]].to_numpy() + effects
    return COUNTS[["exposure"]].to_numpy() * np.exp(log_rates)


def test_unknown_family_is_an_error():
    with expect_error("negative_binomial", "poisson"):
        get_family("negative_binomial")


@pytest.mark.usefixtures("programs")
def test_rate_has_its_conjugate_posterior():
    # Equal exposures make the kernel merge rows.
    table = pd.DataFrame({"count": [0, 3, 1, 7, 2, 2], "hours": [1, 2, 2, 5, 1, 2]})
    model = si.Model("count ~ offset(log(hours))", table, "poisson", priors={"b": "flat"})
    row = model.fit(seed=1).summary().iloc[0]
    expected = stats.loggamma(15, loc=-np.log(13))
    assert row["mean"] == pytest.approx(expected.mean(), abs=4 * row["mcse_mean"])
    assert row["sd"] == pytest.approx(expected.std(), abs=4 * row["mcse_sd"])


def test_log_likelihood_and_means_match_scipy(fit):
    rates = compute_rates(fit)
    actual = fit.idata.log_likelihood["response"].stack(sample=("chain", "draw"))
    np.testing.assert_allclose(actual, stats.poisson.logpmf(COUNTS[["count"]], rates), atol=1e-4)
    np.testing.assert_allclose(fit.predict()["mean"], rates.mean(axis=1), rtol=1e-5)


def test_prediction_scales_with_new_exposure(fit):
    doubled = fit.predict(COUNTS.assign(exposure=2 * COUNTS["exposure"]))
    np.testing.assert_allclose(doubled["mean"], 2 * fit.predict()["mean"])


def test_likelihood_by_site_matches_quadrature(fit):
    posterior = fit.idata.posterior.to_dataset().stack(sample=("chain", "draw"))
    intercept, slope = posterior["b"].to_numpy()
    rows = COUNTS[COUNTS["site"] == 0]
    grid = np.linspace(-4, 4, 321)[:, None]
    log_density = stats.norm.logpdf(grid, 0, posterior["sd_site"].to_numpy()[0])
    for row in rows.itertuples():
        rates = row.exposure * np.exp(intercept + slope * row.dose + grid)
        log_density = log_density + stats.poisson.logpmf(row.count, rates)
    expected = np.log(integrate.trapezoid(np.exp(log_density), grid[:, 0], axis=0).mean())
    pointwise = fit.waic("site").pointwise.iloc[0]
    assert pointwise["elpd"] + pointwise["p"] == pytest.approx(expected, abs=1e-3)


def test_fit_survives_saving(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(si.load(tmp_path / "fit.nc").predict(COUNTS), fit.predict(COUNTS))


def test_simulated_counts_have_the_given_rate():
    model = si.Model("count ~ dose + offset(log(exposure))", COUNTS, "poisson")
    data = model.simulate({"b": [-9, 0.1]}, design=COUNTS, seed=1).data
    expected = (COUNTS["exposure"] * np.exp(-9 + 0.1 * COUNTS["dose"])).sum()
    assert data["count"].sum() == pytest.approx(expected, abs=4 * np.sqrt(expected))


@pytest.mark.parametrize(("value", "phrase"), [(-1, "negative"), (1.5, "not an integer")])
def test_invalid_count_is_rejected(value, phrase):
    with expect_error("count", phrase):
        si.Model("count ~ 1", pd.DataFrame({"count": [1, value]}), "poisson")


def test_flat_prior_is_rejected_if_every_count_is_zero():
    with expect_error("improper"):
        si.Model("count ~ 1", pd.DataFrame({"count": [0, 0]}), "poisson", priors={"b": "flat"})


@pytest.mark.parametrize("terms", ["dose:offset(exposure)", "(offset(exposure) | site)"])
def test_offset_must_be_a_term_of_its_own(terms):
    with expect_error("offset(exposure)", "no coefficient"):
        si.Model(f"count ~ {terms}", COUNTS, "poisson")


@pytest.mark.usefixtures("programs")
def test_gaussian_offsets_equal_subtracting_them():
    table = COUNTS.assign(y=np.sqrt(COUNTS["count"]), a=np.sin(np.arange(80)), b=100.0)
    with_offset = si.Model("y ~ dose + offset(a) + offset(b) + (1 | site)", table)
    subtracted = si.Model("I(y - a - b) ~ dose + (1 | site)", table)
    assert_same_posterior(with_offset.fit(seed=1).summary(), subtracted.fit(seed=2).summary())


@pytest.mark.usefixtures("programs")
@pytest.mark.parametrize("discrimination", [False, True])
def test_item_offset_shifts_the_item_coefficients(discrimination):
    tree = si.Tree.linear([0, 1])
    data = simulate_rasch(tree, 150, 5, sd=1.5)
    shifts = pd.DataFrame({"shift": [3.0, -1, 0, 2, 5]}, data.columns)
    options = {"item_data": shifts, "discrimination": discrimination, "priors": {"b": "flat"}}
    fits = [
        call_without_warnings(si.IRTree(data, tree, formula, **options).fit, seed=1)
        for formula in ("0 + item + offset(shift) + (1 | person)", "0 + item + (1 | person)")
    ]
    summary = fits[0].summary("b")
    summary["mean"] += shifts["shift"].to_numpy()
    assert_same_posterior(summary, fits[1].summary("b"))
    np.testing.assert_allclose(fits[0].item_effects()["mean"], summary["mean"], atol=0.01)
