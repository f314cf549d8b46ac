"""Metadata of the input table of `Model` and `StudentAbility`."""

from dataclasses import dataclass

import numpy as np

from stanirt.core.labels import Label


@dataclass(frozen=True, eq=False)
class RegressionData:
    """The names and labels that a regression model needs in addition to its model frame."""

    response: str  # the formula's response expression
    trials: str | None  # the expression for the number of binomial trials
    sigma_by: str | None  # the variable key of the factor whose levels have separate residual SDs
    row_labels: np.ndarray
    pooling: str | None = None  # set only for StudentAbility
    response_levels: tuple[Label, ...] = ()  # the labels of 0 and 1, if the response is text
