"""Resolution of the parameter names in R output to the parameters of a posterior."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from stanirt.posterior.identifiers import (
    BRMS_TRANSLATION,
    capitalise_logicals,
    format_brms_name,
    format_parameter_name,
)
from stanirt.posterior.variables import PosteriorVariable
from stanirt.r.identifiers import assign_column_names, get_variable_name
from stanirt.spec.model_spec import ModelSpec
from stanirt.spec.parameters import ParameterSpec, list_parameters

# The "a:b" of "b_a:b" or "sd_person__a:b".
INTERACTION = re.compile(r"(?<=_)[^_\[\],]+(:[^_\[\],]+)+")
# The "item" and "node" of "item[Q1]:node[node1]".
VARIABLE_IN_LABEL = re.compile(r"(?:^|(?<=:))[^:\[]+")


@dataclass(frozen=True)
class ParameterElement:
    """One scalar element of a posterior variable. A precision is that of the SD at `index`."""

    variable_name: str
    index: tuple[int, ...]
    name: str
    is_precision: bool = False


class ParameterMatcher:
    """An index of a posterior's elements by every name that R output can give them.

    Effects and abilities are numerous, so they are indexed only if `include_levels` is true.
    """

    def __init__(
        self, variables: dict[str, PosteriorVariable], spec: ModelSpec | None, include_levels: bool
    ) -> None:
        self.variables = variables
        self._sigma_by = spec.sigma_by if spec else None
        column_names = assign_column_names(spec) if spec else {}
        self._column_names = {get_variable_name(key): name for key, name in column_names.items()}
        # An edited program can have other variables than its model, which brms does not name.
        parameters = list_parameters(spec) if spec else []
        self._model_shapes = {parameter.name: parameter.shape for parameter in parameters}
        self._elements_by_name: dict[str, set[ParameterElement]] = {}
        self._elements_by_normalised_name: dict[str, set[ParameterElement]] = {}
        for variable in self.variables.values():
            if include_levels or not variable.parameter.is_per_level:
                self._register_parameter(variable.parameter)

    def find_element(self, name: str, name_map: Mapping[str, str]) -> ParameterElement | None:
        """Return the element that `name` denotes, or None if it is unknown or ambiguous."""
        base_name, _, subscript = name.rstrip("]").partition("[")
        is_variable_mapped = name not in name_map and name_map.get(base_name) in self.variables
        if is_variable_mapped and subscript.isdigit():
            parameter = self.variables[name_map[base_name]].parameter
            return _find_element_by_index(parameter, int(subscript) - 1)  # JAGS is 1-based.
        name = name_map.get(name, name)
        matches = self._elements_by_name.get(name)
        if not matches:
            matches = self._elements_by_normalised_name.get(_normalise_name(name), set())
        return next(iter(matches)) if len(matches) == 1 else None

    def get_draws(self, element: ParameterElement) -> np.ndarray:
        variable = self.variables[element.variable_name]
        if element.index:
            first_index = np.array(element.index[:1])
            draws = variable.select_draws(first_index)[0][element.index[1:]]
        else:
            draws = variable.stored_draws
        assert draws is not None
        return draws**-2.0 if element.is_precision else draws

    def _register_parameter(self, parameter: ParameterSpec) -> None:
        has_one_element = parameter.shape == (1,)
        is_in_brms = self._model_shapes.get(parameter.name) == parameter.shape
        for index in np.ndindex(parameter.shape):
            element = _build_element(parameter, index)
            aliases = [element.name]
            if is_in_brms:
                aliases += self._list_aliases(parameter.name, _get_labels(parameter, index))
            if has_one_element:
                aliases.append(parameter.name)
            self._register_element(element, aliases)

            if parameter.name.startswith("sd_"):
                name = element.name.replace("sd_", "precision_", 1)
                aliases = [name, name.partition("[")[0]] if has_one_element else [name]
                self._register_element(replace(element, name=name, is_precision=True), aliases)

    def _register_element(self, element: ParameterElement, aliases: list[str]) -> None:
        for alias in aliases:
            self._elements_by_name.setdefault(alias, set()).add(element)
            self._elements_by_normalised_name.setdefault(_normalise_name(alias), set()).add(element)

    def _list_aliases(self, name: str, labels: tuple[object, ...]) -> list[str]:
        return [
            format_brms_name(name, labels),
            format_brms_name(name, capitalise_logicals(labels)),
            self._format_script_name(name, labels),
            *self._list_summary_names(name, labels),
        ]

    def _list_summary_names(self, name: str, labels: tuple[object, ...]) -> list[str]:
        """List the names that brms's ``summary()`` prints, and those of sigma's coefficients."""
        terms = ",".join(str(label).translate(BRMS_TRANSLATION) for label in labels)
        prefix = name.partition("_")[0]
        if name == "b":
            return [terms, str(labels[0])]
        if prefix in ("sd", "cor"):
            return [f"{prefix}({terms})"]
        if name == "sigma" and labels:
            factor = self._column_names[get_variable_name(str(self._sigma_by))]
            return [f"b_sigma_{factor}{terms}", f"sigma_{factor}{terms}"]
        return []

    def _format_script_name(self, name: str, labels: tuple[object, ...]) -> str:
        """Return brms's name when the variables have the column names that `write_r` assigns."""
        prefix, _, group_name = name.partition("_")
        if group_name in self._column_names:
            name = f"{prefix}_{self._column_names[group_name]}"
        return format_brms_name(name, tuple(map(self._rename_variables, labels)))

    def _rename_variables(self, label: object) -> object:
        if not isinstance(label, str):
            return label
        return VARIABLE_IN_LABEL.sub(
            lambda match: self._column_names.get(match[0], match[0]), label
        )


def _normalise_name(name: str) -> str:
    """Remove the differences that R can introduce into a name.

    R orders the variables of an interaction by their first appearance in the formula, and
    ``make.names`` replaces punctuation with dots.
    """
    sorted_name = INTERACTION.sub(lambda match: ":".join(sorted(match[0].split(":"))), name)
    return re.sub(r"[\W_]+", ".", sorted_name).strip(".")


def _get_labels(parameter: ParameterSpec, index: tuple[int, ...]) -> tuple[object, ...]:
    axes = parameter.coordinates.values()
    return tuple(axis[axis_index] for axis, axis_index in zip(axes, index, strict=True))


def _build_element(parameter: ParameterSpec, index: tuple[int, ...]) -> ParameterElement:
    name = format_parameter_name(parameter.name, _get_labels(parameter, index))
    return ParameterElement(parameter.name, index, name)


def _find_element_by_index(parameter: ParameterSpec, flat_index: int) -> ParameterElement | None:
    if not 0 <= flat_index < np.prod(parameter.shape):
        return None
    index = np.unravel_index(flat_index, parameter.shape)
    return _build_element(parameter, tuple(map(int, index)))
