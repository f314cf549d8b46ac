"""A row of discriminations, and of intercepts or difficulties, for each item."""

from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import expit

from stanirt.analysis.scoring.curves import require_loading_pattern
from stanirt.analysis.summary.cell_logits import compute_cell_logits
from stanirt.analysis.tables.statistics import Statistic, compute_statistic
from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_value
from stanirt.core.labels import to_label_array
from stanirt.core.validation import validate_choice
from stanirt.data.response_data import Instrument
from stanirt.formula.model_frame import ModelFrame
from stanirt.formula.terms import build_model_matrix
from stanirt.posterior.posterior import Posterior
from stanirt.posterior.slopes import compute_cross_slopes, compute_discriminations
from stanirt.spec.guessing import find_guess_cells
from stanirt.spec.model_spec import ModelSpec

type ItemForm = Literal["intercept", "difficulty"]


def tabulate_item_parameters(
    posterior: Posterior, form: ItemForm, statistic: Statistic, interval: float
) -> pd.DataFrame:
    """Return the estimated slopes, a column in `form` for each node, and any guessing."""
    validate_choice("form", form, ("intercept", "difficulty"))
    spec = posterior.spec
    instrument = spec.response_data.instrument
    cell_frame = spec.build_cell_frame()
    discriminations = compute_discriminations(spec, posterior.values)
    locations = logits = compute_cell_logits(posterior)
    if form == "difficulty":
        # Solve intercept + weight * discrimination * trait = 0 for the trait.
        locations = -locations / (_get_trait_weights(spec)[:, None] * discriminations)

    columns = {}

    def add_column(name: str, draws: np.ndarray, cells: np.ndarray) -> None:
        values = compute_statistic(draws[cells], statistic, interval)
        columns[name] = np.where(cells >= 0, values, np.nan)

    is_guess = find_guess_cells(instrument)
    has_location = instrument.has_cell & ~is_guess
    for name, cells in _find_discrimination_cells(spec, cell_frame, has_location).items():
        add_column(name, discriminations, cells)
    for loading in spec.cross_loadings:
        if loading.slope_role:
            is_content = loading.slope_role == "loading"
            name = "content_loading" if is_content else f"discrimination[{loading.name}]"
            weights = np.where(loading.weights, loading.weights, 1)[:, None]
            slopes = compute_cross_slopes(spec, posterior.values, loading) / weights
            add_column(name, slopes, _index_cells(instrument, loading.weights != 0).max(axis=0))
    for node, cells in zip(instrument.nodes, _index_cells(instrument, has_location), strict=True):
        if cells.max() >= 0:
            add_column(f"{form}[{node}]", locations, cells)
    if is_guess.any():
        add_column("guessing", expit(logits), _index_cells(instrument, is_guess).max(axis=0))
    return pd.DataFrame(columns, pd.Index(to_label_array(instrument.items), name="item"))


def _index_cells(instrument: Instrument, is_selected: np.ndarray) -> np.ndarray:
    """Return the index of each selected cell, and -1 for the others, as nodes by items."""
    indices = np.where(is_selected, np.arange(len(is_selected)), -1)
    return indices.reshape(len(instrument.nodes), -1)


def _get_trait_weights(spec: ModelSpec) -> np.ndarray:
    """Return the weight of each cell's only trait, or NaN for a cell without a trait."""
    instrument = spec.response_data.instrument
    loadings = require_loading_pattern(spec).weights
    trait_counts = np.count_nonzero(loadings, axis=1)
    if trait_counts.max() > 1:
        item, node = instrument.build_cell_index()[trait_counts.argmax()]
        raise StanirtError(
            f'form="difficulty" requires at most one trait at each node, but the item '
            f"{format_value(item)} has {trait_counts.max()} at {format_value(node)}. Use "
            'form="intercept".'
        )
    return np.where(trait_counts == 1, loadings.sum(axis=1), np.nan)


def _find_discrimination_cells(
    spec: ModelSpec, cell_frame: ModelFrame, has_location: np.ndarray
) -> dict[str, np.ndarray]:
    """Map each column's name to a cell that has each item's discrimination, or to -1 if none has.

    There is a column for each node with discriminations, or only one if the nodes share them.
    """
    terms = spec.get_terms("discrimination")
    if not terms:
        return {}
    instrument = spec.response_data.instrument
    shape = (len(instrument.nodes), len(instrument.items))
    matrix = build_model_matrix(terms, cell_frame.variables, len(cell_frame))
    # The one-based number of each cell's parameter, or 0.
    parameter_numbers = (matrix @ np.arange(1, matrix.shape[1] + 1)).reshape(shape)
    has_cell = has_location.reshape(shape)
    is_estimated = has_cell & (parameter_numbers > 0)
    cells = _index_cells(instrument, is_estimated.ravel())

    is_shared = is_estimated & (parameter_numbers == parameter_numbers.max(axis=0))
    if (is_shared == has_cell).all():
        return {"discrimination": cells.max(axis=0)}
    return {
        f"discrimination[{node}]": node_cells
        for node, node_cells in zip(instrument.nodes, cells, strict=True)
        if node_cells.max() >= 0
    }
