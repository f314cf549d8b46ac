"""The combinations of item options that are rejected, and those that need no 5-point scale."""

import numpy as np
import pytest

import stanirt as si
from stanirt.spec.loadings import find_loading_pattern
from tests.assertions import expect_error
from tests.reference.cases import (
    BINARY_TREE,
    EXAM,
    ITEMS,
    KEYED,
    RATINGS,
    SCALES,
    TWO_PATH_TREE,
    define_exam,
    define_ragged,
    define_ratings,
    define_styles,
    define_tree,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*reverse=:stanirt.StanirtWarning")

UNORDERED_TREE = si.Tree([[0, None], [1, 0], [1, 1]], [2, 1, 3])
THREE_CATEGORIES = si.Tree.linear([0, 1, 2], ["node1", "guess"])
SHARED_TRAIT = si.Sharing(traits={"both": ["direction", "extreme"]})


def define_uniform(tree, **options):
    table = RATINGS[ITEMS].map(lambda _: tree.categories[-1])
    return lambda: si.IRTree(table, tree, **options)


INVALID_MODELS = {
    "content_loading": define_ratings(content_loading="yes"),
    "acquiescence=True is not one of": define_ratings(acquiescence=True),
    "guessing=0.25 is not one of": define_exam(guessing=0.25),
    "cannot be combined with content_loading=": define_ratings(guessing=True, content_loading=True),
    "Sharing(items=...)": define_ratings(
        content_loading=True, sharing=si.Sharing(items={"both": ["midpoint", "extreme"]})
    ),
    "one path to each category": define_exam(tree=TWO_PATH_TREE, guessing=True),
    "got the categories 2, 1, 3": define_uniform(UNORDERED_TREE, content_loading=True),
    "4 or more categories": define_uniform(si.Tree.midpoint([1, 2, 3]), content_loading=True),
    "two sides of the scale": define_uniform(si.Tree.linear(range(4)), content_loading=True),
    "(0 + trait | person)": define_ratings("item + (0 + node | person)", content_loading=True),
    "share their trait": define_ratings(content_loading=True, sharing=SHARED_TRAIT),
    '"extreme_high" shares a trait': define_ratings(
        content_loading=True, discrimination=["extreme_low"]
    ),
    "List the reverse-keyed items": define_ratings(acquiescence="shift"),
    "no scale has both": define_ratings(acquiescence="mixture", scales=SCALES, reverse=SCALES["A"]),
    "Acquiescence is not identified": define_styles("acquiescence", reverse=ITEMS),
    "between agreement and disagreement": define_uniform(
        si.Tree.linear(range(4)), acquiescence="shift", reverse=KEYED
    ),
    'adds a node named "acquiescence"': define_uniform(
        si.Tree.linear([0, 1], ["acquiescence"]), acquiescence="mixture", reverse=KEYED
    ),
    'adds a node named "guess"': define_exam(
        tree=dict.fromkeys(ITEMS, BINARY_TREE) | {"Q1": THREE_CATEGORIES}, guessing=True
    ),
    "the model has 0": define_tree(guessing=True),
    'discrimination names the node "guess"': define_exam(guessing=True, discrimination=["guess"]),
    'regression names the node "guess"': define_exam(guessing=True, regression={"guess": "zq_age"}),
    "improper posterior": define_exam(guessing=True, priors="brms"),
    "exchanging their parameters": define_exam(tree=TWO_PATH_TREE),
    'requires model="partial_credit"': define_ragged("graded", styles="extreme"),
    'styles="extremity" is not one of': define_styles(["extremity"]),
    "a finite number for each category": define_styles({"own": [1, 0, np.nan, 0, 1]}),
    "such as [1, 0, 0, 0, 1]": define_styles({"own": "high"}),
    "has 3 weights, but an item has 5": define_styles({"own": [1, 0, 1]}),
    "all categories have the same weight": define_styles({"own": [2] * 5}),
    'a constant and the weights of "content"': define_styles({"own": [1, 3, 5, 7, 9]}),
    'the weights of "extreme"': define_styles({"extreme": None, "own": [0, 1, 1, 1, 0]}),
    "same name as another trait": define_styles({"A": [1, 0, 0, 0, 1]}, scales=SCALES),
    "it has 2, and needs at least 3": lambda: si.Ordinal(
        RATINGS[ITEMS[:2]], range(1, 6), "partial_credit", styles="extreme", discrimination=True
    ),
}


@pytest.mark.parametrize("phrase", INVALID_MODELS)
def test_invalid_model_is_rejected_with_its_cause(phrase):
    with expect_error(phrase):
        INVALID_MODELS[phrase]()


def test_styles_may_be_an_iterator():
    assert "trait[extreme]" in repr(define_styles(iter(["extreme"]))())


def get_weights(model, item, trait):
    """Return the fixed weight of `trait` at each of the item's nodes that has one."""
    pattern = find_loading_pattern(model.spec)
    loadings = pattern.list_node_loadings(np.array(ITEMS) == item)
    return {loading.node: loading.weights[0] for loading in loadings if loading.trait == trait}


@pytest.mark.parametrize(
    ("tree", "trait", "expected"),
    [
        (
            si.Tree.midpoint(range(4)).with_skip(),
            "direction",
            {"extreme_low": -1, "extreme_high": 1},
        ),
        (si.Tree.midpoint([5, 4, 3, 2, 1]), "direction", {"extreme_low": -1, "extreme_high": 1}),
        (
            si.Tree.midpoint(range(7)),
            "direction",
            {"extreme_low": -1, "extreme_high": 1, "extreme2_low": -1, "extreme2_high": 1},
        ),
        (si.Tree.nested(range(6)), "node1", {f"node{number}": 1 for number in range(2, 6)}),
        (si.Tree.from_splits(((4, 3), (1, 2))), "node1", {"node2": 1, "node3": -1}),
    ],
)
def test_content_loading_raises_the_response_as_the_direction_node_does(tree, trait, expected):
    model = define_uniform(tree, content_loading=True)()
    assert get_weights(model, "Q1", trait) == {trait: 1} | expected


def test_shift_favours_the_last_categories_as_given():
    tree = si.Tree.from_splits(((3, 4), (1, 2)))
    model = define_uniform(tree, acquiescence="shift", reverse=KEYED)()
    assert get_weights(model, "Q1", "acquiescence") == {"node1": -1}
    assert get_weights(model, "Q2", "acquiescence") == {"node1": 1}


@pytest.mark.parametrize("category_count", [2, 3, 4, 6, 7])
def test_certain_acquiescence_gives_agreement_unless_the_item_is_skipped(category_count):
    constructor = si.Tree.midpoint if category_count > 2 else si.Tree.linear
    tree = constructor(range(category_count)).with_skip(-1)
    model = define_uniform(tree, acquiescence="mixture", reverse=KEYED)()
    b = model.simulate(seed=1).parameters["b"]
    b[:] = 30 * b.index.str.contains("[acquiescence]", regex=False)
    data = model.simulate({"b": b, "sd_person": 0.1}, design=300, seed=1).data
    agreement = range((category_count + 1) // 2, category_count)
    for item in ITEMS:
        assert set(data[item]) == {-1, *agreement}


def test_guessing_applies_to_two_category_items_that_were_not_skipped():
    trees = dict.fromkeys(ITEMS, BINARY_TREE.with_skip(-1)) | {"Q1": si.Tree.linear([0, 1, 2])}
    model = si.IRTree(EXAM[ITEMS], trees, guessing=True)
    b = model.simulate(seed=1).parameters["b"]
    b[:] = -30 * b.index.str.contains("node1")
    parameters = {"b": b, "guessing": 1 - 1e-6, "sd_person": 0.1}
    data = model.simulate(parameters, design=100, seed=1).data
    assert set(data["Q1"]) == {0}
    assert set(data["Q2"]) == {-1, 1}
