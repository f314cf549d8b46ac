"""Category probabilities, expected values and predictive draws, for fitted or new data."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from stanirt.analysis.prediction.new_data import read_prediction_data, validate_default_index
from stanirt.analysis.protocol import PredictionKind
from stanirt.analysis.summary.summaries import summarise_draws, validate_interval
from stanirt.core.indexing import find_unique_rows
from stanirt.core.labels import to_category_array
from stanirt.core.rng import create_rng
from stanirt.core.validation import validate_choice
from stanirt.data.response_data import ResponseData
from stanirt.formula.parser import extract_column_names
from stanirt.posterior.marginal_posterior import MarginalPosterior
from stanirt.posterior.observations import build_label_index, get_observations
from stanirt.posterior.posterior import Posterior
from stanirt.posterior.predictor import PosteriorPredictor
from stanirt.runtime.chunks import concatenate_chunks, map_parallel, split_rows, validate_memory
from stanirt.spec.item_model import build_all_nodes_frame
from stanirt.spec.model_spec import ModelSpec
from stanirt.spec.person_groups import get_person_columns
from stanirt.spec.table_model import build_table_frame, get_row_labels

# The first kind is the default.
ITEM_KINDS: tuple[PredictionKind, ...] = ("probability", "mean", "interval", "response")
REGRESSION_KINDS: tuple[PredictionKind, ...] = ("mean", "interval", "response")

MEMORY_HINT = "Request fewer draws=."

DEFAULT_RESPONSE_DRAWS = 100
# By default, an item model's intervals use about this many probabilities, and at least these draws.
INTERVAL_VALUE_COUNT = 1e7
MIN_INTERVAL_DRAWS = 400
# The default limit on persons times draws, if the persons' effects are drawn on demand.
PERSON_DRAW_COUNT = 2.5e5


class ItemPredictions:
    """Predictions for each response of `response_data`, including the missing ones.

    Probabilities and means are coded as the input data are. With `is_keyed`, those of a
    reverse-keyed item are coded in the direction of the other items.
    """

    def __init__(
        self,
        posterior: Posterior,
        response_data: ResponseData,
        seed: int,
        *,
        is_keyed: bool = False,
    ) -> None:
        spec = posterior.spec
        instrument = response_data.instrument
        reversed_items = instrument.reversed_items & (not is_keyed)
        self._output_instrument = replace(instrument, reversed_items=reversed_items)
        self.posterior = posterior
        self.response_data = response_data
        self.seed = seed
        frame = build_all_nodes_frame(response_data, spec.frame.variables, spec.constants)
        self.predictor = PosteriorPredictor(posterior, frame, seed=seed)
        self.labels = response_data.get_response_labels()

    def map_chunks[Result](self, function: Callable[[slice, np.ndarray], Result]) -> list[Result]:
        """Call `function` with each chunk of responses and its category probabilities.

        The probabilities are responses by categories by draws. No chunk splits a person.
        """
        instrument = self.response_data.instrument
        responses = self.response_data.responses
        family = self.posterior.spec.item_family
        node_count = len(instrument.nodes)
        draw_count = self.posterior.draw_count

        def process_chunk(chunk: slice) -> Result:
            row_slice = slice(chunk.start * node_count, chunk.stop * node_count)
            eta = self.predictor.compute_eta(row_slice).reshape(-1, node_count, draw_count)
            items = responses.item.codes[chunk]
            return function(chunk, family.compute_category_probabilities(eta, instrument, items))

        chunks = split_rows(responses.person.codes, node_count * draw_count)
        return map_parallel(process_chunk, chunks)

    def decode_probabilities(self, chunk: slice, probabilities: np.ndarray) -> np.ndarray:
        """Convert a chunk's probabilities from the model's categories to the instrument's.

        The two differ for reverse-keyed items and mixed trees.
        """
        instrument = self._output_instrument
        item_indices = self.response_data.responses.item.codes[chunk]
        response_count, category_count, draw_count = probabilities.shape
        codes = instrument.decode_categories(item_indices[:, None], np.arange(category_count)).codes
        shape = (response_count, len(instrument.categories), draw_count)
        decoded = np.zeros(shape, probabilities.dtype)
        for category in range(category_count):
            decoded[np.arange(response_count), codes[:, category]] += probabilities[:, category]
        return decoded

    def compute_means(self, chunk: slice, probabilities: np.ndarray) -> np.ndarray:
        """Return a chunk's expected responses, given that they are not skips.

        If the categories are not all numbers, they count as 0, 1, 2, and so on.
        """
        item_indices = self.response_data.responses.item.codes[chunk]
        scores = self._category_scores[item_indices]
        weights = np.stack([np.nan_to_num(scores), ~np.isnan(scores)], axis=1)
        totals = weights.astype(probabilities.dtype) @ probabilities
        return totals[:, 0] / totals[:, 1]

    @cached_property
    def _category_scores(self) -> np.ndarray:
        """The value of each of the model's categories, as items by categories. A skip has NaN."""
        instrument = self._output_instrument
        scores = instrument.ranks.copy()
        for tree_scores, tree in zip(scores, instrument.trees, strict=True):
            labels = [label for label in tree.categories if label not in tree.skips]
            numbers = pd.to_numeric(pd.Series(labels, dtype=object), errors="coerce")
            if np.isfinite(numbers).all():
                tree_scores[~np.isnan(tree_scores)] = numbers
        item_indices = np.arange(len(instrument.items))[:, None]
        codes = instrument.reverse_categories(item_indices, np.arange(scores.shape[1]))
        return scores[instrument.item_tree_indices[item_indices], codes]

    def compute_probabilities(self) -> np.ndarray:
        """Return the posterior mean probabilities, as responses by categories."""

        def average_draws(chunk: slice, probabilities: np.ndarray) -> np.ndarray:
            means = probabilities.mean(axis=2, dtype=float, keepdims=True)
            return self.decode_probabilities(chunk, means)[:, :, 0]

        return np.concatenate(self.map_chunks(average_draws))

    def summarise_responses(self, kind: PredictionKind, interval: float) -> dict[str, np.ndarray]:
        """Summarise each expected response if `kind` is "mean", and otherwise each probability."""
        validate_interval(interval)
        compute_draws = self.compute_means if kind == "mean" else self.decode_probabilities
        summaries = self.map_chunks(
            lambda chunk, probabilities: summarise_draws(
                compute_draws(chunk, probabilities), interval
            )
        )
        return concatenate_chunks(summaries)

    def draw_categories(self, chunk: slice, probabilities: np.ndarray) -> np.ndarray:
        """Draw category indices, as responses by draws, by inverting the CDF along axis 1."""
        rng = create_rng(self.seed, "answers", chunk.start)
        cdf = np.cumsum(probabilities, axis=1)
        # Scaling by the last value allows for rounding error in the total probability.
        uniform = rng.random(cdf[:, :1].shape, dtype=np.float32) * cdf[:, -1:]
        categories = (cdf <= uniform).sum(axis=1, dtype=np.int16)
        return categories.clip(max=cdf.shape[1] - 1)

    def draw_responses(self) -> np.ndarray:
        """Draw category labels, as responses by draws, coded as in the input data."""
        item_indices = self.response_data.responses.item.codes
        byte_count = 24 * len(item_indices) * self.posterior.draw_count
        validate_memory(byte_count, "Drawing the responses", MEMORY_HINT)
        categories = np.concatenate(self.map_chunks(self.draw_categories))
        instrument = self.response_data.instrument
        return instrument.decode_categories(item_indices[:, None], categories).labels


class RegressionPredictions:
    """Predictions for each row of `data`, or of the fitted data if `data` is None."""

    def __init__(self, posterior: Posterior, data: pd.DataFrame | None, seed: int) -> None:
        spec = posterior.spec
        self.posterior = posterior
        self.seed = seed
        if data is None:
            self.frame = spec.frame
            self.labels, _ = get_observations(spec)
        else:
            self.frame = build_table_frame(spec, data)
            self.labels = {"row": get_row_labels(data.index)}
        self.predictor = PosteriorPredictor(posterior, self.frame, seed=seed)

    def map_chunks[Result](
        self, function: Callable[[np.ndarray], Result], *, with_noise: bool
    ) -> list[Result]:
        """Call `function` with each chunk of predictions, as rows by draws.

        These are posterior predictive draws if `with_noise`, and otherwise expected values.
        """
        family = self.posterior.spec.regression_family

        def process_chunk(row_slice: slice) -> Result:
            frame = self.frame.take_outcomes(row_slice)
            eta = self.predictor.compute_eta(row_slice)
            sigma = self.predictor.get_sigma(row_slice)
            if with_noise:
                rng = create_rng(self.seed, "noise", row_slice.start)
                return function(family.draw_responses(frame, eta, sigma, rng))
            return function(family.compute_mean(frame, eta, sigma))

        chunks = split_rows(self.frame.observation, self.posterior.draw_count)
        return map_parallel(process_chunk, chunks)

    def summarise_rows(self, interval: float, *, with_noise: bool) -> pd.DataFrame:
        """Summarise each row, and mark observed responses outside a predictive interval."""
        validate_interval(interval)
        summaries = self.map_chunks(
            lambda draws: summarise_draws(draws, interval), with_noise=with_noise
        )
        summary = concatenate_chunks(summaries)
        table = pd.DataFrame(summary, build_label_index(self.labels))
        observed = self.frame.outcome
        if not with_noise or np.isnan(observed).any():
            return table
        is_outside = (observed < summary["lower"]) | (observed > summary["upper"])
        return table.assign(observed=observed, outside=is_outside)

    def draw_responses(self) -> np.ndarray:
        """Draw responses from the posterior predictive distribution, as rows by draws."""
        byte_count = 16 * len(self.frame) * self.posterior.draw_count
        validate_memory(byte_count, "Drawing the responses", MEMORY_HINT)
        return np.concatenate(self.map_chunks(lambda draws: draws, with_noise=True))


def create_predictions(
    posterior: Posterior, data: pd.DataFrame | None, seed: int
) -> ItemPredictions | RegressionPredictions:
    """Return the predictions for `data`, or for the fitted data if `data` is None."""
    if isinstance(posterior.spec.data, ResponseData):
        return ItemPredictions(posterior, _read_response_data(posterior.spec, data), seed)
    return RegressionPredictions(posterior, data, seed)


def _read_response_data(spec: ModelSpec, data: pd.DataFrame | None) -> ResponseData:
    if data is None:
        return spec.response_data
    response_data = read_prediction_data(spec, data)
    validate_default_index(spec, response_data)
    return response_data


def build_prediction_table(
    posterior: Posterior,
    data: pd.DataFrame | None,
    kind: PredictionKind | None,
    seed: int,
    interval: float,
    *,
    may_thin: bool,
) -> pd.DataFrame:
    """Return the table of `Fit.predict`. With `may_thin`, the costly kinds use fewer draws."""
    is_item_model = isinstance(posterior.spec.data, ResponseData)
    valid_kinds = ITEM_KINDS if is_item_model else REGRESSION_KINDS
    if kind is None:
        kind = valid_kinds[0]
    validate_choice("kind", kind, valid_kinds)
    if kind == "response":
        posterior = posterior.thin_draws(DEFAULT_RESPONSE_DRAWS) if may_thin else posterior
        predictions = create_predictions(posterior, data, seed)
        table = pd.DataFrame(predictions.draw_responses(), build_label_index(predictions.labels))
        return table.rename_axis(columns="draw")
    if is_item_model:
        response_data = _read_response_data(posterior.spec, data)
        return _build_item_table(posterior, response_data, kind, seed, interval, may_thin)
    predictions = RegressionPredictions(posterior, data, seed)
    return predictions.summarise_rows(interval, with_noise=kind == "interval")


def _build_item_table(
    posterior: Posterior,
    response_data: ResponseData,
    kind: PredictionKind,
    seed: int,
    interval: float,
    may_thin: bool,
) -> pd.DataFrame:
    labels = response_data.get_response_labels()
    categories = to_category_array(response_data.instrument.categories)
    distinct_data, inverse_indices = _find_distinct_responses(posterior.spec, response_data)
    if may_thin:
        probability_count = len(distinct_data.responses.record) * len(categories)
        posterior = posterior.thin_draws(_choose_draw_count(posterior, kind, probability_count))
    predictions = ItemPredictions(posterior, distinct_data, seed)
    if kind == "probability":
        probabilities = predictions.compute_probabilities()[inverse_indices]
        return pd.DataFrame(probabilities, build_label_index(labels), categories)

    summary = predictions.summarise_responses(kind, interval)
    if kind == "interval":
        labels = {name: column.repeat(len(categories)) for name, column in labels.items()}
        labels["category"] = np.tile(categories, len(response_data.responses.record))
    columns = {name: values[inverse_indices].ravel() for name, values in summary.items()}
    return pd.DataFrame(columns, build_label_index(labels))


def _choose_draw_count(posterior: Posterior, kind: PredictionKind, probability_count: int) -> int:
    """Return the default number of draws for a summary of an item model's predictions."""
    is_marginal = isinstance(posterior, MarginalPosterior)
    if kind == "probability" and not is_marginal:
        return posterior.draw_count
    draw_count = INTERVAL_VALUE_COUNT / probability_count
    if is_marginal and (group := posterior.spec.person_group):
        draw_count = min(draw_count, PERSON_DRAW_COUNT / len(posterior.spec.get_levels(group)))
    return max(int(draw_count), MIN_INTERVAL_DRAWS)


def _find_distinct_responses(
    spec: ModelSpec, response_data: ResponseData
) -> tuple[ResponseData, np.ndarray | slice]:
    """Return one response per distinct prediction, and the inverse indices.

    Without group effects, all persons with the same covariates have the same prediction.
    """
    column_names = {name for key in spec.frame.variables for name in extract_column_names(key)}
    if spec.groups or column_names & get_person_columns(response_data):
        return response_data, slice(None)
    responses = response_data.responses
    keys = [
        pd.factorize(response_data.records[name])[0][responses.record]
        for name in response_data.instrument.covariates
    ]
    unique_indices, inverse_indices = find_unique_rows(
        [*keys, responses.item.codes], len(responses.record)
    )
    # The responses must stay sorted by person.
    first_indices, positions = np.unique(unique_indices, return_inverse=True)
    distinct_data = replace(response_data, responses=responses.take(first_indices))
    return distinct_data, positions[inverse_indices]
