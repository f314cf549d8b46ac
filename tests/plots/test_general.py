"""The plots and the report of models with several traits at a node, or several paths."""

import matplotlib.pyplot as plt
import numpy as np
import pytest

import stanirt as si
from stanirt.reports import details, findings
from tests.analysis.general.conftest import build_case
from tests.assertions import expect_error
from tests.reference.cases import ITEMS, KEYED, RATINGS, TWO_PATH_TREE


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def list_labels(ax, box_style):
    """Return the labels in boxes of one style, from left to right."""
    texts = sorted(ax.texts, key=lambda text: text.get_position())
    return [
        text.get_text()
        for text in texts
        if type(text.get_bbox_patch().get_boxstyle()).__name__ == box_style
        and text.get_position()[1] % 1 == 0  # The label of an edge lies between two depths.
    ]


def test_tree_has_a_leaf_for_each_path():
    ax = si.plots.tree(TWO_PATH_TREE)
    assert list_labels(ax, "Square") == ["1", "1", "0"]
    assert list_labels(ax, "Round") == ["know", "guess"]


def test_tree_of_a_fit_has_the_added_nodes_and_their_traits():
    fit = build_case("mixture with content loading").fit
    ax = si.plots.tree(fit)
    assert list_labels(ax, "Square") == list("1245345")
    assert {
        "extreme_low\n(-direction, extreme)",
        "extreme_high\n(direction, extreme)",
        "extreme_acquiescent\n(extreme)",
    } < set(list_labels(ax, "Round"))
    assert list_labels(si.plots.tree(fit, items=KEYED), "Square") == list("1245312")


def test_tree_shows_the_traits_of_the_selected_items():
    model = build_case("content loading in schools").model
    assert "direction\n(A, B)" in list_labels(si.plots.tree(model), "Round")
    assert "direction\n(B)" in list_labels(si.plots.tree(model, items="Q5"), "Round")


def test_tree_requires_one_tree():
    with expect_error("one tree", "have 2"):
        si.plots.tree(build_case("acquiescence mixture").model, items=ITEMS)
    with expect_error("no response tree"):
        si.plots.tree(build_case("styles").fit)
    with expect_error("Omit items"):
        si.plots.tree(TWO_PATH_TREE, items=ITEMS)


def test_person_item_map_omits_content_loadings():
    case = build_case("content loading")
    ax = si.plots.person_item_map(case.fit, trait="direction")
    (points,) = (line for line in ax.lines if line.get_marker() == "o")
    expected = -case.equations.parameters["b"].filter(like="direction")
    np.testing.assert_allclose(points.get_xdata(), expected, atol=1e-6)


def test_report_tabulates_loadings_and_paths():
    fit = build_case("mixture with content loading").fit
    blocks = [*findings.generate_item_blocks(fit), *details.generate_model_blocks(fit)]
    assert not [block for block in blocks if str(block.content).startswith("Not shown")]
    tables = {block.caption: block.content for block in blocks if block.kind == "table"}
    (loadings,) = (table for caption, table in tables.items() if "per unit of a trait" in caption)
    assert len(loadings.rows) == len(ITEMS) * 8
    counts = tables["The number of responses whose category has a path through each node."]
    assert counts.rows[-1] == (
        ["extreme_acquiescent"],
        [str(RATINGS[ITEMS].isin([4, 5]).sum(axis=None))],
    )
    assert sum("The traits at a node" in block.caption for block in blocks) == 2
