"""The detection of collinear terms and improper posteriors."""

import pandas as pd

import stanirt as si
from tests.assertions import expect_error
from tests.simulated import simulate_rasch

TREE = si.Tree.linear([1, 2, 3])


def simulate_table_with_unobserved_node():
    """Simulate responses in which no person reaches the second node of item Q1."""
    return simulate_rasch(TREE, 30, 3).assign(Q1=1)


def test_unobserved_node_is_not_collinear():
    table = simulate_table_with_unobserved_node()
    assert "prior alone" in repr(si.IRTree(table, TREE))
    assert "item:node, 2 columns" in repr(si.IRTree(table, TREE, "item * node"))


def test_item_covariate_is_collinear_with_item_effects():
    table = simulate_table_with_unobserved_node()
    item_data = pd.DataFrame({"kind": ["a", "b", "b"]}, index=table.columns)
    with expect_error("collinear", "kind[b]"):
        si.IRTree(table, TREE, "item + kind", item_data=item_data)


def test_flat_prior_is_rejected_under_separation():
    table = simulate_rasch(TREE, 30, 3).assign(Q2=3)
    with expect_error("improper", "item[Q2]"):
        si.IRTree(table, TREE, "0 + node + item", priors="brms")
