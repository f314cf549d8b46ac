"""Posteriors in which fitted effects are replaced by new ones, for predictive replicates."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from stanirt.analysis.prediction.predictions import MEMORY_HINT
from stanirt.core.indexing import varies_within
from stanirt.core.rng import create_rng
from stanirt.formula.terms import GroupSpec
from stanirt.posterior.observations import find_unit_group
from stanirt.posterior.posterior import Posterior
from stanirt.posterior.prior_draws import draw_from_priors
from stanirt.runtime.chunks import validate_memory


def redraw_persons(posterior: Posterior, seed: int) -> Posterior:
    """Replace the effects of persons, and of groups nested in them, by population draws.

    Covariates and the effects of groups that persons share, such as schools, are unchanged.
    """
    spec = posterior.spec
    row_persons = spec.response_data.responses.person.codes[spec.frame.observation]
    groups = [
        group
        for group in spec.groups
        if not varies_within(row_persons, spec.frame.variables[group.variable_key].key).any()
    ]
    return _redraw_effects(posterior, groups, seed)


def redraw_marginalised_effects(posterior: Posterior, seed: int) -> Posterior:
    """Replace the effects that the log likelihood by response marginalises.

    ArviZ weights replicates by that likelihood to leave an observation out. The weights cannot
    remove its influence on its own effect, so the replicates must not use that effect.
    """
    spec = posterior.spec
    if spec.pooling == "none":
        if any(prior.distribution == "flat" for prior in spec.priors.b):
            return posterior  # Such a model has no log likelihood.
        prior_draws = draw_from_priors(spec, posterior.draw_count, seed)
        return replace(prior_draws, chains=posterior.chains)
    group = find_unit_group(spec, "response")
    return posterior if group is None else _redraw_effects(posterior, [group], seed)


def _redraw_effects(posterior: Posterior, groups: Iterable[GroupSpec], seed: int) -> Posterior:
    spec = posterior.spec
    values = dict(posterior.values)
    for group in groups:
        byte_count = 16 * spec.count_effects(group) * posterior.draw_count
        validate_memory(byte_count, f"Drawing new effects of {group.name}", MEMORY_HINT)
        shape = (len(group.columns), len(spec.get_levels(group)), posterior.draw_count)
        noise = create_rng(seed, "replicates", group.name).standard_normal(shape)
        cholesky_factor = posterior.compute_cholesky_factor(group)
        values[f"r_{group.name}"] = np.einsum("ijs,jns->ins", cholesky_factor, noise)
    return replace(posterior, values=values)
