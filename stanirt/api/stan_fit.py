"""The fit of a Stan program."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import xarray as xr

from stanirt.analysis.comparison.stan_criteria import estimate_stan_criterion
from stanirt.analysis.criterion import Criterion
from stanirt.analysis.summary.stan_summaries import build_stan_summary, compute_stan_diagnostics
from stanirt.api.sampled_fit import CriterionName, SampledFit
from stanirt.core.formatting import format_list
from stanirt.io import stan_adapter, storage
from stanirt.io.files import PathLike
from stanirt.reference.posterior import StanPosterior
from stanirt.sampler.settings import Run


class StanFit(SampledFit):
    """Posterior draws of a Stan program.

    `StanModel.fit` and `load` return one. It is not constructed directly. It has no method that
    depends on the structure of a model, such as `Fit.score`, since an edit can change that.

    Parameters
    ----------
    stan_posterior : StanPosterior
        The draws and the program.
    sample_stats : dict of numpy.ndarray
        The sampler's statistics, as chains by draws.
    run : Run
        The record of how the draws were made.

    Attributes
    ----------
    run : Run
        The sampler ``settings``, the ``seconds`` and the library ``versions``.
    """

    def __init__(
        self, stan_posterior: StanPosterior, sample_stats: dict[str, np.ndarray], run: Run
    ) -> None:
        super().__init__(sample_stats, run)
        self.stan_posterior = stan_posterior

    @property
    def code(self) -> str:
        """The text of the program that was fitted."""
        return self.stan_posterior.program.code

    @property
    def data(self) -> dict[str, object]:
        """The data to which the program was fitted."""
        return self.stan_posterior.program.data

    def summary(
        self, variables: Iterable[str] | str | None = None, *, interval: float = 0.95
    ) -> pd.DataFrame:
        """Summarise the posterior of each parameter and generated quantity.

        Parameters
        ----------
        variables : str or list of str, optional
            Names in ``idata.posterior``, names of rows, or patterns in which ``*`` is any text. The
            default is all variables. For a reference program it is the rows of `Fit.summary` and
            the variables that an edit has added.
        interval : float, default 0.95
            The probability mass of the equal-tailed interval from ``lower`` to ``upper``.

        Returns
        -------
        pandas.DataFrame
            A row per element, with its mean, SD and interval, Monte Carlo standard errors,
            effective sample sizes and R-hat.
        """
        return build_stan_summary(self.stan_posterior, variables, interval)

    def loo(self, unit: str = "response") -> Criterion:
        """Estimate leave-one-out cross-validation from the program's ``log_lik``.

        Parameters
        ----------
        unit : {"response"}, default "response"
            What is left out, which is one element of ``log_lik``.

        Returns
        -------
        Criterion
            The expected log predictive density, its standard error and the pointwise values.
        """
        return self._get_criterion("loo", unit)

    def waic(self, unit: str = "response") -> Criterion:
        """Compute the widely applicable information criterion from the program's ``log_lik``.

        Parameters
        ----------
        unit : {"response"}, default "response"
            The unit of prediction, as in `StanFit.loo`.

        Returns
        -------
        Criterion
            The expected log predictive density, its standard error and the pointwise values.
        """
        return self._get_criterion("waic", unit)

    def save(self, path: PathLike) -> None:
        """Write the draws, the program and its data to one netCDF file, which `load` reads.

        Parameters
        ----------
        path : str or os.PathLike
            The file to write. An existing file is replaced atomically.
        """
        result = storage.SavedStanResult(self.stan_posterior, self._sample_stats, self.run)
        storage.write_result(result, path)

    def _build_default_summary(self) -> pd.DataFrame:
        return self.summary()

    def _compute_diagnostics(self) -> pd.DataFrame:
        seed = self.run.settings.seed
        return compute_stan_diagnostics(self.stan_posterior, self._sample_stats, seed)

    def _estimate_criterion(self, name: CriterionName, unit: str) -> Criterion:
        return estimate_stan_criterion(self.stan_posterior, name, unit)

    def _build_datasets(self) -> dict[str, xr.Dataset]:
        return stan_adapter.build_datasets(self.stan_posterior, self._sample_stats)

    def _format_header(self) -> list[str]:
        return [
            f"Stan program of {format_list(self.stan_posterior.variables)}",
            *self._format_run(),
        ]
