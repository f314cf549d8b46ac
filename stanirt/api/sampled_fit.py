"""What `Fit` and `StanFit` share: diagnostics, cached criteria, ArviZ and printing."""

import html
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
import xarray as xr

from stanirt.analysis.criterion import Criterion
from stanirt.analysis.summary import diagnostics, summaries
from stanirt.sampler.settings import Run

type CriterionName = Literal["loo", "waic"]

MAX_PRINTED_ROWS = 24


class SampledFit(ABC):
    """The result of a sampler run. A subclass holds the draws."""

    def __init__(self, sample_stats: dict[str, np.ndarray], run: Run) -> None:
        self.run = run
        self._sample_stats = sample_stats
        self._criteria: dict[tuple[str, str], Criterion] = {}

    @cached_property
    def idata(self) -> xr.DataTree:
        """The container that ArviZ takes.

        Labelled observations are sorted by label. A `Fit` computes its log likelihood lazily.
        """
        return xr.DataTree.from_dict(self._build_datasets())

    def diagnostics(self) -> pd.DataFrame:
        """Check divergences, R-hat, effective sample sizes and E-BFMI against their limits.

        Returns
        -------
        pandas.DataFrame
            A row per check, with its ``value``, ``limit``, ``ok`` and the ``worst`` parameter.
        """
        return self._diagnostics.copy()

    @abstractmethod
    def _build_default_summary(self) -> pd.DataFrame: ...

    @abstractmethod
    def _compute_diagnostics(self) -> pd.DataFrame: ...

    @abstractmethod
    def _estimate_criterion(self, name: CriterionName, unit: str) -> Criterion: ...

    @abstractmethod
    def _build_datasets(self) -> dict[str, xr.Dataset]: ...

    @abstractmethod
    def _format_header(self) -> list[str]: ...

    @cached_property
    def _diagnostics(self) -> pd.DataFrame:
        return self._compute_diagnostics()

    def _get_criterion(self, name: CriterionName, unit: str) -> Criterion:
        key = (name, str(unit))
        if key not in self._criteria:
            self._criteria[key] = self._estimate_criterion(name, unit)
        return self._criteria[key]

    def _format_run(self) -> list[str]:
        settings = self.run.settings
        return [
            f"{settings.chains} chains of {settings.draws:,} draws, seed {settings.seed}",
            *(diagnostics.list_problems(self._diagnostics) or ["All diagnostics pass."]),
        ]

    def _build_printed_summary(self) -> pd.DataFrame:
        table = self._build_default_summary()[[*summaries.SUMMARY_COLUMNS, "ess_bulk", "r_hat"]]
        return table.round(3).round({"ess_bulk": 0})

    def __repr__(self) -> str:
        table = self._build_printed_summary().to_string(max_rows=MAX_PRINTED_ROWS)
        return "\n".join([*self._format_header(), "", table])

    def _repr_html_(self) -> str:
        header = "<br>".join(map(html.escape, self._format_header()))
        table = self._build_printed_summary().to_html(max_rows=MAX_PRINTED_ROWS)
        # The classes stop a notebook from typesetting labels that contain dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore"><p>{header}</p>{table}</div>'

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "idata"}
