"""The fitted model, and loading it from a file."""

from collections.abc import Iterable
from typing import Literal

import numpy as np
import pandas as pd
import xarray as xr

from stanirt.analysis.comparison import criteria
from stanirt.analysis.criterion import Criterion
from stanirt.analysis.summary import diagnostics, summaries
from stanirt.api.calibration import Calibration
from stanirt.api.results.parameters import ParameterMethods
from stanirt.api.results.persons import PersonMethods
from stanirt.api.results.predictions import PredictionMethods
from stanirt.api.sampled_fit import CriterionName, SampledFit
from stanirt.api.stan_fit import StanFit
from stanirt.io import arviz_adapter, storage
from stanirt.io.files import PathLike
from stanirt.posterior.posterior import Posterior
from stanirt.sampler.settings import Run
from stanirt.spec import formatting


class Fit(ParameterMethods, PersonMethods, PredictionMethods, SampledFit):
    """Posterior draws of a model, and the results that follow from them.

    A model's ``fit`` method and `load` return one. It is not constructed directly.

    Parameters
    ----------
    posterior : Posterior
        The draws and the model's specification.
    sample_stats : dict of numpy.ndarray
        The sampler's statistics, as chains by draws.
    run : Run
        The record of how the draws were made.

    Attributes
    ----------
    run : Run
        The ``program``, sampler ``settings``, ``attempts``, ``seconds`` and library ``versions``.
    """

    def __init__(self, posterior: Posterior, sample_stats: dict[str, np.ndarray], run: Run) -> None:
        super().__init__(sample_stats, run)
        self.posterior = posterior

    def summary(
        self,
        variables: Iterable[str] | str | None = None,
        *,
        interval: float = 0.95,
        names: Literal["stanirt", "brms"] = "stanirt",
    ) -> pd.DataFrame:
        """Summarise the posterior of each parameter.

        Parameters
        ----------
        variables : str or list of str, optional
            The rows to select: a variable such as ``"b"`` or ``"r_item"``, a term such as
            ``"age"``, a level such as an item or a trait, a row's name, or a pattern in which ``*``
            is any text. The default is all but the group-level effects.
        interval : float, default 0.95
            The probability mass of the equal-tailed interval from ``lower`` to ``upper``.
        names : {"stanirt", "brms"}, default "stanirt"
            The naming convention of the rows.

        Returns
        -------
        pandas.DataFrame
            A row per parameter, with its mean, SD and interval, Monte Carlo standard errors,
            effective sample sizes and R-hat. ``prior_only`` marks effects that no data informs.

        References
        ----------
        Vehtari, A., Gelman, A., Simpson, D., Carpenter, B. and Bürkner, P.-C. (2021).
        Rank-normalization, folding, and localization: an improved R-hat for assessing convergence
        of MCMC. *Bayesian Analysis*, 16(2), 667-718.

        Examples
        --------
        >>> import stanirt as si
        >>> wide = si.datasets.verbal_aggression().iloc[:, 2:8]
        >>> fit = si.IRTree(wide, si.Tree.linear(["no", "perhaps", "yes"])).fit(seed=1)
        >>> list(fit.summary("sd_person").index)
        ['sd_person[node[node1]]', 'sd_person[node[node2]]']
        """
        return summaries.build_summary(self.posterior, variables, interval, names)

    def loo(self, unit: str = "response") -> Criterion:
        """Estimate leave-one-out cross-validation by Pareto-smoothed importance sampling.

        Parameters
        ----------
        unit : str, default "response"
            What is left out. ``"response"`` is one response or table row, and compares any models
            of the same data. ``"node"`` is one node row, as in brms. ``"person"``, or the name of
            a grouping factor, is a whole level, whose effects are integrated out.

        Returns
        -------
        Criterion
            The expected log predictive density, its standard error and the pointwise values.

        References
        ----------
        Vehtari, A., Gelman, A. and Gabry, J. (2017). Practical Bayesian model evaluation using
        leave-one-out cross-validation and WAIC. *Statistics and Computing*, 27(5), 1413-1432.

        Examples
        --------
        >>> import stanirt as si
        >>> wide = si.datasets.verbal_aggression().iloc[:, 2:8]
        >>> fit = si.IRTree(wide, si.Tree.linear(["no", "perhaps", "yes"])).fit(seed=1)
        >>> len(fit.loo("person").pointwise)
        316
        """
        return self._get_criterion("loo", unit)

    def waic(self, unit: str = "response") -> Criterion:
        """Compute the widely applicable information criterion.

        Parameters
        ----------
        unit : str, default "response"
            The unit of prediction, as in `Fit.loo`.

        Returns
        -------
        Criterion
            The expected log predictive density, its standard error and the pointwise values.
        """
        return self._get_criterion("waic", unit)

    def save(self, path: PathLike) -> None:
        """Write the draws, the model and its data to one netCDF file, which `load` reads.

        Parameters
        ----------
        path : str or os.PathLike
            The file to write. An existing file is replaced atomically.
        """
        result = storage.SavedResult(self.posterior, self._sample_stats, self.run)
        storage.write_result(result, path)

    def report(self, path: PathLike) -> None:
        """Write a self-contained HTML page on the data, the model and the results.

        Parameters
        ----------
        path : str or os.PathLike
            The file to write. An existing file is replaced atomically.
        """
        from stanirt.reports.page import report  # Imports matplotlib, which is slow.

        report(self, path)

    def _build_default_summary(self) -> pd.DataFrame:
        return self.summary()

    def _compute_diagnostics(self) -> pd.DataFrame:
        return diagnostics.compute_diagnostics(self.posterior, self._sample_stats)

    def _estimate_criterion(self, name: CriterionName, unit: str) -> Criterion:
        return criteria.estimate_criterion(self.posterior, name, unit)

    def _build_datasets(self) -> dict[str, xr.Dataset]:
        return {
            "posterior": arviz_adapter.build_parameter_dataset(self.posterior),
            "sample_stats": arviz_adapter.build_sample_stats(self.posterior, self._sample_stats),
            "log_likelihood": arviz_adapter.build_log_likelihood(self.posterior),
            "log_prior": arviz_adapter.build_log_prior(self.posterior),
            "observed_data": arviz_adapter.build_observed_data(self.spec),
        }

    def _format_header(self) -> list[str]:
        return [
            f"{formatting.format_title(self.spec)}: {self.spec.formula.strip()}",
            formatting.format_counts(self.spec),
            *self._format_run(),
            *diagnostics.list_unbounded_sd_warnings(self.posterior),
            formatting.format_effect_scale(self.spec),
        ]


def load(path: PathLike) -> Fit | StanFit | Calibration:
    """Read a saved fit or calibration. This needs no CmdStan, and runs no code from the file.

    Parameters
    ----------
    path : str or os.PathLike
        A file written by `Fit.save`, `StanFit.save` or `Calibration.save`.

    Returns
    -------
    Fit, StanFit or Calibration
        The object that was saved.

    Examples
    --------
    >>> import stanirt as si
    >>> si.StudentAbility([1, 0, 10, 4], trials=10).fit(seed=1).save("students.nc")
    >>> si.load("students.nc").run.settings.seed
    1
    """
    result = storage.read_result(path)
    if isinstance(result, storage.SavedStanResult):
        return StanFit(result.posterior, result.stats, result.run)
    if result.run is None:
        return Calibration(result.posterior)
    return Fit(result.posterior, result.stats, result.run)
