"""The joint kernels' log densities, compared with independent implementations."""

from dataclasses import replace

import numpy as np
import pytest

import stanirt as si
from stanirt.design.variational import fit_approximation
from stanirt.kernels import selection
from stanirt.kernels.joint import program as joint_program
from stanirt.kernels.templates import PROGRAMS
from stanirt.posterior.posterior import Posterior
from stanirt.posterior.predictor import PosteriorPredictor
from tests.assertions import assert_same_posterior, call_without_warnings, mark_slow_cases
from tests.kernels.joint_cases import CASES, CATEGORIES, PERSON_COUNT, TREE
from tests.kernels.stan_density import StanDensity, assert_equal_up_to_constant
from tests.simulated import simulate_rasch

pytestmark = pytest.mark.usefixtures("programs")


@pytest.mark.parametrize("case_name", CASES)
def test_log_density_matches_scipy(case_name, tmp_path):
    case = CASES[case_name]
    density = StanDensity(case.build_model(PERSON_COUNT), tmp_path)
    assert density.program.name == case.program_name
    assert_equal_up_to_constant(density, case.compute_log_density, ["location", "r_main"])


@pytest.mark.parametrize("case_name", CASES)
def test_decoded_draws_match_stan_effects_and_scipy_likelihood(case_name, tmp_path):
    case = CASES[case_name]
    model = case.build_model(PERSON_COUNT)
    density = StanDensity(model, tmp_path)
    raw = np.random.default_rng(3).normal(size=density.parameter_count)
    output = density.compute_output(raw)
    expected_log_likelihood, _ = case.compute_terms(output)

    draws = density.program.decode(output)
    np.testing.assert_allclose(draws.effects["person"].ravel(), output["r_main"].ravel(), atol=1e-9)

    posterior = Posterior.from_draws(model.spec, draws, 1, 0)
    predictor = PosteriorPredictor(posterior, model.spec.frame)
    log_likelihood = predictor.compute_log_likelihood(slice(None)).sum()
    assert log_likelihood == pytest.approx(expected_log_likelihood, abs=1e-3)


@pytest.mark.parametrize("case_name", [name for name in CASES if name in PROGRAMS])
def test_log_density_is_accurate_when_odds_overflow(case_name, tmp_path):
    case = CASES[case_name]
    density = StanDensity(case.build_model(PERSON_COUNT), tmp_path)
    typical_raw = np.random.default_rng(4).normal(size=density.parameter_count)
    # The points differ only in person effects, on which the Jacobian does not depend.
    extreme_raw = typical_raw.copy()
    extreme_raw[-PERSON_COUNT:] *= 5000
    assert np.abs(density.compute_output(extreme_raw)["r_main"]).max() > 1000

    differences = [
        density.compute_log_density(raw) - case.compute_log_density(density.compute_output(raw))
        for raw in (typical_raw, extreme_raw)
    ]
    assert np.ptp(differences) < 1e-4


@pytest.mark.parametrize(
    ("layout", "product_flag"), [("grid", "use_product"), ("indexed", "has_unit_trials")]
)
@pytest.mark.parametrize("model_name", ["rasch", "2pl", "graded"])
def test_log_of_product_equals_sum_of_logs(model_name, layout, product_flag, tmp_path, monkeypatch):
    person_count = 60
    responses = simulate_rasch(TREE, person_count, 15, missing=0.1, seed=5)
    if layout == "indexed":
        monkeypatch.setattr(joint_program, "find_grid", lambda design: None)
    if model_name == "graded":
        model = si.Ordinal(responses, CATEGORIES, discrimination=True)
    else:
        model = si.IRTree(responses, TREE, discrimination=model_name == "2pl")
    density = StanDensity(model, tmp_path)
    assert density.program.name.startswith(layout)
    assert density.data[product_flag] == 1
    assert density.data["cell_count"] > 24  # more than two products of 12 cells

    # The logits of the last point are too large for the product.
    points = np.tile(np.random.default_rng(6).normal(size=density.parameter_count), (3, 1))
    points[:, -person_count:] *= [[1], [10], [100]]
    with_product = [density.compute_log_density(raw) for raw in points]
    density.write_data(density.data | {product_flag: 0})
    without_product = [density.compute_log_density(raw) for raw in points]
    np.testing.assert_allclose(with_product, without_product, rtol=1e-11)


def fit_distorted_approximation(design, check_deadline):
    approximation = fit_approximation(design, check_deadline)
    return replace(
        approximation,
        information=approximation.information * 12,
        precision_mean=approximation.precision_mean * -3 + 2,
        coupling=approximation.coupling * -2,
    )


def compute_ess_per_gradient(fit):
    gradient_count = float(fit.idata.sample_stats["n_steps"].sum())
    return fit.summary()["ess_bulk"].min() / gradient_count


@pytest.mark.parametrize("case_name", mark_slow_cases(CASES, "slopes", "indexed", "partial"))
def test_distorted_approximation_reduces_efficiency_but_not_accuracy(case_name, monkeypatch):
    model = CASES[case_name].build_model(60)
    options = {"seed": 1, "warmup": 300, "draws": 1000, "target_accept": 0.85}
    reference_fit = call_without_warnings(model.fit, **options)
    monkeypatch.setattr(selection, "fit_approximation", fit_distorted_approximation)
    distorted_fit = call_without_warnings(model.fit, **options)

    variable_names = ["b", "sd_person", "r_person"]
    assert_same_posterior(
        reference_fit.summary(variable_names), distorted_fit.summary(variable_names)
    )
    assert compute_ess_per_gradient(distorted_fit) < compute_ess_per_gradient(reference_fit) / 1.5
