"""The public `Tree` with several paths to a category."""

import numpy as np
import pandas as pd
import pytest

import stanirt as si
from tests.assertions import expect_error

MAPPING = [[1, None], [0, 1], [0, 0]]
TREE = si.Tree(MAPPING, [1, 1, 0], ["know", "guess"])


def test_paths_of_a_category_add_up():
    assert TREE.is_multi_path
    assert TREE.paths == (1, 1, 0)
    assert TREE.categories == (0, 1)
    probabilities = TREE.probabilities([[0.6, 0.25], [0, 0.5]])
    np.testing.assert_allclose(probabilities, [[0.4 * 0.75, 0.6 + 0.4 * 0.25], [0.5, 0.5]])


def test_text_categories_are_in_order_of_first_appearance():
    assert si.Tree(MAPPING, ["right", "right", "wrong"]).categories == ("right", "wrong")


def test_spellings_of_one_label_are_one_category():
    assert si.Tree(MAPPING, [1, 1.0, 0], ["know", "guess"]) == TREE


@pytest.mark.parametrize("skip", ["skipped", 9])
def test_skip_keeps_the_order_of_the_scale(skip):
    tree = TREE.with_skip(skip)
    assert tree.categories == (skip, 0, 1)
    np.testing.assert_allclose(tree.probabilities([0.5, 0.6, 0.25]), [0.5, 0.15, 0.35])


def test_frame_has_a_row_per_path_and_defines_the_same_tree():
    assert list(TREE.to_frame().index) == [1, 1, 0]
    assert si.Tree(TREE.to_frame()) == TREE


def test_invalid_paths_are_rejected():
    with expect_error("have the same row"):
        si.Tree([[1, None], [1, None], [0, None]], [1, 1, 0])
    with expect_error("would not sum to 1"):
        si.Tree([[1, None], [0, 1]], [1, 0])
    with expect_error("2 to 200", "got 1"):
        si.Tree(MAPPING, [1, 1, 1])


def test_responses_cannot_be_expanded():
    with expect_error("several paths"):
        TREE.expand(pd.DataFrame({"Q1": [0, 1]}))
