"""Simulation of a data set from a model's priors, or from given parameter values."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from stanirt.analysis.prediction.design_tables import add_item_covariates, build_design_table
from stanirt.analysis.prediction.new_data import read_prediction_data
from stanirt.analysis.prediction.predictions import ItemPredictions, RegressionPredictions
from stanirt.core.errors import StanirtError
from stanirt.core.labels import LabelLike, to_label
from stanirt.data.response_data import ResponseData
from stanirt.formula.model_frame import ModelFrame
from stanirt.formula.parser import find_failure_column, strip_backticks, tokenise
from stanirt.formula.variables import Factor, get_factor
from stanirt.posterior.posterior import Posterior
from stanirt.posterior.prior_draws import draw_from_priors
from stanirt.posterior.variables import get_variables
from stanirt.spec.item_model import build_all_nodes_frame
from stanirt.spec.model_spec import ModelSpec
from stanirt.spec.table_model import build_table_frame, get_row_labels


@dataclass(frozen=True, eq=False)
class Simulation:
    """A simulated data set and the parameter values that generated it.

    A model's ``simulate`` method returns it.

    Parameters
    ----------
    data : pandas.DataFrame
        The simulated data, in the same layout (wide or long) as the model's data.
    parameters : dict of str to float, pandas.Series or pandas.DataFrame
        The generating values, by the names of the posterior's variables. Vectors and matrices are
        labelled by term and level. The dictionary can be passed to ``simulate`` again.

    Examples
    --------
    >>> import stanirt as si
    >>> model = si.StudentAbility([1, 0, 10, 4], 10)
    >>> simulation = model.simulate({"b": 0.5, "sd_student": 1.0}, seed=1)
    >>> simulation.data.shape
    (4, 1)
    >>> simulation.parameters["b"].to_dict()
    {'Intercept': 0.5}
    """

    data: pd.DataFrame
    parameters: dict[str, float | pd.Series | pd.DataFrame]


def simulate_data(
    spec: ModelSpec,
    parameters: Mapping[str, ArrayLike] | None,
    design: int | pd.DataFrame | None,
    seed: int,
) -> Simulation:
    """Simulate one data set. Values that `parameters` omits are drawn from their priors."""
    if isinstance(spec.data, ResponseData):
        return _simulate_items(spec, parameters, design, seed)
    return _simulate_regression(spec, parameters, design, seed)


def _simulate_items(
    spec: ModelSpec,
    parameters: Mapping[str, ArrayLike] | None,
    design: int | pd.DataFrame | None,
    seed: int,
) -> Simulation:
    if isinstance(design, pd.DataFrame):
        table = design
    else:
        table = build_design_table(spec.response_data, design, seed)
    table = add_item_covariates(spec, table)
    response_data = read_prediction_data(spec, table)
    frame = build_all_nodes_frame(response_data, spec.frame.variables, spec.constants)
    posterior = draw_from_priors(_replace_frame(spec, frame), 1, seed, parameters)
    responses = ItemPredictions(posterior, response_data, seed).draw_responses()[:, 0]
    data = _insert_responses(table, response_data, responses)
    return Simulation(data, _label_parameters(posterior))


def _simulate_regression(
    spec: ModelSpec,
    parameters: Mapping[str, ArrayLike] | None,
    design: int | pd.DataFrame | None,
    seed: int,
) -> Simulation:
    regression_data = spec.regression_data
    response_name = regression_data.response
    if len(tokenise(response_name)) > 1:
        raise StanirtError(
            f"The response {response_name} is an expression, so it cannot be simulated. Store it "
            "in a column, and use that column as the response."
        )
    if design is None:
        table = pd.DataFrame(index=regression_data.row_labels)
        frame = spec.frame
    elif isinstance(design, pd.DataFrame):
        table = design
        frame = build_table_frame(spec, design, outcome=False)
    else:
        raise StanirtError(
            "For this model, design must be a DataFrame with the columns that the formula uses; "
            f"got {type(design).__name__}."
        )
    design_data = replace(regression_data, row_labels=get_row_labels(table.index))
    design_spec = replace(_replace_frame(spec, frame), data=design_data)
    posterior = draw_from_priors(design_spec, 1, seed, parameters)
    responses = RegressionPredictions(posterior, None, seed).draw_responses()[:, 0]
    column_name = strip_backticks(response_name)
    data = _drop_columns(table, [column_name])
    data[column_name] = responses
    if failure_column := find_failure_column(response_name, regression_data.trials):
        data[failure_column] = frame.trials.astype(responses.dtype) - responses
    return Simulation(data, _label_parameters(posterior))


def _replace_frame(spec: ModelSpec, frame: ModelFrame) -> ModelSpec:
    """Return `spec` with the rows of `frame`, and without the group levels that they do not use."""
    variables = dict(frame.variables)
    for group in spec.groups:
        factor = get_factor(variables, group.variable_key)
        level_indices, codes = np.unique(factor.codes, return_inverse=True)
        levels = tuple(factor.levels[index] for index in level_indices)
        variables[group.variable_key] = Factor(levels, codes)
    return replace(spec, frame=replace(frame, variables=variables))


def _insert_responses(
    table: pd.DataFrame, response_data: ResponseData, responses: np.ndarray
) -> pd.DataFrame:
    """Return `table` with `responses` in its response columns, replacing any that it has."""
    instrument = response_data.instrument
    if instrument.layout.item is not None:
        column_names = [instrument.layout.response]
        column_indices = np.zeros(len(responses), dtype=int)
    else:
        column_names = list(instrument.items)
        column_indices = response_data.responses.item.codes
    values = np.empty((len(table), len(column_names)), responses.dtype)
    values[response_data.responses.record, column_indices] = responses

    covariates = _drop_columns(table, column_names)
    return pd.concat([covariates, pd.DataFrame(values, table.index, column_names)], axis=1)


def _drop_columns(table: pd.DataFrame, labels: Iterable[LabelLike]) -> pd.DataFrame:
    """Return `table` without those of `labels` that it has, which are matched as labels."""
    names = set(map(str, labels))
    return table.drop(columns=[label for label in table if str(to_label(label)) in names])


def _label_parameters(posterior: Posterior) -> dict[str, float | pd.Series | pd.DataFrame]:
    """Return the first draw of each stored variable, labelled by its coordinates."""
    parameters: dict[str, float | pd.Series | pd.DataFrame] = {}
    for name, variable in get_variables(posterior).items():
        if variable.stored_draws is None:
            continue
        values = variable.stored_draws[..., 0]
        match list(variable.parameter.coordinates.values()):
            case []:
                parameters[name] = float(values)
            case [index]:
                parameters[name] = pd.Series(values, index)
            case [index, columns]:
                parameters[name] = pd.DataFrame(values, index, columns)
    return parameters
