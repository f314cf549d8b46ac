"""Each plot renders its labels verbatim and displays the fit's values."""

import io
import runpy
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from scipy.special import expit

import stanirt as si
from tests.analysis.synthetic_fits import build_synthetic_fit
from tests.assertions import call_without_warnings, expect_error
from tests.conftest import SPECIAL_LABEL_ITEMS, SPECIAL_LABEL_TREE
from tests.plots.svg import extract_svg_texts

pytestmark = [pytest.mark.usefixtures("programs"), pytest.mark.filterwarnings("ignore:Glyph")]
FIT_NAMES = ["<img src=x onerror=alert(1)>", "$a_b$"]


def render_texts(plot, *args, **options):
    """Render a plot and return its texts. A label that was parsed as mathtext is absent."""
    ax = Figure().add_subplot()
    assert call_without_warnings(plot, *args, ax=ax, **options) is ax
    svg_buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg_buffer, format="svg")
    return extract_svg_texts(svg_buffer.getvalue())


def test_diagrams_render_labels_verbatim(special_label_fit):
    assert {*SPECIAL_LABEL_TREE.categories, *SPECIAL_LABEL_TREE.nodes} <= render_texts(
        si.plots.tree, SPECIAL_LABEL_TREE
    )
    assert {"b", "r_person", "cor_person", "60 levels"} <= render_texts(
        si.plots.plate, special_label_fit
    )


def test_estimate_plots_render_labels_verbatim(special_label_fit):
    fits = dict.fromkeys(FIT_NAMES, special_label_fit)
    assert {*SPECIAL_LABEL_ITEMS, *SPECIAL_LABEL_TREE.nodes} <= render_texts(
        si.plots.items, special_label_fit
    )
    assert {*SPECIAL_LABEL_TREE.nodes, "$a_b$"} <= render_texts(si.plots.nodes, fits)
    assert set(FIT_NAMES) <= render_texts(si.plots.comparison, fits)


def test_measurement_plots_render_labels_verbatim(special_label_fit):
    assert {"$x$", *SPECIAL_LABEL_TREE.categories} <= render_texts(
        si.plots.category_curves, special_label_fit, "$x$"
    )
    assert set(SPECIAL_LABEL_ITEMS) <= render_texts(si.plots.person_item_map, special_label_fit)
    assert set(SPECIAL_LABEL_TREE.nodes) <= render_texts(si.plots.information, special_label_fit)


@pytest.mark.parametrize("check_name", ["categories", "scores", "items", "pairs", "persons"])
def test_check_renders_each_item_model_statistic(special_label_fit, check_name):
    assert "observed" in render_texts(si.plots.check, special_label_fit, check_name)


def test_items_sorts_rows_by_posterior_mean(verbal):
    ax = si.plots.items(verbal, node="node2")
    item_means = verbal.item_effects(node="node2")["mean"].droplevel("node")
    expected = item_means.sort_values(ascending=False)
    assert [label.get_text() for label in ax.get_yticklabels()] == list(expected.index)
    plotted_means, rows = ax.lines[0].get_data()
    assert pd.Series(list(plotted_means), rows).sort_index().tolist() == expected.tolist()


def test_student_ability_plots_render():
    scores = [1, 0, 10, 4]
    unpooled = si.StudentAbility(scores, 10, pooling="none").fit(seed=1)
    pooled = si.StudentAbility(scores, 10, pooling="partial").fit(seed=1)
    fits = dict(zip(FIT_NAMES, (unpooled, pooled), strict=True))
    assert "partial pooling" in render_texts(si.plots.shrinkage, unpooled, pooled)
    assert "$a_b$" in render_texts(si.plots.score_distribution, fits)
    assert "observed proportion correct" in render_texts(si.plots.abilities, pooled)
    assert "overdispersion" in render_texts(si.plots.check, pooled, "moments")


def test_regression_plots_render():
    subjects = ["$x$"] * 3 + ["b"] * 3 + ["c"] * 3
    table = pd.DataFrame({"y": [1, 2, 2.5, 4, 6, 5, 3, 2, 4], "subject": subjects})
    unpooled = call_without_warnings(si.Model("y ~ 0 + subject", table).fit, seed=1, draws=200)
    pooled = call_without_warnings(si.Model("y ~ (1 | subject)", table).fit, seed=1, draws=200)
    assert {"$x$", "outside"} <= render_texts(si.plots.subject_intervals, pooled)
    assert "intercept of each subject" in render_texts(si.plots.shrinkage, unpooled, pooled)


def test_table_plots_render_labels_verbatim(special_label_fit):
    nodes = SPECIAL_LABEL_TREE.nodes
    assert set(nodes) <= render_texts(si.plots.correlations, special_label_fit)
    assert {*SPECIAL_LABEL_ITEMS, *SPECIAL_LABEL_TREE.categories} <= render_texts(
        si.plots.item_curves, special_label_fit, trait=nodes[0]
    )
    assert f"trait: {nodes[1]}" in render_texts(
        si.plots.expected_scores, special_label_fit, trait=nodes[1]
    )
    assert f"sd_person[node[{nodes[1]}]]" in render_texts(
        si.plots.coefficients, special_label_fit, "sd_person"
    )


def test_correlations_prints_each_estimate_with_its_interval(verbal):
    mean, _, lower, upper = verbal.summary("cor_person").iloc[0, :4]
    expected = {f"{mean:.2f}", f"[{lower:.2f}, {upper:.2f}]"}
    assert expected <= render_texts(si.plots.correlations, verbal)


@pytest.fixture(scope="module")
def known_fit():
    """Return a 2PL with a reverse-keyed item, a latent regression and known parameters."""
    table = pd.DataFrame({"a": [0, 1, 1], "b": [1, 0, 0], "c": [0, 0, 1], "x": [10, 20, 30]})
    tree = si.Tree.linear([0, 1])
    model = si.IRTree(table, tree, reverse=["b"], discrimination=True, regression="x")
    return build_synthetic_fit(model, {"b": [1, 0, -1, 0.1], "discrimination": [1, 2, 3]})


def test_coefficients_plots_the_standardised_effects(known_fit):
    ax = si.plots.coefficients(known_fit, standardised=True, ax=Figure().add_subplot())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["x"]
    assert list(ax.lines[0].get_xdata()) == pytest.approx([1 / np.sqrt(1 + 2 / 3)])


def test_curves_follow_the_item_parameters(known_fit):
    ax = si.plots.expected_scores(known_fit, ax=Figure().add_subplot())
    trait, scores = ax.lines[0].get_data()
    probabilities = expit(np.array([1, 0, -1]) + np.outer(trait, [1, 2, 3]))
    np.testing.assert_allclose(scores, probabilities.sum(axis=1), atol=1e-6)

    ax = si.plots.item_curves(known_fit, ["b"], ax=Figure().add_subplot())
    lines = ax.collections[-1]
    colour_of_zero = ax.get_legend().legend_handles[0].get_color()
    index = [to_hex(colour) for colour in lines.get_colors()].index(to_hex(colour_of_zero))
    # The item is reverse-keyed, so a high trait gives the category 0.
    np.testing.assert_allclose(lines.get_segments()[index][:, 1], probabilities[:, 1], atol=1e-6)


def test_table_plots_reject_what_they_cannot_draw(known_fit):
    with expect_error("at least two traits", '"node1"'):
        si.plots.correlations(known_fit)
    with expect_error("items is empty"):
        si.plots.item_curves(known_fit, [])
    with expect_error("standardised=True", "Omit variables"):
        si.plots.coefficients(known_fit, "b", standardised=True)
    with expect_error("no estimated parameter"):
        si.plots.coefficients(known_fit, "sd_person")


def test_twenty_students_example_shrinks_towards_the_mean(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = Path(__file__).parents[2] / "examples" / "twenty_students.py"
    *student_lines, mean_line = call_without_warnings(runpy.run_path, path)["ax"].lines
    distances = np.abs(
        np.array([line.get_ydata() for line in student_lines]) - mean_line.get_ydata()[0]
    )
    # Near the mean, the shrinkage is smaller than the Monte Carlo error.
    unpooled, pooled = distances[distances[:, 0] > 0.35].T
    assert len(pooled) >= 3
    assert (pooled < unpooled).all()
