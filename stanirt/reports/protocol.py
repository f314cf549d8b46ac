"""What a report uses of a fit, in addition to what the plots use."""

from typing import Protocol

import pandas as pd

from stanirt.analysis.protocol import FitProtocol
from stanirt.analysis.tables.statistics import Statistic


class ReportedFit(FitProtocol, Protocol):
    """`Fit` documents each method."""

    def correlations(self, *, total: bool = ..., statistic: Statistic = ...) -> pd.DataFrame: ...

    def item_parameters(self) -> pd.DataFrame: ...

    def loadings(self) -> pd.DataFrame: ...

    def score_table(self) -> pd.DataFrame: ...

    def regression_effects(self, *, standardised: bool = ...) -> pd.DataFrame: ...

    def prior_sensitivity(self) -> pd.DataFrame: ...

    def dif(self) -> pd.DataFrame: ...
