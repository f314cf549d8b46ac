"""The entry point of the ``stanirt`` command."""

import re
import signal
import sys
import threading
import warnings
from collections.abc import Sequence
from importlib import import_module

from stanirt.cli.arguments import build_parser
from stanirt.core.errors import StanirtError, StanirtWarning

SHARED_ARGUMENTS = "items|person|item|response|occasion|reverse|draws|chains|cores"


def translate_arguments(message: str) -> str:
    """Replace the Python arguments that a message recommends by command-line options."""
    message = re.sub(r"(--[\w-]+) or \w+=", r"\1", message)
    message = re.sub(r"\bmissing=\[(.*?)\]", r"--missing \1", message)
    return re.sub(rf"\b({SHARED_ARGUMENTS})=(?=[\s.,;])", r"--\1", message)


def _print_message(severity: str, message: object) -> None:
    """Print one line, without control characters that a terminal would interpret."""
    text = translate_arguments(str(message))
    line = "".join(character if character.isprintable() else " " for character in text)
    print(f"stanirt: {severity}: {line}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The exit status is 0, 1 for invalid input, or 130 after an interrupt."""
    options = build_parser().parse_args(argv)
    module_name, function_name = options.handler.split(":")
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    with warnings.catch_warnings():
        warnings.simplefilter("default", StanirtWarning)
        warnings.showwarning = lambda message, *_, **__: _print_message("warning", message)
        try:
            # The deferred import keeps NumPy and pandas out of --help.
            handler = getattr(import_module(f"stanirt.cli.{module_name}"), function_name)
            return handler(options) or 0
        except StanirtError as error:
            _print_message("error", error)
            return 1
        except KeyboardInterrupt:
            print("stanirt: interrupted", file=sys.stderr)
            return 130
