"""The single posterior statistic that fills the cells of a wide table."""

from typing import Literal

import numpy as np

from stanirt.analysis.summary.summaries import SUMMARY_COLUMNS, summarise_draws
from stanirt.core.validation import validate_choice

type Statistic = Literal["mean", "sd", "lower", "upper"]


def compute_statistic(draws: np.ndarray, statistic: Statistic, interval: float) -> np.ndarray:
    """Return one column of `summarise_draws`."""
    validate_choice("statistic", statistic, SUMMARY_COLUMNS)
    return summarise_draws(draws, interval)[statistic]
