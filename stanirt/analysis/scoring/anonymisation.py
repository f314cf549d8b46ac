"""Removal of everything that identifies or describes one person, for a calibration."""

import hashlib
from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd

from stanirt.analysis.scoring.persons import require_person_group
from stanirt.core.errors import StanirtError
from stanirt.core.indexing import find_unique_rows, varies_within
from stanirt.core.labels import Label
from stanirt.data.conversion import convert_to_pandas
from stanirt.data.layout import Table
from stanirt.data.response_data import Instrument, ResponseData
from stanirt.formula.parser import extract_column_names
from stanirt.formula.variables import Factor, get_factor
from stanirt.posterior.posterior import Posterior
from stanirt.spec.model_spec import ModelSpec
from stanirt.spec.person_groups import get_person_columns

NO_ROWS = np.zeros(0, dtype=int)


def remove_person_data(posterior: Posterior) -> Posterior:
    """Return the posterior without data, or the labels and effects that belong to one person."""
    spec = posterior.spec
    data = spec.data
    if isinstance(data, ResponseData):
        require_person_group(spec)
        _validate_predictors(spec)
        responses = replace(data.responses.take(NO_ROWS), person=Factor((), NO_ROWS), occasion=None)
        data = ResponseData(_hash_column_names(data.instrument), pd.DataFrame(), responses)
    elif spec.pooling == "partial":
        data = replace(data, row_labels=NO_ROWS)
    else:
        raise StanirtError(
            "Scoring requires an IRTree, an Ordinal, or a StudentAbility with "
            'pooling="partial". For other models, use predict().'
        )

    frame = spec.frame.take(NO_ROWS)
    values = dict(posterior.values)
    for group in spec.groups:
        is_shared = _find_shared_levels(spec, group.variable_key)
        shared_levels = tuple(compress(spec.get_levels(group), is_shared))
        frame.variables[group.variable_key] = Factor(shared_levels, NO_ROWS)
        name = f"r_{group.name}"
        if name in values and not is_shared.all():
            values[name] = values[name][:, is_shared]
    return replace(posterior, spec=replace(spec, frame=frame, data=data), values=values)


def restore_column_names(instrument: Instrument, data: pd.DataFrame) -> Instrument:
    """Return `instrument` with the names of those unused columns that `data` has too."""
    layout = instrument.layout
    stored_names = set(layout.other_columns)
    names = [str(label) for label in Table(convert_to_pandas(data)).column_labels]
    unused_names = [name for name in names if _hash_name(name) in stored_names]
    other_columns = (*layout.other_columns, *unused_names)
    return replace(instrument, layout=replace(layout, other_columns=other_columns))


def _hash_column_names(instrument: Instrument) -> Instrument:
    """Replace each unused column's name by a digest, which still tells it from an unknown item."""
    layout = instrument.layout
    roles = (layout.person, layout.item, layout.response, layout.occasion)
    used_names = {str(name) for name in (*roles, *instrument.covariates)}
    other_columns = tuple(
        name if str(name) in used_names else _hash_name(name) for name in layout.other_columns
    )
    return replace(instrument, layout=replace(layout, other_columns=other_columns))


def _hash_name(name: Label) -> str:
    digest = hashlib.sha256(str(name).encode(errors="surrogatepass"))
    return f"sha256:{digest.hexdigest()[:8]}"


def _find_shared_levels(spec: ModelSpec, key: str) -> np.ndarray:
    """Return a mask of a factor's levels that describe items, or several persons who responded.

    An interaction disregards items and nodes, so ``school:item`` is shared if the school is.
    """
    factor = get_factor(spec.frame.variables, key)
    is_shared = np.zeros(len(factor.levels), dtype=bool)
    if not isinstance(spec.data, ResponseData):
        return np.bincount(factor.codes, minlength=len(factor.levels)) > 1  # A row is a student.
    names = [name for name in extract_column_names(key) if name not in spec.data.instrument.cells]
    if not names:
        return ~is_shared
    if get_person_columns(spec.data).intersection(names):
        return is_shared
    responses = spec.data.responses
    value_codes = [pd.factorize(spec.data.records[name])[0][responses.record] for name in names]
    _, combinations = find_unique_rows(value_codes, len(responses.record))
    has_several_persons = varies_within(responses.person.codes, combinations)
    is_shared[factor.codes] = has_several_persons[combinations[spec.frame.observation]]
    return is_shared


def _validate_predictors(spec: ModelSpec) -> None:
    """Reject a model that has a population coefficient for each person."""
    person_columns = get_person_columns(spec.response_data)
    for key, variable in spec.frame.variables.items():
        # Only the key of a grouping factor starts with "|".
        if key.startswith("|"):
            continue
        is_identifier = isinstance(variable, Factor) and not _find_shared_levels(spec, key).any()
        if is_identifier or person_columns.intersection(extract_column_names(key)):
            raise StanirtError(
                f"The formula uses {key} as a predictor, so it has a coefficient for each fitted "
                "person and cannot score new persons. Use it only as a grouping factor, as in "
                "(1 | person)."
            )
