"""The log likelihood of each cross-validation unit, computed and reduced in chunks."""

from dataclasses import replace

import numpy as np
from scipy.special import logit

from stanirt.core.errors import StanirtError
from stanirt.core.indexing import find_unique_rows
from stanirt.core.numerics import build_aggregation_matrix, log_mean_exp
from stanirt.families.base import Family
from stanirt.formula.model_frame import ModelFrame
from stanirt.formula.terms import GroupSpec
from stanirt.formula.variables import Factor
from stanirt.posterior.integration import Integrator, Reducer, compute_marginal_log_likelihood
from stanirt.posterior.observations import find_unit_group, validate_unit_levels
from stanirt.posterior.posterior import Posterior
from stanirt.posterior.predictor import PosteriorPredictor
from stanirt.priors.distributions import Prior
from stanirt.runtime.chunks import concatenate_chunks, map_parallel, split_rows
from stanirt.spec.model_spec import ModelSpec

# Marginalising a group is expensive, so the draws are thinned for data with more rows than this.
MAX_UNTHINNED_ROWS = 2_000
THINNED_DRAW_COUNT = 1_000


def assign_row_levels(frame: ModelFrame, group: GroupSpec) -> ModelFrame:
    """Return the frame with each row as a separate observation and a separate level of `group`."""
    row_indices = np.arange(len(frame))
    factor = Factor(tuple(row_indices.tolist()), row_indices)
    variables = frame.variables | {group.variable_key: factor}
    return replace(frame, variables=variables, observation=row_indices)


def reduce_log_likelihood(
    posterior: Posterior,
    unit: str,
    reducer: Reducer,
    observation_indices: np.ndarray | None = None,
) -> dict[str, np.ndarray]:
    """Return `reducer` of the log likelihoods (units by draws), without storing them all.

    `observation_indices` restricts the data to those observations.
    """
    spec = posterior.spec
    group = find_unit_group(spec, unit)
    frame = spec.frame
    if observation_indices is not None:
        frame = frame.take(np.isin(frame.observation, observation_indices))
    if spec.pooling == "none":
        log_probabilities = _compute_prior_predictive(spec, frame)
        return reducer(log_probabilities[:, None] * np.ones(posterior.draw_count))

    result_indices: np.ndarray | slice = slice(None)
    if unit == "response" and (spec.is_integrated or spec.pooling == "complete"):
        # Rows with equal scores and trials have equal likelihoods.
        unique_indices, result_indices = find_unique_rows([frame.outcome, frame.trials], len(frame))
        frame = replace(frame.take(unique_indices), observation=np.arange(len(unique_indices)))

    if group is None:
        chunks = _reduce_conditional_likelihood(posterior, frame, reducer, by_row=unit == "node")
    else:
        if unit == "response":
            frame = assign_row_levels(frame, group)
        else:
            result_indices = np.unique(frame.variables[group.variable_key].key)
            posterior = _thin_for_levels(posterior, frame)
        integrator = Integrator(posterior, frame, group, posterior.seed)
        chunks = compute_marginal_log_likelihood(integrator, reducer)
    return {name: values[result_indices] for name, values in concatenate_chunks(chunks).items()}


def reduce_level_log_likelihood(
    posterior: Posterior, unit: str, level_codes: np.ndarray, reducer: Reducer
) -> dict[str, np.ndarray]:
    """Return `reducer` of the log likelihood of each level of a factor that the model lacks.

    `level_codes` has one element per observation. The levels have no effects to marginalise, so a
    level's log likelihood is the sum over its observations.
    """
    spec = posterior.spec
    if spec.pooling:  # Each level is one student.
        results = reduce_log_likelihood(posterior, "response", reducer)
        level_order = np.argsort(level_codes)
        return {name: values[level_order] for name, values in results.items()}

    _, row_levels = np.unique(level_codes[spec.frame.observation], return_inverse=True)
    validate_unit_levels(spec, unit, row_levels)
    row_order = np.argsort(row_levels, kind="stable")
    row_levels = row_levels[row_order]
    frame = spec.frame.take(row_order)
    _, observation = find_unique_rows([row_levels, frame.observation], len(frame))
    posterior = _thin_for_levels(posterior, frame)
    predictor = PosteriorPredictor(posterior, replace(frame, observation=observation))

    def reduce_chunk(chunk: slice) -> dict[str, np.ndarray]:
        chunk_levels = row_levels[chunk] - row_levels[chunk.start]
        level_count = chunk_levels[-1] + 1
        totals = np.zeros((level_count, posterior.draw_count))
        # One level can have more rows than fit in a chunk.
        for rows in split_rows(observation[chunk], posterior.draw_count):
            row_slice = slice(chunk.start + rows.start, chunk.start + rows.stop)
            aggregation = build_aggregation_matrix(chunk_levels[rows], level_count, totals.dtype)
            totals += aggregation @ predictor.compute_log_likelihood(row_slice, by_row=True)
        return reducer(totals)

    chunks = split_rows(row_levels, posterior.draw_count)
    return concatenate_chunks(map_parallel(reduce_chunk, chunks))


def _thin_for_levels(posterior: Posterior, frame: ModelFrame) -> Posterior:
    """Return the draws with which whole levels of `frame` are held out."""
    if len(frame) > MAX_UNTHINNED_ROWS:
        return posterior.thin_draws(THINNED_DRAW_COUNT)
    return posterior


def _reduce_conditional_likelihood(
    posterior: Posterior, frame: ModelFrame, reducer: Reducer, *, by_row: bool
) -> list[dict[str, np.ndarray]]:
    """Return `reducer` of each chunk's log likelihoods, conditional on the fitted effects."""
    predictor = PosteriorPredictor(posterior, frame)
    return map_parallel(
        lambda row_slice: reducer(predictor.compute_log_likelihood(row_slice, by_row)),
        split_rows(frame.observation, posterior.draw_count),
    )


def _compute_prior_predictive(spec: ModelSpec, frame: ModelFrame) -> np.ndarray:
    """Return the log prior predictive probability of each unpooled student's score."""
    log_probabilities = np.empty(len(frame))
    for index, student in enumerate(frame.variables["student"].key):
        prior = spec.priors.b[student]
        if prior.distribution == "flat":
            raise StanirtError(
                'With pooling="none", a held-out student is predicted from the prior, but the '
                'prior of b is flat. Pass a proper prior, such as priors={"b": "normal(0, 3)"}.'
            )
        row = frame.take_outcomes(slice(index, index + 1))
        log_probabilities[index] = _integrate_over_prior(spec.family, row, prior)
    return log_probabilities


def _integrate_over_prior(family: Family, row: ModelFrame, prior: Prior) -> float:
    """Return the log marginal likelihood of one binomial row, by the trapezoid rule."""
    # The grid is the union of two sinh-spaced grids: one for the prior and one for the likelihood.
    offsets = np.sinh(np.linspace(-14, 14, 2801))
    _, prior_location, prior_scale = prior.student_t_parameters
    prior_grid = prior_location + prior_scale * offsets
    smoothed_trials = row.trials[0] + 1
    proportion = (row.outcome[0] + 0.5) / smoothed_trials
    standard_error = (smoothed_trials * proportion * (1 - proportion)) ** -0.5
    likelihood_grid = logit(proportion) + standard_error * offsets
    grid = np.sort(np.append(prior_grid, likelihood_grid))

    log_weights = prior.compute_log_density(grid) + np.log(np.gradient(grid) + 1e-300)
    log_likelihood = family.compute_row_log_density(row, grid[None])[0]
    return float(log_mean_exp(log_weights + log_likelihood, 0) - log_mean_exp(log_weights, 0))
