"""A pool of reusable worker processes, each of which runs one job at a time.

`stanirt.runtime.worker` is the workers' program, and describes the protocol.
"""

import atexit
import contextlib
import json
import os
import selectors
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from stanirt.core.errors import StanirtError
from stanirt.runtime.deadline import Deadline
from stanirt.runtime.resources import get_allowed_cores

# A JSON object: a job or a reply.
type Message = dict[str, Any]

WORKER_SCRIPT = Path(__file__).with_name("worker.py")
READ_BUFFER_BYTES = 2**16


class JobFailed(StanirtError):
    """Raised when a worker reports an error or exits during a job."""


class Worker:
    """A child process that runs `WORKER_SCRIPT`, with a private temporary directory."""

    def __init__(self, parent_directory: Path | None = None) -> None:
        if os.name != "posix":
            raise StanirtError("Fitting a model requires Linux or macOS. On Windows, use WSL.")
        self.directory = Path(tempfile.mkdtemp(prefix="stanirt-", dir=parent_directory))
        self._reply_buffer = b""
        self._process = subprocess.Popen(
            [sys.executable, "-P", str(WORKER_SCRIPT), str(self.directory)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            cwd="/",
            start_new_session=True,
            env=_build_worker_environment(self.directory),
        )
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        self._job_pipe = self._process.stdin
        self._reply_pipe = self._process.stdout

    def is_usable(self) -> bool:
        """Return whether the process is running and its directory still exists."""
        return self._process.poll() is None and self.directory.is_dir()

    def run(
        self, job: Message, stage: str, deadline: Deadline, progress_bar: tqdm[Any] | None = None
    ) -> None:
        """Run `job` to completion, and apply its progress replies to `progress_bar`."""
        self._send_job(job)
        while True:
            reply = self._receive_reply(stage, deadline)
            if "done" in reply:
                return
            if "error" in reply:
                raise JobFailed(reply["error"])
            if progress_bar is not None:
                progress_bar.total = reply.get("total", progress_bar.total)
                progress_bar.update(reply.get("increment", 0))

    def _send_job(self, job: Message) -> None:
        unsent_bytes = json.dumps(job).encode() + b"\n"
        # If the worker has exited, `_receive_reply` reports it.
        with contextlib.suppress(BrokenPipeError):
            while unsent_bytes:
                written_count = self._job_pipe.write(unsent_bytes)
                unsent_bytes = unsent_bytes[written_count:]

    def _receive_reply(self, stage: str, deadline: Deadline) -> Message:
        while b"\n" not in self._reply_buffer:
            with selectors.DefaultSelector() as selector:
                selector.register(self._reply_pipe, selectors.EVENT_READ)
                if not selector.select(timeout=deadline.check(stage)):
                    continue
            received_bytes = self._reply_pipe.read(READ_BUFFER_BYTES)
            if not received_bytes:
                raise JobFailed(
                    f"The worker process exited unexpectedly while {stage}. The system may have "
                    "run out of memory."
                )
            self._reply_buffer += received_bytes
        line, _, self._reply_buffer = self._reply_buffer.partition(b"\n")
        return json.loads(line)

    def close_pipes(self) -> None:
        self._job_pipe.close()
        self._reply_pipe.close()

    def kill(self) -> None:
        """Kill the worker's process group, and remove its directory."""
        # After the process is reaped, its PID may belong to another process.
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self.close_pipes()
        shutil.rmtree(self.directory, ignore_errors=True)


def _build_worker_environment(temporary_directory: Path) -> dict[str, str]:
    import_paths = [str(Path(path).absolute()) for path in sys.path if path]
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(import_paths),
        "TMPDIR": str(temporary_directory),
        "OPENBLAS_NUM_THREADS": "1",
        # With its default thresholds, glibc's malloc releases a chain's scratch memory to the
        # kernel and requests it again at every gradient evaluation.
        "MALLOC_MMAP_THRESHOLD_": str(2**25),
        "MALLOC_TRIM_THRESHOLD_": str(2**26),
    }


class WorkerPool:
    """All workers of this process. At most one idle worker per allowed core is retained."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._workers: set[Worker] = set()
        self._idle_workers: list[Worker] = []

    def prestart_worker(self) -> None:
        """Start a worker if none is idle, so that its imports overlap the job's preparation."""
        with self._lock:
            if not self._idle_workers:
                self._idle_workers.append(self._start_worker())

    @contextlib.contextmanager
    def borrow_worker(self, parent_directory: Path | None = None) -> Iterator[tuple[Worker, Path]]:
        """Yield a worker and an empty job directory. Any exception kills the worker.

        With `parent_directory`, a worker is started there for this job alone.
        """
        if parent_directory is None:
            worker = self._acquire_worker()
        else:
            with self._lock:
                worker = self._start_worker(parent_directory)
        try:
            job_directory = Path(tempfile.mkdtemp(dir=worker.directory))
            yield worker, job_directory
            shutil.rmtree(job_directory)
        except BaseException:
            self._discard_worker(worker)
            raise
        if parent_directory is None:
            self._release_worker(worker)
        else:
            self._discard_worker(worker)

    def shut_down(self) -> None:
        """Kill all workers, including those that are running a job."""
        self._idle_workers.clear()
        for worker in list(self._workers):
            self._discard_worker(worker)

    def reset_after_fork(self) -> None:
        """Empty a forked child's pool. Its inherited pipes would keep the workers running."""
        for worker in self._workers:
            worker.close_pipes()
        self._lock = threading.Lock()
        self._workers = set()
        self._idle_workers = []

    def _start_worker(self, parent_directory: Path | None = None) -> Worker:
        try:
            worker = Worker(parent_directory)
        except OSError as error:
            raise StanirtError(
                f"Could not start a worker process: {error}. Set TMPDIR to a writable directory."
            ) from error
        self._workers.add(worker)
        return worker

    def _acquire_worker(self) -> Worker:
        while True:
            with self._lock:
                if not self._idle_workers:
                    return self._start_worker()
                worker = self._idle_workers.pop()
            if worker.is_usable():
                return worker
            self._discard_worker(worker)

    def _release_worker(self, worker: Worker) -> None:
        with self._lock:
            if len(self._idle_workers) < get_allowed_cores():
                self._idle_workers.append(worker)
                return
        self._discard_worker(worker)

    def _discard_worker(self, worker: Worker) -> None:
        worker.kill()
        self._workers.discard(worker)


pool = WorkerPool()
atexit.register(pool.shut_down)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.reset_after_fork)
