"""Models of item responses: response trees, and the ordinal alternatives to them."""

from collections.abc import Iterable, Mapping, Sequence

import pandas as pd

from stanirt.api.argument_types import PriorChoice
from stanirt.api.base_model import BaseModel
from stanirt.core.errors import StanirtError
from stanirt.core.labels import LabelLike, to_list
from stanirt.core.validation import validate_choice
from stanirt.data.conversion import convert_to_pandas
from stanirt.data.item_options import Acquiescence, ItemOptions, Styles, StyleWeights, read_styles
from stanirt.data.keying import warn_unkeyed_items
from stanirt.data.layout import Layout
from stanirt.data.questionnaire import Sharing, build_response_data
from stanirt.data.tree import Tree
from stanirt.data.tree_mapping import read_categories
from stanirt.families import ORDINAL_FAMILIES, OrdinalFamilyName
from stanirt.families.base import ItemFamily
from stanirt.families.bernoulli import Bernoulli
from stanirt.priors.user_priors import UserPriors
from stanirt.spec.item_model import build_default_formula, build_item_spec, list_used_columns
from stanirt.spec.trait_options import Groups, NodeSelection, RegressionFormulas


class IRTree(BaseModel):
    """An item response tree, in which each response is a path of binary decisions.

    Parameters
    ----------
    data : pandas.DataFrame
        Wide data with a column per item, or long data with the columns `item` and `response`.
    tree : Tree or dict of Tree
        The response tree, which declares the categories, or one tree per item.
    formula : str, optional
        Terms in the syntax of lme4 and brms. They can use ``person``, ``item``, ``node`` and the
        columns of `data`, `item_data` and `node_data`. The default has an effect per item and
        node, and a correlated trait per node.
    items : list of labels, optional
        The item columns. The default is every column that has no other role, or the items of
        `scales`.
    person : label, optional
        The column of person identifiers. The default is the index.
    item : label, optional
        For long data, the column that names the item.
    response : label, optional
        For long data, the column that holds the response.
    occasion : label, optional
        The column that distinguishes a person's repeated responses to an item.
    missing : label or list of labels, optional
        The codes of a missing response, in addition to NaN and empty text.
    varying : list of labels, optional
        The columns of long data that may vary within a person although they are constant for
        most persons.
    reverse : list of labels, optional
        The reverse-keyed items, whose categories are reflected before fitting.
    scales : dict, optional
        The items of each scale, by its name. Each scale has its own trait. All scales
        share the response-style traits.
    sharing : Sharing, optional
        The nodes that share a trait or their item parameters.
    item_data : pandas.DataFrame, optional
        Item covariates, indexed by item.
    node_data : pandas.DataFrame, optional
        Node covariates, indexed by node.
    discrimination : bool or list of labels, default False
        The nodes at which each item has its own discrimination (2PL), or True for all nodes.
    content_loading : bool, default False
        Whether a scale's trait also drives its extremity nodes, towards the end of the scale on
        either side. Each side then has its own item effect. The loading is estimated for each
        scale, or for each item if the extremity nodes have discriminations.
    acquiescence : {"shift", "mixture"}, optional
        A trait for agreeing whatever the content, which requires items in `reverse`. It either
        adds to the logit of agreement at the direction node, or has a node of its own that leads
        to agreement. The last category must be the strongest agreement.
    guessing : bool, default False
        Whether each item with two categories has a probability of being guessed (3PL). The
        correct response is the one that the item's node codes as 1.
    regression : str or dict, optional
        The person covariates that predict every trait, such as ``"age + sex"``, or a dict of them
        by trait or node (latent regression).
    groups : Groups, optional
        The subpopulations to compare.
    reference : dict, optional
        The reference level of each named factor, such as ``{"item": "Q3"}``. The default is the
        first level.
    priors : dict or "brms", optional
        Priors in Stan's syntax by parameter, such as ``{"b": "normal(0, 3)"}``, or the name of a
        preset. ``print(model)`` shows the priors in use.

    References
    ----------
    De Boeck, P. and Partchev, I. (2012). IRTrees: tree-based item response models of the GLMM
    family. *Journal of Statistical Software*, 48, Code Snippet 1.

    Böckenholt, U. (2012). Modeling multiple response processes in judgment and choice.
    *Psychological Methods*, 17(4), 665-678.

    Plieninger, H. and Heck, D. W. (2018). A new model for acquiescence at the interface of
    psychometrics and cognitive psychology. *Multivariate Behavioral Research*, 53(5), 633-654.

    Examples
    --------
    >>> import stanirt as si
    >>> wide = si.datasets.verbal_aggression()
    >>> tree = si.Tree.linear(["no", "perhaps", "yes"])
    >>> model = si.IRTree(wide, tree, "0 + item:node + (1 | person)", items=wide.columns[2:])
    >>> model.fit(seed=1).item_effects().shape
    (48, 6)
    """

    _family: ItemFamily = Bernoulli()
    _styles: StyleWeights = ()

    def __init__(
        self,
        data: pd.DataFrame,
        tree: Tree | Mapping[LabelLike, Tree],
        formula: str | None = None,
        *,
        items: Iterable[LabelLike] | None = None,
        person: LabelLike | None = None,
        item: LabelLike | None = None,
        response: LabelLike | None = None,
        occasion: LabelLike | None = None,
        missing: LabelLike | Iterable[LabelLike] | None = None,
        varying: Iterable[LabelLike] | None = None,
        reverse: Iterable[LabelLike] | None = None,
        scales: Mapping[LabelLike, Sequence[LabelLike]] | None = None,
        sharing: Sharing | None = None,
        item_data: pd.DataFrame | None = None,
        node_data: pd.DataFrame | None = None,
        discrimination: NodeSelection = False,
        content_loading: bool = False,
        acquiescence: Acquiescence = None,
        guessing: bool = False,
        regression: RegressionFormulas | None = None,
        groups: Groups | None = None,
        reference: Mapping[str, LabelLike] | None = None,
        priors: PriorChoice = None,
    ) -> None:
        for name, value, expected_type in (
            ("sharing", sharing, Sharing),
            ("groups", groups, Groups),
        ):
            if not isinstance(value, expected_type | None):
                raise StanirtError(
                    f"{name} must be a stanirt.{expected_type.__name__}(...); got "
                    f"{type(value).__name__}."
                )
        data = convert_to_pandas(data)
        sharing = sharing or Sharing()
        options = ItemOptions(content_loading, acquiescence, guessing, self._styles)
        if sharing.items and options.has_derived_nodes:
            raise StanirtError(
                'content_loading= and acquiescence="mixture" decide which nodes share their item '
                "parameters, so they cannot be combined with Sharing(items=...)."
            )
        item_parameter_factor = "stage" if sharing.items or options.has_derived_nodes else "node"
        if formula is None:
            formula = build_default_formula(options, sharing, has_scales=scales is not None)
        columns = list_used_columns(formula, regression, groups)
        if items is None and item is None and isinstance(scales, Mapping):
            items = dict.fromkeys(
                label for scale in scales.values() for label in to_list(scale, "scales")
            )
        layout = Layout.from_arguments(
            data, items, person, item, response, occasion, missing, columns
        )
        response_data = build_response_data(
            data,
            layout,
            tree,
            columns,
            item_data=item_data,
            node_data=node_data,
            reverse=reverse,
            scales=scales,
            sharing=sharing,
            varying=varying,
            options=options,
        )
        if not (response_data.responses.category >= 0).any():
            raise StanirtError("The data contains no responses: every value is missing.")
        self.spec = build_item_spec(
            response_data,
            self._family,
            formula,
            item_parameter_factor=None if self._family.is_ordinal else item_parameter_factor,
            discrimination=discrimination,
            regression=regression,
            groups=groups,
            reference=reference,
            user_priors=UserPriors(priors),
        )
        warn_unkeyed_items(self.spec.response_data)


class Ordinal(IRTree):
    """A graded response or partial credit model, with one trait per scale.

    Parameters
    ----------
    data : pandas.DataFrame
        Wide data with a column per item, or long data with the columns `item` and `response`.
    categories : list of labels, or dict of them
        The response categories in ascending order, or those of each item.
    model : {"graded", "partial_credit"}, default "graded"
        The meaning of ``b[item, k] + discrimination * trait``: the logit of a response above step
        k, or the log odds of the two categories adjacent to step k.
    discrimination : bool, optional
        Whether each item has its own discrimination. The default is True for the graded model and
        False for the partial credit model.
    styles : list of str or dict, optional
        The response styles of a partial credit model, each a further correlated trait:
        ``"extreme"``, ``"midpoint"`` or ``"acquiescence"``. A dict gives each style a scoring
        weight for every category, as the response was given, or None for the standard weights.
        With `discrimination`, each item has a discrimination for each style too.
    items : list of labels, optional
        The item columns. The default is every column that has no other role, or the items of
        `scales`.
    person : label, optional
        The column of person identifiers. The default is the index.
    item : label, optional
        For long data, the column that names the item.
    response : label, optional
        For long data, the column that holds the response.
    occasion : label, optional
        The column that distinguishes a person's repeated responses to an item.
    missing : label or list of labels, optional
        The codes of a missing response, in addition to NaN and empty text.
    varying : list of labels, optional
        The columns of long data that may vary within a person although they are constant for
        most persons.
    reverse : list of labels, optional
        The reverse-keyed items, whose categories are reflected before fitting.
    scales : dict, optional
        The items of each scale, by its name. Each scale has its own trait.
    item_data : pandas.DataFrame, optional
        Item covariates, indexed by item.
    regression : str or dict, optional
        The person covariates that predict every trait, such as ``"age + sex"``, or a dict of them
        by trait or node (latent regression).
    groups : Groups, optional
        The subpopulations to compare.
    reference : dict, optional
        The reference level of each named factor, such as ``{"item": "Q3"}``. The default is the
        first level.
    priors : dict or "brms", optional
        Priors in Stan's syntax by parameter, such as ``{"b": "normal(0, 3)"}``, or the name of a
        preset. ``print(model)`` shows the priors in use.

    References
    ----------
    Samejima, F. (1969). Estimation of latent ability using a response pattern of graded scores.
    *Psychometrika Monograph Supplement*, 17.

    Masters, G. N. (1982). A Rasch model for partial credit scoring. *Psychometrika*, 47(2),
    149-174.

    Falk, C. F. and Cai, L. (2016). A flexible full-information approach to the modeling of
    response styles. *Psychological Methods*, 21(3), 328-347.

    Examples
    --------
    >>> import stanirt as si
    >>> wide = si.datasets.verbal_aggression().iloc[:, 2:8]
    >>> fit = si.Ordinal(wide, ["no", "perhaps", "yes"], "graded").fit(seed=1)
    >>> fit.discriminations().shape
    (6, 4)
    """

    def __init__(
        self,
        data: pd.DataFrame,
        categories: Iterable[LabelLike] | Mapping[LabelLike, Iterable[LabelLike]],
        model: OrdinalFamilyName = "graded",
        *,
        discrimination: bool | None = None,
        styles: Styles = None,
        items: Iterable[LabelLike] | None = None,
        person: LabelLike | None = None,
        item: LabelLike | None = None,
        response: LabelLike | None = None,
        occasion: LabelLike | None = None,
        missing: LabelLike | Iterable[LabelLike] | None = None,
        varying: Iterable[LabelLike] | None = None,
        reverse: Iterable[LabelLike] | None = None,
        scales: Mapping[LabelLike, Sequence[LabelLike]] | None = None,
        item_data: pd.DataFrame | None = None,
        regression: RegressionFormulas | None = None,
        groups: Groups | None = None,
        reference: Mapping[str, LabelLike] | None = None,
        priors: PriorChoice = None,
    ) -> None:
        validate_choice("model", model, ORDINAL_FAMILIES)
        validate_choice("discrimination", discrimination, (None, True, False))
        self._family = ORDINAL_FAMILIES[model]
        if discrimination is None:
            discrimination = self._family.has_discrimination_by_default
        self._styles = read_styles(styles)
        if self._styles and self._family.has_ordered_thresholds:
            raise StanirtError(
                'styles= requires model="partial_credit". A style would put the thresholds of the '
                "graded model out of order."
            )
        # The steps between categories are the nodes of a linear tree, and share one trait.
        trees: Tree | dict[LabelLike, Tree]
        if isinstance(categories, Mapping):
            trees = {label: _build_step_tree(values) for label, values in categories.items()}
            steps = max((tree.nodes for tree in trees.values()), key=len, default=())
        else:
            trees = _build_step_tree(categories)
            steps = trees.nodes
        person_terms = "0 + trait" if scales is not None or self._styles else "1"
        super().__init__(
            data,
            trees,
            f"0 + item:node + ({person_terms} | person)",
            items=items,
            person=person,
            item=item,
            response=response,
            occasion=occasion,
            missing=missing,
            varying=varying,
            reverse=reverse,
            scales=scales,
            sharing=Sharing(traits={"content": steps}),
            item_data=item_data,
            discrimination=discrimination,
            regression=regression,
            groups=groups,
            reference=reference,
            priors=priors,
        )


def _build_step_tree(categories: Iterable[LabelLike]) -> Tree:
    labels = read_categories(categories)
    return Tree.linear(labels, [f"step{number}" for number in range(1, len(labels))])
