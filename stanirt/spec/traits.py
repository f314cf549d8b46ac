"""Terms that act on the latent traits: discriminations, latent regression and DIF."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_list, format_value
from stanirt.core.labels import find_label_indices, to_list
from stanirt.data.derived_trees import GUESS_NODE
from stanirt.data.response_data import Instrument
from stanirt.formula.centring import CentredTerms, TermCentring
from stanirt.formula.coding import code_product, code_terms
from stanirt.formula.parser import Products
from stanirt.formula.terms import (
    GroupSpec,
    Role,
    Term,
    build_model_matrix,
    get_column_traits,
    get_variable_keys,
)
from stanirt.formula.variables import VariableMap, get_factor
from stanirt.spec.cross_loading import CrossLoading
from stanirt.spec.dif import DifStructure
from stanirt.spec.guessing import find_guess_cells
from stanirt.spec.sum_to_zero import build_sum_to_zero_basis
from stanirt.spec.trait_options import Groups, NodeSelection, get_subpopulation_key

MIN_DISCRIMINATIONS = 3  # per trait, as for the loadings of a single factor


def get_trait_names(group: GroupSpec) -> list[str]:
    """Return short names for a group's columns, such as ``E`` for ``trait[E]``."""
    names = []
    for term in group.terms:
        is_single_factor = len(term.variables) == len(term.factors) == 1
        for column in term.columns:
            is_level = is_single_factor and column.startswith(f"{term.label}[")
            names.append(column[len(term.label) + 1 : -1] if is_level else column)
    return names if len(set(names)) == len(names) else list(group.columns)


class TraitTermBuilder:
    """Builds the terms that depend on which trait each cell (an item at a node) measures.

    The traits are the columns of the person group. An item has one discrimination and DIF effect
    per level of `item_parameter_factor`, or one in total if that is None. With a content loading,
    each side has its own DIF effect, as it has its own item effect.
    """

    def __init__(
        self,
        person_group: GroupSpec | None,
        instrument: Instrument,
        cell_variables: VariableMap,
        item_parameter_factor: str | None,
        cross_loadings: Sequence[CrossLoading],
    ) -> None:
        if person_group is None or set(get_variable_keys(person_group.terms)) - set(cell_variables):
            raise StanirtError(
                "discrimination=, regression= and groups= act on the latent traits, so the formula "
                "needs a person term of item and node variables, such as (0 + node | person)."
            )
        self.person_group = person_group
        self.instrument = instrument
        self.cell_variables = cell_variables
        self.item_parameter_factor = item_parameter_factor
        self.cross_loadings = cross_loadings
        self.has_cell = instrument.has_cell & ~find_guess_cells(instrument)
        self.trait_names = get_trait_names(person_group)
        cell_count = len(instrument.cells)
        self.cell_nodes, self.cell_items = np.divmod(np.arange(cell_count), len(instrument.items))
        loadings = build_model_matrix(person_group.terms, cell_variables, cell_count).toarray()
        self.loadings = loadings * instrument.has_cell[:, None]

    def build_mean_terms(
        self, regression: dict[str | None, Products], groups: Groups | None, centring: TermCentring
    ) -> CentredTerms:
        """Return the latent regression, under which the average person's traits have mean 0."""
        if groups:
            products = (*regression.get(None, ((),)), (get_subpopulation_key(groups),))
            regression = regression | {None: products}
        # Dictionaries serve as ordered sets. The intercept sets the coding, and is then dropped.
        product_sets: list[dict[tuple[str, ...], None]] = [{(): None} for _ in self.trait_names]
        for key, products in regression.items():
            for trait in np.flatnonzero(self._select_traits(key)):
                product_sets[trait] |= dict.fromkeys(products)
        trait_products = [tuple(products) for products in product_sets]
        parts = []
        for products in dict.fromkeys(trait_products):
            is_selected = np.array([other == products for other in trait_products])
            predictors = centring.centre_predictors(code_terms(products, centring.variables))
            terms = self._cross_with_traits(is_selected, predictors.terms, "trait_mean", "b")
            parts.append(CentredTerms(terms, _repeat_basis(predictors.basis, terms)))
        return CentredTerms.concatenate(parts)

    def build_subpopulation_terms(
        self, groups: Groups, centring: TermCentring, *, centre_sd_ratios: bool
    ) -> list[Term]:
        """Return the terms of ``groups=`` for SD ratios and DIF.

        With `centre_sd_ratios`, a trait's sampled SD is the geometric mean over persons, so its
        prior does not single out the reference subpopulation.
        """
        terms = []
        if groups.sds:
            contrast = _code_contrast(groups, centring.variables)
            if centre_sd_ratios:
                contrast = centring.centre_coding(contrast)
            terms += self._build_sd_ratio_terms(contrast)
        if groups.dif is not False:
            terms.append(self._build_dif_term(groups, centring))
        elif len(groups.anchors):
            raise StanirtError("anchors identify DIF, so they require Groups(dif=True).")
        return terms

    def build_discrimination_term(self, nodes: NodeSelection) -> tuple[Term, tuple[int, ...]]:
        """Return the log discriminations at `nodes`, and the traits that they multiply.

        They sum to zero within each trait, so the trait's SD is sampled in place of their
        geometric mean. The posterior reports that SD as 1.
        """
        is_selected = self._select_cells(nodes, "discrimination")
        self._validate_simple_structure(is_selected, "discrimination=")
        traits = np.flatnonzero(self.loadings[is_selected].any(axis=0))
        term, first_cells = self._code_item_parameters(is_selected, self.item_parameter_factor)
        matrix = term.build_matrix(self.cell_variables, len(is_selected))
        cell_traits = self.loadings.argmax(axis=1)
        column_traits = cell_traits[first_cells]

        is_linked = self.loadings[:, traits].any(axis=1) | (matrix.sum(axis=1) > 0)
        is_omitted = is_linked & self.has_cell & ~is_selected
        if is_omitted.any():
            raise StanirtError(
                f"The node {self._format_first_node(is_omitted)} shares a trait or item "
                "parameters with a node in discrimination=. List it there too."
            )
        if (cell_traits[is_selected] != column_traits[matrix[is_selected].indices]).any():
            raise StanirtError("Nodes that share discriminations must also share a trait.")
        if any(loading.slope_role == "discrimination" for loading in self.cross_loadings):
            term, column_traits = self._code_style_discriminations()
            traits = np.unique(column_traits)
        for trait in traits:
            count = int((column_traits == trait).sum())
            if count < MIN_DISCRIMINATIONS:
                raise StanirtError(
                    f"The discriminations of the trait {format_value(self.trait_names[trait])} are "
                    f"not identified: it has {count}, and needs at least {MIN_DISCRIMINATIONS}."
                )
        basis = build_sum_to_zero_basis(column_traits)
        term = replace(term, role="discrimination", parameter="discrimination", basis=basis)
        return term, tuple(traits.tolist())

    def find_discriminating_cells(self, nodes: NodeSelection) -> np.ndarray:
        """Return a mask of the cells that ``discrimination=nodes`` selects."""
        return self._select_cells(nodes or [], "discrimination")

    def _code_style_discriminations(self) -> tuple[Term, np.ndarray]:
        """Return a column for each item and each trait that it measures, and each one's trait."""
        factors = ["item", "trait"]
        term = code_product(
            factors, dict.fromkeys(factors, False), "item:trait", self.cell_variables
        )
        is_measured = np.zeros((len(self.trait_names), len(self.instrument.items)), dtype=bool)
        is_measured[self.cell_variables["trait"].key, self.cell_items] = True
        for loading in self.cross_loadings:
            cells = np.flatnonzero(loading.weights)
            is_measured[loading.traits.codes[cells], self.cell_items[cells]] = True
        return term.select_columns(np.flatnonzero(is_measured)), np.nonzero(is_measured)[0]

    def _build_sd_ratio_terms(self, contrast: Term) -> list[Term]:
        self._validate_simple_structure(self.has_cell, "Groups(sds=True)")
        return self._cross_with_traits(
            self._select_traits(None), [contrast], "sd_ratio", "sd_ratio"
        )

    def _build_dif_term(self, groups: Groups, centring: TermCentring) -> Term:
        anchor_labels = to_list(groups.anchors, "anchors")
        anchors = find_label_indices(anchor_labels, self.instrument.items, "item", "anchors")
        has_dif = self._select_cells(groups.dif, "dif") & ~np.isin(self.cell_items, anchors)
        if not has_dif.any():
            raise StanirtError("No item can have DIF: all are anchors, or dif= names no node.")
        if anchors:
            self._validate_anchors(has_dif)
        factor = "node" if self.instrument.options.content_loading else self.item_parameter_factor
        item_term, _ = self._code_item_parameters(has_dif, factor)
        # With centred contrasts, as in the trait means, ``b`` belongs to the average person.
        contrast = centring.centre_coding(_code_contrast(groups, centring.variables))
        term = replace(item_term.build_interaction(contrast), parameter="dif")
        structure = DifStructure.from_term(
            term, self.loadings, self.cross_loadings, self.cell_variables, centring.variables
        )
        term = replace(term, basis=structure.build_basis())
        if not term.free_count:
            raise StanirtError("DIF is not identified: no trait has two items.")
        return term

    def _validate_anchors(self, has_dif: np.ndarray) -> None:
        for name, loadings in zip(self.trait_names, self.loadings.T, strict=True):
            if loadings.any() and not loadings[~has_dif].any():
                raise StanirtError(
                    f"DIF is not identified for the trait {format_value(name)}: none of its items "
                    "is in anchors, so a shift common to all items is confounded with the mean."
                )

    def _select_cells(self, nodes: NodeSelection, argument_name: str) -> np.ndarray:
        """Return a mask of the cells at `nodes`."""
        if nodes is True:
            return self.has_cell
        # A declared node stands for the nodes that are derived from it.
        origins = self.instrument.node_origins
        labels = tuple(dict.fromkeys([*self.instrument.nodes, *origins.values()]))
        indices = find_label_indices(to_list(nodes, argument_name), labels, "node", argument_name)
        selected = {labels[index] for index in indices}
        if self.instrument.options.guessing and GUESS_NODE in selected:
            raise StanirtError(
                f"{argument_name} names the node {format_value(GUESS_NODE)}, which has only a "
                "probability for each item, and no trait. Remove it."
            )
        is_selected = [bool({node, origins.get(node)} & selected) for node in self.instrument.nodes]
        return np.array(is_selected)[self.cell_nodes] & self.has_cell

    def _select_traits(self, key: str | None) -> np.ndarray:
        """Return a mask of the trait named `key`, of a node's traits, or for None of all."""
        if key is None or key in self.trait_names:
            return np.array([key in (None, name) for name in self.trait_names])
        nodes = [*self.instrument.nodes, *self.instrument.node_origins.values()]
        valid_labels = tuple(dict.fromkeys([*self.trait_names, *map(str, nodes)]))
        find_label_indices([key], valid_labels, "trait or node", "regression")
        return self.loadings[self._select_cells([key], "regression")].any(axis=0)

    def _cross_with_traits(
        self, is_selected: np.ndarray, predictors: Sequence[Term], role: Role, parameter: str
    ) -> list[Term]:
        """Return the interactions of the selected traits with `predictors`."""
        person_terms = self.person_group.terms
        boundaries = np.cumsum([len(term.columns) for term in person_terms])[:-1]
        term_traits = np.split(np.arange(len(is_selected)), boundaries)
        interactions = []
        for predictor in predictors:
            for term, traits in zip(person_terms, term_traits, strict=True):
                columns = np.flatnonzero(is_selected[traits])
                if not len(columns):
                    continue
                interaction = term.select_columns(columns).build_interaction(predictor)
                column_traits = tuple(traits[columns].tolist()) * len(predictor.columns)
                interactions.append(
                    replace(interaction, traits=column_traits, role=role, parameter=parameter)
                )
        return interactions

    def _code_item_parameters(
        self, is_selected: np.ndarray, factor: str | None
    ) -> tuple[Term, np.ndarray]:
        """Return a column per item parameter of the selected cells, and each one's first cell."""
        factors = ["item", factor] if factor else ["item"]
        is_reduced = dict.fromkeys(factors, False)
        term = code_product(factors, is_reduced, ":".join(factors), self.cell_variables)
        cell_columns = term.build_matrix(self.cell_variables, len(is_selected)).indices
        columns, first_indices = np.unique(cell_columns[is_selected], return_index=True)
        return term.select_columns(columns), np.flatnonzero(is_selected)[first_indices]

    def _validate_simple_structure(self, is_selected: np.ndarray, option_name: str) -> None:
        """Reject selected cells that do not load on exactly one trait, with a weight of 1."""
        is_simple = ((self.loadings != 0).sum(axis=1) == 1) & (self.loadings.sum(axis=1) == 1)
        is_invalid = is_selected & ~is_simple
        if is_invalid.any():
            raise StanirtError(
                f"{option_name} requires exactly one trait at each node, which the node "
                f"{self._format_first_node(is_invalid)} does not have. Write the person term as "
                "(0 + node | person) or (0 + trait | person)."
            )

    def _format_first_node(self, cell_mask: np.ndarray) -> str:
        return format_value(self.instrument.nodes[self.cell_nodes[cell_mask][0]])


def _repeat_basis(basis: sparse.csr_array, terms: Sequence[Term]) -> sparse.csr_array:
    """Apply the predictors' `basis` within each trait of their interactions `terms`."""
    traits = get_column_traits(terms)
    # Within a trait, the columns are in the order of the predictors.
    positions = np.argsort(np.argsort(traits, kind="stable"))
    by_trait = sparse.kron(sparse.eye_array(len(set(traits))), basis, format="csr")
    return by_trait[positions][:, positions]


def _code_contrast(groups: Groups, variables: VariableMap) -> Term:
    """Return a column for each subpopulation except the reference."""
    key = get_subpopulation_key(groups)
    levels = get_factor(variables, key).levels
    if len(levels) < 2:
        raise StanirtError(
            f"groups= needs two levels of {format_value(groups.by)}, but the data has only "
            f"{format_list(levels)}."
        )
    return code_product([key], {key: True}, str(groups.by), variables)
