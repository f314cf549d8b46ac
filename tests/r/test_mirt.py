"""Item models of real data agree with mirt's stored maximum likelihood estimates."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import stanirt as si
from stanirt.posterior.integration import Integrator
from stanirt.posterior.integration_rules import IntegrationRule
from stanirt.posterior.prior_draws import draw_from_priors
from tests.assertions import assert_covers, call_without_warnings, summarise_parameters
from tests.references.mirt_models import MIRT_REFERENCES

# The points per trait of adaptive Gauss-Hermite quadrature, by the number of traits. Their product
# must be a multiple of the integrator's batch size.
POINT_COUNTS = {1: 40, 2: 12, 3: 14}
# It covers the quadrature errors of both programs.
LOG_LIKELIHOOD_TOLERANCE = 0.02
JACKSON_NAMES = [name for name in MIRT_REFERENCES if name.startswith("jackson")]


@pytest.fixture(scope="module")
def get_model(shared_data):
    @cache
    def build_model(name):
        reference = MIRT_REFERENCES[name]
        return reference.build_model(shared_data(f"{reference.data_set}.csv"))

    return build_model


@pytest.fixture(scope="module")
def get_fit(programs, get_model):
    @cache
    def fit_model(name):
        # The Jackson posteriors are centred on the estimates, and the criteria differ by over 150,
        # so few draws suffice.
        draws = 100 if name in JACKSON_NAMES else 500
        return call_without_warnings(get_model(name).fit, seed=1, chains=2, draws=draws)

    return fit_model


def compute_marginal_log_likelihood(model, parameters):
    spec = model.spec
    posterior = draw_from_priors(spec, 1, 1, parameters)
    integrator = Integrator(posterior, spec.frame, spec.person_group, seed=1)
    trait_count = integrator.term_count
    rule = IntegrationRule.from_gauss_hermite(trait_count, POINT_COUNTS[trait_count])
    chunks = integrator.map_chunks(lambda conditional: conditional.compute_log_likelihood(rule))
    return np.concatenate(chunks).sum(dtype=float)


@pytest.mark.parametrize("name", MIRT_REFERENCES)
def test_log_likelihood_equals_mirts_at_its_estimates(name, get_model):
    reference = MIRT_REFERENCES[name]
    model = get_model(name)
    log_likelihood = compute_marginal_log_likelihood(model, reference.read_estimates(model))
    expected = reference.read_likelihood()["log_likelihood"]
    assert log_likelihood == pytest.approx(expected, abs=LOG_LIKELIHOOD_TOLERANCE)


@pytest.mark.slow
@pytest.mark.parametrize("name", MIRT_REFERENCES)
def test_posterior_covers_mirts_estimates(name, get_model, get_fit):
    reference = MIRT_REFERENCES[name]
    table = summarise_parameters(get_fit(name), reference.read_estimates(get_model(name)))
    assert len(table) == reference.read_likelihood()["parameter_count"]
    if name == "sat12-3pl":
        # The data barely separate these items' slopes from their guessing probabilities, so their
        # estimates depend on the prior of the slopes, which is flat in mirt.
        table = table[~table.index.str.contains(r"\[Item\.(?:12|32)]")]
    assert_covers(table, table["expected"])


@pytest.mark.slow
def test_loo_by_person_ranks_jackson_models_as_aic_does(get_fit):
    likelihoods = pd.DataFrame(
        {name: MIRT_REFERENCES[name].read_likelihood() for name in JACKSON_NAMES}
    ).T
    aic = 2 * (likelihoods["parameter_count"] - likelihoods["log_likelihood"])
    fits = {name: get_fit(name) for name in JACKSON_NAMES}
    ranking = call_without_warnings(si.compare, fits, unit="person")
    assert ranking.index.tolist() == aic.sort_values().index.tolist()
