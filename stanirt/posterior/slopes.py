"""The slope of each cell's predictor in each trait: its fixed weight times its estimated part."""

from collections.abc import Mapping

import numpy as np

from stanirt.formula.terms import Role, build_model_matrix
from stanirt.formula.variables import VariableMap
from stanirt.spec.cross_loading import CrossLoading
from stanirt.spec.linear_predictor import LinearPredictor, to_coefficients
from stanirt.spec.model_spec import ModelSpec


def compute_discriminations(spec: ModelSpec, values: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the multiplier of the person term as cells by draws: 1 where none is estimated."""
    return _evaluate_slopes(spec, values, "discrimination", spec.build_cell_frame().variables)


def compute_cross_slopes(
    spec: ModelSpec, values: Mapping[str, np.ndarray], cross_loading: CrossLoading
) -> np.ndarray:
    """Return the multiplier of a cross-loading's trait, as cells by draws."""
    variables = cross_loading.substitute_trait(spec.build_cell_frame().variables)
    slopes = _evaluate_slopes(spec, values, cross_loading.slope_role, variables)
    return cross_loading.weights[:, None] * slopes


def compute_cell_slopes(spec: ModelSpec, values: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the derivative of each cell's predictor in each trait, as cells by traits by draws.

    `values` is `Posterior.values`. The person term must depend only on the item and the node.
    """
    assert spec.person_group is not None
    cells = spec.build_cell_frame()
    weights = build_model_matrix(spec.person_group.terms, cells.variables, len(cells)).toarray()
    slopes = weights[:, :, None] * compute_discriminations(spec, values)[:, None]
    for cross_loading in spec.cross_loadings:
        traits = cross_loading.traits.codes
        slopes[np.arange(len(cells)), traits] += compute_cross_slopes(spec, values, cross_loading)
    return slopes


def _evaluate_slopes(
    spec: ModelSpec, values: Mapping[str, np.ndarray], role: Role | None, variables: VariableMap
) -> np.ndarray:
    cell_count = len(variables["item"].key)
    terms = [term for term in spec.population if term.role == role]
    if role is None or not terms:
        return np.ones((cell_count, values["b"].shape[-1]))
    parameter = terms[0].parameter
    predictor = LinearPredictor.from_matrices(
        {role: build_model_matrix(terms, variables, cell_count)},
        {role: to_coefficients(parameter, values[parameter])},
    )
    assert predictor.discrimination is not None
    return predictor.discrimination
