"""Fits against stored output from brms and JAGS, and against published estimates. R is not needed.

`crosscheck` allows 1% of false positives between two independent runs. A stored reference's Monte
Carlo error is fixed, so only the fit's error is random, and a longer fit lowers that rate. The
rate depends on the offset between the reference and a long fit, so check a length when its
reference is regenerated.
"""

import numpy as np
import pandas as pd
import pytest

import stanirt as si
from stanirt.analysis.comparison.criteria import estimate_criterion
from stanirt.api import fitting
from tests.assertions import call_without_warnings, mark_slow_cases
from tests.references.models import (
    BIG_FIVE_FILE,
    JAGS_PRIORS,
    JAGS_SCORES,
    REFERENCE_DIRECTORY,
    REFERENCE_MODELS,
    assert_all_agree,
)
from tests.simulated import build_verbal_model

pytestmark = pytest.mark.usefixtures("programs")

# The length of each fit, as a multiple of the length of the brms run.
FIRST_TIER_RUN_COUNTS = {
    "regression": 3,
    "poisson": 4,
    "school_2pl": 4,
    "school_sd_ratios": 4,
    "verbal_default_dif": 6,
    "verbal_fixed_items": 4,
}
SLOW_TIER_RUN_COUNTS = {
    "verbal_2pl": 3,
    "verbal_graded": 8,
    "verbal_partial_credit": 6,
    "book_linear_1": 4,
    "book_linear_2": 4,
    "book_linear_3": 4,
    "book_nested_1": 4,
    "book_nested_2": 4,
    "book_nested_3": 1,
    "verbal_random_items": 32,  # brms's LOOIC is about 5.2 above the mean, and the bound is 6.3.
    "big_five_2pl": 6,
    "big_five_graded": 16,
    "big_five_partial_credit": 4,
}
RUN_COUNTS = FIRST_TIER_RUN_COUNTS | SLOW_TIER_RUN_COUNTS
MAX_DIVERGENCE_RATE = 1 / 4000  # one in a fit of the default length


def estimate_mean_criterion(fit, criterion, unit, run_count):
    """Average over segments of brms's length, since the bias of LOOIC depends on the draw count."""
    estimates = []
    for draw_indices in np.arange(fit.posterior.draw_count).reshape(run_count, -1):
        posterior = fit.posterior.select_draws(draw_indices)
        result = call_without_warnings(estimate_criterion, posterior, criterion, unit)
        estimates.append({"deviance": result.deviance, "se": result.deviance_se, "p": result.p})
    return pd.DataFrame(estimates).mean()


@pytest.mark.parametrize("name", mark_slow_cases(REFERENCE_MODELS, *SLOW_TIER_RUN_COUNTS))
def test_fit_matches_brms(name, shared_data, monkeypatch):
    if name.startswith("big_five"):
        shared_data(BIG_FIVE_FILE)  # Skips the test if the file is absent.
    reference = REFERENCE_MODELS[name]
    run_count = RUN_COUNTS[name]
    model = reference.build_model()
    draw_count = run_count * reference.draws_per_chain
    # Any long enough run has a divergence, so limit their rate, and do not repeat the run for one.
    monkeypatch.setattr(fitting, "MAX_RUNS", 1)
    # Ten persons with flat priors need the step size that brms was given.
    target_accept = reference.adapt_delta if name.startswith("book") else None
    fit = call_without_warnings(model.fit, seed=1, draws=draw_count, target_accept=target_accept)
    diagnostics = fit.diagnostics()
    assert diagnostics["ok"].drop("divergences").all()
    assert diagnostics["value"]["divergences"] <= MAX_DIVERGENCE_RATE * fit.posterior.draw_count

    table = si.crosscheck(fit, REFERENCE_DIRECTORY / name / "brms_summary.csv")
    assert_all_agree(table)
    assert set(table["parameter"]) == set(fit.summary().index)

    unit = "node" if model.spec.is_tree else "response"
    ess_per_run = diagnostics["value"]["ess_tail"] / run_count
    brms_criteria = pd.read_csv(REFERENCE_DIRECTORY / name / "brms_criteria.csv", index_col=0)
    for criterion, expected in brms_criteria.iterrows():
        estimate = estimate_mean_criterion(fit, criterion, unit, run_count)
        # The Monte Carlo error of one run's deviance is about 2 * sqrt(p / ESS); this is for two.
        mcse = 2 * np.sqrt(2 * estimate["p"] / ess_per_run)
        assert estimate["deviance"] == pytest.approx(expected["deviance"], abs=4 * mcse), criterion
        assert estimate["se"] == pytest.approx(expected["se"], rel=0.03), criterion


def test_partial_pooling_matches_jags():
    fit = si.StudentAbility(JAGS_SCORES, 10, priors=JAGS_PRIORS).fit(seed=1, draws=30_000)
    names = {
        "beta": "b[Intercept]",
        "tau": "precision_student",
        "sigma": "sd_student",
        "q": "ability",
    }
    table = si.crosscheck(fit, REFERENCE_DIRECTORY / "jags" / "partial.csv", names=names)
    assert_all_agree(table)
    assert len(table) == 23
    assert table["difference_in_mcse"].notna().all()


def test_complete_pooling_matches_jags():
    # JAGS's SD is 1.5 Monte Carlo errors below the exact value, and its ESS is 40,000.
    model = si.StudentAbility(JAGS_SCORES, 10, pooling="complete", priors={"b": "logistic(0, 1)"})
    fit = model.fit(seed=1, draws=120_000)
    path = REFERENCE_DIRECTORY / "jags" / "complete.csv"
    assert_all_agree(si.crosscheck(fit, path, names={"x": "ability[0]"}))


@pytest.mark.parametrize(
    ("formula", "file_name"),
    [
        ("1 + (1 | item) + (1 | id)", "burkner_1pl.csv"),
        ("btype + situ + mode + (1 | item) + (0 + mode | id)", "burkner_covariates.csv"),
    ],
)
def test_fit_matches_burkner_estimates(formula, file_name):
    responses = si.datasets.verbal_aggression().iloc[:, 2:]
    binary_responses = responses.replace("perhaps", "yes").reset_index()
    model = si.IRTree(
        binary_responses,
        si.Tree.linear(["no", "yes"]),
        formula,
        person="id",
        item_data=si.datasets.verbal_aggression_items(),
        priors={"preset": "brms", "sd": "normal(0, 3)"},
    )
    fit = model.fit(seed=1)
    assert_all_agree(si.crosscheck(fit, REFERENCE_DIRECTORY / "published" / file_name))


def test_model_ranking_matches_irtrees_vignette():
    person_terms = {"one_trait": "(1 | person)", "two_traits": "(0 + node | person)"}
    fits = {}
    for name, person_term in person_terms.items():
        model = build_verbal_model(f"0 + node + (0 + node | item) + {person_term}")
        fits[name] = call_without_warnings(model.fit, seed=1)
    table = si.compare(fits, unit="person")
    assert list(table.index) == ["two_traits", "one_trait"]
    # The vignette's AICs, which also use the marginal likelihood, differ by 393.
    assert -2 * table["elpd_diff"]["one_trait"] == pytest.approx(393, rel=0.1)
