"""The options of ``stanirt fit`` define the models that the Python arguments do."""

import shlex
from pathlib import Path

import pytest

import stanirt as si
from stanirt.cli.arguments import build_parser
from stanirt.cli.inputs import build_item_models
from stanirt.cli.item_models import read_mapping
from tests.assertions import expect_error
from tests.reference.cases import (
    ITEMS,
    KEYED,
    define_exam,
    define_ragged,
    define_ratings,
    define_styles,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*reverse=:stanirt.StanirtWarning")

SCALE = "--categories 1,2,3,4,5"
ITEM_CATEGORIES = (
    "--item-categories Q1=1,2 --item-categories Q3,Q6=1,2,3 --item-categories Q5=1,2,3,4"
)
MODELS = {
    f"--tree midpoint {SCALE} --content-loading --acquiescence mixture --reverse Q2,Q5": (
        define_ratings(content_loading=True, acquiescence="mixture", reverse=KEYED)
    ),
    "--tree linear --categories 0,1 --guessing --discrimination": define_exam(
        guessing=True, discrimination=True
    ),
    f"--tree partial_credit {SCALE} --discrimination --style extreme --style own=0,0,0,1,2.5": (
        define_styles({"extreme": None, "own": [0, 0, 0, 1, 2.5]}, discrimination=True)
    ),
    f"--tree graded {SCALE} {ITEM_CATEGORIES}": define_ragged("graded"),
}


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build_models(build_model, arguments):
    build_model.args[0][ITEMS].astype("Int64").rename_axis("id").to_csv("table.csv")
    command = ["fit", "table.csv", "--person", "id", "--out", "out", *shlex.split(arguments)]
    return build_item_models(build_parser().parse_args(command))


@pytest.mark.parametrize("arguments", MODELS)
def test_options_define_the_same_model(arguments):
    (model,) = build_models(MODELS[arguments], arguments).values()
    expected = MODELS[arguments]()
    assert repr(model) == repr(expected)
    assert model.stan_data == expected.stan_data


def test_each_option_applies_to_its_kind_of_model():
    arguments = f"--tree midpoint,graded,partial_credit {SCALE} --content-loading --style extreme"
    models = build_models(define_ratings(), arguments)
    names = {
        name: [loading.name for loading in model.spec.cross_loadings]
        for name, model in models.items()
    }
    assert names == {"midpoint": ["content"], "graded": [], "partial_credit": ["extreme"]}


def test_item_categories_give_each_item_its_tree():
    models = build_models(define_ragged("graded"), f"--tree linear {SCALE} {ITEM_CATEGORIES}")
    instrument = models["linear"].spec.response_data.instrument
    assert [len(instrument.trees[index].categories) for index in instrument.item_tree_indices] == [
        2,
        5,
        3,
        5,
        4,
        3,
    ]


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (f"--tree graded {SCALE} --guessing", "--guessing requires a tree"),
        (f"--tree graded {SCALE} --discrimination step1", "omit the nodes"),
        (f"--tree midpoint {SCALE} --style extreme", "requires --tree partial_credit"),
        (f"--tree partial_credit {SCALE} --style extreme --style extreme", "a different name"),
        ("--tree graded --item-categories Q1..Q5=1,2,3,4,5", '"Q6" has no categories'),
        ("--tree graded --item-categories Q*=1,2 --item-categories Q1=1,2", '"Q1" twice'),
        ("--mapping tree.csv --item-categories Q1=1,2", "cannot be combined with --mapping"),
    ],
)
def test_option_that_applies_to_no_model_or_conflicts_is_rejected(arguments, phrase):
    Path("tree.csv").write_text("response,node\n1,0\n2,1\n")
    with expect_error(phrase):
        build_models(define_ratings(), arguments)


@pytest.mark.parametrize(
    ("text", "categories", "expected_paths"),
    [
        ("response,know,guess\n1,1,-\n1,0,1\n0,0,0\n", None, (1, 1, 0)),
        (
            "response,know,guess\nright,1,\nright,0,1\nwrong,0,0\n",
            None,
            ("right", "right", "wrong"),
        ),
        (",know,guess\n1,1,-\n1,0,1\n0,0,0\n", None, (1, 1, 0)),
        ("response,know,guess\n2,1,-\n2,0,1\n1,0,0\n", ["no", "yes"], ("yes", "yes", "no")),
        ("know,guess\n1,-\n0,1\n0,0\n", None, (1, 2, 3)),
        ("know,guess\n1,-\n0,1\n0,0\n", [1, 1, 0], (1, 1, 0)),
    ],
)
def test_mapping_file_has_a_row_per_path(text, categories, expected_paths):
    Path("tree.csv").write_text(text)
    tree = read_mapping("tree.csv", "utf-8", categories)
    expected = si.Tree([[1, None], [0, 1], [0, 0]], expected_paths, ["know", "guess"])
    assert tree.nodes == expected.nodes
    assert compute_probabilities(tree) == pytest.approx(compute_probabilities(expected))


def compute_probabilities(tree):
    return dict(zip(map(str, tree.categories), tree.probabilities([0.6, 0.25]), strict=True))


def test_categories_option_orders_the_text_labels_of_several_paths():
    Path("tree.csv").write_text("response,know,guess\nright,1,-\nright,0,1\nwrong,0,0\n")
    assert read_mapping("tree.csv", "utf-8", ["wrong", "right"]).categories == ("wrong", "right")
