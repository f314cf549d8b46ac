"""The slope of each item's nodes in each trait that loads on them."""

import numpy as np
import pandas as pd

from stanirt.analysis.scoring.curves import require_loading_pattern
from stanirt.analysis.summary.summaries import summarise_draws
from stanirt.posterior.posterior import Posterior
from stanirt.posterior.slopes import compute_cell_slopes


def summarise_loadings(posterior: Posterior, interval: float) -> pd.DataFrame:
    """Summarise every loading whose fixed weight is not 0, by item, node and trait."""
    spec = posterior.spec
    pattern = require_loading_pattern(spec)
    instrument = spec.response_data.instrument
    cells, traits = np.nonzero(pattern.weights)
    order = np.argsort(cells % len(instrument.items), kind="stable")
    cells = cells[order]
    traits = traits[order]

    labels = instrument.build_cell_index()[cells].to_frame(index=False)
    labels["trait"] = np.array(pattern.trait_names, dtype=object)[traits]
    draws = compute_cell_slopes(spec, posterior.values)[cells, traits]
    table = pd.DataFrame(summarise_draws(draws, interval), pd.MultiIndex.from_frame(labels))
    return table.assign(fixed=pattern.parameters[cells, traits] == "")
