"""The default prior of the item effects at the node that ``acquiescence="mixture"`` adds.

With free item effects, that node can take over the content of single items, which gives the
posterior several modes. Plieninger and Heck (2018) pool the effects too.
"""

from dataclasses import replace

import numpy as np

from stanirt.data.derived_trees import ACQUIESCENCE_NODE
from stanirt.priors.distributions import Prior
from stanirt.spec.model_spec import ModelSpec

# An average person acquiesces to an average item with a probability of 1% to 26% (95% interval).
LEVEL_PRIOR = Prior("normal", (-3, 1))
DEVIATION_PRIOR = Prior("normal", (0, 0.5))


def pool_acquiescence_effects(spec: ModelSpec) -> ModelSpec:
    """Return `spec` with this prior in place of the general default for a set of item effects."""
    instrument = spec.response_data.instrument
    term = spec.population[0]
    if instrument.options.acquiescence != "mixture" or set(term.variables) != {"item", "node"}:
        return spec
    cells = spec.build_cell_frame()
    is_at_node = cells.variables["node"].key == instrument.nodes.index(ACQUIESCENCE_NODE)
    columns = term.build_matrix(cells.variables, len(cells))[is_at_node].indices
    coefficient_priors = list(spec.priors.b)
    levels = list(spec.priors.common_levels)
    for index, level in enumerate(levels):
        if np.isin(level.columns, columns).all():
            levels[index] = replace(level, prior=LEVEL_PRIOR)
            for column in level.columns:
                coefficient_priors[column] = DEVIATION_PRIOR
    priors = replace(spec.priors, b=tuple(coefficient_priors), common_levels=tuple(levels))
    return replace(spec, priors=priors)
