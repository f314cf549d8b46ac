"""One sampler run: all chains of a program, executed by a worker process."""

import contextlib
import errno
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stanirt.core.errors import StanirtError
from stanirt.kernels.program import Program, StanOutput, serialise_data
from stanirt.runtime.deadline import Deadline
from stanirt.runtime.pool import JobFailed, pool
from stanirt.runtime.progress import create_progress_bar
from stanirt.sampler.settings import Settings

# Stan parameters that are not read back, because the output holds their transformed values.
DISCARDED_VARIABLES = ("b_raw", "sigma_raw")
SINGLE_PRECISION_VARIABLE = "main_raw"

MAX_BRANCHES = 4
# The chain of a smaller model is too fast to justify the cost of additional processes.
MIN_PARAMETERS_FOR_BRANCHING = 1_500
MIN_DRAWS_PER_BRANCH = 200

FULL_DISK_FREE_BYTES = 2**16  # a disk with less free space counts as full
MAX_ERROR_LENGTH = 2_000
TRANSPOSE_CHUNK_SIZE = 256  # columns; a chunk of this width fits in the CPU cache


@dataclass(frozen=True)
class SamplingJob:
    """What a worker samples. `arguments` are those of ``CmdStanModel.sample`` for one chain."""

    executable: Path
    data: Mapping[str, object]
    settings: Settings
    arguments: Mapping[str, object]
    branch_draw_counts: list[int]
    discarded_variables: tuple[str, ...] = DISCARDED_VARIABLES
    single_precision_variable: str | None = SINGLE_PRECISION_VARIABLE


def count_branches(program: Program, settings: Settings) -> int:
    """Return the number of branches among which one chain's draws are divided.

    Each branch is a process that continues from the end of the chain's warm-up, so one chain can
    use several cores. This suits only a posterior whose draws are nearly independent. The count
    does not depend on the number of cores, so neither do the draws for a seed.
    """
    if settings.metric != "unit_e" or program.parameter_count < MIN_PARAMETERS_FOR_BRANCHING:
        return 1
    return max(1, min(MAX_BRANCHES, settings.draws // MIN_DRAWS_PER_BRANCH))


def run_chains(
    executable: Path,
    program: Program,
    settings: Settings,
    cores: int,
    progress: bool,
    deadline: Deadline,
    *,
    count_warmup: bool = False,
) -> tuple[StanOutput, int]:
    """Sample all chains. Return each Stan variable's draws, and the number of leapfrog steps.

    With `count_warmup`, that number includes the warm-up, whose draws Stan must then write too.
    """
    branch_draw_counts = _split_draws(settings.draws, count_branches(program, settings))
    arguments = settings.to_cmdstanpy_arguments() | {"sig_figs": program.significant_digits}
    if count_warmup:
        assert len(branch_draw_counts) == 1
        arguments["save_warmup"] = True
    sampling_job = SamplingJob(executable, program.data, settings, arguments, branch_draw_counts)
    try:
        return run_sampling_job(sampling_job, cores, progress, deadline)
    except JobFailed as error:
        raise StanirtError(f"Sampling failed. {str(error)[:MAX_ERROR_LENGTH]}") from None


def run_sampling_job(
    sampling_job: SamplingJob, cores: int, progress: bool, deadline: Deadline
) -> tuple[StanOutput, int]:
    """Return the result of `run_chains` for any executable, or raise the worker's `JobFailed`."""
    settings = sampling_job.settings
    branch_draw_counts = sampling_job.branch_draw_counts
    iterations_per_chain = settings.warmup + settings.draws
    if len(branch_draw_counts) > 1:
        # The warm-up process makes one draw, which initialises the branches.
        iterations_per_chain += 1

    with contextlib.ExitStack() as stack:
        worker, output_directory = stack.enter_context(pool.borrow_worker())
        progress_bar = None
        if progress:
            iteration_count = settings.chains * iterations_per_chain
            bar_context = create_progress_bar("sampling", iteration_count, "draw")
            progress_bar = stack.enter_context(bar_context)
        job = {
            "task": "sample",
            "executable": str(sampling_job.executable),
            "output_directory": str(output_directory),
            "chains": settings.chains,
            "branch_draw_counts": branch_draw_counts,
            "cores": cores,
            "single_precision_variable": sampling_job.single_precision_variable,
            "arguments": sampling_job.arguments,
        }
        try:
            write_data(sampling_job.data, output_directory / "data.json")
            worker.run(job, "sampling", deadline, progress_bar)
        except JobFailed as error:
            # CmdStan ignores write errors, so a full disk may appear only as a truncated file.
            if "No space left" in str(error) or _is_disk_full(output_directory):
                raise _create_full_disk_error(output_directory) from None
            raise
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise _create_full_disk_error(output_directory) from None
            raise
        draw_counts = branch_draw_counts * settings.chains
        return _read_output(output_directory, draw_counts, sampling_job.discarded_variables)


def _split_draws(draw_count: int, branch_count: int) -> list[int]:
    """Return the number of draws in each branch. The first branches take the remainder."""
    quotient, remainder = divmod(draw_count, branch_count)
    return [quotient + 1 if branch < remainder else quotient for branch in range(branch_count)]


def write_data(data: Mapping[str, object], path: Path) -> None:
    """Write `data` in CmdStan's JSON format."""
    path.write_text(serialise_data(data))


def _is_disk_full(directory: Path) -> bool:
    return shutil.disk_usage(directory).free < FULL_DISK_FREE_BYTES


def _create_full_disk_error(output_directory: Path) -> StanirtError:
    temporary_directory = output_directory.parent.parent
    return StanirtError(
        f"The file system of {temporary_directory} filled up during sampling. Free disk space, or "
        "set TMPDIR to a directory on a larger file system."
    )


def _read_output(
    output_directory: Path, draw_counts: list[int], discarded_variables: tuple[str, ...]
) -> tuple[StanOutput, int]:
    """Concatenate the last `draw_counts` draws of the branches' files, as values by draws.

    Also return the number of leapfrog steps in the whole files, including any warm-up.
    """
    output: StanOutput = {}
    step_count = 0
    total_draw_count = sum(draw_counts)
    offset = 0
    for file_number, draw_count in enumerate(draw_counts, start=1):
        records = np.load(output_directory / f"{file_number}.npy")
        step_count += int(records["n_leapfrog__"].sum())
        for name in records.dtype.names:
            if name in discarded_variables:
                continue
            draws = records[name][-draw_count:]
            if name not in output:
                output[name] = np.empty((draws.shape[1], total_draw_count), draws.dtype)
            _copy_transposed(draws, output[name][:, offset : offset + draw_count])
        offset += draw_count
    return output, step_count


def _copy_transposed(source: np.ndarray, destination: np.ndarray) -> None:
    for start in range(0, len(destination), TRANSPOSE_CHUNK_SIZE):
        chunk = slice(start, start + TRANSPOSE_CHUNK_SIZE)
        destination[chunk] = source[:, chunk].T
