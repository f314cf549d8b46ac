"""Multilevel regression with `Model`, against exact, published and simulated values."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats
from scipy.special import expit, logsumexp

import stanirt as si
from tests.assertions import (
    assert_covers,
    assert_matches,
    assert_same_posterior,
    call_without_warnings,
    expect_error,
    mark_slow_cases,
)

pytestmark = pytest.mark.usefixtures("programs")

SALARY_PRIORS = {"b": "normal(0, 100)", "sd": "normal(0, 100)", "sigma": "normal(0, 100)"}
REACTION_TIME_PRIORS = {"b": "normal(7.5, 5)", "sd": "exponential(1)", "sigma": "exponential(1)"}

# The error of the reference values in `SALARY_CASES`, in posterior SDs.
SALARY_REFERENCE_ERROR = 60_000**-0.5
# For each file, the formula and the posterior mean and SD of each parameter.
SALARY_CASES = {
    "salary_2.csv": (
        "Y ~ X + (X || KID)",
        # From the Gaussian marginal likelihood on a 160 x 160 x 90 grid of the three SDs.
        {
            "b[Intercept]": (285.85, 74.38),
            "b[X]": (13.05, 7.04),
            "sd_KID[Intercept]": (96.7, 65.58),
            "sd_KID[X]": (10.42, 9.86),
            "sigma": (29.05, 3.91),
        },
    ),
    "salary_3.csv": (
        "Y ~ X + (X || GID/KID)",
        {
            "b[Intercept]": (212.6, 91.3),
            "b[X]": (17.72, 17.76),
            "sd_GID[Intercept]": (161.4, 58.4),
            "sd_GID[X]": (24.6, 24.0),
            "sd_GID:KID[Intercept]": (24.96, 13.48),
            "sd_GID:KID[X]": (4.758, 0.813),
            "sigma": (65.29, 2.87),
        },
    ),
}


@pytest.mark.parametrize("file_name", mark_slow_cases(SALARY_CASES, "3"))
def test_salary_models_match_exact_posterior_without_divergences(file_name, shared_data):
    formula, expected = SALARY_CASES[file_name]
    model = si.Model(formula, shared_data(file_name), priors=SALARY_PRIORS)
    fits = si.fit_many([model] * 10, seed=1)
    assert [fit.diagnostics()["value"]["divergences"] for fit in fits] == [0] * 10

    # With four levels, an SD has a heavy-tailed posterior. A short run can miss the tail, and
    # then underestimates the Monte Carlo error too.
    summary = model.fit(seed=1, draws=10_000).summary()
    assert_matches(summary, expected, rounding=0.005, reference_error=SALARY_REFERENCE_ERROR)

    if file_name == "salary_3.csv":
        slopes = fits[0].coefficients("KID").xs("X", level="term").head(3)
        expected_slopes = [[9.10, 1.75], [17.82, 2.28], [10.99, 1.97]]
        tolerance = 4 * 2.28 / 3000**0.5
        np.testing.assert_allclose(slopes[["mean", "sd"]], expected_slopes, atol=tolerance)


def test_reaction_time_models_match_published_estimates(shared_data):
    data = shared_data("evans_rt.csv")

    def fit_lognormal(formula, **options):
        model = si.Model(formula, data, "lognormal", priors=REACTION_TIME_PRIORS, **options)
        return model.fit(seed=1)

    def assert_matches_published(summary, expected):
        assert_matches(summary, expected, rounding=5e-4, reference_error=1500**-0.5)

    pooled_fit = fit_lognormal("RT ~ 1")
    expected = {"b[Intercept]": (6.951, 0.023), "sigma": (0.756, 0.016)}
    assert_matches_published(pooled_fit.summary(), expected)
    assert pooled_fit.predict(data.head(1))["mean"].item() == pytest.approx(1388, abs=5)

    unpooled_fit = fit_lognormal("RT ~ 0 + factor(subject)", sigma_by="subject")
    summary = unpooled_fit.summary()
    expected_means = [6.872, 7.252, 6.383, 7.148, 7.886, 0.554, 0.765, 0.232, 0.767, 0.663]
    expected = {
        name: (mean, None) for name, mean in zip(summary.index, expected_means, strict=True)
    }
    assert_matches_published(summary, expected)
    is_outside = unpooled_fit.predict(kind="interval")["outside"]
    assert is_outside.mean() == pytest.approx(0.05, abs=0.025)

    multilevel_fit = fit_lognormal("RT ~ 1 + (1 | subject)")
    expected = {
        "b[Intercept]": (7.113, 0.343),
        "sd_subject[Intercept]": (0.701, 0.320),
        "sigma": (0.574, 0.012),
    }
    assert_matches_published(multilevel_fit.summary(), expected)

    fits = {
        "complete": pooled_fit,
        "none": unpooled_fit,
        "partial": multilevel_fit,
        "gaussian": si.Model("RT ~ 1", data).fit(seed=1),
    }
    assert list(si.compare(fits).index) == ["none", "partial", "complete", "gaussian"]


@pytest.fixture(scope="module")
def schools():
    """Simulate 360 rows from 36 classes nested in 12 schools, crossed with 8 raters."""
    rng = np.random.default_rng(0)
    class_indices = np.repeat(np.arange(36), 10)
    school_indices = class_indices // 3
    rater_indices = rng.integers(0, 8, 360)
    covariate = rng.normal(size=360)

    class_effects = rng.normal(0, 0.7, (36, 2))
    school_effects = rng.normal(0, 0.7, (12, 2))
    rater_effects = rng.normal(0, 0.7, 8)
    nested_effects = class_effects[class_indices] + school_effects[school_indices]
    intercepts = 0.3 + nested_effects[:, 0]
    slopes = 0.8 + nested_effects[:, 1]
    eta = intercepts + slopes * covariate + rater_effects[rater_indices]
    columns = {
        "class": class_indices,
        "school": school_indices,
        "rater": rater_indices,
        "x": covariate,
        "y": rng.normal(eta, 0.5),
        "n": 6,
        "k": rng.binomial(6, expit(eta)),
        "yes": rng.random(360) < expit(eta),
    }
    return pd.DataFrame(columns)


@pytest.mark.parametrize(
    ("response", "family"), [("y", "gaussian"), ("k | trials(n)", "binomial"), ("yes", "bernoulli")]
)
def test_nested_and_crossed_parameters_are_recovered(response, family, schools):
    formula = f"{response} ~ x + (x | school/class) + (1 | rater)"
    fit = si.Model(formula, schools, family).fit(seed=1)
    summary = fit.summary(["b", "sd_school", "sd_school:class", "sd_rater"])
    assert_covers(summary, [0.3, 0.8, 0.7, 0.7, 0.7, 0.7, 0.7], min_coverage=0.7)


def build_group_design(level_indices, level_count, covariates):
    """Return the design matrix of a group's effects, with columns ordered by level, then term."""
    indicators = np.eye(level_count)[level_indices]
    return (indicators[:, :, None] * covariates[:, None]).reshape(len(covariates), -1)


def compute_prior_precision(draw, group_name, level_count):
    sd = draw[f"sd_{group_name}"]
    covariance = draw[f"cor_{group_name}"] * np.outer(sd, sd)
    return np.kron(np.eye(level_count), np.linalg.inv(covariance))


def test_marginalised_effects_follow_exact_conditional_posterior(schools):
    draw_count = 300
    fit = si.Model("y ~ x + (x | school/class) + (1 | rater)", schools).fit(seed=1)
    posterior = fit.idata.posterior.dataset.stack(sample=["chain", "draw"])
    draws = {name: values.to_numpy() for name, values in posterior.data_vars.items()}
    covariates = np.column_stack([np.ones(len(schools)), schools["x"]])
    school_design = build_group_design(schools["school"], 12, covariates)
    class_design = build_group_design(schools["class"], 36, covariates)
    design = np.hstack([school_design, class_design])

    # Whitened by their conditional distribution, the effects are independent standard normals.
    z_scores = []
    for draw_index in range(draw_count):
        draw = {name: values[..., draw_index] for name, values in draws.items()}
        residual_variance = draw["sigma"] ** 2
        prior_precision = linalg.block_diag(
            compute_prior_precision(draw, "school", 12),
            compute_prior_precision(draw, "school:class", 36),
        )
        precision = design.T @ design / residual_variance + prior_precision
        residuals = schools["y"] - covariates @ draw["b"] - draw["r_rater"][schools["rater"], 0]
        conditional_mean = np.linalg.solve(precision, design.T @ residuals / residual_variance)
        effects = np.append(draw["r_school"], draw["r_school:class"])
        z_scores.append(np.linalg.cholesky(precision).T @ (effects - conditional_mean))
    assert stats.kstest(np.ravel(z_scores), "norm").pvalue > 0.001
    assert np.abs(np.mean(z_scores, axis=0)).max() < 4.5 / np.sqrt(draw_count)


def test_aggregated_binomial_matches_bernoulli_posterior(schools):
    counts = schools.groupby("class", as_index=False).agg(k=("yes", "sum"), n=("yes", "size"))
    binomial_fit = si.Model("k | trials(n) ~ 1 + (1 | class)", counts, "binomial").fit(seed=1)
    bernoulli_fit = si.Model("yes ~ 1 + (1 | class)", schools, "bernoulli").fit(seed=1)
    assert binomial_fit.run.program == "integrated_binomial"
    assert bernoulli_fit.run.program != "integrated_binomial"
    assert_same_posterior(binomial_fit.summary(), bernoulli_fit.summary())


def test_default_priors_are_equivariant_to_response_units(schools):
    formula = "y ~ x + (x || school)"
    shift = 5e6
    multiplier = 1e5
    rescaled_data = schools.assign(y=shift + multiplier * schools["y"])
    original_summary = si.Model(formula, schools).fit(seed=1).summary()
    rescaled_summary = si.Model(formula, rescaled_data).fit(seed=1).summary()
    rescaled_summary.loc["b[Intercept]", "mean"] -= shift
    assert_same_posterior(original_summary, rescaled_summary.loc[:, "mean":"mcse_sd"] / multiplier)


def test_waic_by_group_uses_marginal_normal_likelihood(schools):
    fit = si.Model("y ~ x + (1 | class)", schools).fit(seed=1)
    posterior = fit.idata.posterior
    draw_count = 4000
    coefficients = posterior["b"].to_numpy().reshape(draw_count, 2)
    class_sds = posterior["sd_class"].to_numpy().ravel()
    residual_sds = posterior["sigma"].to_numpy().ravel()
    class_rows = schools[schools["class"] == 5]

    log_likelihoods = []
    for (intercept, slope), sd, sigma in zip(coefficients, class_sds, residual_sds, strict=True):
        mean = intercept + slope * class_rows["x"]
        covariance = sd**2 + sigma**2 * np.eye(len(class_rows))
        log_likelihoods.append(stats.multivariate_normal(mean, covariance).logpdf(class_rows["y"]))
    expected_elpd = logsumexp(log_likelihoods, b=1 / draw_count) - np.var(log_likelihoods, ddof=1)
    assert fit.waic("class").pointwise.loc[5, "elpd"] == pytest.approx(expected_elpd, abs=1e-6)


def test_predict_draws_effects_of_new_levels_and_reuses_fitted_ones(schools):
    fit = si.Model("y ~ x + (1 | class)", schools).fit(seed=1)
    new_data = pd.DataFrame({"class": [0, "new", "new", "other"], "x": 0.0})
    predictions = fit.predict(new_data)
    fitted_intercept = fit.coefficients().loc[(0, "Intercept"), "mean"]
    assert predictions["mean"][0] == pytest.approx(fitted_intercept)

    fitted_sd, new_sd, repeated_sd, other_sd = predictions["sd"]
    assert repeated_sd == new_sd
    assert other_sd != new_sd
    assert new_sd > 2 * fitted_sd
    with expect_error('"x"'):
        fit.predict(new_data[["class"]])


def test_compare_aligns_permuted_rows(schools):
    shuffled = schools.sample(frac=1, random_state=0)
    tables = {
        "original": schools,
        "shuffled": shuffled,
        "renumbered": shuffled.reset_index(drop=True),
    }
    fits = {name: si.Model("y ~ x", table).fit(seed=1) for name, table in tables.items()}
    assert si.compare(fits)["se_diff"].max() < 0.3

    fits["other_response"] = si.Model("k ~ x", schools).fit(seed=1)
    with expect_error("same observations"):
        si.compare(fits)


def test_large_hierarchy_is_recovered_with_subsampled_approximation():
    rng = np.random.default_rng(0)
    inner_indices = np.repeat(np.arange(1800), 3)
    outer_indices = inner_indices // 3
    outer_effects = rng.normal(0, 1, 600)
    inner_effects = rng.normal(0, 0.5, 1800)
    residuals = rng.normal(0, 0.8, 5400)
    response = outer_effects[outer_indices] + inner_effects[inner_indices] + residuals
    table = pd.DataFrame({"a": outer_indices, "c": inner_indices, "y": response})

    fit = call_without_warnings(si.Model("y ~ (1 | a/c)", table).fit, seed=1, draws=300)
    assert_covers(fit.summary(), [0, 1, 0.5, 0.8], min_coverage=0.7)


INVALID_TABLE = pd.DataFrame(
    {"y": [1.0, 0, -2, 4], "x": [1, 2, np.nan, 3], "g": "a", "h": list("aabb"), "id": range(4)},
    index=list("pqrs"),
)


@pytest.mark.parametrize(
    ("formula", "options", "expected_phrases"),
    [
        ("y ~ 1", {"family": "lognormal"}, ["zero or negative", '("q", "r")']),
        ("y ~ x", {}, ['"x"', "missing", '("r")']),
        ("y ~ (1 | g)", {}, ["one level", '"a"']),
        ("y ~ (1 | id)", {}, ["one row"]),
        ("y ~ 1", {"family": "bernoulli"}, ["not 0 or 1", '("r", "s")']),
        ("id ~ 1", {"family": "bernoulli"}, ["not 0 or 1", '("r", "s")']),
        ("id ~ 1", {"family": "binomial"}, ["trials(n)"]),
        ("id ~ 1", {"family": "beta"}, ['"gaussian"']),
        ("id | trials(3) ~ 1", {"family": "binomial", "sigma_by": "h"}, ["no sigma"]),
        ("I(1 / y) ~ 1", {}, ["not a finite number", '("q")']),
    ],
)
def test_model_rejects_invalid_data_and_options(formula, options, expected_phrases):
    with expect_error(*expected_phrases):
        si.Model(formula, INVALID_TABLE, **options)
