"""A Stan program with its data and the labels of its output."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from stanirt.cache.build import compute_digest
from stanirt.spec.model_spec import ModelSpec

# The data variables of a reference program that say which responses `log_lik` belongs to.
RESPONSE_VARIABLES = ("y", "trials", "response")


@dataclass(frozen=True, eq=False)
class ReferenceOrigin:
    """The model from which a program was generated, before any edit.

    Attributes
    ----------
    names
        The name in ``fit.idata`` of each Stan variable whose name would contain the user's text.
    auxiliary_variables
        The program's variables that are not parameters of `spec`, such as ``z_person``.
    labelled_variables
        The variables that were given `dims`.
    response_digest
        The result of `compute_response_digest` for the generated data.
    """

    spec: ModelSpec
    names: dict[str, str]
    auxiliary_variables: tuple[str, ...]
    labelled_variables: tuple[str, ...]
    response_digest: str


@dataclass(frozen=True, eq=False)
class StanProgram:
    """The validated arguments of a `StanModel`. `data` contains only JSON types."""

    code: str
    data: dict[str, object]
    coords: dict[str, np.ndarray] = field(default_factory=dict)
    dims: dict[str, tuple[str, ...]] = field(default_factory=dict)
    origin: ReferenceOrigin | None = None

    def get_reported_name(self, variable: str) -> str:
        """Return the name that a Stan variable has in tables and in ``idata``."""
        return self.origin.names.get(variable, variable) if self.origin else variable

    @property
    def response_spec(self) -> ModelSpec | None:
        """The model that labels the responses, unless an edit has replaced them."""
        if self.origin and self.origin.response_digest == compute_response_digest(self.data):
            return self.origin.spec
        return None


def compute_response_digest(data: Mapping[str, object]) -> str:
    """Return a digest of the responses in a reference program's data."""
    return compute_digest([data.get(name) for name in RESPONSE_VARIABLES])
