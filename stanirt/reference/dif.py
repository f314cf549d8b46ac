"""The context and data of ``stan/reference/dif.stan``."""

from dataclasses import dataclass

import numpy as np

from stanirt.formula.model_frame import ModelFrame
from stanirt.formula.terms import get_column_labels
from stanirt.kernels.program import StanData
from stanirt.posterior.dif_linking import MAX_DEVIATION
from stanirt.priors.scaling import MAD_TO_SD
from stanirt.reference.arrays import build_matrix, drop_axes, to_dense, to_indices
from stanirt.reference.cross_loadings import CrossLoadings
from stanirt.reference.priors import PriorStatement, build_shared_prior
from stanirt.reference.traits import find_discrimination_indices, get_shared_prior
from stanirt.spec.dif import DifStructure
from stanirt.spec.model_spec import ModelSpec


@dataclass(frozen=True)
class Dif:
    """The DIF effects. `parameter` has the prior, and `variable` is in the predictor.

    With `is_linked`, the generated quantities do what `stanirt.posterior.dif_linking` does.
    """

    parameter: str
    variable: str
    priors: list[PriorStatement]
    has_basis: bool
    has_several_contrasts: bool
    is_linked: bool
    max_deviation: float = MAX_DEVIATION
    mad_to_sd: float = MAD_TO_SD


def build_dif(
    spec: ModelSpec, frame: ModelFrame, cross_loadings: CrossLoadings | None, data: StanData
) -> Dif | None:
    """Return the context, or None for a model without DIF. Add its variables to `data`."""
    structure = spec.dif_structure
    if structure is None:
        return None
    (term,) = spec.get_terms("dif")
    contrast_count = len(structure.is_informed)
    data["dif_count"] = len(term.columns)
    if contrast_count > 1:
        data["contrast_count"] = contrast_count
    if term.basis is not None:
        data["dif_rank"] = term.free_count
        data["dif_basis"] = to_dense(term.basis)

    # The columns are contrasts by effects, and a row has at most one entry for each contrast.
    entries = build_matrix([term], frame).tocoo()
    contrasts = entries.col // len(structure.cells)
    columns = np.zeros((len(frame), contrast_count), dtype=int)
    weights = np.zeros(columns.shape)
    columns[entries.row, contrasts] = entries.col
    weights[entries.row, contrasts] = entries.data
    data["dif_term"] = drop_axes(to_indices(columns), False, contrast_count == 1)
    data["X_dif"] = drop_axes(weights, False, contrast_count == 1)

    names = [summand.name for summand in cross_loadings.summands] if cross_loadings else []
    is_linked = _add_links(spec, structure, names, data)
    return Dif(
        parameter="dif" if term.basis is None else "dif_free",
        variable="dif_raw" if is_linked else "dif",
        priors=build_shared_prior("dif", get_shared_prior(spec, "dif"), data),
        has_basis=term.basis is not None,
        has_several_contrasts=contrast_count > 1,
        is_linked=is_linked,
    )


def _add_links(
    spec: ModelSpec, structure: DifStructure, cross_names: list[str], data: StanData
) -> bool:
    """Add each linked set, and the shifts per unit of its level. Return whether there is one."""
    contrast_count, effect_count = structure.is_informed.shape
    term_count = len(get_column_labels(spec.get_terms("b")))
    links = []
    # For the person term and each cross-loading, the trait's weight at each effect.
    cells = spec.build_cell_frame().take(structure.cells)
    assert spec.person_group is not None
    weights = [to_dense(build_matrix(spec.person_group.terms, cells))]
    for cross_loading in spec.cross_loadings:
        weights.append(np.eye(weights[0].shape[1])[cross_loading.traits.codes[structure.cells]])
    dif_shifts = []
    b_shifts = []
    for subpopulation, columns in enumerate(spec.find_subpopulation_columns()):
        effect_sets = structure.list_linked_sets(subpopulation)
        if not effect_sets:
            continue
        shift_matrix = structure.compute_shift_matrix(effect_sets)
        for effects, trait_shifts in zip(effect_sets, shift_matrix.T, strict=True):
            dif_shift = np.zeros((len(weights), contrast_count, effect_count))
            dif_shift[:, subpopulation] = weights @ trait_shifts
            b_shift = np.zeros(term_count)
            b_shift[columns] = trait_shifts
            links.append(subpopulation * effect_count + effects)
            dif_shifts.append(dif_shift.reshape(len(weights), -1))
            b_shifts.append(b_shift)
    if not links:
        return False

    sizes = [len(link) for link in links]
    data["link_count"] = len(links)
    data["link_size"] = np.array(sizes)
    padded_links = [np.pad(link, (0, max(sizes) - len(link))) for link in links]
    data["link_term"] = to_indices(np.array(padded_links))
    for index, name in enumerate(["dif", *cross_names]):
        data[f"{name}_shift"] = np.array(dif_shifts)[:, index]
    if cross_names:
        data["dif_item_node"] = np.tile(to_indices(structure.cells), contrast_count)
    data["b_shift"] = np.array(b_shifts)
    if spec.unit_traits:
        indices = find_discrimination_indices(spec, spec.build_cell_frame())[structure.cells]
        data["dif_cell"] = np.tile(indices, contrast_count)
    return True
