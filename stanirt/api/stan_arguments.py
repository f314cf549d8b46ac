"""Validation of the arguments of `StanModel`."""

import re
from collections.abc import Iterable, Mapping

import numpy as np

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_value
from stanirt.core.labels import to_label_array, to_unique_labels
from stanirt.reference.posterior import SAMPLE_DIMENSIONS

IDENTIFIER = re.compile(r"[A-Za-z][A-Za-z0-9_]*")


def validate_code(code: object) -> str:
    """Return `code`, if it is the text of a program."""
    if not isinstance(code, str) or "{" not in code:
        raise StanirtError(
            f"code={format_value(code)} must be the text of a Stan program. To use a file, pass "
            'Path("model.stan").read_text().'
        )
    return code


def convert_data(data: object) -> dict[str, object]:
    """Return a copy of `data` that has only the types of JSON."""
    converted = {}
    for name, value in _get_items("data", data):
        if not IDENTIFIER.fullmatch(name):
            raise StanirtError(
                f"data has the key {format_value(name)}, which is not a Stan identifier. Use the "
                "names in the program's data block."
            )
        converted[name] = _convert_value(name, value)
    return converted


def convert_coords(coords: object) -> dict[str, np.ndarray]:
    """Return each dimension's unique labels, as integers or as strings."""
    converted = {}
    for dimension, labels in _get_items("coords", coords):
        _validate_dimension("coords", dimension)
        argument_name = f"coords[{format_value(dimension)}]"
        if isinstance(labels, str) or not isinstance(labels, Iterable):
            raise StanirtError(f"{argument_name}={format_value(labels)} must be a list of labels.")
        converted[dimension] = to_label_array(
            to_unique_labels(labels, f"labels in {argument_name}")
        )
    return converted


def merge_dims(current: Mapping[str, tuple[str, ...]], dims: object) -> dict[str, tuple[str, ...]]:
    """Return `current` updated by `dims`, in which None removes a variable's dimensions."""
    merged = dict(current)
    for name, value in _get_items("dims", dims):
        if value is None:
            merged.pop(name, None)
            continue
        is_list = isinstance(value, Iterable) and not isinstance(value, str)
        dimensions = tuple(value) if is_list else (value,)  # type: ignore[arg-type]
        argument_name = f"dims[{format_value(name)}]"
        for dimension in dimensions:
            _validate_dimension(argument_name, dimension)
        if len(set(dimensions)) < len(dimensions):
            raise StanirtError(
                f"{argument_name}={list(dimensions)} repeats a dimension. Give each axis its own "
                'name, such as "trait" and "trait_2".'
            )
        merged[name] = dimensions  # type: ignore[assignment]
    return merged


def _get_items(argument_name: str, mapping: object) -> list[tuple[str, object]]:
    if mapping is None:
        return []
    if not isinstance(mapping, Mapping) or not all(isinstance(key, str) for key in mapping):
        raise StanirtError(
            f"{argument_name} must be a dict whose keys are strings; got {type(mapping).__name__}."
        )
    return list(mapping.items())


def _validate_dimension(argument_name: str, dimension: object) -> None:
    is_name = isinstance(dimension, str) and dimension.strip() and "/" not in dimension
    if not is_name or dimension in SAMPLE_DIMENSIONS:
        raise StanirtError(
            f"{argument_name} has the dimension {format_value(dimension)}. Use a name that has no "
            '"/" and is neither "chain" nor "draw".'
        )


def _convert_value(name: str, value: object) -> object:
    """Convert a number or an array. A Stan tuple is a dict with the keys "1", "2" and so on."""
    if isinstance(value, Mapping):
        return {str(key): _convert_value(name, part) for key, part in value.items()}
    try:
        array = np.asarray(value)
        if array.dtype == object and array.ndim:
            if all(isinstance(part, Mapping) for part in array.flat):
                return [_convert_value(name, part) for part in array]
            array = np.array(array.tolist())  # The numbers of a mixed or nullable table.
    except ValueError:
        array = np.array(None)  # The rows have different lengths.
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], axis=-1)
    if array.dtype.kind not in "biuf":
        raise StanirtError(
            f"data[{format_value(name)}] must be a number or a rectangular array of numbers; got "
            f"{format_value(repr(value))}. Code labels as integers, and omit missing values."
        )
    return (array.astype(int) if array.dtype == bool else array).tolist()
