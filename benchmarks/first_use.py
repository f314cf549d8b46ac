"""Time stanirt and Bambi from an empty environment to a first summary, and a wheel's programs."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

from benchmarks import cases, markdown
from benchmarks.measurement import measure_seconds

STANIRT_SCRIPT = """
import stanirt as si
wide = si.datasets.verbal_aggression()
tree = si.Tree.linear(["no", "perhaps", "yes"])
si.IRTree(wide, tree, "{formula}", items=wide.columns[2:]).fit(seed=1).summary()
"""
BAMBI_SCRIPT = """
import arviz, bambi, pandas
bambi.config["SPARSE_DOT"] = True
rows = pandas.read_csv("rows.csv", dtype=dict.fromkeys(["person", "item", "node"], "category"))
model = bambi.Model("value ~ {formula}", rows, family="bernoulli")
fit = model.fit(chains=4, cores=2, random_seed=1, inference_method="nutpie")
arviz.summary(fit, var_names="item:node")
"""
REPOSITORY_ROOT = Path(__file__).parent.parent
WHEEL_SPEED_CASES = (
    "rasch-316",
    "2pl-1000",
    "graded-1000",
    "sparse-800",
    "sparse_2pl-800",
    "gaussian-3000",
)
EXCLUDED_VARIABLE_PREFIXES = ("STANIRT_", "CMDSTAN", "CONDA_PREFIX", "XDG_", "OPENBLAS_")


def benchmark_first_use():
    markdown.print_header(["Seconds", "`pip install`", "First run", "Second run"])
    with tempfile.TemporaryDirectory() as wheel_directory:
        # Each tool's pip requirements and script template.
        tools = {
            "stanirt, platform wheel": ([_build_wheel(Path(wheel_directory))], STANIRT_SCRIPT),
            "stanirt, checkout": ([REPOSITORY_ROOT], STANIRT_SCRIPT),
            "Bambi": (["bambi", "nutpie", "numba>=0.64"], BAMBI_SCRIPT),
        }
        for tool_name, (requirements, script_template) in tools.items():
            script = script_template.format(formula=cases.FORMULAS["rasch"])
            with tempfile.TemporaryDirectory() as directory:
                timings = _time_first_use(requirements, script, Path(directory))
            markdown.print_row([tool_name, *(f"{seconds:.1f}" for seconds in timings)])


def benchmark_wheel_speed():
    """Compare the fastest of three fits with a native build and with a wheel's build."""
    markdown.print_header(["Case", "Program", "Native, s", "Wheel, s", "Ratio"])
    for case_name in WHEEL_SPEED_CASES:
        model = cases.CASES[case_name]().build_model()
        # Alternating the builds exposes both to the same drift in the machine's load.
        runs = [
            (_fit_with_build(model, "native"), _fit_with_build(model, "wheel")) for _ in range(3)
        ]
        native_seconds = min(native_run.seconds for native_run, _ in runs)
        wheel_seconds = min(wheel_run.seconds for _, wheel_run in runs)
        figures = (native_seconds, wheel_seconds, wheel_seconds / native_seconds)
        program_name = runs[0][0].program
        markdown.print_row([case_name, program_name, *(f"{value:.2f}" for value in figures)])


def _fit_with_build(model, target):
    """Fit the model with the executable for `target`, and return the record of the run."""
    from stanirt.cache.store import ensure_compiled

    def ensure_executable(name, source, deadline):
        return ensure_compiled(name, source, target, deadline)

    with mock.patch("stanirt.api.fitting.ensure_executable", ensure_executable):
        return model.fit(seed=1).run


def _build_wheel(output_directory):
    command = [sys.executable, "-m", "build", "--wheel", "--outdir", output_directory]
    environment = os.environ | {"STANIRT_BUILD_PROGRAMS": "1"}
    subprocess.run(command, cwd=REPOSITORY_ROOT, env=environment, check=True, capture_output=True)
    (wheel_path,) = output_directory.glob("*.whl")
    return wheel_path


def _time_first_use(requirements, script, directory):
    """Return the seconds of the installation, the first run and the second run."""
    # An empty home directory contains no toolchain, compiled program or cache.
    isolated_environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(EXCLUDED_VARIABLE_PREFIXES)
    }
    isolated_environment |= {"HOME": str(directory), "OMP_NUM_THREADS": "1"}

    def time_command(*command, environment=None):
        return measure_seconds(
            subprocess.run, command, cwd=directory, env=environment, check=True, capture_output=True
        )

    cases.load_verbal_aggression_case().build_node_rows().to_csv(directory / "rows.csv")
    time_command(sys.executable, "-m", "venv", "venv")
    python = directory / "venv/bin/python"
    install_seconds = time_command(python, "-m", "pip", "install", "--no-cache-dir", *requirements)
    first_run_seconds = time_command(python, "-c", script, environment=isolated_environment)
    second_run_seconds = time_command(python, "-c", script, environment=isolated_environment)
    return install_seconds, first_run_seconds, second_run_seconds
