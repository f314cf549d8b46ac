"""The sets of coefficients that share a common level under the default prior."""

from collections.abc import Sequence

import numpy as np

from stanirt.core.indexing import find_unique_rows, varies_within
from stanirt.formula.terms import Term
from stanirt.formula.variables import VariableMap, get_factor


def list_effect_sets(
    terms: Sequence[Term], variables: VariableMap, nodes: np.ndarray | None
) -> list[np.ndarray]:
    """Partition the columns by term, and then by trait or by node.

    `nodes` is each row's node. Without it, the columns of a term form one set.
    """
    effect_sets = []
    offset = 0
    for term in terms:
        keys = [np.array(term.traits)] if term.traits else _list_node_codes(term, variables, nodes)
        first_columns, set_indices = find_unique_rows(keys, len(term.columns))
        for index in range(len(first_columns)):
            effect_sets.append(offset + np.flatnonzero(set_indices == index))
        offset += len(term.columns)
    return effect_sets


def _list_node_codes(
    term: Term, variables: VariableMap, nodes: np.ndarray | None
) -> list[np.ndarray]:
    """Return each column's level of every factor of `term` that is a function of the node."""
    if nodes is None or not term.factors:
        return []
    factors = [get_factor(variables, key) for key in term.factors]
    shape = [len(factor.levels) for factor in factors]
    coding = term.coding.tocsc()
    column_codes = np.unravel_index(coding.indices[coding.indptr[:-1]], shape, order="F")
    return [
        codes
        for codes, factor in zip(column_codes, factors, strict=True)
        if not varies_within(factor.codes, nodes).any()
    ]
