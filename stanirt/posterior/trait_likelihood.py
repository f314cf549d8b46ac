"""Log likelihoods of persons and of responses, with the persons' traits integrated out."""

import numpy as np

from stanirt.core.indexing import varies_within
from stanirt.core.numerics import log_mean_exp
from stanirt.posterior.integration import Reducer
from stanirt.posterior.marginal_posterior import MarginalPosterior
from stanirt.posterior.observations import find_unit_group
from stanirt.posterior.posterior import Posterior
from stanirt.posterior.trait_quadrature import TraitQuadrature
from stanirt.runtime.chunks import concatenate_chunks

# A unit's likelihood varies little over the draws once the traits are integrated out.
PERSON_DRAW_COUNT = 1_000
RESPONSE_DRAW_COUNT = 500
# The in-sample density, which only the effective number of parameters needs, uses every such draw.
IN_SAMPLE_DRAW_STEP = 5


def reduce_integrated_likelihood(
    posterior: Posterior, criterion_name: str, unit: str, reducer: Reducer
) -> dict[str, np.ndarray] | None:
    """Return `reducer` of the units' log likelihoods, or None if the quadrature does not apply.

    WAIC by response, unlike LOO, is defined by the parameters on which the likelihood conditions,
    so it uses drawn traits.
    """
    if not isinstance(posterior, MarginalPosterior):
        return None
    spec = posterior.spec
    if find_unit_group(spec, unit) is spec.person_group:
        quadrature = posterior.build_thinned_quadrature(PERSON_DRAW_COUNT)
        observed_persons = np.unique(quadrature.factorisation.response_persons)
        results = _reduce_person_likelihood(quadrature, reducer)
        return {name: values[observed_persons] for name, values in results.items()}
    if unit == "response" and criterion_name == "loo":
        quadrature = posterior.build_thinned_quadrature(RESPONSE_DRAW_COUNT)
        return _reduce_response_likelihood(quadrature, reducer)
    return None


def _reduce_person_likelihood(
    quadrature: TraitQuadrature, reducer: Reducer
) -> dict[str, np.ndarray]:
    """Return `reducer` of each person's marginal log likelihood."""
    draws = np.arange(quadrature.posterior.draw_count)

    def reduce_chunk(persons: np.ndarray) -> dict[str, np.ndarray]:
        log_likelihoods = quadrature.map_batches(
            lambda batch: batch.conditional.compute_log_likelihood(), persons, draws
        )
        return reducer(np.ascontiguousarray(np.concatenate(log_likelihoods).T))

    return concatenate_chunks(quadrature.map_chunks(reduce_chunk))


def _reduce_response_likelihood(
    quadrature: TraitQuadrature, reducer: Reducer
) -> dict[str, np.ndarray]:
    """Return `reducer` of each response's log likelihood, given the person's other responses.

    The result ``p`` also counts the traits as parameters, as it does if they are sampled: it is
    the in-sample log predictive density minus ``elpd``.
    """
    factorisation = quadrature.factorisation
    draws = np.arange(quadrature.posterior.draw_count)
    order = np.argsort(factorisation.response_persons, kind="stable")
    row_components = factorisation.cell_components[factorisation.type_cells]
    is_joint_type = varies_within(row_components, factorisation.type_frame.observation)
    sorted_persons = factorisation.response_persons[order]

    def reduce_chunk(persons: np.ndarray) -> dict[str, np.ndarray] | None:
        responses = order[slice(*np.searchsorted(sorted_persons, [persons[0], persons[-1] + 1]))]
        if not len(responses):
            return None
        columns = factorisation.response_persons[responses] - persons[0]
        types = factorisation.response_types[responses]
        joint_count = is_joint_type[types].sum()

        def compute_log_moments(power: int, draw_indices: np.ndarray) -> np.ndarray:
            log_moments = quadrature.map_batches(
                lambda batch: batch.conditional.compute_log_moment(
                    batch.tables, columns, types, power
                ),
                persons,
                draw_indices,
                1 + joint_count / len(persons),
            )
            return np.ascontiguousarray(np.concatenate(log_moments).T)

        result = reducer(-compute_log_moments(-1, draws))
        in_sample = log_mean_exp(compute_log_moments(1, draws[::IN_SAMPLE_DRAW_STEP]), 1)
        return result | {"p": in_sample - result["elpd"]}

    chunks = list(filter(None, quadrature.map_chunks(reduce_chunk)))
    return {name: values[np.argsort(order)] for name, values in concatenate_chunks(chunks).items()}
