"""Which trait loads on which cell, and whether that loading is fixed or estimated."""

from dataclasses import dataclass

import numpy as np

from stanirt.core.labels import Label
from stanirt.formula.terms import build_model_matrix, get_variable_keys
from stanirt.spec.model_spec import ModelSpec
from stanirt.spec.traits import get_trait_names

PARAMETER_BY_SLOPE_ROLE = {"discrimination": "discrimination", "loading": "content_loading"}


@dataclass(frozen=True, eq=False)
class LoadingPattern:
    """The structure of the loadings, as cells by traits.

    A loading is its fixed weight times an estimated parameter. `parameters` has that parameter's
    name, or "" if there is none. A cell that its item lacks has weights of 0.
    """

    spec: ModelSpec
    trait_names: list[str]
    weights: np.ndarray
    parameters: np.ndarray

    def list_node_loadings(self, is_selected_item: np.ndarray) -> list[NodeLoading]:
        """Return the loadings of the selected items, by trait and then by node."""
        nodes = self.spec.response_data.instrument.nodes
        shape = (len(nodes), -1, len(self.trait_names))
        weights = self.weights.reshape(shape)[:, is_selected_item]
        parameters = self.parameters.reshape(shape)[:, is_selected_item]
        loadings = []
        for trait, node in np.argwhere(weights.any(axis=1).T):
            node_weights = weights[node, :, trait]
            node_parameters = parameters[node, :, trait]
            for parameter in dict.fromkeys(node_parameters[node_weights != 0]):
                is_match = (node_weights != 0) & (node_parameters == parameter)
                distinct_weights = tuple(np.unique(node_weights[is_match]).tolist())
                loadings.append(
                    NodeLoading(nodes[node], self.trait_names[trait], distinct_weights, parameter)
                )
        return loadings


@dataclass(frozen=True)
class NodeLoading:
    """A trait at a node, with the distinct weights of the items in ascending order."""

    node: Label
    trait: str
    weights: tuple[float, ...]
    parameter: str

    def format_product(self, factor: str) -> str:
        """Return the weights times `factor`, such as ``-factor``, or the weights if it is empty."""
        lowest, highest = self.weights[0], self.weights[-1]
        if len(self.weights) == 1:
            text = f"{lowest:.3g}"
        elif self.weights == (-highest, highest):
            text = f"±{highest:.3g}"
        else:
            text = f"({lowest:.3g} to {highest:.3g})"
        if not factor:
            return text
        is_sign = text in ("1", "-1", "±1")
        return text.removesuffix("1") + factor if is_sign else f"{text} * {factor}"


def find_loading_pattern(spec: ModelSpec) -> LoadingPattern | None:
    """Return the pattern of an item model, or None unless the cells determine its person term."""
    group = spec.person_group
    cells = spec.build_cell_frame()
    if group is None or set(get_variable_keys(group.terms)) - set(cells.variables):
        return None
    weights = spec.build_weight_matrix(cells).toarray() * cells.trials[:, None]
    parameters = np.full(weights.shape, "", dtype=object)
    if terms := spec.get_terms("discrimination"):
        matrix = build_model_matrix(terms, cells.variables, len(cells))
        parameters[matrix.sum(axis=1) != 0] = "discrimination"
    for loading in spec.cross_loadings:
        indices = np.flatnonzero(loading.weights)
        parameter = PARAMETER_BY_SLOPE_ROLE[loading.slope_role] if loading.slope_role else ""
        parameters[indices, loading.traits.codes[indices]] = parameter
    return LoadingPattern(spec, get_trait_names(group), weights, parameters)
