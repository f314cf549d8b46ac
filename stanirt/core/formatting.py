"""Formatting of values, lists and quantities for messages."""

from collections.abc import Iterable
from itertools import islice

MAX_STRING_LENGTH = 80


def format_value(value: object) -> str:
    """Format a value: a string is quoted and truncated, and an integral float has no ``.0``."""
    if isinstance(value, str):
        if len(value) > MAX_STRING_LENGTH:
            return f'"{value[: MAX_STRING_LENGTH - 3]}..."'
        return f'"{value}"'
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    return str(value)


def format_list(values: Iterable[object], max_count: int = 8) -> str:
    """Join the first `max_count` values with commas, and state how many were omitted."""
    iterator = iter(values)
    text = ", ".join(format_value(value) for value in islice(iterator, max_count))
    omitted_count = sum(1 for _ in iterator)
    return f"{text} and {omitted_count:,} more" if omitted_count else text


def format_count(count: int, noun: str) -> str:
    """Format a count with a regular noun, as in ``1 row`` or ``12 rows``."""
    suffix = "" if count == 1 else "s"
    return f"{count:,} {noun}{suffix}"


def format_bytes(byte_count: float) -> str:
    """Format a size in GiB, or in MiB if it is below 1 GiB."""
    if byte_count >= 2**30:
        return f"{byte_count / 2**30:,.1f} GiB"
    return f"{byte_count / 2**20:,.1f} MiB"
