"""Posterior probabilities of inequalities, and Savage-Dickey Bayes factors of equalities."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.special import expit

from stanirt.analysis.inference.conditional_density import (
    estimate_conditional_densities,
    list_linear_parameters,
)
from stanirt.analysis.inference.densities import (
    DensityEstimate,
    compute_mean_error,
    estimate_density_at_zero,
)
from stanirt.analysis.inference.prior_density import PriorDensityEstimator, compute_loading_density
from stanirt.analysis.inference.statements import EXAMPLE, Statement, StatementParser
from stanirt.analysis.summary.summaries import summarise_draws, validate_interval
from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_value
from stanirt.core.labels import to_list
from stanirt.core.rng import create_rng
from stanirt.posterior.posterior import Posterior
from stanirt.spec.model_spec import ModelSpec

# A conditional density with a larger relative error rests on too few draws to trust that error.
MAX_RELATIVE_ERROR = 0.25
# The distances from the mean, in SDs, at which a density that is farther out may be bounded.
BOUND_DISTANCES = (4.5, 3.5)
# A conditional density takes time in proportion to the rows. Above the first count it is computed
# only if the estimate from the draws has more than this error, and above the second never.
LARGE_ROW_COUNT = 30_000
MAX_ROW_COUNT = 500_000
ACCEPTABLE_ERROR = 0.08
MIN_DRAW_COUNT = 100  # for a Bayes factor

type Evidence = dict[str, float | bool]


def evaluate_hypotheses(
    posterior: Posterior, hypotheses: str | Iterable[str], interval: float
) -> pd.DataFrame:
    """Return the table of `Fit.hypothesis`."""
    validate_interval(interval)
    texts = to_list(hypotheses, "hypothesis")
    if not texts:
        raise StanirtError(f"hypothesis is empty. Pass a string or a list, such as {EXAMPLE}.")
    statements = list(map(StatementParser(posterior.spec).parse, texts))
    savage_dickey = SavageDickey(posterior)
    rows = []
    for statement in statements:
        draws = statement.compute_draws(posterior)
        if not np.ptp(draws):
            raise StanirtError(
                f"The two sides of the hypothesis {format_value(statement.text)} have the same "
                "difference at every draw. Compare parameters that the model estimates separately."
            )
        summary = {name: float(value) for name, value in summarise_draws(draws, interval).items()}
        if statement.relation == "=":
            evidence = savage_dickey.evaluate_equality(statement, draws)
        else:
            is_true = draws > 0 if statement.relation == ">" else draws < 0
            evidence = _evaluate_inequality(is_true, posterior.chains)
        rows.append(summary | evidence)
    return pd.DataFrame(rows, pd.Index(texts, name="hypothesis"))


def _evaluate_inequality(is_true: np.ndarray, chain_count: int) -> Evidence:
    probability = is_true.mean()
    with np.errstate(divide="ignore", invalid="ignore"):
        odds = probability / (1 - probability)
        error = compute_mean_error(is_true * 1.0, chain_count) / (probability * (1 - probability))
    return {
        "probability": probability,
        "evidence_ratio": odds,
        "relative_error": error,
        "is_bound": False,
    }


class SavageDickey:
    """The Bayes factor of an equality: its posterior density divided by its prior density."""

    def __init__(self, posterior: Posterior) -> None:
        self.posterior = posterior
        self._prior_estimator = PriorDensityEstimator(posterior.spec, posterior.seed)

    def evaluate_equality(self, statement: Statement, draws: np.ndarray) -> Evidence:
        """Return the evidence for `statement`, whose difference has the posterior `draws`."""
        if len(draws) < MIN_DRAW_COUNT:
            raise StanirtError(
                f"A Bayes factor requires at least {MIN_DRAW_COUNT} draws, but the fit has "
                f"{len(draws)}. Refit with more draws=."
            )
        _validate_regular_prior(statement, self.posterior.spec)
        weights, constant = _find_linear_form(statement)
        trait = _find_loading_trait(statement, self.posterior.spec)
        if trait is not None and constant == 0:
            # A loading is a normal variable times its trait's unit, so its prior density can be
            # infinite at 0. The same equality holds for that variable, whose density is finite.
            draws = draws / self.posterior.trait_units[trait]
            prior_density = compute_loading_density(statement, weights)
        else:
            prior_density = self._prior_estimator.estimate_density(statement, weights, constant)
        posterior_density = self._estimate_posterior_density(statement, draws)
        log_ratio = posterior_density.log_density - prior_density.log_density
        with np.errstate(over="ignore"):
            evidence_ratio = np.exp(log_ratio)
        return {
            "probability": expit(log_ratio),
            "evidence_ratio": evidence_ratio,
            "relative_error": np.hypot(posterior_density.error, prior_density.error),
            "is_bound": posterior_density.is_bound,
        }

    def _estimate_posterior_density(
        self, statement: Statement, draws: np.ndarray
    ) -> DensityEstimate:
        """Return the more precise of two estimates, or else the lowest reliable bound."""
        spec = self.posterior.spec
        local_estimate = estimate_density_at_zero(draws, self.posterior.chains)
        names = {entry.parameter.name for entry in statement.entries}
        if len(spec.frame) > MAX_ROW_COUNT or not names <= set(list_linear_parameters(spec)):
            return local_estimate
        if len(spec.frame) > LARGE_ROW_COUNT and local_estimate.error < ACCEPTABLE_ERROR:
            return local_estimate

        z_score = draws.mean() / draws.std()
        distances = [distance for distance in BOUND_DISTANCES if distance < abs(z_score)]
        bound_points = [draws.mean() * (1 - distance / abs(z_score)) for distance in distances]
        estimate, *nearer_estimates = estimate_conditional_densities(
            self.posterior, draws, [0, *bound_points]
        )
        error_limit = MAX_RELATIVE_ERROR if local_estimate.is_bound else local_estimate.error
        if estimate.error < error_limit:
            return estimate
        bounds = [
            nearer.to_bound() for nearer in nearer_estimates if nearer.error < MAX_RELATIVE_ERROR
        ]
        return bounds[0] if bounds and local_estimate.is_bound else local_estimate


def _find_loading_trait(statement: Statement, spec: ModelSpec) -> int | None:
    """Return the trait of the entries if they are all content loadings of one trait."""
    if {entry.parameter.name for entry in statement.entries} != {"content_loading"}:
        return None
    (term,) = spec.get_terms("content_loading")
    traits = {term.traits[entry.index[0]] for entry in statement.entries}
    return traits.pop() if len(traits) == 1 else None


def _validate_regular_prior(statement: Statement, spec: ModelSpec) -> None:
    """Reject an equality of parameters whose prior density has a pole or a spike at 0."""
    parameters = [entry.parameter for entry in statement.entries]
    has_dif = any(parameter.name == "dif" for parameter in parameters)
    if has_dif and "dif" not in list_linear_parameters(spec):
        raise StanirtError(
            f"The hypothesis {format_value(statement.text)} has no Bayes factor, because DIF "
            "without anchors is measured from the items nearest the median, which gives its prior "
            "a spike at 0. Refit with Groups(anchors=[...]), or test an inequality such as "
            '"abs(dif[...]) < 0.2".'
        )
    is_per_level = any(parameter.is_per_level for parameter in parameters)
    if is_per_level or sum(bool(parameter.parents) for parameter in parameters) > 1:
        raise StanirtError(
            f"The hypothesis {format_value(statement.text)} has no Bayes factor, because effects "
            "of levels, and differences of discriminations or of guessing probabilities, have a "
            "hierarchical prior, whose density at 0 can be infinite. Test an inequality."
        )


def _find_linear_form(statement: Statement) -> tuple[np.ndarray, float]:
    """Return the weights of the entries and the constant, or reject a nonlinear difference."""
    entry_count = len(statement.entries)
    # The test points have both signs and a wide range, to detect abs() and mild curvature.
    test_points = create_rng(0, "linearity").normal(size=(entry_count, 32)) * np.logspace(0, 6, 32)
    points = np.hstack([np.zeros((entry_count, 1)), np.eye(entry_count), test_points])
    try:
        values = statement.evaluate(points)
    except StanirtError:
        values = np.full(points.shape[1], np.nan)
    constant = values[0]
    weights = values[1 : entry_count + 1] - constant
    tolerances = 1e-6 * (abs(constant) + np.abs(weights) @ np.abs(points))
    if not (np.abs(constant + weights @ points - values) <= tolerances).all():
        raise StanirtError(
            f"The hypothesis {format_value(statement.text)} has no Bayes factor, because it is "
            "not linear in the parameters, and the ratio would depend on how it is written. Write "
            '"b[x] = 2 * b[z]" in place of "b[x] / b[z] = 2", or test an inequality.'
        )
    return weights, float(constant)
