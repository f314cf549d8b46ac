"""Each example runs in a working directory outside the checkout."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from scipy import stats

import stanirt as si
from examples import longitudinal, schools, testlets
from examples.memorability import build_models, simulate_conditions
from tests.assertions import assert_covers

pytestmark = pytest.mark.usefixtures("programs")
EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"


def run_example(working_directory, example_name, *arguments):
    """Assert that the example succeeds and converges, and return its standard output."""
    command = [sys.executable, EXAMPLES_DIRECTORY / f"{example_name}.py", *arguments]
    environment = os.environ | {"MPLBACKEND": "Agg"}
    process = subprocess.run(
        command, cwd=working_directory, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert "ConvergenceWarning" not in process.stderr, process.stderr
    return process.stdout


@pytest.mark.parametrize(
    ("command_line", "expected_text"),
    [
        pytest.param("verbal_aggression", "two traits", marks=pytest.mark.slow),
        ("twenty_students", "overdispersion"),
        ("ten_students", "9.878"),
        ("reaction_times", "SIMULATED"),
        ("salaries", "SIMULATED"),
        pytest.param("big_five --persons 300", "SIMULATED", marks=pytest.mark.slow),
    ],
)
def test_example_runs_without_data_file(command_line, expected_text, tmp_path):
    assert expected_text in run_example(tmp_path, *command_line.split())


@pytest.mark.parametrize(
    ("example_name", "file_name", "expected_text"),
    [
        ("ten_students", "kubo_seeds.csv", "9.928"),
        ("reaction_times", "evans_rt.csv", "6.951"),
        ("salaries", "salary_2.csv", "sd_KID[X]"),
        ("salaries", "salary_3.csv", "sd_GID:KID[X]"),
        pytest.param("big_five", "jackson_vignette_321.csv", "2PL tree", marks=pytest.mark.slow),
    ],
)
def test_example_runs_with_data_file(example_name, file_name, expected_text, shared_data, tmp_path):
    output = run_example(tmp_path, example_name, shared_data(file_name, path_only=True))
    assert expected_text in output
    assert "SIMULATED" not in output


def find_best_model(output):
    """Return the name in the first row of the printed table of `compare`."""
    return re.search(r"^model *\n(.+?)  ", output, re.MULTILINE)[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("example", "file_name", "generating_model"),
    [
        (schools, "schools_rasch.nc", "schools"),
        (testlets, "testlets.nc", "testlets"),
        (longitudinal, "longitudinal.nc", "traits and states"),
    ],
    ids=["schools", "testlets", "longitudinal"],
)
def test_design_example_recovers_simulated_values(example, file_name, generating_model, tmp_path):
    output = run_example(tmp_path, Path(example.__file__).stem)
    assert "SIMULATED" in output
    assert find_best_model(output) == generating_model
    summary = si.load(tmp_path / file_name).summary().loc[list(example.GENERATING_VALUES)]
    # There are too few parameters to test a coverage, so only their z-scores are bounded.
    assert_covers(summary, list(example.GENERATING_VALUES.values()), min_coverage=0)


@pytest.mark.slow
def test_schools_example_models_agree_on_pisa(shared_data, tmp_path):
    output = run_example(tmp_path, "schools", shared_data("pisa_schools.csv", path_only=True))
    assert "SIMULATED" not in output
    assert find_best_model(output) == "schools"
    # The sum score is sufficient for the Rasch trait, so the two models order students alike.
    traits = si.load(tmp_path / "schools_rasch.nc").persons()["mean"]
    abilities = si.load(tmp_path / "schools_scores.nc").ability()["mean"]
    assert stats.spearmanr(traits, abilities).statistic > 0.99


@pytest.mark.parametrize("has_files", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_memorability_compares_and_saves_eight_fits(has_files, tmp_path):
    file_names = []
    if has_files:
        file_names = ["EOLdatM.csv", "EOLdatN.csv"]
        for file_name, table in zip(file_names, simulate_conditions().values(), strict=True):
            table.rename_axis("ID").to_csv(tmp_path / file_name)
    output = run_example(tmp_path, "memorability", *file_names)
    assert ("SIMULATED" in output) != has_files
    assert output.count("by response") == 2
    assert len(list((tmp_path / "memorability").glob("*.nc"))) == 8


def test_memorability_models_share_one_stan_program():
    models = build_models(simulate_conditions())
    assert len({model.to_stan(optimized=True).code for model in models.values()}) == 1
