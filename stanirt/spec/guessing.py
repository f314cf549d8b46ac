"""The node that ``guessing=True`` adds: it has a partially pooled effect, and nothing else."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from stanirt.core.errors import StanirtError
from stanirt.data.derived_trees import GUESS_NODE
from stanirt.data.response_data import Instrument
from stanirt.formula.centring import CentredTerms
from stanirt.formula.coding import code_product
from stanirt.formula.model_frame import ModelFrame
from stanirt.formula.terms import GroupSpec, Term, get_variable_keys
from stanirt.formula.variables import VariableMap
from stanirt.spec.sum_to_zero import build_sum_to_zero_basis

MIN_ITEM_COUNT = 3


def find_guess_cells(instrument: Instrument) -> np.ndarray:
    """Return a mask of the cells at the node that ``guessing=True`` adds."""
    is_guess_node = [instrument.options.guessing and n == GUESS_NODE for n in instrument.nodes]
    return np.repeat(is_guess_node, len(instrument.items)) & instrument.has_cell


def validate_guessing(instrument: Instrument) -> None:
    """Require enough items with a guessing probability to pool them."""
    count = int(find_guess_cells(instrument).sum())
    if count < MIN_ITEM_COUNT:
        raise StanirtError(
            f"guessing=True is not identified: it requires at least {MIN_ITEM_COUNT} items with "
            f"two categories, wrong and right, and the model has {count}."
        )


def build_guessing_term(instrument: Instrument, cell_variables: VariableMap) -> Term:
    """Return the logits of the guessing probabilities: their mean, then the deviations from it."""
    cells = np.flatnonzero(find_guess_cells(instrument))
    factors = ["item", "node"]
    term = code_product(factors, dict.fromkeys(factors, False), "item", cell_variables)
    items = code_product(["item"], {"item": False}, "item", cell_variables)
    deviations = build_sum_to_zero_basis(np.zeros(len(cells)))
    return replace(
        term.select_columns(cells),
        columns=items.select_columns(cell_variables["item"].key[cells]).columns,
        parameter="guessing",
        basis=sparse.hstack([np.ones((len(cells), 1)), deviations], format="csr"),
    )


class GuessNodeFilter:
    """Removes the terms of a formula from the guess node. `frame` has every node's rows."""

    def __init__(self, instrument: Instrument, frame: ModelFrame) -> None:
        self._frame = frame
        self._is_kept_node = np.array([node != GUESS_NODE for node in instrument.nodes])

    def filter_terms(self, centred: CentredTerms) -> CentredTerms:
        terms, is_kept = self._filter_columns(centred.terms)
        return CentredTerms(terms, centred.basis[is_kept][:, is_kept])

    def filter_group(self, group: GroupSpec) -> GroupSpec:
        terms, is_kept = self._filter_columns(list(group.terms))
        blocks = np.repeat(range(len(group.block_sizes)), group.block_sizes)
        block_sizes = tuple(filter(None, np.bincount(blocks[is_kept]).tolist()))
        basis = None if group.basis is None else group.basis[np.ix_(is_kept, is_kept)]
        return replace(group, terms=tuple(terms), block_sizes=block_sizes, basis=basis)

    def _filter_columns(self, terms: list[Term]) -> tuple[list[Term], np.ndarray]:
        """Return the remaining terms, and a mask of the columns of `terms` that they have."""
        remaining_terms = []
        masks = [np.zeros(0, dtype=bool)]
        for term in terms:
            frame = self._frame.merge_rows(["node", *get_variable_keys([term])])
            is_guess_row = ~self._is_kept_node[frame.variables["node"].key]
            matrix = abs(term.build_matrix(frame.variables, len(frame)))
            is_at_guess = is_guess_row @ matrix > 0
            is_kept = (~is_guess_row @ matrix > 0) | ~is_at_guess
            masks.append(is_kept)
            if is_kept.any():
                kept_term = term.select_columns(np.flatnonzero(is_kept))
                is_masked = is_at_guess[is_kept].any()
                remaining_terms.append(self._mask_term(kept_term) if is_masked else kept_term)
        return remaining_terms, np.concatenate(masks)

    def _mask_term(self, term: Term) -> Term:
        """Multiply the columns by an indicator of the other nodes."""
        indicator = self._is_kept_node[:, None].astype(float)
        return replace(
            term,
            factors=(*term.factors, "node"),
            coding=sparse.kron(indicator, term.coding, format="csr"),
            uncentred=term.uncentred and self._mask_term(term.uncentred),
        )
