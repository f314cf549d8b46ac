"""Rendering and layout of ``stan/reference/program.stan``."""

import re
from collections.abc import Iterator, Mapping
from functools import cache

import jinja2

from stanirt.kernels.templates import create_environment

INDENT = "  "
MAX_LINE_LENGTH = 100
EMPTY_BLOCK = re.compile(r"^[a-z ]+ \{\n\}\n", flags=re.MULTILINE)
LOOP_HEADER = re.compile(r"for \([^)]*\)(?= [^{])")
# The operators before which a long statement is broken, in order of preference.
BREAK_OPERATORS = ((" = ", " += "), (" + ",), (" .* ", " ./ ", " * "))


def render_reference(context: Mapping[str, object]) -> str:
    """Return the program for `context`, indented and without empty lines or blocks."""
    text = _get_environment().get_template("reference/program.stan").render(context)
    lines: list[str] = []
    depth = 0
    for line in filter(None, map(str.strip, text.splitlines())):
        statement = line.partition("//")[0].strip()
        if statement == "}":
            depth -= 1
        lines += _wrap_line(line, depth)
        if statement.endswith("{"):
            depth += 1
    return EMPTY_BLOCK.sub("", "\n".join(lines) + "\n")


@cache
def _get_environment() -> jinja2.Environment:
    environment = create_environment()
    environment.filters["add_lines"] = _add_lines
    return environment


def _add_lines(text: str) -> str:
    return " + ".join(filter(None, map(str.strip, text.splitlines())))


def _wrap_line(line: str, depth: int) -> Iterator[str]:
    """Yield the indented line, or its parts if it is too long."""
    indentation = INDENT * depth
    width = MAX_LINE_LENGTH - len(indentation)
    statement, _, comment = line.partition(" // ")
    if len(line) <= width:
        yield indentation + line
    elif comment:
        yield f"{indentation}// {comment}"
        yield from _wrap_line(statement, depth)
    elif header := LOOP_HEADER.match(line):
        yield indentation + header[0]
        yield from _wrap_line(line[header.end() + 1 :], depth + 1)
    elif index := _find_break(line, width):
        yield indentation + line[:index]
        is_continuation = not line[0].isalpha()
        yield from _wrap_line(line[index + 1 :], depth if is_continuation else depth + 1)
    else:
        yield indentation + line


def _find_break(line: str, width: int) -> int | None:
    """Return the index of the space before an operator that is outside all brackets."""
    indices = [
        index
        for index in range(1, width + 1)
        if sum(map(line[:index].count, "([")) == sum(map(line[:index].count, ")]"))
    ]
    # An assignment is broken before its value only if that then fits on one line.
    for operators in BREAK_OPERATORS:
        matches = [index for index in indices if line.startswith(operators, index)]
        if matches and (operators != BREAK_OPERATORS[0] or len(line) - matches[-1] < width):
            return matches[-1]
    return None
