"""The context and data of ``stan/reference/cross_loadings.stan``."""

from dataclasses import dataclass

import numpy as np

from stanirt.data.item_options import STANDARD_STYLES
from stanirt.formula.model_frame import ModelFrame
from stanirt.formula.terms import build_model_matrix
from stanirt.kernels.program import StanData
from stanirt.reference.arrays import to_indices
from stanirt.reference.priors import PriorStatement, build_shared_prior
from stanirt.reference.traits import get_shared_prior
from stanirt.spec.cross_loading import CrossLoading, find_cell_indices
from stanirt.spec.model_spec import ModelSpec


@dataclass(frozen=True)
class Summand:
    """One cross-loading. `variable` has its multiplier: the weight, times `slope` if it has one."""

    name: str
    variable: str
    slope: str | None
    has_one_trait: bool


@dataclass(frozen=True)
class CrossLoadings:
    """The cross-loadings. `loading_parameter` has the prior of the content loadings, if any."""

    summands: list[Summand]
    loading_parameter: str | None
    loading_priors: list[PriorStatement]


def build_cross_loadings(
    spec: ModelSpec, frame: ModelFrame, data: StanData
) -> CrossLoadings | None:
    """Return the context, or None if each row has one trait. Add its variables to `data`."""
    if not spec.cross_loadings:
        return None
    instrument = spec.response_data.instrument
    cell_count = len(instrument.cells)
    data["item_node_count"] = cell_count
    if spec.family.is_ordinal:
        data["item_node"] = to_indices(np.arange(cell_count).reshape(-1, len(instrument.items)).T)
    else:
        data["item_node"] = to_indices(find_cell_indices(frame.variables))

    loading_parameter = None
    loading_priors = []
    for term in spec.get_terms("content_loading"):
        data["loading_count"] = len(term.columns)
        loading_parameter = term.parameter
        if spec.unit_traits:
            loading_parameter = "relative_loading"
            data["loading_trait"] = to_indices(term.traits)
        prior = get_shared_prior(spec, term.parameter)
        loading_priors = build_shared_prior(term.parameter, prior, data)
    summands = [
        _build_summand(spec, cross_loading, number, data)
        for number, cross_loading in enumerate(spec.cross_loadings, start=1)
    ]
    return CrossLoadings(summands, loading_parameter, loading_priors)


def _build_summand(
    spec: ModelSpec, cross_loading: CrossLoading, number: int, data: StanData
) -> Summand:
    # Any other name is the user's text.
    is_known = cross_loading.slope_role == "loading" or cross_loading.name in STANDARD_STYLES
    name = cross_loading.name if is_known else f"style{number}"
    traits = to_indices(cross_loading.traits.codes)
    has_one_trait = not np.ptp(traits)
    data[f"{name}_weight"] = cross_loading.weights
    data[f"{name}_trait"] = traits[0] if has_one_trait else traits
    terms = [term for term in spec.population if term.role == cross_loading.slope_role]
    if not terms:
        return Summand(name, f"{name}_weight", None, has_one_trait)
    cells = spec.build_cell_frame()
    matrix = build_model_matrix(terms, cross_loading.substitute_trait(cells.variables), len(cells))
    # A cell without a slope has the weight 0, so any valid index serves.
    data[f"{name}_term"] = to_indices(matrix.argmax(axis=1))
    return Summand(name, f"{name}_slope", terms[0].parameter, has_one_trait)
