"""Time two complete analyses: the memorability example and a Big Five study."""

import tempfile
import warnings

import numpy as np
import pandas as pd

import stanirt as si
from benchmarks.measurement import MemoryMonitor, measure_seconds, time_call


def benchmark_memorability():
    """Compare the eight fits of examples/memorability.py with Bambi's fits of two of them."""
    import bambi

    from examples.memorability import TREES, build_models, simulate_conditions

    conditions = simulate_conditions()
    node_rows = TREES["nested"].expand(conditions["meaningful"])
    formulas = [
        "value ~ 0 + node + item + (1 | person)",
        "value ~ 0 + node + item + (0 + node | person)",
    ]
    bambi_options = {
        "chains": 4,
        "cores": 2,
        "random_seed": 1,
        "progressbar": False,
        "inference_method": "nutpie",
    }

    def fit_with_stanirt():
        return si.fit_many(build_models(conditions), seed=1, progress=False)

    def fit_with_bambi():
        models = (bambi.Model(formula, node_rows, family="bernoulli") for formula in formulas)
        return [model.fit(**bambi_options) for model in models]

    with warnings.catch_warnings(action="ignore"):
        # The first call of each tool fills its compilation cache, and is not timed.
        program_names = {fit.run.program for fit in fit_with_stanirt().values()}
        fit_with_bambi()
        timings = [
            (measure_seconds(fit_with_stanirt), measure_seconds(fit_with_bambi)) for _ in range(3)
        ]
    stanirt_seconds, bambi_seconds = np.median(timings, axis=0)
    print(
        f"eight fits with {len(program_names)} program: {stanirt_seconds:.1f} s; "
        f"two Bambi fits with a warm cache: {bambi_seconds:.1f} s (medians of 3)"
    )


def benchmark_big_five():
    """Fit seven traits to Jackson's 9,051 persons. The data is not in the repository."""
    from tests.simulated import DATA_DIRECTORY

    table = pd.read_csv(DATA_DIRECTORY / "jackson.csv")
    scales = {name: [f"{name}{number}" for number in range(1, 11)] for name in "EACNO"}

    def fit_model():
        tree = si.Tree.midpoint(range(1, 6))
        return si.IRTree(table, tree, scales=scales).fit(seed=1)

    with MemoryMonitor() as monitor, tempfile.TemporaryDirectory() as directory:
        fit_seconds, fit = time_call(fit_model)
        print(f"fit: {fit_seconds:.0f} s")
        print(f"{fit.run.settings}, attempt {fit.run.attempts}")
        print(fit.diagnostics(), flush=True)
        calls = {
            "summary": fit.summary,
            "loo": fit.loo,
            "save": lambda: fit.save(f"{directory}/fit.nc"),
        }
        for name, call in calls.items():
            print(f"{name}: {measure_seconds(call):.1f} s", flush=True)
    print(f"peak memory: {monitor.peak_mib / 1024:.1f} GiB")
