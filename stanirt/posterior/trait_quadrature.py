"""The persons' conditional posteriors at the draws of a fit, on one grid."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from stanirt.design.factorisation import Factorisation
from stanirt.design.quadrature import GridPosterior, TraitModel
from stanirt.design.trait_grid import GridAxis
from stanirt.formula.model_frame import ModelFrame
from stanirt.formula.variables import VariableMap
from stanirt.posterior.posterior import CORRELATION_JITTER, Posterior
from stanirt.posterior.predictor import PosteriorPredictor
from stanirt.runtime.chunks import map_parallel

# The grid's spacing in conditional posterior SDs, its extent in prior SDs beyond the persons'
# means, and the posterior mass that any person may have beyond each end once it is trimmed.
SPACING = 1.3
HALF_WIDTH = 8
TAIL_MASS = 2e-4
MIN_HALF_WIDTH = 4.2
# The grid is chosen for the draws at this quantile of the slopes and correlations.
EXTREME_PROBABILITY = 0.98
# A stratum's grid is centred on the average of this many of its persons.
CENTRE_PERSON_COUNT = 32
# The size of the arrays that one step of the quadrature processes.
CHUNK_PERSON_COUNT = 256
BATCH_VALUE_COUNT = 2**19


class Batch(NamedTuple):
    """Some persons' conditional posterior at the draws with these indices, and its tables."""

    draws: np.ndarray
    conditional: GridPosterior
    tables: list[np.ndarray]


class TraitQuadrature:
    """The grid and the shared parameters for the persons of `factorisation`.

    A person's own effect on a trait is ``sd * (z - mean)``, for a value z on the grid.
    """

    def __init__(self, posterior: Posterior, factorisation: Factorisation) -> None:
        group = posterior.spec.person_group
        assert group is not None
        self.posterior = posterior
        self.factorisation = factorisation
        self.sds = posterior.values[f"sd_{group.name}"].T  # draws by traits
        predictor = self._create_predictor(posterior, factorisation.build_cell_variables())
        cells, _ = predictor.compute_components(slice(None))
        base = cells.compute_eta().T.astype(float)
        slope = predictor.compute_effect_gradients(group, cells, slice(None)).T * self.sds[:, None]

        stratum_count = len(factorisation.stratum_persons)
        self._centres = np.zeros((*self.sds.shape, stratum_count))
        for stratum in range(stratum_count if factorisation.has_shifts else 0):
            persons = np.flatnonzero(factorisation.person_strata == stratum)
            persons = persons[:: max(1, len(persons) // CENTRE_PERSON_COUNT)]
            self._centres[:, :, stratum] = self.compute_means(persons).mean(axis=2)
        base += np.einsum("sct,stc->sc", slope, self._centres[:, :, factorisation.cell_strata])

        jitter = CORRELATION_JITTER * np.eye(factorisation.trait_count)
        precision = np.linalg.inv(posterior.get_correlation(group).transpose(2, 0, 1) + jitter)
        self.model = TraitModel(factorisation, base, slope, precision)
        self.axes = self._choose_axes()

    def compute_means(self, persons: np.ndarray, draws: np.ndarray | None = None) -> np.ndarray:
        """Return the prior means of z, as draws by traits by persons."""
        factorisation = self.factorisation
        draw_key = slice(None) if draws is None else draws
        sds = self.sds[draw_key]
        if not factorisation.has_shifts:
            return np.broadcast_to(0.0, (*sds.shape, len(persons)))
        posterior = self.posterior if draws is None else self.posterior.select_draws(draws)
        all_persons = np.append(persons, factorisation.stratum_persons)
        predictor = self._create_predictor(
            posterior, factorisation.build_trait_variables(all_persons)
        )
        if posterior.spec.cross_loadings:
            rows = predictor.compute_own_traits()
        else:
            rows, _ = predictor.compute_components(slice(None))
        # The value of z at which the predictor would be 0 differs between persons by their means.
        offsets = rows.compute_eta()
        if (multiplier := rows.compute_multiplier()) is not None:
            offsets = offsets / multiplier
        offsets = offsets.T.reshape(*sds.shape, -1) / sds[:, :, None]
        strata = factorisation.person_strata[persons]
        origins = offsets[:, :, len(persons) :] + self._centres[draw_key]
        return offsets[:, :, : len(persons)] - origins[:, :, strata]

    def split_persons(self) -> list[np.ndarray]:
        """Return the indices of all persons, in chunks."""
        person_count = self.factorisation.person_count
        boundaries = np.arange(CHUNK_PERSON_COUNT, person_count, CHUNK_PERSON_COUNT)
        return np.split(np.arange(person_count), boundaries)

    def map_batches[Result](
        self,
        function: Callable[[Batch], Result],
        persons: np.ndarray,
        draws: np.ndarray,
        columns_per_person: float = 1,
    ) -> list[Result]:
        """Apply `function` to the posterior of `persons` at consecutive batches of `draws`.

        A batch is in single precision, unless that raises `FloatingPointError`.
        """
        counts = self.factorisation.type_counts[persons].astype(np.float32).toarray().T
        means = self.compute_means(persons, draws)
        components = self.factorisation.components
        widths = [math.prod(len(self.axes[trait]) for trait in traits) for traits in components]
        plane_size = np.prod(widths) // min(widths) + 2 * sum(widths)
        values_per_draw = int(len(persons) * columns_per_person * plane_size + np.prod(widths))
        table_batch_size = max(1, BATCH_VALUE_COUNT // (len(counts) * sum(widths)))
        batch_size = max(1, BATCH_VALUE_COUNT // values_per_draw)
        results = []
        for start in range(0, len(draws), table_batch_size):
            outer = slice(start, start + table_batch_size)
            model = self.model.select_draws(draws[outer])
            all_tables = model.compute_tables([axis.points for axis in self.axes])
            for offset in range(0, len(model.base), batch_size):
                inner = slice(offset, offset + batch_size)
                tables = [table[inner] for table in all_tables]
                create_posterior = partial(
                    GridPosterior.from_tables,
                    self.axes,
                    components,
                    tables,
                    precision=model.precision[inner],
                    means=means[outer][inner],
                )
                batch = Batch(draws[outer][inner], create_posterior(counts), tables)
                try:
                    with np.errstate(over="ignore", invalid="ignore"):
                        results.append(function(batch))
                except FloatingPointError:
                    conditional = create_posterior(counts.astype(float))
                    results.append(function(batch._replace(conditional=conditional)))
        return results

    def map_chunks[Result](self, function: Callable[[np.ndarray], Result]) -> list[Result]:
        """Apply `function` to each chunk of persons, in parallel."""
        chunks = self.split_persons()
        if len(chunks) <= 2:
            # Two equal chunks use two cores better than a full one and a remainder.
            persons = np.concatenate(chunks)
            chunks = np.array_split(persons, min(2, len(persons)))
        return map_parallel(function, chunks)

    def _create_predictor(self, posterior: Posterior, variables: VariableMap) -> PosteriorPredictor:
        """Return the predictor of rows with these variables, without the persons' own effects."""
        group = posterior.spec.person_group
        assert group is not None
        rows = np.arange(len(variables[group.variable_key].key))
        frame = ModelFrame(variables, 0 * rows, 1 + 0 * rows, rows)
        return PosteriorPredictor(posterior, frame, excluded_groups=(group,))

    def _choose_axes(self) -> list[GridAxis]:
        """Return a grid for the draws with the most extreme slopes and correlations."""
        precisions = np.einsum("sii->si", self.model.precision).max(axis=1)
        slopes = np.linalg.norm(self.model.slope, axis=2)
        slopes = slopes[:, slopes.all(axis=0)]
        relative_slopes = slopes / np.median(slopes, axis=0)
        scores = [precisions, relative_slopes.max(axis=1), relative_slopes.mean(axis=1)]
        scores.append(-relative_slopes.min(axis=1))
        rank = math.ceil(EXTREME_PROBABILITY * (len(precisions) - 1))
        draws = np.unique([np.argpartition(score, rank)[rank] for score in scores])
        model = self.model.select_draws(draws)
        all_persons = np.arange(self.factorisation.person_count)
        means = self.compute_means(all_persons, draws)
        profiles = model.tabulate_precision(means, HALF_WIDTH)
        axes = [GridAxis.from_precision(*profile, SPACING) for profile in profiles]
        first_points, last_points = model.find_supports(axes, all_persons, means, TAIL_MASS)
        trimmed_axes = []
        for trait, axis in enumerate(axes):
            # Without one of its responses, a posterior can be nearly as wide as the prior.
            limits = [
                means[:, trait].min() - MIN_HALF_WIDTH,
                means[:, trait].max() + MIN_HALF_WIDTH,
            ]
            lower, upper = np.searchsorted(axis.points, limits)
            lower = min(lower, first_points[:, trait].min())
            upper = max(upper - 1, last_points[:, trait].max())
            trimmed_axes.append(axis.select_points(lower, upper))
        return trimmed_axes
