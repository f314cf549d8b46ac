"""A small simulated model for each structure that the grid kernel supports."""

import numpy as np
import pandas as pd

import stanirt as si
from tests.simulated import simulate_rasch, to_long

PERSON_COUNT = 24
BINARY = si.Tree.linear([0, 1])
TWO_NODES = si.Tree.linear([1, 2, 3])
MIDPOINT = si.Tree.midpoint([1, 2, 3, 4, 5])
ITEMS = ["Q1", "Q2", "Q3", "Q4", "Q5", "Q6"]
SCALES = {"A": ITEMS[:3], "B": ITEMS[3:]}
PERSON_TERM = "(0 + node | person)"


def simulate_table(tree, missing=0.1):
    """Return a wide table with skewed, uncentred covariates, and a person without responses."""
    table = simulate_rasch(tree, PERSON_COUNT, len(ITEMS), missing=missing, seed=4)
    if missing:
        table.iloc[5] = np.nan
    persons = np.arange(PERSON_COUNT)
    age = 18 + np.random.default_rng(1).exponential(15, PERSON_COUNT)
    return table.assign(age=age, group=persons % 3, school=persons % 4)


def build_tree(tree, formula=None, missing=0.1, **options):
    return si.IRTree(simulate_table(tree, missing), tree, formula, items=ITEMS, **options)


def build_ordinal(family, **options):
    return si.Ordinal(simulate_table(TWO_NODES), [1, 2, 3], family, items=ITEMS, **options)


def build_unequal_items(family):
    table = simulate_table(TWO_NODES)
    table["Q1"] = table["Q1"].clip(upper=2)
    categories = dict.fromkeys(ITEMS, (1, 2, 3)) | {"Q1": (1, 2)}
    return si.Ordinal(table, categories, family, scales=SCALES, discrimination=True)


def build_repeated_measures():
    """Give each person two responses to each item."""
    tables = [to_long(simulate_rasch(TWO_NODES, PERSON_COUNT, 3, seed=seed)) for seed in (1, 2)]
    table = pd.concat([table.assign(wave=wave) for wave, table in enumerate(tables)])
    formula = f"0 + item:node + node:wave + {PERSON_TERM}"
    layout = {"person": "id", "item": "question", "response": "answer", "occasion": "wave"}
    return si.IRTree(table, TWO_NODES, formula, **layout)


CASES = {
    "one trait": lambda: build_tree(TWO_NODES, "0 + item:node + (1 | person)"),
    "complete": lambda: build_tree(TWO_NODES, missing=0),
    "three traits": lambda: build_tree(MIDPOINT),
    "uncorrelated": lambda: build_tree(TWO_NODES, "0 + item:node + (0 + node || person)"),
    "random items": lambda: build_tree(TWO_NODES, f"0 + node + (0 + node | item) + {PERSON_TERM}"),
    "formula covariates": lambda: build_tree(MIDPOINT, f"0 + item:node + node:age + {PERSON_TERM}"),
    "item by group": lambda: build_tree(
        TWO_NODES, f"0 + item:node + item:factor(group) + age + {PERSON_TERM}"
    ),
    "2PL regression": lambda: build_tree(MIDPOINT, discrimination=["direction"], regression="age"),
    "groups and DIF": lambda: build_tree(
        TWO_NODES,
        discrimination=["node1"],
        regression="age",
        groups=si.Groups("group", sds=True, dif=["node1"]),
    ),
    "schools": lambda: build_tree(
        TWO_NODES, f"0 + item:node + (0 + node | school) + {PERSON_TERM}", discrimination=True
    ),
    "graded scales": lambda: build_ordinal("graded", scales=SCALES, regression="age"),
    "partial credit": lambda: build_ordinal("partial_credit"),
    "generalised partial credit": lambda: build_ordinal(
        "partial_credit", discrimination=True, groups=si.Groups("group", sds=True, dif=True)
    ),
    "repeated measures": build_repeated_measures,
    "offsets": lambda: build_tree(
        TWO_NODES,
        f"0 + item:node + age + offset(shift) + {PERSON_TERM}",
        item_data=pd.DataFrame({"shift": [0.5, -1, 0, 2, 0, 1]}, ITEMS),
    ),
    "person offsets": lambda: build_tree(TWO_NODES, "0 + item:node + offset(group) + (1 | person)"),
    "content loading": lambda: build_tree(MIDPOINT, content_loading=True, regression="age"),
    "content loading in schools": lambda: build_tree(
        si.Tree.midpoint([1, 2, 3, 4]),
        "0 + item:node + (0 + trait | school) + (0 + trait | person)",
        content_loading=True,
        discrimination=True,
    ),
    "acquiescence shift": lambda: build_tree(
        si.Tree.midpoint([1, 2, 3]),
        "0 + item:node + (1 | school) + (0 + trait | person)",
        acquiescence="shift",
        reverse=ITEMS[:2],
        discrimination=["direction"],
    ),
    "style": lambda: si.Ordinal(
        simulate_table(MIDPOINT),
        MIDPOINT.categories,
        "partial_credit",
        items=ITEMS,
        styles={"own": [1.5, 0, -0.5, 0, 1.25]},
        discrimination=True,
        groups=si.Groups("group", sds=True, dif=True),
    ),
    "3PL": lambda: build_tree(BINARY, guessing=True, discrimination=True, regression="age"),
    "guessing in two scales": lambda: build_tree(BINARY, guessing=True, scales=SCALES),
    "unequal items": lambda: build_unequal_items("partial_credit"),
    "unequal graded items": lambda: build_unequal_items("graded"),
}
