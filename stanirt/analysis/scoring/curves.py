"""Measurement precision: reliability, category response curves and item information."""

from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import ndtri

from stanirt.analysis.prediction.sum_scores import build_category_values
from stanirt.analysis.scoring.persons import (
    find_measured_traits,
    require_person_group,
    summarise_persons,
)
from stanirt.analysis.scoring.trait_covariance import TraitPopulation
from stanirt.analysis.summary.cell_logits import (
    compute_cell_logits,
    drop_person_effects,
)
from stanirt.core.errors import StanirtError
from stanirt.core.labels import LabelLike, find_label_indices, to_label_array
from stanirt.formula.terms import get_variable_keys
from stanirt.posterior.posterior import Posterior
from stanirt.posterior.slopes import compute_cell_slopes
from stanirt.spec.loadings import LoadingPattern, find_loading_pattern
from stanirt.spec.model_spec import ModelSpec

RELIABILITY_DRAW_COUNT = 1_000
CURVE_DRAW_COUNT = 500
# Quasi-Monte Carlo points for the average over the traits that a curve does not vary.
INTEGRATION_POINT_COUNT = 64
# A curve spans this many SDs of the whole trait on each side of 0.
GRID_HALF_WIDTH = 3
FINITE_DIFFERENCE_STEP = 1e-4


def compute_reliability(posterior: Posterior) -> pd.Series:
    """Return each trait's empirical (EAP) reliability.

    It is ``var(means) / (var(means) + mean(variances))``, over the posteriors of the persons who
    responded to an item that measures the trait.
    """
    summary = summarise_persons(posterior.thin_draws(RELIABILITY_DRAW_COUNT), interval=0.5)
    is_measured = pd.Series(find_measured_traits(posterior.spec), summary.index)
    by_trait = summary[["mean", "sd"]].where(is_measured, axis=0).groupby("trait", sort=False)
    between_variance = by_trait["mean"].var(ddof=0)
    within_variance = by_trait["sd"].agg(lambda sd: (sd**2).mean())
    return (between_variance / (between_variance + within_variance)).rename("reliability")


def compute_item_information(posterior: Posterior) -> pd.DataFrame:
    """Return each item's Fisher information on a grid along each trait."""
    curves = Curves(posterior)
    trait_indices = range(len(curves.trait_names))
    return pd.concat([curves.compute_information(trait) for trait in trait_indices])


def require_loading_pattern(spec: ModelSpec) -> LoadingPattern:
    """Return which trait loads on which cell, or raise if that differs between responses."""
    group = require_person_group(spec)
    if pattern := find_loading_pattern(spec):
        return pattern
    cell_variables = spec.build_cell_frame().variables
    key = next(key for key in get_variable_keys(group.terms) if key not in cell_variables)
    raise StanirtError(
        "Item curves and loadings require a person term whose variables depend only on the item "
        f"and the node, but it contains {key}. Fit a model without {key} in the person term."
    )


class Curves:
    """Item response functions for typical covariates.

    A curve varies one trait, and averages over the conditional distribution of the others. The
    parameters are at their posterior means or, with `draw_count`, each integration point has one
    of that many posterior draws. `logits` holds each cell's posterior mean. `slopes` has the
    posterior means, as cells by traits.
    """

    def __init__(self, posterior: Posterior, draw_count: int | None = None) -> None:
        spec = posterior.spec
        self.pattern = require_loading_pattern(spec)
        self.family = spec.item_family
        self.instrument = spec.response_data.instrument
        self.trait_names = self.pattern.trait_names

        posterior = drop_person_effects(posterior).thin_draws(draw_count or CURVE_DRAW_COUNT)
        logits = compute_cell_logits(posterior)
        slopes = compute_cell_slopes(spec, posterior.values)
        covariance = TraitPopulation(posterior).compute_covariance_draws()
        self.logits = logits.mean(axis=1)
        self.slopes = slopes.mean(axis=2)
        self.covariance = covariance.mean(axis=2)

        # The parameters of each integration point, on the last axis.
        if draw_count:
            self.point_count = draw_count
            draw_indices = np.arange(draw_count) % posterior.draw_count
            self._point_logits = logits[:, draw_indices]
            self._point_slopes = slopes[:, :, draw_indices]
            self.point_covariance = covariance[:, :, draw_indices]
        else:
            self.point_count = INTEGRATION_POINT_COUNT if len(self.trait_names) > 1 else 1
            self._point_logits = self.logits[:, None]
            self._point_slopes = self.slopes[:, :, None]
            self.point_covariance = self.covariance[:, :, None]

    def find_trait_index(self, name: LabelLike) -> int:
        return find_label_indices([name], self.trait_names, "trait", "trait=")[0]

    def find_measuring_items(self, trait: int) -> np.ndarray:
        """Return a mask of the items that load on `trait` at any of their nodes."""
        has_loading = self.pattern.weights[:, trait] != 0
        return has_loading.reshape(-1, len(self.instrument.items)).any(axis=0)

    def find_main_trait(self, items: np.ndarray) -> int:
        """Return the trait of the scale to which `items` belong.

        Unless a trait has the scale's name, it is the one that changes their expected sum score
        most between the ends of its grid, with the other traits at 0. It is never a response style
        that an option added.
        """
        scales = self.instrument.item_scale
        scale_name = str(scales.levels[scales.codes[items[0]]])
        if scale_name in self.trait_names:
            return self.trait_names.index(scale_name)
        theta = GRID_HALF_WIDTH * np.diag(np.sqrt(self.covariance.diagonal()))[:, :, None]
        upper_scores = self._compute_expected_scores(items, theta)
        lower_scores = self._compute_expected_scores(items, -theta)
        is_style = np.isin(self.trait_names, self.instrument.options.added_traits)
        return int(np.where(is_style, -1, np.abs(upper_scores - lower_scores)).argmax())

    def build_grid(self, trait: int) -> np.ndarray:
        """Return equally spaced values within three SDs of the whole trait around 0."""
        z_scores = np.linspace(-GRID_HALF_WIDTH, GRID_HALF_WIDTH, 61)
        return z_scores * np.sqrt(self.covariance[trait, trait])

    def compute_category_curves(self, item: int, trait: int) -> pd.DataFrame:
        """Return the probability of each category of `item` on a grid along `trait`."""
        grid = self.build_grid(trait)
        theta = self.build_trait_points(trait, grid)
        probabilities = self.compute_probabilities(item, theta).mean(axis=2)
        category_indices = np.arange(len(probabilities))
        item_indices = np.full(len(probabilities), item)
        labels = self.instrument.decode_categories(item_indices, category_indices).labels
        index = pd.Index(grid, name=self.trait_names[trait])
        return pd.DataFrame(probabilities.T, index, labels)

    def compute_expected_score_curve(self, items: np.ndarray, trait: int) -> pd.Series:
        """Return the expected sum score of `items` on a grid along `trait`."""
        grid = self.build_grid(trait)
        scores = self._compute_expected_scores(items, self.build_trait_points(trait, grid))
        return pd.Series(scores, pd.Index(grid, name=self.trait_names[trait]))

    def get_category_values(self, item: int) -> np.ndarray:
        """Return what each of the item's categories adds to a sum score."""
        tree_index = self.instrument.item_tree_indices[item]
        category_count = len(self.instrument.trees[tree_index].categories)
        return self._category_values[tree_index, :category_count]

    @cached_property
    def _category_values(self) -> np.ndarray:
        return build_category_values(self.instrument)

    def _compute_expected_scores(self, items: np.ndarray, theta: np.ndarray) -> np.ndarray:
        scores = np.zeros(theta.shape[1])
        for item in items.tolist():
            probabilities = self.compute_probabilities(item, theta).mean(axis=2)
            scores += self.get_category_values(item) @ probabilities
        return scores

    def compute_information(self, trait: int) -> pd.DataFrame:
        """Return each item's Fisher information, ``sum(p'**2 / p)`` over its categories.

        For a tree, this equals the sum of each node's information times the probability of
        reaching that node. The derivative is a central finite difference.
        """
        grid = self.build_grid(trait)
        theta = self.build_trait_points(trait, grid)
        step = np.zeros((len(self.trait_names), 1, 1))
        step[trait] = FINITE_DIFFERENCE_STEP
        item_labels = to_label_array(self.instrument.items)

        information = np.zeros((len(grid), len(item_labels)))
        for item in np.flatnonzero(self.find_measuring_items(trait)).tolist():
            lower_probabilities = self.compute_probabilities(item, theta - step)
            upper_probabilities = self.compute_probabilities(item, theta + step)
            derivative = (upper_probabilities - lower_probabilities) / (2 * FINITE_DIFFERENCE_STEP)
            probabilities = np.maximum((lower_probabilities + upper_probabilities) / 2, 1e-300)
            information[:, item] = (derivative**2 / probabilities).sum(axis=0).mean(axis=1)

        levels = [[self.trait_names[trait]], grid]
        index = pd.MultiIndex.from_product(levels, names=["trait", "value"])
        return pd.DataFrame(information, index, pd.Index(item_labels, name="item"))

    def build_trait_points(self, trait: int, grid: np.ndarray) -> np.ndarray:
        """Return Sobol points from the normal distribution of the traits, given `trait` on `grid`.

        The axes are traits, grid values and points.
        """
        if len(self.trait_names) == 1:
            return grid[None, :, None]
        covariance = self.point_covariance
        slopes = covariance[trait] / covariance[trait, trait]
        conditional_means = slopes[:, None] * grid[:, None]
        conditional_covariance = covariance - slopes[:, None] * covariance[trait]
        # The conditional covariance is singular, so it has no Cholesky factor. Its symmetric square
        # root, unlike its eigenvectors, varies continuously between the draws.
        eigenvalues, eigenvectors = np.linalg.eigh(conditional_covariance.transpose(2, 0, 1))
        scaled_eigenvectors = eigenvectors * np.sqrt(eigenvalues.clip(0))[:, None]
        covariance_sqrt = scaled_eigenvectors @ eigenvectors.swapaxes(1, 2)
        residuals = np.matvec(covariance_sqrt, self._normal_points).T
        return conditional_means + residuals[:, None]

    @cached_property
    def _normal_points(self) -> np.ndarray:
        """Standard normal quasi-Monte Carlo points, as points by traits."""
        from scipy.stats import qmc  # Deferred, because scipy.stats is slow to import.

        sobol = qmc.Sobol(len(self.trait_names), scramble=False)
        return ndtri(sobol.random(self.point_count) + 0.5 / self.point_count)

    def compute_probabilities(self, item: int, theta: np.ndarray) -> np.ndarray:
        """Return the item's probabilities as categories by grid values by points."""
        item_cells = slice(item, None, len(self.instrument.items))
        contribution = (self._point_slopes[item_cells, :, None] * theta).sum(axis=1)
        eta = self._point_logits[item_cells, None] + contribution
        tree_index = self.instrument.item_tree_indices[item]
        items = np.array([item])
        (probabilities,) = self.family.compute_category_probabilities(
            eta[None], self.instrument, items
        )
        return probabilities[: len(self.instrument.trees[tree_index].categories)]
