"""Model frames for item responses, coded with the variables of an existing model."""

from dataclasses import replace

import numpy as np

from stanirt.data.response_data import ResponseData
from stanirt.families.base import ItemFamily
from stanirt.formula.expressions import Evaluator, ScalingConstants
from stanirt.formula.model_frame import ModelFrame
from stanirt.formula.variables import VariableMap


def build_response_frame(
    response_data: ResponseData,
    family: ItemFamily,
    fitted_variables: VariableMap,
    constants: ScalingConstants,
) -> ModelFrame:
    """Return the likelihood's rows. `response_data` must have no missing responses."""
    frame, evaluator = expand_response_rows(response_data, family, constants)
    return replace(frame, variables=evaluator.evaluate_fitted_variables(fitted_variables))


def expand_response_rows(
    response_data: ResponseData, family: ItemFamily, constants: ScalingConstants
) -> tuple[ModelFrame, Evaluator]:
    """Return the likelihood's rows without variables, and the evaluator of their variables."""
    mappings = family.code_categories(response_data.instrument)
    response, node, outcome = response_data.expand_decisions(mappings)
    record = response_data.responses.record[response]
    cell = response_data.get_cell_indices(response, node)
    evaluator = response_data.create_evaluator(record, cell, constants)
    trials = response_data.instrument.has_cell[cell].astype(float)
    return ModelFrame({}, outcome, trials, response), evaluator


def build_all_nodes_frame(
    response_data: ResponseData, fitted_variables: VariableMap, constants: ScalingConstants
) -> ModelFrame:
    """Return a row for each response and node, with 0 trials outside the item's tree."""
    response, node = response_data.expand_all_nodes()
    record = response_data.responses.record[response]
    cell = response_data.get_cell_indices(response, node)
    evaluator = response_data.create_evaluator(record, cell, constants)
    trials = response_data.instrument.has_cell[cell].astype(float)
    variables = evaluator.evaluate_fitted_variables(fitted_variables)
    return ModelFrame(variables, np.zeros(len(cell)), trials, response)
