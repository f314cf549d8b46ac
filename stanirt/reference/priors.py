"""Grouping of a vector's priors into vectorised sampling statements."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from stanirt.kernels.program import StanData
from stanirt.priors.distributions import PRIOR_PARAMETERS, Prior
from stanirt.reference.arrays import to_indices

# A value outside this range is in the units of one data set, so it is passed as data. The range is
# that of the constants which ``stanc --warn-pedantic`` accepts.
MIN_LITERAL = 0.1
MAX_LITERAL = 10


@dataclass(frozen=True)
class DataArgument:
    """An argument of a distribution that is a data variable."""

    name: str
    is_vector: bool
    is_positive: bool


@dataclass(frozen=True)
class PriorStatement:
    """One sampling statement. With `is_subset`, the data ``<name>_index`` selects its elements."""

    name: str
    distribution: str
    on_precision: bool
    is_subset: bool
    arguments: tuple[str, ...]
    data_arguments: tuple[DataArgument, ...]


def build_prior_statements(
    name: str, priors: Mapping[int, Prior], size: int, data: StanData, *, vectorise: bool = True
) -> list[PriorStatement]:
    """Return the statements for a variable of `size` elements, and add their values to `data`.

    `priors` is keyed by element. Without `vectorise`, no statement has a vector argument.
    """
    indices_by_form: dict[object, list[int]] = {}
    for index, prior in priors.items():
        form = (prior.distribution, prior.on_precision) if vectorise else prior
        indices_by_form.setdefault(form, []).append(index)

    statements = []
    for number, indices in enumerate(indices_by_form.values(), start=1):
        prefix = f"{name}_prior{number if len(indices_by_form) > 1 else ''}"
        first_prior = priors[indices[0]]
        is_subset = len(indices) < size
        if is_subset and first_prior.distribution != "flat":
            data[f"{prefix}_count"] = len(indices)
            data[f"{prefix}_index"] = to_indices(indices)
        arguments = []
        data_arguments = []
        for position, parameter in enumerate(PRIOR_PARAMETERS[first_prior.distribution]):
            values = np.array([priors[index].parameters[position] for index in indices], float)
            is_vector = bool(np.ptp(values))
            if not is_vector and (values[0] == 0 or MIN_LITERAL <= abs(values[0]) <= MAX_LITERAL):
                arguments.append(format_number(values[0]))
                continue
            variable = f"{prefix}_{parameter}"
            data[variable] = values if is_vector else float(values[0])
            is_positive = parameter not in ("mean", "location")
            arguments.append(variable)
            data_arguments.append(DataArgument(variable, is_vector, is_positive))
        statements.append(
            PriorStatement(
                prefix,
                first_prior.distribution,
                first_prior.on_precision,
                is_subset,
                tuple(arguments),
                tuple(data_arguments),
            )
        )
    return statements


def build_shared_prior(name: str, prior: Prior, data: StanData) -> list[PriorStatement]:
    """Return the statement of a scalar, or of a vector whose elements all have `prior`."""
    return build_prior_statements(name, {0: prior}, 1, data)


def format_number(value: float) -> str:
    """Return a Stan literal that equals `value` exactly."""
    return f"{value:g}" if float(f"{value:g}") == value else repr(float(value))
