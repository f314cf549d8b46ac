"""The design matrices of a model.

The main group is the grouping factor whose effects are processed level by level. The vector
`location` holds all other coefficients: the free population coefficients, then the effects of each
other group. A group's effects are ordered by term, with the level varying fastest.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from scipy import sparse

from stanirt.core.errors import StanirtError
from stanirt.families.base import Family
from stanirt.formula.model_frame import ModelFrame
from stanirt.formula.terms import GroupSpec, Role, Term, build_free_matrix, get_variable_keys
from stanirt.formula.variables import VariableMap
from stanirt.priors.coefficients import CommonLevel
from stanirt.priors.distributions import Prior
from stanirt.spec.cross_loading import CrossLoading
from stanirt.spec.model_spec import ModelSpec

MAX_LOCATION_COUNT = 8_000


@dataclass(frozen=True)
class GroupLayout:
    """The shape and priors of one group's effects."""

    name: str
    level_count: int
    block_sizes: tuple[int, ...]  # the size of each set of correlated terms
    sd_priors: tuple[Prior, ...]
    lkj_eta: float

    @property
    def term_count(self) -> int:
        return len(self.sd_priors)

    @property
    def effect_count(self) -> int:
        return self.level_count * self.term_count


@dataclass(frozen=True)
class ThresholdIncrements:
    """The differences between adjacent thresholds of graded items, which must be positive.

    An increment is ``location[upper_indices] - location[lower_indices]``.
    """

    upper_indices: np.ndarray
    lower_indices: np.ndarray
    response_counts: np.ndarray  # in the category between the two thresholds

    def compute_values(self, location: np.ndarray) -> np.ndarray:
        """Return the increments at `location`."""
        return location[self.upper_indices] - location[self.lower_indices]


@dataclass(frozen=True)
class Design:
    """A model in matrix form.

    Rows of `frame` with the same predictor are merged, if the family permits it.
    """

    family: Family
    frame: ModelFrame
    terms: tuple[Term, ...]  # in the order of `location`
    priors: tuple[Prior, ...]  # of the leading coefficients of `location`
    centring: sparse.csr_array  # the priors apply to ``b + centring @ b``
    common_levels: tuple[CommonLevel, ...]
    other_layouts: tuple[
        GroupLayout, ...
    ]  # pooled item parameters, then all groups but the main one
    main_layout: GroupLayout | None
    groups: tuple[GroupSpec, ...]  # correspond to the last entries of `layouts`
    sigma_indices: np.ndarray  # each row's residual SD
    increments: ThresholdIncrements
    has_trait_multipliers: bool
    offset: str | None  # the key of the offset in `frame`
    cross_loadings: tuple[CrossLoading, ...]

    @property
    def layouts(self) -> tuple[GroupLayout, ...]:
        if self.main_layout is None:
            return self.other_layouts
        return (*self.other_layouts, self.main_layout)

    @property
    def main_group(self) -> GroupSpec | None:
        return self.groups[-1] if self.main_layout else None

    @property
    def location_count(self) -> int:
        return sum(term.free_count for term in self.terms)

    @property
    def main_shape(self) -> tuple[int, int]:
        """Return the main group's term count and level count, or zeros without a main group."""
        if self.main_layout is None:
            return 0, 0
        return self.main_layout.term_count, self.main_layout.level_count

    def compute_column_scales(self) -> list[np.ndarray]:
        """Return the root mean square of each group's columns, with 1 for a column of zeros."""
        column_scales = []
        for group in self.groups:
            matrix = build_free_matrix(group.terms, self.frame.variables, len(self.frame))
            mean_squares = (matrix**2).mean(axis=0)
            column_scales.append(np.sqrt(np.where(mean_squares > 0, mean_squares, 1)))
        return column_scales

    def build_role_matrix(self, role: Role) -> sparse.csr_array:
        """Return the design matrix (rows by locations) of one component of the predictor."""
        term_mask = [term.role == role for term in self.terms]
        return self.build_partial_matrix(term_mask, self.frame.variables, len(self.frame))

    def build_partial_matrix(
        self, term_mask: Sequence[bool], variables: VariableMap, row_count: int
    ) -> sparse.csr_array:
        """Evaluate the terms that `term_mask` selects on `variables`, as rows by locations."""
        column_mask = np.repeat(term_mask, [term.free_count for term in self.terms])
        location_indices = np.flatnonzero(column_mask)
        selected_terms = list(compress(self.terms, term_mask))
        matrix = build_free_matrix(selected_terms, variables, row_count)
        matrix.eliminate_zeros()
        return sparse.csr_array(
            (matrix.data, location_indices[matrix.indices], matrix.indptr),
            shape=(row_count, self.location_count),
        )

    def build_main_matrix(self, variables: VariableMap, row_count: int) -> sparse.csr_array:
        """Evaluate the main group's terms on `variables`, as rows by effects."""
        terms = self.main_group.expand_terms(variables) if self.main_group else []
        return build_free_matrix(terms, variables, row_count)


def build_group_layout(spec: ModelSpec, group: GroupSpec) -> GroupLayout:
    return GroupLayout(
        name=group.name,
        level_count=len(spec.get_levels(group)),
        block_sizes=group.block_sizes,
        sd_priors=spec.priors.sd[group.name],
        lkj_eta=spec.priors.cor[group.name].parameters[0],
    )


def build_design(spec: ModelSpec, groups: Sequence[GroupSpec] | None = None) -> Design:
    """Return the design of `spec`, with the last of `groups` as the main group.

    By default, the main group is the one with the most effects. In a model with trait multipliers,
    it is the person group.
    """
    variables = spec.frame.variables
    has_trait_multipliers = spec.has_trait_multipliers or spec.family.is_ordinal or spec.is_general
    if groups is None:
        person_group = spec.person_group if has_trait_multipliers else None
        groups = sorted(
            spec.groups, key=lambda group: (group is person_group, spec.count_effects(group))
        )

    terms = list(spec.population)
    other_layouts = [_build_pooling_layout(spec, term) for term in terms if term.pooled_count]
    for group in groups[:-1]:
        terms += group.expand_terms(variables)
        other_layouts.append(build_group_layout(spec, group))
    if not has_trait_multipliers:
        # The predictor is then additive, so the trait means are ordinary coefficients.
        terms = [replace(term, role="base") for term in terms]

    frame = spec.frame
    if not (spec.family.is_normal or spec.family.has_coupled_rows or spec.cross_loadings):
        main_terms = groups[-1].expand_terms(variables) if groups else []
        frame = frame.merge_rows(
            [*get_variable_keys([*terms, *main_terms]), *filter(None, [spec.offset])]
        )

    design = Design(
        family=spec.family,
        frame=frame,
        terms=tuple(terms),
        priors=spec.priors.b,
        centring=spec.priors.centring,
        common_levels=spec.priors.common_levels,
        other_layouts=tuple(other_layouts),
        main_layout=build_group_layout(spec, groups[-1]) if groups else None,
        groups=tuple(groups),
        sigma_indices=spec.get_sigma_indices(frame),
        increments=_build_threshold_increments(spec),
        has_trait_multipliers=has_trait_multipliers,
        offset=spec.offset,
        cross_loadings=spec.cross_loadings,
    )
    if design.location_count > MAX_LOCATION_COUNT:
        raise StanirtError(
            f"The model has {design.location_count:,} effects outside its largest group; the limit "
            f"is {MAX_LOCATION_COUNT:,}. Use fewer varying terms in the smaller groups."
        )
    return design


def _build_pooling_layout(spec: ModelSpec, term: Term) -> GroupLayout:
    """Represent the pooled values of `term` as a group with one term and one SD."""
    return GroupLayout(
        name=term.parameter,
        level_count=term.pooled_count,
        block_sizes=(1,),
        sd_priors=spec.priors.sd[term.parameter],
        lkj_eta=1,
    )


def _build_threshold_increments(spec: ModelSpec) -> ThresholdIncrements:
    if not spec.family.has_ordered_thresholds:
        empty = np.zeros(0, dtype=int)
        return ThresholdIncrements(empty, empty, empty)
    responses = spec.response_data.responses
    instrument = spec.response_data.instrument
    # Category k lies between the thresholds of steps k - 1 and k, so it counts towards the latter.
    counts = np.zeros((len(instrument.nodes) + 1, len(instrument.items)), dtype=int)
    np.add.at(counts, (responses.category, responses.item.codes), 1)
    threshold_counts = counts[:-1].ravel()[instrument.has_cell]
    upper_indices, lower_indices = instrument.find_adjacent_thresholds()
    return ThresholdIncrements(upper_indices, lower_indices, threshold_counts[lower_indices])
