"""The benchmark cases: data sets and their stanirt models.

The data are simulated, except in rasch-316, binomial-20, gaussian-300 and the cases whose
constructor is named ``load_*``. Published timings depend on the seeds and on the order of the
random draws.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import stanirt as si

ITEM_MODEL_PRIORS = {"b": "normal(0, 3)", "sd": "student_t(3, 0, 2.5)"}
SCORE_PRIORS = {"b": "normal(0, 100)", "precision": "gamma(0.1, 0.1)"}
SALARY_PRIORS = {"b": "normal(0, 100)", "sd": "normal(0, 100)", "sigma": "normal(0, 100)"}
TWENTY_SCORES = [1, 0, 10, 4, 10, 10, 10, 6, 4, 10, 1, 9, 0, 5, 10, 7, 1, 9, 2, 8]
COVARIATES = ("x", "x2")
RATINGS = [1, 2, 3, 4, 5]
REVERSED_ITEMS = ["E2", "E4", "E6", "E8", "E10"]
FORMULAS = {
    "rasch": "0 + item:node + (0 + node | person)",
    "random_items": "0 + node + (0 + node | item) + (0 + node | person)",
    "covariates": "0 + item:node + node:x + (0 + node | person)",
}


@dataclass(frozen=True)
class Case:
    """A data set, with a constructor of its stanirt model. `kind` selects the peers' model."""

    kind: str
    table: pd.DataFrame
    build_model: Callable[[], si.IRTree | si.Model | si.StudentAbility]
    tree: si.Tree | None = None
    items: list[str] = field(default_factory=list)

    def build_node_rows(self) -> pd.DataFrame:
        """Expand a tree's responses to node rows, with integer codes and any covariates."""
        rows = self.tree.expand(self.table.reset_index(drop=True), items=self.items)
        codes = {name: rows[name].cat.codes.astype(int) for name in ("person", "item", "node")}
        covariates = self.table.filter(COVARIATES).iloc[codes["person"]].set_axis(rows.index)
        return rows.assign(**codes).join(covariates)


def simulate_responses(
    person_count,
    item_count,
    tree,
    *,
    log_discrimination_sd=0.0,
    has_covariate=False,
    response_rate=1.0,
    seed=1,
):
    """Simulate a wide table from a tree with one correlated trait per node."""
    rng = np.random.default_rng(seed)
    node_count = len(tree.nodes)
    correlation = np.where(np.eye(node_count), 1, 0.4)
    traits = 1.2 * rng.multivariate_normal(np.zeros(node_count), correlation, person_count)
    # Unused values are drawn too, so that the options do not shift the random stream.
    covariate = rng.normal(size=person_count)
    if has_covariate:
        traits += 0.4 * covariate[:, None]
    discrimination = np.exp(log_discrimination_sd * rng.normal(size=(item_count, node_count)))
    easiness = rng.normal(0.3, 0.8, (item_count, node_count))
    eta = traits[:, None] * discrimination + easiness

    # Inverse transform sampling of the categories.
    cumulative_probabilities = tree.probabilities(expit(eta)).cumsum(axis=2)
    uniforms = rng.random((person_count, item_count, 1))
    category_indices = (uniforms > cumulative_probabilities).sum(axis=2)
    item_names = [f"Q{index + 1}" for index in range(item_count)]
    table = pd.DataFrame(category_indices + 1.0, columns=item_names)
    table = table.where(rng.random(table.shape) < response_rate)
    return table.assign(x=covariate) if has_covariate else table


def build_tree_case(kind, table, tree, items=None):
    items = items or [name for name in table if name not in COVARIATES]
    options = {"discrimination": True} if kind == "2pl" else {"formula": FORMULAS[kind]}
    if "x2" in table:
        options["formula"] += " + node:x2"
    build_model = partial(si.IRTree, table, tree, items=items, priors=ITEM_MODEL_PRIORS, **options)
    return Case(kind, table, build_model, tree, items)


def load_verbal_aggression_case():
    table = si.datasets.verbal_aggression()
    tree = si.Tree.linear(["no", "perhaps", "yes"])
    return build_tree_case("rasch", table, tree, list(table.columns[2:]))


def simulate_tree_case(kind, person_count, item_count, category_count, response_rate=1.0):
    tree = si.Tree.linear(range(1, category_count + 1))
    table = simulate_responses(
        person_count,
        item_count,
        tree,
        log_discrimination_sd=0.3 if kind == "2pl" else 0.0,
        has_covariate=kind == "covariates",
        response_rate=response_rate,
    )
    return build_tree_case(kind, table, tree)


def simulate_graded_case(person_count, item_count):
    rng = np.random.default_rng(2)
    traits = 1.5 * rng.normal(size=(person_count, 1))
    discrimination = np.exp(rng.normal(0, 0.3, item_count))
    errors = rng.logistic(size=(person_count, item_count))
    easiness = rng.normal(0, 0.5, item_count)
    latent_responses = traits * discrimination + errors + easiness
    categories = np.digitize(latent_responses, [-2, -0.7, 0.7, 2]) + 1
    table = pd.DataFrame(categories).add_prefix("Q")
    build_model = partial(si.Ordinal, table, [1, 2, 3, 4, 5], priors=ITEM_MODEL_PRIORS)
    return Case("graded", table, build_model)


def build_student_case(student_count):
    """Use `TWENTY_SCORES` for 20 students, and simulated scores for any other count."""
    if student_count == len(TWENTY_SCORES):
        scores = TWENTY_SCORES
    else:
        rng = np.random.default_rng(3)
        abilities = expit(rng.normal(0.5, 1.5, student_count))
        scores = rng.binomial(10, abilities)
    table = pd.DataFrame({"score": scores, "trials": 10, "student": range(student_count)})
    build_model = partial(si.StudentAbility, table["score"], 10, priors=SCORE_PRIORS)
    return Case("binomial", table, build_model)


def build_school_case(table, trials):
    """Regress ability on the columns `COVARIATES` of `table`, with an intercept per school."""
    build_model = partial(
        si.StudentAbility,
        table["score"],
        trials,
        data=table,
        formula=" + ".join([*COVARIATES, "(1 | school)"]),
        priors=ITEM_MODEL_PRIORS,
    )
    return Case("schools", table.assign(trials=trials), build_model)


def simulate_school_case(student_count, school_count):
    rng = np.random.default_rng(5)
    school = rng.integers(school_count, size=student_count)
    table = pd.DataFrame({"school": school, "x": rng.integers(2, size=student_count)})
    table["x2"] = rng.normal(size=student_count)
    school_effects = rng.normal(0, 0.5, school_count)
    mean = 0.3 - 0.2 * table["x"] + 0.4 * table["x2"] + school_effects[school]
    table["score"] = rng.binomial(30, expit(rng.normal(mean, 0.8)))
    return build_school_case(table, 30)


def build_salary_case(table):
    build_model = partial(si.Model, "Y ~ X + (X || GID/KID)", table, priors=SALARY_PRIORS)
    return Case("gaussian", table, build_model)


def simulate_salary_case(industry_count, company_count, worker_count):
    rng = np.random.default_rng(4)
    company = np.repeat(np.arange(company_count), worker_count // company_count)
    industry = company % industry_count
    experience = rng.integers(0, 35, len(company))
    industry_intercepts = rng.normal(0, 100, industry_count)
    company_intercepts = rng.normal(0, 30, company_count)
    industry_slopes = rng.normal(0, 8, industry_count)
    company_slopes = rng.normal(0, 5, company_count)
    intercept = 300 + industry_intercepts[industry] + company_intercepts[company]
    slope = 15 + industry_slopes[industry] + company_slopes[company]
    salary = rng.normal(intercept + slope * experience, 65)
    table = pd.DataFrame({"X": experience, "Y": salary, "KID": company + 1, "GID": industry + 1})
    return build_salary_case(table)


def read_data_set(name):
    """Read a data set that is not in the repository, from the directory in ``STANIRT_DATA``."""
    from tests.simulated import DATA_DIRECTORY

    return pd.read_csv(DATA_DIRECTORY / name)


def load_salary_case():
    return build_salary_case(read_data_set("salary_3.csv"))


def read_jackson_scale(scale_name, rows):
    items = [f"{scale_name}{number}" for number in range(1, 11)]
    return read_data_set("jackson.csv")[items].iloc[rows].dropna(how="all")


def load_jackson_case(scale_name, rows):
    """Fit a midpoint tree to one Big Five scale."""
    return build_tree_case("rasch", read_jackson_scale(scale_name, rows), si.Tree.midpoint(RATINGS))


def build_option_case(kind, model_class, table, *arguments, **options):
    """Build a case of option_peer_models.py."""
    build_model = partial(model_class, table, *arguments, priors=ITEM_MODEL_PRIORS, **options)
    return Case(kind, table, build_model)


def load_guessing_case():
    table = read_data_set("sat12.csv")
    tree = si.Tree.linear([0, 1])
    return build_option_case("3pl", si.IRTree, table, tree, discrimination=True, guessing=True)


def load_styles_case(person_count):
    table = read_jackson_scale("E", slice(person_count))
    return build_option_case(
        "styles", si.Ordinal, table, RATINGS, "partial_credit", styles=["extreme"]
    )


def load_content_case(person_count):
    table = read_jackson_scale("E", slice(person_count))
    tree = si.Tree.midpoint(RATINGS)
    return build_option_case("content", si.IRTree, table, tree, content_loading=True)


def load_acquiescence_case(kind, person_count):
    """Restore the responses as they were given: the file has the reversed items keyed."""
    table = read_jackson_scale("E", slice(person_count))
    table[REVERSED_ITEMS] = 6 - table[REVERSED_ITEMS]
    tree = si.Tree.midpoint(RATINGS)
    return build_option_case(
        kind, si.IRTree, table, tree, acquiescence=kind, reverse=REVERSED_ITEMS
    )


def load_categories_case(person_count):
    """Fit a graded model, after merging the two categories of each side in the last five items."""
    table = read_jackson_scale("E", slice(person_count))
    merged_items = table.columns[5:]
    table[merged_items] = np.sign(table[merged_items] - 3) + 2
    categories = dict.fromkeys(table, RATINGS) | dict.fromkeys(merged_items, RATINGS[:3])
    return build_option_case("categories", si.Ordinal, table, categories)


def load_pirls_case():
    """Fit a skip node and an accuracy node to every fourth student. 9 marks an omitted item."""
    table = read_data_set("pirls_missing.csv").iloc[::4, 3:]
    tree = si.Tree([[0, None], [1, 0], [1, 1]], categories=[9, 0, 1], nodes=["answer", "correct"])
    return build_tree_case("rasch", table, tree)


def load_pisa_case():
    """Regress the number of correct mathematics items on gender and socio-economic status."""
    data = read_data_set("pisa_schools.csv")
    responses = data.filter(regex=r"^M\d")
    table = pd.DataFrame({"school": data["idschool"], "x": data["female"], "x2": data["hisei"]})
    return build_school_case(table.assign(score=responses.sum(axis=1)), responses.shape[1])


def load_sat12_case():
    return build_tree_case("2pl", read_data_set("sat12.csv"), si.Tree.linear([0, 1]))


def load_bfi_case():
    """Regress the three traits of the neuroticism scale on gender and age, for 1,000 persons."""
    data = read_data_set("bfi.csv").head(1000)
    table = data.filter(regex=r"^N\d$").assign(x=data["gender"] - 1, x2=data["age"] / 10 - 3)
    # The nodes are agreement, a response beyond the mildest, and the extreme one.
    mapping = [[0, 1, 1], [0, 1, 0], [0, 0, None], [1, 0, None], [1, 1, 0], [1, 1, 1]]
    tree = si.Tree(mapping, categories=[1, 2, 3, 4, 5, 6], nodes=["agree", "firm", "extreme"])
    return build_tree_case("covariates", table, tree)


# The constructor of each case. The number in a name counts persons, students or rows.
CASES = {
    "rasch-316": load_verbal_aggression_case,
    "rasch-800": partial(simulate_tree_case, "rasch", 800, 10, 4),
    "rasch-2000": partial(simulate_tree_case, "rasch", 2000, 10, 4),
    "random_items-100": partial(simulate_tree_case, "random_items", 100, 15, 3),
    "random_items-600": partial(simulate_tree_case, "random_items", 600, 20, 3),
    "2pl-300": partial(simulate_tree_case, "2pl", 300, 9, 3),
    "2pl-1000": partial(simulate_tree_case, "2pl", 1000, 12, 3),
    "covariates-150": partial(simulate_tree_case, "covariates", 150, 8, 3),
    "covariates-900": partial(simulate_tree_case, "covariates", 900, 12, 3),
    "sparse-200": partial(simulate_tree_case, "random_items", 200, 100, 3, response_rate=0.1),
    "sparse-800": partial(simulate_tree_case, "random_items", 800, 300, 3, response_rate=0.04),
    "sparse_2pl-800": partial(simulate_tree_case, "2pl", 800, 100, 3, response_rate=0.15),
    "graded-300": partial(simulate_graded_case, 300, 9),
    "graded-1000": partial(simulate_graded_case, 1000, 12),
    "jackson-800": partial(load_jackson_case, "A", slice(3000, 3800)),
    "jackson-9051": partial(load_jackson_case, "E", slice(None)),
    "pirls-870": load_pirls_case,
    "sat12-600": load_sat12_case,
    "bfi-1000": load_bfi_case,
    "3pl-600": load_guessing_case,
    "styles-400": partial(load_styles_case, 400),
    "content-400": partial(load_content_case, 400),
    "shift-400": partial(load_acquiescence_case, "shift", 400),
    "mixture-400": partial(load_acquiescence_case, "mixture", 400),
    "categories-400": partial(load_categories_case, 400),
    "binomial-20": partial(build_student_case, 20),
    "binomial-2000": partial(build_student_case, 2000),
    "pisa-565": load_pisa_case,
    "schools-2000": partial(simulate_school_case, 2000, 80),
    "gaussian-300": load_salary_case,
    "gaussian-3000": partial(simulate_salary_case, 10, 200, 3000),
}
