"""The models for which mirt's output is stored, and its estimates in stanirt's parameters."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import stanirt as si
from stanirt.spec.parameters import list_parameters

SCIENCE_CATEGORIES = [1, 2, 3, 4]
JACKSON_CATEGORIES = [1, 2, 3, 4, 5]
JACKSON_ITEMS = [f"E{number}" for number in range(1, 11)]
JACKSON_PERSON_COUNT = 2_000
# mirt's column of the slopes of each trait. A model with one trait has only a1.
SLOPE_COLUMNS = {"midpoint": "a1", "direction": "a2", "extreme": "a3"}
STYLE_SLOPE_COLUMNS = {"content": "a1", "extreme": "a2"}


@dataclass(frozen=True)
class MirtReference:
    """The stored output ``mirt_<data_set>/<name>_*.csv``, and the same model in stanirt."""

    data_set: str
    name: str
    build_model: Callable[[pd.DataFrame], si.IRTree]

    def read_table(self, name):
        path = Path(__file__).parent / f"mirt_{self.data_set}" / f"{name}.csv"
        return pd.read_csv(path, index_col=0)

    def read_likelihood(self):
        """Return ``log_likelihood`` and ``parameter_count``."""
        return self.read_table("likelihoods").loc[self.name]

    def read_items(self):
        """Return the item parameters, with an intercept for each step of an ordinal model."""
        items = self.read_table(f"{self.name}_items")
        if self.name.startswith(("gpcm", "styles")):
            # mirt's d is the cumulative sum of the steps' intercepts.
            columns = items.filter(regex=r"^d\d").columns
            items[columns] = np.diff(items[columns], prepend=0)
        return items

    def read_estimates(self, model):
        """Return mirt's estimates, by the names of the parameters of `model`."""
        items = self.read_items()
        labels = {
            parameter.name: next(iter(parameter.coordinates.values()), None)
            for parameter in list_parameters(model.spec)
        }
        # Both the steps and mirt's pseudo-items vary more slowly than the items, as in b.
        estimates = {"b": items.filter(regex=r"^d\d?$").to_numpy().T.ravel()}
        if "guessing" in labels:
            estimates["guessing"] = items["g"].to_numpy()
        if "cor_person" not in labels:
            return estimates | {"discrimination": items["a1"].to_numpy()}

        estimates["cor_person"] = self.read_table(f"{self.name}_correlations").to_numpy()
        slopes = _select_slopes(items)
        if "discrimination" in labels:
            pairs = (re.findall(r"\[(.*?)]", label) for label in labels["discrimination"])
            estimates["discrimination"] = np.array([slopes.loc[*pair] for pair in pairs])
            if "content_loading" in labels:
                estimates["content_loading"] = slopes["content_loading"].to_numpy()
            return estimates
        # An equal slope is the trait's SD, and the loading is relative to that of the direction.
        common_slopes = slopes.iloc[0]
        if "content_loading" in labels:
            loading = common_slopes.pop("content_loading") / common_slopes["direction"]
            estimates["content_loading"] = np.array([loading])
        return estimates | {"sd_person": common_slopes.to_numpy()}


def _select_slopes(items):
    """Return the slopes of a Jackson model with several traits, as items by traits."""
    if "a3" not in items:
        return pd.DataFrame({trait: items[column] for trait, column in STYLE_SLOPE_COLUMNS.items()})
    # A pseudo-item is named "<item>.<node>".
    by_node = items.set_axis(items.index.str.split(".", expand=True)).swaplevel()
    has_sides = "extreme_high" in by_node.index
    by_node = by_node.rename({"extreme_high": "extreme"})
    slopes = {node: by_node[column].xs(node) for node, column in SLOPE_COLUMNS.items()}
    if has_sides:
        slopes["content_loading"] = by_node[SLOPE_COLUMNS["direction"]].xs("extreme")
    return pd.DataFrame(slopes)


def _build_sequential_model(table):
    tree = si.Tree.linear(SCIENCE_CATEGORIES)
    sharing = si.Sharing(items={"all": tree.nodes})
    formula = "0 + item:node + (1 | person)"
    return si.IRTree(table, tree, formula, sharing=sharing, discrimination=True)


def _build_jackson_model(model_class, *arguments, **options):
    return lambda table: model_class(
        table[JACKSON_ITEMS].head(JACKSON_PERSON_COUNT), *arguments, **options
    )


_science_ordinal = partial(si.Ordinal, categories=SCIENCE_CATEGORIES, discrimination=True)
_sat12_tree = partial(si.IRTree, tree=si.Tree.linear([0, 1]), discrimination=True)
_jackson_tree = partial(_build_jackson_model, si.IRTree, si.Tree.midpoint(JACKSON_CATEGORIES))
_jackson_ordinal = partial(_build_jackson_model, si.Ordinal, JACKSON_CATEGORIES)
_jackson_styles = partial(_jackson_ordinal, "partial_credit", styles=["extreme"])
MODEL_BUILDERS = {
    "science": {
        "graded": _science_ordinal,
        "gpcm": partial(_science_ordinal, model="partial_credit"),
        "sequential": _build_sequential_model,
    },
    "sat12": {"2pl": _sat12_tree, "3pl": partial(_sat12_tree, guessing=True)},
    "jackson": {
        "graded_free": _jackson_ordinal("graded"),
        "tree_free": _jackson_tree(discrimination=True),
        "content_equal": _jackson_tree(content_loading=True),
        "content_free": _jackson_tree(content_loading=True, discrimination=True),
        "styles_equal": _jackson_styles(),
        "styles_free": _jackson_styles(discrimination=True),
    },
}
MIRT_REFERENCES = {
    f"{data_set}-{name}": MirtReference(data_set, name, build_model)
    for data_set, builders in MODEL_BUILDERS.items()
    for name, build_model in builders.items()
}
