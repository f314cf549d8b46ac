"""Session fixtures: the compiled programs, and the fits and data that several test files use."""

import warnings

import matplotlib
import pandas as pd
import pytest

import stanirt as si
from tests.simulated import DATA_DIRECTORY, build_verbal_model, simulate_rasch

matplotlib.use("Agg")

# Labels with characters that are special in formulas, paths, HTML, spreadsheets or mathtext.
SPECIAL_LABEL_ITEMS = ["?", "Group A", "a/b", "有意味", "<b>", "=1+1", "$x$", "$\\frac{$"]
SPECIAL_LABEL_PERSONS = ["007", "<script>alert(1)</script>", "@SUM(A1)", "-x", 'a"b', "名前"]
SPECIAL_LABEL_TREE = si.Tree.linear(["<i>", "NA", "$5$"], nodes=["_first", "</td>&amp;"])


@pytest.fixture(scope="session")
def programs():
    """Compile all Stan programs in parallel. Without a toolchain, dependent tests fail."""
    return si.cache.warm(native=True)


@pytest.fixture(scope="session")
def verbal(programs):
    """Fit a tree with two traits to the verbal aggression data."""
    return build_verbal_model().fit(seed=1)


@pytest.fixture(scope="session")
def special_label_table():
    """Simulate responses of 60 persons, with special characters in the labels."""
    person_count = 60
    table = simulate_rasch(SPECIAL_LABEL_TREE, person_count, len(SPECIAL_LABEL_ITEMS), seed=2)
    ordinary_persons = [f"p{index}" for index in range(person_count - len(SPECIAL_LABEL_PERSONS))]
    return table.set_axis(SPECIAL_LABEL_ITEMS, axis=1).set_axis(
        [*SPECIAL_LABEL_PERSONS, *ordinary_persons]
    )


@pytest.fixture(scope="session")
def special_label_fit(programs, special_label_table):
    """Fit a tree with short chains to the table with special characters."""
    with warnings.catch_warnings(action="ignore"):
        return si.IRTree(special_label_table, SPECIAL_LABEL_TREE).fit(seed=1, draws=300)


@pytest.fixture(scope="session")
def shared_data():
    """Return a reader of the CSV files in `DATA_DIRECTORY`. It skips the test if one is absent."""

    def read_data_set(name, path_only=False):
        path = DATA_DIRECTORY / name
        if not path.exists():
            pytest.skip(f"{name} is not in the repository; set STANIRT_DATA to its directory")
        return path if path_only else pd.read_csv(path)

    return read_data_set
