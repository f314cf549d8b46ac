"""Simulation of responses from specified parameters and from the priors."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import stanirt as si
from stanirt.formula.variables import Numeric
from tests.assertions import call_without_warnings, expect_error
from tests.simulated import simulate_rasch, to_long

TREE = si.Tree.linear([1, 2, 3])
BINARY_TREE = si.Tree.linear([0, 1])


@pytest.fixture
def model():
    return si.IRTree(simulate_rasch(TREE, 5, 3), TREE, reverse=["Q3"])


def test_simulated_proportions_match_specified_parameters(model):
    parameters = {"b": [2, 0, 2, -1, -1, -1], "sd_person": [0, 0], "cor_person": 0}
    # The standard error of a proportion is at most 0.0025, so the tolerance is 4.8 of them.
    data = model.simulate(parameters, design=40_000, seed=1).data
    proportions = data.apply(lambda column: column.value_counts(normalize=True))
    expected = TREE.probabilities(expit([[2, -1], [0, -1], [2, -1]]))
    expected[2] = expected[2, ::-1]  # Q3 is reverse-keyed
    np.testing.assert_allclose(proportions.sort_index().T, expected, atol=0.012)


def test_simulate_rejects_unknown_parameter(model):
    with expect_error('"sd"', '"sd_person"'):
        model.simulate({"sd": 1})


def test_simulate_rejects_invalid_correlation(model):
    with expect_error("correlation matrix"):
        model.simulate({"cor_person": 2})


def test_prior_simulation_preserves_layout_and_is_reproducible():
    long = to_long(simulate_rasch(TREE, 6, 3))
    long["age"] = long["id"] * 10.0
    options = {"person": "id", "item": "question", "response": "answer", "regression": "age"}
    model = si.IRTree(long, TREE, discrimination=True, **options)

    simulation = model.simulate(design=50, seed=1)
    assert set(simulation.data) == set(long)
    simulated_model = call_without_warnings(si.IRTree, simulation.data, TREE, **options)
    assert "50 persons" in repr(simulated_model)

    replicate = model.simulate(simulation.parameters, design=50, seed=1)
    assert replicate.data.equals(simulation.data)
    assert len(model.simulate(seed=1).data) == len(long)


def test_simulate_rejects_flat_priors():
    with expect_error("flat"):
        si.IRTree(simulate_rasch(TREE, 40, 3), TREE, priors="brms").simulate()


def test_simulate_uses_sd_discrimination():
    model = si.IRTree(simulate_rasch(BINARY_TREE, 50, 60), BINARY_TREE, discrimination=True)
    for sd in (0.05, 1.0):
        discriminations = model.simulate({"sd_discrimination": sd}, seed=1).parameters[
            "discrimination"
        ]
        # The relative standard error of the SD of 60 values is 0.092.
        assert np.log(discriminations).std() == pytest.approx(sd, rel=0.4)


def build_repeated_table(is_long):
    """Return 10 persons at 3 occasions. `x` varies by record, and `length` by item."""
    rng = np.random.default_rng(0)
    levels = {"id": range(10), "wave": [1, 2, 3]}
    if is_long:
        levels["question"] = ["Q1", "Q2", "Q3"]
    table = pd.MultiIndex.from_product(levels.values(), names=levels).to_frame(index=False)
    table["x"] = rng.choice([-1, 1], len(table))
    for name in ["answer"] if is_long else ["Q1", "Q2", "Q3"]:
        table[name] = rng.integers(2, size=len(table))
    if is_long:
        table["length"] = table["question"].map({"Q1": -1, "Q2": 1, "Q3": 1})
    return table


@pytest.mark.parametrize("design", [None, 40])
@pytest.mark.parametrize("is_long", [False, True])
@pytest.mark.parametrize("covariate", ["x", "I(2 * wave - 3)", "length"])
def test_simulate_keeps_occasions_and_covariates(covariate, is_long, design):
    table = build_repeated_table(is_long)
    options = {"person": "id", "occasion": "wave"}
    if is_long:
        options |= {"item": "question", "response": "answer"}
    else:
        item_data = pd.DataFrame({"length": [-1, 1, 1]}, ["Q1", "Q2", "Q3"])
        options |= {"items": item_data.index, "item_data": item_data}
    formula = f"1 + {covariate} + (1 | person)"
    model = call_without_warnings(si.IRTree, table, BINARY_TREE, formula, **options)

    # With this slope, the response is 1 exactly where the covariate is positive.
    data = model.simulate({"b": [0, 50], "sd_person": 0}, design=design, seed=1).data

    assert len(data) == len(table) * (design or 10) // 10
    assert set(data["wave"]) == {1, 2, 3}
    frame = call_without_warnings(si.IRTree, data, BINARY_TREE, formula, **options).spec.frame
    values = next(value.values for value in frame.variables.values() if isinstance(value, Numeric))
    np.testing.assert_array_equal(frame.outcome, values > 0)
    if covariate == "x":
        patterns = set(data.groupby("id")["x"].agg(tuple))
        assert patterns <= set(table.groupby("id")["x"].agg(tuple))


def test_simulate_uses_or_adds_item_covariates_of_design():
    table = build_repeated_table(is_long=True)
    options = {"person": "id", "occasion": "wave", "item": "question", "response": "answer"}
    model = si.IRTree(table, BINARY_TREE, "1 + length", **options)
    negated = model.simulate({"b": [0, 50]}, design=table.assign(length=-table["length"])).data
    np.testing.assert_array_equal(negated["answer"], table["length"] < 0)
    completed = model.simulate({"b": [0, 50]}, design=table.drop(columns="length")).data
    np.testing.assert_array_equal(completed["length"], table["length"])


@pytest.mark.parametrize("design", [None, 7])
def test_simulate_accepts_integer_column_labels(design):
    table = build_repeated_table(is_long=True)[["question", "id", "wave", "answer"]]
    options = {"item": 0, "person": 1, "occasion": 2, "response": 3}
    model = si.IRTree(table.set_axis(range(4), axis=1), BINARY_TREE, "0 + item", **options)
    data = model.simulate({"b": [50, -50, -50]}, design=design, seed=1).data
    assert set(data) == {0, 1, 2, 3}
    np.testing.assert_array_equal(data[3], data[0] == "Q1")


@pytest.mark.parametrize(
    ("formula", "family", "options", "columns"),
    [
        ("y ~ abs(x) + (1 | g:h)", "gaussian", {"sigma_by": "s"}, "xghs"),
        ("y | trials(n) ~ scale(x) + (1 | g)", "binomial", {}, "xgn"),
        ("y ~ offset(log(n))", "poisson", {}, "n"),
        ("y ~ 1", "gaussian", {}, ""),
    ],
)
def test_simulated_regression_keeps_the_columns_that_it_uses(formula, family, options, columns):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(4, size=(60, 4)), columns=list("yghs"))
    table = table.assign(x=rng.normal(size=60), n=rng.integers(3, 9, 60))
    data = si.Model(formula, table, family, **options).simulate({"b": 0}, seed=1).data
    pd.testing.assert_frame_equal(data.drop(columns="y"), table[list(columns)], check_like=True)
    assert len(si.Model(formula, data, family, **options).spec.frame) == len(table)


def test_simulate_accepts_zero_sd_of_group_named_ratio():
    model = si.Model("y ~ (1 | ratio)", pd.DataFrame({"y": range(6), "ratio": [0, 1] * 3}))
    assert not model.simulate({"sd_ratio": 0}, seed=1).parameters["r_ratio"].any(axis=None)
