"""Format calls as Python source. The user's text appears only in string literals."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field

LINE_LENGTH = 88
INDENT = "    "


@dataclass(frozen=True)
class Name:
    """A variable that the reader of the source defines."""

    identifier: str


@dataclass(frozen=True)
class Call:
    """A function call. A keyword whose value is None or empty is omitted."""

    function: str
    arguments: tuple[object, ...] = ()
    keywords: Mapping[str, object] = field(default_factory=dict)


def format_source(value: object, width: int = LINE_LENGTH) -> str:
    """Format a call, name, list, dict or scalar, on several lines if it exceeds `width`."""
    inner_width = width - len(INDENT)
    match value:
        case Name(identifier):
            return identifier
        case Call(function, arguments, keywords):
            parts = [format_source(argument, inner_width) for argument in arguments]
            parts += [
                f"{name}={format_source(argument, inner_width - len(name))}"
                for name, argument in keywords.items()
                if argument not in (None, "", [], {})
            ]
            return _join_parts(f"{function}(", parts, ")", width)
        case dict():
            parts = [
                f"{format_source(key)}: {format_source(entry, inner_width - len(str(key)))}"
                for key, entry in value.items()
            ]
            return _join_parts("{", parts, "}", width)
        case list():
            parts = [format_source(entry, inner_width) for entry in value]
            return _join_parts("[", parts, "]", width, fill_lines=True)
    text = repr(value)
    # A string without quotation marks can take double ones, as in the manual.
    return f'"{text[1:-1]}"' if isinstance(value, str) and not {"'", '"'} & set(value) else text


def _join_parts(
    opening: str, parts: list[str], closing: str, width: int, *, fill_lines: bool = False
) -> str:
    text = opening + ", ".join(parts) + closing
    if len(text) <= width and "\n" not in text:
        return text
    lines: list[str] = []
    for part in parts:
        if fill_lines and lines and len(lines[-1]) + len(part) + len(INDENT) + 2 <= width:
            lines[-1] += f" {part},"
        else:
            lines.append(f"{part},")
    return "\n".join([opening, textwrap.indent("\n".join(lines), INDENT), closing])
