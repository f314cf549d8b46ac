"""The options of an item model that refer to items and nodes."""

import numpy as np
import pandas as pd
import pytest

import stanirt as si
from tests.assertions import expect_error
from tests.data.tables import ITEMS, TREE, WIDE_TABLE, replace_responses
from tests.simulated import simulate_rasch


def test_reverse_keyed_item_warns_unless_listed_in_reverse():
    table = simulate_rasch(TREE, 300, 6, cor=0.8)
    reversed_table = table.assign(Q3=5 - table["Q3"])
    with pytest.warns(si.StanirtWarning, match='"Q3" correlates negatively'):
        unkeyed_model = si.IRTree(reversed_table, TREE)
    keyed_model = si.IRTree(reversed_table, TREE, reverse=["Q3"])
    expected = si.IRTree(table, TREE).stan_data
    assert keyed_model.stan_data == expected
    assert unkeyed_model.stan_data != expected


def test_reverse_preserves_skip_category():
    tree = TREE.with_skip()
    table = replace_responses([0, 1], "Q1", "skipped")
    reversed_responses = [value if value == "skipped" else 5 - value for value in table["Q1"]]
    model = si.IRTree(table.assign(Q1=reversed_responses), tree, reverse="Q1")
    assert model.stan_data == si.IRTree(table, tree).stan_data
    with expect_error('"skipped"', "skip category"):
        si.IRTree(table, tree, reverse=["skipped"])


@pytest.mark.parametrize(
    ("options", "phrases"),
    [
        ({"scales": {"A": ["Q1", "Q2"], "B": ["Q3"]}, "items": ITEMS}, ['"Q4"', "no scale"]),
        ({"scales": {"A": ["Q1", "Q2"], "B": ["Q2", "Q3"]}}, ['"Q2"', '"A"', '"B"']),
        ({"reverse": ["Q9"]}, ['"Q9"', "reverse"]),
        ({"items": ["Q1", "Q9"]}, ['"Q9"']),
        ({"discrimination": ["top"]}, ['"top"', '"node1"']),
        ({"discrimination": True, "items": ["Q1", "Q2"]}, ["not identified", '"node1"']),
        ({"discrimination": ["node1"], "formula": "item + (1 | person)"}, ['"node2"', "shares"]),
        ({"discrimination": True, "formula": "item + (node | person)"}, ["one trait", '"node2"']),
        ({"regression": {"top": "Q1"}}, ['"top"']),
        ({"sharing": si.Sharing(traits={"t": ["node1", "nod2"]})}, ['"nod2"']),
        ({"reference": {"item": "Q9"}}, ['"Q9"']),
        ({"item": "Q1"}, ["response="]),
    ],
)
def test_invalid_option_is_rejected(options, phrases):
    with expect_error(*phrases):
        si.IRTree(WIDE_TABLE, TREE, **options)


def test_dif_requires_anchor_for_each_trait():
    table = WIDE_TABLE.assign(group=["a", "b"] * 15)
    scales = {"A": ["Q1", "Q2"], "B": ["Q3", "Q4"]}
    groups = si.Groups("group", dif=True, anchors=["Q1"])
    with expect_error("not identified", '"B"'):
        si.Ordinal(table, [1, 2, 3, 4], "partial_credit", scales=scales, groups=groups)


def test_items_may_have_different_trees():
    table = WIDE_TABLE.assign(Q4=np.where(WIDE_TABLE["Q4"] > 2, "yes", "no"))
    trees = {"Q1": TREE, "Q2": TREE, "Q3": TREE, "Q4": si.Tree.linear(["no", "yes"])}
    assert "item:node, 10 columns" in repr(si.IRTree(table, trees))
    with expect_error("tree has no entry", '"Q4"'):
        si.IRTree(table, {"Q1": TREE}, items=["Q1", "Q4"])


@pytest.mark.parametrize(
    ("tree", "scale"),
    [
        (si.Tree.from_splits((3, ((2, 1), (4, 5)))), [1, 2, 3, 4, 5]),
        (si.Tree.from_splits((0.5, (1, 0))).with_skip(9), [0, 0.5, 1]),
        (si.Tree.from_splits(("b", ("a", "c")), categories=list("abc")), list("abc")),
        (si.Tree.from_splits(("no", "yes")), ["no", "yes"]),
        (si.Tree.linear([2, 3, 1]), [2, 3, 1]),
        (si.Tree.midpoint([2, 3, 1]).with_skip(), [2, 3, 1]),
    ],
)
def test_reverse_reflects_scale_order(tree, scale):
    table = pd.DataFrame({"Q1": scale * 2})
    model = si.IRTree(table, tree, "1", reverse=["Q1"])
    expected = tree.expand(pd.DataFrame({"Q1": scale[::-1] * 2}))["value"]
    np.testing.assert_array_equal(model.spec.frame.outcome, expected)


@pytest.mark.parametrize(
    "tree",
    [
        si.Tree.from_splits(("b", ("a", "c"))),
        si.Tree.from_splits(("b", ("a", "c"))).with_skip(),
        si.Tree.from_splits((9, (1, (2, 3)))),
        si.Tree([[0, None], [1, 0], [1, 1]], categories=[2, 1, 3]),
    ],
)
def test_reverse_is_rejected_if_category_order_is_unknown(tree):
    with expect_error('"Q1"', "order", "categories=["):
        si.IRTree(pd.DataFrame({"Q1": tree.categories}), tree, "1", reverse=["Q1"])


def test_scales_split_content_node_that_precedes_skip_node():
    mapping = [[0, 0], [1, 0], [None, 1]]
    tree = si.Tree(mapping, [0, 1, "skipped"], ["correct", "skip"], skips=["skipped"])
    table = simulate_rasch(tree, 30, 4)
    model = si.IRTree(table, tree, scales={"A": ITEMS[:2], "B": ITEMS[2:]})
    traits = model.spec.response_data.instrument.cells["trait"]
    assert traits.tolist() == ["A", "A", "B", "B", *["skip"] * 4]
