"""Detection of population terms that the design does not identify."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_list
from stanirt.core.indexing import varies_within
from stanirt.core.labels import Label
from stanirt.data.response_data import Instrument, ResponseData
from stanirt.data.tree import Tree
from stanirt.formula.expressions import ScalingConstants
from stanirt.formula.terms import (
    GroupSpec,
    Term,
    build_free_matrix,
    get_column_labels,
    get_variable_keys,
)
from stanirt.formula.variables import VariableMap
from stanirt.spec.item_frames import build_all_nodes_frame

MIN_RESIDUAL_VARIANCE = 1e-11  # of a normalised column, given the columns before it
MIN_WEIGHT = 1e-5  # of a column that an error message lists as part of a linear combination
MIN_UNEXPLAINED_SHARE = 1e-6  # of a person-level column, given the item-level columns


def find_collinear_columns(matrix: sparse.csr_array) -> list[int]:
    """Return the first linearly dependent set of columns, ignoring columns of zeros.

    The last index is the first column whose pivot vanishes in a Cholesky factorisation.
    """
    gram = (matrix.T @ matrix).tocsr()
    nonzero_columns = np.flatnonzero(gram.diagonal() > 0)
    if gram.nnz <= len(nonzero_columns):
        return []
    norms = np.sqrt(gram.diagonal()[nonzero_columns])
    normalised = gram[nonzero_columns][:, nonzero_columns].toarray() / np.outer(norms, norms)
    factor, failed_order = linalg.lapack.dpotrf(normalised, lower=True)
    pivots = factor.diagonal()[: failed_order - 1 if failed_order else None]
    rank = next(iter(np.flatnonzero(pivots**2 < MIN_RESIDUAL_VARIANCE)), len(pivots))
    if rank == len(nonzero_columns):
        return []
    weights = linalg.cho_solve((factor[:rank, :rank], True), normalised[:rank, rank])
    combined_columns = nonzero_columns[:rank][np.abs(weights) > MIN_WEIGHT]
    return [*combined_columns, int(nonzero_columns[rank])]


def validate_full_rank(matrix: sparse.csr_array, labels: Sequence[str]) -> None:
    """Raise a `StanirtError` that names the collinear columns of `matrix`, if there are any."""
    if columns := find_collinear_columns(matrix):
        *combined, dependent = (labels[index] for index in columns)
        raise StanirtError(
            f"The terms are collinear: {format_list([dependent])} is a linear combination of "
            f"{format_list(combined)}, so their effects are not identified. Remove a term, or "
            "make one a group term."
        )


def validate_distinct_nodes(
    instrument: Instrument,
    terms: Sequence[Term],
    groups: Sequence[GroupSpec],
    cell_variables: VariableMap,
) -> None:
    """Reject two nodes that a multi-path tree and the formula treat alike (label switching)."""
    group_terms = [term for group in groups for term in group.terms]
    keys = set(get_variable_keys([*terms, *group_terms])) & set(cell_variables) - {"item", "node"}
    if instrument.options.guessing or any(_depends_on_node(cell_variables, key) for key in keys):
        return
    trees = [tree for tree in instrument.trees if tree.is_multi_path]
    for first, second in combinations(
        trees[0].nodes if len(trees) == len(instrument.trees) else (), 2
    ):
        if all(_are_exchangeable(tree, first, second) for tree in trees):
            raise StanirtError(
                f"The nodes {format_list([first, second])} are not identified: exchanging their "
                "parameters changes no category's probability. For the 3PL model, use "
                "Tree.linear([0, 1]) with guessing=True. Otherwise give the nodes different "
                "terms, through a column of node_data."
            )


def _depends_on_node(cell_variables: VariableMap, key: str) -> bool:
    """Return whether a variable other than a name of each node distinguishes the nodes."""
    is_name = key in ("trait", "stage")
    return not is_name and bool(
        varies_within(cell_variables[key].key, cell_variables["item"].key).any()
    )


def _are_exchangeable(tree: Tree, first: Label, second: Label) -> bool:
    if not {first, second} <= set(tree.nodes):
        return False
    indices = [tree.nodes.index(first), tree.nodes.index(second)]
    probabilities = np.random.default_rng(0).random(len(tree.nodes))
    exchanged = probabilities.copy()
    exchanged[indices] = probabilities[indices[::-1]]
    return np.allclose(tree.probabilities(probabilities), tree.probabilities(exchanged))


def validate_person_effects(
    response_data: ResponseData,
    variables: VariableMap,
    constants: ScalingConstants,
    terms: Sequence[Term],
) -> None:
    """Reject differences between persons that are confounded with item effects or with DIF.

    That happens if the persons being compared have no item, or no anchor, in common. The check uses
    every node of the items that were answered, so it does not depend on the responses' values.
    """
    cell_keys = set(response_data.instrument.evaluate_cell_variables(variables, constants))
    additive_terms = [term for term in terms if term.role in ("base", "trait_mean")]
    person_terms = [
        term
        for term in additive_terms
        if "item" not in term.factors and not cell_keys.issuperset(term.variables)
    ]
    if not person_terms:
        return
    item_terms = [term for term in additive_terms if term not in person_terms]
    frame = build_all_nodes_frame(response_data, variables, constants)
    frame = frame.take(frame.trials > 0).merge_rows(get_variable_keys(additive_terms))
    person_matrix = build_free_matrix(person_terms, frame.variables, len(frame))
    item_matrix = build_free_matrix(item_terms, frame.variables, len(frame))

    # The Schur complement is the Gram matrix of the residuals from the item-level columns.
    item_gram = (item_matrix.T @ item_matrix).tocsc()
    ridge = sparse.diags_array(1e-10 * item_gram.diagonal() + 1e-300)
    cross_products = (item_matrix.T @ person_matrix).toarray()
    weights = splu((item_gram + ridge).tocsc()).solve(cross_products)
    gram = (person_matrix.T @ person_matrix).toarray()
    columns = np.flatnonzero(gram.diagonal() > 0)
    if not len(columns):
        return
    block = np.ix_(columns, columns)
    residual_gram = (gram - cross_products.T @ weights)[block]
    norms = np.sqrt(gram.diagonal()[columns])
    regularised_gram = gram[block] + np.diag(MIN_RESIDUAL_VARIANCE * norms**2)
    shares, directions = linalg.eigh(residual_gram, regularised_gram)
    if shares[0] < MIN_UNEXPLAINED_SHARE:
        column = columns[np.argmax(np.abs(directions[:, 0]) * norms)]
        raise StanirtError(
            f"The effect {format_list([get_column_labels(person_terms)[column]])} is not "
            "identified: the persons that it compares have no item in common, or under DIF no "
            "anchor, so it is confounded with the item effects. Add responses to common items, "
            "name anchors that every subpopulation answered, or remove the term."
        )
