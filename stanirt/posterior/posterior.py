"""Posterior draws of the parameters of a `ModelSpec`, as NumPy arrays."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stanirt.core.labels import Label
from stanirt.core.rng import create_rng
from stanirt.formula.terms import GroupSpec, build_model_matrix
from stanirt.formula.variables import Factor
from stanirt.kernels.program import Draws
from stanirt.posterior.ability_sampler import draw_abilities
from stanirt.posterior.dif_linking import link_subpopulations
from stanirt.posterior.reporting import compute_reference_ratios, to_reported
from stanirt.spec.linear_predictor import from_coefficients, to_coefficients
from stanirt.spec.model_spec import ModelSpec

# Stan rounds its output, so a correlation matrix that is nearly singular can become indefinite.
CORRELATION_JITTER = 1e-9


@dataclass(frozen=True, eq=False)
class Posterior:
    """The draws of each parameter, by name.

    The last axis of each array holds the draws, one chain after another. A group's effects are
    terms by levels by draws. Marginalised effects are not stored, but drawn on demand from `seed`.
    `values` belongs to the centred terms, and `reported_values` is on the user's scale.
    """

    spec: ModelSpec
    values: dict[str, np.ndarray]
    chains: int
    seed: int

    @classmethod
    def from_draws(cls, spec: ModelSpec, draws: Draws, chain_count: int, seed: int) -> Posterior:
        """Transform the free parameters of a Stan program that has every group's effects."""
        return cls(spec, compute_values(spec, draws), chain_count, seed)

    @cached_property
    def reported_values(self) -> dict[str, np.ndarray]:
        """The draws for the covariates as the user gave them."""
        return to_reported(self.spec, self.values)

    @property
    def draw_count(self) -> int:
        """The total number of draws in all chains."""
        return self.values["b"].shape[-1]

    def thin_draws(self, max_draw_count: int) -> Posterior:
        """Return at most `max_draw_count` draws, equally spaced over all chains."""
        if max_draw_count >= self.draw_count:
            return self
        return self.select_draws(np.arange(max_draw_count) * self.draw_count // max_draw_count)

    def select_draws(self, draw_indices: np.ndarray) -> Posterior:
        """Return the draws at `draw_indices`, as one chain."""
        values = {name: draws.take(draw_indices, axis=-1) for name, draws in self.values.items()}
        return replace(self, values=values, chains=1)

    def get_coefficients(self, parameter: str) -> np.ndarray:
        """Return the coefficients of the parameter's columns in the model matrix."""
        return to_coefficients(parameter, self.values[parameter])

    def get_correlation(self, group: GroupSpec) -> np.ndarray:
        """Return the correlation matrix of the group's effects, as terms by terms by draws."""
        if (correlation := self.values.get(f"cor_{group.name}")) is not None:
            return correlation
        return np.eye(len(group.columns))[:, :, None] * np.ones(self.draw_count)

    def compute_cholesky_factor(self, group: GroupSpec) -> np.ndarray:
        """Return the lower Cholesky factor of the covariance, as terms by terms by draws."""
        correlation = self.get_correlation(group).transpose(2, 0, 1)
        jitter = CORRELATION_JITTER * np.eye(len(group.columns))
        correlation_factor = np.linalg.cholesky(correlation + jitter).transpose(1, 2, 0)
        return correlation_factor * self.values[f"sd_{group.name}"][:, None]

    def get_effects(self, group: GroupSpec, level_indices: np.ndarray) -> np.ndarray:
        """Return the effects of fitted levels, as terms by levels by draws."""
        if (stored_effects := self.values.get(f"r_{group.name}")) is not None:
            return stored_effects[:, level_indices]
        if not len(level_indices):
            return np.zeros((len(group.columns), 0, self.draw_count))
        intercept = self.values["b"][0]
        sd = self.values[f"sd_{group.name}"][0]
        abilities = draw_abilities(self.spec.frame, level_indices, intercept, sd, self.seed)
        return (abilities - intercept)[None]

    def get_reported_effects(self, group: GroupSpec, level_indices: np.ndarray) -> np.ndarray:
        """Return `get_effects` on the user's scale."""
        if (stored_effects := self.reported_values.get(f"r_{group.name}")) is not None:
            return stored_effects[:, level_indices]
        return self.get_effects(group, level_indices)

    def draw_new_effects(self, group: GroupSpec, labels: list[Label], seed: int) -> np.ndarray:
        """Draw the effects of new levels from the population. Each label seeds its own level."""
        shape = (len(group.columns), self.draw_count)
        noise = [create_rng(seed, group.name, label).standard_normal(shape) for label in labels]
        cholesky_factor = self.compute_cholesky_factor(group)
        return np.einsum("ijs,njs->ins", cholesky_factor, np.reshape(noise, (-1, *shape)))

    def select_effects(self, group: GroupSpec, factor: Factor, seed: int | None) -> np.ndarray:
        """Return the effects of each element of `factor`, as terms by elements by draws.

        `factor` starts with the fitted levels. The effects of any others are drawn with `seed`, or
        are 0 if that is None.
        """
        is_new = factor.codes >= len(self.spec.get_levels(group))
        fitted_effects = self.get_effects(group, factor.codes[~is_new])
        if not is_new.any():
            return fitted_effects
        effects = np.zeros((len(group.columns), len(is_new), self.draw_count))
        effects[:, ~is_new] = fitted_effects
        if seed is not None:
            new_labels = [factor.levels[code] for code in factor.codes[is_new]]
            effects[:, is_new] = self.draw_new_effects(group, new_labels, seed)
        return effects

    @cached_property
    def trait_units(self) -> np.ndarray:
        """The logits per unit of each trait, as traits by draws.

        For a unit-variance trait, this is the geometric mean of its discriminations, which is its
        SD in the sampler. For any other trait, it is 1.
        """
        group = self.spec.person_group
        assert group is not None
        units = np.ones((len(group.columns), self.draw_count))
        if self.spec.unit_traits:
            log_discriminations = self.get_coefficients("discrimination")
            traits = find_discrimination_traits(self.spec)
            for trait in self.spec.unit_traits:
                units[trait] = np.exp(log_discriminations[traits == trait].mean(axis=0))
        return units

    def compute_column_units(self, group: GroupSpec) -> np.ndarray:
        """Return the logits per unit of a trait group's effects, as terms by draws."""
        traits = find_unit_traits(self.spec, group)
        return np.where(traits[:, None] >= 0, self.trait_units[traits], 1)

    def compute_trait_weights(self, group: GroupSpec) -> np.ndarray:
        """Return the weights of a trait group's effects in the traits: traits by terms by draws."""
        assert group.trait_loadings is not None
        unit_ratios = self.compute_column_units(group) / self.trait_units[:, None]
        return group.trait_loadings.weights[:, :, None] * unit_ratios


def find_discrimination_traits(spec: ModelSpec) -> np.ndarray:
    """Return the index of the trait that each discrimination multiplies."""
    group = spec.person_group
    assert group is not None
    cells = spec.build_cell_frame()
    terms = spec.get_terms("discrimination")
    variable_maps = [cells.variables]
    for cross_loading in spec.cross_loadings:
        if cross_loading.slope_role == "discrimination":
            variable_maps.append(cross_loading.substitute_trait(cells.variables))
    shared_cell_counts = [
        build_model_matrix(terms, variables, len(cells)).T
        @ build_model_matrix(group.terms, variables, len(cells)).toarray()
        for variables in variable_maps
    ]
    return np.sum(shared_cell_counts, axis=0).argmax(axis=1)


def find_unit_traits(spec: ModelSpec, group: GroupSpec) -> np.ndarray:
    """Return for each column the unit-variance trait whose units it has, or -1 for logits."""
    assert group.trait_loadings is not None
    has_weight = group.trait_loadings.weights != 0
    traits = has_weight.argmax(axis=0)
    traits[(has_weight.sum(axis=0) != 1) | ~np.isin(traits, spec.unit_traits)] = -1
    if group.basis is not None:
        # Columns that the basis combines must have the same units.
        rows, columns = np.nonzero(group.basis)
        if (traits[rows] != traits[columns]).any():
            traits[:] = -1
    return traits


def compute_values(spec: ModelSpec, draws: Draws) -> dict[str, np.ndarray]:
    """Transform the free parameters of a Stan program to `Posterior.values`."""
    values = _build_population_values(spec, draws)
    for group in spec.groups:
        values[f"sd_{group.name}"] = draws.sd[group.name]
        if group.has_correlations:
            values[f"cor_{group.name}"] = draws.cor[group.name]
    if draws.sigma is not None:
        values["sigma"] = draws.sigma if spec.sigma_by else draws.sigma[0]
    for group in spec.groups:
        if group.name in draws.effects:
            values[f"r_{group.name}"] = draws.effects[group.name]
    if spec.unit_traits:
        _standardise_traits(spec, values)
    if spec.dif_structure:
        link_subpopulations(spec, spec.dif_structure, values)
    return values


def _build_population_values(spec: ModelSpec, draws: Draws) -> dict[str, np.ndarray]:
    """Return the population parameters, with each term's free values expanded by its basis."""
    values = {}
    offset = 0
    for parameter in dict.fromkeys(term.parameter for term in spec.population):
        blocks = []
        for term in spec.get_terms(parameter):
            prior_count = term.free_count - term.pooled_count
            free_values = draws.population[offset : offset + prior_count]
            offset += prior_count
            if term.pooled_count:
                free_values = np.concatenate([free_values, draws.effects[parameter][0]])
                values[f"sd_{parameter}"] = draws.sd[parameter][0]
            blocks.append(free_values if term.basis is None else term.basis @ free_values)
        values[parameter] = from_coefficients(parameter, np.concatenate(blocks))
    return values


def _standardise_traits(spec: ModelSpec, values: dict[str, np.ndarray]) -> None:
    """Rescale `spec.unit_traits` to unit variance, in place.

    Their discriminations absorb the SD, so the linear predictor is unchanged. A trait group's
    column is rescaled with its trait, unless it acts on several.
    """
    group = spec.person_group
    assert group is not None
    sd = values[f"sd_{group.name}"]
    if (reference_ratios := compute_reference_ratios(spec, values)) is not None:
        sd = sd * reference_ratios
    coefficient_indices, trait_indices = spec.find_scaled_terms()
    values["discrimination"] *= sd[find_discrimination_traits(spec)]
    values["b"][coefficient_indices] /= sd[trait_indices]
    for term in spec.get_terms("content_loading"):
        is_unit_trait = np.isin(term.traits, spec.unit_traits)
        values[term.parameter][is_unit_trait] *= sd[list(term.traits)][is_unit_trait]
    for trait_group in spec.trait_groups:
        for column, trait in enumerate(find_unit_traits(spec, trait_group)):
            if trait >= 0:
                _rescale_column(values, trait_group, column, sd[trait])
    for trait in spec.unit_traits:
        _rescale_column(values, group, trait, sd[trait])


def _rescale_column(
    values: dict[str, np.ndarray], group: GroupSpec, column: int, unit: np.ndarray
) -> None:
    """Divide the effects of a group's column by `unit`, and then their SD, which may be `unit`."""
    if (effects := values.get(f"r_{group.name}")) is not None:
        effects[column] /= unit
    values[f"sd_{group.name}"][column] /= unit
