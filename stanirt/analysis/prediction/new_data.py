"""Reading of a new table for an item model's predictions, and matching of its persons."""

from dataclasses import replace

import numpy as np
import pandas as pd

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_value
from stanirt.core.indexing import find_unique_rows, varies_within
from stanirt.data.layout import Table
from stanirt.data.response_data import ResponseData
from stanirt.formula.parser import extract_column_names
from stanirt.formula.variables import Factor, Numeric
from stanirt.spec.model_spec import ModelSpec


def list_item_covariates(spec: ModelSpec) -> list[str]:
    """Return the columns of the model's long table that it uses as item covariates."""
    instrument = spec.response_data.instrument
    layout = instrument.layout
    used_names = {name for key in spec.frame.variables for name in extract_column_names(key)}
    used_names -= {"item", "node", str(layout.item)}
    used_names &= set(map(str, layout.other_columns))
    return [name for name in instrument.cells if name in used_names]


def read_prediction_data(spec: ModelSpec, data: pd.DataFrame) -> ResponseData:
    """Read a new table. Its item covariates, if it has any, replace the fitted values."""
    instrument = spec.response_data.instrument
    table = Table(data)
    names = [name for name in list_item_covariates(spec) if name in table]
    cells = instrument.cells.drop(columns=names)
    instrument = replace(instrument, cells=cells, covariates=(*instrument.covariates, *names))
    return instrument.read_new_responses(data)


def validate_default_index(spec: ModelSpec, new_data: ResponseData) -> None:
    """Reject a row that a default index labels as a fitted person, but that has other data.

    Any unnamed integer index counts as a default one, because selecting rows preserves labels.
    """
    fitted_data = spec.response_data
    index = new_data.records.index
    is_default_index = index.name is None and index.dtype.kind in "iu"
    has_person_effects = any("person" in group.factors for group in spec.groups)
    uses_index = fitted_data.instrument.layout.person is None
    if not (uses_index and is_default_index and has_person_effects):
        return

    fitted_person = fitted_data.responses.person
    person = new_data.responses.person.recode_levels(fitted_person, "person", extend=True)
    is_fitted = person.codes < len(fitted_person.levels)
    responses = replace(new_data.responses, person=person).take(is_fitted)
    if mismatch := _find_mismatch(fitted_data, replace(new_data, responses=responses)):
        is_different, reason = mismatch
        label = person.levels[responses.person.codes[np.argmax(is_different)]]
        raise StanirtError(
            f"The index of data labels a row as the fitted person {format_value(label)}, but "
            f"{reason}. To predict for new persons, give them new labels, such as "
            'data.rename(index="new{}".format). To predict for the fitted persons with these '
            'labels, name the index: data.rename_axis("person").'
        )


def _find_mismatch(
    fitted_data: ResponseData, new_data: ResponseData
) -> tuple[np.ndarray, str] | None:
    """Return a mask of the new responses that are not the fitted person's, and the reason."""
    responses = new_data.responses
    if not len(responses.record):
        return None
    person_covariates = _list_person_covariates(fitted_data)
    fitted_records = fitted_data.find_first_records()[responses.person.codes]
    for name in person_covariates:
        values = new_data.records[name]
        fitted_values = fitted_data.records[name]
        is_different = _compare_values(values, responses.record, fitted_values, fitted_records)
        if is_different.any():
            return is_different, f"its value of {format_value(name)} is not that person's"

    is_given = responses.category >= 0
    if is_given.any():
        fitted_categories = _find_fitted_categories(fitted_data, new_data)
        is_different = is_given & (fitted_categories >= 0)
        is_different &= responses.category != fitted_categories
        return (is_different, "its responses are not that person's") if is_different.any() else None
    if person_covariates or new_data.records.index.equals(fitted_data.records.index):
        return None
    return ~is_given, "it has no response or covariate that identifies that person"


def _list_person_covariates(response_data: ResponseData) -> list[str]:
    """Return the covariates that are constant within each person."""
    records = response_data.records
    person_codes = records["person"].cat.codes.to_numpy(np.int64)
    return [
        name
        for name in response_data.instrument.covariates
        if not varies_within(pd.factorize(records[name])[0], person_codes).any()
    ]


def _compare_values(
    values: pd.Series, indices: np.ndarray, fitted_values: pd.Series, fitted_indices: np.ndarray
) -> np.ndarray:
    """Return a mask of the pairs of indices at which the two columns differ."""
    description = f"Column {format_value(values.name)}"
    if fitted_values.dtype.kind == "f":
        # The tolerance allows for the rounding of a text file.
        numbers = Numeric.from_series(values, description).values[indices]
        return ~np.isclose(numbers, fitted_values.to_numpy(float)[fitted_indices], 1e-12, 0)
    fitted_factor = Factor.from_series(fitted_values, description)
    factor = Factor.from_series(values, description)
    factor = factor.recode_levels(fitted_factor, "level", extend=True)
    return factor.codes[indices] != fitted_factor.codes[fitted_indices]


def _find_fitted_categories(fitted_data: ResponseData, new_data: ResponseData) -> np.ndarray:
    """Return the fitted category at each new response's person, item and occasion, or -1."""
    fitted = fitted_data.responses
    new = new_data.responses
    factor_pairs = [(fitted.person, new.person), (fitted.item, new.item)]
    if fitted.occasion is not None and new.occasion is not None:
        occasion = new.occasion.recode_levels(fitted.occasion, "occasion", extend=True)
        factor_pairs.append((fitted.occasion, occasion))
    keys = [np.concatenate([first.codes, second.codes]) for first, second in factor_pairs]
    fitted_count = len(fitted.record)
    unique_indices, key_indices = find_unique_rows(keys, len(keys[0]))
    category_by_key = np.full(len(unique_indices), -1)
    category_by_key[key_indices[:fitted_count]] = fitted.category
    return category_by_key[key_indices[fitted_count:]]
