"""The linear predictor and the log likelihood of a model frame, at every posterior draw."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from stanirt.formula.model_frame import ModelFrame
from stanirt.formula.terms import ROLES, GroupSpec, Role, Term, build_model_matrix
from stanirt.formula.variables import VariableMap, get_factor
from stanirt.posterior.posterior import Posterior, find_discrimination_traits
from stanirt.spec.linear_predictor import LinearPredictor


@dataclass(frozen=True, eq=False)
class _GroupComponent:
    """A group's contribution to the predictor, or the part that discriminations multiply."""

    group: GroupSpec
    matrix: sparse.csr_array  # rows by (term, level)
    stored_effects: np.ndarray | None  # (term, level) by draws, if every level's are stored
    units: np.ndarray | None  # for the multiplied part, logits per unit as terms by draws


@dataclass(frozen=True, eq=False)
class _CrossComponent:
    """The matrices of a cross-loading, in which each row has that summand's trait."""

    traits: np.ndarray
    weights: np.ndarray
    matrices: dict[Role, sparse.csr_array]
    groups: list[_GroupComponent]


class PosteriorPredictor:
    """The linear predictor at every draw, computed for one slice of rows at a time.

    The effects of `excluded_groups` are omitted. The effects of new levels are drawn from their
    population, and depend only on `seed` and the level's label. If `seed` is None, they are 0.
    """

    def __init__(
        self,
        posterior: Posterior,
        frame: ModelFrame,
        *,
        excluded_groups: tuple[GroupSpec, ...] = (),
        seed: int | None = 0,
    ) -> None:
        self.posterior = posterior
        self.spec = posterior.spec
        self.frame = frame
        self.seed = seed
        self.dtype = self.spec.family.dtype

        terms = self.spec.population
        parameters = dict.fromkeys(term.parameter for term in terms)
        coefficients = np.concatenate([posterior.get_coefficients(name) for name in parameters])
        column_counts = [len(term.columns) for term in terms]
        column_roles = np.repeat([term.role for term in terms], column_counts)
        self._coefficients: dict[Role, np.ndarray] = {
            term.role: coefficients[column_roles == term.role].astype(self.dtype) for term in terms
        }
        self._matrices = self._build_role_matrices(ROLES, frame.variables)
        self._excluded_groups = excluded_groups
        self._cross_components = [
            self._build_cross_component(
                loading.substitute_trait(frame.variables),
                loading.get_weights(frame.variables),
                loading.roles,
            )
            for loading in self.spec.cross_loadings
        ]
        self._group_components = [
            component
            for group in self.spec.groups
            if group not in excluded_groups
            for component in self._build_group_components(group)
        ]

    def compute_components(self, row_slice: slice) -> tuple[LinearPredictor, np.ndarray | None]:
        """Return the predictor of the rows, and the persons' deviations if they are included.

        Its base includes the cross-loadings.
        """
        matrices = {role: matrix[row_slice] for role, matrix in self._matrices.items()}
        predictor = LinearPredictor.from_matrices(matrices, self._coefficients)
        if self.spec.offset:
            offset = self.frame.get_offset(self.spec.offset)[row_slice, None]
            predictor = predictor.add_base(offset.astype(self.dtype))
        deviation = None
        for component in self._group_components:
            row_effects = self._compute_row_effects(component, row_slice)
            if component.units is not None:
                row_effects *= self._compute_relative_discrimination(row_slice)
            if component.group is self.spec.person_group:
                deviation = row_effects
            else:
                predictor = predictor.add_base(row_effects)
        for cross in self._cross_components:
            predictor = predictor.add_base(self._compute_cross_contribution(cross, row_slice))
        return predictor, deviation

    def list_cross_multipliers(
        self, group: GroupSpec, row_slice: slice
    ) -> list[tuple[sparse.csr_array, np.ndarray]]:
        """Return how the effects of `group` enter each cross-loading.

        That is a matrix of rows by terms, and its multiplier as rows by draws.
        """
        if not self._is_in_trait(group):
            return []
        rows = self.frame.take(row_slice)
        multipliers = []
        for cross_loading, cross in zip(
            self.spec.cross_loadings, self._cross_components, strict=True
        ):
            variables = cross_loading.substitute_trait(rows.variables)
            matrix = build_model_matrix(group.terms, variables, len(rows)).astype(self.dtype)
            predictor = self._evaluate_cross_predictor(cross, row_slice)
            if group is self.spec.person_group:
                multiplier = predictor.compute_multiplier()
                assert multiplier is not None
                multipliers.append((matrix, multiplier))
            else:
                slopes = self._compute_logit_slopes(cross, predictor, row_slice)
                multipliers.append((_select_trait_columns(matrix, group), slopes))
        return multipliers

    def compute_own_traits(self) -> LinearPredictor:
        """Return the trait that the variable ``trait`` names in each row, as a predictor.

        It applies to a model with cross-loadings, and has no base or slope of any cell.
        """
        cross = self._build_cross_component(
            self.frame.variables, np.ones(len(self.frame)), ("trait_mean", "sd_ratio")
        )
        predictor = self._evaluate_cross_predictor(cross, slice(None))
        means = self._compute_cross_contribution(cross, slice(None))
        means = np.broadcast_to(means, (len(self.frame), self.posterior.draw_count))
        return LinearPredictor(base=means, sd_ratio=predictor.sd_ratio)

    def compute_effect_gradients(
        self, group: GroupSpec, predictor: LinearPredictor, row_slice: slice
    ) -> np.ndarray:
        """Return the derivative of `eta` in each effect of a row's level: terms by rows by draws.

        `predictor` is that of the rows, from `compute_components`.
        """
        rows = self.frame.take(row_slice)
        loadings = build_model_matrix(group.terms, rows.variables, len(rows)).toarray()
        gradients = np.empty((len(group.columns), len(rows), self.posterior.draw_count), self.dtype)
        gradients[:] = loadings.T[:, :, None]
        if group is self.spec.person_group:
            if (multiplier := predictor.compute_multiplier()) is not None:
                gradients *= multiplier
        elif self._is_multiplied(group):
            gradients *= self.posterior.compute_column_units(group)[:, None]
            gradients[group.is_trait_column] *= self._compute_relative_discrimination(row_slice)
        for matrix, multiplier in self.list_cross_multipliers(group, row_slice):
            cross_gradients = matrix.toarray().T[:, :, None] * multiplier
            if group is not self.spec.person_group:
                cross_gradients *= self.posterior.compute_column_units(group)[:, None]
            gradients += cross_gradients
        return gradients

    def compute_eta(self, row_slice: slice) -> np.ndarray:
        """Return the linear predictor as rows by draws."""
        predictor, deviation = self.compute_components(row_slice)
        return predictor.compute_eta(deviation)

    def get_sigma(self, row_slice: slice) -> np.ndarray | None:
        """Return the residual SD in a shape that broadcasts against `eta`, if the model has one."""
        sigma = self.posterior.values.get("sigma")
        if sigma is None:
            return None
        if not self.spec.sigma_by:
            return sigma[None]
        level_codes = self.frame.variables[self.spec.sigma_by].key
        return sigma[level_codes[row_slice]]

    def compute_log_likelihood(self, row_slice: slice, by_row: bool = False) -> np.ndarray:
        """Return the log likelihood as observations by draws, or with `by_row` as rows by draws."""
        family = self.spec.family
        compute_density = family.compute_row_log_density if by_row else family.compute_log_density
        frame = self.frame.take_outcomes(row_slice)
        return compute_density(frame, self.compute_eta(row_slice), self.get_sigma(row_slice))

    def _build_matrix(self, terms: Sequence[Term]) -> sparse.csr_array:
        return build_model_matrix(terms, self.frame.variables, len(self.frame)).astype(self.dtype)

    def _build_role_matrices(
        self, roles: Sequence[Role], variables: VariableMap
    ) -> dict[Role, sparse.csr_array]:
        """Return the design matrix of each of `roles` that has terms."""
        terms_by_role = {
            role: [t for t in self.spec.population if t.role == role] for role in roles
        }
        return {
            role: build_model_matrix(terms, variables, len(self.frame)).astype(self.dtype)
            for role, terms in terms_by_role.items()
            if terms
        }

    def _is_in_trait(self, group: GroupSpec) -> bool:
        return group is self.spec.person_group or group.trait_loadings is not None

    def _build_cross_component(
        self, variables: VariableMap, weights: np.ndarray, roles: Sequence[Role]
    ) -> _CrossComponent:
        groups = []
        for group in filter(self._is_in_trait, self.spec.groups):
            if group in self._excluded_groups:
                continue
            terms = group.expand_terms(variables)
            matrix = build_model_matrix(terms, variables, len(self.frame)).astype(self.dtype)
            if group is self.spec.person_group:
                groups.append(_GroupComponent(group, matrix, self._get_stored_effects(group), None))
            else:
                units = self.posterior.compute_column_units(group)
                groups.append(
                    _GroupComponent(group, _select_trait_columns(matrix, group), None, units)
                )
        return _CrossComponent(
            traits=variables["trait"].key,
            weights=weights.astype(self.dtype)[:, None],
            matrices=self._build_role_matrices(roles, variables),
            groups=groups,
        )

    def _evaluate_cross_predictor(
        self, cross: _CrossComponent, row_slice: slice
    ) -> LinearPredictor:
        matrices = {role: matrix[row_slice] for role, matrix in cross.matrices.items()}
        predictor = LinearPredictor.from_matrices(matrices, self._coefficients)
        return predictor.apply_weights(cross.weights[row_slice])

    def _compute_logit_slopes(
        self, cross: _CrossComponent, predictor: LinearPredictor, row_slice: slice
    ) -> np.ndarray:
        """Return the multiplier of a cross-loading's trait if that is in logits."""
        units = self.posterior.trait_units.astype(self.dtype)
        return predictor.discrimination / units[cross.traits[row_slice]]

    def _compute_cross_contribution(self, cross: _CrossComponent, row_slice: slice) -> np.ndarray:
        predictor = self._evaluate_cross_predictor(cross, row_slice)
        deviation = np.zeros((1, 1), self.dtype)
        for component in cross.groups:
            row_effects = self._compute_row_effects(component, row_slice)
            if component.units is None:
                deviation = row_effects
            else:
                slopes = self._compute_logit_slopes(cross, predictor, row_slice)
                predictor = predictor.add_base(slopes * row_effects)
        return predictor.compute_eta(deviation)

    def _is_multiplied(self, group: GroupSpec) -> bool:
        return bool(group.trait_loadings and self.spec.unit_traits)

    @cached_property
    def _relative_log_discriminations(self) -> np.ndarray:
        units = self.posterior.trait_units[find_discrimination_traits(self.spec)]
        return self._coefficients["discrimination"] - np.log(units).astype(self.dtype)

    def _compute_relative_discrimination(self, row_slice: slice) -> np.ndarray:
        """Return the multiplier of a trait that is in logits, as rows by draws."""
        matrix = self._matrices["discrimination"][row_slice]
        return np.exp(matrix @ self._relative_log_discriminations)

    def _build_group_components(self, group: GroupSpec) -> list[_GroupComponent]:
        matrix = self._build_matrix(group.expand_terms(self.frame.variables))
        if not self._is_multiplied(group):
            return [_GroupComponent(group, matrix, self._get_stored_effects(group), None)]
        trait_matrix = _select_trait_columns(matrix, group)
        units = self.posterior.compute_column_units(group)
        components = [_GroupComponent(group, trait_matrix, None, units)]
        if not group.is_trait_column.all():
            base_matrix = matrix - trait_matrix
            stored_effects = self._get_stored_effects(group)
            components.append(_GroupComponent(group, base_matrix, stored_effects, None))
        return components

    def _get_stored_effects(self, group: GroupSpec) -> np.ndarray | None:
        """Return the effects as (term, level) by draws, or None unless every level's are stored."""
        effects = self.posterior.values.get(f"r_{group.name}")
        level_count = len(get_factor(self.frame.variables, group.variable_key).levels)
        if effects is None or effects.shape[1] != level_count:
            return None
        return effects.reshape(-1, effects.shape[2]).astype(self.dtype, copy=False)

    def _compute_row_effects(self, component: _GroupComponent, row_slice: slice) -> np.ndarray:
        """Return the component at the rows, drawing only the levels that they use."""
        matrix = component.matrix[row_slice]
        if component.stored_effects is not None:
            return matrix @ component.stored_effects
        group = component.group
        factor = get_factor(self.frame.variables, group.variable_key)
        level_codes = np.unique(factor.codes[row_slice])
        used_levels = replace(factor, codes=level_codes)
        effects = self.posterior.select_effects(group, used_levels, self.seed)
        if component.units is not None:
            effects = effects * component.units[:, None]

        term_offsets = np.arange(len(group.columns)) * len(factor.levels)
        columns = (term_offsets[:, None] + level_codes).ravel()
        flat_effects = effects.reshape(len(columns), self.posterior.draw_count)
        return matrix[:, columns] @ flat_effects.astype(self.dtype, copy=False)


def _select_trait_columns(matrix: sparse.csr_array, group: GroupSpec) -> sparse.csr_array:
    """Set the columns to 0 whose effects are no part of the traits. Terms vary slowest."""
    is_trait_effect = np.repeat(group.is_trait_column, matrix.shape[1] // len(group.columns))
    return (matrix @ sparse.diags_array(is_trait_effect.astype(matrix.dtype))).tocsr()
