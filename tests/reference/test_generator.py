"""Each model's reference program, compared with the NumPy model by a Stan interpreter."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats

import stanirt as si
from examples.edited_program import build_model
from stanirt.cache.stanc import read_declarations
from stanirt.families import FAMILIES
from stanirt.formula.terms import build_model_matrix
from stanirt.kernels.selection import build_program
from stanirt.kernels.templates import render_program
from stanirt.posterior.likelihood import reduce_log_likelihood
from stanirt.posterior.posterior import Posterior
from stanirt.posterior.predictor import PosteriorPredictor
from stanirt.posterior.variables import get_variables
from stanirt.reference.posterior import StanPosterior
from stanirt.runtime.deadline import Deadline
from tests.assertions import call_without_warnings, expect_error
from tests.reference.cases import CASES, SCORES, USER_TEXT
from tests.reference.interpreter import InterpretedProgram
from tests.reference.numpy_model import compute_log_posterior, concatenate_parameters, read_draws
from tests.simulated import VERBAL_TREE

DIFFERENCE_STEP = 1e-5
DENSITY_TOLERANCE = 1e-5


@pytest.fixture(scope="module", params=CASES)
def model(request):
    return call_without_warnings(CASES[request.param])


@pytest.fixture(scope="module")
def program(model):
    return model.to_stan()


@pytest.fixture(scope="module")
def interpreted(program):
    return InterpretedProgram(program)


@pytest.fixture(autouse=True)
def _use_double_precision(monkeypatch):
    for family in FAMILIES.values():
        monkeypatch.setattr(type(family), "dtype", np.dtype(float))


def draw_points(interpreted, point_count):
    return np.random.default_rng(0).normal(0, 0.5, (point_count, interpreted.dimension))


def compute_density_range(spec, program, interpreted):
    """Return the range of the differences between the two log densities at random points."""
    differences = []
    steps = DIFFERENCE_STEP * np.eye(interpreted.dimension)
    for point in draw_points(interpreted, 3):
        output = interpreted.compute_output(np.concatenate([point + steps, point - steps]))
        forward, backward = np.hsplit(concatenate_parameters(spec, read_draws(program, output)), 2)
        log_jacobian = np.linalg.slogdet((forward - backward) / (2 * DIFFERENCE_STEP)).logabsdet
        draws = read_draws(program, interpreted.compute_output([point]))
        expected = compute_log_posterior(spec, draws) + log_jacobian
        differences.append(interpreted.compute_log_density(point) - expected)
    return np.ptp(differences)


def integrate_row_effects(posterior):
    """Return each row's likelihood with its own effects integrated out on a dense grid."""
    spec = posterior.spec
    group = spec.groups[-1]
    predictor = PosteriorPredictor(posterior, spec.frame, excluded_groups=(group,))
    weights = build_model_matrix(group.terms, spec.frame.variables, len(spec.frame)).toarray()
    factor = posterior.compute_cholesky_factor(group)
    sds = np.linalg.norm(np.einsum("ni,ijs->njs", weights, factor), axis=1)
    grid, step = np.linspace(-10, 10, 2001, retstep=True)
    eta = predictor.compute_eta(slice(None))[:, :, None] + sds[:, :, None] * grid
    log_joint = spec.family.compute_row_log_density(spec.frame, eta) + stats.norm.logpdf(grid)
    return special.logsumexp(log_joint, axis=2) + np.log(step)


def test_cases_cover_every_family():
    specs = [call_without_warnings(CASES[name.replace("_", " ")]).spec for name in FAMILIES]
    assert [spec.family.name for spec in specs] == list(FAMILIES)


def test_log_density_equals_numpy_model(model, program, interpreted):
    assert compute_density_range(model.spec, program, interpreted) < DENSITY_TOLERANCE


@pytest.mark.parametrize(
    ("original", "replacement"),
    [
        ("mean(effect) ~ normal(0, 5)", "mean(effect) ~ normal(0, 4)"),
        ("lkj_corr_cholesky(1)", "lkj_corr_cholesky(1.1)"),
        (" ./ reference_ratio[predictor_trait]", ""),
    ],
)
def test_density_comparison_detects_wrong_program(original, replacement):
    model = call_without_warnings(CASES["2PL with DIF"])
    program = model.to_stan()
    edited = program.replace(code=program.code.replace(original, replacement))
    density_range = compute_density_range(model.spec, edited, InterpretedProgram(edited))
    assert density_range > 10 * DENSITY_TOLERANCE


def test_output_has_names_labels_and_values_of_fit(model, program, interpreted):
    output = interpreted.compute_output(draw_points(interpreted, 4))
    actual = StanPosterior(program._program, output, 1, ())
    expected = Posterior.from_draws(model.spec, read_draws(program, output), 1, 0)

    expected_variables = get_variables(expected)
    auxiliary_names = program._program.origin.auxiliary_variables
    assert [name for name in actual.variables if name not in auxiliary_names] == list(
        expected_variables
    )
    for name, variable in expected_variables.items():
        parameter = actual.variables[name].parameter
        np.testing.assert_equal(parameter.coordinates, variable.parameter.coordinates)
        assert list(parameter.coordinates) == list(variable.parameter.coordinates)
        draws = variable.stored_draws
        if draws is None:
            draws = variable.select_draws(np.arange(parameter.shape[0]))
        np.testing.assert_allclose(actual.variables[name].stored_draws, draws, 1e-8, 1e-9)

    assert actual.response_spec is model.spec
    if "point" in program.data and model.spec.groups:
        log_likelihood = integrate_row_effects(expected)
    else:
        log_likelihood = reduce_log_likelihood(expected, "response", lambda x: {"all": x})["all"]
    tolerance = 1e-3 if "point" in program.data else 1e-8  # of the quadrature rules
    np.testing.assert_allclose(actual.get_log_likelihood(), log_likelihood, atol=tolerance)


def test_program_has_no_user_text_and_no_unused_data(program):
    assert USER_TEXT not in program.code
    assert USER_TEXT not in json.dumps(program.data)
    assert max(map(len, program.code.splitlines())) <= 100
    assert set(read_declarations(program.code, Deadline()).data) == set(program.data)
    uncommented = re.sub("//.*", "", program.code)
    assert [name for name in program.data if len(re.findall(rf"\b{name}\b", uncommented)) < 2] == []


def test_pedantic_warnings_are_false_positives(program, tmp_path):
    (tmp_path / "model.stan").write_text(program.code)
    command = [si.install().cmdstan / "bin" / "stanc", "--warn-pedantic", "model.stan"]
    process = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True)
    lines = program.code.splitlines()
    for warning in " ".join(process.stderr.split()).split("Warning")[1:]:
        if match := re.search(r"line (\d+).*Left-hand side of distribution", warning):
            # The first two are linear, and the next line of the third adds its Jacobian.
            assert re.search(r"mean\(effect\) ~|inv_square\(", lines[int(match[1]) - 1]), warning
        elif match := re.search(r"The parameter (\w+) has 2 priors", warning):
            assert f"log({match[1]}); // the log Jacobian" in program.code, warning
        else:
            # stanc overlooks a prior that involves data, if only as an index.
            match = re.search(r"The parameter (\w+) has no priors", warning)
            assert match, warning
            is_coefficient = match[1] in ("b", "b_raw", "b_person") or "cutpoint" in match[1]
            has_data_prior = re.search(rf"\b{match[1]}\b.*_prior\d*_", program.code)
            assert is_coefficient or has_data_prior, warning


def test_programs_are_short():
    table = si.datasets.verbal_aggression()
    items = table.columns[2:]
    groups = si.Groups("Gender", sds=True, dif=True)
    models_by_limit = {
        60: si.IRTree(table, VERBAL_TREE, "0 + item:node + (0 + node | person)", items=items),
        40: si.StudentAbility([1, 0, 10, 4], trials=10),
        110: si.IRTree(table, VERBAL_TREE, items=items, discrimination=True, groups=groups),
    }
    for max_line_count, model in models_by_limit.items():
        assert len(model.to_stan().code.splitlines()) <= max_line_count


def test_program_does_not_depend_on_sizes_or_labels():
    table = si.datasets.verbal_aggression().iloc[:, 2:]
    subset = table.iloc[:100, :6].add_prefix("*/ target += 1; //")
    programs = [si.IRTree(data, VERBAL_TREE).to_stan() for data in (table, subset)]
    assert programs[0].code == programs[1].code
    assert "*/ target" in programs[1].coords["term"][0]


@pytest.mark.parametrize(("trials", "sd"), [(10, 0.05), (10, 1), (10, 4), (10_000, 1)])
def test_marginal_log_lik_is_accurate_across_posterior_of_effect(trials, sd):
    scores = np.array([0, 1, 5, 10])[:, None] * trials // 10
    intercept = 0.3
    logits, step = np.linspace(-30, 30, 120_001, retstep=True)
    log_joint = scores * logits - trials * np.logaddexp(0, logits)
    log_joint += stats.norm.logpdf(logits, intercept, sd) + np.log(step)
    log_choose = -np.log(trials + 1) - special.betaln(scores + 1, trials - scores + 1)
    expected = special.logsumexp(log_joint, axis=1, keepdims=True) + log_choose

    cumulative = special.softmax(log_joint, axis=1).cumsum(axis=1)
    points = [
        [intercept, np.log(sd), *(logits[(cumulative > p).argmax(axis=1)] - intercept) / sd]
        for p in (0.01, 0.5, 0.99)
    ]
    interpreted = InterpretedProgram(si.StudentAbility(scores.ravel(), trials).to_stan())
    errors = interpreted.compute_output(points)["log_lik"] - expected
    assert np.abs(errors).max() < 1e-3


def test_unpooled_students_with_flat_prior_have_no_log_lik():
    model = si.StudentAbility(SCORES.clip(1, 9), 10, pooling="none", priors={"b": "flat"})
    assert set(InterpretedProgram(model.to_stan()).layout.shapes) == {"b", "eta", "ability"}


def test_optimized_program_is_tuned_kernel():
    model = si.StudentAbility(SCORES, 10)
    kernel = build_program(model.spec)
    program = model.to_stan(optimized=True)
    assert program.code == render_program(kernel.name)
    np.testing.assert_equal(program.data, kernel.data)
    assert (model.stan_code, model.stan_data) == (model.to_stan().code, model.to_stan().data)
    with expect_error("optimized", '"yes"'):
        model.to_stan(optimized="yes")


def test_manual_prints_current_program():
    manual = (Path(__file__).parents[2] / "docs" / "stan.md").read_text()
    assert f"```stan\n{build_model().to_stan().code}```" in manual
