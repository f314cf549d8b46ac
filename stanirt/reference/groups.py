"""The context and data of ``stan/reference/group.stan``."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import sparse

from stanirt.formula.model_frame import ModelFrame
from stanirt.formula.terms import GroupSpec
from stanirt.kernels.program import StanData
from stanirt.posterior.observations import find_unit_group
from stanirt.posterior.posterior import find_unit_traits
from stanirt.posterior.reporting import compute_subpopulation_shares
from stanirt.reference.arrays import build_matrix, drop_axes, is_indicator, to_dense, to_indices
from stanirt.reference.persons import build_person_frame
from stanirt.reference.priors import PriorStatement, build_prior_statements, format_number
from stanirt.spec.model_spec import ModelSpec

type Loading = Literal["intercept", "index", "matrix"] | None

# The package's own names of grouping factors. Any other name is the user's text.
KNOWN_NAMES = ("person", "item", "node", "student")


@dataclass(frozen=True)
class CorrelationBlock:
    """Correlated terms that are only some of a group's terms. The bounds are 1-based."""

    name: str
    size: int
    first: int
    last: int


@dataclass(frozen=True, eq=False)
class Group:
    """The Stan names and the structure of one grouping factor's effects.

    Attributes
    ----------
    size, column
        The data variables for the number of terms and for each row's term. With one term, `size`
        is None and the effects are a vector.
    loading
        How the effects enter a row. It is None if they only enter the traits.
    sd_parameter
        The variable that has the prior of the SDs.
    sd, effects
        The variables in the predictor, which end in ``_raw`` if the reported ones differ.
    is_in_trait
        Whether discriminations multiply some of the effects, as those of a school.
    has_trait_units
        Whether some of those are reported in units of their trait.
    """

    source: GroupSpec
    name: str
    size: str | None
    column: str
    loading: Loading
    sd_parameter: str
    sd: str
    effects: str
    sd_priors: list[PriorStatement]
    lkj_eta: str
    has_correlations: bool
    is_one_block: bool
    blocks: list[CorrelationBlock]
    has_basis: bool
    is_in_trait: bool
    has_trait_units: bool
    has_person_covariates: bool


def build_groups(spec: ModelSpec, frame: ModelFrame, data: StanData) -> list[Group]:
    """Return the context of each group, and add their variables to `data`."""
    names = _assign_names(spec)
    return [
        _build_group(spec, group, name, frame, data)
        for group, name in zip(spec.groups, names, strict=True)
    ]


def _assign_names(spec: ModelSpec) -> list[str]:
    """Return an identifier for each group. The others than `KNOWN_NAMES` are numbered."""
    person_group = None if spec.pooling else spec.person_group
    available_names = {name: name for name in KNOWN_NAMES}
    if person_group:
        del available_names["person"]
    names = []
    number = 0
    for group in spec.groups:
        if group is person_group:
            names.append("person")
        elif group.name in available_names:
            names.append(available_names[group.name])
        else:
            number += 1
            names.append(f"group{number}")
    return names


def _build_group(
    spec: ModelSpec, group: GroupSpec, name: str, frame: ModelFrame, data: StanData
) -> Group:
    column_count = len(group.columns)
    is_person_group = group is spec.person_group
    column = "trait" if is_person_group else f"{name}_term"
    size = f"{column}_count" if column_count > 1 else None
    data[f"{name}_count"] = len(spec.get_levels(group))
    if size:
        data[size] = column_count
    if group.basis is not None:
        data[f"{name}_basis"] = group.basis

    # Without slopes, the predictor is additive and a school is like any other group.
    is_in_trait = bool(group.trait_loadings and (spec.unit_traits or spec.cross_loadings))
    matrix = build_matrix(group.terms, frame)
    has_person_covariates = False
    has_trait_units = False
    if is_in_trait:
        matrix = (matrix @ sparse.diags_array(1.0 - group.is_trait_column)).tocsr()
        matrix.eliminate_zeros()
        has_person_covariates, has_trait_units = _add_trait_loadings(spec, group, name, data)
    loading = _choose_loading(spec, group, matrix) if matrix.nnz or not is_in_trait else None
    if loading:
        data[name] = to_indices(frame.variables[group.variable_key].key)
    if loading == "index":
        data[column] = to_indices(matrix.indices)
    elif loading == "matrix":
        data[f"Z_{name}"] = drop_axes(to_dense(matrix), False, not size)

    suffix = "_raw" if group.basis is not None or has_trait_units else ""
    sd = f"sd_{name}{suffix}"
    sd_parameter = sd
    if is_person_group and compute_subpopulation_shares(spec) is not None:
        sd_parameter = "sd_pooled"
    elif is_person_group and spec.unit_traits:
        sd_parameter = "trait_scale"
    sd_priors = dict(enumerate(spec.priors.sd[group.name]))
    is_one_block = group.has_correlations and len(group.block_sizes) == 1
    return Group(
        source=group,
        name=name,
        size=size,
        column=column,
        loading=loading,
        sd_parameter=sd_parameter,
        sd=sd,
        effects=f"r_{name}{suffix}",
        sd_priors=build_prior_statements(f"sd_{name}", sd_priors, column_count, data),
        lkj_eta=format_number(spec.priors.cor[group.name].parameters[0]),
        has_correlations=group.has_correlations,
        is_one_block=is_one_block,
        blocks=[] if is_one_block else _list_blocks(group, name),
        has_basis=group.basis is not None,
        is_in_trait=is_in_trait,
        has_trait_units=has_trait_units,
        has_person_covariates=has_person_covariates,
    )


def _choose_loading(spec: ModelSpec, group: GroupSpec, matrix: sparse.csr_array) -> Loading:
    if not is_indicator(matrix):
        return "matrix"
    if len(group.columns) == 1:
        return "intercept"
    # The integral over a row's own effect needs its weights as a vector.
    return "matrix" if group is find_unit_group(spec, "response") else "index"


def _list_blocks(group: GroupSpec, name: str) -> list[CorrelationBlock]:
    blocks: list[CorrelationBlock] = []
    for size, last in zip(group.block_sizes, np.cumsum(group.block_sizes).tolist(), strict=True):
        if size > 1:
            block_name = f"L_{name}_block{len(blocks) + 1}"
            blocks.append(CorrelationBlock(block_name, size, last - size + 1, last))
    return blocks


def _add_trait_loadings(
    spec: ModelSpec, group: GroupSpec, name: str, data: StanData
) -> tuple[bool, bool]:
    """Add the data of a trait group. Return whether it has covariates, and trait units."""
    assert group.trait_loadings is not None
    weights = group.trait_loadings.weights.T
    column_count, trait_count = weights.shape
    persons = build_person_frame(spec)
    data[f"person_{name}"] = to_indices(persons.variables[group.variable_key].key)
    data[f"{name}_weight"] = drop_axes(weights, column_count == 1, trait_count == 1)

    covariates = to_dense(build_matrix(group.trait_loadings.covariate_terms, persons))
    has_covariates = bool((covariates[:, group.is_trait_column] != 1).any())
    if has_covariates:
        data[f"X_{name}"] = drop_axes(covariates, False, column_count == 1)
    has_unit = find_unit_traits(spec, group)[:, None] == np.arange(trait_count)
    if has_unit.any():
        data[f"{name}_has_unit"] = drop_axes(1.0 * has_unit, column_count == 1, trait_count == 1)
    return has_covariates, bool(has_unit.any())
