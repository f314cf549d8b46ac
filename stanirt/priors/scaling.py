"""The location and scale to which default priors are adapted."""

from dataclasses import dataclass

import numpy as np

# This factor makes the median absolute deviation (MAD) a consistent estimator of a normal SD.
MAD_TO_SD = 1.4826
MIN_BRMS_SCALE = 2.5


@dataclass(frozen=True)
class PriorScaling:
    """The location and scale of the linear predictor, for the default and the brms presets."""

    centre: float = 0.0
    sd: float = 1.0
    brms_centre: float = 0.0
    brms_scale: float = MIN_BRMS_SCALE

    @classmethod
    def from_response(cls, outcome: np.ndarray, offset: np.ndarray) -> PriorScaling:
        """Use the moments of ``outcome - offset``, and for brms the outcome's median and MAD."""
        adjusted = outcome - offset
        median = float(np.median(outcome))
        absolute_deviations = np.abs(outcome - median)
        robust_sd = MAD_TO_SD * float(np.median(absolute_deviations))
        return cls(
            centre=float(adjusted.mean()),
            sd=float(adjusted.std()),
            brms_centre=round(median, 1) - float(offset.mean()),
            brms_scale=max(MIN_BRMS_SCALE, round(robust_sd, 1)),
        )
