"""`StudentAbility` with a formula, on simulated students in schools."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from scipy.special import expit

import stanirt as si
from tests.assertions import assert_covers, assert_same_posterior, expect_error
from tests.simulated import SCHOOL_SD, STUDENT_COEFFICIENTS, STUDENT_SD, simulate_students

FORMULA = "female + income + (1 | school)"
# Equally likely values of a standard normal variable, for integration by the midpoint rule.
NORMAL_QUANTILES = stats.norm.ppf((np.arange(400) + 0.5) / 400)[:, None]
STUDENTS = simulate_students()


def build_model(table=STUDENTS, formula=FORMULA, **options):
    return si.StudentAbility(
        table["score"], table["trials"], data=table, formula=formula, **options
    )


@pytest.fixture(scope="module")
def fit(programs):
    return build_model().fit(seed=1)


@pytest.fixture(scope="module")
def slope_fit(programs):
    return build_model(formula="female + income + (female | school)").fit(seed=1)


def get_draws(fit, name, **coordinates):
    """Return the reported draws of a variable, with the draws on the last axis."""
    variable = fit.idata.posterior[name].sel(coordinates)
    return variable.stack(sample=("chain", "draw")).to_numpy().astype(float)


def compute_logit_prior(fit, student):
    """Return each draw's mean and SD of a student's logit, before their score is known."""
    mean = np.array([1, student["female"], student["income"]]) @ get_draws(fit, "b")
    variance = get_draws(fit, "sd_student")[0] ** 2
    school_sds = get_draws(fit, "sd_school")
    loadings = np.array([1, student["female"]])[: len(school_sds)]
    if student["school"] in STUDENTS["school"].to_numpy():
        return mean + loadings @ get_draws(fit, "r_school", school=student["school"]), variance**0.5
    scaled_sds = loadings[:, None] * school_sds
    variance = variance + (scaled_sds**2).sum(axis=0)
    if len(school_sds) == 2:
        variance += 2 * get_draws(fit, "cor_school")[0, 1] * scaled_sds.prod(axis=0)
    return mean, variance**0.5


def integrate_ability(fit, student):
    """Return abilities as points by draws, and the likelihood of the student's score at each."""
    mean, sd = compute_logit_prior(fit, student)
    abilities = expit(mean + sd * NORMAL_QUANTILES)
    return abilities, stats.binom.pmf(student["score"], student["trials"], abilities)


def test_parameters_and_abilities_are_recovered(fit):
    assert_covers(fit.summary(), [*STUDENT_COEFFICIENTS, SCHOOL_SD, STUDENT_SD], min_coverage=0.6)
    table = fit.ability()
    assert table.index.equals(STUDENTS.index)
    is_covered = STUDENTS["ability"].between(table["lower"], table["upper"])
    assert is_covered.mean() > 0.95 - 4 * np.sqrt(0.95 * 0.05 / len(table))


@pytest.mark.parametrize(
    ("options", "formula"),
    [
        ({"trials": 2}, FORMULA),
        ({"trials": 5000}, FORMULA),
        ({"student_count": 30, "school_count": 4}, FORMULA),
        ({"trials": np.tile([0, 1, 3, 400], 60)}, FORMULA),
        ({}, "income"),
        ({}, "female + income + (1 | school/class)"),
        ({}, "female + income + (income | school)"),
    ],
    ids=["few_trials", "many_trials", "few_schools", "mixed_trials", "no_group", "nested", "slope"],
)
@pytest.mark.usefixtures("programs")
def test_default_settings_converge_without_divergences(options, formula):
    diagnostics = build_model(simulate_students(**options), formula).fit(seed=1).diagnostics()
    assert diagnostics["value"]["divergences"] == 0
    assert diagnostics["ok"].all()


@pytest.mark.slow
def test_posterior_matches_reference_program(fit):
    reference_fit = build_model().to_stan().fit(seed=1)
    assert_same_posterior(fit.summary(), reference_fit.summary())
    assert_same_posterior(fit.summary("ability"), reference_fit.summary("ability"))


def test_abilities_match_quadrature(fit):
    table = fit.ability()
    summary = fit.summary("ability")
    for label, student in STUDENTS.head(8).iterrows():
        abilities, likelihood = integrate_ability(fit, student)
        # The draws already condition on this score, so each has the same weight.
        expected = np.average(abilities, axis=0, weights=likelihood).mean()
        mcse = summary.loc[f"ability[{label}]", "mcse_mean"]
        assert table.loc[label, "mean"] == pytest.approx(expected, abs=4.5 * mcse)


@pytest.mark.parametrize("fit_name", ["fit", "slope_fit"])
def test_scores_in_known_and_new_schools_match_quadrature(fit_name, request, tmp_path):
    fit = request.getfixturevalue(fit_name)
    new_students = pd.DataFrame(
        {
            "score": [2, 2, 2, 2, 0, 9, 2],
            "trials": [10, 10, 10, 10, 0, 10, 10],
            "female": [1, 1, 1, 0, 1, 0, 1],
            "income": [50, 50, 50, 50, 50, 120, 50],
            "school": ["s3", "s7", "new", "new", "other", "s3", "s3"],
        },
        index=[STUDENTS.index[0], *"bcdefg"],  # A fitted student's label has no special meaning.
    )
    fit.calibration().save(tmp_path / "calibration.nc")
    calibration = si.load(tmp_path / "calibration.nc")
    table = calibration.score(
        new_students["score"], trials=new_students["trials"], covariates=new_students.iloc[::-1]
    )

    assert table.index.equals(new_students.index)
    for label, student in new_students.iterrows():
        # A calibration keeps every fourth draw. With the same draws, the error is that of 16,000
        # importance samples, of which at least a quarter are effective.
        abilities, likelihood = (values[:, ::4] for values in integrate_ability(fit, student))
        mean = np.average(abilities, weights=likelihood)
        sd = np.sqrt(np.average((abilities - mean) ** 2, weights=likelihood))
        tolerance = 4 * sd / np.sqrt(4000)
        np.testing.assert_allclose(table.loc[label, ["mean", "sd"]], [mean, sd], atol=tolerance)

    student = new_students.loc[["c"]]
    alone = fit.score(student["score"], trials=10, covariates=student)
    pd.testing.assert_series_equal(alone.loc["c"], table.loc["c"])


def test_log_likelihood_integrates_each_students_own_effect(fit):
    log_likelihood = fit.idata.log_likelihood["response"].swap_dims(
        observation="observation_student"
    )
    # These students have the same score and trials, but different covariates.
    for label, student in STUDENTS[STUDENTS["score"] == 6].head(3).iterrows():
        _, likelihood = integrate_ability(fit, student)
        actual = log_likelihood.sel(observation_student=label).to_numpy().ravel()
        np.testing.assert_allclose(actual, np.log(likelihood.mean(axis=0)), atol=2e-3)


def test_compare_prefers_the_generating_model(fit):
    shuffled_scores = STUDENTS["score"].sample(frac=1, random_state=1)
    plain_fit = si.StudentAbility(shuffled_scores, 12).fit(seed=1)
    ranking = si.compare({"plain": plain_fit, "schools": fit})
    assert ranking.index.tolist() == ["schools", "plain"]
    assert ranking.loc["plain", "elpd_diff"] < -2 * ranking.loc["plain", "se_diff"]


def test_score_check_replicates_new_students_in_the_fitted_schools(fit):
    scores = np.arange(13)[:, None]
    expected = np.zeros(len(scores))
    for _, student in STUDENTS.iterrows():
        mean, sd = (values[::40] for values in compute_logit_prior(fit, student))
        abilities = expit(mean + sd * NORMAL_QUANTILES[4::10]).ravel()
        expected += stats.binom.pmf(scores, 12, abilities).mean(axis=1)
    table = fit.check("scores")
    # The variance of a count is below its mean, and the expected values use 100 draws.
    assert (np.abs(table["replicated"] - expected) < 4 * np.sqrt(expected / 100)).all()
    assert not fit.check("moments")["flagged"].any()


def test_predictions_are_expected_scores(fit):
    np.testing.assert_allclose(fit.predict()["mean"], fit.ability()["expected_score"], rtol=1e-5)
    student = pd.Series({"female": 1, "income": 90, "school": "s3", "trials": 20, "student": "x"})
    mean, sd = compute_logit_prior(fit, student)
    expected = 20 * expit(mean + sd * NORMAL_QUANTILES).mean()
    prediction = fit.predict(pd.DataFrame([student])).iloc[0]
    tolerance = 4 * prediction["sd"] / np.sqrt(len(mean))
    assert prediction["mean"] == pytest.approx(expected, abs=tolerance)


def test_saved_fit_has_the_same_abilities(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(si.load(tmp_path / "fit.nc").ability(), fit.ability())


def test_report_shows_effects_but_no_student(fit, tmp_path):
    si.report(fit, tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text()
    assert all(text in html for text in ("conditional effect of income", "sd_school", FORMULA))
    assert "pupil" not in html


def test_ability_plot_separates_students_with_equal_scores(fit):
    _, points = si.plots.abilities(fit).lines
    assert len(points.get_xdata()) > 3 * STUDENTS["score"].nunique()


@pytest.mark.usefixtures("programs")
def test_calibration_omits_students_and_schools_of_one_student():
    table = STUDENTS.copy()
    table.loc[table.index[0], "school"] = "home"
    posterior = build_model(table).fit(seed=1).calibration().posterior
    school_group, student_group = posterior.spec.groups
    assert set(posterior.spec.get_levels(school_group)) == set(STUDENTS["school"])
    assert posterior.values["r_school"].shape[1] == STUDENTS["school"].nunique()
    assert posterior.spec.get_levels(student_group) == ()
    assert posterior.values["r_student"].size == 0


def test_simulation_follows_the_formula():
    parameters = {"b": STUDENT_COEFFICIENTS, "sd_school": SCHOOL_SD, "sd_student": STUDENT_SD}
    model = build_model(STUDENTS.assign(trials=10**6))
    simulation = model.simulate(parameters, seed=1)
    table = simulation.data
    eta = STUDENT_COEFFICIENTS[0] + table[["female", "income"]] @ STUDENT_COEFFICIENTS[1:]
    eta += simulation.parameters["r_school"]["Intercept"][table["school"]].to_numpy()
    eta += simulation.parameters["r_student"]["Intercept"]
    # The SD of a proportion of 10^6 trials is at most 5e-4.
    np.testing.assert_allclose(table["score"] / 10**6, expit(eta), atol=5 * 5e-4)
    assert repr(build_model(table)) == repr(model)


@pytest.mark.parametrize("formula", [FORMULA, "~ 0 + school + scale(income)"])
def test_r_script_is_that_of_the_binomial_regression(formula, tmp_path):
    table = STUDENTS.assign(student=pd.Categorical(STUDENTS.index, STUDENTS.index))
    full_formula = f"score | trials(trials) ~ {formula.removeprefix('~ ')} + (1 | student)"
    si.Model(full_formula, table, "binomial").write_r(tmp_path / "expected")
    build_model(formula=formula).write_r(tmp_path / "actual")
    for name in ("model.R", "data.csv"):
        expected = (tmp_path / "expected" / name).read_text()
        assert (tmp_path / "actual" / name).read_text() == expected


def test_data_is_aligned_by_label_or_else_by_position():
    expected = build_model().stan_data
    columns = STUDENTS[["female", "income", "school"]]
    for scores, data in [
        (STUDENTS["score"], columns.iloc[::-1]),
        (STUDENTS["score"].tolist(), columns),
        (STUDENTS["score"], pl.DataFrame(columns.to_dict("list"))),
    ]:
        assert si.StudentAbility(scores, 12, data=data, formula=FORMULA).stan_data == expected


@pytest.mark.parametrize(
    ("options", "phrases"),
    [
        ({"formula": None}, ["data= and formula="]),
        ({"data": None}, ["data= and formula="]),
        ({"data": None, "formula": None, "reference": {"school": "s1"}}, ["reference="]),
        ({"pooling": "none"}, ['requires pooling="partial"', "absorbs"]),
        ({"pooling": "complete"}, ['requires pooling="partial"', "one ability"]),
        ({"formula": "score ~ female"}, ["right-hand side"]),
        ({"formula": "(1 | school/student)"}, ['"student"', "reserved"]),
        ({"formula": "log(trials)"}, ['"trials"', "reserved"]),
        ({"formula": "age"}, ['data has no column "age"']),
        ({"formula": "(1 | income)"}, ["income is exactly one student", "confounded"]),
        ({"formula": "(1 | school) + (1 | school:level)"}, ["school is exactly one school:"]),
        ({"formula": "school + (1 | school)"}, ["sd_school is not identified"]),
        ({"formula": "factor(income)"}, ["sd_student is not identified"]),
        ({"scores": STUDENTS["female"], "trials": 1}, ["more than 1 trial", "confounded"]),
        ({"data": STUDENTS.iloc[1:]}, ["239 rows for 240 scores"]),
        ({"data": STUDENTS.reset_index()}, ["Unknown student", "index of data"]),
        ({"data": STUDENTS.assign(income=np.nan)}, ['"income" is missing']),
        ({"data": {"female": []}}, ["data must be", "DataFrame"]),
    ],
)
def test_invalid_models_are_rejected(options, phrases):
    data = STUDENTS.assign(level=1)
    arguments = {"scores": STUDENTS["score"], "trials": 12, "data": data, "formula": FORMULA}
    with expect_error(*phrases):
        si.StudentAbility(**arguments | options)


def test_invalid_covariates_of_new_students_are_rejected(fit):
    with expect_error('"female", "income", "school"', "covariates="):
        fit.score([3], trials=12)
    with expect_error('covariates has no column "school"'):
        fit.score([3], trials=12, covariates=STUDENTS[["female", "income"]].head(1))
    with expect_error("covariates= applies only"):
        si.StudentAbility([1, 5, 9], 12).fit(seed=1).score([3], trials=12, covariates=STUDENTS)
