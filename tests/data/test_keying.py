"""The warning about reverse-keyed items that were not declared."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest

import stanirt as si
from stanirt.data.item_options import ItemOptions
from stanirt.data.keying import warn_unkeyed_items
from stanirt.data.layout import Layout
from stanirt.data.questionnaire import Sharing, build_response_data

TREE = si.Tree.linear(range(1, 7))
BFI_KEYS = ["A1", "C4", "C5", "E1", "E2", "O2", "O5"]


def simulate_ratings(seed, loadings, person_count=100):
    """Return ratings from 1 to 6, given loadings that are traits by items."""
    rng = np.random.default_rng(seed)
    loadings = np.atleast_2d(loadings)
    latent = rng.normal(size=(person_count, len(loadings))) @ loadings
    latent += rng.logistic(size=latent.shape)
    return pd.DataFrame(1 + np.digitize(latent, [-1.6, -0.7, 0, 0.7, 1.6])).add_prefix("Q")


def list_reported_items(table, scales=None, reverse=None):
    options = {"item_data": None, "node_data": None, "sharing": Sharing(), "varying": None}
    layout = Layout.from_arguments(table)
    response_data = build_response_data(
        table, layout, TREE, [], scales=scales, reverse=reverse, options=ItemOptions(), **options
    )
    with warnings.catch_warnings(record=True, action="always") as caught:
        warn_unkeyed_items(response_data.drop_missing())
    return [item for warning in caught for item in re.findall(r'"(\w+)"', str(warning.message))]


def test_half_unkeyed_scale_names_items_of_one_direction():
    for seed in range(20):
        reported_items = list_reported_items(simulate_ratings(seed, [1.5, -1.5] * 5))
        assert reported_items
        assert set(reported_items) <= {"Q1", "Q3", "Q5", "Q7", "Q9"}


def test_warning_names_every_unkeyed_item():
    table = simulate_ratings(0, [1.5, -1.5] * 12, 400)
    assert list_reported_items(table) == list(table.columns[1::2])


def test_bfi_warning_names_published_keys(shared_data):
    scales = {name: [f"{name}{number}" for number in range(1, 6)] for name in "ACENO"}
    table = shared_data("bfi.csv").filter(regex=r"^[ACENO]\d$")
    assert list_reported_items(table, scales) == BFI_KEYS
    assert list_reported_items(table, scales, reverse=BFI_KEYS) == []


def test_disjoint_forms_are_checked_separately():
    first_form = simulate_ratings(0, [2, 2, -2, 2], 300)
    second_form = simulate_ratings(1, [-1.5, 1.5, 1.5], 300).add_prefix("B")
    table = pd.concat([first_form, second_form], ignore_index=True).assign(constant=3)
    assert list_reported_items(table) == ["Q2", "BQ0"]


@pytest.mark.parametrize(
    "loadings",
    [
        pytest.param(np.zeros(40), id="independent"),
        pytest.param(np.full(20, 0.4), id="weak"),
        pytest.param(np.repeat(1.5 * np.eye(2), 5, axis=1), id="two traits"),
    ],
)
def test_keyed_items_rarely_cause_warning(loadings):
    # At a false alarm rate of 2%, more than 5 warnings in 40 have a probability of 0.0001.
    warning_count = sum(
        bool(list_reported_items(simulate_ratings(seed, loadings))) for seed in range(40)
    )
    assert warning_count <= 5
