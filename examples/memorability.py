"""Ease of memorising meaningful and nonsense words: eight item response trees.

This reproduces Yamane's analysis in chapter 18 of Fun Bayesian Modeling 2. Its data files,
EOLdatM.csv and EOLdatN.csv, are available from the publisher and are not included. Without them,
the data is simulated.

Usage: python memorability.py [EOLdatM.csv EOLdatN.csv] [--out DIRECTORY]
"""

import argparse
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import expit

import stanirt as si

TREES = {"linear": si.Tree.linear([1, 2, 3, 4]), "nested": si.Tree.nested([1, 2, 3, 4])}
# The nested tree's first node chooses a pair of categories; the other two choose within a pair.
NODE_STAGES = pd.DataFrame({"stage": ["first", "second", "second"]}, index=TREES["nested"].nodes)
# The tree and formula of each model.
MODELS = {
    "1 linear": ("linear", "value ~ 0 + node + item + (1 | person)"),
    "1 nested": ("nested", "value ~ 0 + node + item + (1 | person)"),
    "2 nested": ("nested", "value ~ 0 + node + item + (0 + node | person)"),
    "3 nested": ("nested", "value ~ 0 + node + item + (0 + stage | person)"),
}
# The mean and SD of the simulated words' difficulties, on the logit scale.
CONDITIONS = {"meaningful": (-0.6, 1.0), "nonsense": (0.9, 0.4)}


def simulate_conditions(person_count=10, word_count=20):
    """Simulate each condition's ratings of words, from 1 (easy) to 4 (hard)."""
    rng = np.random.default_rng(1)
    tree = TREES["nested"]
    words = [f"word{index + 1}" for index in range(word_count)]
    conditions = {}
    for condition, (mean_difficulty, difficulty_sd) in CONDITIONS.items():
        word_effects = rng.normal(0, difficulty_sd, (word_count, 1))
        person_effects = rng.normal(0, 0.9, (person_count, 1, 1))
        person_node_effects = rng.normal(0, 0.5, (person_count, 1, len(tree.nodes)))
        eta = mean_difficulty + word_effects + person_effects + person_node_effects
        cumulative_probabilities = tree.probabilities(expit(eta)).cumsum(axis=2)
        uniforms = rng.random((person_count, word_count, 1))
        ratings = 1 + (uniforms > cumulative_probabilities).sum(axis=2)
        conditions[condition] = pd.DataFrame(ratings, columns=words)
    return conditions


def read_condition(path, encoding):
    """Read one condition's ratings, indexed by the person IDs in the first column."""
    table = si.read_table(path, encoding=encoding)
    return table.set_index(table.columns[0]) if table.index.dtype.kind == "i" else table


def build_models(conditions):
    """Return the models by condition and model name."""
    return {
        (condition, model_name): si.IRTree(table, TREES[tree_name], formula, node_data=NODE_STAGES)
        for condition, table in conditions.items()
        for model_name, (tree_name, formula) in MODELS.items()
    }


def save_plot(ax, path):
    ax.figure.savefig(path, dpi=120)
    plt.close("all")


def report_fit(fit, condition, model_name, output_directory):
    """Print the node effects, and save the fit with its item and trace plots."""
    max_r_hat = fit.diagnostics()["value"]["r_hat"]
    print(f"{condition}, model {model_name}: largest R-hat {max_r_hat:.3f}")
    print(fit.summary("b").iloc[:3, :4].round(2), end="\n\n")
    path_prefix = output_directory / f"{condition} {model_name}"
    fit.save(f"{path_prefix}.nc")
    save_plot(si.plots.items(fit, node="node1"), f"{path_prefix} items.png")
    node_terms = [f"node[{node}]" for node in TREES["nested"].nodes]
    az.plot_trace(fit.idata, var_names=["b", "sd_person"], coords={"term": node_terms})
    save_plot(plt.gca(), f"{path_prefix} trace.png")


def plot_node_probabilities(fits, conditions, output_directory):
    """Plot each model's node probabilities in the two conditions side by side."""
    # At the reference item, these are the inverse logits of the printed node effects. If the
    # conditions have different reference items, the plots use the mean over items instead.
    reference_items = {table.columns[0] for table in conditions.values()}
    item = reference_items.pop() if len(reference_items) == 1 else None
    for model_name in MODELS:
        fits_by_condition = {condition: fits[condition, model_name] for condition in conditions}
        ax = si.plots.nodes(fits_by_condition, item=item)
        save_plot(ax, output_directory / f"nodes {model_name}.png")


def print_comparison(fits, condition, unit):
    """Print LOO and WAIC on the deviance scale."""
    tables = {}
    for criterion in ("loo", "waic"):
        ranking = si.compare(fits, unit=unit, criterion=criterion)
        tables[criterion.upper()] = ranking[["deviance", "deviance_se"]]
    print(f"{condition}, by {unit}:")
    print(pd.concat(tables, axis=1).round(1), end="\n\n")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", help="the meaningful and the nonsense condition")
    parser.add_argument("--encoding", default="utf-8", help="the text encoding of the files")
    parser.add_argument(
        "--out", type=Path, default=Path("memorability"), help="the output directory"
    )
    arguments = parser.parse_args()
    if len(arguments.files) not in (0, 2):
        parser.error(f"expected two files or none; got {len(arguments.files)}")
    return arguments


def main():
    arguments = parse_arguments()
    if arguments.files:
        conditions = {
            condition: read_condition(path, arguments.encoding)
            for condition, path in zip(CONDITIONS, arguments.files, strict=True)
        }
    else:
        print("No files were given, so the data is SIMULATED and the results are not the book's.\n")
        conditions = simulate_conditions()
    output_directory = arguments.out
    output_directory.mkdir(parents=True, exist_ok=True)
    for tree_name, tree in TREES.items():
        print(tree, end="\n\n")
        save_plot(si.plots.tree(tree), output_directory / f"tree {tree_name}.png")

    fits = si.fit_many(build_models(conditions), seed=1)
    for (condition, model_name), fit in fits.items():
        report_fit(fit, condition, model_name, output_directory)
    plot_node_probabilities(fits, conditions, output_directory)

    for condition in conditions:
        condition_fits = {name: fits[condition, name] for name in MODELS}
        nested_fits = {name: fit for name, fit in condition_fits.items() if "nested" in name}
        # Node rows reproduce brms's values, but different trees are comparable only by response.
        print_comparison(nested_fits, condition, unit="node")
        print_comparison(condition_fits, condition, unit="response")
    print(f"Plots and saved fits are in {output_directory}")


if __name__ == "__main__":
    main()
