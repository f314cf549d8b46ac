"""Measure how time and peak memory grow with the size of simulated data.

Each measurement runs in a new process, as ``python -m benchmarks.scaling JOB SIZE``.
"""

import json
import subprocess
import sys
import warnings
from functools import partial

import stanirt as si
from benchmarks import cases, markdown
from benchmarks.measurement import MemoryMonitor, measure_seconds

JOB_SIZES = {
    "students": (2000, 100_000),
    "rows": (10_000, 100_000),
    "score": (10_000, 100_000),
    "persons": (10_000, 100_000),
}
FITTING_CASES = {
    "students": cases.build_student_case,
    "rows": lambda row_count: cases.simulate_salary_case(10, row_count // 50, row_count),
    "persons": lambda person_count: cases.simulate_tree_case("rasch", person_count, 10, 4),
}


def benchmark_scaling(job_names):
    markdown.print_header(["Job", "Sizes", "Seconds", "Ratio", "Peak MiB", "Ratio"])
    for job_name in job_names or JOB_SIZES:
        small_size, large_size = JOB_SIZES[job_name]
        small_seconds, small_mib = _measure_in_subprocess(job_name, small_size)
        large_seconds, large_mib = _measure_in_subprocess(job_name, large_size)
        cells = [
            job_name,
            f"{small_size:,}; {large_size:,}",
            f"{small_seconds:.2f}; {large_seconds:.2f}",
            f"{large_seconds / small_seconds:.1f}",
            f"{small_mib:,.0f}; {large_mib:,.0f}",
            f"{large_mib / small_mib:.1f}",
        ]
        markdown.print_row(cells)


def _measure_in_subprocess(job_name, size):
    command = [sys.executable, "-m", "benchmarks.scaling", job_name, str(size)]
    return json.loads(subprocess.check_output(command))


def _prepare_scoring_job(person_count):
    tree = si.Tree.linear([1, 2, 3, 4])
    model = si.IRTree(cases.simulate_responses(300, 10, tree), tree)
    calibration = model.fit(seed=1).calibration()
    new_responses = cases.simulate_responses(person_count, 10, tree, seed=2)
    calibration.score(new_responses.head())  # Loads the lazy imports.
    return partial(calibration.score, new_responses)


def _prepare_fitting_job(case):
    with warnings.catch_warnings(action="ignore"):
        _fit_and_summarise(cases.build_student_case(20))  # Loads the lazy imports.
    return partial(_fit_and_summarise, case)


def _fit_and_summarise(case):
    fit = case.build_model().fit(seed=1)
    fit.summary()
    if case.tree:
        fit.persons()
        fit.loo()


def main():
    """Print the seconds and peak MiB of one job as JSON."""
    job_name = sys.argv[1]
    size = int(sys.argv[2])
    if job_name == "score":
        run_job = _prepare_scoring_job(size)
    else:
        run_job = _prepare_fitting_job(FITTING_CASES[job_name](size))
    with MemoryMonitor() as monitor:
        seconds = measure_seconds(run_job)
    print(json.dumps([seconds, monitor.peak_mib]))


if __name__ == "__main__":
    main()
