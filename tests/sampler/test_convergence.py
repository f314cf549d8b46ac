"""Convergence diagnostics, compared with those of ArviZ."""

import arviz as az
import numpy as np
import pytest
import xarray as xr
from scipy import special, stats

from stanirt.sampler.convergence import _rank_normalise, compute_convergence


def test_convergence_diagnostics_match_arviz():
    rng = np.random.default_rng(0)
    autocorrelations = np.array([-0.5, 0, 0.3, 0.6, 0.9, 0.99])[:, None]
    draws = rng.standard_t(4, size=(6, 4, 501))
    for iteration in range(1, 501):
        draws[..., iteration] += autocorrelations * draws[..., iteration - 1]
    dataset = xr.Dataset({"x": (("parameter", "chain", "draw"), draws)})
    expected = {
        "ess_bulk": az.ess(dataset),
        "ess_tail": az.ess(dataset, method="tail", prob=(0.05, 0.95)),
        "r_hat": az.rhat(dataset),
        "mcse_sd": az.mcse(dataset, method="sd"),
    }

    actual = compute_convergence(draws, errors=True)

    for name, values in expected.items():
        tolerance = 1e-3 if name == "r_hat" else 0.02
        np.testing.assert_allclose(actual[name], values["x"], rtol=tolerance, err_msg=name)


@pytest.mark.parametrize("value_count", [2, 5, 1000, 10**9])
def test_tied_draws_share_their_average_rank(value_count):
    draws = np.random.default_rng(0).integers(value_count, size=(3, 4, 100)).astype(float)
    # A tie must not extend from one parameter's maximum to the next one's minimum.
    draws[1] += draws[0].max() - draws[1].min()
    ranks = stats.rankdata(draws.reshape(3, -1), axis=1).reshape(draws.shape)
    expected = special.ndtri((ranks - 3 / 8) / (400 + 1 / 4))
    np.testing.assert_allclose(_rank_normalise(draws), expected, atol=1e-6)


def test_diagnostics_of_tied_draws_match_arviz():
    draws = np.random.default_rng(0).poisson([[[0.2]], [[1]], [[5]]], (3, 4, 1000)).astype(float)
    dataset = xr.Dataset({"x": (("parameter", "chain", "draw"), draws)})
    actual = compute_convergence(draws)
    np.testing.assert_allclose(actual["r_hat"], az.rhat(dataset)["x"], atol=1e-5)
    np.testing.assert_allclose(actual["ess_bulk"], az.ess(dataset)["x"], rtol=0.02)


def test_r_hat_is_defined_for_two_equally_frequent_values():
    draws = np.random.default_rng(0).permutation(np.arange(4000) % 2).reshape(1, 4, 1000)
    assert compute_convergence(draws.astype(float))["r_hat"] == pytest.approx(1, abs=0.005)
