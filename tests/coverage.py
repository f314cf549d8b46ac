"""The coverage of 95% intervals under the default priors, on simulated data.

The true values do not come from the priors, so this tests whether the defaults are good, which
simulation-based calibration cannot. The full study is `python -m tests.coverage`.
"""

import argparse
import warnings
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.special import expit

import stanirt as si
from tests.simulated import draw_categories, draw_traits, simulate_responses

PERSON_COVERAGE_RANGE = (0.92, 0.98)
MIN_ITEM_COVERAGE = 0.90
SAMPLER_OPTIONS = {"chains": 1, "draws": 500}
# Items, persons and replications. All intervals of one fit share the error in the trait's mean.
SIZES = [(5, 100, 20), (40, 100, 12), (5, 1000, 6), (40, 1000, 3)]
# A cell that misses a bound is judged on this many times as many new replications.
CONFIRMATION_FACTOR = 4
BINARY_TREE = si.Tree.linear([0, 1])
FIVE_CATEGORIES = [1, 2, 3, 4, 5]


@dataclass(frozen=True)
class Replication:
    """A model of simulated data, and the true values in the order of the fit's tables."""

    model: si.IRTree
    traits: np.ndarray
    intercepts: np.ndarray
    discriminations: np.ndarray | None = None


def simulate_rasch_model(rng, item_count, person_count, is_skewed):
    traits = rng.normal(0, 1.5, (person_count, 1))
    intercepts = rng.uniform(*((-4, -1) if is_skewed else (-1.5, 1.5)), (item_count, 1))
    data = simulate_responses(rng, BINARY_TREE, traits[:, None] + intercepts)
    return Replication(si.IRTree(data, BINARY_TREE), traits, intercepts)


def simulate_2pl_model(rng, item_count, person_count, is_skewed):
    traits = rng.normal(size=(person_count, 1))
    discriminations = rng.uniform(1, 2.5, (item_count, 1))
    difficulties = rng.uniform(*((0.5, 2) if is_skewed else (-1.2, 1.2)), (item_count, 1))
    data = simulate_responses(rng, BINARY_TREE, discriminations * (traits[:, None] - difficulties))
    model = si.IRTree(data, BINARY_TREE, discrimination=True)
    return Replication(model, traits, -discriminations * difficulties, discriminations)


def simulate_graded_model(rng, item_count, person_count, is_skewed):
    traits = rng.normal(size=(person_count, 1))
    discriminations = rng.uniform(*((2.2, 3.8) if is_skewed else (1, 2.5)), (item_count, 1))
    steps = np.array([0.2, 0.9, 1.6, 2.3] if is_skewed else [-1.5, -0.5, 0.5, 1.5])
    difficulties = steps + rng.normal(0, 0.25, (item_count, 1))
    exceedance = expit(discriminations * (traits[:, None] - difficulties))
    probabilities = -np.diff(exceedance, prepend=1, append=0)
    model = si.Ordinal(draw_categories(rng, probabilities, FIVE_CATEGORIES), FIVE_CATEGORIES)
    return Replication(model, traits, -discriminations * difficulties, discriminations)


def simulate_midpoint_model(rng, item_count, person_count, is_skewed):
    tree = si.Tree.midpoint(FIVE_CATEGORIES)
    traits = draw_traits(rng, person_count, [0.9, 1.5, 1.3], 0.3)
    node_levels = np.array([-2, 2.5, -1.5] if is_skewed else [-1, 0, 0])
    intercepts = node_levels + rng.uniform(-1, 1, (item_count, 3))
    data = simulate_responses(rng, tree, traits[:, None] + intercepts)
    return Replication(si.IRTree(data, tree), traits, intercepts)


SIMULATORS = {
    "Rasch": simulate_rasch_model,
    "2PL": simulate_2pl_model,
    "Graded": simulate_graded_model,
    "Midpoint tree": simulate_midpoint_model,
}


def is_covered(table, true_values):
    true_values = np.ravel(true_values)
    return (table["lower"].to_numpy() <= true_values) & (true_values <= table["upper"].to_numpy())


def measure_coverage(name, is_skewed, item_count, person_count, seeds):
    """Return the shares of person and item parameters that their intervals cover."""
    with warnings.catch_warnings(action="ignore", category=si.StanirtWarning):
        replications = []
        for seed in seeds:
            rng = np.random.default_rng([seed, item_count, person_count, is_skewed])
            replications.append(SIMULATORS[name](rng, item_count, person_count, is_skewed))
        models = [replication.model for replication in replications]
        fits = si.fit_many(models, seed=seeds, progress=False, **SAMPLER_OPTIONS)
    persons = []
    items = []
    for replication, fit in zip(replications, fits, strict=True):
        persons.append(is_covered(fit.persons(), replication.traits))
        items.append(is_covered(fit.item_effects(), replication.intercepts))
        if replication.discriminations is not None:
            items.append(is_covered(fit.discriminations(), replication.discriminations))
    return np.concatenate(persons).mean(), np.concatenate(items).mean()


def is_within_bounds(person_coverage, item_coverage):
    lower, upper = PERSON_COVERAGE_RANGE
    return lower <= person_coverage <= upper and item_coverage >= MIN_ITEM_COVERAGE


def evaluate_cell(name, is_skewed, item_count, person_count, replication_count):
    """Return the number of replications that decide the cell, and their two coverages."""
    seeds = range(replication_count)
    coverages = measure_coverage(name, is_skewed, item_count, person_count, seeds)
    if not is_within_bounds(*coverages):
        seeds = range(replication_count, (1 + CONFIRMATION_FACTOR) * replication_count)
        coverages = measure_coverage(name, is_skewed, item_count, person_count, seeds)
    return len(seeds), *coverages


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=SIMULATORS, default=list(SIMULATORS))
    arguments = parser.parse_args()
    print("| Model | Items | Size | Replications | Persons | Item parameters |")
    print("|---|---|---|---|---|---|")
    has_failed = False
    for size, name, is_skewed in product(SIZES, arguments.models, (False, True)):
        replication_count, persons, items = evaluate_cell(name, is_skewed, *size)
        has_failed |= not is_within_bounds(persons, items)
        shape = "skewed" if is_skewed else "symmetric"
        cells = [name, shape, f"{size[0]} x {size[1]}", replication_count]
        cells += [f"{persons:.1%}", f"{items:.1%}"]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
    return int(has_failed)


if __name__ == "__main__":
    raise SystemExit(main())
