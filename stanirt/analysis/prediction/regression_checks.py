"""Posterior predictive checks of `Model` and `StudentAbility`."""

import numpy as np
import pandas as pd

from stanirt.analysis.prediction.check_table import build_check_table, count_codes
from stanirt.analysis.prediction.predictions import RegressionPredictions
from stanirt.analysis.prediction.replicates import redraw_marginalised_effects
from stanirt.core.errors import StanirtError
from stanirt.core.rng import create_rng
from stanirt.formula.model_frame import ModelFrame
from stanirt.posterior.integration import Integrator, compute_marginal_log_likelihood
from stanirt.posterior.likelihood import assign_row_levels
from stanirt.posterior.posterior import Posterior
from stanirt.posterior.predictor import PosteriorPredictor
from stanirt.runtime.chunks import concatenate_chunks

MAX_TRIALS = 1_000
ARCSINE_SCORE_COUNT = 50
END_SCORE_COUNT = 8


def check_moments(posterior: Posterior, seed: int, interval: float) -> pd.DataFrame:
    """Check the mean and SD of the response, and the overdispersion of a binomial response."""
    frame = posterior.spec.frame
    row_count = len(frame)
    observed_mean = frame.outcome.mean()

    def sum_deviations(responses: np.ndarray) -> np.ndarray:
        # Shifting by the observed mean avoids catastrophic cancellation in the variance.
        deviations = responses - observed_mean
        return np.array([deviations.sum(axis=0), (deviations**2).sum(axis=0)])

    predictions = RegressionPredictions(posterior, None, seed)
    replicated_sums = np.sum(predictions.map_chunks(sum_deviations, with_noise=True), axis=0)
    observed_sums = sum_deviations(frame.outcome[:, None])
    # From here on, element 0 is the observed data and the others are the replicates.
    total, sum_of_squares = np.hstack([observed_sums, replicated_sums])
    mean = observed_mean + total / row_count
    variance = (sum_of_squares - total**2 / row_count) / max(row_count - 1, 1)

    statistics = {"mean": mean, "sd": np.sqrt(variance)}
    if posterior.spec.family.has_trials:
        binomial_variance = _compute_binomial_variance(mean, frame.trials)
        statistics["variance"] = variance
        statistics["binomial_variance"] = binomial_variance
        statistics["overdispersion"] = variance / np.maximum(binomial_variance, 1e-12)
    values = np.array(list(statistics.values()))
    index = pd.Index(statistics, name="statistic")
    return build_check_table(values[:, 0], values[:, 1:], index, interval)


def _compute_binomial_variance(mean: np.ndarray, trials: np.ndarray) -> np.ndarray:
    """Return the variance of the counts if all rows had the same probability ``p``.

    By the law of total variance, it is ``mean(trials) * p * (1 - p) + p**2 * var(trials)``.
    """
    probability = mean / trials.mean()
    trial_variance = trials.var(ddof=min(1, len(trials) - 1))
    return mean * (1 - probability) + probability**2 * trial_variance


def check_student_scores(posterior: Posterior, seed: int, interval: float) -> pd.DataFrame:
    """Check the frequency of each score.

    The replicates are new students with the same numbers of trials, covariates and groups. Without
    pooling there is no population, so they keep the fitted abilities.
    """
    spec = posterior.spec
    max_trials = int(spec.frame.trials.max())
    if max_trials > MAX_TRIALS:
        raise StanirtError(
            f'check("scores") supports at most {MAX_TRIALS:,} trials per student; got '
            f'{max_trials:,}. Use check("moments").'
        )
    score_count = max_trials + 1
    if spec.has_student_predictors:
        posterior = redraw_marginalised_effects(posterior, seed)
    if spec.pooling == "none" or spec.has_student_predictors:
        scores = RegressionPredictions(posterior, None, seed).draw_responses()
        replicated_counts = count_codes(scores, score_count)
        expected_counts = replicated_counts.mean(axis=1)
    else:
        replicated_counts, expected_counts = _draw_score_counts(posterior, score_count, seed)
    observed_counts = np.bincount(spec.frame.outcome.astype(int), minlength=score_count)
    index = pd.RangeIndex(score_count, name="score")
    table = build_check_table(observed_counts, replicated_counts, index, interval)
    return table.assign(replicated=expected_counts)


def _draw_score_counts(
    posterior: Posterior, score_count: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return multinomial frequencies of new students' scores (scores by draws), and their means.

    The means are computed from the probabilities, and so have no multinomial sampling error.
    """
    rng = create_rng(seed, "scores")
    replicated_counts = np.zeros((score_count, posterior.draw_count), dtype=int)
    expected_counts = np.zeros(score_count)
    unique_trials, student_counts = np.unique(posterior.spec.frame.trials, return_counts=True)
    for trials, student_count in zip(unique_trials, student_counts, strict=True):
        probabilities = _compute_score_probabilities(posterior, trials, seed)
        possible_scores = slice(len(probabilities))
        replicated_counts[possible_scores] += rng.multinomial(student_count, probabilities.T).T
        expected_counts[possible_scores] += student_count * probabilities.mean(axis=1)
    return replicated_counts, expected_counts


def _select_integrated_scores(scores: np.ndarray) -> np.ndarray:
    """Return the scores between which the smooth log probability is interpolated.

    They are uniform on the arcsine scale, and include every score near either end.
    """
    angles = np.linspace(0, np.pi / 2, ARCSINE_SCORE_COUNT)
    arcsine_scores = np.rint(scores[-1] * np.sin(angles) ** 2).astype(int)
    return np.unique([*scores[:END_SCORE_COUNT], *arcsine_scores, *scores[-END_SCORE_COUNT:]])


def _compute_score_probabilities(posterior: Posterior, trials: float, seed: int) -> np.ndarray:
    """Return the marginal probability of each score from 0 to `trials`, as scores by draws."""
    all_scores = np.arange(int(trials) + 1)
    scores = _select_integrated_scores(all_scores) if posterior.spec.groups else all_scores
    frame = ModelFrame({}, scores.astype(float), np.full(len(scores), trials), scores)
    if posterior.spec.groups:
        group = posterior.spec.groups[0]
        integrator = Integrator(posterior, assign_row_levels(frame, group), group, seed)
        chunks = compute_marginal_log_likelihood(integrator, lambda values: {"all": values})
        log_probabilities = concatenate_chunks(chunks)["all"]
        if len(scores) < len(all_scores):
            from scipy.interpolate import CubicSpline  # Importing scipy.interpolate is slow.

            log_probabilities = CubicSpline(scores, log_probabilities)(all_scores)
    else:
        log_probabilities = PosteriorPredictor(posterior, frame).compute_log_likelihood(slice(None))
    # Normalising removes the quadrature error from the total, which must be 1 for a multinomial.
    probabilities = np.exp(log_probabilities)
    return probabilities / probabilities.sum(axis=0)
