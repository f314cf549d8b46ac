"""The pipeline from a `StanProgram` to a `StanFit`: checks, compilation and sampling."""

import math
import time
from numbers import Real

import numpy as np

from stanirt.analysis.summary.diagnostics import list_problems
from stanirt.api.fitting import MAX_CORES, _extract_sample_stats, _get_versions
from stanirt.api.stan_fit import StanFit
from stanirt.api.stan_output import OutputLayout, probe_output
from stanirt.cache.stanc import Declarations, format_runtime_error, quote_data_declaration
from stanirt.cache.store import USER_PROGRAM_NAME, ensure_executable, load_declarations
from stanirt.core.errors import ConvergenceWarning, StanirtError, warn
from stanirt.core.formatting import format_list, format_value
from stanirt.core.validation import validate_integer
from stanirt.kernels.program import DEFAULT_TARGET_ACCEPT
from stanirt.reference.posterior import StanPosterior, label_dimensions
from stanirt.reference.program import StanProgram
from stanirt.runtime.deadline import Deadline
from stanirt.runtime.pool import JobFailed
from stanirt.runtime.progress import is_interactive
from stanirt.runtime.resources import get_allowed_cores
from stanirt.sampler.chains import SamplingJob, run_sampling_job
from stanirt.sampler.limits import ResourceEstimate
from stanirt.sampler.settings import (
    DEFAULT_DRAWS,
    DEFAULT_MAX_TREEDEPTH,
    Run,
    SamplerOptions,
    Settings,
)

# Stan's own defaults.
DEFAULT_WARMUP = 1_000
# Those of `Settings` assume a preconditioned posterior, so Stan chooses its own.
ADAPTATION_WINDOWS = ("adapt_init_phase", "adapt_metric_window", "adapt_step_size")
SIGNIFICANT_DIGITS = 9
CSV_BYTES_PER_VALUE = SIGNIFICANT_DIGITS + 5
ARRAY_BYTES_PER_VALUE = 8


def fit_program(
    program: StanProgram,
    options: SamplerOptions,
    cores: int | None,
    timeout: float | None,
    progress: bool | None,
) -> StanFit:
    """Fit the program, and warn if its diagnostics fail."""
    if timeout is not None and not (isinstance(timeout, Real) and 0 < timeout < math.inf):
        raise StanirtError(f"timeout={format_value(timeout)} must be a positive number of seconds.")
    cores = get_allowed_cores() if cores is None else validate_integer("cores", cores, 1, MAX_CORES)
    cores = min(cores, options.chains)
    start_time = time.perf_counter()
    deadline = Deadline(timeout)
    settings = _build_settings(options)

    declarations = load_declarations(program.code, deadline)
    _validate_declarations(program, declarations)
    entry = ensure_executable(USER_PROGRAM_NAME, program.code, deadline)
    layout = probe_output(entry.file, program, settings.seed, deadline)
    program = layout.label_components(program)
    label_dimensions(program, layout.shapes)  # This rejects wrong labels before sampling.
    estimate_resources(layout, settings, cores).validate_available()

    arguments = {
        name: value
        for name, value in settings.to_cmdstanpy_arguments().items()
        if name not in ADAPTATION_WINDOWS
    }
    arguments["sig_figs"] = SIGNIFICANT_DIGITS
    job = SamplingJob(entry.file, program.data, settings, arguments, [settings.draws], (), None)
    show_progress = is_interactive() if progress is None else progress
    try:
        output, _ = run_sampling_job(job, cores, show_progress, deadline)
    except JobFailed as error:
        message = format_runtime_error(str(error), program.code)
        raise StanirtError(f"Sampling failed. {message}") from None

    values = layout.reshape_output(output)
    for name in set(declarations.integer_outputs) & set(values):
        if np.isfinite(values[name]).all():
            values[name] = values[name].astype(int)
    sampled_names = (*declarations.parameters, *declarations.transformed_parameters)
    # The columns of a tuple are named "pair:1", "pair:2" and so on.
    sampled_variables = tuple(name for name in values if name.partition(":")[0] in sampled_names)
    posterior = StanPosterior(program, values, settings.chains, sampled_variables)
    versions = _get_versions() | {"cmdstan": str(entry.build.cmdstan_version)}
    run = Run(USER_PROGRAM_NAME, settings, 1, time.perf_counter() - start_time, versions)
    fit = StanFit(posterior, _extract_sample_stats(output, settings), run)
    if problems := list_problems(fit.diagnostics()):
        warn(" ".join(problems), ConvergenceWarning)
    return fit


def estimate_resources(layout: OutputLayout, settings: Settings, cores: int) -> ResourceEstimate:
    """Return the memory and disk space of the draws. That of Stan's own process is unknown."""
    value_count = layout.column_count * settings.draws
    csv_bytes = CSV_BYTES_PER_VALUE * value_count
    array_bytes = ARRAY_BYTES_PER_VALUE * value_count
    active_chain_count = min(settings.chains, 2 * cores)
    sampling_memory = cores * csv_bytes + active_chain_count * array_bytes
    return ResourceEstimate(
        memory=max(sampling_memory, (settings.chains + 1) * array_bytes),
        disk=active_chain_count * csv_bytes + settings.chains * array_bytes,
    )


def _build_settings(options: SamplerOptions) -> Settings:
    return Settings(
        seed=options.seed,
        chains=options.chains,
        draws=options.draws or DEFAULT_DRAWS,
        warmup=options.warmup or DEFAULT_WARMUP,
        target_accept=options.target_accept or DEFAULT_TARGET_ACCEPT,
        max_treedepth=options.max_treedepth or DEFAULT_MAX_TREEDEPTH,
        metric="diag_e",
        step_size=1.0,
    )


def _validate_declarations(program: StanProgram, declarations: Declarations) -> None:
    """Reject what would otherwise fail only after the compilation."""
    if missing_names := [name for name in declarations.data if name not in program.data]:
        lines = "\n".join(quote_data_declaration(program.code, name) for name in missing_names)
        raise StanirtError(
            f"data has no value for {format_list(missing_names)}. Add it with "
            f'replace(data={{"{missing_names[0]}": ...}}).\n{lines}'
        )
    if not declarations.parameters:
        raise StanirtError(
            "The program has no parameters, so there is no posterior to sample. Declare one in "
            "its parameters block."
        )
    output_names = [
        *declarations.parameters,
        *declarations.transformed_parameters,
        *declarations.generated_quantities,
    ]
    # An edit may remove a variable of a reference program, whose labels are then unused.
    origin = program.origin
    optional_names = origin.labelled_variables if origin else ()
    unknown_names = [name for name in program.dims if name not in (*output_names, *optional_names)]
    if unknown_names:
        raise StanirtError(
            f"dims has {format_list(unknown_names)}, which the program does not write. Use names "
            f"from {format_list(output_names, 20)}."
        )
