"""Tabulate the observed and missing data for a report."""

import numpy as np
import pandas as pd

from stanirt.core.formatting import format_count, format_list
from stanirt.core.labels import to_label_array
from stanirt.data.response_data import ResponseData
from stanirt.formula.parser import strip_backticks
from stanirt.spec.model_spec import ModelSpec


def count_categories(response_data: ResponseData) -> pd.DataFrame:
    """Count responses by item and category, before reverse keying. The last column is missing."""
    instrument = response_data.instrument
    responses = response_data.responses
    category_codes = instrument.decode_categories(responses.item.codes, responses.category).codes
    counts = np.zeros((len(instrument.items), len(instrument.categories) + 1), dtype=int)
    np.add.at(counts, (responses.item.codes, category_codes), 1)
    occasion_count = len(responses.occasion.levels) if responses.occasion else 1
    counts[:, -1] = len(responses.person.levels) * occasion_count - counts.sum(axis=1)
    item_index = pd.Index(to_label_array(instrument.items), name="item")
    return pd.DataFrame(counts, item_index, [*map(str, instrument.categories), "(missing)"])


def count_node_decisions(spec: ModelSpec) -> pd.DataFrame:
    """Count the responses that reach each node, and any observed decisions of 0 and 1."""
    nodes = spec.response_data.instrument.nodes
    frame = spec.frame
    node_codes = frame.variables["node"].key
    index = pd.Index(to_label_array(nodes), name="node")
    is_reached = spec.family.find_informative_rows(frame)
    trial_counts = np.bincount(node_codes[is_reached], minlength=len(nodes))
    if spec.is_multi_path:
        return pd.DataFrame({"responses": trial_counts}, index)
    success_counts = np.bincount(node_codes, frame.outcome, len(nodes)).astype(int)
    columns = {"reached": trial_counts, "0": trial_counts - success_counts, "1": success_counts}
    return pd.DataFrame(columns, index)


def list_missing_data_notes(response_data: ResponseData) -> list[str]:
    """Describe the persons, items and categories without responses, and the missing-value codes."""
    notes = []
    persons = response_data.responses.person
    person_response_counts = np.bincount(persons.codes, minlength=len(persons.levels))
    nonrespondent_count = int((person_response_counts == 0).sum())
    if nonrespondent_count:
        notes.append(
            f"{format_count(nonrespondent_count, 'person')} gave no responses, so their traits "
            "follow the population distribution."
        )

    counts = count_categories(response_data).iloc[:, :-1]
    empty_items = counts.index[counts.sum(axis=1) == 0]
    if len(empty_items):
        notes.append(f"Items with no responses: {format_list(empty_items)}.")
    empty_categories = counts.columns[counts.sum() == 0]
    if len(empty_categories):
        notes.append(f"Categories with no responses: {format_list(empty_categories)}.")
    missing_codes = response_data.instrument.layout.missing
    if missing_codes:
        notes.append(f"Codes treated as missing responses: {format_list(missing_codes)}.")
    return notes


def summarise_response(spec: ModelSpec) -> pd.DataFrame:
    """Return descriptive statistics of a regression's response, and of its trials if it has any."""
    columns = {strip_backticks(spec.regression_data.response): spec.frame.outcome}
    if spec.family.has_trials:
        columns["(trials)"] = spec.frame.trials
    statistics = pd.DataFrame(columns).describe().T
    return statistics.astype({"count": int}).rename_axis("column")
