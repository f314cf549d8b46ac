"""Latent traits from person effects, and the tables of the fitted persons' traits."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from stanirt.analysis.scoring.trait_summary import summarise_traits
from stanirt.analysis.summary.summaries import (
    get_tail_probabilities,
    summarise_draws,
    summarise_units,
)
from stanirt.core.errors import StanirtError
from stanirt.core.labels import to_label_array
from stanirt.core.rng import create_rng
from stanirt.core.validation import validate_integer
from stanirt.data.response_data import ResponseData
from stanirt.formula.model_frame import ModelFrame
from stanirt.formula.terms import (
    GroupSpec,
    Role,
    build_model_matrix,
    get_column_traits,
    get_variable_keys,
)
from stanirt.formula.variables import Factor, VariableMap, get_factor
from stanirt.posterior.marginal_posterior import MarginalPosterior
from stanirt.posterior.posterior import Posterior
from stanirt.runtime.chunks import concatenate_chunks
from stanirt.spec.cross_loading import CELL_KEYS
from stanirt.spec.item_frames import build_all_nodes_frame
from stanirt.spec.linear_predictor import LinearPredictor
from stanirt.spec.model_spec import ModelSpec
from stanirt.spec.traits import get_trait_names

# The components of a trait, and the parameters that hold their coefficients.
PARAMETER_BY_ROLE: dict[Role, str] = {"trait_mean": "b", "sd_ratio": "sd_ratio"}
# The parameters' share of a trait's posterior variance falls as 1 / persons, and so does the number
# of draws that a summary by quadrature needs. This is the product of the two counts.
PERSON_DRAW_BUDGET = 100_000
SUMMARY_DRAW_RANGE = (25, 1_000)


def require_person_group(spec: ModelSpec) -> GroupSpec:
    """Return the group whose effects are the latent traits, or raise if there is none."""
    group = spec.person_group
    if group is None or spec.pooling:
        raise StanirtError(
            "Latent traits require an IRTree or Ordinal model with a person term such as "
            "(1 | person). For other models, use ability() or coefficients()."
        )
    return group


class TraitTransform:
    """The map from person effects to traits, ``trait_mean + group effects + sd_ratio * deviation``.

    The mean and the SD ratio depend on the covariates and the subpopulation of each person in
    `response_data`, and the group effects on the trait groups, such as the school. `seed` draws the
    effects of levels that were not fitted.
    """

    def __init__(self, posterior: Posterior, response_data: ResponseData, seed: int) -> None:
        self.posterior = posterior
        self.seed = seed
        self.group = require_person_group(posterior.spec)
        self.response_data = response_data
        self.trait_names = get_trait_names(self.group)
        self.person_labels = to_label_array(response_data.responses.person.levels)
        # One entry per trait, which is empty if no covariate affects it.
        self._matrices: list[dict[Role, sparse.csr_array]] = [{} for _ in self.trait_names]
        self._coefficients: list[dict[Role, np.ndarray]] = [{} for _ in self.trait_names]
        self._build_components(posterior)
        # By trait group: each person's level, the covariates as persons by terms, and the weights.
        self.memberships: dict[GroupSpec, Factor] = {}
        self._group_covariates: dict[GroupSpec, np.ndarray] = {}
        self._group_weights: dict[GroupSpec, np.ndarray] = {}
        for group in posterior.spec.trait_groups:
            self._build_group_component(group)

    def find_levels(self, group: GroupSpec) -> Factor:
        """Return each person's level of `group`, coded with the fitted levels."""
        variables = self._evaluate_person_variables([group.variable_key])
        return get_factor(variables, group.variable_key)

    def _evaluate_person_variables(self, keys: list[str]) -> VariableMap:
        """Evaluate fitted variables at one cell, with a row for each person."""
        spec = self.posterior.spec
        record_indices = self.response_data.find_first_records()
        cell_indices = np.zeros(len(record_indices), dtype=int)
        evaluator = self.response_data.create_evaluator(
            record_indices, cell_indices, spec.constants
        )
        return evaluator.evaluate_fitted_variables({key: spec.frame.variables[key] for key in keys})

    def _build_group_component(self, group: GroupSpec) -> None:
        assert group.trait_loadings is not None
        terms = group.trait_loadings.covariate_terms
        variables = self._evaluate_person_variables(get_variable_keys(terms))
        covariates = build_model_matrix(terms, variables, len(self.person_labels))
        self.memberships[group] = self.find_levels(group)
        self._group_covariates[group] = covariates.toarray()
        self._group_weights[group] = self.posterior.compute_trait_weights(group)

    def _build_components(self, posterior: Posterior) -> None:
        """Fill in the design matrix (persons by columns) and coefficients of each component."""
        spec = posterior.spec
        trait_terms = [term for term in spec.population if term.role in PARAMETER_BY_ROLE]
        if not trait_terms:
            return
        person_count = len(self.person_labels)
        variables = self._evaluate_person_variables(get_variable_keys(trait_terms))
        for trait in range(len(self.trait_names)):
            for role, parameter in PARAMETER_BY_ROLE.items():
                terms = spec.get_terms(parameter)
                column_traits = get_column_traits(terms)
                affects_trait = column_traits == trait
                if not affects_trait.any():
                    continue
                covariate_terms = [term for term in terms if term.traits]
                matrix = spec.build_trait_covariates(
                    covariate_terms, trait, variables, person_count
                )
                column_mask = affects_trait[column_traits >= 0]
                coefficients = posterior.get_coefficients(parameter)
                self._matrices[trait][role] = matrix[:, column_mask]
                self._coefficients[trait][role] = coefficients[affects_trait]

    def transform_effects(
        self,
        effects: np.ndarray,
        person_indices: np.ndarray,
        latent_effects: Mapping[GroupSpec, np.ndarray] | None = None,
    ) -> np.ndarray:
        """Convert `effects` to traits in place, and return them.

        The axes are traits, persons, any others (such as integration points), and draws.
        `latent_effects` replaces the effects of trait groups, and has terms in place of traits.
        """
        self._apply_covariates(effects, person_indices)
        inner_axes = tuple(range(2, effects.ndim - 1))
        for group, membership in self.memberships.items():
            group_effects = (latent_effects or {}).get(group)
            if group_effects is None:
                levels = membership.take(person_indices)
                group_effects = self.posterior.select_effects(group, levels, self.seed)
                group_effects = np.expand_dims(group_effects, inner_axes)
            covariates = self._group_covariates[group][person_indices]
            weights = self._group_weights[group]
            scaled_effects = np.einsum("pc,cp...->cp...", covariates, group_effects)
            effects += np.einsum("tcs,c...s->t...s", weights, scaled_effects)
        return effects

    def _apply_covariates(self, effects: np.ndarray, person_indices: np.ndarray) -> np.ndarray:
        """Apply the trait means and SD ratios to `effects` in place, and return them."""
        inner_axes = tuple(range(1, effects.ndim - 2))
        for trait, matrices in enumerate(self._matrices):
            selected_rows = {role: matrix[person_indices] for role, matrix in matrices.items()}
            predictor = LinearPredictor.from_matrices(selected_rows, self._coefficients[trait])
            predictor = predictor.map_components(lambda values: np.expand_dims(values, inner_axes))
            effects[trait] = predictor.compute_trait(effects[trait])
        return effects

    def _compute_effect_covariance(self, group: GroupSpec) -> np.ndarray:
        cholesky_factor = self.posterior.compute_cholesky_factor(group)
        return np.einsum("iks,jks->ijs", cholesky_factor, cholesky_factor)

    def build_index(self) -> pd.MultiIndex:
        """Return an index with a row for each person and trait."""
        levels = [self.person_labels, self.trait_names]
        return pd.MultiIndex.from_product(levels, names=["person", "trait"])

    def build_table(self, summary: pd.DataFrame, frame: ModelFrame) -> pd.DataFrame:
        """Label `summary`, and add the number of responses that inform each person's trait."""
        spec = self.posterior.spec
        is_informative = spec.family.find_informative_rows(frame)
        response_counts = _count_responses(spec, self.response_data, frame, is_informative)
        return summary.set_axis(self.build_index()).assign(answers=response_counts)


def _count_responses(
    spec: ModelSpec, response_data: ResponseData, frame: ModelFrame, is_counted: np.ndarray
) -> np.ndarray:
    """Return for each person and trait the number of responses with a counted row on it."""
    trait_count = np.int64(len(require_person_group(spec).columns))
    persons = response_data.responses.person
    loading = spec.build_weight_matrix(frame).tocoo()
    # A response counts once for a trait, even if several of its rows load on that trait.
    pair_codes = frame.observation[loading.row] * trait_count + loading.col
    pair_codes = np.unique(pair_codes[(loading.data != 0) & is_counted[loading.row]])
    response_indices, trait_indices = np.divmod(pair_codes, trait_count)
    table_rows = persons.codes[response_indices] * trait_count + trait_indices
    return np.bincount(table_rows, minlength=len(persons.levels) * trait_count)


def find_measured_traits(spec: ModelSpec) -> np.ndarray:
    """Return for each fitted person and trait whether an answered item measures the trait.

    The item's node need not have been reached, since that is an outcome of the measurement.
    """
    group = require_person_group(spec)
    keys = [*CELL_KEYS, *get_variable_keys(group.terms)]
    variables = {key: spec.frame.variables[key] for key in keys}
    frame = build_all_nodes_frame(spec.response_data, variables, spec.constants)
    return _count_responses(spec, spec.response_data, frame, frame.trials > 0) > 0


class FittedTraits(TraitTransform):
    """The posterior draws of the fitted persons' traits."""

    def __init__(self, posterior: Posterior, seed: int) -> None:
        super().__init__(posterior, posterior.spec.response_data, seed)
        self.person_indices = np.arange(len(self.person_labels))
        if self.group.identifies_persons:
            # An interaction has its own order, and no level for a person without responses.
            self.levels = self.find_levels(self.group)
        else:
            self.levels = Factor(posterior.spec.get_levels(self.group), self.person_indices)

    def compute_traits(self, person_indices: np.ndarray) -> np.ndarray:
        """Return the traits as persons by traits by draws."""
        levels = self.levels.take(person_indices)
        effects = self.posterior.select_effects(self.group, levels, self.seed)
        return self.transform_effects(effects, person_indices).swapaxes(0, 1)


def summarise_persons(posterior: Posterior, interval: float) -> pd.DataFrame:
    """Summarise each trait of each fitted person."""
    if isinstance(posterior, MarginalPosterior):
        return _summarise_marginal_persons(posterior, interval)
    traits = FittedTraits(posterior, posterior.seed)
    summary = summarise_units(
        traits.compute_traits,
        units=traits.person_indices,
        values_per_unit=len(traits.trait_names) * posterior.draw_count,
        interval=interval,
    )
    return traits.build_table(summary, posterior.spec.frame)


def _summarise_marginal_persons(posterior: MarginalPosterior, interval: float) -> pd.DataFrame:
    """Summarise the persons by quadrature, which has no sampling error given the draws."""
    probabilities = get_tail_probabilities(interval)
    spec = posterior.spec
    level_count = len(spec.get_levels(require_person_group(spec)))
    draw_count = np.clip(PERSON_DRAW_BUDGET // level_count, *SUMMARY_DRAW_RANGE)
    quadrature = posterior.build_thinned_quadrature(int(draw_count))
    traits = FittedTraits(quadrature.posterior, posterior.seed)
    level_persons = np.argsort(traits.levels.codes, kind="stable")

    def summarise_chunk(levels: np.ndarray) -> dict[str, np.ndarray]:
        compute_traits = partial(traits.transform_effects, person_indices=level_persons[levels])
        return summarise_traits(quadrature, levels, compute_traits, probabilities)

    statistics = concatenate_chunks(quadrature.map_chunks(summarise_chunk))
    if len(unfitted_persons := level_persons[level_count:]):
        draws = traits.compute_traits(unfitted_persons)
        statistics = concatenate_chunks([statistics, summarise_draws(draws, interval)])
    order = np.argsort(level_persons)
    summary = pd.DataFrame({name: values[order].ravel() for name, values in statistics.items()})
    return traits.build_table(summary, spec.frame)


def draw_plausible_values(posterior: Posterior, value_count: int, seed: int) -> pd.DataFrame:
    """Return `value_count` columns, each a joint posterior draw of all fitted persons' traits."""
    value_count = validate_integer("n", value_count, 1, posterior.draw_count)
    permutation = create_rng(seed, "plausible").permutation(posterior.draw_count)
    traits = FittedTraits(posterior.select_draws(permutation[:value_count]), seed)
    values = traits.compute_traits(traits.person_indices).reshape(-1, value_count).astype(float)
    columns = [f"pv{number}" for number in range(1, value_count + 1)]
    return pd.DataFrame(values, traits.build_index(), columns)
