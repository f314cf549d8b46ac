"""The intercept and discrimination of each cell (an item at one node) for a typical person."""

from dataclasses import replace

import numpy as np
import pandas as pd

from stanirt.core.indexing import find_unique_rows
from stanirt.data.response_data import ResponseData
from stanirt.formula.model_frame import ModelFrame
from stanirt.formula.parser import extract_column_names
from stanirt.formula.terms import GroupSpec, get_variable_keys
from stanirt.formula.variables import Factor
from stanirt.posterior.posterior import Posterior
from stanirt.posterior.predictor import PosteriorPredictor
from stanirt.runtime.chunks import map_parallel, split_rows
from stanirt.spec.cross_loading import CELL_KEYS
from stanirt.spec.model_spec import ModelSpec


def compute_cell_logits(posterior: Posterior) -> np.ndarray:
    """Return the logits as cells by draws, averaged over the distribution of the covariates.

    The effects of persons, and of any other group that the cell does not determine, are 0.
    """
    spec = posterior.spec
    cell_frame = spec.build_cell_frame()
    cell_groups = [group for group in spec.groups if is_cell_group(spec, group, cell_frame)]
    other_groups = tuple(group for group in spec.groups if group not in cell_groups)

    terms = list(spec.population)
    for group in cell_groups:
        terms += group.expand_terms(spec.frame.variables)
    variable_keys = get_variable_keys(terms)
    variable_keys += [key for key in CELL_KEYS if key not in variable_keys]
    if spec.offset:
        variable_keys.append(spec.offset)
    records, weights = _build_reference_records(spec, variable_keys)
    frame = _build_reference_frame(spec, records, variable_keys, len(cell_frame))
    predictor = PosteriorPredictor(
        _remove_person_differences(posterior), frame, excluded_groups=other_groups
    )

    def average_over_records(row_slice: slice) -> np.ndarray:
        eta = predictor.compute_eta(row_slice)
        return weights @ eta.reshape(-1, len(weights), posterior.draw_count)

    chunks = split_rows(frame.observation, posterior.draw_count)
    return np.concatenate(map_parallel(average_over_records, chunks))


def drop_person_effects(posterior: Posterior) -> Posterior:
    """Return the posterior without the persons' draws, which are costly to thin or copy."""
    group = posterior.spec.person_group
    if group is None:
        return posterior
    values = {name: draws for name, draws in posterior.values.items() if name != f"r_{group.name}"}
    return replace(posterior, values=values)


def _remove_person_differences(posterior: Posterior) -> Posterior:
    """Set the centred trait means and DIF to 0, which is their value for the average person."""
    spec = posterior.spec
    values = dict(posterior.values)
    for name in {"b", "dif"} & set(values):
        terms = spec.get_terms(name)
        is_removed = [
            term.uncentred is not None and (term.role == "trait_mean" or name == "dif")
            for term in terms
        ]
        is_kept = ~np.repeat(is_removed, [len(term.columns) for term in terms])
        values[name] = values[name] * is_kept[:, None]
    return replace(posterior, values=values)


def is_cell_group(spec: ModelSpec, group: GroupSpec, cell_frame: ModelFrame) -> bool:
    """Return whether the group's contribution depends only on the item and the node."""
    variable_keys = get_variable_keys(group.expand_terms(spec.frame.variables))
    return all(key in cell_frame.variables for key in variable_keys)


def _build_reference_records(
    spec: ModelSpec, variable_keys: list[str]
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return one record per observed combination of factor levels, and its relative frequency.

    A numeric covariate is set to its mean within the combination.
    """
    # Records without a response do not belong to the fitted population.
    records = spec.response_data.records.iloc[np.unique(spec.response_data.responses.record)]
    factor_columns: set[str] = set()
    numeric_columns: set[str] = set()
    for key in variable_keys:
        is_factor = isinstance(spec.frame.variables[key], Factor)
        columns = factor_columns if is_factor else numeric_columns
        columns.update(extract_column_names(key))
    numeric_columns -= factor_columns

    factor_codes = [pd.factorize(records[name])[0] for name in records if name in factor_columns]
    unique_indices, inverse_indices = find_unique_rows(factor_codes, len(records))
    record_counts = np.bincount(inverse_indices)
    means = {}
    for name in records:
        if name in numeric_columns:
            values = pd.to_numeric(records[name].astype(object)).to_numpy(float)
            means[name] = np.bincount(inverse_indices, values) / record_counts
    return records.iloc[unique_indices].assign(**means), record_counts / len(records)


def _build_reference_frame(
    spec: ModelSpec, records: pd.DataFrame, variable_keys: list[str], cell_count: int
) -> ModelFrame:
    """Return a row for each cell and record. The rows of one cell form an observation."""
    cell_indices, record_indices = np.divmod(np.arange(cell_count * len(records)), len(records))
    fitted_data = spec.response_data
    reference_data = ResponseData(fitted_data.instrument, records, fitted_data.responses)
    evaluator = reference_data.create_evaluator(record_indices, cell_indices, spec.constants)
    variables = evaluator.evaluate_fitted_variables(
        {key: spec.frame.variables[key] for key in variable_keys}
    )
    zeros = np.zeros(len(cell_indices))
    return ModelFrame(variables, outcome=zeros, trials=zeros, observation=cell_indices)
