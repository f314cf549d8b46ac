"""A posterior whose persons were integrated out, and are drawn on demand."""

import threading
from collections import OrderedDict
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from stanirt.core.rng import create_rng
from stanirt.data.response_data import ResponseData
from stanirt.design.factorisation import Factorisation, factorise_model
from stanirt.formula.terms import GroupSpec
from stanirt.posterior.posterior import Posterior
from stanirt.posterior.reporting import to_reported_effects
from stanirt.posterior.trait_quadrature import CHUNK_PERSON_COUNT, Batch, TraitQuadrature
from stanirt.runtime.chunks import map_parallel
from stanirt.spec.model_spec import ModelSpec

# The drawn effects that are retained, so that the chunks of one computation share them.
MAX_CACHED_BYTES = 2**28
DRAWS_PER_TASK = 125


@dataclass(frozen=True, eq=False)
class MarginalPosterior(Posterior):
    """The draws of an item model's parameters, without the persons' effects.

    An effect is drawn from its conditional posterior. It depends on `seed`, the person and the
    draw's position in the whole fit, which `source_indices` records for a selection of draws.
    """

    source_indices: np.ndarray | None = None

    @cached_property
    def _factorisation(self) -> Factorisation:
        return factorise_model(self.spec)

    @cached_property
    def quadrature(self) -> TraitQuadrature:
        """The fitted persons' conditional posteriors."""
        return TraitQuadrature(self, self._factorisation)

    def build_thinned_quadrature(self, max_draw_count: int) -> TraitQuadrature:
        """Return `quadrature` for at most `max_draw_count` equally spaced draws."""
        return TraitQuadrature(self.thin_draws(max_draw_count), self._factorisation)

    def select_draws(self, draw_indices: np.ndarray) -> MarginalPosterior:
        values = super().select_draws(draw_indices).values
        source_indices = self._get_source_indices()[draw_indices]
        return replace(self, values=values, chains=1, source_indices=source_indices)

    def get_effects(self, group: GroupSpec, level_indices: np.ndarray) -> np.ndarray:
        if f"r_{group.name}" in self.values or not len(level_indices):
            return super().get_effects(group, level_indices)
        chunk_indices, positions = np.divmod(level_indices, CHUNK_PERSON_COUNT)
        effects = np.empty((len(group.columns), len(level_indices), self.draw_count), np.float32)
        for chunk_index in np.unique(chunk_indices).tolist():
            is_in_chunk = chunk_indices == chunk_index
            effects[:, is_in_chunk] = self._get_chunk(chunk_index)[:, positions[is_in_chunk]]
        return effects

    def get_reported_effects(self, group: GroupSpec, level_indices: np.ndarray) -> np.ndarray:
        if f"r_{group.name}" in self.values:
            return super().get_reported_effects(group, level_indices)
        return to_reported_effects(self.spec, self.values, self.get_effects(group, level_indices))

    def __post_init__(self) -> None:
        self.__setstate__({})

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, _lock=threading.Lock(), _chunks=OrderedDict())

    def _get_source_indices(self) -> np.ndarray:
        return np.arange(self.draw_count) if self.source_indices is None else self.source_indices

    def _get_chunk(self, chunk_index: int) -> np.ndarray:
        """Return a chunk's effects from a least-recently-used cache."""
        chunks: OrderedDict[int, np.ndarray] = vars(self)["_chunks"]
        with vars(self)["_lock"]:
            if chunk_index not in chunks:
                chunks[chunk_index] = self._draw_chunk(chunk_index)
            chunks.move_to_end(chunk_index)
            while len(chunks) > max(2, MAX_CACHED_BYTES // chunks[chunk_index].nbytes):
                chunks.popitem(last=False)
            return chunks[chunk_index]

    def _draw_chunk(self, chunk_index: int) -> np.ndarray:
        """Draw the effects of one chunk of persons, as traits by persons by draws."""
        quadrature = self.quadrature
        persons = quadrature.split_persons()[chunk_index]
        source_indices = self._get_source_indices()
        shape = (quadrature.factorisation.trait_count, len(persons))
        rng = create_rng(self.seed, "traits", chunk_index)
        uniforms = rng.random((source_indices.max() + 1, *shape), np.float32)
        effects = np.empty((*shape, self.draw_count), np.float32)

        def draw_batch(batch: Batch) -> None:
            traits = batch.conditional.transform_uniforms(uniforms[source_indices[batch.draws]])
            deviations = (traits - batch.conditional.means) * quadrature.sds[batch.draws, :, None]
            effects[:, :, batch.draws] = deviations.transpose(1, 2, 0)

        boundaries = np.arange(DRAWS_PER_TASK, self.draw_count, DRAWS_PER_TASK)
        tasks = np.split(np.arange(self.draw_count), boundaries)
        map_parallel(partial(quadrature.map_batches, draw_batch, persons), tasks)
        return effects


def create_posterior(
    spec: ModelSpec, values: dict[str, np.ndarray], chain_count: int, seed: int
) -> Posterior:
    """Return a `MarginalPosterior` if `values` lacks an item model's person effects."""
    group = spec.person_group if isinstance(spec.data, ResponseData) else None
    is_marginal = group is not None and f"r_{group.name}" not in values
    return (MarginalPosterior if is_marginal else Posterior)(spec, values, chain_count, seed)
