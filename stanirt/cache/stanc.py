"""Checks of a Stan program that need no compiler, and errors that quote its lines."""

import json
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from stanirt.cache.toolchain import require_toolchain
from stanirt.core.errors import StanirtError
from stanirt.runtime.deadline import Deadline
from stanirt.runtime.pool import pool

# The start of a location in Stan's messages. The path is that of a temporary file.
LOCATION_PATTERN = re.compile(r"'[^'\n]*model\.stan', line (\d+)")
COMMENT_PATTERN = re.compile(r"//[^\n]*|/\*.*?\*/", flags=re.DOTALL)
MAX_MESSAGE_LENGTH = 2_000


@dataclass(frozen=True)
class Declarations:
    """The names of a program's top-level variables."""

    data: tuple[str, ...]
    parameters: tuple[str, ...]
    transformed_parameters: tuple[str, ...]
    generated_quantities: tuple[str, ...]
    integer_outputs: tuple[str, ...]


def read_declarations(
    code: str, deadline: Deadline, description: str = "The Stan program"
) -> Declarations:
    """Return the variables of `code`, or raise a `StanirtError` with stanc's message."""
    stanc_path = require_toolchain(deadline).cmdstan / "bin" / "stanc"
    with pool.borrow_worker() as (_, directory):
        (directory / "model.stan").write_text(code, encoding="utf-8")
        command = [str(stanc_path), "--info", "model.stan"]
        result = run_command(command, directory, "checking the program", deadline)
    if result.returncode:
        message = LOCATION_PATTERN.sub(r"line \1", result.stderr.strip())
        raise StanirtError(
            f"{description} is invalid. Correct the line that stanc reports:\n"
            f"{message[:MAX_MESSAGE_LENGTH]}"
        )
    blocks = json.loads(result.stdout)
    generated = blocks["generated quantities"]
    return Declarations(
        data=tuple(blocks["inputs"]),
        parameters=tuple(blocks["parameters"]),
        transformed_parameters=tuple(blocks["transformed parameters"]),
        generated_quantities=tuple(generated),
        integer_outputs=tuple(name for name in generated if generated[name]["type"] == "int"),
    )


def run_command(
    command: Sequence[str],
    directory: Path,
    stage: str,
    deadline: Deadline,
    environment: dict[str, str] | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run a command in `directory`, and kill it if `deadline` expires."""
    try:
        process = subprocess.Popen(
            command,
            cwd=directory,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as error:
        raise StanirtError(
            f"Could not run {command[0]}: {error.strerror}. Check the toolchain with "
            "`stanirt doctor`."
        ) from error
    with process:
        try:
            while True:
                try:
                    stdout, stderr = process.communicate(timeout=deadline.check(stage))
                except subprocess.TimeoutExpired:
                    continue
                return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)
        finally:
            process.kill()


def quote_data_declaration(code: str, name: str) -> str:
    """Return the number and text of the line that declares the data variable `name`."""
    uncommented = COMMENT_PATTERN.sub(lambda match: "\n" * match[0].count("\n"), code)
    block = re.search(r"\bdata\s*\{", uncommented)
    assert block is not None
    # A variable is declared before any other use.
    declaration = re.compile(rf"\b{re.escape(name)}\s*[;,]").search(uncommented, block.end())
    assert declaration is not None
    return _quote_line(code, uncommented.count("\n", 0, declaration.start()) + 1)


def format_runtime_error(console_output: str, code: str) -> str:
    """Return the last exception in the output of a Stan executable, and the line that raised it."""
    lines = [line.strip() for line in console_output.splitlines() if line.strip()]
    for line in reversed(lines):
        if location := LOCATION_PATTERN.search(line):
            message = line.partition(" (in '")[0].rpartition("Exception: ")[2]
            return f"{message[:MAX_MESSAGE_LENGTH]}\n{_quote_line(code, int(location[1]))}"
    return "\n".join(dict.fromkeys(lines))[-MAX_MESSAGE_LENGTH:]


def _quote_line(code: str, line_number: int) -> str:
    line = code.split("\n")[line_number - 1]
    return f"  line {line_number}: {line.strip()}"
