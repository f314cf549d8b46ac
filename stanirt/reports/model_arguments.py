"""Recover the call that defines a model from its specification."""

from collections.abc import Callable
from itertools import compress

import numpy as np
import pandas as pd

from stanirt.core.indexing import varies_within
from stanirt.core.labels import Label, to_label
from stanirt.data.item_options import ItemOptions
from stanirt.data.response_data import Instrument
from stanirt.data.tree import Tree
from stanirt.formula.parser import extract_column_names, is_name, strip_backticks
from stanirt.formula.terms import Term, get_variable_keys
from stanirt.formula.variables import Factor
from stanirt.reports import privacy
from stanirt.reports.prior_arguments import recover_prior_argument
from stanirt.reports.source import Call, Name
from stanirt.spec.model_spec import ModelSpec
from stanirt.spec.student_model import get_student_formula
from stanirt.spec.traits import get_trait_names

type Keywords = dict[str, object]

DATA = Name("data")


def build_model_call(spec: ModelSpec) -> Call:
    """Return the constructor's call on the fitted table ``data``, or on ``scores`` and ``trials``.

    If the priors cannot be recovered, the call refers to a variable ``priors``.
    """
    priors = recover_prior_argument(spec)
    keywords: Keywords = {
        "reference": _get_references(spec),
        "priors": Name("priors") if priors is None else privacy.drop_person_priors(priors, spec),
    }
    if spec.pooling:
        arguments = (Name("scores"), Name("trials"))
        if spec.has_student_predictors:
            keywords = {"data": DATA, "formula": get_student_formula(spec)} | keywords
        return Call("si.StudentAbility", arguments, {"pooling": spec.pooling} | keywords)
    if not spec.family.is_ordinal and not spec.is_tree:
        keywords["sigma_by"] = strip_backticks((spec.sigma_by or "").removeprefix("|"))
        return Call("si.Model", (spec.formula, DATA, spec.family.name), keywords)

    instrument = spec.response_data.instrument
    covariate_tables = _build_covariate_tables(spec)
    keywords = _get_layout(spec) | covariate_tables | _get_trait_options(spec) | keywords
    data: Call | Name = DATA
    if instrument.layout.item is not None and "item_data" in covariate_tables:
        # These columns may have been in the long table, and a name must have only one source.
        columns = _list_cell_covariates(spec)
        data = Call("data.drop", (), {"columns": columns, "errors": "ignore"})
    if spec.family.is_ordinal:
        keywords["discrimination"] = bool(spec.get_terms("discrimination"))
        keywords["styles"] = _get_styles(instrument.options)
        categories = _assign_to_items(instrument, lambda tree: list(tree.categories))
        return Call("si.Ordinal", (data, categories, spec.family.name), keywords)
    keywords["sharing"] = _build_sharing_call(spec)
    for name in ("content_loading", "acquiescence", "guessing"):
        keywords[name] = getattr(instrument.options, name) or None
    tree = _assign_to_items(instrument, _build_tree_call)
    return Call("si.IRTree", (data, tree, spec.formula), keywords)


def _assign_to_items(instrument: Instrument, describe_tree: Callable[[Tree], object]) -> object:
    """Return the description of the declared tree, or a dict of them if the items' trees differ."""
    trees = instrument.declared_trees or instrument.trees
    descriptions = list(map(describe_tree, trees))
    if len(set(trees)) == 1:
        return descriptions[0]
    item_trees = zip(instrument.items, instrument.item_tree_indices, strict=True)
    return {item: descriptions[index] for item, index in item_trees}


def _get_styles(options: ItemOptions) -> object:
    styles = {name: weights and list(weights) for name, weights in options.styles}
    return styles if any(styles.values()) else list(styles)


def _get_references(spec: ModelSpec) -> dict[str, Label]:
    references = {
        strip_backticks(key): variable.levels[variable.reference]
        for key, variable in spec.frame.variables.items()
        if isinstance(variable, Factor) and variable.reference
    }
    return privacy.drop_person_references(references, spec)


def _build_tree_call(tree: Tree) -> Call:
    categories = list(tree.categories)
    constructors: dict[str, Callable[[list[Label]], Tree]] = {"linear": Tree.linear}
    if len(categories) > 2:
        constructors["midpoint"] = Tree.midpoint
        if len(categories) % 2 == 0:
            constructors["nested"] = Tree.nested
    for name, construct_tree in constructors.items():
        if construct_tree(categories) == tree:
            return Call(f"si.Tree.{name}", (categories,))
    mapping = [[None if np.isnan(value) else int(value) for value in row] for row in tree.mapping]
    labels: Keywords = {
        "categories": list(tree.paths),
        "nodes": list(tree.nodes),
        "skips": list(tree.skips),
    }
    return Call("si.Tree", (mapping,), labels)


def _get_layout(spec: ModelSpec) -> Keywords:
    """Return the arguments that say how to read the table."""
    data = spec.response_data
    instrument = data.instrument
    layout = instrument.layout
    keywords: Keywords = {
        name: getattr(layout, name) for name in ("person", "item", "response", "occasion")
    }
    scales = instrument.item_scale
    scale_items = {
        scale: list(compress(instrument.items, scales.codes == code))
        for code, scale in enumerate(scales.levels)
    }
    is_in_scale_order = (np.diff(scales.codes) >= 0).all() and layout.item is None
    if not (_has_scales(instrument) and is_in_scale_order):
        keywords["items"] = list(instrument.items)
    if _has_scales(instrument):
        keywords["scales"] = scale_items
    persons = data.records["person"].cat.codes.to_numpy()
    return keywords | {
        "reverse": list(compress(instrument.items, instrument.reversed_items)),
        "missing": list(layout.missing),
        "varying": [
            name
            for name in instrument.covariates
            if layout.item is not None
            and varies_within(pd.factorize(data.records[name])[0], persons).any()
        ],
    }


def _has_scales(instrument: Instrument) -> bool:
    return instrument.item_scale.levels != ("all",)


def _is_built_in(spec: ModelSpec, name: str) -> bool:
    """Return whether a column of the cell table is defined by an option, and not by the user."""
    instrument = spec.response_data.instrument
    if name not in instrument.cells:
        return False
    if name in ("item", "node", str(instrument.layout.item)):
        return True
    if name in ("scale", "trait") and _has_scales(instrument):
        return True
    column = instrument.cells[name]
    if name == "stage" and instrument.options.has_derived_nodes:
        return True
    if name not in ("trait", "stage") or not isinstance(column.dtype, pd.CategoricalDtype):
        return False
    item_terms = [*spec.get_terms("discrimination"), *spec.get_terms("dif")]
    if name == "stage" and "node" in get_variable_keys(item_terms):
        return False
    return not _varies_within_cells(instrument, name, "node")


def _varies_within_cells(instrument: Instrument, name: str, factor: str) -> bool:
    codes = instrument.cells[factor].cat.codes.to_numpy()
    return bool(varies_within(pd.factorize(instrument.cells[name])[0], codes).any())


def _list_cell_covariates(spec: ModelSpec) -> list[str]:
    return [name for name in spec.response_data.instrument.cells if not _is_built_in(spec, name)]


def _build_covariate_tables(spec: ModelSpec) -> Keywords:
    """Return ``item_data`` and ``node_data``, with the columns that the model uses."""
    instrument = spec.response_data.instrument
    columns: dict[str, Keywords] = {}
    for name in _list_cell_covariates(spec):
        factor = "node" if _varies_within_cells(instrument, name, "item") else "item"
        column = instrument.cells.drop_duplicates(factor)[name]
        values: object = [_to_literal(value) for value in column]
        if isinstance(column.dtype, pd.CategoricalDtype):
            levels = [_to_literal(value) for value in column.cat.categories]
            values = Call("pd.Categorical", (values, levels))
        columns.setdefault(factor, {})[name] = values
    labels = {"item": instrument.items, "node": instrument.nodes}
    return {
        f"{factor}_data": Call("pd.DataFrame", (table,), {"index": list(labels[factor])})
        for factor, table in columns.items()
    }


def _to_literal(value: object) -> object:
    return value if type(value) in (bool, float) else to_label(value)


def _build_sharing_call(spec: ModelSpec) -> Call | None:
    instrument = spec.response_data.instrument
    options = instrument.options
    declared_trees = instrument.declared_trees or instrument.trees
    nodes = list(dict.fromkeys(node for tree in declared_trees for node in tree.nodes))
    origins = [instrument.node_origins.get(node, node) for node in instrument.nodes]
    # The first item has a cell for every node, which stands for the node's origin.
    cells = instrument.cells.iloc[[origins.index(node) * len(instrument.items) for node in nodes]]
    keywords: Keywords = {}
    if _is_built_in(spec, "trait"):
        traits = [str(trait) for trait in cells["trait"]]
        if _has_scales(instrument):
            scale = str(cells["scale"].iloc[0])
            is_content = [trait == scale or trait.startswith(f"{scale} ") for trait in traits]
            content_nodes = list(compress(nodes, is_content))
            keywords["content"] = content_nodes
            # A single content trait is named after each scale, so its own name is arbitrary.
            traits = [
                str(content_nodes[0]) if trait == scale else trait.removeprefix(f"{scale} ")
                for trait in traits
            ]
        has_trait_option = options.has_derived_nodes or options.has_cross_loadings
        is_required = not (_has_scales(instrument) or has_trait_option)
        keywords["traits"] = _group_nodes(nodes, traits, is_required=is_required)
    if _is_built_in(spec, "stage") and not options.has_derived_nodes:
        keywords["items"] = _group_nodes(nodes, list(map(str, cells["stage"])), is_required=True)
    return Call("si.Sharing", (), keywords) if any(keywords.values()) else None


def _group_nodes(
    nodes: list[Label], set_names: list[str], *, is_required: bool
) -> dict[str, list[Label]]:
    """Return the sets of nodes, without those of one namesake node unless one set is required."""
    sets: dict[str, list[Label]] = {}
    for name, node in zip(set_names, nodes, strict=True):
        sets.setdefault(name, []).append(node)
    shared_sets = {
        name: members for name, members in sets.items() if list(map(str, members)) != [name]
    }
    return shared_sets or (sets if is_required else {})


def _get_trait_options(spec: ModelSpec) -> Keywords:
    """Return ``discrimination``, ``regression`` and ``groups``."""
    group = spec.person_group
    if group is None:
        return {}
    trait_keys = get_variable_keys(group.terms)
    subpopulation_key = _find_subpopulation_key(spec, trait_keys)
    trait_names = get_trait_names(group)
    products: dict[str, dict[str, None]] = {name: {} for name in trait_names}
    for term in spec.get_terms("b"):
        keys = [key for key in (term.uncentred or term).variables if key not in trait_keys]
        if term.traits and keys != [subpopulation_key]:
            label_parts = term.label.split(":")
            keys.sort(key=lambda key: label_parts.index(key) if key in label_parts else 0)
            for trait in term.traits:
                products[trait_names[trait]][":".join(keys)] = None
    formulas = {name: " + ".join(terms) for name, terms in products.items()}
    regression: object = {name: formula for name, formula in formulas.items() if formula}
    if len(set(formulas.values())) == 1:
        regression = formulas[trait_names[0]]

    discrimination_nodes, _ = _find_nodes_and_items(spec, "discrimination")
    keywords: Keywords = {"discrimination": discrimination_nodes, "regression": regression}
    if subpopulation_key:
        dif_nodes, dif_items = _find_nodes_and_items(spec, "dif")
        instrument = spec.response_data.instrument
        has_node = instrument.has_cell.reshape(len(instrument.nodes), -1)
        can_have_dif = has_node[[node in dif_nodes for node in instrument.nodes]].any(axis=0)
        anchors = [
            item for item in compress(instrument.items, can_have_dif) if item not in dif_items
        ]
        options: Keywords = {
            "sds": bool(spec.get_terms("sd_ratio")) or None,
            "dif": dif_nodes,
            "anchors": anchors,
        }
        keywords["groups"] = Call("si.Groups", (strip_backticks(subpopulation_key),), options)
    return keywords


def _find_subpopulation_key(spec: ModelSpec, trait_keys: list[str]) -> str | None:
    """Return the key of the factor of ``groups=``, unless ``regression=`` can stand for it."""
    for term in (*spec.get_terms("sd_ratio"), *spec.get_terms("dif")):
        return term.factors[-1]
    records = spec.response_data.records
    for term in spec.get_terms("b"):
        for key in term.factors if term.traits else ():
            if key not in trait_keys and is_name(key):
                column = records[extract_column_names(key)[0]]
                # In a formula, a column of numbers would not be a factor.
                if column.dtype.kind not in "bO":
                    return key
    return None


def _find_nodes_and_items(spec: ModelSpec, parameter: str) -> tuple[list[Label], list[Label]]:
    """Return the nodes and the items at which a parameter of the items is estimated."""
    instrument = spec.response_data.instrument
    cell_frame = spec.build_cell_frame()
    is_estimated = np.zeros(len(cell_frame), bool)
    for term in spec.get_terms(parameter):
        cell_term: Term = (term.uncentred or term).select_variables(
            cell_frame.variables, spec.frame.variables
        )
        is_estimated |= (
            cell_term.build_matrix(cell_frame.variables, len(cell_frame)).sum(axis=1) > 0
        )
    cell_mask: np.ndarray = (is_estimated & instrument.has_cell).reshape(len(instrument.nodes), -1)
    nodes = list(compress(instrument.nodes, np.any(cell_mask, axis=1)))
    return nodes, list(compress(instrument.items, np.any(cell_mask, axis=0)))
