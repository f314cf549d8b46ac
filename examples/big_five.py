"""Response styles in a Big Five questionnaire: two response trees and the graded response model.

Jackson's data (2012, doi:10.6084/m9.figshare.96542.v3) is not included; without a file, the data
is simulated. The file's items must be named E1, A1, C1, N1, O1, E2, ..., with responses from 1 to 5
that are already reverse-keyed.

Usage: python big_five.py [FILE] [--persons 500]
"""

import argparse

import numpy as np
import pandas as pd

import stanirt as si

SCALE_NAMES = "EACNO"
CATEGORIES = [1, 2, 3, 4, 5]
TREE = si.Tree.midpoint(CATEGORIES)


def read_responses(path, person_count):
    """Return a random sample of the file's persons, and the items of each scale."""
    table = si.read_table(path)
    table = table.sample(min(person_count, len(table)), random_state=1)
    scales = {name: list(table.filter(regex=rf"^{name}\d+$")) for name in SCALE_NAMES}
    return table, {name: items for name, items in scales.items() if items}


def simulate_responses(person_count):
    """Return responses to four items per scale, and the items of each scale."""
    scales = {name: [f"{name}{number}" for number in range(1, 5)] for name in SCALE_NAMES}
    items = [item for scale_items in scales.values() for item in scale_items]
    # This model only defines the structure to simulate from, so its responses are placeholders.
    placeholder_table = pd.DataFrame(3, index=range(2), columns=items)
    generating_model = si.IRTree(placeholder_table, TREE, scales=scales)
    node_means = np.repeat([-1.2, 0.5, -0.7], len(items))
    parameters = {
        "b": np.random.default_rng(1).normal(node_means, 0.4),
        "sd_person": [2, 2, 2, 2, 2, 0.7, 1.3],
        "cor_person": 0.15,
    }
    return generating_model.simulate(parameters, design=person_count, seed=1).data, scales


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", nargs="?", help="a table with a row per person and a column per item")
parser.add_argument("--persons", type=int, default=500, help="the sample size (default: 500)")
arguments = parser.parse_args()

if arguments.file:
    table, scales = read_responses(arguments.file, arguments.persons)
else:
    print("No file was given, so the data is SIMULATED.\n")
    table, scales = simulate_responses(arguments.persons)

models = {
    "Rasch tree": si.IRTree(table, TREE, scales=scales),
    "2PL tree": si.IRTree(table, TREE, scales=scales, discrimination=["direction"]),
    "graded": si.Ordinal(table, CATEGORIES, scales=scales),
}
print(models["2PL tree"], end="\n\n")
fits = {name: model.fit(seed=1) for name, model in models.items()}
print(si.compare(fits).round(1).to_string(), end="\n\n")

tree_fit = fits["2PL tree"]
trait_summary = tree_fit.summary(["sd_person", "cor_person"])
print(trait_summary.iloc[:, :4].round(2).to_string(), end="\n\n")
print(tree_fit.reliability().round(2), end="\n\n")

tree_scores = tree_fit.persons()["mean"].unstack()[list(scales)]
graded_scores = fits["graded"].persons()["mean"].unstack()[list(scales)]
print("Correlation of the trait scores with and without response styles:")
print(tree_scores.corrwith(graded_scores).round(2))
si.report(fits, "big_five.html")
