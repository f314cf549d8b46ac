"""Selection of parameters by variable, row name, term or pattern, for `Fit.summary`."""

import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

import numpy as np

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_list, format_value
from stanirt.core.labels import to_label, to_list
from stanirt.formula.parser import extract_column_names, strip_backticks
from stanirt.formula.terms import Term
from stanirt.posterior.identifiers import format_parameter_name
from stanirt.spec.model_spec import ModelSpec
from stanirt.spec.parameters import ParameterSpec, list_parameters

# For each selected variable, a mask of its selected entries.
type Selection = dict[str, np.ndarray]


def select_parameters(spec: ModelSpec, selectors: Iterable[str] | str | None) -> Selection:
    """Return the union of the selectors' matches, or by default all that are not per level."""
    parameters = list_parameters(spec)
    if selectors is None:
        return {entry.name: entry.is_reported for entry in parameters if not entry.is_per_level}
    selection: Selection = {}
    for value in to_list(selectors, "variables"):
        selector = str(to_label(value))
        matches = (
            {entry.name: entry.is_reported for entry in parameters if entry.name == selector}
            or _match_terms(spec, selector)
            or _match_row_names(parameters, selector)
            or _match_row_names(parameters, _build_level_pattern(selector))
        )
        if not matches:
            variable_names = format_list((entry.name for entry in parameters), 12)
            term_labels = format_list(dict.fromkeys(term.label for term in spec.population), 12)
            raise StanirtError(
                f"Unknown variable {format_value(value)} in variables. Pass a variable "
                f"({variable_names}), a term ({term_labels}), a level such as an item, a "
                'row\'s name, or a pattern in which * is any text, such as "b[*]".'
            )
        for name, mask in matches.items():
            selection[name] = selection.get(name, False) | mask
    return selection


def iterate_entry_labels(parameter: ParameterSpec) -> Iterator[tuple[object, ...]]:
    """Iterate over the coordinates of the reported entries, in row-major order."""
    if not parameter.coordinates:
        return iter([()])
    dimensions = zip(parameter.coordinates.values(), np.nonzero(parameter.is_reported), strict=True)
    return zip(*(labels[indices] for labels, indices in dimensions), strict=True)


def _match_terms(spec: ModelSpec, selector: str) -> Selection:
    """Select the coefficients of each population term that contains the term `selector`."""
    selection = {}
    for name in dict.fromkeys(term.parameter for term in spec.population):
        terms = spec.get_terms(name)
        is_match = [_contains_term(term, selector) for term in terms]
        if any(is_match):
            selection[name] = np.repeat(is_match, [len(term.columns) for term in terms])
    return selection


def _contains_term(term: Term, selector: str) -> bool:
    """Return whether each part of `selector` is a variable of `term`, or a column that one uses."""
    keys = (term.uncentred or term).variables
    names = {strip_backticks(key) for key in keys}
    names.update(name for key in keys for name in extract_column_names(key))
    parts = {part.strip() for part in strip_backticks(selector).split(":")}
    return selector == term.label or selector in names or parts <= names


def _build_level_pattern(selector: str) -> str:
    """Return the pattern of the names that contain a level, given as ``male`` or ``sex[male]``."""
    is_qualified = re.fullmatch(r"[^\[]+\[.*\]", selector)
    return f"*{selector}*" if is_qualified else f"*[{selector}]*"


def _match_row_names(parameters: list[ParameterSpec], selector: str) -> Selection:
    """Select the entries whose names match `selector`, in which only ``*`` is special.

    A per-level variable is searched only if `selector` starts with its name.
    """
    pattern = re.sub(r"[?\[]", r"[\g<0>]", selector)
    selection = {}
    for parameter in parameters:
        if parameter.is_per_level and not selector.startswith(parameter.name):
            continue
        is_match = [
            fnmatchcase(format_parameter_name(parameter.name, labels), pattern)
            for labels in iterate_entry_labels(parameter)
        ]
        if any(is_match):
            mask = np.zeros(parameter.shape, bool)
            mask[parameter.is_reported] = is_match
            selection[parameter.name] = mask
    return selection
