"""Validation of scalar arguments."""

from collections.abc import Iterable
from numbers import Integral

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_list, format_value


def validate_choice(argument_name: str, value: object, choices: Iterable[object]) -> None:
    """Raise an error unless `value` equals one of `choices` and has that choice's type."""
    choices = list(choices)
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        raise StanirtError(
            f"{argument_name}={format_value(value)} is not one of {format_list(choices, 20)}."
        )


def validate_integer(argument_name: str, value: object, min_value: int, max_value: int) -> int:
    """Return `value` as an int, if it is an integer within the inclusive bounds and not a bool."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        integer = int(value)
        if min_value <= integer <= max_value:
            return integer
    raise StanirtError(
        f"{argument_name}={format_value(value)} must be an integer from {min_value:,} to "
        f"{max_value:,}."
    )
