"""The model specification, which is the only input of every later stage."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from stanirt.core.errors import StanirtError
from stanirt.core.labels import Label
from stanirt.core.numerics import scale_rows
from stanirt.data.regression_data import RegressionData
from stanirt.data.response_data import ResponseData
from stanirt.families.base import Family, ItemFamily, RegressionFamily
from stanirt.formula.expressions import ScalingConstants
from stanirt.formula.model_frame import ModelFrame, build_merged_matrix
from stanirt.formula.terms import (
    GroupSpec,
    Term,
    build_model_matrix,
    get_column_traits,
    get_variable_keys,
)
from stanirt.formula.variables import VariableMap, get_factor
from stanirt.priors.resolution import Priors
from stanirt.spec.cross_loading import CrossLoading
from stanirt.spec.dif import DifStructure
from stanirt.spec.person_groups import find_person_group


@dataclass(frozen=True, eq=False)
class ModelSpec:
    """A frozen, validated and serialisable model with its data.

    Attributes
    ----------
    population
        The population-level terms, starting with those of ``b``.
    constants
        The moments that ``center()`` and ``scale()`` apply to new data.
    frame
        The rows over which the likelihood runs.
    data
        The labelled data from which `frame` was built.
    unit_traits
        The columns of the person group whose SD is fixed at 1, since they have discriminations.
    offset
        The key of the variable that is added to the linear predictor without a coefficient.
    coefficient_basis
        The map from the coefficients of the centred terms to the reported ``b``, unless the two
        are equal.
    cross_loadings
        The traits that some cells measure in addition to those of the person term.
    """

    family: Family
    formula: str
    population: tuple[Term, ...]
    groups: tuple[GroupSpec, ...]
    priors: Priors
    constants: ScalingConstants
    frame: ModelFrame
    data: ResponseData | RegressionData
    unit_traits: tuple[int, ...] = ()
    offset: str | None = None
    coefficient_basis: sparse.csr_array | None = None
    cross_loadings: tuple[CrossLoading, ...] = ()

    @property
    def response_data(self) -> ResponseData:
        if not isinstance(self.data, ResponseData):
            raise StanirtError("This call requires an item model: IRTree or Ordinal.")
        return self.data

    @property
    def regression_data(self) -> RegressionData:
        if not isinstance(self.data, RegressionData):
            raise StanirtError("This call requires a Model or a StudentAbility.")
        return self.data

    @property
    def item_family(self) -> ItemFamily:
        assert isinstance(self.family, ItemFamily)
        return self.family

    @property
    def regression_family(self) -> RegressionFamily:
        assert isinstance(self.family, RegressionFamily)
        return self.family

    @property
    def is_tree(self) -> bool:
        """Whether the rows are the binary decisions of a response tree."""
        return isinstance(self.data, ResponseData) and not self.family.is_ordinal

    @property
    def is_multi_path(self) -> bool:
        """Whether several paths of a tree lead to one category."""
        return self.is_tree and self.family.has_coupled_rows

    @property
    def sigma_by(self) -> str | None:
        return self.data.sigma_by if isinstance(self.data, RegressionData) else None

    @property
    def pooling(self) -> str | None:
        return self.data.pooling if isinstance(self.data, RegressionData) else None

    @property
    def has_student_predictors(self) -> bool:
        """Whether the model is a `StudentAbility` with covariates, groups or an offset."""
        return self.pooling == "partial" and any(key != "|student" for key in self.frame.variables)

    @property
    def has_trait_multipliers(self) -> bool:
        has_terms = any(term.role in ("discrimination", "sd_ratio") for term in self.population)
        return has_terms or bool(self.cross_loadings)

    @property
    def is_general(self) -> bool:
        """Whether a cell has several traits or a category several paths."""
        return bool(self.cross_loadings) or self.is_multi_path

    @property
    def person_group(self) -> GroupSpec | None:
        """The group whose effects are the persons' traits."""
        if isinstance(self.data, RegressionData):
            students = (group for group in self.groups if group.name == "student")
            return next(students, None) if self.pooling else None
        return find_person_group(self.groups, self.data)

    @property
    def trait_groups(self) -> list[GroupSpec]:
        """The groups, such as schools, whose effects are part of their members' traits."""
        return [group for group in self.groups if group.trait_loadings]

    def get_sigma_indices(self, frame: ModelFrame) -> np.ndarray:
        """Return the index of each row's residual SD."""
        if self.sigma_by is None:
            return np.zeros(len(frame), np.int8)
        return frame.variables[self.sigma_by].key

    @property
    def is_integrated(self) -> bool:
        """Whether each binomial score has its own ability, which the sampler integrates out."""
        terms = [*self.population, *(term for group in self.groups for term in group.terms)]
        return (
            self.family.has_trials
            and self.offset is None
            and len(self.groups) == 1
            and not get_variable_keys(terms)
            and len(self.get_levels(self.groups[0])) == len(self.frame) > 0
        )

    def get_terms(self, parameter: str) -> list[Term]:
        return [term for term in self.population if term.parameter == parameter]

    def get_levels(self, group: GroupSpec) -> tuple[Label, ...]:
        return get_factor(self.frame.variables, group.variable_key).levels

    def count_effects(self, group: GroupSpec) -> int:
        return len(self.get_levels(group)) * len(group.columns)

    def build_cell_frame(self) -> ModelFrame:
        """Return a row for each item and node, with the variables that depend on those alone."""
        instrument = self.response_data.instrument
        variables = instrument.evaluate_cell_variables(self.frame.variables, self.constants)
        cell_count = len(instrument.cells)
        trials = instrument.has_cell.astype(float)
        return ModelFrame(variables, np.zeros(cell_count), trials, np.arange(cell_count))

    def build_weight_matrix(self, frame: ModelFrame) -> sparse.csr_array:
        """Return the fixed weight of each trait in the rows, as rows by traits."""
        assert self.person_group is not None
        terms = self.person_group.terms
        matrix = build_model_matrix(terms, frame.variables, len(frame))
        for cross_loading in self.cross_loadings:
            variables = cross_loading.substitute_trait(frame.variables)
            indicators = build_model_matrix(terms, variables, len(frame))
            matrix = matrix + scale_rows(indicators, cross_loading.get_weights(frame.variables))
        return matrix

    def build_trait_covariates(
        self, terms: Sequence[Term], trait: int, variables: VariableMap, row_count: int
    ) -> sparse.csr_array:
        """Return the person covariates of `terms`, with zeros in the columns of other traits.

        A column is a trait's weight times a covariate. It is evaluated at the cell with the largest
        weight, whatever the rows' own cells, and divided by that weight.
        """
        assert self.person_group is not None
        cells = self.build_cell_frame()
        if self.cross_loadings:
            traits = get_factor(cells.variables, "trait")
            probe: VariableMap = {"trait": replace(traits, codes=np.full(row_count, trait))}
            weight = 1.0
        else:
            weights = self.build_weight_matrix(cells)[:, [trait]].toarray().ravel()
            cell = np.abs(weights).argmax()
            keys = get_variable_keys(self.person_group.terms)
            probe = {key: cells.variables[key].take(np.full(row_count, cell)) for key in keys}
            weight = weights[cell] or 1.0
        column_scales = sparse.diags_array((get_column_traits(terms) == trait) / weight)
        return (build_model_matrix(terms, variables | probe, row_count) @ column_scales).tocsr()

    def find_scaled_terms(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the columns of ``b`` that act on a unit-variance trait, and each one's trait."""
        traits = get_column_traits(self.get_terms("b"))
        columns = np.flatnonzero(np.isin(traits, self.unit_traits))
        return columns, traits[columns]

    @cached_property
    def dif_structure(self) -> DifStructure | None:
        """The relation of the DIF effects to the traits, if the model has DIF."""
        terms = self.get_terms("dif")
        if not terms or self.person_group is None:
            return None
        cells = self.build_cell_frame()
        loadings = build_model_matrix(self.person_group.terms, cells.variables, len(cells))
        cell_loadings = loadings.toarray() * cells.trials[:, None]
        return DifStructure.from_term(
            terms[0], cell_loadings, self.cross_loadings, cells.variables, self.frame.variables
        )

    def find_subpopulation_columns(self) -> np.ndarray:
        """Return the columns of ``b`` for the means in a DIF model, as subpopulations by traits."""
        key = self.get_terms("dif")[0].factors[-1]
        terms = self.get_terms("b")
        is_mean = [term.role == "trait_mean" and key in term.factors for term in terms]
        columns = np.flatnonzero(np.repeat(is_mean, [len(term.columns) for term in terms]))
        traits = get_column_traits(terms)[columns]
        return columns[np.argsort(traits, kind="stable")].reshape(len(set(traits)), -1).T

    def find_prior_only_effects(self) -> list[tuple[str, tuple[Label, ...]]]:
        """Return the parameter name and labels of each effect that no row informs."""
        frame = self.frame.take(self.family.find_informative_rows(self.frame))
        frames = [frame, *(_select_loaded_rows(frame, loading) for loading in self.cross_loadings)]
        effects: list[tuple[str, tuple[Label, ...]]] = []
        for term in self.population:
            if term.parameter == "dif" and self.dif_structure:
                is_empty = ~self.dif_structure.is_informed.ravel()
            else:
                is_empty = _find_empty_columns([term.uncentred or term], frames)
            for index in np.flatnonzero(is_empty):
                effects.append((term.parameter, (term.columns[index],)))
        for group in self.groups:
            levels = self.get_levels(group)
            is_empty = _find_empty_columns(group.expand_terms(frame.variables), frames)
            for column, mask in zip(group.columns, is_empty.reshape(-1, len(levels)), strict=True):
                for index in np.flatnonzero(mask):
                    effects.append((f"r_{group.name}", (levels[index], column)))
                if mask.all():
                    effects.append((f"sd_{group.name}", (column,)))
        return effects


def _select_loaded_rows(frame: ModelFrame, cross_loading: CrossLoading) -> ModelFrame:
    rows = frame.take(cross_loading.get_weights(frame.variables) != 0)
    return replace(rows, variables=cross_loading.substitute_trait(rows.variables))


def _find_empty_columns(terms: Sequence[Term], frames: Sequence[ModelFrame]) -> np.ndarray:
    magnitudes = [abs(build_merged_matrix(terms, frame)[0]).sum(axis=0) for frame in frames]
    return ~np.any(magnitudes, axis=0)
