"""The pipeline from a `ModelSpec` to a `Fit`: program, compilation, sampling and reruns."""

import math
import platform
import threading
import time
from dataclasses import asdict
from functools import cache, partial
from importlib.metadata import version
from numbers import Real
from typing import Literal

import numpy as np

from stanirt import __version__
from stanirt.analysis.summary import diagnostics
from stanirt.api.fit import Fit
from stanirt.cache.store import ensure_executable
from stanirt.core.errors import ConvergenceWarning, FitTimeout, StanirtError, warn
from stanirt.core.formatting import format_value
from stanirt.core.validation import validate_integer
from stanirt.kernels.marginal.traits.kernel import TraitKernel
from stanirt.kernels.program import Program, StanOutput
from stanirt.kernels.selection import find_factorisation, select_kernel
from stanirt.kernels.templates import render_program
from stanirt.posterior.marginal_posterior import create_posterior
from stanirt.posterior.posterior import compute_values
from stanirt.runtime.blas import limit_blas_threads
from stanirt.runtime.deadline import Deadline
from stanirt.runtime.pool import pool
from stanirt.runtime.progress import is_interactive
from stanirt.runtime.resources import get_allowed_cores
from stanirt.sampler.budget import RerunBudget
from stanirt.sampler.chains import run_chains
from stanirt.sampler.density import DensityError, DensityEvaluator
from stanirt.sampler.grid_tuning import TunedGrid, iterate_grids
from stanirt.sampler.limits import limit_cores_to_memory
from stanirt.sampler.settings import (
    DEFAULT_DRAWS,
    MAX_RUNS,
    Run,
    SamplerOptions,
    Settings,
    find_saturated_transitions,
)
from stanirt.spec.model_spec import ModelSpec

MAX_CORES = 4096

# ArviZ's name for each sampler statistic, with Stan's column and its type.
SAMPLE_STATS = {
    "lp": ("lp__", float),
    "acceptance_rate": ("accept_stat__", float),
    "step_size": ("stepsize__", float),
    "tree_depth": ("treedepth__", int),
    "n_steps": ("n_leapfrog__", int),
    "diverging": ("divergent__", bool),
    "energy": ("energy__", float),
}


def fit_spec(
    spec: ModelSpec,
    options: SamplerOptions,
    cores: int | None,
    timeout: float | None,
    progress: bool | None,
    stop_event: threading.Event | None = None,
) -> Fit:
    """Fit the model. Setting `stop_event` from another thread interrupts the fit.

    If `timeout` expires during an automatic rerun, the last completed run is the result.
    """
    if timeout is not None and not (isinstance(timeout, Real) and 0 < timeout < math.inf):
        raise StanirtError(f"timeout={format_value(timeout)} must be a positive number of seconds.")
    cores = get_allowed_cores() if cores is None else validate_integer("cores", cores, 1, MAX_CORES)
    deadline = Deadline(timeout, stop_event)
    show_progress = is_interactive() if progress is None else progress
    return _Pipeline(spec, options, cores, deadline, show_progress).fit_model()


class _Pipeline:
    """The state of one call of `fit_spec`."""

    def __init__(
        self,
        spec: ModelSpec,
        options: SamplerOptions,
        cores: int,
        deadline: Deadline,
        show_progress: bool,
    ) -> None:
        self._spec = spec
        self._options = options
        self._cores = cores
        self._deadline = deadline
        self._show_progress = show_progress
        self._start_time = time.perf_counter()
        self._run_count = 0

    def fit_model(self) -> Fit:
        """Fit with the selected kernel. If its grid fails, fall back to a joint kernel."""
        spec = self._spec
        marginalize = self._options.marginalize
        check_deadline = partial(self._deadline.check, "preparing the model")
        factorisation = find_factorisation(spec, marginalize)
        self._limit_cores(self._options.draws or DEFAULT_DRAWS, is_marginal=bool(factorisation))
        pool.prestart_worker()
        kernel = select_kernel(spec, factorisation, bool(marginalize), check_deadline)
        if isinstance(kernel, Program):
            return self._sample_with_reruns(kernel, None)
        try:
            fit = self._fit_on_grid(kernel)
        except DensityError as error:
            if marginalize:
                raise StanirtError(f"marginalize=True failed. {error} Omit marginalize=.") from None
        else:
            if marginalize or _assess_grid(fit, kernel) == "adequate":
                return fit
        return self._sample_with_reruns(kernel.build_joint_program(), None)

    def _fit_on_grid(self, kernel: TraitKernel) -> Fit:
        """Sample on successively finer grids, until one is accurate over the posterior."""
        entry = ensure_executable(
            kernel.program_name, render_program(kernel.program_name), self._deadline
        )
        evaluator = DensityEvaluator(entry.file, self._cores, self._deadline)
        fit = None
        for grid in iterate_grids(kernel, evaluator, self._options.seed):
            fit = self._sample_with_reruns(grid.program, grid)
            if _assess_grid(fit, kernel) != "too coarse":
                break
        if fit is None:
            raise DensityError("No grid is fine enough, as when two traits correlate almost fully.")
        return fit

    def _sample_with_reruns(self, program: Program, grid: TunedGrid | None) -> Fit:
        options = self._options
        cores = self._limit_cores(options.draws or DEFAULT_DRAWS, is_marginal=grid is not None)
        budget = RerunBudget(options)
        settings: Settings | None = options.choose_initial_settings(program)
        assert settings is not None
        fit = self._sample(program, grid, settings, cores, budget, is_rerun=False)
        for _ in range(MAX_RUNS - 1):
            convergence = diagnostics.summarise_convergence(fit.diagnostics())
            settings = options.choose_retry_settings(fit.run.settings, convergence, program)
            if settings is not None:
                settings = budget.limit_settings(settings, fit.run.settings)
            if settings is None or (grid and _assess_grid(fit, grid.kernel) != "adequate"):
                break
            try:
                cores = self._limit_cores(settings.warmup + settings.draws, grid is not None)
            except StanirtError:
                break  # The rerun would not fit in memory, so the last run is the result.
            try:
                fit = self._sample(program, grid, settings, cores, budget, is_rerun=True)
            except FitTimeout:
                break
        return fit

    def _sample(
        self,
        program: Program,
        grid: TunedGrid | None,
        settings: Settings,
        cores: int,
        budget: RerunBudget,
        *,
        is_rerun: bool,
    ) -> Fit:
        deadline = self._deadline
        entry = ensure_executable(program.name, render_program(program.name), deadline)
        output, step_count = run_chains(
            entry.file,
            program,
            settings,
            cores,
            self._show_progress,
            deadline,
            count_warmup=is_rerun,
        )
        budget.record_run(float(output["n_leapfrog__"].mean()), step_count if is_rerun else 0)
        stats = _extract_sample_stats(output, settings)
        if grid is not None:
            stats["integration_error"] = grid.measure_errors(output).reshape(settings.chains, -1)
        with limit_blas_threads():
            values = compute_values(self._spec, program.decode(output))
        posterior = create_posterior(self._spec, values, settings.chains, settings.seed)
        self._run_count += 1
        seconds = time.perf_counter() - self._start_time
        versions = _get_versions() | {"cmdstan": str(entry.build.cmdstan_version)}
        options = asdict(self._options)
        run = Run(program.name, settings, self._run_count, seconds, versions, options)
        return Fit(posterior, stats, run)

    def _limit_cores(self, draw_count: int, is_marginal: bool) -> int:
        chains = self._options.chains
        return limit_cores_to_memory(self._spec, chains, draw_count, self._cores, not is_marginal)


def _assess_grid(fit: Fit, kernel: TraitKernel) -> Literal["adequate", "too coarse", "unsuitable"]:
    """Judge the grid of `fit`. None is suitable if divergences suggest a correlation near 1."""
    is_ok = fit.diagnostics()["ok"]
    if not is_ok["divergences"] and kernel.has_uncertain_correlations and not kernel.is_forced:
        return "unsuitable"
    return "adequate" if is_ok["integration_error"] else "too coarse"


def warn_fit_problems(fit: Fit, prefix: str = "") -> None:
    """Warn about failed diagnostics, unbounded SDs and correlations near 1 or -1."""
    if problems := diagnostics.list_problems(fit.diagnostics()):
        warn(prefix + " ".join(problems), ConvergenceWarning)
    for message in diagnostics.list_model_warnings(fit.posterior):
        warn(prefix + message)


@cache
def _get_versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("cmdstanpy", "numpy", "pandas", "scipy")}
    return {"stanirt": __version__, "python": platform.python_version()} | libraries


def _extract_sample_stats(output: StanOutput, settings: Settings) -> dict[str, np.ndarray]:
    stats: dict[str, np.ndarray] = {
        name: output[column].reshape(settings.chains, -1).astype(dtype)
        for name, (column, dtype) in SAMPLE_STATS.items()
    }
    stats["reached_max_treedepth"] = find_saturated_transitions(settings, stats["tree_depth"])
    return stats
