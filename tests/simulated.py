"""Data and models for the tests. The simulations are independent of the package's simulator."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import stanirt as si

# The directory of the data sets that the repository does not include.
DATA_DIRECTORY = Path(
    os.environ.get("STANIRT_DATA") or Path(__file__).parents[2] / "shared" / "data"
)
VERBAL_PRIORS = {"b": "normal(0, 3)", "sd": "student_t(3, 0, 2.5)"}
VERBAL_TREE = si.Tree.linear(["no", "perhaps", "yes"])
# The values of `simulate_students`. The coefficients are the intercept, female and income.
STUDENT_COEFFICIENTS = [-0.8, -0.5, 0.02]
SCHOOL_SD = 0.7
STUDENT_SD = 0.8


def build_verbal_model(formula="0 + item:node + (0 + node | person)", **options):
    table = si.datasets.verbal_aggression()
    default_options = {"items": table.columns[2:], "priors": VERBAL_PRIORS}
    return si.IRTree(table, VERBAL_TREE, formula, **(default_options | options))


def draw_traits(rng, persons, sd, cor):
    """Draw multivariate normal traits, as persons by traits."""
    sd = np.asarray(sd, dtype=float)
    correlation = build_correlation_matrix(len(sd), cor)
    return rng.multivariate_normal(np.zeros(len(sd)), correlation, persons) * sd


def draw_exact_traits(rng, persons, sd, cor):
    """Draw traits with a sample mean of 0 and exactly these sample SDs and correlations.

    Otherwise the errors of all estimates would share the sampling error of those moments.
    """
    noise = rng.normal(size=(persons, len(sd)))
    orthonormal_noise = np.linalg.qr(noise - noise.mean(axis=0)).Q
    whitened_noise = orthonormal_noise * np.sqrt(persons)
    cholesky_factor = np.linalg.cholesky(build_correlation_matrix(len(sd), cor))
    return whitened_noise @ cholesky_factor.T * sd


def draw_categories(rng, probabilities, categories):
    """Draw a wide table of responses from probabilities, as persons by items by categories."""
    person_count, item_count, _ = probabilities.shape
    uniforms = rng.random((person_count, item_count, 1))
    category_indices = (uniforms > probabilities.cumsum(axis=2)).sum(axis=2)
    item_names = [f"Q{index + 1}" for index in range(item_count)]
    return pd.DataFrame(np.array(categories)[category_indices], columns=item_names)


def simulate_responses(rng, tree, eta):
    """Draw a wide table of responses from logits, as persons by items by nodes."""
    return draw_categories(rng, tree.probabilities(expit(eta)), tree.categories)


def simulate_rasch(tree, persons, items, *, sd=1.2, cor=0.4, shift=0.0, missing=0.0, seed=0):
    """Simulate a wide table from a Rasch tree with one trait per node.

    `shift` is added to the logits, and `missing` is the probability that a response is missing.
    """
    rng = np.random.default_rng(seed)
    node_count = len(tree.nodes)
    traits = draw_traits(rng, persons, np.broadcast_to(sd, node_count), cor)
    easiness = rng.normal(0.3, 0.8, (items, node_count))
    table = simulate_responses(rng, tree, traits[:, None] + easiness + shift)
    if missing:
        table = table.mask(rng.random(table.shape) < missing)
    return table


def to_long(wide):
    """Convert a wide table to one with the columns ``id``, ``question`` and ``answer``."""
    table = wide.rename_axis("id").reset_index()
    return table.melt("id", var_name="question", value_name="answer")


def build_correlation_matrix(size, off_diagonal):
    return np.where(np.eye(size), 1, off_diagonal)


def simulate_students(student_count=240, school_count=20, trials=12, seed=1):
    """Return students whose income is skewed and far from 0, with their true abilities."""
    rng = np.random.default_rng(seed)
    schools = rng.permutation(student_count) % school_count
    table = pd.DataFrame(
        {
            "female": rng.integers(2, size=student_count),
            "income": 40 + rng.lognormal(2.5, 0.8, student_count),
            "school": [f"s{school}" for school in schools],
            "class": rng.integers(2, size=student_count),
            "trials": trials,
        },
        index=[f"pupil{number}" for number in rng.permutation(student_count)],
    )
    mean = STUDENT_COEFFICIENTS[0] + table[["female", "income"]] @ STUDENT_COEFFICIENTS[1:]
    mean += rng.normal(0, SCHOOL_SD, school_count)[schools]
    abilities = expit(rng.normal(mean, STUDENT_SD))
    return table.assign(score=rng.binomial(trials, abilities), ability=abilities)
