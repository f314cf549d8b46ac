"""The options of an item model that act on its latent traits."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_value
from stanirt.core.labels import LabelLike, to_label
from stanirt.formula.parser import Products, parse_formula, quote_name

type NodeSelection = bool | Iterable[LabelLike]
"""True for every node, False for none, or the names of some."""

type RegressionFormulas = str | Mapping[LabelLike, str]
"""The predictors of every trait, or of each named trait or node."""


@dataclass(frozen=True)
class Groups:
    """A comparison of subpopulations, for the ``groups`` argument of an item model.

    The mean of each trait always differs between the subpopulations.

    Parameters
    ----------
    by : label
        The column that holds each person's subpopulation. Its first level is the reference,
        unless the model's ``reference`` argument names another.
    sds : bool, default False
        Whether each trait's SD differs too. It is estimated as a ratio to the reference's SD.
    dif : bool or list of labels, default False
        The nodes at which each item's effect differs (differential item functioning), or True
        for all nodes. Without `anchors`, the differences average zero over a trait's items,
        excluding outliers, so fewer than half of the items should have DIF.
    anchors : list of labels, optional
        The items that are assumed to have no DIF.

    Examples
    --------
    >>> import stanirt as si
    >>> wide = si.datasets.verbal_aggression()
    >>> tree = si.Tree.linear(["no", "perhaps", "yes"])
    >>> groups = si.Groups("Gender", dif=["node1"], anchors=["S1WantCurse", "S2WantCurse"])
    >>> model = si.IRTree(wide, tree, items=wide.columns[2:], groups=groups)
    """

    by: LabelLike
    sds: bool = False
    dif: bool | Sequence[LabelLike] = False
    anchors: Sequence[LabelLike] = ()


def get_subpopulation_key(groups: Groups) -> str:
    """Return the key of the ``groups.by`` factor among a model's variables."""
    return quote_name(str(to_label(groups.by)))


def parse_regression(regression: RegressionFormulas | None) -> dict[str | None, Products]:
    """Return the terms of each named trait or node. The key None stands for every trait."""
    if regression is None:
        return {}
    formulas = regression if isinstance(regression, Mapping) else {None: regression}
    products: dict[str | None, Products] = {}
    for key, text in formulas.items():
        formula = parse_formula(text)
        has_intercept = () in formula.population
        if formula.groups or formula.response or formula.offset or not has_intercept:
            raise StanirtError(
                'regression= takes population terms alone, such as "age + sex"; got '
                f"{format_value(text)}."
            )
        products[None if key is None else str(to_label(key))] = formula.population
    return products
