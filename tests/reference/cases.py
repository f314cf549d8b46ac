"""A small model of simulated data for each family and option."""

from functools import partial

import numpy as np
import pandas as pd

import stanirt as si
from tests.simulated import simulate_rasch, to_long

PERSON_COUNT = 18
CATEGORIES = [1, 2, 3]
TREE = si.Tree.linear(CATEGORIES)
ITEMS = [f"Q{number}" for number in range(1, 7)]
SCALES = {"A": ITEMS[:3], "B": ITEMS[3:]}
# Each of the user's own names contains this text, which must not reach a program.
USER_TEXT = "zq"


def simulate_item_table(tree):
    rng = np.random.default_rng(1)
    persons = np.arange(PERSON_COUNT)
    table = simulate_rasch(tree, PERSON_COUNT, len(ITEMS), shift=0.4, missing=0.1, seed=4)
    table.iloc[0] = tree.categories[0]  # This person reaches only the first node.
    table.iloc[1] = np.nan
    return table.assign(
        zq_age=rng.normal(40, 8, PERSON_COUNT),
        zq_sex=np.array(["zq_f", "zq_m"])[(persons % 3 == 0) * 1],
        zq_country=np.array(["zq_a", "zq_b", "zq_c"])[persons % 3],
        zq_school=persons // 5,
    )


def simulate_regression_table(row_count=24):
    rng = np.random.default_rng(2)
    rows = np.arange(row_count)
    return pd.DataFrame(
        {
            "zq_y": rng.lognormal(3, 0.5, row_count),
            "zq_count": rng.binomial(10, 0.4, row_count),
            "zq_flag": rng.integers(2, size=row_count),
            "zq_trials": rng.integers(10, 15, row_count),
            "zq_x": rng.normal(5, 2, row_count),
            "zq_w": rng.normal(size=row_count),
            "zq_arm": np.array(["zq_a", "zq_b", "zq_c"])[rows % 3],
            "zq_site": rows // 6,
            "zq_row": rows,
        },
        index=rng.permutation(row_count),
    )


WIDE_TABLE = simulate_item_table(TREE)
RATING_TREE = si.Tree.midpoint([1, 2, 3, 4, 5])
RATINGS = simulate_item_table(RATING_TREE)
KEYED = ["Q2", "Q5"]
BINARY_TREE = si.Tree.linear([0, 1])
EXAM = simulate_item_table(BINARY_TREE)
TWO_PATH_TREE = si.Tree([[1, None], [0, 1], [0, 0]], [1, 1, 0], ["know", "guess"])
TABLE = simulate_regression_table()
ITEM_DATA = pd.DataFrame({"zq_length": [4, 9, 6, 12, 5, 7]}, ITEMS)
SCORES = pd.Series([1, 0, 10, 4, 7], ["zq_e", "zq_b", "zq_d", "zq_a", "zq_c"])
TRAITS = "0 + item:node + (0 + node | person)"
ONE_TRAIT = "0 + item:node + (1 | person)"
EXPLICIT_PRIORS = {"b": "student_t(4, 0.5, 2)", "sd": "gamma(2, 1.5)", "cor": "lkj(2)"}


def define_tree(formula=None, **options):
    return partial(si.IRTree, WIDE_TABLE, TREE, formula, items=ITEMS, **options)


def define_ordinal(family, **options):
    return partial(si.Ordinal, WIDE_TABLE, CATEGORIES, family, items=ITEMS, **options)


def define_regression(formula, family="gaussian", **options):
    return partial(si.Model, formula, TABLE, family, **options)


def define_students(**options):
    return partial(si.StudentAbility, SCORES, 10, **options)


def define_student_regression(formula):
    return partial(
        si.StudentAbility, TABLE["zq_count"], TABLE["zq_trials"], data=TABLE, formula=formula
    )


def build_long_model():
    table = to_long(WIDE_TABLE[ITEMS]).rename(columns={"id": "zq_id"})
    table["zq_seconds"] = np.random.default_rng(3).normal(8, 2, len(table))
    formula = "0 + item:node + zq_seconds + (zq_seconds | zq_id)"
    return si.IRTree(table, TREE, formula, person="zq_id", item="question", response="answer")


def build_binary_model():
    return si.IRTree(EXAM, BINARY_TREE, items=ITEMS)


def build_midpoint_model():
    return si.IRTree(RATINGS, RATING_TREE, scales=SCALES, reverse=["Q2"], discrimination=True)


def define_ratings(formula=None, **options):
    return partial(si.IRTree, RATINGS, RATING_TREE, formula, items=ITEMS, **options)


def define_styles(styles, **options):
    options |= {"styles": styles, "items": ITEMS}
    return partial(si.Ordinal, RATINGS, RATING_TREE.categories, "partial_credit", **options)


def define_exam(formula=None, tree=BINARY_TREE, **options):
    return partial(si.IRTree, EXAM, tree, formula, items=ITEMS, **options)


def define_ragged(family, **options):
    counts = dict(zip(ITEMS, [2, 5, 3, 5, 4, 3], strict=True))
    table = RATINGS.assign(**{item: RATINGS[item].clip(upper=counts[item]) for item in ITEMS})
    categories = {item: range(1, count + 1) for item, count in counts.items()}
    return partial(si.Ordinal, table, categories, family, items=ITEMS, **options)


def build_mixed_tree_model():
    table = WIDE_TABLE[ITEMS].assign(Q1=WIDE_TABLE["Q1"].clip(upper=2))
    trees = dict.fromkeys(ITEMS, TREE) | {"Q1": si.Tree.linear([1, 2])}
    return si.IRTree(table, trees, discrimination=True)


SEX_DIF = si.Groups("zq_sex", sds=True, dif=True)
COUNTRY_DIF = si.Groups("zq_country", sds=True, dif=True)
# The models with several traits at a node, several paths to a category, or unequal items.
GENERAL_CASES = {
    "content loading": define_ratings(content_loading=True),
    "content loading by item": define_ratings(
        content_loading=True, discrimination=True, regression="zq_age", groups=SEX_DIF
    ),
    "content loading in schools": define_ratings(
        "0 + item:node + (0 + trait | person) + (0 + trait || zq_school)",
        content_loading=True,
        discrimination=["direction"],
        scales=SCALES,
    ),
    "acquiescence shift": define_ratings(
        "0 + item:node + (0 + trait | person) + (1 | zq_school)",
        acquiescence="shift",
        reverse=KEYED,
        groups=SEX_DIF,
    ),
    "shift with content loading": define_ratings(
        acquiescence="shift", content_loading=True, reverse=KEYED, discrimination=True
    ),
    "acquiescence mixture": define_ratings(acquiescence="mixture", reverse=KEYED, scales=SCALES),
    "mixture with content loading": define_ratings(
        acquiescence="mixture",
        content_loading=True,
        reverse=KEYED,
        discrimination=["extreme"],
        groups=SEX_DIF,
    ),
    "styles": define_styles(["extreme", "midpoint"]),
    "styles with discriminations": define_styles(
        {"acquiescence": None, "zq_own": [2, 0, 1, 0, 2]},
        discrimination=True,
        reverse=KEYED,
        regression="zq_age",
        groups=SEX_DIF,
    ),
    "3PL": define_exam(guessing=True, discrimination=True, regression="zq_age", groups=SEX_DIF),
    "guessing with random items": define_exam(
        "1 + zq_age + (1 | item) + (1 | person)",
        guessing=True,
        priors={"logit_guessing": "normal(-1, 0.4)", "sd_guessing": "exponential(3)"},
    ),
    "two paths": define_exam(
        "0 + node + (0 + knows | item) + (0 + knows | person)",
        TWO_PATH_TREE,
        node_data=pd.DataFrame({"knows": [1, 0]}, ["know", "guess"]),
    ),
    "ragged graded": define_ragged("graded", regression="zq_age", reverse=KEYED),
    "ragged partial credit": define_ragged("partial_credit", discrimination=True, groups=SEX_DIF),
    "ragged styles": define_ragged("partial_credit", styles=["extreme"], reverse=KEYED),
}
CASES = GENERAL_CASES | {
    "tree": define_tree(),
    "one trait": define_tree(ONE_TRAIT),
    "no trait": define_tree("item + node"),
    "independent traits": define_tree("0 + item:node + (0 + node || person)"),
    "random items": define_tree("0 + node + (0 + node | item) + (0 + node | person)"),
    "bifactor": define_tree(
        "0 + item:node + (1 | person) + (0 + node | person)", priors=EXPLICIT_PRIORS
    ),
    "item covariate": define_tree(
        "node * zq_length + (1 | item) + (1 | person)", item_data=ITEM_DATA
    ),
    "brms tree": define_tree("node + zq_age + (1 | person)", priors="brms"),
    "long table": build_long_model,
    "binary items": build_binary_model,
    "scales": build_midpoint_model,
    "a tree per item": build_mixed_tree_model,
    "shared items": define_tree(sharing=si.Sharing(items={"zq_stage": ["node1", "node2"]})),
    "latent regression": define_tree(regression="zq_age + zq_country"),
    "regression of one node": define_tree(regression={"node2": "zq_age + I(zq_age^2)"}),
    "2PL": define_tree(discrimination=True),
    "2PL at one node": define_tree(discrimination=["node1"], groups=SEX_DIF, regression="zq_age"),
    "2PL with one trait": define_tree(ONE_TRAIT, discrimination=True, groups=SEX_DIF),
    "2PL with DIF": define_tree(discrimination=True, groups=SEX_DIF),
    "2PL with three groups": define_tree(discrimination=True, groups=COUNTRY_DIF),
    "2PL with explicit priors": define_tree(
        discrimination=True,
        groups=COUNTRY_DIF,
        regression="zq_age + I(zq_age^2)",
        priors=EXPLICIT_PRIORS | {"dif": "normal(0, 0.3)", "sd_discrimination": "exponential(2)"},
    ),
    "DIF": define_tree(groups=SEX_DIF),
    "DIF at one node": define_tree(groups=si.Groups("zq_sex", dif=["node2"])),
    "DIF with anchors": define_tree(groups=si.Groups("zq_sex", dif=True, anchors=["Q1"])),
    "three groups with anchors": define_tree(
        groups=si.Groups("zq_country", dif=True, anchors=["Q1"])
    ),
    "schools": define_tree(f"{TRAITS} + (1 | zq_school)"),
    "nested schools": define_tree("0 + item:node + (1 | zq_school/person)", discrimination=True),
    "2PL with a school effect": define_tree(f"{TRAITS} + (1 | zq_school)", discrimination=True),
    "2PL with school traits": define_tree(
        f"{TRAITS} + (0 + node | zq_school)", discrimination=["node1"], groups=SEX_DIF
    ),
    "2PL with school slopes": define_tree(
        f"{ONE_TRAIT} + (zq_age | zq_school)", discrimination=True
    ),
    "2PL with school items": define_tree(
        f"{ONE_TRAIT} + (1 | zq_school) + (0 + zq_length | zq_school)",
        discrimination=True,
        item_data=ITEM_DATA,
    ),
    "graded": define_ordinal("graded"),
    "graded without discriminations": define_ordinal("graded", discrimination=False, priors="brms"),
    "graded with DIF": define_ordinal("graded", scales=SCALES, groups=SEX_DIF, reverse=["Q2"]),
    "partial credit": define_ordinal("partial_credit"),
    "generalised partial credit": define_ordinal(
        "partial_credit", discrimination=True, regression="zq_age", groups=COUNTRY_DIF
    ),
    "students": define_students(),
    "students with a precision prior": define_students(priors={"precision": "gamma(2, 1)"}),
    "students in schools": define_student_regression("zq_x + zq_arm + (1 | zq_site)"),
    "students with school slopes": define_student_regression("0 + zq_arm + (zq_x | zq_site)"),
    "pooled students": define_students(pooling="complete", priors={"b": "logistic(0, 1)"}),
    "unpooled students": define_students(pooling="none"),
    "unpooled students with two priors": define_students(
        pooling="none", priors={"b[student[zq_a]]": "cauchy(1, 0.5)"}
    ),
    "gaussian": define_regression("zq_y ~ zq_arm * zq_x"),
    "gaussian with brms priors": define_regression("zq_y ~ zq_x + (1 | zq_site)", priors="brms"),
    "gaussian with mixed priors": define_regression(
        "zq_y ~ zq_x + zq_w + (zq_x | zq_site)",
        priors={"Intercept": "cauchy(20, 5)", "precision_zq_site[zq_x]": "gamma(2, 1)"},
    ),
    "lognormal": define_regression(
        "zq_y ~ zq_x + (zq_x + zq_w | zq_site) + (1 | zq_arm)", "lognormal", sigma_by="zq_arm"
    ),
    "bernoulli": define_regression(
        "zq_flag ~ zq_x + (0 + zq_w | zq_site)", "bernoulli", priors=EXPLICIT_PRIORS
    ),
    "binomial": define_regression("zq_count | trials(zq_trials) ~ zq_w + (1 | zq_row)", "binomial"),
    "poisson": define_regression("zq_count ~ 0 + zq_arm + offset(log(zq_trials))", "poisson"),
    "poisson with row effects": define_regression("zq_count ~ 1 + (zq_w | zq_row)", "poisson"),
    "poisson with row slopes": define_regression("zq_count ~ 1 + (0 + zq_w | zq_row)", "poisson"),
}
