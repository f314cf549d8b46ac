"""Results that must not depend on how the data is coded. All data is simulated."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy.special import expit

import stanirt as si
from stanirt.analysis.scoring.persons import FittedTraits
from stanirt.formula.terms import build_model_matrix
from tests.assertions import call_without_warnings, expect_error
from tests.simulated import simulate_responses

pytestmark = pytest.mark.usefixtures("programs")

TREE = si.Tree.linear([0, 1])
PERSON_COUNT = 150
ITEMS = [f"Q{number}" for number in range(1, 9)]
MODELS = {
    "regression": {"regression": "age"},
    "discriminations and groups": {
        "regression": "age",
        "discrimination": True,
        "groups": si.Groups("region", sds=True),
    },
}


def simulate_table():
    rng = np.random.default_rng(1)
    age = rng.normal(45, 10, PERSON_COUNT).round()
    region = np.arange(PERSON_COUNT) % 3
    traits = 0.04 * (age - 45) + 0.6 * region + rng.normal(size=PERSON_COUNT)
    logits = (traits[:, None] - 0.6) * np.linspace(0.9, 2.2, 8) + np.linspace(-1.5, 1.5, 8)
    responses = simulate_responses(rng, TREE, logits[:, :, None])
    return responses.assign(age=age, region=np.array(["east", "north", "west"])[region])


TABLE = simulate_table()


def recode_table(change):
    """Return the table and extra model options after a change that must not matter."""
    rng = np.random.default_rng(2)
    match change:
        case "birth year":
            return TABLE.assign(age=2025 - TABLE["age"]), {}
        case "unix time":
            return TABLE.assign(age=1.7e9 + 60 * TABLE["age"]), {}
        case "reference group":
            return TABLE, {"reference": {"region": "west"}}
        case "blank rows":
            blank = TABLE.head(70).assign(age=90.0, **dict.fromkeys(ITEMS, np.nan))
            return pd.concat([TABLE, blank.set_axis(range(1000, 1070))]), {}
        case "shuffled":
            return TABLE.iloc[rng.permutation(PERSON_COUNT), rng.permutation(10)], {}
    return TABLE, {}


@cache
def compute_results(model_name, change):
    table, options = recode_table(change)
    items = [name for name in table if name in ITEMS]
    model = si.IRTree(table, TREE, items=items, **MODELS[model_name], **options)
    fit = call_without_warnings(model.fit, seed=1)
    fitted_rows = table.loc[TABLE.index]
    results = {
        "reliability": fit.reliability().item(),
        "elpd": call_without_warnings(fit.loo).elpd,
        "predictions": fit.predict(fitted_rows)[1].sort_index(),
        "items": fit.item_effects()["mean"].sort_index(),
        "persons": fit.persons()["mean"].droplevel("trait")[TABLE.index],
        "scores": fit.score(fitted_rows.head(20))["mean"].droplevel("trait"),
    }
    if "discrimination" in MODELS[model_name]:
        results["discriminations"] = fit.discriminations()["mean"].sort_index()
        # A trait times its discriminations' geometric mean does not depend on the unit.
        traits = FittedTraits(fit.posterior, seed=1)
        logits = traits.compute_traits(traits.person_indices) * fit.posterior.trait_units
        person_labels = fit.persons().index.get_level_values("person")
        results["logits"] = pd.Series(logits.mean(axis=(1, 2)), person_labels)[TABLE.index]
    return results


@pytest.mark.parametrize(
    ("model_name", "change"),
    [
        ("regression", "unix time"),
        ("regression", "blank rows"),
        ("discriminations and groups", "birth year"),
        ("discriminations and groups", "reference group"),
        ("discriminations and groups", "shuffled"),
    ],
)
def test_recoding_changes_no_result(model_name, change):
    expected = compute_results(model_name, None)
    actual = compute_results(model_name, change)
    assert actual["reliability"] == pytest.approx(expected["reliability"], abs=0.02)
    assert actual["elpd"] == pytest.approx(expected["elpd"], abs=3)
    np.testing.assert_allclose(actual["predictions"], expected["predictions"], atol=0.04)
    np.testing.assert_allclose(actual["items"], expected["items"], atol=0.1)
    # The reference group's SD is the unit of a trait with discriminations.
    unit, unit_tolerance = 1.0, 0.0
    if change == "reference group":
        # That unit varies between draws, so posterior means are only nearly proportional.
        unit, unit_tolerance = expected["persons"].std() / actual["persons"].std(), 0.1
    for name in ("persons", "scores"):
        np.testing.assert_allclose(unit * actual[name], expected[name], unit_tolerance, atol=0.12)
    if "discriminations" in expected:
        np.testing.assert_allclose(actual["logits"], expected["logits"], atol=0.12)
        discriminations = actual["discriminations"] / unit
        np.testing.assert_allclose(discriminations, expected["discriminations"], rtol=0.08)


def test_persons_items_and_information_share_one_axis():
    table, _ = recode_table("birth year")
    fit = si.IRTree(table, TREE, items=ITEMS, regression="age").fit(seed=1)
    ax = si.plots.person_item_map(fit, ax=Figure().subplots())
    locations = ax.lines[-1].get_xdata()
    traits = fit.persons()[["mean"]].to_numpy()
    np.testing.assert_allclose(
        expit(traits - locations).mean(axis=0), table[ITEMS].mean(), atol=0.03
    )
    # A Rasch item is most informative at its location.
    information = fit.information().droplevel("trait")
    np.testing.assert_allclose(information[ITEMS].idxmax(), locations, atol=0.1)


FORMULAS = [
    "y ~ x",
    "y ~ x * f + z",
    "y ~ 0 + f + f:x",
    "y ~ x * z",
    "y ~ x + I(x^2) + I(x^3)",
    "y ~ x + (x | g)",
]


def build_scaled_design(formula, table):
    """Return the model matrices times the prior scales, which together determine the fit."""
    spec = si.Model(formula, table).spec
    matrix = build_model_matrix(spec.population, spec.frame.variables, len(table)).toarray()
    columns = [matrix * [prior.parameters[-1] for prior in spec.priors.b]]
    for group in spec.groups:
        matrix = build_model_matrix(group.terms, spec.frame.variables, len(table)).toarray()
        columns.append(matrix * [prior.parameters[-1] for prior in spec.priors.sd[group.name]])
    return np.hstack(columns)


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.sampled_from(FORMULAS), st.floats(-3000, 3000), st.floats(-6, 6), st.integers(0, 1000))
def test_design_and_default_priors_ignore_origin_and_units(formula, shift, log_unit, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.lognormal(size=(40, 3)), columns=["y", "x", "z"])
    table = table.assign(f=list("ab") * 20, g=np.arange(40) // 5)
    recoded = table.assign(x=(table["x"] + shift) * 10**log_unit)
    # Prior scales are rounded to three significant digits.
    np.testing.assert_allclose(
        build_scaled_design(formula, recoded),
        build_scaled_design(formula, table),
        rtol=0.011,
        atol=1e-3,
    )


def test_quadratic_in_calendar_year_matches_centred_fit():
    table = pd.DataFrame({"year": 1990 + np.arange(120) % 30})
    probabilities = expit(0.01 * (table["year"] - 2005) ** 2 - 1)
    table["k"] = np.random.default_rng(0).binomial(20, probabilities)
    model = "k | trials(20) ~ year + I(year^2)"
    fit = si.Model(model, table, "binomial").fit(seed=1)
    centred = si.Model(model, table.assign(year=table["year"] - 2005), "binomial").fit(seed=1)
    coefficients = fit.summary("b")["mean"].to_numpy()
    assert coefficients[2] == pytest.approx(0.0096, abs=0.002)
    assert fit.loo().elpd == pytest.approx(centred.loo().elpd, abs=0.5)
    logit_in_2005 = coefficients @ [1, 2005, 2005**2]
    assert logit_in_2005 == pytest.approx(centred.summary("b")["mean"].iloc[0], abs=0.01)


@pytest.mark.parametrize("priors", [None, "brms"])
@pytest.mark.parametrize(("origin", "step"), [(1.7e9, 60), (202401, 0.1)])
def test_large_covariate_matches_least_squares(origin, step, priors):
    offsets = step * np.arange(60)
    response = np.arange(60) / 20 + np.random.default_rng(0).normal(size=60)
    table = pd.DataFrame({"time": origin + offsets, "y": response})
    summary = si.Model("y ~ time", table, priors=priors).fit(seed=1).summary("b")
    slope, intercept = np.polyfit(offsets, response, 1)
    np.testing.assert_allclose(summary["mean"], [intercept - slope * origin, slope], rtol=0.05)


def test_varying_slopes_are_reported_on_the_scale_of_the_data():
    rng = np.random.default_rng(3)
    group = np.repeat(np.arange(12), 10)
    table = pd.DataFrame({"g": group, "year": np.tile(np.arange(10.0), 12)})
    slopes = rng.normal(0.3, 0.2, 12)
    table["y"] = rng.normal(size=12)[group] + slopes[group] * table["year"] + rng.normal(size=120)
    fits = [
        call_without_warnings(si.Model("y ~ year + (year | g)", data).fit, seed=1)
        for data in (table, table.assign(year=table["year"] + 2000))
    ]
    near, far = (fit.coefficients()["mean"].unstack("term") for fit in fits)
    np.testing.assert_allclose(far["year"], near["year"], atol=0.02)
    np.testing.assert_allclose(far["Intercept"] + 2000 * far["year"], near["Intercept"], atol=0.1)
    sds = fits[1].summary("sd_g")["mean"].to_numpy()
    assert sds[0] == pytest.approx(2004.5 * sds[1], rel=0.02)


@pytest.mark.parametrize("formula", ["y ~ x + I(2 * x + 1)", "y ~ x + z", "y ~ constant"])
def test_centring_does_not_hide_collinearity(formula):
    x = 1990.1 + np.arange(20) / 3
    table = pd.DataFrame({"y": np.sin(x), "x": x, "z": 2025 - x, "constant": 0.1})
    with expect_error("collinear"):
        si.Model(formula, table)
