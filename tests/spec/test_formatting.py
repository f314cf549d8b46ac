"""The printed form of a model."""

from tests.assertions import call_without_warnings
from tests.reference.cases import GENERAL_CASES
from tests.simulated import build_verbal_model


def test_repr_shows_counts_tree_terms_and_priors():
    text = repr(build_verbal_model("value ~ 0 + node + item + (0 + node | person)"))
    assert "316 persons" in text
    assert "11,195 node rows" in text
    assert "perhaps" in text
    assert "item, 23 columns" in text
    assert "normal(0, 3)" in text
    assert "lkj(1)" in text
    assert '"S1WantCurse"' in text


def test_repr_shows_which_trait_loads_where():
    lines = repr(call_without_warnings(GENERAL_CASES["shift with content loading"])).splitlines()
    assert lines[lines.index("Loadings") + 1 : lines.index("Terms") - 1] == [
        '  midpoint: discrimination at "midpoint"',
        '  direction: discrimination at "direction"; -content_loading at "extreme_low"; '
        'content_loading at "extreme_high"',
        '  extreme: discrimination at "extreme_low", "extreme_high"',
        '  acquiescence: ±1 at "direction"',
    ]


def test_repr_shows_the_categories_of_each_item():
    text = repr(call_without_warnings(GENERAL_CASES["ragged styles"]))
    assert '"Q1": 1, 2\n' in text
    assert '"Q2", "Q4": 1, 2, 3, 4, 5\n' in text
