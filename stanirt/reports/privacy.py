"""Keep the identifiers of persons out of a report, which is written to be shared."""

import pandas as pd

from stanirt.core.labels import Label
from stanirt.data.response_data import ResponseData
from stanirt.formula.parser import extract_column_names
from stanirt.formula.terms import get_column_labels
from stanirt.posterior.identifiers import format_parameter_name
from stanirt.spec import formatting
from stanirt.spec.model_spec import ModelSpec
from stanirt.spec.person_groups import get_person_columns


def drop_person_coefficients(summary: pd.DataFrame, spec: ModelSpec) -> pd.DataFrame:
    """Return `summary` without the coefficients that are named after a person."""
    return summary[~summary.index.isin(_list_person_coefficients(spec))]


def anonymise_diagnostics(diagnostics: pd.DataFrame, spec: ModelSpec) -> pd.DataFrame:
    """Remove the subscript from a worst parameter that is a varying effect or a person's."""
    names = diagnostics["worst"]
    has_label = names.str.startswith("r_") | names.isin(_list_person_coefficients(spec))
    return diagnostics.assign(worst=names.mask(has_label, names.str.partition("[")[0]))


def format_anonymous_spec(spec: ModelSpec) -> str:
    """Return the printed model, without the lines that name a person."""
    markers = _list_person_coefficients(spec)
    markers += [f"reference level of {name}:" for name in _get_identifier_columns(spec)]
    lines = formatting.format_spec(spec).splitlines()
    return "\n".join(line for line in lines if not any(marker in line for marker in markers))


def has_person_coefficients(spec: ModelSpec) -> bool:
    """Return whether a population term has the person as a factor."""
    return bool(_list_person_coefficients(spec))


def drop_person_priors(priors: dict[str, str], spec: ModelSpec) -> dict[str, str]:
    """Return a ``priors`` argument without the keys that name a person."""
    names = set(_list_person_coefficients(spec))
    return {key: text for key, text in priors.items() if key not in names}


def drop_person_references(references: dict[str, Label], spec: ModelSpec) -> dict[str, Label]:
    """Return a ``reference`` argument without the levels that are persons."""
    return {key: level for key, level in references.items() if not _identifies_persons(spec, key)}


def _identifies_persons(spec: ModelSpec, key: str) -> bool:
    columns = _get_identifier_columns(spec)
    return key in columns or any(f"({column})" in key for column in columns)


def _get_identifier_columns(spec: ModelSpec) -> set[str]:
    if isinstance(spec.data, ResponseData):
        return get_person_columns(spec.data)
    return {"student"} if spec.pooling else set()


def _list_person_coefficients(spec: ModelSpec) -> list[str]:
    identifier_columns = _get_identifier_columns(spec)
    terms = [
        term
        for term in spec.get_terms("b")
        if any(identifier_columns.intersection(extract_column_names(key)) for key in term.factors)
    ]
    return [format_parameter_name("b", (label,)) for label in get_column_labels(terms)]
