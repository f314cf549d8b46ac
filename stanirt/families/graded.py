"""The graded response model (Samejima, 1969), with a logit link."""

import numpy as np
from scipy.special import expit

from stanirt.data.response_data import Instrument
from stanirt.families.base import ItemFamily, find_item_steps, mask_absent_steps
from stanirt.families.logit import LogitFamily
from stanirt.formula.model_frame import ModelFrame

MIN_INCREMENT = 1e-7  # between adjacent thresholds, which rounding can make equal


class Graded(LogitFamily, ItemFamily):
    """``P(response is above step k) = expit(eta[k])``.

    A response has a row for the step below it, with outcome 1, and for the step above it, with
    outcome 0. The lowest and highest categories have one row.
    """

    name = "graded"
    brms_name = "cumulative"
    item_model_title = "Graded response model"
    dtype = np.dtype(np.float32)
    is_ordinal = True
    has_ordered_thresholds = True
    has_discrimination_by_default = True

    def compute_row_log_density(
        self, frame: ModelFrame, eta: np.ndarray, sigma: np.ndarray | None = None
    ) -> np.ndarray:
        # expit(a) - expit(b) = expit(a) * expit(-b) * (1 - exp(b - a))
        log_density = super().compute_row_log_density(frame, eta)
        lower_rows = np.flatnonzero(frame.observation[1:] == frame.observation[:-1])
        difference = np.minimum(eta[lower_rows + 1] - eta[lower_rows], -MIN_INCREMENT)
        log_density[lower_rows] += np.log(-np.expm1(difference))
        return log_density

    def code_categories(self, instrument: Instrument) -> np.ndarray:
        _, category, step = np.indices(instrument.mappings.shape)
        has_step = np.isfinite(instrument.mappings).any(axis=1, keepdims=True)
        is_adjacent = (category == step) | (category == step + 1)
        return np.where(is_adjacent & has_step, category > step, np.nan)

    def compute_category_probabilities(
        self, eta: np.ndarray, instrument: Instrument, items: np.ndarray
    ) -> np.ndarray:
        cumulative = expit(mask_absent_steps(eta, find_item_steps(instrument, items)))
        scalar = cumulative.dtype.type
        differences = np.diff(cumulative, axis=1, prepend=scalar(1), append=scalar(0))
        return np.maximum(-differences, 0)
