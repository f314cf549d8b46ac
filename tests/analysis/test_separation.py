"""The message for an SD that the data does not bound."""

import numpy as np
import pandas as pd
import pytest

import stanirt as si
from stanirt.analysis.summary.diagnostics import list_unbounded_sd_warnings
from tests.assertions import call_without_warnings

pytestmark = pytest.mark.usefixtures("programs")

BINARY_TREE = si.Tree.linear([0, 1])
CONSTANT_PERSONS = np.repeat([[0] * 6, [1] * 6], 15, axis=0)
GUTTMAN_SCALE = np.repeat(np.tri(4, 3, -1, dtype=int), [25, 2, 2, 25], axis=0)


def build_item_model(responses, tree=BINARY_TREE, **options):
    table = pd.DataFrame(responses).add_prefix("Q")
    return call_without_warnings(si.IRTree, table, tree, **options)


def list_messages(model):
    fit = call_without_warnings(model.fit, seed=1, chains=2, draws=200, max_treedepth=7)
    return list_unbounded_sd_warnings(fit.posterior)


def test_guttman_scale_is_reported():
    (message,) = list_messages(build_item_model(GUTTMAN_SCALE))
    assert "does not bound the SD sd_person" in message


def test_discriminations_are_reported_for_a_unit_trait():
    (message,) = list_messages(build_item_model(CONSTANT_PERSONS, discrimination=True))
    assert "the discriminations absorb" in message


def test_only_the_separated_node_is_reported():
    responses = np.repeat(CONSTANT_PERSONS, 2, axis=0)
    responses *= np.random.default_rng(0).integers(1, 3, responses.shape)
    (message,) = list_messages(build_item_model(responses, si.Tree.linear([0, 1, 2])))
    assert "node1" in message


def test_extreme_test_scores_are_reported():
    (message,) = list_messages(si.StudentAbility([0, 10] * 10, trials=10))
    assert "sd_student" in message


def test_large_sd_without_separation_is_not_reported():
    mixed_persons = [[0, 1] * 3, [1, 0] * 3]
    model = build_item_model(np.vstack([CONSTANT_PERSONS, mixed_persons]))
    fit = call_without_warnings(model.fit, seed=1, chains=2, draws=200, max_treedepth=7)
    assert np.quantile(fit.posterior.values["sd_person"], 0.95) > 10
    assert list_unbounded_sd_warnings(fit.posterior) == []


def test_suggested_prior_removes_the_message():
    assert list_messages(build_item_model(CONSTANT_PERSONS, priors={"sd": "normal(0, 2)"})) == []
