"""The labelled draws of any Stan program."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_list, format_value
from stanirt.posterior.observations import build_label_index, build_unit_index
from stanirt.posterior.variables import PosteriorVariable
from stanirt.reference.program import StanProgram
from stanirt.spec.model_spec import ModelSpec
from stanirt.spec.parameters import ParameterSpec, list_parameters

type Shape = tuple[int, ...]

LOG_LIKELIHOOD = "log_lik"
SAMPLE_DIMENSIONS = ("chain", "draw")


@dataclass(frozen=True, eq=False)
class StanPosterior:
    """The draws of each output variable, by its Stan name and with the draws on the last axis.

    `sampled_variables` names the parameters and the transformed parameters.
    """

    program: StanProgram
    values: dict[str, np.ndarray]
    chains: int
    sampled_variables: tuple[str, ...]

    @property
    def draw_count(self) -> int:
        """The total number of draws in all chains."""
        return next(iter(self.values.values())).shape[-1]

    @property
    def spec(self) -> ModelSpec | None:
        """The model from which the program was generated, if any."""
        return self.program.origin.spec if self.program.origin else None

    @cached_property
    def coordinates(self) -> dict[str, dict[str, np.ndarray]]:
        """The labels along each dimension, by Stan variable."""
        shapes = {name: draws.shape[:-1] for name, draws in self.values.items()}
        return label_dimensions(self.program, shapes)

    @cached_property
    def variables(self) -> dict[str, PosteriorVariable]:
        """The variables other than ``log_lik`` by reported name, the model's own first."""
        model_parameters = list_parameters(self.spec) if self.spec else []
        model_parameter_by_name = {parameter.name: parameter for parameter in model_parameters}
        variables = {}
        for stan_name, values in self.values.items():
            if stan_name == LOG_LIKELIHOOD:
                continue
            name = self.program.get_reported_name(stan_name)
            parameter = ParameterSpec(name, "coefficient", self.coordinates[stan_name])
            draws = values.reshape(*parameter.shape, self.draw_count)
            model_parameter = model_parameter_by_name.get(name)
            if model_parameter and model_parameter.shape == parameter.shape:
                parameter = _adopt_parameter(parameter, model_parameter, draws)
            variables[name] = PosteriorVariable(parameter, draws.__getitem__, draws)
        ordered_names = [name for name in model_parameter_by_name if name in variables]
        return {name: variables[name] for name in ordered_names} | variables

    def get_log_likelihood(self) -> np.ndarray:
        """Return ``log_lik`` as observations by draws."""
        if LOG_LIKELIHOOD not in self.values:
            raise StanirtError(
                "The program has no variable log_lik, which LOO and WAIC require. Declare "
                "`vector[N] log_lik` in generated quantities, with each observation's log density."
            )
        return self.values[LOG_LIKELIHOOD].reshape(-1, self.draw_count)

    @cached_property
    def response_spec(self) -> ModelSpec | None:
        """The model whose responses the elements of ``log_lik`` are, if that is known."""
        if LOG_LIKELIHOOD not in self.values:
            return None
        return find_response_spec(self.program, self.values[LOG_LIKELIHOOD].shape[:-1])

    def build_observation_index(self) -> pd.Index:
        """Return the label of each row of `get_log_likelihood`."""
        if self.response_spec:
            return build_unit_index(self.response_spec, "response")
        coordinates = self.coordinates[LOG_LIKELIHOOD] or {"observation": np.array([1])}
        grids = np.meshgrid(*coordinates.values(), indexing="ij")
        return build_label_index(dict(zip(coordinates, map(np.ravel, grids), strict=True)))


def find_response_spec(program: StanProgram, shape: Shape) -> ModelSpec | None:
    """Return the model that labels a ``log_lik`` of this shape. The user's `dims` override it."""
    spec = program.response_spec
    if spec is None or LOG_LIKELIHOOD in program.dims:
        return None
    return spec if shape == (spec.frame.observation.max() + 1,) else None


def label_dimensions(
    program: StanProgram, shapes: Mapping[str, Shape]
) -> dict[str, dict[str, np.ndarray]]:
    """Return each variable's labels by dimension. A dimension without `coords` counts from 1."""
    labels_by_dimension = dict(program.coords)
    coordinates = {}
    for name, shape in shapes.items():
        default_dimensions = tuple(f"{name}_dim_{axis}" for axis in range(len(shape)))
        dimensions = program.dims.get(name, default_dimensions)
        sizes = list(shape)
        # A model with one term has a scalar or a vector where `idata` has a further dimension.
        sizes += [1] * (len(dimensions) - len(shape))
        for dimension, size in zip(dimensions, sizes, strict=False):
            labels_by_dimension.setdefault(dimension, np.arange(1, size + 1))
        label_counts = [len(labels_by_dimension[dimension]) for dimension in dimensions]
        if label_counts != sizes:
            raise StanirtError(
                f"The variable {name} has the shape {shape}, but its dims "
                f"({format_list(dimensions)}) have {tuple(label_counts)} labels. Correct coords= "
                f'or dims=, or remove the labels with replace(dims={{"{name}": None}}).'
            )
        coordinates[name] = {dimension: labels_by_dimension[dimension] for dimension in dimensions}

    dimension_names = {dimension for labels in coordinates.values() for dimension in labels}
    reported_names = list(map(program.get_reported_name, shapes))
    for name in reported_names:
        if reported_names.count(name) > 1:
            raise StanirtError(
                f"Two variables would be reported as {format_value(name)}: one has that name in "
                "the code, and one belongs to a grouping factor. Rename the variable or the column."
            )
        if name in dimension_names or name in SAMPLE_DIMENSIONS:
            raise StanirtError(
                f"{format_value(name)} names both a Stan variable and a dimension, which ArviZ "
                "does not allow. Rename the variable, or the dimension in dims= and coords=."
            )
    return coordinates


def _adopt_parameter(
    parameter: ParameterSpec, model_parameter: ParameterSpec, draws: np.ndarray
) -> ParameterSpec:
    """Omit the entries that `Fit.summary` omits, unless an edit has made them vary."""
    is_reported = model_parameter.is_reported
    if math.prod(parameter.shape) > is_reported.sum():
        is_reported = is_reported | (np.ptp(draws, axis=-1) > 0)
    if model_parameter.kind == "correlation":
        is_reported = np.triu(is_reported, 1)
    return replace(parameter, kind=model_parameter.kind, reported_mask=is_reported)
