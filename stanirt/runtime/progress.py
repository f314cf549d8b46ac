"""Progress bars and status messages on standard error."""

import sys
from typing import Any

from tqdm.auto import tqdm


def is_interactive() -> bool:
    """Return whether the process runs in a notebook, or standard error is a terminal."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def create_progress_bar(
    label: str, total: int | None, unit: str, bar_format: str | None = None
) -> tqdm[Any]:
    """Create a progress bar that is erased when it closes."""
    return tqdm(
        desc=label,
        total=total,
        unit=unit,
        leave=False,
        miniters=0,
        file=sys.stderr,
        bar_format=bar_format,
    )


def print_status(message: str) -> None:
    """Report the start of a long operation, such as an installation or a compilation."""
    print(f"stanirt: {message}", file=sys.stderr, flush=True)
