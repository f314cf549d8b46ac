"""Resolve the variable names of an item model to input columns, and validate the covariates."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_count, format_list, format_value
from stanirt.core.indexing import varies_within
from stanirt.core.labels import Label, find_label_indices, to_unique_labels
from stanirt.data.conversion import convert_to_pandas
from stanirt.data.layout import Table
from stanirt.data.response_data import Instrument, ResponseData
from stanirt.data.responses import validate_no_missing_codes
from stanirt.formula.variables import Factor


def add_covariates(
    instrument: Instrument,
    variable_names: Iterable[str],
    data: pd.DataFrame,
    item_codes: np.ndarray | None,
    item_data: pd.DataFrame | None,
    node_data: pd.DataFrame | None,
) -> Instrument:
    """Return `instrument` with the covariates among `variable_names` added.

    A covariate that depends only on the item or the node becomes a column of ``cells``. Any other
    is listed in ``covariates``, to be read from each response table. `item_codes` is the item
    index of each record of long `data`, and None for wide `data`.
    """
    layout = instrument.layout
    tables = {}
    if item_data is not None:
        tables["item"] = _align_table(item_data, instrument.items, "item")
    if node_data is not None:
        tables["node"] = _align_table(node_data, instrument.nodes, "node")
    tables["data"] = Table(data)
    namespace = _Namespace(instrument, tables)

    cells = instrument.cells.copy()
    record_covariates = []
    for name in variable_names:
        table_key = namespace.find_table_key(name)
        if table_key is None:
            continue
        table = tables[table_key]
        column = table[name]
        description = f"Column {format_value(name)} of {table.name}"
        # This also rejects missing values, in an error that names the source table.
        factor = Factor.from_series(column, description)
        if name == str(layout.item):
            cells[name] = cells["item"]
            continue
        validate_no_missing_codes(column, description, layout.missing)
        if table_key != "data":
            cells[name] = column.array[cells[table_key].cat.codes.to_numpy()]
        elif item_codes is not None and not varies_within(factor.codes, item_codes).any():
            _, first_records = np.unique(item_codes, return_index=True)
            cells[name] = column.array[first_records[cells["item"].cat.codes]]
        else:
            record_covariates.append(name)
    return replace(instrument, cells=cells, covariates=tuple(record_covariates))


def _align_table(data: pd.DataFrame, labels: Sequence[Label], label_kind: str) -> Table:
    """Return the records of ``item_data`` or ``node_data`` in the order of `labels`."""
    argument_name = f"{label_kind}_data"
    table = Table(convert_to_pandas(data), argument_name)
    data = table.data
    # A polars table has no index, so its labels are in a column.
    if isinstance(data.index, pd.RangeIndex) and label_kind in table:
        data = data.set_index(table[label_kind].name)
    index_labels = to_unique_labels(data.index, f"labels in the index of {argument_name}")
    index_names = set(map(str, index_labels))
    if absent_labels := [label for label in labels if str(label) not in index_names]:
        raise StanirtError(
            f"The index of {argument_name} does not contain the {label_kind} "
            f"{format_list(absent_labels)}. It must have a row for every {label_kind}. A table "
            f'without an index needs the labels in a column named "{label_kind}".'
        )
    indices = find_label_indices(labels, index_labels, label_kind, argument_name)
    return Table(data.iloc[indices], argument_name)


class _Namespace:
    """The variables available to a formula: the built-in factors and the columns of the tables."""

    def __init__(self, instrument: Instrument, tables: Mapping[str, Table]) -> None:
        layout = instrument.layout
        self._tables = tables
        self._person_column = str(layout.person)
        # Each built-in factor, with the data column that it is read from, if there is one.
        self._builtin_sources: dict[str, Label | None] = dict.fromkeys(instrument.cells)
        self._builtin_sources["item"] = layout.item
        self._builtin_sources["person"] = layout.person
        response_columns = layout.items if layout.item is None else [layout.response]
        self._response_columns = set(map(str, response_columns))

    def find_table_key(self, name: str) -> str | None:
        """Return the key of the table that defines `name`, or None for a built-in factor.

        The person column is an alias of the built-in factor ``person``. An ambiguous or undefined
        name is an error.
        """
        table_keys = [key for key, table in self._tables.items() if name in table]
        if name in self._response_columns or name == self._builtin_sources.get(name):
            table_keys = [key for key in table_keys if key != "data"]

        is_builtin = name in self._builtin_sources
        source_names = [self._tables[key].name for key in table_keys]
        if is_builtin:
            source_names.append("the model's built-in variables")
        if len(source_names) > 1:
            raise StanirtError(
                f"The variable {format_value(name)} is ambiguous: it is in both {source_names[0]} "
                f"and {source_names[1]}. Rename the column in {source_names[0]}."
            )
        if is_builtin or name == self._person_column:
            return None
        if not table_keys:
            raise StanirtError(
                f"The model has no variable {format_value(name)}. The available variables are "
                f"{format_list(self._list_variable_names(), 12)}."
            )
        return table_keys[0]

    def _list_variable_names(self) -> list[Label | None]:
        names: list[Label | None] = list(self._builtin_sources)
        for key in ("data", "item", "node"):
            if key in self._tables:
                names += self._tables[key].column_labels
        return [name for name in dict.fromkeys(names) if str(name) not in self._response_columns]


def validate_person_covariate(response_data: ResponseData, name: str) -> None:
    """Reject a covariate of long data that is constant within most persons but not within all.

    Such a column is probably a person covariate with a data entry error. If there are occasions,
    it may differ between them.
    """
    responses = response_data.responses
    person_occasion_index = responses.person.codes.astype(np.int64)
    if responses.occasion is not None:
        person_occasion_index *= len(responses.occasion.levels)
        person_occasion_index += responses.occasion.codes
    covariate = Factor.from_series(response_data.records[name], name).take(responses.record)

    is_varying = varies_within(covariate.codes, person_occasion_index)
    has_multiple_responses = np.bincount(person_occasion_index) > 1
    varying_count = int(is_varying.sum())
    if not 0 < varying_count < has_multiple_responses.sum() / 2:
        return
    # One value for all the other persons suggests a rare response-level event instead.
    is_constant = has_multiple_responses & ~is_varying
    if np.ptp(covariate.codes[is_constant[person_occasion_index]]) == 0:
        return

    example_mask = person_occasion_index == np.argmax(is_varying)
    person = responses.person.take(example_mask).labels.tolist()[0]
    values = dict.fromkeys(covariate.take(example_mask).labels.tolist())
    raise StanirtError(
        f"Person {format_value(person)} has the values {format_list(values)} in column "
        f"{format_value(name)}, which is constant within all but "
        f"{format_count(varying_count, 'person')}. Correct the data, pass occasion= for repeated "
        f"measures, or pass varying=[{format_value(name)}] for a response-level covariate."
    )
