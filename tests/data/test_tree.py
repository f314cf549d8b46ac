"""Construction, validation and expansion of response trees."""

import numpy as np
import pandas as pd
import pytest
from numpy import nan

import stanirt as si
from tests.assertions import expect_error
from tests.simulated import VERBAL_TREE, to_long

NESTED_MAPPING = [[0, 0, nan], [0, 1, nan], [1, nan, 0], [1, nan, 1]]


@pytest.mark.parametrize(
    ("tree", "expected_mapping"),
    [
        (si.Tree.linear([1, 2, 3, 4]), [[0, nan, nan], [1, 0, nan], [1, 1, 0], [1, 1, 1]]),
        (si.Tree.nested([1, 2, 3, 4]), NESTED_MAPPING),
        (si.Tree.from_splits(((1, 2), (3, 4))), NESTED_MAPPING),
        (si.Tree.midpoint(range(5)), [[0, 0, 1], [0, 0, 0], [1, nan, nan], [0, 1, 0], [0, 1, 1]]),
        (si.Tree.midpoint(range(4)), [[0, 1], [0, 0], [1, 0], [1, 1]]),
        (si.Tree.midpoint(range(3)), [[0, 0], [1, nan], [0, 1]]),
        (si.Tree.linear([0, 1]).with_skip(), [[1, nan], [0, 0], [0, 1]]),
    ],
)
def test_constructor_builds_expected_mapping(tree, expected_mapping):
    np.testing.assert_array_equal(tree.mapping, expected_mapping)


def test_midpoint_node_names_depend_on_category_count():
    assert si.Tree.midpoint(range(5)).nodes == ("midpoint", "direction", "extreme")
    assert si.Tree.midpoint(range(6)).nodes == ("direction", "extreme", "extreme2")


def test_midpoint_extreme_node_selects_end_categories():
    mapping = si.Tree.midpoint(range(7)).to_frame()
    assert list(mapping.index[mapping["extreme"] == 1]) == [0, 6]


def test_repr_contains_mapping():
    first_category_line = repr(VERBAL_TREE).splitlines()[2]
    assert first_category_line.split() == ["no", "0", "-"]


def test_dataframe_mapping_supplies_categories_and_nodes():
    assert si.Tree(VERBAL_TREE.to_frame()) == VERBAL_TREE


def test_default_categories_start_at_one():
    assert si.Tree([[0, None], [1, 0], [1, 1]]).categories == (1, 2, 3)


@pytest.mark.parametrize(
    ("mapping", "phrases"),
    [
        ([[0, nan], [1, 0], [1, 0]], ["2, 3", "same row", "node1"]),
        ([[0, nan], [1, 0]], ["sum to 1", "node2"]),
        ([[0, nan], [nan, 1], [1, 0]], ["1, 2", "sum to 1"]),
        ([[0, nan], [1, nan]], ["node2"]),
        ([[0, 2], [1, 0]], ["2 in row 1, column 2"]),
        ([[0], [1, 0]], ["equal length"]),
        ("abc", ["table"]),
    ],
)
def test_invalid_mapping_is_rejected(mapping, phrases):
    with expect_error(*phrases):
        si.Tree(mapping)


@pytest.mark.parametrize(
    ("constructor", "argument", "phrases"),
    [
        (si.Tree.linear, [1, "1", 2], ["repeat", "1"]),
        (si.Tree.nested, range(5), ["even number", "5 categories"]),
        (si.Tree.linear, 4, ["categories must be a list", "got 4"]),
        (si.Tree.from_splits, (1, 2, 3), ["pairs", "length 3"]),
    ],
)
def test_invalid_categories_are_rejected(constructor, argument, phrases):
    with expect_error(*phrases):
        constructor(argument)


def test_expand_matches_dendrify():
    wide = si.datasets.verbal_aggression().iloc[:, 2:]
    node_rows = VERBAL_TREE.expand(wide)
    assert len(node_rows) == 11_195
    assert list(node_rows) == ["value", "person", "item", "node"]

    second_node_rows = node_rows[node_rows["node"] == "node2"]
    outcomes = second_node_rows.set_index(["person", "item"])["value"]
    responses = wide.stack()
    expected_outcomes = (responses[responses != "no"] == "yes").astype(int)
    assert outcomes.to_dict() == expected_outcomes.to_dict()


def test_expand_gives_same_rows_for_long_and_wide_data():
    wide = pd.DataFrame({"a": ["no", None], "b": ["yes", "perhaps"]})
    node_rows = VERBAL_TREE.expand(to_long(wide), person="id", item="question", response="answer")
    pd.testing.assert_frame_equal(node_rows, VERBAL_TREE.expand(wide))


def test_from_splits_orders_rows_by_category():
    tree = si.Tree.from_splits((3, ((2, 1), (4, 5))))
    assert tree.categories == (1, 2, 3, 4, 5)
    expected = [[1, 0, 1, nan], [1, 0, 0, nan], [0, nan, nan, nan], [1, 1, nan, 0], [1, 1, nan, 1]]
    np.testing.assert_array_equal(tree.mapping, expected)


def test_from_splits_rejects_categories_that_differ_from_splits():
    with expect_error('omits "c"'):
        si.Tree.from_splits(("b", ("a", "c")), categories=["a", "b"])
    with expect_error('Unknown category "d"'):
        si.Tree.from_splits(("b", ("a", "c")), categories=["a", "b", "d"])
