"""The models whose reference output from R is stored in this directory.

`python -m tests.references.models [NAME ...]` regenerates the brms output with the Rscript on the
PATH. The Big Five models need the external data directory (see tests/conftest.py).
"""

import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import stanirt as si
from tests.simulated import DATA_DIRECTORY, VERBAL_PRIORS, VERBAL_TREE, build_verbal_model

REFERENCE_DIRECTORY = Path(__file__).parent
BIG_FIVE_FILE = "jackson_vignette_321.csv"

# The data and priors of jags/models.R.
JAGS_SCORES = [1, 0, 10, 4, 10, 10, 10, 6, 4, 10, 1, 9, 0, 5, 10, 7, 1, 9, 2, 8]
JAGS_PRIORS = {"b": "normal(0, 100)", "precision": "gamma(0.1, 0.1)"}

BOOK_FORMULAS = {
    1: "value ~ 0 + node + item + (1 | person)",
    2: "value ~ 0 + node + item + (0 + node | person)",
    3: "value ~ 0 + node + item + (0 + stage | person)",
}
STAGES = pd.DataFrame({"stage": ["first", "second", "second"]}, index=["node1", "node2", "node3"])


@dataclass(frozen=True)
class ReferenceModel:
    """A model and the settings of its stored brms run, which had four chains."""

    build_model: Callable[[], si.IRTree | si.Ordinal | si.Model]
    draws_per_chain: int
    adapt_delta: float
    seed: int = 1

    def write_script(self, output_directory):
        """Call `write_r`, and put this run's seed in the script."""
        self.build_model().write_r(output_directory)
        path = output_directory / "model.R"
        path.write_text(path.read_text().replace("seed = 1,", f"seed = {self.seed},"))


def build_book_model(build_tree, formula_number):
    """Build a model of simulated ratings by 10 persons of 20 items.

    No item separates the responses completely, so flat priors give a proper posterior.
    """
    ratings = pd.read_csv(REFERENCE_DIRECTORY / "simulated_ratings.csv", index_col=0)
    tree = build_tree([1, 2, 3, 4])
    return si.IRTree(ratings, tree, BOOK_FORMULAS[formula_number], node_data=STAGES, priors="brms")


def build_regression_model():
    """Build a model with default priors, an uncentred covariate, and nested and crossed groups."""
    rng = np.random.default_rng(5)
    data = pd.DataFrame({"class": np.repeat(np.arange(24), 8), "rater": np.tile(np.arange(8), 24)})
    data["school"] = data["class"] // 3
    data["year"] = rng.integers(0, 9, 192) + 20
    data["form"] = rng.choice(["A", "B"], 192)
    effects = sum(rng.normal(0, 0.5, 24)[data[name]] for name in ("class", "school", "rater"))
    noise = rng.normal(0, np.where(data["form"] == "A", 0.4, 0.8))
    data["y"] = np.exp(0.05 * data["year"] + effects + noise)
    formula = "y ~ year + form + (1 | school/class) + (1 | rater)"
    return si.Model(formula, data, "lognormal", sigma_by="form")


def build_verbal_random_items_model():
    return build_verbal_model("0 + node + (0 + node | item) + (0 + node | person)")


def load_verbal_curse_items():
    """Load every third item of the verbal aggression data: the eight about cursing."""
    return si.datasets.verbal_aggression().iloc[:, 2::3]


def build_verbal_2pl_model():
    responses = load_verbal_curse_items()
    return si.IRTree(responses, VERBAL_TREE, discrimination=["node1"], priors=VERBAL_PRIORS)


def build_verbal_ordinal_model(family):
    categories = ["no", "perhaps", "yes"]
    return si.Ordinal(load_verbal_curse_items(), categories, family, priors=VERBAL_PRIORS)


def build_poisson_model():
    """Build a model of simulated counts, with default priors, an offset and varying slopes."""
    rng = np.random.default_rng(6)
    site = np.repeat(np.arange(12), 8)
    data = pd.DataFrame({"site": site, "year": np.tile(np.arange(2011, 2019), 12)})
    data["method"] = rng.choice(list("ABCD"), 96)
    data["hours"] = rng.integers(20, 200, 96)
    intercepts, slopes = rng.normal([-3, 0.1], [0.5, 0.1], (12, 2)).T
    log_rates = intercepts[site] + slopes[site] * (data["year"] - 2014)
    data["count"] = rng.poisson(data["hours"] * np.exp(log_rates + 0.4 * (data["method"] == "B")))
    formula = "count ~ 0 + method + year + offset(log(hours)) + (year | site)"
    return si.Model(formula, data, "poisson")


def build_default_dif_model():
    """Build a partial credit model with default priors, a covariate and DIF without anchors."""
    data = si.datasets.verbal_aggression().head(70)
    return si.Ordinal(
        data,
        VERBAL_TREE.categories,
        "partial_credit",
        items=data.columns[2:14:3],
        regression="Anger",
        groups=si.Groups("Gender", dif=True),
    )


def simulate_school_table():
    """Simulate six binary items for 72 persons in 9 schools, whose 3 regions differ in SD."""
    rng = np.random.default_rng(7)
    school = np.arange(72) % 9
    region = school % 3
    traits = rng.normal(0, 0.8, 9)[school] + rng.normal(0, 1 + 0.5 * region)
    logits = np.outer(traits, np.linspace(0.8, 1.6, 6)) + np.linspace(-1, 1, 6)
    responses = pd.DataFrame((rng.logistic(logits) > 0).astype(int)).add_prefix("Q")
    return responses.assign(school=school, region=region)


def build_school_model(formula=None, **options):
    data = simulate_school_table()
    return si.IRTree(data, si.Tree.linear([0, 1]), formula, items=data.columns[:6], **options)


def build_school_2pl_model():
    # The prior excludes an SD near 0, where brms's centred log discriminations diverge.
    return build_school_model(
        "0 + item + (1 | school) + (1 | person)",
        discrimination=True,
        priors={"sd_discrimination": "gamma(12, 40)"},
    )


def load_big_five():
    return pd.read_csv(DATA_DIRECTORY / BIG_FIVE_FILE).drop(columns="source_row")


def build_big_five_2pl_model():
    tree = si.Tree.midpoint([1, 2, 3, 4, 5])
    return si.IRTree(load_big_five(), tree, discrimination=["direction"], priors=VERBAL_PRIORS)


def build_big_five_ordinal_model(family):
    return si.Ordinal(load_big_five(), [1, 2, 3, 4, 5], family, priors=VERBAL_PRIORS)


REFERENCE_MODELS = {
    "book_linear_1": ReferenceModel(partial(build_book_model, si.Tree.linear, 1), 5000, 0.95),
    "book_linear_2": ReferenceModel(partial(build_book_model, si.Tree.linear, 2), 5000, 0.95),
    "book_linear_3": ReferenceModel(partial(build_book_model, si.Tree.linear, 3), 5000, 0.95),
    "book_nested_1": ReferenceModel(partial(build_book_model, si.Tree.nested, 1), 5000, 0.95),
    "book_nested_2": ReferenceModel(partial(build_book_model, si.Tree.nested, 2), 5000, 0.95),
    # The LOOIC of a shorter run was too noisy to serve as a reference.
    "book_nested_3": ReferenceModel(
        partial(build_book_model, si.Tree.nested, 3), 25_000, 0.95, seed=2
    ),
    "regression": ReferenceModel(build_regression_model, 3000, 0.95),
    "poisson": ReferenceModel(build_poisson_model, 2000, 0.95),
    "verbal_default_dif": ReferenceModel(build_default_dif_model, 1000, 0.8),
    "school_2pl": ReferenceModel(build_school_2pl_model, 1000, 0.9),
    "school_sd_ratios": ReferenceModel(
        partial(build_school_model, groups=si.Groups("region", sds=True)), 1000, 0.9
    ),
    "verbal_fixed_items": ReferenceModel(build_verbal_model, 1000, 0.8),
    "verbal_random_items": ReferenceModel(build_verbal_random_items_model, 1000, 0.8),
    "verbal_2pl": ReferenceModel(build_verbal_2pl_model, 2000, 0.85),
    "verbal_graded": ReferenceModel(partial(build_verbal_ordinal_model, "graded"), 2000, 0.85),
    "verbal_partial_credit": ReferenceModel(
        partial(build_verbal_ordinal_model, "partial_credit"), 2000, 0.85
    ),
    # A shorter run missed the tail of the largest correlation.
    "big_five_2pl": ReferenceModel(build_big_five_2pl_model, 4000, 0.9),
    "big_five_graded": ReferenceModel(partial(build_big_five_ordinal_model, "graded"), 1000, 0.9),
    "big_five_partial_credit": ReferenceModel(
        partial(build_big_five_ordinal_model, "partial_credit"), 1000, 0.8
    ),
}


def assert_all_agree(table):
    """Assert that a `crosscheck` table has rows, and that each of them agrees."""
    assert len(table) > 0
    assert table["agrees"].all(), table[~table["agrees"]].to_string()


def regenerate_reference(name):
    reference = REFERENCE_MODELS[name]
    directory = REFERENCE_DIRECTORY / name
    reference.write_script(directory)
    settings = {"DRAWS": str(reference.draws_per_chain), "ADAPT_DELTA": str(reference.adapt_delta)}
    subprocess.run(["Rscript", "model.R"], cwd=directory, env=os.environ | settings, check=True)
    (directory / "data.csv").unlink()


if __name__ == "__main__":
    for reference_name in sys.argv[1:] or REFERENCE_MODELS:
        regenerate_reference(reference_name)
