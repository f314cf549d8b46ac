"""A small item response tree, its data and its fits, shared by the analysis tests."""

import pandas as pd
import pytest

import stanirt as si
from tests.simulated import simulate_rasch

FORMULAS = {
    "one_trait": "0 + item:node + (1 | person)",
    "two_traits": "0 + item:node + (0 + node | person)",
}


@pytest.fixture(scope="session")
def linear_tree():
    return si.Tree.linear([1, 2, 3])


@pytest.fixture(scope="session")
def training_table(linear_tree):
    """Return the responses of 60 persons to 6 items, with 10% missing."""
    return simulate_rasch(linear_tree, 60, 6, sd=1.5, missing=0.1, seed=3)


@pytest.fixture(scope="session")
def new_table(training_table):
    """Return new persons with extreme and incomplete response patterns."""
    patterns = {
        "a": [1, 1, 1, 1, 1, 1],
        "b": [3, 3, 3, 3, 3, 3],
        "c": [1, 3, 2, None, 2, 3],
        "d": [None, None, None, None, None, 2],
    }
    return pd.DataFrame(list(patterns.values()), list(patterns), training_table.columns)


@pytest.fixture(scope="session", params=FORMULAS)
def tree_fit(request, programs, training_table, linear_tree):
    return si.IRTree(training_table, linear_tree, FORMULAS[request.param]).fit(seed=1)
