"""Person scores, marginal likelihoods by person, reliability and item information."""

import h5netcdf
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

import stanirt as si
from stanirt.posterior.likelihood import reduce_log_likelihood
from tests.assertions import call_without_warnings, expect_error
from tests.simulated import draw_traits, simulate_rasch, simulate_responses

pytestmark = pytest.mark.usefixtures("programs")

GRID_STEP = 0.4
GRID_AXIS = np.linspace(-16, 16, 81)


def compute_node_log_likelihoods(posterior, tree, responses):
    """Return one person's log likelihood as nodes by draws by values of `GRID_AXIS`."""
    intercepts = posterior.values["b"].reshape(2, len(responses), -1)
    log_likelihoods = np.zeros((2, posterior.draw_count, len(GRID_AXIS)))
    for item, response in enumerate(responses):
        if pd.isna(response):
            continue
        for node, decision in enumerate(tree.mapping[int(response) - 1]):
            if not np.isnan(decision):
                eta = intercepts[node, item, :, None] + GRID_AXIS
                log_likelihoods[node] += np.log(expit((2 * decision - 1) * eta))
    return log_likelihoods


def evaluate_on_grid(posterior, tree, responses):
    """Return a grid of one or two traits, and the log joint mass as draws by grid points.

    The masses of one draw sum to the marginal likelihood of `responses`, by the rectangle rule.
    """
    sd = posterior.values["sd_person"]
    trait_count = len(sd)
    axes = [GRID_AXIS] * trait_count
    grid = np.stack(np.meshgrid(*axes, indexing="ij")).reshape(trait_count, -1)
    first_node, second_node = compute_node_log_likelihoods(posterior, tree, responses)

    z_scores = grid[:, None] / sd[:, :, None]
    log_prior = stats.norm.logpdf(z_scores[0])
    if trait_count == 1:
        log_likelihood = first_node + second_node
    else:
        correlation = posterior.values["cor_person"][0, 1, :, None]
        conditional_sd = np.sqrt(1 - correlation**2)
        log_prior += stats.norm.logpdf(z_scores[1], correlation * z_scores[0], conditional_sd)
        log_likelihood = first_node[:, :, None] + second_node[:, None]
        log_likelihood = log_likelihood.reshape(posterior.draw_count, -1)
    log_volume = np.log(GRID_STEP**trait_count / sd.prod(axis=0))
    return grid, log_likelihood + log_prior + log_volume[:, None]


def compute_log_likelihood_by_unit(posterior, unit):
    return reduce_log_likelihood(posterior, unit, lambda values: {"all": values})["all"]


def test_scores_match_quadrature(tree_fit, linear_tree, new_table):
    scores = tree_fit.score(new_table)
    posterior = tree_fit.posterior.thin_draws(1000)
    for person, responses in new_table.iterrows():
        grid, log_mass = evaluate_on_grid(posterior, linear_tree, responses)
        weights = np.exp(logsumexp(log_mass, axis=0) - logsumexp(log_mass))
        expected_mean = grid @ weights
        expected_sd = np.sqrt((grid - expected_mean[:, None]) ** 2 @ weights)
        assert (abs(scores.loc[person, "mean"] - expected_mean) < 0.04 * expected_sd).all()
        np.testing.assert_allclose(scores.loc[person, "sd"], expected_sd, rtol=0.04)
    assert scores["answers"].groupby("person").max().tolist() == [6, 6, 5, 1]


def test_person_marginal_likelihoods_match_quadrature(tree_fit, linear_tree, training_table):
    posterior = tree_fit.posterior.thin_draws(500)
    expected = []
    for _, responses in training_table.head(12).iterrows():
        _, log_mass = evaluate_on_grid(posterior, linear_tree, responses)
        expected.append(logsumexp(log_mass, axis=1))
    actual = compute_log_likelihood_by_unit(posterior, "person")[:12]
    errors = np.abs(actual - expected)
    assert errors.mean() < 0.005
    assert np.quantile(errors, 0.99) < 0.02


def test_student_marginal_likelihoods_match_quadrature_for_diffuse_posterior():
    scores = [1, 0, 10, 4, 5]
    posterior = call_without_warnings(si.StudentAbility(scores, 10).fit, seed=1).posterior
    intercept = posterior.values["b"][0]
    sd = posterior.values["sd_student"][0]
    assert np.ptp(intercept) > 10
    assert sd.max() > 10

    z_scores, step = np.linspace(-8, 8, 2001, retstep=True)
    weights = stats.norm.pdf(z_scores) * step
    abilities = expit(intercept[:, None] + sd[:, None] * z_scores)
    expected = [np.log(stats.binom.pmf(score, 10, abilities) @ weights) for score in scores]
    actual = compute_log_likelihood_by_unit(posterior, "student")
    np.testing.assert_allclose(actual, expected, atol=0.02)


@pytest.mark.slow
def test_loo_by_person_matches_exact_refits(tree_fit, linear_tree, training_table):
    loo = call_without_warnings(tree_fit.loo, "person")
    assert len(loo.pointwise) == 60
    assert 0 < loo.integration_error < 0.1
    for person in range(4):
        model = si.IRTree(training_table.drop(person), linear_tree, tree_fit.spec.formula)
        posterior = model.fit(seed=2).posterior.thin_draws(2000)
        _, log_mass = evaluate_on_grid(posterior, linear_tree, training_table.loc[person])
        expected_elpd = logsumexp(log_mass) - np.log(2000)
        assert loo.pointwise["elpd"][person] == pytest.approx(expected_elpd, abs=0.08)


@pytest.mark.slow
def test_integration_error_is_small_with_seven_traits():
    tree = si.Tree.midpoint([1, 2, 3, 4, 5])
    rng = np.random.default_rng(0)
    # Five scales of three items each; all items share the two response style traits.
    cell_traits = np.column_stack([np.full(15, 5), np.repeat(range(5), 3), np.full(15, 6)])
    traits = draw_traits(rng, 120, [1.5] * 7, 0.2)
    table = simulate_responses(rng, tree, traits[:, cell_traits] - [1, 0, 0.5])
    scales = {f"S{index}": list(table)[3 * index : 3 * index + 3] for index in range(5)}

    fit = call_without_warnings(si.IRTree(table, tree, scales=scales).fit, seed=1, draws=250)
    loo = call_without_warnings(fit.loo, "person")
    assert 0 < loo.integration_error < 0.05 * loo.se
    assert np.abs(fit.score(table)["mean"] - fit.persons()["mean"]).mean() < 0.08


@pytest.mark.slow
def test_score_intervals_have_nominal_coverage_for_new_persons():
    rng = np.random.default_rng(8)
    tree = si.Tree.linear([1, 2, 3, 4])
    traits = draw_traits(rng, 3600, [1.2, 1, 1.4], 0.4)
    intercepts = rng.normal(0.5, 0.7, (10, 3))
    table = simulate_responses(rng, tree, traits[:, None] + intercepts)

    scores = si.IRTree(table.head(600), tree).fit(seed=1).score(table.tail(3000))
    new_traits = traits[600:].ravel()
    is_covered = (scores["lower"] < new_traits) & (new_traits < scores["upper"])
    assert is_covered.groupby("trait").mean().between(0.93, 0.97).all()


def test_score_is_independent_of_other_rows_and_empty_columns(tree_fit, linear_tree, new_table):
    batch = pd.concat([simulate_rasch(linear_tree, 500, 6), new_table])
    batch_scores = tree_fit.score(batch.iloc[::-1, ::-1], seed=3)
    for person in new_table.index:
        single_score = tree_fit.score(new_table.loc[[person]], seed=3)
        pd.testing.assert_frame_equal(batch_scores.loc[[person]], single_score, atol=1e-5)

    one_response = new_table.loc[["d"]]
    pd.testing.assert_frame_equal(
        tree_fit.score(one_response[["Q6"]]), tree_fit.score(one_response)
    )


def test_calibration_file_contains_no_person_data(tmp_path, linear_tree, training_table):
    table = training_table.set_axis([f"secret{index}" for index in range(60)])
    table = table.assign(age=np.arange(60) + 0.125)
    fit = si.IRTree(table, linear_tree, regression="age").fit(seed=1)
    path = tmp_path / "calibration.nc"
    fit.calibration().save(path)

    assert b"secret" not in path.read_bytes()
    assert path.stat().st_size < 400_000
    with h5netcdf.File(path) as file:
        dimension_sizes = {
            dimension.size
            for netcdf_group in file.groups.values()
            for dimension in netcdf_group.dimensions.values()
        }
    data_sizes = {len(table), len(fit.spec.frame), training_table.count().sum()}
    assert dimension_sizes.isdisjoint(data_sizes)
    pd.testing.assert_frame_equal(si.load(path).score(table.head()), fit.score(table.head()))


def test_new_data_is_validated_against_declared_categories_and_fitted_levels(
    linear_tree, training_table, new_table
):
    # Category 3 is declared, but occurs only in the new data.
    table = training_table.clip(upper=2).assign(sex=["f", "m"] * 30)
    model = si.IRTree(table, linear_tree, regression="sex")
    fit = call_without_warnings(model.fit, seed=1, draws=200)
    new_data = new_table.assign(sex="m")
    assert np.isfinite(fit.score(new_data)["mean"]).all()
    for method in (fit.score, fit.predict):
        with expect_error("Unknown item", '"Q7"'):
            method(new_data.assign(Q7=1))
        with expect_error("level of sex", '"x"'):
            method(new_data.assign(sex="x"))
        with expect_error('"Q1"', "4"):
            method(new_data.assign(Q1=4))


def test_plausible_values_and_reliability_match_population_sd(verbal):
    population_sd = 1.39
    plausible_values = verbal.plausible_values(20).xs("node2", level="trait")
    assert plausible_values.shape == (316, 20)
    assert plausible_values.std().mean() == pytest.approx(population_sd, abs=0.08)

    person_means = verbal.persons()["mean"].xs("node2", level="trait")
    expected_reliability = person_means.var() / population_sd**2
    assert verbal.reliability()["node2"] == pytest.approx(expected_reliability, abs=0.04)


def test_information_is_weighted_by_probability_of_reaching_node(tree_fit):
    information = tree_fit.information()["Q1"]
    intercepts = tree_fit.item_effects()["mean"]["Q1"]
    trait_name, _ = information.index[-1]
    theta = information[trait_name].index.to_numpy()
    second_probability = expit(theta + intercepts["node2"])
    second_information = second_probability * (1 - second_probability)

    if trait_name == "Intercept":
        first_probability = expit(theta + intercepts["node1"])
        first_information = first_probability * (1 - first_probability)
        expected = first_information + first_probability * second_information
    else:
        # Average the first node's probability over its trait, given the second node's trait.
        first_sd, second_sd = tree_fit.summary("sd_person")["mean"]
        correlation = tree_fit.summary("cor_person")["mean"].item()
        normal_quantiles = stats.norm.ppf(np.linspace(0.005, 0.995, 100))[:, None]
        conditional_mean = first_sd * correlation * theta / second_sd
        conditional_sd = first_sd * np.sqrt(1 - correlation**2)
        first_trait = conditional_mean + conditional_sd * normal_quantiles
        first_probability = expit(first_trait + intercepts["node1"]).mean(axis=0)
        expected = first_probability * second_information
    np.testing.assert_allclose(information[trait_name], expected, atol=0.008)
