"""The interface between a kernel and the sampler: a program, its data and its decoded draws."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

type StanData = dict[str, int | float | np.ndarray]
"""The values of a program's data block, by name."""

type StanOutput = dict[str, np.ndarray]
"""Stan's variables by name, each as its elements in column-major order by draws."""


DEFAULT_TARGET_ACCEPT = 0.8


@dataclass
class Draws:
    """Unlabelled parameter draws. The last axis is ordered by chain and then by draw."""

    population: np.ndarray  # the free coefficients, in the order of `ModelSpec.population`
    sd: dict[str, np.ndarray] = field(default_factory=dict)  # terms by draws
    cor: dict[str, np.ndarray] = field(default_factory=dict)  # terms by terms by draws
    effects: dict[str, np.ndarray] = field(default_factory=dict)  # terms by levels by draws
    sigma: np.ndarray | None = None


@dataclass(frozen=True)
class Program:
    """A Stan program with its data, and the properties that determine the sampler's settings.

    Attributes
    ----------
    name
        The argument of `render_program` that gives the source.
    data
        The values of the data block.
    decode
        Converts Stan's output to the model's parameters.
    parameter_count
        The dimension of the unconstrained space.
    is_regular
        Whether the variational fit indicates a posterior close to its Gaussian approximation.
    metric
        The NUTS metric to adapt if the posterior is not regular.
    significant_digits
        The precision of Stan's CSV output.
    target_accept
        The target acceptance rate if the posterior is not regular.
    needs_full_trajectories
        Whether NUTS trajectories must not be truncated, even if the posterior is regular.
    is_whitened
        Whether a dense map standardises all parameters, which permits very short trajectories.
    """

    name: str
    data: StanData
    decode: Callable[[StanOutput], Draws]
    parameter_count: int
    is_regular: bool
    metric: str = "diag_e"
    significant_digits: int = 6
    target_accept: float = DEFAULT_TARGET_ACCEPT
    needs_full_trajectories: bool = False
    is_whitened: bool = False


def serialise_data(data: Mapping[str, object]) -> str:
    """Return a program's data in CmdStan's JSON format."""
    return json.dumps(data, default=lambda array: array.tolist())
