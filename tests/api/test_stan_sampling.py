"""Programs that CmdStan compiles and samples. All tests together compile four programs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import stanirt as si
from examples.edited_program import build_model, edit_program
from stanirt.cache.store import get_cache_directory
from stanirt.cli import main
from stanirt.reference.posterior import StanPosterior
from stanirt.sampler import limits
from tests.assertions import assert_same_posterior, call_without_warnings, expect_error
from tests.simulated import VERBAL_TREE
from tests.test_examples import run_example

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("programs")]

SCORES = [1, 0, 10, 4, 10, 10, 10, 6, 4, 10, 1, 9, 0, 5, 10, 7, 1, 9, 2, 8]
# Quantities of each Stan type, and an index that only a range check can reject.
EXTRA_QUANTITIES = """generated quantities {
  int is_positive = b[1] > 0;
  matrix[2, 3] grid = [[1, 2, 3], [4, 5, 6]];
  tuple(real, vector[2]) pair = (sd_student, [7, 8]');
  complex root = to_complex(9, 10);
"""
BATCH_COUNT = 8
FIT_SCRIPT = """
import warnings
from examples.edited_program import build_model, edit_program
warnings.simplefilter("ignore")
program = edit_program(build_model().to_stan())
fit = program.fit(seed=1, chains=1, warmup=20, draws=10, max_treedepth=3)
print(float(fit.idata.posterior["trait_sd"].sum()))
"""


def build_students_program():
    program = si.StudentAbility(SCORES, 10).to_stan()
    code = program.code.replace("generated quantities {\n", EXTRA_QUANTITIES)
    code = code.replace("data {", "data {\n  int chosen;", 1)
    code = code.replace("model {", "model {\n  target += 0 * z_student[chosen];")
    return program.replace(code=code, data={"chosen": 1})


def build_case(name):
    """Return a model and its reference program."""
    if name == "students":
        return si.StudentAbility(SCORES, 10), build_students_program()
    table = si.datasets.verbal_aggression().iloc[:80]
    items = table.columns[2:8]
    if name == "graded":
        model = si.Ordinal(table, VERBAL_TREE.categories, items=items)
    else:
        groups = si.Groups("Gender", sds=True, dif=True)
        model = si.IRTree(table, VERBAL_TREE, items=items, discrimination=True, groups=groups)
    return model, model.to_stan()


def compute_batch_elpds(fit):
    """Return the ELPD of equal batches of the draws, whose spread is their Monte Carlo error."""
    elpds = []
    settings = fit.run.settings
    for indices in np.arange(settings.chains * settings.draws).reshape(BATCH_COUNT, -1):
        if isinstance(fit, si.StanFit):
            posterior = fit.stan_posterior
            values = {"log_lik": posterior.values["log_lik"][:, indices]}
            batch = si.StanFit(StanPosterior(posterior.program, values, 1, ()), {}, fit.run)
        else:
            batch = si.Fit(fit.posterior.select_draws(indices), {}, fit.run)
        elpds.append(call_without_warnings(batch.loo).elpd)
    return np.array(elpds)


@pytest.mark.parametrize("name", ["tree", "graded", "students"])
def test_reference_fit_matches_tuned_fit(name):
    model, program = build_case(name)
    options = {"seed": 1, "draws": 1000, "warmup": 500, "target_accept": 0.9}
    tuned_fit = call_without_warnings(model.fit, **options)
    reference_fit = call_without_warnings(program.fit, **options)

    tuned_summary = tuned_fit.summary()
    reference_summary = reference_fit.summary()
    assert list(reference_summary.index[: len(tuned_summary)]) == list(tuned_summary.index)
    assert reference_summary["r_hat"].max() < 1.05
    assert_same_posterior(tuned_summary, reference_summary.loc[tuned_summary.index])

    tuned_elpds, reference_elpds = map(compute_batch_elpds, (tuned_fit, reference_fit))
    variance = (tuned_elpds.var(ddof=1) + reference_elpds.var(ddof=1)) / BATCH_COUNT
    assert abs(tuned_elpds.mean() - reference_elpds.mean()) < 4.5 * np.sqrt(variance)
    ranking = call_without_warnings(si.compare, {"tuned": tuned_fit, "reference": reference_fit})
    assert ranking["se_diff"].max() < 0.1 * ranking["se"].min()  # The responses are paired.


def test_fit_keeps_quantities_of_every_type_through_save_and_load(tmp_path):
    fit = call_without_warnings(build_students_program().fit, seed=1, chains=2, draws=50)
    fit.save(tmp_path / "fit.nc")
    draws = si.load(tmp_path / "fit.nc").idata.posterior
    assert draws.identical(fit.idata.posterior)
    np.testing.assert_array_equal(draws["is_positive"], draws["b"][:, :, 0] > 0)
    assert draws["is_positive"].dtype == int
    assert draws["grid"][1, 7].to_numpy().tolist() == [[1, 2, 3], [4, 5, 6]]
    assert draws["pair:2"][0, 0].to_numpy().tolist() == [7, 8]
    assert draws["root"].sel(root_component="imag").mean() == 10


def test_seed_determines_draws_on_any_number_of_cores():
    options = {"seed": 3, "chains": 2, "warmup": 50, "draws": 20}
    fit = build_students_program().fit
    first, second = (call_without_warnings(fit, cores=cores, **options) for cores in (1, 2))
    assert first.idata.posterior.identical(second.idata.posterior)


def test_short_run_warns_about_convergence():
    with pytest.warns(si.ConvergenceWarning, match="effective sample size"):
        build_students_program().fit(seed=1, warmup=50, draws=20)


@pytest.mark.parametrize(
    ("data", "phrases"),
    [
        ({"chosen": 21}, ["out of range", "target += 0 * z_student[chosen];"]),
        ({"y": [1, 2]}, ["mismatch in dimension", "line 4: array[row_count] int<lower=0> y"]),
        ({"row_count": 0}, ["row_count is 0", "line 3: int<lower=1> row_count;"]),
    ],
)
def test_invalid_data_gives_error_with_line(data, phrases):
    with expect_error(*phrases):
        build_students_program().replace(data=data).fit(seed=1)


def test_fit_rejects_wrong_labels_and_oversized_output_before_sampling(monkeypatch):
    program = build_students_program()
    with expect_error("z_student", "(20,)", "(2, 1) labels"):
        program.replace(coords={"student": ["a", "b"]}).fit(draws=10**6)
    monkeypatch.setattr(limits, "get_available_memory", lambda: 2**28)
    with expect_error("of memory", "draws="):
        program.fit(draws=10**6)


def test_timeout_interrupts_sampling():
    program = build_students_program()
    call_without_warnings(program.fit, chains=1, warmup=20, draws=10)  # This fills the cache.
    with pytest.raises(si.FitTimeout, match="while sampling"):
        program.fit(chains=1, warmup=10**6, target_accept=0.999, timeout=3)


def test_eight_processes_compile_once_and_example_reuses_entry(tmp_path, monkeypatch, capsys):
    # The cache starts with the tuned kernels and main.o, but no user program.
    cache_directory = tmp_path / "cache"
    for entry in si.cache.entries():
        if entry.name != "user" and entry.state == "current":
            relative_path = entry.folder.relative_to(get_cache_directory())
            shutil.copytree(entry.folder, cache_directory / relative_path)
    monkeypatch.setenv("STANIRT_CACHE", str(cache_directory))
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", FIT_SCRIPT],
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for _ in range(8)
    ]
    results, messages = zip(*(process.communicate() for process in processes), strict=True)
    assert [process.returncode for process in processes] == [0] * 8, messages
    assert "".join(messages).count("compiling the user program") == 1
    assert len(set(results)) == 1

    (entry,) = (entry for entry in si.cache.entries() if entry.name == "user")
    modification_time = (entry.folder / "model").stat().st_mtime_ns
    source_path = tmp_path / "student.stan"
    source_path.write_text(edit_program(build_model().to_stan()).code)
    assert main(["cache", "warm", "--native", str(source_path)]) == 0
    assert "1 program ready" in capsys.readouterr().out
    assert si.cache.prune() == []

    output = run_example(tmp_path, "edited_program")
    assert all(text in output for text in ("y ~ bernoulli_logit(eta);", "trait_sd", "student"))
    assert (entry.folder / "model").stat().st_mtime_ns == modification_time
    assert [entry.name for entry in si.cache.entries()].count("user") == 1
