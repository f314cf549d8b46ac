"""Scoring of new persons by importance sampling, without a refit."""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import softmax

from stanirt.analysis.scoring.anonymisation import restore_column_names
from stanirt.analysis.scoring.persons import TraitTransform, require_person_group
from stanirt.analysis.summary.summaries import get_tail_probabilities, validate_interval
from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_list, format_value
from stanirt.core.indexing import varies_within
from stanirt.core.rng import create_rng
from stanirt.formula.model_frame import ModelFrame
from stanirt.formula.parser import extract_column_names
from stanirt.formula.terms import get_variable_keys
from stanirt.formula.variables import Factor
from stanirt.posterior.integration import ConditionalPosterior, Integrator
from stanirt.posterior.person_integration import PersonIntegrator
from stanirt.posterior.posterior import Posterior
from stanirt.runtime.chunks import concatenate_chunks, map_parallel
from stanirt.spec.item_frames import build_response_frame

# The importance samples per person: integration points times posterior draws.
MIN_SAMPLE_COUNT = 4_000


def score_persons(
    posterior: Posterior, data: pd.DataFrame, seed: int, interval: float
) -> pd.DataFrame:
    """Summarise the posterior traits of the persons in `data`, given their responses."""
    spec = posterior.spec
    group = require_person_group(spec)
    validate_interval(interval)
    instrument = restore_column_names(spec.response_data.instrument, data)
    response_data = instrument.read_new_responses(data, require_responses=True).drop_missing()
    frame = build_response_frame(
        response_data, spec.item_family, spec.frame.variables, spec.constants
    )
    # Every person in `data` is a new level, even if a fitted person has the same label.
    persons = response_data.responses.person.take(frame.observation)
    frame.variables[group.variable_key] = persons
    transform = TraitTransform(posterior, response_data, seed)
    _validate_memberships(transform, frame, persons)
    # The points are antithetic pairs, so their number is even.
    point_count = 2 * math.ceil(MIN_SAMPLE_COUNT / (2 * posterior.draw_count))

    has_new_level = _find_persons_with_new_levels(transform, frame, persons)
    summaries = []
    for is_selected, score_selection in [
        (~has_new_level, _score_given_fitted_levels),
        (has_new_level, _score_over_new_levels),
    ]:
        if is_selected.any():
            summary = score_selection(transform, frame, is_selected, point_count, interval)
            table_rows = np.flatnonzero(np.repeat(is_selected, len(group.columns)))
            summaries.append(summary.set_axis(table_rows))
    return transform.build_table(pd.concat(summaries).sort_index(), frame)


def _validate_memberships(transform: TraitTransform, frame: ModelFrame, persons: Factor) -> None:
    """Reject a person with several levels of a trait group, or values of its covariates."""
    for group in transform.memberships:
        assert group.trait_loadings is not None
        covariate_keys = get_variable_keys(group.trait_loadings.covariate_terms)
        for key in [group.variable_key, *covariate_keys]:
            is_varying = varies_within(frame.variables[key].key, persons.codes)
            if is_varying.any():
                person = persons.levels[int(np.argmax(is_varying))]
                raise StanirtError(
                    f"{format_list(extract_column_names(key))} is part of the trait, so it must "
                    f"have one value for each person, but it varies for person "
                    f"{format_value(person)}. Score those records as separate persons."
                )


def _find_persons_with_new_levels(
    transform: TraitTransform, frame: ModelFrame, persons: Factor
) -> np.ndarray:
    """Return a mask of the persons who have effects other than their own that were not fitted."""
    spec = transform.posterior.spec
    has_new_level = np.zeros(len(persons.levels), dtype=bool)
    for group in spec.groups:
        fitted_count = len(spec.get_levels(group))
        if group in transform.memberships:
            has_new_level |= transform.memberships[group].codes >= fitted_count
        elif group is not transform.group:
            is_new_row = frame.variables[group.variable_key].key >= fitted_count
            has_new_level[persons.codes[is_new_row]] = True
    return has_new_level


def _score_given_fitted_levels(
    transform: TraitTransform,
    frame: ModelFrame,
    is_selected: np.ndarray,
    point_count: int,
    interval: float,
) -> pd.DataFrame:
    """Score persons whose own effects are the only latent ones, many at a time."""
    key = transform.group.variable_key
    person_indices = np.flatnonzero(is_selected)
    frame = frame.take(is_selected[frame.variables[key].key])
    level_codes = np.searchsorted(person_indices, frame.variables[key].key)
    frame.variables[key] = Factor(tuple(person_indices.tolist()), level_codes)
    integrator = Integrator(transform.posterior, frame, transform.group, transform.seed)

    def compute_traits(effects: np.ndarray, level_slice: slice) -> np.ndarray:
        return transform.transform_effects(effects, person_indices[level_slice])

    return score_levels(integrator, compute_traits, point_count, transform.seed, interval)


def _score_over_new_levels(
    transform: TraitTransform,
    frame: ModelFrame,
    is_selected: np.ndarray,
    point_count: int,
    interval: float,
) -> pd.DataFrame:
    """Score persons one at a time, integrating over their new schools, testlets and the like."""
    integrator = PersonIntegrator(
        transform.posterior, frame, transform.memberships, point_count, transform.seed
    )

    def summarise_person(person: int) -> dict[str, np.ndarray]:
        effects, log_weights = integrator.draw_effects(person)
        traits = transform.transform_effects(effects[transform.group], np.array([person]), effects)
        samples = traits.reshape(len(traits), 1, -1)
        return _summarise_weighted_samples(samples, log_weights.reshape(1, -1), interval)

    summaries = map_parallel(summarise_person, np.flatnonzero(is_selected).tolist())
    return pd.DataFrame(concatenate_chunks(summaries))


def score_levels(
    integrator: Integrator,
    transform_effects: Callable[[np.ndarray, slice], np.ndarray],
    point_count: int,
    seed: int,
    interval: float,
) -> pd.DataFrame:
    """Summarise the transformed effects of each level of `integrator`.

    The weights are normalised over points and posterior draws together, so the result is that of
    a refit with this one level added. All levels share the points, so a score does not depend on
    the other rows of the table.
    """
    validate_interval(interval)
    rng = create_rng(seed, "score")
    rule = integrator.create_rule(point_count, integrator.posterior.draw_count, rng)

    def summarise_chunk(conditional: ConditionalPosterior) -> dict[str, np.ndarray]:
        effects, log_weights = conditional.compute_log_weights(rule)
        samples = transform_effects(effects, conditional.level_slice)
        samples = samples.reshape(conditional.term_count, conditional.level_count, -1)
        log_weights = log_weights.reshape(conditional.level_count, -1)
        return _summarise_weighted_samples(samples, log_weights, interval)

    return pd.DataFrame(concatenate_chunks(integrator.map_chunks(summarise_chunk, point_count)))


def _summarise_weighted_samples(
    samples: np.ndarray, log_weights: np.ndarray, interval: float
) -> dict[str, np.ndarray]:
    """Return the weighted mean, SD and interval, with one row per person and trait.

    `samples` is traits by persons by samples, and `log_weights` is persons by samples.
    """
    weights = softmax(log_weights, axis=1)
    mean = (samples * weights).sum(axis=2)
    variance = ((samples - mean[:, :, None]) ** 2 * weights).sum(axis=2)

    # The quantiles invert the weighted empirical CDF. np.quantile(weights=) takes twice as long.
    order = samples.argsort(axis=2)
    cdf = np.take_along_axis(weights[None], order, axis=2).cumsum(axis=2)

    def compute_quantile(probability: float) -> np.ndarray:
        ranks = np.minimum((cdf < probability).sum(axis=2, keepdims=True), samples.shape[2] - 1)
        sample_indices = np.take_along_axis(order, ranks, axis=2)
        return np.take_along_axis(samples, sample_indices, axis=2)[..., 0]

    lower, upper = map(compute_quantile, get_tail_probabilities(interval))
    statistics = {"mean": mean, "sd": np.sqrt(variance), "lower": lower, "upper": upper}
    return {name: values.T.ravel().astype(float) for name, values in statistics.items()}
