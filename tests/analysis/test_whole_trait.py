"""A person's trait includes the effects of schools, and scores integrate out all new effects.

Most tests set the sampler's parameters by hand, so that the expected values need no sampling.
"""

import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, log_expit, logsumexp

import stanirt as si
from stanirt.analysis.scoring.curves import Curves, compute_reliability
from stanirt.analysis.scoring.persons import draw_plausible_values, summarise_persons
from stanirt.api.calibration import build_calibration
from stanirt.design.design import build_design
from stanirt.kernels.program import Draws
from stanirt.posterior.observations import find_unit_group
from stanirt.posterior.posterior import Posterior
from stanirt.posterior.predictor import PosteriorPredictor
from tests.analysis.synthetic_fits import build_synthetic_fit
from tests.assertions import call_without_warnings, expect_error
from tests.kernels.stan_density import (
    COEFFICIENT_PRIOR,
    PRIORS,
    StanDensity,
    assert_equal_up_to_constant,
    compute_covariance_log_prior,
)
from tests.simulated import simulate_rasch, to_long

BINARY = si.Tree.linear([0, 1])
TREE = si.Tree.linear([1, 2, 3])
PERSON_COUNT = 24
ITEM_COUNT = 6
ITEMS = [f"Q{number + 1}" for number in range(ITEM_COUNT)]
SCHOOL = np.arange(PERSON_COUNT) % 4
AGE = np.linspace(-1, 2, PERSON_COUNT)
TESTLET = np.arange(ITEM_COUNT) // 2
ITEM_DATA = pd.DataFrame({"testlet": TESTLET}, ITEMS)
SCHOOL_FORMULA = "0 + item + (1 | person) + (1 | school)"
TESTLET_FORMULA = "0 + item + (1 | person) + (1 | person:testlet)"
DISTINCT_DRAW_COUNT = 4
REPEAT_COUNT = 250
# Gauss-Hermite quadrature against the standard normal density.
POINTS, WEIGHTS = np.polynomial.hermite_e.hermegauss(61)
LOG_WEIGHTS = np.log(WEIGHTS / WEIGHTS.sum())


def build_table(tree=BINARY):
    responses = simulate_rasch(tree, PERSON_COUNT, ITEM_COUNT, seed=2)
    sex = np.where(np.arange(PERSON_COUNT) % 3, "f", "m")
    return responses.assign(school=SCHOOL, age=AGE, sex=sex)


def simulate_binary_responses(logits, rng):
    return pd.DataFrame(rng.binomial(1, expit(logits))).add_prefix("Q")


def build_model(formula, tree=BINARY, table=None, **options):
    table = build_table(tree) if table is None else table
    return si.IRTree(table, tree, formula, items=ITEMS, item_data=ITEM_DATA, **options)


@dataclass
class Parameters:
    """Arbitrary draws in the sampler's parameterisation, and their repetition as a posterior."""

    draws: Draws
    posterior: Posterior

    @classmethod
    def from_model(cls, model):
        spec = model.spec
        rng = np.random.default_rng(0)
        count = DISTINCT_DRAW_COUNT
        draws = Draws(rng.normal(0, 0.6, (len(spec.priors.b), count)))
        for term in spec.get_terms("discrimination"):
            draws.sd[term.parameter] = np.ones((1, count))
            draws.effects[term.parameter] = rng.normal(0, 0.4, (1, term.free_count, count))
        for group in spec.groups:
            term_count = len(group.columns)
            shape = (term_count, len(spec.get_levels(group)), count)
            draws.sd[group.name] = rng.uniform(0.6, 1.8, (term_count, count))
            draws.cor[group.name] = np.dstack([0.4 + 0.6 * np.eye(term_count)] * count)
            draws.effects[group.name] = rng.normal(size=shape)

        def repeat(arrays):
            return {name: values.repeat(REPEAT_COUNT, -1) for name, values in arrays.items()}

        repeated = Draws(draws.population.repeat(REPEAT_COUNT, -1))
        repeated.sd = repeat(draws.sd)
        repeated.cor = repeat(draws.cor)
        repeated.effects = repeat(draws.effects)
        return cls(draws, Posterior.from_draws(spec, repeated, 1, 0))

    @property
    def discriminations(self):
        """The sampler's discriminations, whose geometric mean is 1."""
        terms = self.posterior.spec.get_terms("discrimination")
        if not terms:
            return np.ones((ITEM_COUNT, DISTINCT_DRAW_COUNT))
        return np.exp(terms[0].basis @ self.draws.effects["discrimination"][0])

    def score(self, table):
        return build_calibration(self.posterior).score(table)

    def get_person_means(self):
        means = summarise_persons(self.posterior, 0.95)["mean"]
        return means.to_numpy().reshape(-1, len(self.posterior.spec.person_group.columns))


def assert_matches_moments(score, traits, log_weights):
    """Compare a row of scores with the moments of a weighted grid of traits."""
    traits, log_weights = np.broadcast_arrays(traits, log_weights)
    weights = np.exp(log_weights - logsumexp(log_weights))
    mean = (weights * traits).sum()
    sd = np.sqrt((weights * (traits - mean) ** 2).sum())
    assert score["mean"] == pytest.approx(mean, abs=0.04 * sd)
    assert score["sd"] == pytest.approx(sd, rel=0.04)


def compute_binary_log_likelihood(responses, eta):
    """Return the log likelihood of each item, which is the last axis of `eta`."""
    signs = 2 * np.array(responses, dtype=float) - 1
    return np.where(np.isnan(signs), 0, log_expit(np.nan_to_num(signs) * eta))


@pytest.mark.parametrize(
    ("person_terms", "school_terms", "expected_weights"),
    [
        ("1", "1", [[1]]),
        ("0 + node", "1", [[1], [1]]),
        ("0 + node", "0 + node", [[1, 0], [0, 1]]),
        ("1 + node", "1", [[1], [0]]),
        ("0 + node", "1 + node", [[1, 0], [1, 1]]),
        ("1", "1 + age", [[1, 1]]),
        ("0 + node", "0 + node:sex", [[1, 0, 1, 0], [0, 1, 0, 1]]),
        ("1", "1 + node", [[1, 0]]),
        ("1", "0 + item", None),
    ],
)
def test_school_terms_load_on_the_traits_that_they_shift(
    person_terms, school_terms, expected_weights
):
    formula = f"0 + item:node + ({person_terms} | person) + ({school_terms} | school)"
    spec = build_model(formula, TREE).spec
    loadings = spec.groups[1].trait_loadings
    if expected_weights is None:
        assert loadings is None
    else:
        np.testing.assert_allclose(loadings.weights, expected_weights, atol=1e-12)
    assert {term.role for term in build_design(spec).terms} == {"base"}


def test_school_intercept_belongs_to_the_general_trait_of_a_bifactor_model():
    formula = "0 + item:node + (1 | person) + (0 + node | person) + (1 | school)"
    [group] = build_model(formula, TREE).spec.trait_groups
    assert group.trait_loadings.weights.tolist() == [[1], [0], [0]]


def test_groups_that_vary_within_persons_are_not_part_of_the_trait():
    assert not build_model(f"{TESTLET_FORMULA} + (1 | school:item)").spec.trait_groups


def test_persons_include_school_intercepts_and_slopes():
    formula = "0 + item:node + (0 + node | person) + (1 + age + sex | school)"
    parameters = Parameters.from_model(build_model(formula, TREE))
    effects = parameters.draws.effects
    intercept, age_slope, sex_slope = effects["school"].mean(axis=2)[:, SCHOOL]
    is_male = build_table()["sex"] == "m"
    centred_age = AGE - parameters.posterior.spec.frame.variables["age"].key.mean()
    school_part = intercept + age_slope * centred_age + sex_slope * is_male.to_numpy()
    expected = effects["person"].mean(axis=2).T + school_part[:, None]
    np.testing.assert_allclose(parameters.get_person_means(), expected, atol=1e-6)
    plausible_values = draw_plausible_values(parameters.posterior, 1000, 1)
    np.testing.assert_allclose(plausible_values.mean(axis=1), expected.ravel(), atol=1e-6)


def test_nested_interaction_is_the_person_group():
    table = build_table()
    table.loc[PERSON_COUNT - 1, ITEMS] = np.nan
    model = build_model("0 + item + (1 | school/person)", table=table, regression="age")
    assert find_unit_group(model.spec, "person").name == "school:person"

    parameters = Parameters.from_model(model)
    draws = parameters.draws
    levels = model.spec.get_levels(model.spec.person_group)
    level_indices = [levels.index(f"{SCHOOL[person]}:{person}") for person in table.index[:-1]]
    deviations = np.append(draws.effects["school:person"][0, level_indices].mean(axis=1), 0)
    regression = draws.population[-1].mean() * (AGE - AGE[:-1].mean())
    expected = regression + draws.effects["school"][0, SCHOOL].mean(axis=1) + deviations
    means = parameters.get_person_means()[:, 0]
    np.testing.assert_allclose(means[:-1], expected[:-1], atol=1e-6)
    # The person without responses has no fitted level, and is drawn from the population.
    assert means[-1] == pytest.approx(expected[-1], abs=0.2)
    assert np.isfinite(parameters.score(table)["mean"]).all()


@pytest.mark.parametrize("school_terms", ["1", "0 + node"])
@pytest.mark.parametrize("nodes", [True, ["node2"]])
def test_discriminations_multiply_school_effects(school_terms, nodes):
    formula = f"0 + item:node + (0 + node | person) + ({school_terms} | school)"
    model = build_model(formula, TREE, discrimination=nodes)
    parameters = Parameters.from_model(model)
    draws = parameters.draws
    traits = draws.effects["person"] + draws.effects["school"][:, SCHOOL]
    discriminations = np.ones((2, ITEM_COUNT, DISTINCT_DRAW_COUNT))
    is_unit_trait = np.array([nodes is True, True])
    discriminations[is_unit_trait] = parameters.discriminations.reshape(
        -1, *discriminations.shape[1:]
    )

    frame = model.spec.frame
    node, item, person = (frame.variables[key].key for key in ("node", "item", "|person"))
    intercepts = draws.population.reshape(discriminations.shape)
    expected_eta = intercepts[node, item] + discriminations[node, item] * traits[node, person]
    eta = PosteriorPredictor(parameters.posterior, frame).compute_eta(slice(None))
    np.testing.assert_allclose(eta[:, ::REPEAT_COUNT], expected_eta, atol=1e-5)

    units = np.where(is_unit_trait[:, None], draws.sd["person"], 1)
    expected_means = (traits / units[:, None]).mean(axis=2).T
    np.testing.assert_allclose(parameters.get_person_means(), expected_means, atol=1e-6)
    expected_sd = draws.sd["school"] / (1 if school_terms == "1" else units)
    school_sd = parameters.posterior.values["sd_school"][:, ::REPEAT_COUNT]
    np.testing.assert_allclose(school_sd, expected_sd)


def test_discriminations_do_not_multiply_school_effects_on_items():
    formula = "0 + item + (1 | person) + (1 + testlet | school)"
    model = build_model(formula, discrimination=True, priors={"sd": "normal(0, 1)"})
    parameters = Parameters.from_model(model)
    draws = parameters.draws
    frame = model.spec.frame
    item, person = (frame.variables[key].key for key in ("item", "|person"))
    intercept, slope = draws.effects["school"][:, SCHOOL[person]]
    trait = draws.effects["person"][0, person] + intercept
    expected = draws.population[item] + slope * TESTLET[item, None]
    expected += parameters.discriminations[item] * trait
    eta = PosteriorPredictor(parameters.posterior, frame).compute_eta(slice(None))
    np.testing.assert_allclose(eta[:, ::REPEAT_COUNT], expected, atol=1e-5)


@pytest.mark.usefixtures("programs")
@pytest.mark.parametrize("layout", ["grid", "indexed"])
def test_stan_density_multiplies_school_effects(layout, tmp_path, monkeypatch):
    if layout == "indexed":
        monkeypatch.setattr("stanirt.kernels.joint.program.find_grid", lambda design: None)
    model = build_model(SCHOOL_FORMULA, discrimination=True, priors=PRIORS)
    density = StanDensity(model, tmp_path)
    assert density.program.name == f"{layout}_slopes"
    basis = model.spec.get_terms("discrimination")[0].basis
    responses = build_table()[ITEMS].to_numpy()

    def compute_log_density(output):
        boundaries = [ITEM_COUNT, 2 * ITEM_COUNT - 1]
        intercepts, contrasts, schools = np.split(output["location"][:, 0], boundaries)
        persons = output["r_main"][:, 0]
        eta = intercepts + np.exp(basis @ contrasts) * (persons + schools[SCHOOL])[:, None]
        log_density = compute_binary_log_likelihood(responses, eta).sum()
        log_density += COEFFICIENT_PRIOR.logpdf(intercepts).sum()
        sds = output["group_sd"][:, 0]
        for effects, sd in zip([contrasts, schools, persons], sds, strict=True):
            log_density += stats.norm.logpdf(effects, 0, sd).sum()
        for sd in sds[1:]:
            log_density += compute_covariance_log_prior(np.array([sd]), np.eye(1))
        return log_density + stats.norm.logpdf(sds[0], 0, 0.5)

    assert_equal_up_to_constant(density, compute_log_density, ["location", "r_main"])


PATTERNS = [[1, 1, 1, 1, 1, 1], [0, 0, 1, 1, 0, 1], [None, 0, None, None, 0, 0], [None] * 6]


@pytest.mark.parametrize("discrimination", [False, True])
@pytest.mark.parametrize("has_testlets", [False, True])
@pytest.mark.parametrize("school", [2, 99])
def test_scores_match_quadrature_over_schools_and_testlets(discrimination, has_testlets, school):
    formula = f"{TESTLET_FORMULA} + (1 | school)" if has_testlets else SCHOOL_FORMULA
    parameters = Parameters.from_model(build_model(formula, discrimination=discrimination))
    draws = parameters.draws
    scores = parameters.score(pd.DataFrame(PATTERNS, columns=ITEMS).assign(school=school))

    # The axes are draws, traits, testlet effects and items.
    person_sd = draws.sd["person"].T
    if school in SCHOOL:
        traits = draws.effects["school"][0, school, :, None] + person_sd * POINTS
    else:
        traits = np.hypot(person_sd, draws.sd["school"].T) * POINTS
    testlet_sd = draws.sd.get("person:testlet", np.zeros((1, DISTINCT_DRAW_COUNT))).T
    eta = draws.population.T[:, None] + parameters.discriminations.T[:, None] * traits[:, :, None]
    eta = eta[:, :, None] + (testlet_sd * POINTS)[:, None, :, None]
    for person, pattern in enumerate(PATTERNS):
        by_item = compute_binary_log_likelihood(pattern, eta)
        by_testlet = by_item.reshape(*eta.shape[:3], -1, 2).sum(axis=4)
        log_weights = logsumexp(by_testlet + LOG_WEIGHTS[:, None], axis=2).sum(axis=2) + LOG_WEIGHTS
        reported_traits = traits / person_sd if discrimination else traits
        assert_matches_moments(scores.iloc[person], reported_traits, log_weights)


def test_scores_match_quadrature_over_crossed_waves_and_testlets():
    responses = build_table()[ITEMS]
    waves = pd.concat([to_long(responses).assign(wave=wave) for wave in (1, 2)], ignore_index=True)
    layout = {"person": "id", "item": "question", "response": "answer", "occasion": "wave"}
    formula = f"{TESTLET_FORMULA} + (1 | person:wave)"
    model = si.IRTree(waves, BINARY, formula, item_data=ITEM_DATA, **layout)
    parameters = Parameters.from_model(model)
    patterns = PATTERNS[:2]
    records = [
        {"id": 0, "wave": wave, "question": item, "answer": answer}
        for wave, pattern in enumerate(patterns)
        for item, answer in zip(ITEMS, pattern, strict=True)
    ]
    scores = parameters.score(pd.DataFrame(records))
    relabelled_scores = parameters.score(pd.DataFrame(records).assign(id=1000))
    np.testing.assert_allclose(relabelled_scores, scores)

    points, weights = np.polynomial.hermite_e.hermegauss(15)
    sd = parameters.draws.sd
    # The axes are draws, traits, the effects of two waves, testlet effects and items.
    trait, *wave_effects, testlet = (
        sd[name][0].reshape(-1, 1, 1, 1, 1, 1) * axis[..., None]
        for name, axis in zip(
            ["person", "person:wave", "person:wave", "person:testlet"],
            np.ix_(*[points] * 4),
            strict=True,
        )
    )
    eta = parameters.draws.population.T[:, None, None, None, None] + trait + testlet
    by_item = sum(
        compute_binary_log_likelihood(pattern, eta + effect)
        for pattern, effect in zip(patterns, wave_effects, strict=True)
    )
    by_testlet = by_item.reshape(*by_item.shape[:5], -1, 2).sum(axis=6)
    log_weights = logsumexp(by_testlet + np.log(weights)[:, None], axis=4).sum(axis=4)
    log_weights += sum(np.ix_(*[np.log(weights)] * 3))
    assert_matches_moments(scores.iloc[0], trait[..., 0, 0], log_weights)


def test_scores_match_quadrature_over_correlated_testlet_effects():
    formula = "0 + item:node + (1 | person) + (0 + node | person:testlet)"
    parameters = Parameters.from_model(build_model(formula, TREE))
    draws = parameters.draws
    pattern = np.array([1, 2, 3, 3, 2, 3])
    scores = parameters.score(pd.DataFrame([pattern], columns=ITEMS))

    points, weights = np.polynomial.hermite_e.hermegauss(21)
    first, second = np.array(list(itertools.product(points, repeat=2))).T
    standardised = np.array([first, 0.4 * first + np.sqrt(1 - 0.4**2) * second])
    # The axes are nodes, draws, traits, testlet effects and items.
    traits = draws.sd["person"].T * POINTS
    effects = draws.sd["person:testlet"][:, :, None, None] * standardised[:, None, None]
    intercepts = draws.population.reshape(2, ITEM_COUNT, -1).transpose(0, 2, 1)
    eta = intercepts[:, :, None, None] + (traits[:, :, None] + effects)[..., None]
    by_item = sum(map(compute_binary_log_likelihood, TREE.mapping[pattern - 1].T, eta, strict=True))
    by_testlet = by_item.reshape(*by_item.shape[:3], -1, 2).sum(axis=4)
    inner_log_weights = np.log(np.outer(weights, weights)).reshape(-1, 1)
    log_weights = logsumexp(by_testlet + inner_log_weights, axis=2).sum(axis=2) + LOG_WEIGHTS
    assert_matches_moments(scores.iloc[0], traits, log_weights)


@pytest.mark.parametrize("formula", [SCHOOL_FORMULA, f"{TESTLET_FORMULA} + (1 | school)"])
def test_score_depends_on_neither_labels_nor_other_rows(formula):
    parameters = Parameters.from_model(build_model(formula))
    table = pd.DataFrame([PATTERNS[1]] * 5, [0, 1, 1000, 1001, 1002], ITEMS)
    table = table.assign(school=[98, 2, 99, 2, 99])
    scores = parameters.score(table).to_numpy()
    np.testing.assert_allclose(scores[[2, 3, 4]], scores[[0, 1, 0]], atol=1e-5)
    np.testing.assert_allclose(parameters.score(table.tail(1)), scores[4:], atol=1e-5)
    np.testing.assert_allclose(parameters.score(table.iloc[[3]]), scores[3:4], atol=1e-5)


def test_score_rejects_person_in_several_schools():
    table = to_long(build_table()[ITEMS])
    table["school"] = SCHOOL[table["id"]]
    layout = {"person": "id", "item": "question", "response": "answer"}
    parameters = Parameters.from_model(si.IRTree(table, BINARY, SCHOOL_FORMULA, **layout))
    table.loc[5, "school"] = 0
    with expect_error('"school"', "person 5"):
        parameters.score(table)


def test_curves_span_the_whole_trait():
    options = {"regression": "age", "groups": si.Groups("sex", sds=True)}
    parameters = Parameters.from_model(build_model(SCHOOL_FORMULA, **options))
    draws = parameters.draws
    age_slope, sex_slope, log_sd_ratio = draws.population[ITEM_COUNT:]
    is_male = (build_table()[["sex"]] == "m").to_numpy()
    variance = (age_slope * AGE[:, None] + sex_slope * is_male).var(axis=0)
    # The sampled SD is the geometric mean over persons.
    person_sds = draws.sd["person"] * np.exp(log_sd_ratio * (is_male - is_male.mean()))
    variance += (person_sds**2).mean(axis=0)
    variance += draws.sd["school"][0] ** 2
    expected_limit = 3 * np.sqrt(variance.mean())
    assert Curves(parameters.posterior).build_grid(0)[-1] == pytest.approx(expected_limit)


@pytest.mark.parametrize("discrimination", [False, True])
def test_reported_sd_and_deviations_belong_to_the_reference_group(discrimination, tmp_path):
    model = build_model(None, groups=si.Groups("sex", sds=True), discrimination=discrimination)
    fixed_values = {"b": 0, "sd_ratio": 3} | ({} if discrimination else {"sd_person": 0.5})
    build_synthetic_fit(model, fixed_values).save(tmp_path / "fit.nc")
    fit = si.load(tmp_path / "fit.nc")
    reference_sd = 1 if discrimination else 0.5
    np.testing.assert_allclose(fit.idata.posterior["sd_person"], reference_sd)
    assert float(fit.idata.posterior["r_person"].std()) == pytest.approx(reference_sd, rel=0.05)
    is_male = (build_table()["sex"] == "m").to_numpy()
    expected_sds = fit.summary("r_person")["sd"] * np.where(is_male, 3, 1)
    np.testing.assert_allclose(fit.persons()["sd"], expected_sds, rtol=1e-4)


def test_curves_at_a_persons_trait_give_that_persons_probabilities():
    table = build_table().assign(age=2000 + AGE)
    options = {"regression": "age", "groups": si.Groups("sex", sds=True), "discrimination": True}
    model = build_model(SCHOOL_FORMULA, table=table, **options)
    posterior = Parameters.from_model(model).posterior.select_draws(np.zeros(2, dtype=int))
    traits = summarise_persons(posterior, 0.95)["mean"].to_numpy()
    eta = PosteriorPredictor(posterior, model.spec.frame).compute_eta(slice(None))
    curves = Curves(posterior)
    expected = curves.logits + curves.slopes[:, 0] * traits[:, None]
    np.testing.assert_allclose(eta[:, 0].reshape(expected.shape), expected, atol=1e-4)


def test_reliability_counts_persons_who_answered_an_item_of_the_trait():
    table = build_table(TREE)
    table.loc[:1, ITEMS] = np.nan
    table.loc[2:3, ITEMS[3:]] = np.nan
    table.loc[4:5, ITEMS] = 1  # These persons never reach the second node.
    scales = {"A": ITEMS[:3], "B": ITEMS[3:]}
    model = si.IRTree(table, TREE, "0 + item:node + (0 + scale:node | person)", scales=scales)
    posterior = Parameters.from_model(model).posterior
    persons = summarise_persons(posterior, 0.95)
    reliability = compute_reliability(posterior)
    assert len(reliability) == 4
    for trait, actual in reliability.items():
        first_measured_person = 2 if "[A]" in trait else 4
        measured = persons.xs(trait, level="trait")[first_measured_person:]
        variance = measured["mean"].var(ddof=0)
        assert actual == pytest.approx(variance / (variance + (measured["sd"] ** 2).mean()))


def test_calibration_file_omits_groups_of_one_person_and_unused_columns(tmp_path):
    table = build_table().assign(
        email=[f"secret{index}@example.org" for index in range(PERSON_COUNT)],
        school=["secret school", *(f"shared{index}" for index in SCHOOL[1:])],
        secret_diagnosis=np.arange(PERSON_COUNT) % 2,
    )
    formula = f"{SCHOOL_FORMULA} + (1 | email) + (1 | school:testlet)"
    parameters = Parameters.from_model(build_model(formula, table=table))
    path = tmp_path / "calibration.nc"
    build_calibration(parameters.posterior).save(path)
    assert b"shared1" in path.read_bytes()
    assert b"secret" not in path.read_bytes()

    loaded = si.load(path)
    values = loaded.posterior.values
    level_counts = {name: values[name].shape[1] for name in values if name.startswith("r_")}
    assert level_counts == {"r_person": 0, "r_school": 4, "r_email": 0, "r_school:testlet": 12}
    np.testing.assert_array_equal(
        values["r_school"], parameters.posterior.values["r_school"][:, 1:]
    )
    pd.testing.assert_frame_equal(loaded.score(table.head(3)), parameters.score(table.head(3)))
    with expect_error("Unknown item", '"Q7"'):
        loaded.score(table.assign(Q7=1))


def test_calibration_rejects_predictor_with_one_person_per_level():
    table = build_table().assign(email=[f"p{index}" for index in range(PERSON_COUNT)])
    model = build_model("0 + email + (1 | item) + (1 | person)", table=table)
    with expect_error("email", "each fitted person"):
        build_calibration(Parameters.from_model(model).posterior)


@pytest.mark.usefixtures("programs")
def test_fit_recovers_whole_trait_and_discriminations():
    rng = np.random.default_rng(4)
    school = np.repeat(np.arange(30), 12)
    traits = 1.5 * stats.zscore(rng.normal(size=30))[school] + rng.normal(size=360)
    discriminations = np.linspace(0.4, 1.6, 12)
    logits = traits[:, None] * discriminations + np.linspace(-1, 1, 12)
    responses = simulate_binary_responses(logits, rng)
    table = responses.assign(school=school)
    formula = "0 + item + (1 | school/person)"
    model = si.IRTree(table, BINARY, formula, items=list(responses), discrimination=True)
    fit = call_without_warnings(model.fit, seed=1, draws=500)

    estimates = fit.discriminations()
    assert (abs(estimates["mean"] - discriminations) < 4 * estimates["sd"]).all()
    school_sd = fit.summary("sd_school").iloc[0]
    assert abs(school_sd["mean"] - 1.5) < 3 * school_sd["sd"]
    means = fit.persons()["mean"].to_numpy()
    correlation = np.corrcoef(means, traits)[0, 1]
    assert correlation > 0.9
    assert fit.reliability().item() == pytest.approx(correlation**2, abs=0.05)
    assert np.corrcoef(fit.score(table)["mean"], means)[0, 1] > 0.99
    assert len(call_without_warnings(fit.loo, "person").pointwise) == 360


@pytest.mark.usefixtures("programs")
def test_fitted_persons_include_school_effect():
    rng = np.random.default_rng(4)
    school = np.repeat(np.arange(20), 15)
    traits = 1.5 * rng.normal(size=20)[school] + 0.7 * rng.normal(size=300)
    responses = simulate_binary_responses(traits[:, None] + np.linspace(-1, 1, 12), rng)
    table = responses.assign(school=school)
    model = si.IRTree(table, BINARY, SCHOOL_FORMULA, items=list(responses))
    fit = call_without_warnings(model.fit, seed=1, draws=250)
    assert np.corrcoef(fit.persons()["mean"], traits)[0, 1] > 0.85


@pytest.mark.usefixtures("programs")
def test_reliability_ignores_blank_rows():
    responses = simulate_rasch(BINARY, 300, 12)
    reliabilities = []
    for table in (responses, responses.reindex(range(450))):
        fit = call_without_warnings(si.IRTree(table, BINARY).fit, seed=1, draws=250)
        reliabilities.append(fit.reliability().item())
    assert reliabilities[1] == pytest.approx(reliabilities[0], abs=0.02)
