"""The posterior predictive checks that each kind of model offers, by name."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from stanirt.analysis.prediction.item_checks import ItemChecks
from stanirt.analysis.prediction.regression_checks import check_moments, check_student_scores
from stanirt.analysis.prediction.replicates import redraw_persons
from stanirt.analysis.protocol import CheckName
from stanirt.core.validation import validate_choice
from stanirt.data.response_data import ResponseData
from stanirt.posterior.posterior import Posterior
from stanirt.runtime.blas import limit_blas_threads
from stanirt.spec.model_spec import ModelSpec

ITEM_CHECKS = {
    "categories": ItemChecks.check_category_counts,
    "scores": ItemChecks.check_sum_scores,
    "items": ItemChecks.check_item_rest_correlations,
    "pairs": ItemChecks.check_residual_correlations,
    "persons": ItemChecks.check_person_deviances,
}
REGRESSION_CHECKS = {"moments": check_moments}
STUDENT_CHECKS = {"moments": check_moments, "scores": check_student_scores}

# By default a check simulates about this many values, with the number of replicates in this range.
CHECK_VALUE_COUNT = 5e6
CHECK_DRAW_RANGE = (100, 4000)


def choose_replicate_count(spec: ModelSpec) -> int:
    """Return the default number of draws for a check."""
    return int(np.clip(CHECK_VALUE_COUNT / len(spec.frame), *CHECK_DRAW_RANGE))


@dataclass(frozen=True)
class CheckRunner:
    """The checks of one posterior. Those that condition on the fitted persons share replicates."""

    posterior: Posterior
    seed: int
    interval: float = 0.95

    @limit_blas_threads()
    def run_check(self, check_name: CheckName) -> pd.DataFrame:
        """Compare statistics of the observed data with those of one replicate per draw."""
        spec = self.posterior.spec
        if not isinstance(spec.data, ResponseData):
            checks = STUDENT_CHECKS if spec.pooling else REGRESSION_CHECKS
            validate_choice("what", check_name, checks)
            return checks[check_name](self.posterior, self.seed, self.interval)
        validate_choice("what", check_name, ITEM_CHECKS)
        if check_name != "scores":
            return ITEM_CHECKS[check_name](self._item_checks)
        vars(self).pop("_item_checks", None)  # One set of replicates at a time limits the memory.
        # Fitted traits reproduce the sum scores whatever the population's distribution is.
        posterior = redraw_persons(self.posterior, self.seed)
        return ITEM_CHECKS[check_name](ItemChecks(posterior, self.seed, self.interval))

    @cached_property
    def _item_checks(self) -> ItemChecks:
        return ItemChecks(self.posterior, self.seed, self.interval)
