"""The log prior of transformed draws, against SciPy's densities of the sampler's parameters."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import stanirt as si
from stanirt.io.arviz_adapter import build_log_prior
from stanirt.kernels.program import Draws
from stanirt.posterior.log_prior import compute_log_priors
from stanirt.posterior.posterior import Posterior

DRAW_COUNT = 8


def build_table():
    rng = np.random.default_rng(1)
    table = pd.DataFrame(rng.integers(1, 4, (60, 5))).add_prefix("Q")
    return table.assign(
        age=20 + rng.exponential(9, 60), region=np.arange(60) % 5 % 3, school=np.arange(60) % 6
    )


def build_tree(formula=None, absent_items=(), **options):
    table = build_table()
    for item in absent_items:
        table[item] = table[item].mask(table["region"] == 1)
    return si.IRTree(table, si.Tree.linear([1, 2, 3]), formula, items=table.columns[:5], **options)


MODELS = {
    "common_levels": lambda: build_tree(regression="age", priors={"cor": "lkj(3)"}),
    "linked_dif": lambda: build_tree(groups=si.Groups("region", dif=True)),
    "unequal_linked_sets": lambda: build_tree(
        absent_items=["Q0"], groups=si.Groups("region", dif=True), priors={"dif": "normal(0, 2)"}
    ),
    "unit_traits": lambda: build_tree(
        discrimination=["node1"], regression="age", groups=si.Groups("region", sds=True, dif=True)
    ),
    "anchors": lambda: build_tree(groups=si.Groups("region", dif=True, anchors=["Q1"])),
    "schools": lambda: build_tree(
        "0 + item:node + (0 + node | school) + (0 + node | person)", discrimination=True
    ),
    "regression": lambda: si.Model(
        "Q1 ~ age + (age | school)",
        build_table(),
        sigma_by="region",
        priors={"b[Intercept]": "cauchy(1, 2)", "precision": "gamma(2, 3)"},
    ),
}


def draw_sampler_parameters(spec):
    rng = np.random.default_rng(2)
    draws = Draws(rng.normal(size=(len(spec.priors.b), DRAW_COUNT)))
    for name, priors in spec.priors.sd.items():
        draws.sd[name] = rng.uniform(0.3, 2, (len(priors), DRAW_COUNT))
    for group in spec.groups:
        correlation = rng.uniform(-0.8, 0.8, DRAW_COUNT)
        draws.cor[group.name] = np.where(np.eye(2)[:, :, None], 1, correlation)
    for term in spec.get_terms("discrimination"):
        draws.effects["discrimination"] = rng.normal(0, 0.4, (1, term.free_count, DRAW_COUNT))
    if spec.priors.sigma:
        draws.sigma = rng.uniform(0.3, 2, (3, DRAW_COUNT))
    return draws


def compute_scipy_density(prior, values):
    if prior.on_precision:
        shape, rate = prior.parameters
        return stats.gamma.logpdf(values**-2, shape, scale=1 / rate) - 3 * np.log(values)
    distribution = {"normal": stats.norm, "student_t": stats.t, "cauchy": stats.cauchy}
    return distribution[prior.distribution].logpdf(values, *prior.parameters)


def compute_expected(spec, draws):
    """Follow the model block of stan/joint.stan, without its Jacobians."""
    priors = spec.priors
    b = draws.population.copy()
    if spec.unit_traits:
        columns, traits = spec.find_scaled_terms()
        b[columns] /= draws.sd["person"][traits]
    centred = b + priors.centring @ b
    pairs = []
    for level in priors.common_levels:
        pairs.append((level.prior, b[level.columns].mean(axis=0)))
        centred[level.columns] -= b[level.columns].mean(axis=0)
    pairs += zip(priors.b, centred, strict=True)
    for name, sd_priors in priors.sd.items():
        pairs += zip(sd_priors, draws.sd[name], strict=True)
    if priors.sigma:
        pairs += [(priors.sigma, sigma) for sigma in draws.sigma]
    total = sum(compute_scipy_density(prior, values) for prior, values in pairs)
    for name, correlation in draws.cor.items():
        (eta,) = priors.cor[name].parameters
        total += stats.beta.logpdf((correlation[0, 1] + 1) / 2, eta, eta)
    return total


@pytest.mark.parametrize("name", MODELS)
def test_log_prior_is_density_of_sampled_parameters(name):
    spec = MODELS[name]().spec
    draws = draw_sampler_parameters(spec)
    expected = compute_expected(spec, draws)
    posterior = Posterior.from_draws(spec, draws, 2, 1)
    log_prior = sum(compute_log_priors(posterior).values())
    assert np.ptp(log_prior - expected) < 1e-8

    dataset = build_log_prior(posterior)
    assert dataset["b"].isel(chain=1, draw=[2, 0]).shape == (2,)
    np.testing.assert_allclose(sum(dataset.data_vars.values()).values.ravel(), log_prior)
