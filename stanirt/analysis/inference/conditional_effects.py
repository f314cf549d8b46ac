"""Traits, category probabilities and mean responses along covariates."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations
from typing import Literal

import numpy as np
import pandas as pd

from stanirt.analysis.inference.covariate_grid import (
    Conditions,
    build_grid,
    collect_covariates,
    parse_effect_name,
)
from stanirt.analysis.prediction.predictions import MEMORY_HINT, ItemPredictions
from stanirt.analysis.scoring.persons import TraitTransform
from stanirt.analysis.summary.summaries import summarise_draws, validate_interval
from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_value
from stanirt.core.labels import find_label_indices, to_category_array, to_label_array
from stanirt.core.numerics import build_aggregation_matrix, multiply_first_axis
from stanirt.core.validation import validate_choice
from stanirt.data.response_data import ResponseData
from stanirt.data.responses import MISSING_CODE, Responses
from stanirt.formula.parser import extract_column_names
from stanirt.formula.variables import Factor
from stanirt.posterior.population import remove_groups
from stanirt.posterior.posterior import Posterior
from stanirt.posterior.predictor import PosteriorPredictor
from stanirt.runtime.chunks import validate_memory
from stanirt.spec.model_spec import ModelSpec
from stanirt.spec.table_model import build_table_frame

type EffectKind = Literal["trait", "probability", "mean"]
# The labels of the outcomes, such as traits or categories, and draws as rows by outcomes by draws.
type Outcomes = tuple[dict[str, np.ndarray], np.ndarray]

MAX_CONTRAST_LEVELS = 50


def compute_conditional_effects(
    posterior: Posterior,
    name: str,
    kind: EffectKind | None,
    conditions: Conditions | None,
    contrasts: bool,
    interval: float,
) -> pd.DataFrame:
    """Return the table of `Fit.conditional_effects`."""
    validate_interval(interval)
    validate_choice("contrasts", contrasts, (False, True))
    if not isinstance(conditions, Mapping | None):
        raise StanirtError(
            'conditions must map each covariate to its values, such as {"age": [20, 40]}; got '
            f"{type(conditions).__name__}."
        )
    conditions = conditions or {}
    spec = posterior.spec
    population = _remove_sampled_groups(posterior)
    covariates = collect_covariates(population.spec)
    names = parse_effect_name(name, list(covariates))
    find_label_indices(conditions, list(covariates), "covariate", "conditions")
    traits = _find_affected_traits(spec, names)
    kind = _resolve_kind(spec, kind, name, has_traits=bool(traits) and "item" not in conditions)
    if isinstance(spec.data, ResponseData):
        # Each item keeps its own covariates, unless they are requested.
        for column in set(spec.data.instrument.cells).difference(names, conditions):
            covariates.pop(column, None)

    grid = build_grid(covariates, names, conditions, has_curve=len(names) > 1 or not contrasts)
    if kind == "trait":
        labels, draws = _compute_traits(posterior, grid, traits)
    elif isinstance(spec.data, ResponseData):
        labels, draws = _compute_item_outcomes(population, grid, kind)
    else:
        labels, draws = _compute_mean_response(population, grid)

    rows = grid[names]
    if contrasts:
        rows, draws = _compute_contrasts(rows, draws)
    index = _build_index(rows, labels)
    draws = draws.reshape(len(index), -1)
    table = pd.DataFrame(summarise_draws(draws, interval), index)
    if contrasts:
        table["probability"] = (draws > 0).mean(axis=1)
    held_values = {column: grid[column].tolist()[0] for column in grid if column not in names}
    table.attrs = {"kind": kind, "covariates": names, "conditions": held_values}
    return table


def _remove_sampled_groups(posterior: Posterior) -> Posterior:
    """Remove every group but those, such as random items, that the items and nodes determine."""
    spec = posterior.spec
    cell_columns = set(spec.data.instrument.cells) if isinstance(spec.data, ResponseData) else set()
    groups = [
        group
        for group in spec.groups
        if not cell_columns.issuperset(extract_column_names(group.variable_key))
    ]
    return remove_groups(posterior, groups)


def _find_affected_traits(spec: ModelSpec, names: list[str]) -> list[int]:
    """Return the traits whose latent regression has any of `names`, if all are in a regression."""
    traits: set[int] = set()
    unused_names = set(names)
    for term in spec.population:
        columns = {column for key in term.variables for column in extract_column_names(key)}
        if term.role == "trait_mean" and columns.intersection(names):
            traits.update(term.traits)
            unused_names -= columns
    return [] if unused_names else sorted(traits)


def _resolve_kind(
    spec: ModelSpec, kind: EffectKind | None, name: str, *, has_traits: bool
) -> EffectKind:
    valid_kinds: list[EffectKind] = ["mean"]
    if isinstance(spec.data, ResponseData):
        valid_kinds = ["trait", "probability", "mean"] if has_traits else ["probability", "mean"]
        if kind == "trait" and not has_traits:
            raise StanirtError(
                f'kind="trait" requires that all of name={format_value(name)} is in regression= '
                'or groups=, and that no item is selected. Use kind="probability" or "mean".'
            )
    if kind is None:
        return valid_kinds[0]
    validate_choice("kind", kind, valid_kinds)
    return kind


def _build_response_data(spec: ModelSpec, grid: pd.DataFrame) -> ResponseData:
    """Return one person per row of `grid`, who has its item, or else every item."""
    instrument = spec.response_data.instrument
    row_indices = np.arange(len(grid))
    if "item" in grid:
        record_indices = row_indices
        item_indices = grid["item"].cat.codes.to_numpy(np.int64)
    else:
        item_count = len(instrument.items)
        record_indices = row_indices.repeat(item_count)
        item_indices = np.tile(np.arange(item_count), len(grid))
    person = Factor(tuple(row_indices.tolist()), row_indices)
    records = grid.drop(columns="item", errors="ignore").assign(person=person.to_pandas())
    # An item covariate in the grid replaces the items' own values.
    cells = instrument.cells.drop(columns=records.columns, errors="ignore")
    responses = Responses(
        person=person.take(record_indices),
        item=Factor(instrument.items, item_indices),
        occasion=None,
        category=np.full(len(record_indices), MISSING_CODE),
        record=record_indices,
    )
    return ResponseData(replace(instrument, cells=cells), records, responses)


def _compute_traits(posterior: Posterior, grid: pd.DataFrame, traits: list[int]) -> Outcomes:
    spec = posterior.spec
    other_groups = [group for group in spec.groups if group is not spec.person_group]
    response_data = _build_response_data(spec, grid)
    transform = TraitTransform(remove_groups(posterior, other_groups), response_data, 0)
    shape = (len(transform.trait_names), len(grid), posterior.draw_count)
    _validate_draw_memory(*shape)
    draws = transform.transform_effects(np.zeros(shape), np.arange(len(grid)))
    return {"trait": np.array(transform.trait_names, object)[traits]}, draws[traits].swapaxes(0, 1)


def _compute_item_outcomes(posterior: Posterior, grid: pd.DataFrame, kind: EffectKind) -> Outcomes:
    """Return the outcomes of each row's item, or else their averages over each scale's items."""
    response_data = _build_response_data(posterior.spec, grid)
    instrument = response_data.instrument
    responses = response_data.responses
    is_averaged = "item" not in grid
    label_levels = {}
    scale_codes = np.zeros(len(responses.record), int)
    if is_averaged and len(instrument.item_scale.levels) > 1:
        label_levels["scale"] = to_label_array(instrument.item_scale.levels)
        scale_codes = instrument.item_scale.codes[responses.item.codes]
    scale_count = int(scale_codes.max()) + 1
    if kind == "probability":
        label_levels["category"] = to_category_array(instrument.categories)
    outcome_count = int(np.prod([len(levels) for levels in label_levels.values()]))
    _validate_draw_memory(len(grid), outcome_count, posterior.draw_count)

    # An average is meaningful only if reverse-keyed items run in the direction of the others.
    predictions = ItemPredictions(posterior, response_data, 0, is_keyed=is_averaged)
    compute_outcomes = (
        predictions.decode_probabilities if kind == "probability" else predictions.compute_means
    )

    def average_items(chunk: slice, probabilities: np.ndarray) -> np.ndarray:
        values = compute_outcomes(chunk, probabilities)
        rows = responses.record[chunk] - responses.record[chunk.start]
        codes = rows * scale_count + scale_codes[chunk]
        order = np.argsort(codes, kind="stable")
        item_counts = np.bincount(codes)
        aggregation = build_aggregation_matrix(codes[order], len(item_counts), values.dtype)
        totals = multiply_first_axis(aggregation[:, np.argsort(order)], values)
        return (totals.T / item_counts.astype(values.dtype)).T

    draws = np.concatenate(predictions.map_chunks(average_items))
    level_grids = np.meshgrid(*label_levels.values(), indexing="ij")
    labels = dict(zip(label_levels, map(np.ravel, level_grids), strict=True))
    return labels, draws.reshape(len(grid), outcome_count, -1)


def _compute_mean_response(posterior: Posterior, grid: pd.DataFrame) -> Outcomes:
    """Return the expected response, which for a binomial is that of one trial."""
    spec = posterior.spec
    _validate_draw_memory(len(grid), 1, posterior.draw_count)
    spec = replace(spec, data=replace(spec.regression_data, trials=None))
    frame = build_table_frame(spec, grid, outcome=False)
    predictor = PosteriorPredictor(posterior, frame)
    all_rows = slice(0, len(frame))
    eta = predictor.compute_eta(all_rows)
    means = spec.regression_family.compute_mean(frame, eta, predictor.get_sigma(all_rows))
    return {}, means[:, None]


def _validate_draw_memory(*shape: int) -> None:
    # The draws, their sorted copy and one temporary array, in double precision.
    validate_memory(24 * int(np.prod(shape)), "conditional_effects()", MEMORY_HINT)


def _compute_contrasts(rows: pd.DataFrame, draws: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the difference between each pair of values of the last column of `rows`."""
    name = rows.columns[-1]
    level_count = rows[name].nunique()
    if not 2 <= level_count <= MAX_CONTRAST_LEVELS:
        raise StanirtError(
            f"contrasts=True requires 2 to {MAX_CONTRAST_LEVELS} values of {format_value(name)}, "
            f"but it has {level_count}. Select them in conditions=."
        )
    pairs = np.array(list(combinations(range(level_count), 2)))
    block_starts = np.arange(0, len(rows), level_count)
    baselines, targets = (block_starts[:, None, None] + pairs).reshape(-1, 2).T
    _validate_draw_memory(len(targets), *draws.shape[1:])
    contrast_rows = rows.iloc[targets].reset_index(drop=True)
    baseline_values = rows[name].array[baselines]
    contrast_rows.insert(len(rows.columns), "versus", baseline_values, allow_duplicates=True)
    return contrast_rows, draws[targets] - draws[baselines]


def _build_index(rows: pd.DataFrame, labels: dict[str, np.ndarray]) -> pd.Index:
    """Return the product of `rows` and the outcomes' `labels`, in which those vary fastest."""
    outcome_count = max(map(len, labels.values()), default=1)
    arrays = [column.array.repeat(outcome_count) for _, column in rows.items()]
    arrays += [np.tile(values, len(rows)) for values in labels.values()]
    index = pd.MultiIndex.from_arrays(arrays, names=[*rows.columns, *labels])
    return index if index.nlevels > 1 else index.get_level_values(0)
