"""The tables for a paper match mirt, and calculations from the model's definition."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import stanirt as si
from tests.analysis.synthetic_fits import build_synthetic_fit
from tests.assertions import call_without_warnings, expect_error
from tests.references.mirt_models import MIRT_REFERENCES, MODEL_BUILDERS
from tests.simulated import draw_categories, simulate_rasch

SCIENCE_PERSON_COUNT = 392
CATEGORIES = [1, 2, 3, 4]
BINARY_TREE = si.Tree.linear([0, 1])
SCIENCE_MODELS = MODEL_BUILDERS["science"]


def read_mirt_tables(item_type):
    """Return mirt's item parameters and its score table."""
    reference = MIRT_REFERENCES[f"science-{item_type}"]
    return reference.read_items(), reference.read_table(f"{item_type}_scores")


@pytest.mark.parametrize("item_type", SCIENCE_MODELS)
def test_tables_equal_mirts_at_its_estimates(item_type):
    items, scores = read_mirt_tables(item_type)
    model = SCIENCE_MODELS[item_type](pd.DataFrame(dict.fromkeys(items.index, CATEGORIES)))
    parameters = MIRT_REFERENCES[f"science-{item_type}"].read_estimates(model)
    fit = build_synthetic_fit(model, parameters)

    table = fit.item_parameters()
    assert table.index.tolist() == items.index.tolist()
    assert table.columns[0] == "discrimination"
    assert_allclose(table, items[["a1", "d1", "d2", "d3"]], atol=1e-5)
    if "b1" in items:
        difficulties = fit.item_parameters("difficulty")
        assert_allclose(difficulties, items[["a1", "b1", "b2", "b3"]], atol=1e-5)

    table = fit.score_table().xs("all")
    assert table.index.tolist() == scores.index.tolist()
    assert_allclose(table[["mean", "sd"]], scores[["F1", "SE_F1"]], atol=1e-4)
    assert_allclose(SCIENCE_PERSON_COUNT * table["probability"], scores["expected"], rtol=1e-3)


@pytest.mark.usefixtures("programs")
def test_posterior_tables_of_science_are_close_to_mirts(shared_data):
    items, scores = read_mirt_tables("graded")
    model = SCIENCE_MODELS["graded"](shared_data("science.csv"))
    fit = call_without_warnings(model.fit, seed=1, draws=500)
    for form, columns in (("intercept", ["d1", "d2", "d3"]), ("difficulty", ["b1", "b2", "b3"])):
        differences = fit.item_parameters(form) - items[["a1", *columns]].to_numpy()
        # The prior pools the discriminations, which moves the largest by about one posterior SD.
        assert (differences / fit.item_parameters(form, statistic="sd")).abs().max(axis=None) < 2
    table = fit.score_table()
    assert_allclose(table[["mean", "sd"]], scores[["F1", "SE_F1"]], atol=0.1)


def test_score_table_of_a_long_rasch_test_matches_the_binomial():
    """Its posteriors are narrower than the step of the initial grid."""
    item_count = 120
    table = pd.DataFrame(np.eye(2, item_count, dtype=int))
    model = call_without_warnings(si.IRTree, table, BINARY_TREE)
    result = build_synthetic_fit(model, {"b": 0.7, "sd_person": 3}).score_table(interval=0.9)
    grid = np.linspace(-25, 25, 20_001)
    likelihood = stats.binom.pmf(np.arange(item_count + 1)[:, None], item_count, expit(0.7 + grid))
    weights = likelihood * stats.norm.pdf(grid, 0, 3)
    weights /= weights.sum(axis=1, keepdims=True)
    assert_allclose(result["mean"], weights @ grid, atol=1e-4)
    for column, probability in (("lower", 0.05), ("upper", 0.95)):
        expected = grid[(weights.cumsum(axis=1) < probability).sum(axis=1)]
        assert_allclose(result[column], expected, atol=0.01)


def test_score_table_equals_the_score_of_each_rasch_pattern(training_table):
    """The sum is sufficient for the trait, and both calls include the parameters' uncertainty."""
    table = (training_table.fillna(1) > 1).astype(int)
    priors = {"b": "normal(0.5, 0.05)", "sd": "normal(1.5, 0.2)"}
    fit = build_synthetic_fit(si.IRTree(table, BINARY_TREE, priors=priors), draw_count=128)
    patterns = pd.DataFrame(np.tri(7, 6, -1), list("abcdefg"), table.columns)
    columns = ["mean", "sd"]
    assert_allclose(fit.score_table()[columns], fit.score(patterns)[columns], atol=0.02)


def test_score_table_sums_fractional_categories():
    table = simulate_rasch(si.Tree.linear([0, 0.5, 2]), 20, 2)
    model = call_without_warnings(si.Ordinal, table, [0, 0.5, 2], "partial_credit")
    result = build_synthetic_fit(model, {"b": 0, "sd_person": 1e-4}).score_table().xs("all")
    assert result.index.tolist() == [0, 0.5, 1, 2, 2.5, 4]
    assert_allclose(result["probability"], np.array([1, 2, 1, 2, 2, 1]) / 9, atol=1e-5)


class Study:
    """A 2PL response-style tree with known parameters, two scales, a covariate and two groups."""

    tree = si.Tree.midpoint(CATEGORIES)
    scales = {"A": ["Q1", "Q2", "Q3"], "B": ["Q4", "Q5", "Q6"]}  # noqa: RUF012
    # The traits are A, B and extreme.
    sds = np.array([1, 1, 1.4])
    correlations = np.array([[1, -0.3, 0.4], [-0.3, 1, 0.1], [0.4, 0.1, 1]])
    age_slopes = np.array([0.04, -0.02, 0.03])
    sex_effects = np.array([0.5, 0, -0.4])
    sd_ratios = np.array([1.2, 0.9, 1.1])
    discriminations = np.array([0.8, 1.5, 2, 1, 1.2, 1.7])
    intercepts = np.array([[1, 0.5, -0.5, 0, 0.3, -1], [-1, -0.5, 0, -1.2, 0.4, -0.3]])

    def __init__(self):
        rng = np.random.default_rng(1)
        self.age = 18 + rng.gamma(2, 6, 200)
        self.is_male = rng.random(200) < expit((self.age - 35) / 10)
        table = simulate_rasch(self.tree, 200, 6).assign(age=self.age, male=self.is_male)
        model = call_without_warnings(
            si.IRTree,
            table,
            self.tree,
            scales=self.scales,
            reverse=["Q2"],
            discrimination=["direction"],
            regression="age",
            groups=si.Groups("male", sds=True),
        )
        parameters = {
            "b": [*self.intercepts.ravel(), *self.age_slopes, *self.sex_effects],
            "sd_person": self.sds,
            "cor_person": self.correlations,
            "sd_ratio": self.sd_ratios,
            "discrimination": self.discriminations,
        }
        self.fit = build_synthetic_fit(model, parameters)

    def compute_covariance(self):
        means = np.outer(self.age, self.age_slopes) + np.outer(self.is_male, self.sex_effects)
        sds = self.sds * np.where(self.is_male[:, None], self.sd_ratios, 1)
        return np.cov(means.T, ddof=0) + self.correlations * (sds.T @ sds) / len(sds)


@pytest.fixture(scope="module")
def study():
    return Study()


def test_correlations_describe_residual_or_whole_traits(study):
    table = study.fit.correlations()
    assert table.columns.tolist() == ["sd", "A", "B", "extreme"]
    assert_allclose(table, np.column_stack([study.sds, study.correlations]), atol=1e-7)
    covariance = study.compute_covariance()
    sds = np.sqrt(covariance.diagonal())
    expected = np.column_stack([sds, covariance / np.outer(sds, sds)])
    assert_allclose(study.fit.correlations(total=True), expected, atol=1e-7)


@pytest.mark.parametrize("statistic", ["mean", "sd", "lower", "upper"])
def test_correlations_of_uncentred_slopes_match_the_summary(statistic):
    data = pd.DataFrame({"y": np.sin(range(12)), "x": range(2000, 2012), "g": [1, 2, 3] * 4})
    fit = build_synthetic_fit(si.Model("y ~ x + (x | g)", data))
    table = fit.correlations(statistic=statistic, interval=0.8)
    expected = fit.summary(["sd_g", "cor_g"], interval=0.8)[statistic]
    assert_allclose([*table["sd"], table.loc["Intercept", "x"]], expected)


def test_item_parameters_have_discriminations_only_where_estimated(study):
    table = study.fit.item_parameters("difficulty")
    expected = {
        "discrimination[direction]": study.discriminations,
        "difficulty[direction]": -study.intercepts[0] / study.discriminations,
        "difficulty[extreme]": -study.intercepts[1],
    }
    pd.testing.assert_frame_equal(table, pd.DataFrame(expected, table.index), atol=1e-6)


def test_item_parameters_are_missing_at_absent_nodes():
    trees = {"a": BINARY_TREE, "b": si.Tree.linear([0, 1, 2])}
    model = si.IRTree(pd.DataFrame({"a": [0, 1, 1], "b": [0, 1, 2]}), trees)
    table = build_synthetic_fit(model, {"b": [1, 2, 3]}).item_parameters("difficulty")
    assert_allclose(table, [[-1, np.nan], [-2, -3]])


@pytest.mark.parametrize(("trait", "trait_index"), [(None, 0), ("extreme", 2)])
def test_score_table_integrates_out_the_other_traits(study, trait, trait_index):
    rng = np.random.default_rng(2)
    traits = rng.multivariate_normal(np.zeros(3), study.compute_covariance(), 200_000)
    direction = study.intercepts[0, :3] + study.discriminations[:3] * traits[:, :1]
    extreme = study.intercepts[1, :3] + traits[:, 2:]
    probabilities = study.tree.probabilities(expit(np.stack([direction, extreme], axis=2)))
    scores = draw_categories(rng, probabilities, CATEGORIES).sum(axis=1)
    by_score = pd.Series(traits[:, trait_index]).groupby(scores)

    table = study.fit.score_table(trait).xs("A")
    assert set(table["trait"]) == {trait or "A"}
    # The rarest score has about 4,000 simulated persons, and a standard error below 0.02.
    assert_allclose(table["mean"], by_score.mean(), atol=0.06)
    assert_allclose(table["sd"], by_score.std(), atol=0.05)
    assert_allclose(table["probability"], by_score.size() / len(scores), atol=0.004)


def test_score_table_omits_scales_without_the_trait(study):
    assert study.fit.score_table("B").index.unique("scale").tolist() == ["B"]


def test_latent_regression_is_standardised_by_the_whole_trait(study):
    table = study.fit.regression_effects()
    assert table.index[:2].tolist() == [("A", "age"), ("A", "male[True]")]
    effects = np.column_stack([study.age_slopes, study.sex_effects])
    assert_allclose(table["mean"], effects.ravel(), atol=1e-9)
    trait_sds = np.sqrt(study.compute_covariance().diagonal())
    expected = effects * [study.age.std(ddof=1), 1] / trait_sds[:, None]
    table = study.fit.regression_effects(standardised=True)
    assert_allclose(table["mean"], expected.ravel(), atol=1e-7)


@pytest.mark.parametrize("family", ["gaussian", "lognormal"])
def test_standardised_effects_equal_least_squares_on_z_scores(family):
    rng = np.random.default_rng(3)
    year = 2000 + rng.gamma(2, 4, 50)
    is_treated = rng.random(50) < 0.4
    outcome = 3 + 0.05 * (year - 2000) * (1 + is_treated) + rng.normal(0, 0.2, 50)

    def solve_least_squares(x, y):
        matrix = np.column_stack([np.ones(50), x, is_treated, x * is_treated])
        return np.linalg.lstsq(matrix, y)[0]

    response = np.exp(outcome) if family == "lognormal" else outcome
    data = pd.DataFrame({"y": response, "year": year, "treated": is_treated})
    model = si.Model("y ~ year * treated", data, family)
    fit = build_synthetic_fit(model, {"b": solve_least_squares(year, outcome)})
    expected = solve_least_squares(stats.zscore(year, ddof=1), stats.zscore(outcome, ddof=1))
    assert_allclose(fit.regression_effects(standardised=True).xs("y")["mean"], expected[1:])


def test_formula_covariates_are_standardised_over_their_own_units():
    """Persons and items have unequal numbers of node rows, which must not weight the SDs."""
    tree = si.Tree.linear([1, 2, 3])
    age = np.arange(30.0) ** 2
    table = simulate_rasch(tree, 30, 4, missing=0.2).assign(age=age)
    item_data = pd.DataFrame({"length": [3, 4, 9, 20]}, table.columns[:4])
    formula = "0 + node + age + length + (1 | person)"
    model = call_without_warnings(si.IRTree, table, tree, formula, item_data=item_data)
    effects = build_synthetic_fit(model, {"b": 1}).regression_effects(standardised=True)
    assert effects.index.tolist() == [("logit", "age"), ("logit", "length")]
    assert_allclose(effects["mean"], [age.std(ddof=1), item_data["length"].std()])


@pytest.mark.parametrize(
    ("selectors", "expected"),
    [
        ("trait:age", ["b[trait[A]:age]", "b[trait[B]:age]", "b[trait[extreme]:age]"]),
        ("age", ["b[trait[A]:age]", "b[trait[B]:age]", "b[trait[extreme]:age]"]),
        ("*[B]:male*", ["b[trait[B]:male[True]]", "sd_ratio[trait[B]:male[True]]"]),
        (["b[trait[A]:age]", "b[trait[A]:*]"], ["b[trait[A]:age]", "b[trait[A]:male[True]]"]),
        (
            "Q2",
            [
                "b[item[Q2]:node[direction]]",
                "b[item[Q2]:node[extreme]]",
                "discrimination[item[Q2]:node[direction]]",
            ],
        ),
        ("node[extreme]", [f"b[item[Q{number}]:node[extreme]]" for number in range(1, 7)]),
        ("sd_d*", ["sd_discrimination"]),
        ("r_person[17, *[B]]", ["r_person[17, trait[B]]"]),
    ],
)
def test_summary_selects_by_term_name_or_pattern(study, selectors, expected):
    table = study.fit.summary(selectors)
    assert table.index.tolist() == expected
    variables = list(dict.fromkeys(name.partition("[")[0] for name in expected))
    pd.testing.assert_frame_equal(table, study.fit.summary(variables).loc[expected])


def test_invalid_arguments_name_the_remedy(study):
    with expect_error('"agee"', "variables", "trait:age", "pattern"):
        study.fit.summary("agee")
    with expect_error('form="classical"', '"difficulty"'):
        study.fit.item_parameters("classical")
    with expect_error('statistic="median"', '"lower"'):
        study.fit.correlations(statistic="median")
    with expect_error('"C"', "trait=", '"extreme"'):
        study.fit.score_table("C")


def test_unsupported_models_name_the_alternative(training_table, linear_tree):
    def build_fit(formula):
        item_data = pd.DataFrame({"testlet": [1, 1, 2, 2, 3, 3]}, training_table.columns)
        model = si.IRTree(training_table, linear_tree, formula, item_data=item_data)
        return build_synthetic_fit(model)

    with expect_error("person:testlet", "score()"):
        build_fit("0 + item:node + (1 | person) + (1 | person:testlet)").score_table()
    fit = build_fit("0 + item:node + (1 + node | person) + (1 | testlet)")
    with expect_error('"node2"', 'form="intercept"'):
        fit.item_parameters("difficulty")
    with expect_error("requires a covariate", "regression="):
        fit.regression_effects()
    with expect_error("total=True", '"testlet"'):
        fit.correlations("testlet", total=True)


def test_score_table_defaults_to_the_content_trait_of_a_skewed_scale():
    """Nearly all persons agree, so the sum depends more on extremity than on content."""
    table = simulate_rasch(Study.tree, 20, 3)
    model = call_without_warnings(si.IRTree, table, Study.tree, scales={"A": list(table)})
    fit = build_synthetic_fit(model, {"b": np.repeat([5, 0], 3), "sd_person": [1, 2]})
    assert set(fit.score_table()["trait"]) == {"A"}
