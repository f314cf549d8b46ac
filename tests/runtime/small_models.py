"""Small models whose seeded draws must not depend on how or where they are fitted."""

import stanirt as si
from tests.simulated import simulate_rasch

TREE = si.Tree.linear([1, 2, 3])
MODELS = [
    *(si.StudentAbility([1, 0, 10, 4, last_score], 10) for last_score in range(3)),
    si.IRTree(simulate_rasch(TREE, 12, 4), TREE),
]
SEEDS = [7, 8, 9, 10]


def fit_model(index):
    return MODELS[index].fit(seed=SEEDS[index])


def get_coefficient_draws(fit):
    return fit.posterior.values["b"].tolist()


def compute_expected_draws():
    """Fit the models sequentially, and return each one's coefficient draws."""
    return [get_coefficient_draws(fit_model(index)) for index in range(len(MODELS))]
