"""Tables in the layout of a model's data, with its covariates but without responses."""

import numpy as np
import pandas as pd

from stanirt.analysis.prediction.new_data import list_item_covariates
from stanirt.core.indexing import find_unique_rows, varies_within
from stanirt.core.labels import to_label, to_label_array
from stanirt.core.rng import create_rng
from stanirt.core.validation import validate_integer
from stanirt.data.layout import Table
from stanirt.data.response_data import ResponseData
from stanirt.formula.parser import extract_column_names
from stanirt.formula.variables import Factor
from stanirt.spec.model_spec import ModelSpec

MAX_PERSON_COUNT = 10**7


def select_design_columns(spec: ModelSpec, data: pd.DataFrame) -> pd.DataFrame:
    """Return the columns of a regression's table that it uses, except for the response."""
    keys = [*spec.frame.variables, spec.regression_data.trials or ""]
    names = {name for key in keys for name in extract_column_names(key)}
    return data.loc[:, [str(to_label(label)) in names for label in data.columns]].copy()


def build_design_table(
    response_data: ResponseData, person_count: int | None, seed: int
) -> pd.DataFrame:
    """Return the records of an item model's persons, or of `person_count` resampled persons.

    A resampled person keeps all occasions and covariates. In a long table they have every item,
    unless a covariate varies between the items and so is known only for those they responded to.
    """
    instrument = response_data.instrument
    layout = instrument.layout
    table = _build_record_table(response_data)
    if person_count is not None:
        person_count = validate_integer("design", person_count, 1, MAX_PERSON_COUNT)
        if layout.item is not None:
            table = _add_absent_items(table, response_data)
        table = _resample_persons(table, person_count, seed)

    table = table.astype({"person": object}).reset_index(drop=True)
    role_labels = {
        str(label): label for label in (layout.item, layout.occasion) if label is not None
    }
    table = table.rename(columns=role_labels)
    if layout.person is None:
        return table.set_index("person")
    return table.rename(columns={"person": layout.person})


def add_item_covariates(spec: ModelSpec, data: pd.DataFrame) -> pd.DataFrame:
    """Return a long table with the model's values of any item covariates that it lacks."""
    instrument = spec.response_data.instrument
    table = Table(data)
    names = [name for name in list_item_covariates(spec) if name not in table]
    if not names:
        return data
    item = table.read_factor(instrument.layout.item)
    item = item.recode_levels(Factor(instrument.items, np.empty(0)), "item")
    # An item's index is also the index of its cell at the first node.
    return data.assign(**{name: instrument.cells[name].array[item.codes] for name in names})


def _build_record_table(response_data: ResponseData) -> pd.DataFrame:
    """Return the records with their item and occasion, which only their responses store."""
    layout = response_data.instrument.layout
    responses = response_data.responses
    table = response_data.records
    factors = {}
    if layout.item is not None:
        factors[str(layout.item)] = responses.item
    if responses.occasion is not None and str(layout.occasion) not in table:
        factors[str(layout.occasion)] = responses.occasion
    if not factors:
        return table
    record_indices, first_responses = np.unique(responses.record, return_index=True)
    columns = {name: factor.take(first_responses).labels for name, factor in factors.items()}
    return table.iloc[record_indices].assign(**columns)


def _add_absent_items(table: pd.DataFrame, response_data: ResponseData) -> pd.DataFrame:
    """Return a record for every item at each person's occasions, if its covariates are known."""
    instrument = response_data.instrument
    layout = instrument.layout
    key_names = ["person"] if layout.occasion is None else ["person", str(layout.occasion)]
    keys = [pd.factorize(table[name])[0] for name in key_names]
    first_records, person_occasion_indices = find_unique_rows(keys, len(table))
    for name in instrument.covariates:
        if varies_within(pd.factorize(table[name])[0], person_occasion_indices).any():
            return table
    item_column = str(layout.item)
    items = pd.DataFrame({item_column: to_label_array(instrument.items)})
    return table.iloc[first_records].drop(columns=item_column).merge(items, how="cross")


def _resample_persons(table: pd.DataFrame, person_count: int, seed: int) -> pd.DataFrame:
    """Return the records of a bootstrap sample of persons, who are numbered from 1."""
    person_codes = table["person"].cat.codes.to_numpy()
    record_order = np.argsort(person_codes, kind="stable")
    _, record_counts = np.unique(person_codes, return_counts=True)
    offsets = np.cumsum(record_counts) - record_counts

    sample = create_rng(seed, "persons").choice(len(record_counts), person_count)
    persons = np.repeat(np.arange(person_count), record_counts[sample])
    indices_within_person = np.arange(len(persons)) - np.searchsorted(persons, persons)
    record_indices = record_order[offsets[sample[persons]] + indices_within_person]
    return table.iloc[record_indices].assign(person=persons + 1)
