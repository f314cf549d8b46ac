"""Measure one tool on one case, and print the result as JSON.

comparison.py runs it as ``python -m benchmarks.worker CASE TOOL SETTINGS_JSON``.
"""

import json
import sys
import time
import warnings
from dataclasses import asdict

import numpy as np

from benchmarks import python_peers, r_peers
from benchmarks.cases import CASES
from benchmarks.runs import Measurement, RunResult, RunSettings, split_chains
from stanirt.posterior.variables import get_variables

# In a longer run, the costs that only a first run incurs are negligible.
MAX_REPEATED_RUN_SECONDS = 8


def prepare_stanirt(case, settings):
    """Time the path from the DataFrame through the summary and the persons, with any rerun."""

    def run_sampler(seed):
        start_time = time.perf_counter()
        fit = case.build_model().fit(seed=seed)
        summarise_fit(case, fit)
        fit_end_time = time.perf_counter()
        with warnings.catch_warnings(action="ignore"):
            fit.loo()
        analysis_seconds = time.perf_counter() - fit_end_time
        monitored_draws = [
            variable.stored_draws[variable.parameter.is_reported]
            for variable in get_variables(fit.posterior).values()
            if not variable.parameter.is_per_level
        ]
        draws = split_chains(np.concatenate(monitored_draws), settings.chains)
        return RunResult(draws, fit_end_time - start_time, analysis_seconds, fit.run.program)

    # A short fit compiles the program and loads the lazy imports.
    with warnings.catch_warnings(action="ignore"):
        summarise_fit(case, case.build_model().fit(seed=1, draws=10, warmup=20))
    return run_sampler


def summarise_fit(case, fit):
    """Summarise the parameters and each person, student or company, which the peers return too."""
    fit.summary()
    summarise_levels = {
        "binomial": fit.ability,
        "schools": fit.ability,
        "gaussian": fit.coefficients,
    }
    summarise_levels.get(case.kind, fit.persons)()


TOOLS = {
    "stanirt": prepare_stanirt,
    "pymc": python_peers.prepare_pymc,
    "numpyro": python_peers.prepare_numpyro,
    "bambi": python_peers.prepare_bambi,
    "brms": r_peers.prepare_brms,
    "jags": r_peers.prepare_jags,
}


def compute_min_ess(draws):
    """Return the minimum of ArviZ's bulk and 5% tail ESS, for parameters by chains by draws."""
    import arviz
    import xarray

    dimensions = ("parameter", "chain", "draw")
    dataset = xarray.Dataset({"x": (dimensions, np.asarray(draws, dtype=float))})
    bulk_ess = arviz.ess(dataset)["x"]
    tail_ess = arviz.ess(dataset, method="tail", prob=(0.05, 0.95))["x"]
    return min(float(bulk_ess.min()), float(tail_ess.min()))


def measure_run(run_sampler, seed):
    result = run_sampler(seed)
    return Measurement(
        compute_min_ess(result.draws), result.seconds, result.analysis_seconds, result.program
    )


def measure_steady_state(run_sampler, seed):
    """Measure one run. If it is short, discard it and return the median rate of three seeds."""
    first_measurement = measure_run(run_sampler, seed)
    if first_measurement.seconds > MAX_REPEATED_RUN_SECONDS:
        return first_measurement
    measurements = [measure_run(run_sampler, seed + offset) for offset in range(3)]
    return sorted(measurements, key=lambda measurement: measurement.ess_per_second)[1]


def main():
    case_name, tool_name, settings_json = sys.argv[1:]
    settings = RunSettings(**json.loads(settings_json))
    run_sampler = TOOLS[tool_name](CASES[case_name](), settings)
    measurement = measure_steady_state(run_sampler, settings.seed)
    print(json.dumps(asdict(measurement)))


if __name__ == "__main__":
    main()
