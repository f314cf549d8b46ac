"""Simulation-based calibration: the rank of a prior draw in its posterior must be uniform.

Run all designs with `python -m tests.calibration`. All data are simulated.

A design whose p-value is below 0.01 is run again with five times as many new replications, and
fails only if that p-value is below 0.005. The two runs are independent, so a correct sampler fails
one design with probability 0.01 * 0.005, and any design in fewer than 1 of 500 executions.
"""

import argparse
import fnmatch
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy import stats

import stanirt as si
from stanirt.posterior.variables import get_variables
from tests.simulated import simulate_rasch, simulate_students, to_long

ALPHA = 0.01  # the significance level of the first run, for all parameters of a design jointly
CONFIRMATION_ALPHA = 0.005
CONFIRMATION_FACTOR = 5  # replications of the second run, relative to the first
SEED_STRIDE = 10**6  # separates the replication seeds of consecutive base seeds
THINNING = 10  # the retained draws are nearly independent
RETAINED_DRAW_COUNT = 49
RANK_COUNT = RETAINED_DRAW_COUNT + 1
RANKED_LEVEL_COUNT = 2  # levels of each group whose effects are ranked
NULL_SAMPLE_SIZE = 200_000

SAMPLER_OPTIONS = {
    "chains": 1,
    "warmup": 200,
    "draws": THINNING * RETAINED_DRAW_COUNT,
    "target_accept": 0.9,
}
PRIORS = {"b": "normal(0, 1)", "sd": "normal(0, 1.5)"}
# Under these priors, nearly every data set identifies its covariance well enough for the grid.
MODERATE_PRIORS = PRIORS | {"sd_person": "gamma(40, 28)", "cor": "lkj(10)"}
NORMAL_PRIORS = PRIORS | {"b": "student_t(5, 0, 1)", "sigma": "gamma(4, 4)"}
LINEAR_TREE = si.Tree.linear([1, 2, 3])
NESTED_TREE = si.Tree.nested([1, 2, 3, 4])
RATINGS = [1, 2, 3, 4, 5]
CROSSED_FORMULA = "0 + node + (0 + node | item) + (0 + node | person)"


@dataclass(frozen=True)
class CalibrationDesign:
    """A template table, whose responses are replaced in each replication, and its model."""

    table: pd.DataFrame
    build_model: Callable[[pd.DataFrame], si.IRTree | si.Ordinal | si.Model | si.StudentAbility]
    has_default_settings: bool = False  # with reruns, in place of those of `SAMPLER_OPTIONS`


@dataclass(frozen=True)
class CalibrationResult:
    """The outcome of one run of a design."""

    replication_count: int
    parameter_count: int
    p_value: float
    divergence_count: int
    alpha: float = ALPHA

    @property
    def is_uniform(self):
        return self.p_value >= self.alpha


def build_tree_design(tree, person_count, item_count, formula=None, priors=PRIORS, **options):
    responses = simulate_rasch(tree, person_count, item_count)
    items = list(responses)
    table = responses.assign(g=np.arange(person_count) % 2)
    return CalibrationDesign(
        table, lambda data: si.IRTree(data, tree, formula, items=items, priors=priors, **options)
    )


def build_sparse_design():
    table = to_long(simulate_rasch(LINEAR_TREE, 30, 30, missing=0.9)).dropna()
    columns = {"person": "id", "item": "question", "response": "answer"}
    return CalibrationDesign(
        table, lambda data: si.IRTree(data, LINEAR_TREE, CROSSED_FORMULA, priors=PRIORS, **columns)
    )


def build_ordinal_design(model):
    table = simulate_rasch(NESTED_TREE, 15, 4)
    return CalibrationDesign(
        table,
        lambda data: si.Ordinal(data, [1, 2, 3, 4], model, discrimination=True, priors=PRIORS),
    )


def build_option_design(model_class, structure, person_count, item_count, priors=PRIORS, **options):
    """Build a design with default sampler settings. `structure` is a tree, or the categories."""
    tree = structure if isinstance(structure, si.Tree) else si.Tree.linear(structure)
    return CalibrationDesign(
        simulate_rasch(tree, person_count, item_count),
        lambda data: model_class(data, structure, priors=priors, **options),
        has_default_settings=True,
    )


def build_item_categories_design(model, person_count):
    categories = {"Q1": [1, 2, 3, 4], "Q2": [1, 2, 3], "Q3": [1, 2], "Q4": [1, 2, 3, 4]}
    return CalibrationDesign(
        simulate_rasch(si.Tree.linear([1, 2]), person_count, len(categories)),
        lambda data: si.Ordinal(data, categories, model, priors=PRIORS),
        has_default_settings=True,
    )


def build_regression_design(formula, family, priors, **options):
    rows = np.arange(24)
    table = pd.DataFrame(
        {
            "y": rows % 2,
            "x": np.random.default_rng(0).normal(size=len(rows)),
            "inner": rows // 3,
            "id": rows,
            "outer": rows // 9,
            "rater": rows % 4,
            "form": rows // 2 % 2,
        }
    )
    return CalibrationDesign(
        table, lambda data: si.Model(formula, data, family, priors=priors, **options)
    )


def build_student_design():
    table = simulate_students(24, 5, trials=np.tile([2, 8, 60], 8))
    table = table.assign(
        student=pd.Categorical(table.index, table.index), income=table["income"] / 20
    )
    formula = "female + income + (1 | school)"
    return CalibrationDesign(
        table,
        lambda data: si.StudentAbility(
            data["score"], data["trials"], data=data, formula=formula, priors=PRIORS
        ),
    )


build_rating_design = partial(build_option_design, si.IRTree, si.Tree.midpoint(RATINGS))
build_guessing_design = partial(
    build_option_design, si.IRTree, si.Tree.linear([0, 1]), guessing=True, discrimination=True
)
build_style_design = partial(
    build_option_design, si.Ordinal, RATINGS, model="partial_credit", styles=["extreme"]
)

# Each name starts with the Stan program that must fit the design.
DESIGNS = {
    "grid: 10 persons": partial(build_tree_design, NESTED_TREE, 10, 6),
    "grid: an SD near 0": partial(
        build_tree_design,
        LINEAR_TREE,
        30,
        4,
        priors=PRIORS | {"sd_person[node[node2]]": "normal(0, 0.05)"},
    ),
    "grid: a correlation near 1 or -1": partial(
        build_tree_design, LINEAR_TREE, 30, 6, priors=PRIORS | {"cor": "lkj(0.4)"}
    ),
    "grid: random items, covariate": partial(
        build_tree_design, LINEAR_TREE, 12, 6, f"{CROSSED_FORMULA} + node:g"
    ),
    "indexed: sparse bank": build_sparse_design,
    "grid_slopes: 2PL, group SDs": partial(
        build_tree_design,
        LINEAR_TREE,
        20,
        5,
        discrimination=["node1"],
        groups=si.Groups("g", sds=True),
    ),
    "grid_slopes: graded": partial(build_ordinal_design, "graded"),
    "indexed_slopes: 2PL, DIF": partial(
        build_tree_design,
        LINEAR_TREE,
        16,
        4,
        discrimination=["node1"],
        groups=si.Groups("g", dif=True),
    ),
    "partial_credit: slopes": partial(build_ordinal_design, "partial_credit"),
    "general: content loading by scale": partial(build_rating_design, 12, 4, content_loading=True),
    "general: content loading by item": partial(
        build_rating_design, 12, 4, content_loading=True, discrimination=True
    ),
    "general: styles": partial(build_style_design, 12, 4),
    "general: styles, slopes": partial(build_style_design, 12, 4, discrimination=True),
    "general: acquiescence shift": partial(
        build_rating_design, 12, 4, acquiescence="shift", reverse=["Q2", "Q4"]
    ),
    "general: acquiescence mixture": partial(
        build_rating_design, 12, 4, acquiescence="mixture", reverse=["Q2", "Q4"]
    ),
    "general: guessing": partial(build_guessing_design, 20, 5),
    "indexed_slopes: graded, categories by item": partial(
        build_item_categories_design, "graded", 15
    ),
    "partial_credit: categories by item": partial(
        build_item_categories_design, "partial_credit", 15
    ),
    "integrated_traits: Rasch": partial(
        build_tree_design, LINEAR_TREE, 150, 8, priors=MODERATE_PRIORS
    ),
    "integrated_traits: 2PL, groups": partial(
        build_tree_design,
        si.Tree.linear([0, 1]),
        200,
        8,
        priors=MODERATE_PRIORS,
        discrimination=True,
        groups=si.Groups("g", sds=True),
    ),
    "integrated_general: styles": partial(build_style_design, 150, 6, priors=MODERATE_PRIORS),
    "integrated_binomial: 24 students": partial(
        build_regression_design,
        "y | trials(10) ~ (1 | id)",
        "binomial",
        {"b": "normal(0, 1)", "precision": "gamma(2, 2)"},
    ),
    "indexed: students in schools": build_student_design,
    "normal: nested": partial(
        build_regression_design, "y ~ x + (x | outer/inner)", "gaussian", NORMAL_PRIORS
    ),
    "normal: crossed, two sigmas": partial(
        build_regression_design,
        "y ~ x + (1 | inner) + (1 | rater)",
        "gaussian",
        NORMAL_PRIORS,
        sigma_by="form",
    ),
}


def calibrate_design(name, replication_count, seed):
    """Return the first run's result and, if it rejects uniformity, that of a confirmation run.

    The last result decides whether the design passes.
    """
    first_seed = seed * SEED_STRIDE
    seeds = range(first_seed, first_seed + replication_count)
    result = run_replications(name, seeds)
    if result.is_uniform:
        return [result]
    new_seeds = range(seeds.stop, seeds.stop + CONFIRMATION_FACTOR * replication_count)
    return [result, replace(run_replications(name, new_seeds), alpha=CONFIRMATION_ALPHA)]


def run_replications(name, seeds):
    """Simulate and fit one data set per seed, and test the ranks for uniformity."""
    design = DESIGNS[name]()
    program_name = name.partition(":")[0]
    # Force the layout: its estimated cost depends on how many simulated responses reach each node.
    row_cost = 1e6 if program_name.startswith("grid") else 0
    # Its default sampler settings and its fallback to a joint kernel are part of the test.
    is_integrated = program_name in ("integrated_traits", "integrated_general")
    min_fraction = 0.8 if is_integrated else 1
    options = SAMPLER_OPTIONS
    if is_integrated or design.has_default_settings:
        options = {name: SAMPLER_OPTIONS[name] for name in ("chains", "draws")}
    with (
        patch("stanirt.design.grid.ROW_COST", row_cost),
        warnings.catch_warnings(action="ignore", category=si.StanirtWarning),
    ):
        template_model = design.build_model(design.table)
        simulations = [template_model.simulate(design=design.table, seed=seed) for seed in seeds]
        models = [design.build_model(simulation.data) for simulation in simulations]
        fits = si.fit_many(models, seed=seeds, progress=False, **options)
    assert np.mean([fit.run.program == program_name for fit in fits]) >= min_fraction

    ranks = np.array(list(map(compute_ranks, simulations, fits, strict=True)))
    divergence_counts = [int(fit.diagnostics()["value"]["divergences"]) for fit in fits]
    return CalibrationResult(
        replication_count=len(seeds),
        parameter_count=ranks.shape[1],
        p_value=compute_uniformity_p_value(ranks),
        divergence_count=sum(divergence_counts),
    )


def compute_ranks(simulation, fit):
    """Return for each parameter the number of thinned draws below its true value."""
    ranks = []
    for name, variable in get_variables(fit.posterior).items():
        if variable.parameter.kind == "derived":
            continue
        true_values = np.asarray(simulation.parameters[name])
        if variable.parameter.is_per_level:
            selection = np.arange(RANKED_LEVEL_COUNT)
            draws = variable.select_draws(selection)
        else:
            selection = variable.parameter.is_reported
            draws = variable.stored_draws[selection]
        thinned_draws = draws[..., THINNING - 1 :: THINNING]
        is_below = thinned_draws < true_values[selection][..., None]
        ranks.extend(is_below.sum(axis=-1).ravel())
    return ranks


def compute_uniformity_p_value(ranks):
    """Return the smallest p-value among the columns of `ranks`, with a Bonferroni correction.

    The test is the simultaneous ECDF band of Säilynoja, Bürkner and Vehtari (2022).
    """
    replication_count, parameter_count = ranks.shape
    histograms = np.array([np.bincount(column, minlength=RANK_COUNT) for column in ranks.T])
    statistic = _compute_min_tail_probabilities(histograms, replication_count).min()
    null_statistics = _simulate_null_statistics(replication_count)
    p_value = np.searchsorted(null_statistics, statistic, side="right") / len(null_statistics)
    return min(1.0, p_value * parameter_count)


def _compute_min_tail_probabilities(histograms, replication_count):
    """Return for each rank histogram the smallest binomial tail probability along its ECDF."""
    uniform_cdf = np.arange(1, RANK_COUNT) / RANK_COUNT
    possible_counts = np.arange(replication_count + 1)[:, None]
    lower_tails = stats.binom.cdf(possible_counts, replication_count, uniform_cdf)
    upper_tails = stats.binom.sf(possible_counts - 1, replication_count, uniform_cdf)
    tails = np.minimum(lower_tails, upper_tails)
    cumulative_counts = np.cumsum(histograms, axis=1)[:, :-1]
    return tails[cumulative_counts, np.arange(RANK_COUNT - 1)].min(axis=1)


@cache
def _simulate_null_statistics(replication_count):
    """Return a sorted sample of the test statistic for uniform ranks."""
    rng = np.random.default_rng(0)
    probabilities = np.full(RANK_COUNT, 1 / RANK_COUNT)
    histograms = rng.multinomial(replication_count, probabilities, NULL_SAMPLE_SIZE)
    return np.sort(_compute_min_tail_probabilities(histograms, replication_count))


def main():
    """Print a Markdown table with one row per run, and return 1 if any design fails."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="*", help="a glob of the designs' names")
    parser.add_argument("--replications", type=int, default=200)
    parser.add_argument("--seed", type=int, default=2)
    arguments = parser.parse_args()

    print("| Design | Replications | Parameters | p | Divergent transitions |")
    print("|---|---|---|---|---|")
    exit_code = 0
    for name in fnmatch.filter(DESIGNS, arguments.pattern):
        results = calibrate_design(name, arguments.replications, arguments.seed)
        for result in results:
            print(
                f"| {name} | {result.replication_count} | {result.parameter_count} "
                f"| {result.p_value:.3f} | {result.divergence_count} |",
                flush=True,
            )
        if not results[-1].is_uniform:
            exit_code = 1
    return exit_code


if __name__ == "__main__":
    raise SystemExit(main())
