"""The script that a worker process runs. It imports nothing from stanirt.

The worker reads jobs from standard input and writes replies to standard output, as JSON Lines. A
job's "task" selects a function in `TASKS`. Progress replies ("total", "increment") precede one
final reply ("done" or "error").

The worker leads a process group that contains all of its compilers and chains. When standard input
closes, as it does even if the parent is killed, the worker removes its temporary directory and
kills that group.
"""

import asyncio
import contextlib
import io
import json
import logging
import os
import queue
import re
import shutil
import signal
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

type Message = dict[str, Any]
type SendReply = Callable[[Message], None]
# Keyword arguments of `CmdStanModel.sample`.
type SampleArguments = dict[str, Any]

ITERATION_PATTERN = re.compile(r"Chain \[(\d+)\].*Iteration:\s*(\d+)")
# cmdstanpy reports the status -1 for a process that did not start.
SIGNAL_STATUS_PATTERN = re.compile(r"retcodes=\[-(?!1\])(\d+)\]")
PROGRESS_INTERVAL_SECONDS = 0.5

shutdown_event = threading.Event()


class ProcessKilled(Exception):
    """Raised when a signal terminates a Stan executable."""

    def __init__(self, signal_number: int) -> None:
        description = signal.strsignal(signal_number)
        message = f"A Stan process was terminated by signal {signal_number} ({description})."
        if signal_number == signal.SIGKILL:
            message += (
                " The system sends this signal when it runs out of memory. Reduce cores= or "
                "draws=, or raise the memory limit."
            )
        super().__init__(message)


def install_package(job: Message, send_reply: SendReply) -> None:
    """Install the job's conda package and its dependencies into the job's prefix."""
    import rattler

    download_directory = Path(job["download_directory"])
    # The mirrors, proxies and certificates in the files of rattler and pixi.
    config = rattler.Config.load_from_default_locations("pixi")

    class ProgressReporter(rattler.InstallerReporter):
        def on_transaction_start(self, total_operations: int) -> None:
            send_reply({"total": total_operations})

        def on_transaction_operation_complete(self, operation: int) -> None:
            send_reply({"increment": 1})

    async def solve_and_install() -> None:
        records = await rattler.solve(
            [job["channel"]],
            [job["package"]],
            gateway=rattler.Gateway.from_config(config, cache_dir=download_directory / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            records,
            job["prefix"],
            cache_dir=download_directory / "packages",
            config=config,
            reporter=ProgressReporter(),  # type: ignore[abstract]
        )

    asyncio.run(solve_and_install())


def compile_program(job: Message, send_reply: SendReply) -> None:
    """Compile the job's Stan file. The job's environment replaces the worker's permanently."""
    import cmdstanpy

    os.environ.clear()
    os.environ.update(job["environment"])
    pending_paths = set(map(Path, job["step_files"]))
    with ThreadPoolExecutor(1) as executor:
        compilation = executor.submit(
            cmdstanpy.compile_stan_file,
            job["source"],
            stanc_options=job["stanc_options"],
            cpp_options=job["make_options"],
        )
        while wait([compilation], timeout=PROGRESS_INTERVAL_SECONDS).not_done:
            created_paths = set(filter(Path.exists, pending_paths))
            pending_paths -= created_paths
            # An increment of zero refreshes the elapsed time.
            send_reply({"increment": len(created_paths)})
        compilation.result()


class IterationReporter(io.StringIO):
    """A text stream that converts the chains' console output to progress replies."""

    def __init__(self, send_reply: SendReply) -> None:
        self._send_reply = send_reply
        self._iteration_by_chain: dict[str, int] = {}

    def write(self, text: str) -> int:
        for chain_id, iteration in ITERATION_PATTERN.findall(text):
            previous_iteration = self._iteration_by_chain.get(chain_id, 0)
            self._send_reply({"increment": int(iteration) - previous_iteration})
            self._iteration_by_chain[chain_id] = int(iteration)
        return len(text)


def convert_stan_csv(csv_path: Path, single_precision_variable: str, output_path: Path) -> None:
    """Replace a Stan CSV file by a structured array, with one field per Stan variable."""
    import numpy as np

    with csv_path.open() as file:
        lines = (line for line in file if not line.startswith("#"))
        columns = next(lines).strip().split(",")
        # A variable's columns are adjacent, and named "variable.index".
        column_counts = Counter(column.partition(".")[0] for column in columns)
        fields = [
            (name, "f4" if name == single_precision_variable else "f8", (column_count,))
            for name, column_count in column_counts.items()
        ]
        draws = np.loadtxt(lines, dtype=fields, delimiter=",", ndmin=1)
    np.save(output_path, draws)
    csv_path.unlink()


def build_branch_arguments(warmup_path: Path) -> SampleArguments:
    """Return the arguments that continue from a warm-up's last draw, with its step size."""
    import numpy as np

    last_draw = np.load(warmup_path)[-1]
    parameter_names = [name for name in last_draw.dtype.names if name.endswith("_raw")]
    return {
        "inits": {name: last_draw[name] for name in parameter_names},
        "step_size": float(last_draw["stepsize__"][0]),
        "iter_warmup": 0,
        "adapt_engaged": False,
        "adapt_delta": None,
    }


def sample_chains(job: Message, send_reply: SendReply) -> None:
    """Run the chains, and write ``1.npy``, ``2.npy``, ... in order of chain and then branch.

    A chain with several branches runs its warm-up once, and each branch continues from it. A
    chain with one branch is a single CmdStan run.
    """
    import cmdstanpy

    model = cmdstanpy.CmdStanModel(exe_file=job["executable"])
    output_directory = Path(job["output_directory"])
    branch_draw_counts = job["branch_draw_counts"]
    chain_count = job["chains"]
    core_semaphore = threading.Semaphore(job["cores"])
    failure_event = threading.Event()

    def run_cmdstan(run_id: int, overrides: SampleArguments) -> None:
        arguments = job["arguments"] | overrides
        try:
            with core_semaphore:
                if shutdown_event.is_set() or failure_event.is_set():
                    return
                fit = model.sample(
                    str(output_directory / "data.json"),
                    chains=1,
                    chain_ids=[run_id],  # The ID selects the run's random number stream.
                    output_dir=output_directory / f"run{run_id}",
                    show_console=True,
                    **arguments,
                )
            csv_path = Path(fit.csv_files[0])
            output_path = output_directory / f"{run_id}.npy"
            convert_stan_csv(csv_path, job["single_precision_variable"], output_path)
        except BaseException as error:
            failure_event.set()
            # cmdstanpy quotes every rejected proposal, and has the exit status only as text.
            if match := SIGNAL_STATUS_PATTERN.search(str(error)):
                raise ProcessKilled(int(match[1])) from None
            raise

    def warm_up_chains(executor: ThreadPoolExecutor) -> list[SampleArguments]:
        """Run each chain's warm-up, and return the overrides of every branch."""
        first_id = chain_count * len(branch_draw_counts) + 1  # It follows the branches' IDs.
        warmup_ids = range(first_id, first_id + chain_count)
        list(executor.map(run_cmdstan, warmup_ids, [{"iter_sampling": 1}] * chain_count))
        branch_overrides = []
        for warmup_id in warmup_ids:
            arguments = build_branch_arguments(output_directory / f"{warmup_id}.npy")
            for draw_count in branch_draw_counts:
                branch_overrides.append(arguments | {"iter_sampling": draw_count})
        return branch_overrides

    # With two threads per core, CSV conversion overlaps the next run.
    with (
        contextlib.redirect_stdout(IterationReporter(send_reply)),
        ThreadPoolExecutor(2 * job["cores"]) as executor,
    ):
        has_branches = len(branch_draw_counts) > 1
        run_overrides = warm_up_chains(executor) if has_branches else [{}] * chain_count
        run_ids = range(1, len(run_overrides) + 1)
        list(executor.map(run_cmdstan, run_ids, run_overrides))


def evaluate_density(job: Message, send_reply: SendReply) -> None:
    """Run CmdStan's ``log_prob`` method on each of the job's sets of files.

    `CmdStanModel.log_prob` accepts only constrained values, and one JSON point per process.
    """

    def run_cmdstan(files: dict[str, str]) -> None:
        command = [job["executable"], "log_prob", f"unconstrained_params={files['points']}"]
        command += ["data", f"file={files['data']}"]
        command += ["output", f"file={files['output']}", "sig_figs=12"]
        process = subprocess.run(command, capture_output=True, text=True, check=False)
        if process.returncode < 0:
            raise ProcessKilled(-process.returncode)
        if process.returncode:
            raise RuntimeError(f"Exit status {process.returncode}. {process.stderr}")

    with ThreadPoolExecutor(job["cores"]) as executor:
        list(executor.map(run_cmdstan, job["files"]))


TASKS = {
    "install": install_package,
    "compile": compile_program,
    "sample": sample_chains,
    "evaluate": evaluate_density,
}


def read_jobs(job_queue: queue.Queue[str], temporary_directory: Path) -> None:
    """Enqueue jobs until standard input closes, then clean up and kill the process group."""
    try:
        for line in sys.stdin:
            job_queue.put(line)
        shutdown_event.set()
        # The rename prevents a chain from creating a file during the removal.
        renamed_directory = temporary_directory.rename(f"{temporary_directory}-closing")
        shutil.rmtree(renamed_directory, ignore_errors=True)
    finally:
        os.killpg(0, signal.SIGKILL)


def main() -> None:
    # Reserve the original standard output for replies, and send all other output to stderr.
    reply_stream = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    reply_lock = threading.Lock()

    def send_reply(message: Message) -> None:
        with reply_lock, contextlib.suppress(BrokenPipeError):
            print(json.dumps(message), file=reply_stream, flush=True)

    job_queue: queue.Queue[str] = queue.Queue()
    temporary_directory = Path(sys.argv[1])
    threading.Thread(target=read_jobs, args=(job_queue, temporary_directory)).start()
    logging.disable()
    # This import overlaps the parent's preparation of the first job, which reports any failure.
    with contextlib.suppress(ImportError):
        import cmdstanpy  # noqa: F401
    while True:
        job = json.loads(job_queue.get())
        try:
            run_task = TASKS[job["task"]]
            run_task(job, send_reply)
        except ProcessKilled as error:
            send_reply({"error": str(error)})
        except Exception as error:
            send_reply({"error": f"{type(error).__name__}: {error}"})
        else:
            send_reply({"done": True})


if __name__ == "__main__":
    main()
