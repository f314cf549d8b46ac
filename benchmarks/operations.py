"""Time individual operations of stanirt: API calls, commands, overhead and threading."""

import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import stanirt as si
from benchmarks import cases, markdown
from benchmarks.measurement import measure_seconds, time_call

CHECK_NAMES = ("categories", "scores", "items", "pairs", "persons")
HYPOTHESES = [
    "sd_person[node[node1]] > sd_person[node[node2]]",
    "b[item[Q1]:node[node1]] = b[item[Q2]:node[node1]]",
]


def benchmark_calls(person_counts=(10, 100, 2000)):
    """Time each call on simulated data. The first count loads the imports, and is not reported."""
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        seconds_by_size = {
            f"{person_count:,} persons": _time_calls(person_count, Path(directory))
            for person_count in person_counts
        }
    table = pd.DataFrame(seconds_by_size).iloc[:, 1:]
    markdown.print_header(["Seconds", *table.columns])
    for call_name, row in table.iterrows():
        markdown.print_row([call_name, *(f"{seconds:.2f}" for seconds in row)])


def benchmark_overhead():
    """Compare a fit of 20 students with cmdstanpy on the same executable, data and settings."""
    import cmdstanpy

    from stanirt.cache.store import ensure_executable
    from stanirt.runtime.deadline import Deadline

    cmdstanpy.disable_logging()
    model = cases.build_student_case(20).build_model()
    fit = model.fit(seed=1)
    program = model.to_stan(optimized=True)
    stan_data = program.data
    executable = ensure_executable(fit.run.program, program.code, Deadline())
    stan_model = cmdstanpy.CmdStanModel(exe_file=executable.file)
    options = fit.run.settings.to_cmdstanpy_arguments() | {"show_progress": False, "sig_figs": 10}

    def sample_with_cmdstanpy():
        return stan_model.sample(stan_data, **options).draws()

    # Alternating the two exposes both to the same drift in the machine's load.
    timings = [
        (measure_seconds(model.fit, seed=1), measure_seconds(sample_with_cmdstanpy))
        for _ in range(15)
    ]
    stanirt_seconds, cmdstanpy_seconds = np.median(timings, axis=0)
    print(
        f"20 students, median of 15: {stanirt_seconds:.3f} s with stanirt, and "
        f"{cmdstanpy_seconds:.3f} s with cmdstanpy alone"
    )


def benchmark_spare_cores():
    """Time one chain of a joint kernel on one core and on two."""
    model = cases.CASES["rasch-2000"]().build_model()
    options = {"seed": 1, "chains": 1, "draws": 1000, "marginalize": False}
    with warnings.catch_warnings(action="ignore"):
        model.fit(draws=10, warmup=20, marginalize=False)  # Compiles the program.
        one_core_seconds = measure_seconds(model.fit, cores=1, **options)
        two_core_seconds = measure_seconds(model.fit, cores=2, **options)
    print(
        f"one chain of rasch-2000: {one_core_seconds:.1f} s on one core, and "
        f"{two_core_seconds:.1f} s on two"
    )


def _time_calls(person_count, directory):
    """Return the seconds of each call by name."""
    from matplotlib.figure import Figure

    tree = si.Tree.linear([1, 2, 3, 4])
    table = cases.simulate_responses(person_count, 10, tree)
    data_path = directory / "data.csv"
    fit_path = directory / "fit.nc"
    table.rename_axis("id").to_csv(data_path)
    seconds = {}
    seconds["construct"], model = time_call(si.IRTree, table, tree)
    seconds["fit"], fit = time_call(model.fit, seed=1)

    def save_item_plot():
        ax = si.plots.items(fit, ax=Figure().add_subplot())
        ax.figure.savefig(directory / "items.png")

    fit_options = ["--tree=linear", "--categories=1,2,3,4", "--person=id", "--seed=1"]
    output_options = ["--out", directory, "--overwrite"]
    # The order matters: "load" and `stanirt score` read the files of earlier calls.
    calls = {
        "summary": fit.summary,
        "loo": fit.loo,
        "loo by person": lambda: fit.loo("person"),
        "persons": fit.persons,
        "score the same number of new persons": lambda: fit.score(table),
        "predict": fit.predict,
        "all five checks": lambda: [fit.check(name) for name in CHECK_NAMES],
        "hypothesis": lambda: fit.hypothesis(HYPOTHESES),
        "conditional effects": lambda: fit.conditional_effects("item"),
        "predict without group effects": lambda: fit.predict(group_effects=False),
        "predict with intervals": lambda: fit.predict(kind="interval"),
        "prior sensitivity": fit.prior_sensitivity,
        "correlations": fit.correlations,
        "item parameters": fit.item_parameters,
        "score table": fit.score_table,
        "item plot": save_item_plot,
        "report": lambda: fit.report(directory / "report.html"),
        "save": lambda: fit.save(fit_path),
        "load": lambda: si.load(fit_path),
        "load and compare": lambda: si.compare({"a": fit, "b": si.load(fit_path)}),
        "`stanirt fit`": lambda: _run_cli("fit", data_path, *fit_options, *output_options),
        "`stanirt score`": lambda: _run_cli("score", directory / "calibration.nc", data_path),
        "`stanirt --help`": lambda: _run_cli("--help"),
        "import and construct a first model": _import_model_class,
    }
    return seconds | {name: measure_seconds(call) for name, call in calls.items()}


def _run_cli(*arguments):
    command = [sys.executable, "-m", "stanirt", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True)


def _import_model_class():
    subprocess.run([sys.executable, "-c", "from stanirt import IRTree"], check=True)
