"""The persons' conditional posteriors on a grid. This is the only quadrature of traits in NumPy.

A cell's predictor is ``base + slope @ z``. A person's standardised traits z are normal, with the
person's own mean and the traits' correlation matrix. Arrays have the parameter draws on their first
axis and the persons on their last.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy.special import expit

from stanirt.design.factorisation import Factorisation
from stanirt.design.trait_grid import MAP_POINT_COUNT, GridAxis, cross_points
from stanirt.families.base import ItemFamily
from stanirt.families.multi_path import MultiPath
from stanirt.formula.model_frame import ModelFrame
from stanirt.runtime.chunks import map_parallel, split_units

# The information that sets the density of the grid is the highest among this many persons.
INFORMATION_PERSON_COUNT = 250
# The values of the other trait of a component at which that information is sought.
OTHER_TRAIT_VALUES = np.array([-1.5, 0, 1.5])
MIN_SINGLE_PRECISION_MASS = 1e-28


@dataclass(frozen=True, eq=False)
class TraitModel:
    """The parameters that all persons share, at several draws."""

    factorisation: Factorisation
    base: np.ndarray  # draws by cells
    slope: np.ndarray  # draws by cells by traits
    precision: np.ndarray  # the inverse correlation matrix, as draws by traits by traits

    def select_draws(self, draws: slice | np.ndarray) -> TraitModel:
        return TraitModel(
            self.factorisation, self.base[draws], self.slope[draws], self.precision[draws]
        )

    def compute_tables(self, values: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return each component's part of the log likelihood, as draws by points by types.

        `values` has those of each trait. A component's points are their combinations.
        """
        factorisation = self.factorisation
        tables = []
        for component, traits in enumerate(factorisation.components):
            frame, cells = self._select_type_rows(component)
            points = cross_points([values[trait] for trait in traits])
            eta = self._compute_eta(cells, traits, points)
            log_density = factorisation.family.compute_log_density(frame, eta)
            table = np.zeros((len(self.base), points.shape[1], factorisation.type_count))
            table[:, :, np.unique(frame.observation)] = log_density.transpose(1, 2, 0)
            tables.append(table)
        return tables

    def compute_precision_profile(self, trait: int, values: np.ndarray) -> np.ndarray:
        """Return the highest conditional posterior precision of any person at `values`."""
        factorisation = self.factorisation
        family = factorisation.family
        component = _find_component(factorisation.components, trait)
        traits = sorted(factorisation.components[component], key=lambda other: other != trait)
        frame, cells = self._select_type_rows(component)
        points = cross_points([values, OTHER_TRAIT_VALUES][: len(traits)])
        eta = self._compute_eta(cells, traits, points)
        if isinstance(family, MultiPath):
            # The log likelihood is as sharp as that of any one path, which exceeds the information.
            is_informative = family.find_informative_rows(frame)[:, None, None]
            curvature = is_informative * expit(eta) * expit(-eta)
        else:
            _, curvature = family.compute_derivatives(frame, eta)
        slopes = self.slope[:, cells, trait].T[:, :, None]
        if len(traits) == 1:
            row_information = curvature * slopes**2
        else:
            assert isinstance(family, ItemFamily)
            row_information = slopes * family.multiply_curvature(frame, eta, curvature, slopes)
        step = max(1, factorisation.person_count // INFORMATION_PERSON_COUNT)
        row_counts = factorisation.type_counts[::step].toarray()[:, frame.observation]
        information = np.tensordot(row_counts, row_information, 1).max(axis=0)
        information = information.reshape(len(self.base), len(values), -1).max(axis=2)
        return (information + self.precision[:, trait, trait, None]).max(axis=0)

    def tabulate_precision(self, means: np.ndarray, half_width: float) -> list[PrecisionProfile]:
        """Return each trait's profile, up to `half_width` SDs beyond the persons' `means`."""
        profiles = []
        for trait in range(self.factorisation.trait_count):
            lower = means[:, trait].min() - half_width
            upper = means[:, trait].max() + half_width
            values = np.linspace(lower, upper, MAP_POINT_COUNT)
            profiles.append((values, self.compute_precision_profile(trait, values)))
        return profiles

    def find_supports(
        self, axes: Sequence[GridAxis], persons: np.ndarray, means: np.ndarray, tail_mass: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the first and the last points of the persons' posteriors, as persons by traits.

        At no draw does a posterior have more than `tail_mass` beyond either. `means` has a column
        for every person of the model.
        """
        components = self.factorisation.components
        tables = self.compute_tables([axis.points for axis in axes])
        values_per_person = len(self.base) * max(map(len, axes)) ** 2 + len(tables[0][0, 0])

        def find_ends(chunk: np.ndarray) -> np.ndarray:
            counts = self.factorisation.type_counts[chunk].toarray().T
            chunk_means = means[:, :, chunk]
            posterior = GridPosterior.from_tables(
                axes, components, tables, counts, self.precision, chunk_means
            )
            ends = []
            for trait in range(len(axes)):
                cdf = posterior.compute_masses(trait).cumsum(axis=1)
                first_points = (cdf <= tail_mass * cdf[:, -1:]).sum(axis=1)
                last_points = (cdf < (1 - tail_mass) * cdf[:, -1:]).sum(axis=1)
                ends.append([first_points.min(axis=0), last_points.max(axis=0)])
            return np.transpose(ends)

        ends = np.concatenate(map_parallel(find_ends, split_units(persons, values_per_person)))
        return ends[:, 0], ends[:, 1]

    def _compute_eta(
        self, cells: np.ndarray, traits: Sequence[int], points: np.ndarray
    ) -> np.ndarray:
        """Return the predictor as cells by draws by points. `points` has a row for each trait."""
        eta = self.base.T[cells, :, None]
        for trait, values in zip(traits, points, strict=True):
            eta = eta + self.slope[:, cells, trait].T[:, :, None] * values
        return eta

    def _select_type_rows(self, component: int) -> tuple[ModelFrame, np.ndarray]:
        """Return the rows of the response types that measure `component`, and their cells."""
        factorisation = self.factorisation
        rows = np.flatnonzero(factorisation.cell_components[factorisation.type_cells] == component)
        return factorisation.type_frame.take_outcomes(rows), factorisation.type_cells[rows]


type Components = Sequence[tuple[int, ...]]

type PrecisionProfile = tuple[np.ndarray, np.ndarray]
"""Equally spaced values of a standardised trait, and the highest conditional precision there."""


@dataclass(frozen=True, eq=False)
class GridPosterior:
    """The conditional posterior of some persons' traits, at several draws."""

    axes: Sequence[GridAxis]
    components: Components
    log_likelihoods: Sequence[np.ndarray]  # for each component, draws by points by persons
    precision: np.ndarray
    means: np.ndarray  # draws by traits by persons

    @classmethod
    def from_tables(
        cls,
        axes: Sequence[GridAxis],
        components: Components,
        tables: Sequence[np.ndarray],
        counts: np.ndarray,
        precision: np.ndarray,
        means: np.ndarray,
    ) -> GridPosterior:
        """Return the posterior of the persons in `counts`, which is response types by persons.

        Its precision is that of `counts`.
        """
        log_likelihoods = [
            (table.reshape(-1, len(counts)).astype(counts.dtype, copy=False) @ counts).reshape(
                *table.shape[:2], -1
            )
            for table in tables
        ]
        return cls(axes, components, log_likelihoods, precision, means)

    @cached_property
    def _scaled_factors(self) -> tuple[list[np.ndarray], np.ndarray]:
        """Each component's factor, scaled to a maximum of 1, and the log of the scales' product.

        The prior's log density is ``-z' P z / 2 + (P m)' z - m' P m / 2``. A factor includes its
        linear term, and the scale its constant.
        """
        tilts = self.precision @ self.means
        has_means = self.means.any()
        log_scale = -0.5 * (tilts * self.means).sum(axis=1)
        factors = []
        for traits, log_factor in zip(self.components, self.log_likelihoods, strict=True):
            points = cross_points([self.axes[trait].points for trait in traits])
            for trait, values in zip(traits, points.astype(log_factor.dtype), strict=True):
                if has_means:
                    tilt = tilts[:, trait, None].astype(values.dtype)
                    log_factor = log_factor + tilt * values[:, None]
            maximum = log_factor.max(axis=1, keepdims=True)
            log_factor = log_factor - maximum
            factors.append(np.exp(log_factor, out=log_factor))
            log_scale += maximum[:, 0]
        return factors, log_scale

    @property
    def factors(self) -> list[np.ndarray]:
        """The part of the integrand that depends on each component and the person, scaled."""
        return self._scaled_factors[0]

    @cached_property
    def _weights(self) -> np.ndarray:
        """The part of the integrand that the persons share, with an axis per component."""
        dtype = self.log_likelihoods[0].dtype
        order = [trait for traits in self.components for trait in traits]
        log_weights, point_products = _build_mesh(tuple(self.axes[trait] for trait in order), dtype)
        precision = self.precision[:, order][:, :, order].astype(dtype)
        weights = np.exp(log_weights + np.tensordot(precision, point_products, 2))
        return weights.reshape(-1, *(factor.shape[1] for factor in self.log_likelihoods))

    def compute_masses(self, trait: int) -> np.ndarray:
        """Return the unnormalised marginal posterior of `trait`, as draws by points by persons."""
        component = _find_component(self.components, trait)
        masses = self._compute_component_masses(component)
        if len(self.components[component]) == 1:
            return masses
        return self._split_points(masses, trait).sum(axis=2)

    def _split_points(self, values: np.ndarray, trait: int) -> np.ndarray:
        """Split the points of a component with two traits into two axes, that of `trait` first."""
        traits = self.components[_find_component(self.components, trait)]
        by_trait = values.reshape(len(values), *(len(self.axes[other]) for other in traits), -1)
        return by_trait.swapaxes(1, 1 + traits.index(trait))

    def _compute_component_masses(
        self, component: int, factors: Sequence[np.ndarray] | None = None
    ) -> np.ndarray:
        """Return `compute_masses` for the points of a component.

        `factors` replaces the persons' own, and may have other columns. In single precision,
        this raises `FloatingPointError` if the result is out of range.
        """
        other_factors = list(factors or self.factors)
        own_factor = other_factors.pop(component)
        weights = np.moveaxis(self._weights, component + 1, 1)
        if not other_factors:
            masses = own_factor * weights[:, :, None]
        else:
            masses = weights.reshape(len(weights), -1, weights.shape[-1]) @ other_factors.pop()
            if other_factors:
                masses = masses.reshape(*weights.shape[:3], -1)
                masses = np.einsum("sijn,sjn->sin", masses, other_factors.pop())
            masses *= own_factor
        if masses.dtype == np.float32:
            maxima = masses.max(axis=1)
            if not (maxima.min() > MIN_SINGLE_PRECISION_MASS and maxima.max() < np.inf):
                raise FloatingPointError("The integrand is out of range in single precision.")
        return masses

    def compute_integral(self, factors: Sequence[np.ndarray] | None = None) -> np.ndarray:
        """Return the sum of the integrand over the grid, as draws by persons."""
        return self._compute_component_masses(0, factors).sum(axis=1)

    def compute_log_likelihood(self) -> np.ndarray:
        """Return each person's marginal log likelihood, as draws by persons."""
        log_determinant = np.linalg.slogdet(self.precision / (2 * np.pi)).logabsdet
        log_scale = self._scaled_factors[1] + 0.5 * log_determinant[:, None]
        return np.log(self.compute_integral()) + log_scale

    def compute_log_moment(
        self, tables: Sequence[np.ndarray], persons: np.ndarray, types: np.ndarray, power: int
    ) -> np.ndarray:
        """Return the log posterior mean of a power of each response's likelihood, by draw.

        For the power -1, this is minus the log probability of the response given the person's
        other responses.
        """
        dtype = self.factors[0].dtype
        multipliers = [np.exp(power * table, dtype=dtype) for table in tables]
        is_measured = np.array([table.any(axis=(0, 1)) for table in tables])[:, types]
        is_joint = is_measured.sum(axis=0) != 1
        integrals = np.empty((len(self.precision), len(types)), dtype)

        # A response to one component needs only that component's marginal posterior.
        for component, multiplier in enumerate(multipliers):
            if len(responses := np.flatnonzero(is_measured[component] & ~is_joint)):
                by_type = multiplier.swapaxes(1, 2) @ self._compute_component_masses(component)
                integrals[:, responses] = by_type[:, types[responses], persons[responses]]
        if is_joint.any():
            factors = [factor.take(persons[is_joint], axis=2) for factor in self.factors]
            for factor, multiplier in zip(factors, multipliers, strict=True):
                factor *= multiplier.take(types[is_joint], axis=2)
            integrals[:, is_joint] = self.compute_integral(factors)
        if dtype == np.float32 and not np.isfinite(integrals).all():
            raise FloatingPointError("A likelihood is out of range in single precision.")
        return np.log(integrals / self.compute_integral()[:, persons])

    def transform_uniforms(self, uniforms: np.ndarray) -> np.ndarray:
        """Return draws of z, by inverting each trait's CDF given the traits before it.

        `uniforms` and the result are draws by traits by persons.
        """
        first_trait = self.axes[0].compute_quantiles(self.compute_masses(0), uniforms[:, 0])
        first_trait = first_trait[:, None]
        if len(self.axes) == 1:
            return first_trait
        precision = self.precision[:, 1:, 1:]
        regression = -np.linalg.solve(precision, self.precision[:, 1:, :1])
        means = self.means[:, 1:] + regression * (first_trait - self.means[:, :1])
        components = []
        log_likelihoods = []
        for traits, log_likelihood in zip(self.components, self.log_likelihoods, strict=True):
            if traits == (0,):
                continue
            if 0 in traits:
                table = self._split_points(log_likelihood, 0)
                log_likelihood = self.axes[0].interpolate(table, first_trait[:, 0])
            components.append(tuple(trait - 1 for trait in traits if trait))
            log_likelihoods.append(log_likelihood)
        conditional = GridPosterior(self.axes[1:], components, log_likelihoods, precision, means)
        return np.hstack([first_trait, conditional.transform_uniforms(uniforms[:, 1:])])


def _find_component(components: Components, trait: int) -> int:
    return next(index for index, traits in enumerate(components) if trait in traits)


@lru_cache(maxsize=8)
def _build_mesh(axes: tuple[GridAxis, ...], dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Return the log weight and ``-z z' / 2`` at each point of the product grid."""
    points = np.stack(np.meshgrid(*(axis.points for axis in axes), indexing="ij"), dtype=dtype)
    log_weights = np.asarray(sum(np.ix_(*(axis.log_weights for axis in axes))), dtype)
    return log_weights, -0.5 * points[:, None] * points
