"""Categories derived from item order and from response times."""

import pandas as pd

import stanirt as si
from tests.assertions import expect_error

CORRECT = pd.DataFrame({"a": [1, 0, 1, 0, None]})
# The reversed row order checks that the tables are aligned by label.
TIMES = pd.DataFrame({"a": [1.0, 2, 8, 9, None]}).iloc[::-1]


def test_mark_not_reached_recodes_only_trailing_skips():
    items = list("abcdef")
    data = pd.DataFrame([[1, 9, 0, 9, None, 9], [9, 9, 9, 9, 9, 1]], columns=items)
    marked = si.mark_not_reached(data, items, skipped=9)
    assert marked.iloc[0].fillna("none").tolist() == [1, 9, 0, "not reached", "none", "not reached"]
    assert marked.iloc[1].tolist() == data.iloc[1].tolist()

    tree = si.Tree.linear([0, 1]).with_skip(9)
    node_rows = tree.expand(marked, missing="not reached")
    assert (node_rows["node"] == "skip").sum() == 9


def test_speed_accuracy_splits_at_median_time():
    responses = si.speed_accuracy(CORRECT, TIMES)
    assert responses["a"].tolist()[:4] == ["fast right", "fast wrong", "slow right", "slow wrong"]
    assert pd.isna(responses["a"].iloc[4])
    assert responses.attrs["threshold"] == {"a": 5}


def test_speed_accuracy_rejects_response_without_time():
    with expect_error('item "a"', "missing", "(2)"):
        si.speed_accuracy(CORRECT, TIMES.mask(TIMES == 8))
