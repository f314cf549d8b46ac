"""The item models that the options of ``stanirt fit`` select: their trees and their arguments."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from stanirt.api.item_models import IRTree, Ordinal
from stanirt.cli.arguments import MODEL_NAMES, parse_categories, parse_list
from stanirt.cli.selection import select_names
from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_list, format_value
from stanirt.core.labels import Label, LabelLike
from stanirt.core.validation import validate_choice
from stanirt.data.tree import Tree
from stanirt.families import ORDINAL_FAMILIES, OrdinalFamilyName
from stanirt.io.tables.reading import read_table

TREE_OPTIONS = ("formula", "content_loading", "acquiescence", "guessing")


def read_mapping(path: str, encoding: str, categories: list[Label] | None) -> Tree:
    """Read a tree with one row per path. Rows without labels take `categories` in order."""
    table = read_table(path, encoding=encoding, labels=categories or ())
    table = table.mask(table.isin(["-", "\N{EN DASH}"]))
    if table.index.dtype.kind == "i" and _starts_with_labels(table):
        table = table.iloc[:, 1:].set_axis(table.iloc[:, 0])
    elif table.index.dtype.kind == "i" and table.index.is_unique:
        table = table.set_axis(range(1, len(table) + 1))
    tree = Tree(table, list(table.index), list(table.columns))
    if categories is None:
        return tree
    labels = [str(label) for label in tree.categories]
    names = [str(category) for category in categories]
    if sorted(labels) == sorted(names):
        return _order_paths(tree, names)
    if labels != [str(number) for number in range(1, len(categories) + 1)]:
        raise StanirtError(
            f"{path} has the categories {format_list(labels)}, which differ from --categories."
        )
    paths = [categories[tree.categories.index(label)] for label in tree.paths]
    return _order_paths(Tree(tree.mapping, paths, tree.nodes), names)


def _order_paths(tree: Tree, names: list[str]) -> Tree:
    """Sort the rows of a multi-path tree, so that text categories first appear as in `names`."""
    if not tree.is_multi_path:
        return tree
    ranks = [names.index(str(label)) for label in tree.paths]
    return Tree(tree.to_frame().iloc[np.argsort(ranks, stable=True)])


def _starts_with_labels(table: pd.DataFrame) -> bool:
    """Return whether the first column holds categories, and not the outcomes of a node."""
    if table.shape[1] < 2:
        return False
    if not table.iloc[:, 0].isin([0, 1]).all():
        return True
    # The categories may be 0 and 1. The other columns are then a whole tree (Kraft's equality).
    depths = table.iloc[:, 1:].notna().sum(axis=1)
    return bool((0.5**depths).sum() == 1)


def read_models(options: Namespace) -> dict[str, Tree | None]:
    """Return the tree of each ``--mapping`` by model name, and None for each ``--tree``."""
    if not options.tree and not options.mapping:
        raise StanirtError(f"Specify a model with --tree ({', '.join(MODEL_NAMES)}) or --mapping.")
    if options.tree and not (options.categories or options.item_categories):
        raise StanirtError("--tree requires the categories in order, as in --categories 1,2,3,4,5.")
    models: dict[str, Tree | None] = {}
    for name in options.tree:
        validate_choice("--tree", name, MODEL_NAMES)
        models[name] = None
    for path in options.mapping:
        name = Path(path).stem
        if name in models or not name.strip("."):
            raise StanirtError(f"The model name {format_value(name)} is taken. Rename {path}.")
        models[name] = read_mapping(path, options.encoding, options.categories)
    _validate_model_options(options)
    return models


def _validate_model_options(options: Namespace) -> None:
    """Reject an option that applies to none of the models."""
    if not options.mapping and set(options.tree) <= set(ORDINAL_FAMILIES):
        for name in TREE_OPTIONS:
            if getattr(options, name):
                flag = f"--{name.replace('_', '-')}"
                raise StanirtError(f"{flag} requires a tree, not an ordinal model.")
        if isinstance(options.discrimination, list):
            raise StanirtError(
                "--discrimination NODES requires a tree. For an ordinal model, omit the nodes."
            )
    if options.style and "partial_credit" not in options.tree:
        raise StanirtError("--style requires --tree partial_credit.")
    if options.item_categories and options.mapping:
        raise StanirtError(
            "--item-categories cannot be combined with --mapping, whose file has the categories."
        )


def list_categories(options: Namespace, models: Mapping[str, Tree | None]) -> list[Label]:
    """Return every category that an option or a mapping declares."""
    category_lists = [options.categories or ()]
    category_lists += [parse_categories(text) for _, text in options.item_categories]
    category_lists += [tree.categories for tree in models.values() if tree]
    return [label for categories in category_lists for label in categories]


def assign_categories(options: Namespace, items: Sequence[str]) -> dict[LabelLike, list[Label]]:
    """Return each item's categories, from ``--item-categories`` or else from ``--categories``."""
    categories: dict[LabelLike, list[Label]] = {}
    for patterns, text in options.item_categories:
        for item in select_names(parse_list(patterns), items, "--item-categories"):
            if item in categories:
                raise StanirtError(f"--item-categories selects {format_value(item)} twice.")
            categories[item] = parse_categories(text)
    unassigned = [item for item in items if item not in categories]
    if unassigned and not options.categories:
        raise StanirtError(
            f"The item {format_list(unassigned)} has no categories. Add it to --item-categories, "
            "or pass the default ones as --categories."
        )
    return dict.fromkeys(unassigned, options.categories) | categories


def build_model(
    options: Namespace,
    name: str,
    tree: Tree | None,
    item_categories: Mapping[LabelLike, list[Label]] | None,
    arguments: Mapping[str, Any],
) -> IRTree:
    """Build one model of `read_models`. `arguments` are those that all the models share."""
    if tree is None and name in ORDINAL_FAMILIES:
        return Ordinal(
            categories=item_categories or options.categories,
            model=cast(OrdinalFamilyName, name),
            discrimination=True if options.discrimination is True else None,
            styles=_read_styles(options) if name == "partial_credit" else None,
            **arguments,
        )
    trees: Tree | dict[LabelLike, Tree]
    if item_categories:
        trees = {item: getattr(Tree, name)(labels) for item, labels in item_categories.items()}
    else:
        trees = tree or getattr(Tree, name)(options.categories)
    return IRTree(
        tree=trees,
        discrimination=options.discrimination or False,
        **{option: getattr(options, option) for option in TREE_OPTIONS},
        **arguments,
    )


def _read_styles(options: Namespace) -> dict[str, list[float] | None]:
    styles = dict(options.style)
    if len(styles) < len(options.style):
        raise StanirtError("Each --style option must have a different name.")
    return styles
