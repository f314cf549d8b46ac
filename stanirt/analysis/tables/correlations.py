"""The SDs and the correlation matrix of a group's effects, or of the whole latent traits."""

import numpy as np
import pandas as pd

from stanirt.analysis.scoring.persons import require_person_group
from stanirt.analysis.scoring.trait_covariance import TraitPopulation
from stanirt.analysis.summary.cell_logits import drop_person_effects
from stanirt.analysis.summary.effects import find_group
from stanirt.analysis.tables.statistics import Statistic, compute_statistic
from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_value
from stanirt.core.validation import validate_choice
from stanirt.formula.terms import GroupSpec
from stanirt.posterior.posterior import Posterior
from stanirt.spec.traits import get_trait_names


def tabulate_correlations(
    posterior: Posterior, group_name: str | None, total: bool, statistic: Statistic, interval: float
) -> pd.DataFrame:
    """Return a column of SDs, followed by the correlation matrix."""
    validate_choice("total", total, (False, True))
    spec = posterior.spec
    group = spec.person_group if group_name is None else None
    group = group or find_group(spec, group_name, "correlations()")
    if total:
        if group is not require_person_group(spec):
            raise StanirtError(
                "total=True describes the persons' traits, but group is "
                f"{format_value(group_name)}. Omit one of the two arguments."
            )
        covariance = TraitPopulation(posterior).compute_covariance_draws()
        sds = np.sqrt(np.einsum("iis->is", covariance))
        correlations = covariance / (sds[:, None] * sds)
    else:
        sds, correlations = _get_reported_draws(posterior, group)

    is_trait_group = group is spec.person_group and not spec.pooling
    names = get_trait_names(group) if is_trait_group else list(group.columns)
    index = pd.Index(names, name="trait" if is_trait_group else "term")
    draws = np.concatenate([sds[:, None], correlations], axis=1)
    return pd.DataFrame(compute_statistic(draws, statistic, interval), index, ["sd", *names])


def _get_reported_draws(posterior: Posterior, group: GroupSpec) -> tuple[np.ndarray, np.ndarray]:
    values = drop_person_effects(posterior).reported_values
    correlations = values.get(f"cor_{group.name}", posterior.get_correlation(group))
    return values[f"sd_{group.name}"], correlations
