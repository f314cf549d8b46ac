"""Measure elapsed time and peak memory."""

import threading
import time

import psutil

POLL_INTERVAL = 0.05  # seconds


def time_call(function, /, *args, **options):
    """Call a function, and return the elapsed seconds and its result."""
    start_time = time.perf_counter()
    result = function(*args, **options)
    return time.perf_counter() - start_time, result


def measure_seconds(function, /, *args, **options):
    """Call a function, and return only the elapsed seconds."""
    return time_call(function, *args, **options)[0]


class MemoryMonitor:
    """A context manager that records the peak total RSS of this process and its descendants."""

    def __init__(self):
        self.peak_mib = 0.0
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._poll_memory)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop_event.set()
        self._thread.join()

    def _poll_memory(self):
        root = psutil.Process()
        while not self._stop_event.wait(POLL_INTERVAL):
            try:
                processes = [root, *root.children(recursive=True)]
                total_bytes = sum(process.memory_info().rss for process in processes)
            except psutil.NoSuchProcess:  # A child exited after it was listed.
                continue
            self.peak_mib = max(self.peak_mib, total_bytes / 2**20)
