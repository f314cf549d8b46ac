"""The timeout and cancellation that all stages of a fit share."""

import threading
import time

from stanirt.core.errors import FitTimeout, StanirtError

MAX_POLL_SECONDS = 0.2


class Deadline:
    """Expires `timeout` seconds after construction, or as soon as `stop_event` is set."""

    def __init__(
        self, timeout: float | None = None, stop_event: threading.Event | None = None
    ) -> None:
        self._timeout = timeout
        self._stop_event = stop_event
        self._start_time = time.monotonic()

    def check(self, stage: str) -> float:
        """Return the seconds that the caller may block before its next check.

        If the deadline has expired, raise an error that names `stage`, such as "sampling".
        """
        if self._stop_event is not None and self._stop_event.is_set():
            raise StanirtError(f"The fit was cancelled while {stage}.")
        if self._timeout is None:
            return MAX_POLL_SECONDS
        remaining_seconds = self._start_time + self._timeout - time.monotonic()
        if remaining_seconds <= 0:
            raise FitTimeout(
                f"The fit exceeded its timeout of {self._timeout:g} s while {stage}. Increase "
                "timeout=, or omit it."
            )
        return min(remaining_seconds, MAX_POLL_SECONDS)
