"""The grid kernel and its NumPy quadrature equal brute-force integrals of the predictor."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

from stanirt.analysis.scoring.persons import FittedTraits, summarise_persons
from stanirt.cache.store import ensure_executable
from stanirt.kernels.program import serialise_data
from stanirt.kernels.selection import find_factorisation, select_kernel
from stanirt.kernels.templates import render_program
from stanirt.posterior.marginal_posterior import create_posterior
from stanirt.posterior.posterior import Posterior, compute_values
from stanirt.posterior.predictor import PosteriorPredictor
from stanirt.posterior.trait_likelihood import reduce_integrated_likelihood
from stanirt.runtime.deadline import Deadline
from stanirt.sampler.chains import run_chains
from stanirt.sampler.density import DensityEvaluator
from stanirt.sampler.settings import Settings
from tests.kernels.traits.cases import CASES

RESOLUTION = 5
DRAW_COUNT = 3
POINT_COUNTS = {1: 201, 2: 121, 3: 33}  # by the number of traits


class BruteForce:
    """One draw, with the points of a dense uniform grid as the draws of every person's effects."""

    def __init__(self, posterior, draw):
        spec = posterior.spec
        group = spec.person_group
        axis = np.linspace(-6.5, 6.5, POINT_COUNTS[len(group.columns)])
        points = np.array(list(product(axis, repeat=len(group.columns)))).T
        self.log_weights = stats.norm.logpdf(points).sum(axis=0)
        self.log_weights -= logsumexp(self.log_weights)
        deviations = posterior.compute_cholesky_factor(group)[:, :, draw] @ points
        values = posterior.select_draws(np.full(points.shape[1], draw)).values
        level_count = len(spec.get_levels(group))
        values[f"r_{group.name}"] = np.repeat(deviations[:, None], level_count, axis=1)
        self.posterior = Posterior(spec, values, 1, 0)

        predictor = PosteriorPredictor(self.posterior, spec.frame)
        self.by_response = predictor.compute_log_likelihood(slice(None)).astype(float)
        self.persons = spec.response_data.responses.person.codes
        self.by_person = np.zeros((level_count, points.shape[1]))
        np.add.at(self.by_person, self.persons, self.by_response)
        self.marginal = logsumexp(self.by_person + self.log_weights, axis=1)

    def compute_held_out_density(self):
        others = self.by_person[self.persons] - self.by_response + self.log_weights
        return self.marginal[self.persons] - logsumexp(others, axis=1)

    def compute_trait_moments(self):
        traits = FittedTraits(self.posterior, 0)
        values = traits.compute_traits(traits.person_indices)
        weights = softmax(self.by_person + self.log_weights, axis=1)[:, None]
        return (values * weights).sum(axis=2), (values**2 * weights).sum(axis=2)


class Case:
    """A model's program on a fine grid, and a few draws from it."""

    def __init__(self, name):
        spec = CASES[name]().spec
        kernel = select_kernel(spec, find_factorisation(spec, True), True, lambda: None)
        self.program = kernel.build_program(RESOLUTION)
        # A narrower map keeps the draws of these few persons' correlations away from 1.
        self.program.data["covariance_sqrt"] = self.program.data["covariance_sqrt"] / 4
        source = render_program(self.program.name)
        self.executable = ensure_executable(self.program.name, source, Deadline()).file
        # With so small a step, each chain stays at its random initial values.
        settings = Settings(1, DRAW_COUNT, 1, 0, 0.8, 1, "unit_e", 1e-9, adapts_step_size=False)
        program = replace(self.program, significant_digits=12)
        self.output, _ = run_chains(self.executable, program, settings, 1, False, Deadline())
        self.posterior = create_posterior(
            spec, compute_values(spec, program.decode(self.output)), 1, 0
        )
        self.expected = [BruteForce(self.posterior, draw) for draw in range(DRAW_COUNT)]


@pytest.fixture(scope="module", params=CASES)
def case(programs, request):
    return Case(request.param)


def test_stan_likelihood(case):
    likelihood_data = (
        "frequency",
        "cell_successes",
        "covariate_products",
        "increment_response_count",
    )
    data = case.program.data
    prior_data = data | {name: 0 * data[name] for name in likelihood_data}
    points = np.vstack([case.output["location_raw"], case.output["scale_raw"]]).T
    data_texts = [serialise_data(data), serialise_data(prior_data)]
    values = DensityEvaluator(case.executable, 1, Deadline()).evaluate(data_texts, points)

    log_likelihood = values[0, :, 0] - values[1, :, 0]
    expected = [integral.marginal.sum() for integral in case.expected]
    assert np.ptp(expected) > 0.1
    assert np.ptp(log_likelihood - expected) < 2e-3


def reduce_likelihood(posterior, unit):
    def keep_draws(log_likelihood):
        return {"draws": log_likelihood, "elpd": log_likelihood[:, 0]}

    return reduce_integrated_likelihood(posterior, "loo", unit, keep_draws)["draws"].T


def test_person_likelihood(case):
    expected = [integral.marginal[np.unique(integral.persons)] for integral in case.expected]
    assert reduce_likelihood(case.posterior, "person") == pytest.approx(
        np.array(expected), abs=3e-3
    )


def test_held_out_response_likelihood(case):
    expected = np.array([integral.compute_held_out_density() for integral in case.expected])
    assert reduce_likelihood(case.posterior, "response") == pytest.approx(expected, abs=3e-3)


def test_person_means_and_sds(case):
    moments = [integral.compute_trait_moments() for integral in case.expected]
    mean, mean_square = np.mean(moments, axis=0).reshape(2, -1)
    sd = np.sqrt(mean_square - mean**2)
    table = summarise_persons(case.posterior, 0.95)
    assert (abs(table["mean"] - mean) / sd).max() < 0.005
    assert table["sd"].to_numpy() == pytest.approx(sd, rel=0.005)


def test_drawn_traits_match_summary(case):
    posterior = replace(
        case.posterior.select_draws(np.arange(6000) % DRAW_COUNT), source_indices=None
    )
    traits = FittedTraits(posterior, 0)
    draws = traits.compute_traits(traits.person_indices).reshape(-1, posterior.draw_count)
    table = summarise_persons(case.posterior, 0.95)

    standard_error = posterior.draw_count**-0.5
    assert (abs(draws.mean(axis=1) - table["mean"]) / table["sd"]).max() < 5 * standard_error
    assert (draws.std(axis=1) / table["sd"]).mean() == pytest.approx(1, abs=0.015)
    for column, probability in ("lower", 0.025), ("upper", 0.975):
        fractions = (draws < table[[column]].to_numpy()).mean(axis=1)
        assert fractions.mean() == pytest.approx(probability, abs=0.003)
