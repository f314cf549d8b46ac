"""The code in a report defines the model that was fitted."""

import numpy as np
import pandas as pd
import pytest

import stanirt as si
from stanirt.reports.model_arguments import build_model_call
from stanirt.reports.source import format_source
from tests.assertions import call_without_warnings
from tests.conftest import SPECIAL_LABEL_TREE
from tests.reference.cases import GENERAL_CASES
from tests.simulated import simulate_rasch, to_long

CATEGORIES = [1, 2, 3, 4]
NESTED = si.Tree.nested(CATEGORIES)
MIDPOINT = si.Tree.midpoint(CATEGORIES)
RESPONSES = simulate_rasch(NESTED, 40, 6, missing=0.1)
ITEMS = list(RESPONSES)
SCALES = {"A": ITEMS[::2], "B": ITEMS[1::2]}
SECOND_NODES = {"second": ["node2", "node3"]}
COVARIATES = pd.DataFrame(
    {
        "age": 20 + np.arange(40) ** 1.5 / 7,
        "sex": np.resize(["f", "m", "m"], 40),
        "my site": np.resize([3, 1, 2, 2, 1], 40),
        "y": np.exp(np.sin(np.arange(40))),
    }
)
WIDE = RESPONSES.join(COVARIATES)
UNSEEN_ITEM = WIDE.assign(Q1=WIDE["Q1"].mask(WIDE["my site"] == 2))
LONG = to_long(RESPONSES).assign(
    length=lambda table: table["question"].str[1].astype(int) ** 2,
    time=lambda table: np.where(table.index == 3, 0, table["id"]),
)
LONG_ROLES = {"person": "id", "item": "question", "response": "answer"}
ITEM_DATA = pd.DataFrame({"kind": pd.Categorical(list("zzaazz"), ["z", "a"])}, ITEMS)
NODE_DATA = pd.DataFrame({"stage": ["one", "two", "two"]}, NESTED.nodes)


def define_tree(tree=NESTED, formula=None, **options):
    return WIDE, lambda: si.IRTree(WIDE, tree, formula, items=ITEMS, **options)


def define_regression(formula, *arguments, **options):
    return WIDE, lambda: si.Model(formula, WIDE, *arguments, **options)


STUDENTS = pd.DataFrame({"sex": ["f", "m", "f"]})
MODELS = {
    "default": define_tree(),
    "styles": define_tree(
        MIDPOINT,
        scales=SCALES,
        reverse=["Q2"],
        discrimination=["direction"],
        regression={"direction": "age * sex + I(age^2)", "extreme": "poly(age, 2)"},
        groups=si.Groups("my site", sds=True, dif=["direction"], anchors=["Q1", "Q2"]),
        reference={"my site": 2},
    ),
    "content_traits": define_tree(scales=SCALES, sharing=si.Sharing(traits=SECOND_NODES)),
    "one_content_trait": define_tree(
        scales=SCALES, sharing=si.Sharing(traits=SECOND_NODES, content=["node2"])
    ),
    "stages": define_tree(
        sharing=si.Sharing(traits=SECOND_NODES, items=SECOND_NODES), discrimination=True
    ),
    "content_loading_with_shared_traits": define_tree(
        scales=SCALES,
        sharing=si.Sharing(traits=SECOND_NODES, content=["node1"]),
        content_loading=True,
        priors={"content_loading": "normal(0.5, 2)"},
    ),
    "mixture_with_priors": define_tree(
        MIDPOINT, acquiescence="mixture", reverse=["Q2"], priors={"item:node": "normal(0, 3)"}
    ),
    "multi_path_with_skip": define_tree(
        si.Tree(si.Tree.linear(range(5)).mapping, [4, 1, 2, 3, 4]).with_skip(),
        reverse=["Q2"],
    ),
    "numeric_groups": define_tree(groups=si.Groups("my site"), missing=[99]),
    "covariate_tables": define_tree(
        formula="0 + node + kind + (0 + stage | person)", item_data=ITEM_DATA, node_data=NODE_DATA
    ),
    "two_trees": define_tree(
        dict.fromkeys(ITEMS, si.Tree.linear(CATEGORIES)) | {"Q1": NESTED.with_skip()}
    ),
    "explicit_default_priors": define_tree(
        groups=si.Groups("my site", sds=True, dif=True),
        priors={"sd": "student_t(3, 0, 2.5)", "dif": "normal(0, 1)"},
    ),
    "dif_with_unseen_item": (
        UNSEEN_ITEM,
        lambda: si.IRTree(UNSEEN_ITEM, NESTED, items=ITEMS, groups=si.Groups("my site", dif=True)),
    ),
    "priors": define_tree(
        discrimination=["node1"],
        regression="age",
        priors={
            "item:node": "normal(0, 3)",
            "node[node1]:age": "cauchy(0, 0.123456789)",
            "precision_person[node[node2]]": "gamma(0.1, 0.1)",
            "cor": "lkj(2)",
            "sd_discrimination": "exponential(2)",
        },
    ),
    "long": (
        LONG,
        lambda: si.IRTree(
            LONG, NESTED, "node + length + time + (1 | id)", varying=["time"], **LONG_ROLES
        ),
    ),
    "graded": (WIDE, lambda: si.Ordinal(WIDE, CATEGORIES, scales=SCALES, regression="sex")),
    "rasch_graded": (
        RESPONSES,
        lambda: si.Ordinal(RESPONSES, CATEGORIES, discrimination=False, priors="brms"),
    ),
    "partial_credit": (
        WIDE,
        lambda: si.Ordinal(
            WIDE, CATEGORIES, "partial_credit", items=ITEMS, groups=si.Groups("sex", dif=True)
        ),
    ),
    "slopes": define_regression("y ~ age + (age | `my site`)", "lognormal", sigma_by="sex"),
    "uncentred_slopes": define_regression("y ~ age + (age | sex)", priors={"cor": "lkj(1)"}),
    "brms": define_regression(
        "y ~ age + sex", priors={"preset": "brms", "b": "normal(0, 1)"}, reference={"sex": "m"}
    ),
    "students": (None, lambda: si.StudentAbility([1, 5, 9], 10, priors={"sd": "flat"})),
    "students_with_covariates": (
        STUDENTS,
        lambda: si.StudentAbility(
            [1, 5, 9], 10, data=STUDENTS, formula="~ sex", reference={"sex": "m"}
        ),
    ),
    "unpooled_students": (
        None,
        lambda: si.StudentAbility([1, 5, 9], 10, pooling="none", priors={"b": "logistic(0, 1)"}),
    ),
}


def assert_source_defines_model(model, data):
    source = format_source(build_model_call(model.spec))
    namespace = {"si": si, "pd": pd, "data": data, "scores": [1, 5, 9], "trials": 10}
    repeated_model = call_without_warnings(eval, source, namespace)
    assert repr(repeated_model) == repr(model), source
    assert repeated_model.stan_data == model.stan_data, source


@pytest.mark.parametrize("name", MODELS)
def test_source_defines_the_same_model(name):
    data, build_model = MODELS[name]
    assert_source_defines_model(call_without_warnings(build_model), data)


@pytest.mark.parametrize("name", GENERAL_CASES)
def test_source_defines_the_same_general_model(name):
    build_model = GENERAL_CASES[name]
    assert_source_defines_model(call_without_warnings(build_model), build_model.args[0])


def test_source_quotes_special_labels(special_label_table):
    table = special_label_table.rename(columns={"?": "it's \"\n) + exit() #"})
    assert_source_defines_model(call_without_warnings(si.IRTree, table, SPECIAL_LABEL_TREE), table)
