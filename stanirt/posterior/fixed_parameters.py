"""Validation of the parameter values that a user passes to ``simulate``."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_value
from stanirt.core.labels import find_label_indices
from stanirt.spec.linear_predictor import LOG_SCALE_ROLES
from stanirt.spec.model_spec import ModelSpec
from stanirt.spec.parameters import ParameterSpec, list_parameters


def build_fixed_draws(
    spec: ModelSpec, fixed_parameters: Mapping[str, ArrayLike] | None, draw_count: int
) -> dict[str, np.ndarray]:
    """Return each value repeated `draw_count` times, in the layout of `Posterior.values`."""
    if fixed_parameters is None:
        return {}
    if not isinstance(fixed_parameters, Mapping):
        raise StanirtError(
            'parameters must be a dict, such as {"b": 0.5, "sd_person": [1, 2]}; '
            f"got {type(fixed_parameters).__name__}."
        )
    parameters = {
        parameter.name: parameter
        for parameter in list_parameters(spec)
        if parameter.kind != "derived"
    }
    # This call only rejects unknown names.
    find_label_indices(fixed_parameters, list(parameters), "parameter", "parameters")

    draws = {}
    for name, value in fixed_parameters.items():
        parameter = parameters[name]
        array = _convert_value(parameter, value)
        if constraint := _find_violated_constraint(spec, name, array):
            raise StanirtError(f"The parameter {format_value(name)} must be {constraint}.")
        if parameter.is_per_level:
            array = array.T  # Effects are reported as levels by terms, and stored transposed.
        draws[name] = np.repeat(array[..., None], draw_count, axis=-1)
    return draws


def _convert_value(parameter: ParameterSpec, value: ArrayLike) -> np.ndarray:
    """Return `value` as an array of the parameter's shape."""
    aligned = _align_labels(parameter, value)
    try:
        array = np.broadcast_to(np.asarray(aligned, dtype=float), parameter.shape).copy()
    except TypeError, ValueError:
        raise StanirtError(
            f"The parameter {format_value(parameter.name)} must be one number, or a numeric array "
            f"of shape {parameter.shape}."
        ) from None
    if parameter.kind == "correlation" and np.ndim(aligned) == 0:
        np.fill_diagonal(array, 1)
    return array


def _align_labels(parameter: ParameterSpec, value: ArrayLike) -> ArrayLike:
    """Reorder a Series or DataFrame by the parameter's labels. Other values are positional."""
    if not hasattr(value, "axes") or len(value.axes) != len(parameter.shape):
        return value
    array = np.asarray(value)
    for axis, labels in enumerate(parameter.coordinates.values()):
        indices = find_label_indices(labels, list(value.axes[axis]), "label", parameter.name)
        array = array.take(indices, axis=axis)
    return array


def _find_violated_constraint(spec: ModelSpec, name: str, array: np.ndarray) -> str | None:
    """Return a phrase that completes "must be ...", or None if `array` is valid."""
    if not np.isfinite(array).all():
        return "finite"
    if name.startswith("cor_") and not _is_correlation_matrix(array):
        return "a correlation matrix"
    # Without such terms, sd_ratio is the SD of a group named "ratio".
    is_log_scale = name in LOG_SCALE_ROLES and bool(spec.get_terms(name))
    if (is_log_scale or name == "sigma") and array.min() <= 0:
        return "positive"
    if name == "guessing" and not 0 < array.min() <= array.max() < 1:
        return "between 0 and 1"
    if name.startswith("sd_") and array.min() < 0:
        return "non-negative"
    if name == "b" and spec.family.has_ordered_thresholds:
        upper_indices, lower_indices = spec.response_data.instrument.find_adjacent_thresholds()
        if (array[lower_indices] > array[upper_indices]).any():
            return "non-increasing over the steps of each item"
    return None


def _is_correlation_matrix(matrix: np.ndarray) -> bool:
    if not np.allclose(matrix, matrix.T) or not np.allclose(matrix.diagonal(), 1):
        return False
    return bool(np.linalg.eigvalsh(matrix)[0] > -1e-10)
