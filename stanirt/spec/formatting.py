"""The text that ``print(model)`` and the report show for a `ModelSpec`."""

from collections.abc import Iterator
from itertools import compress, groupby, islice
from operator import attrgetter, itemgetter

import numpy as np

from stanirt.core.formatting import format_count, format_list, format_value
from stanirt.core.labels import Label
from stanirt.data.response_data import ResponseData
from stanirt.formula.parser import strip_backticks
from stanirt.formula.terms import GroupSpec, get_column_labels
from stanirt.formula.variables import get_factor
from stanirt.priors.resolution import ITEM_PRIORS, SUBPOPULATION_PRIORS, find_centred_priors
from stanirt.spec.loadings import LoadingPattern, find_loading_pattern
from stanirt.spec.model_spec import ModelSpec
from stanirt.spec.parameters import ParameterSpec, list_parameters

MAX_TREES = 8
MAX_TRAITS = 20


def format_spec(spec: ModelSpec) -> str:
    """Return the model's title, followed by its data, tree, loadings, terms and priors."""
    lines = [f"{format_title(spec)}: {spec.formula.strip()}"]
    for heading, section in _build_sections(spec).items():
        lines += ["", heading, *(f"  {line}" for line in section)]
    return "\n".join(lines)


def format_title(spec: ModelSpec) -> str:
    if spec.pooling:
        return f"StudentAbility with {spec.pooling.replace('none', 'no')} pooling"
    if isinstance(spec.data, ResponseData):
        return spec.item_family.item_model_title
    return f"{spec.family.name.capitalize()} model"


def format_counts(spec: ModelSpec, node_rows: bool = True) -> str:
    """Return the size of the data. `node_rows` adds the number of a tree's expanded rows."""
    if not isinstance(spec.data, ResponseData):
        return format_count(len(spec.frame), "student" if spec.pooling else "row")
    responses = spec.data.responses
    person_count = len(responses.person.levels)
    item_count = len(responses.item.levels)
    response_count = len(responses.record)
    parts = [
        format_count(person_count, "person"),
        format_count(item_count, "item"),
        format_count(response_count, "response"),
    ]
    missing_count = person_count * item_count - response_count
    if missing_count > 0 and not responses.occasion:
        parts[-1] += f" ({missing_count:,} missing)"
    if node_rows and spec.is_tree and not spec.is_multi_path:
        parts.append(format_count(len(spec.frame), "node row"))
    return ", ".join(parts)


def format_effect_scale(spec: ModelSpec) -> str:
    note = ", and guessing is a probability" if spec.get_terms("guessing") else ""
    return f"Effects are on the {spec.family.link_scale} scale{note}."


def _build_sections(spec: ModelSpec) -> dict[str, list[str]]:
    sections = {"Data": [format_counts(spec)]}
    if isinstance(spec.data, ResponseData):
        instrument = spec.data.instrument
        if reversed_items := list(compress(instrument.items, instrument.reversed_items)):
            sections["Data"].append(f"reversed: {format_list(reversed_items)}")
        sections["Tree" if spec.is_tree else "Categories"] = _format_trees(spec)
        if pattern := find_loading_pattern(spec):
            sections["Loadings"] = _format_loadings(pattern)
    sections["Terms"] = _format_terms(spec)
    sections["Priors"] = _format_priors(spec)
    prior_only_names = [
        f"{name}[{labels[0]}]"
        for name, labels in spec.find_prior_only_effects()
        if not name.startswith("r_")
    ]
    if prior_only_names:
        sections["Informed by the prior alone"] = [format_list(prior_only_names, 4)]
    return sections


def _format_trees(spec: ModelSpec) -> list[str]:
    """Return each tree, or an ordinal model's categories, with its items if there are several."""
    instrument = spec.response_data.instrument
    lines = []
    for index, tree in enumerate(instrument.trees[:MAX_TREES]):
        items = format_list(compress(instrument.items, instrument.item_tree_indices == index))
        heading = [f"{items}:"] if len(instrument.trees) > 1 else []
        if spec.is_tree:
            lines += [*heading, *repr(tree).splitlines()[1:]]
        else:
            lines.append(" ".join([*heading, format_list(tree.categories, 20)]))
    if len(instrument.trees) > MAX_TREES:
        lines.append(f"and {len(instrument.trees) - MAX_TREES:,} more")
    return lines


def _format_loadings(pattern: LoadingPattern) -> list[str]:
    """Return a line for each trait, with its loading at each node."""
    item_count = len(pattern.spec.response_data.instrument.items)
    loadings = pattern.list_node_loadings(np.ones(item_count, dtype=bool))
    lines = []
    for trait, trait_loadings in groupby(loadings, attrgetter("trait")):
        nodes_by_value: dict[str, list[Label]] = {}
        for loading in trait_loadings:
            value = loading.format_product(loading.parameter)
            nodes_by_value.setdefault(value, []).append(loading.node)
        parts = [f"{value} at {format_list(nodes)}" for value, nodes in nodes_by_value.items()]
        lines.append(f"{trait}: {'; '.join(parts)}")
    if len(lines) > MAX_TRAITS:
        lines[MAX_TRAITS:] = [f"and {len(lines) - MAX_TRAITS:,} more"]
    return lines


def _format_terms(spec: ModelSpec) -> list[str]:
    lines = []
    for (parameter, label), terms in groupby(spec.population, attrgetter("parameter", "label")):
        column_count = sum(len(term.columns) for term in terms)
        lines.append(f"{parameter}: {label}, {format_count(column_count, 'column')}")
    if spec.offset:
        lines.append(strip_backticks(f"offset{spec.offset.removeprefix('I')}"))
    for group in spec.groups:
        levels = format_count(len(spec.get_levels(group)), "level")
        structure = _format_covariance_structure(group)
        lines.append(f"by {group.name} ({levels}): {format_list(group.columns)}{structure}")
    if not isinstance(spec.data, ResponseData) and spec.data.response_levels:
        lines.append(f"response levels coded 0 and 1: {format_list(spec.data.response_levels)}")
    if spec.sigma_by:
        lines.append(f"sigma by {strip_backticks(spec.sigma_by.removeprefix('|'))}")
    all_terms = [*spec.population, *(term for group in spec.groups for term in group.terms)]
    for key in dict.fromkeys(key for term in all_terms for key in term.contrasted):
        factor = get_factor(spec.frame.variables, key)
        reference = format_value(factor.levels[factor.reference])
        lines.append(f"reference level of {strip_backticks(key)}: {reference}")
    return lines


def _format_covariance_structure(group: GroupSpec) -> str:
    if len(group.columns) == 1:
        return ""
    if len(group.block_sizes) == 1:
        return ", correlated"
    return ", in blocks" if group.has_correlations else ", independent"


def _format_priors(spec: ModelSpec) -> list[str]:
    """Return a line for each sequence of parameters that share a prior."""
    statements = dict.fromkeys(
        statement
        for parameter in list_parameters(spec)
        for statement in _list_prior_statements(spec, parameter)
    )
    lines = []
    for text, matches in groupby(statements, itemgetter(1)):
        names = format_list((name for name, _ in matches), 4).replace('"', "")
        lines.append(f"{names} ~ {text}")
    return lines


def _list_prior_statements(spec: ModelSpec, parameter: ParameterSpec) -> Iterator[tuple[str, str]]:
    """Yield pairs of a name and its prior, with one name for entries that share a prior."""
    if parameter.name == "b":
        yield from _list_coefficient_priors(spec)
    elif parameter.kind == "sd" and parameter.group:
        yield from _list_sd_priors(spec, parameter, parameter.group)
    elif parameter.priors:
        name, _ = (SUBPOPULATION_PRIORS | ITEM_PRIORS).get(parameter.name, (parameter.name, None))
        note = ", on the mean over items" if parameter.parents else ""
        if parameter.name == "content_loading":
            (term,) = spec.get_terms(parameter.name)
            if set(term.traits) & set(spec.unit_traits):
                note = ", relative to the geometric mean of its trait's discriminations"
        yield name, f"{parameter.priors[0]}{note}"


def _list_coefficient_priors(spec: ModelSpec) -> Iterator[tuple[str, str]]:
    texts = iter(_format_coefficient_priors(spec))
    for term in spec.get_terms("b"):
        term_texts = list(islice(texts, term.free_count))
        if len(set(term_texts)) == 1:
            yield f"b[{term.label}]", term_texts[0]
        else:
            yield from zip((f"b[{column}]" for column in term.columns), term_texts, strict=True)


def _format_coefficient_priors(spec: ModelSpec) -> list[str]:
    """Return the prior of each column of ``b``, with the quantity that it applies to."""
    priors = spec.priors
    column_count = len(get_column_labels(spec.get_terms("b")))
    texts = [str(prior) for prior in priors.b[:column_count]]
    for level in priors.common_levels:
        for column in level.columns:
            texts[column] = f"common level {level.prior} + deviation {texts[column]}"
    for column in np.flatnonzero(find_centred_priors(priors, spec.coefficient_basis)):
        texts[column] += ", at the means of the covariates"
    return texts


def _list_sd_priors(
    spec: ModelSpec, parameter: ParameterSpec, group: GroupSpec
) -> Iterator[tuple[str, str]]:
    is_uniform = len(set(parameter.priors)) == 1 and parameter.is_reported.all()
    has_centred_ratios = any(term.uncentred for term in spec.get_terms("sd_ratio"))
    is_averaged = has_centred_ratios and group is spec.person_group
    if is_uniform and group.basis is None and not is_averaged:
        yield parameter.name, str(parameter.priors[0])
        return
    entries = zip(group.columns, parameter.priors, parameter.is_reported, strict=True)
    for column, prior, is_estimated in entries:
        note = "" if is_estimated else ", on the geometric mean of its discriminations"
        if group.basis is not None:
            note += ", with centred covariates"
        if is_averaged:
            note += ", averaged over the groups"
        yield f"{parameter.name}[{column}]", f"{prior}{note}"
