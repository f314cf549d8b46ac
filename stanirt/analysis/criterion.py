"""The result of LOO or WAIC."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from stanirt.core.formatting import format_count

MAX_PARETO_K = 0.7
MAX_P_WAIC = 0.4


def compute_sum_standard_error(values: np.ndarray) -> float:
    """Return the standard error of the sum of independent `values`, or NaN for fewer than two."""
    # This equals len(values) * scipy.stats.sem(values), without the slow import of scipy.stats.
    if len(values) < 2:
        return float("nan")
    return float(np.sqrt(len(values)) * values.std(ddof=1))


@dataclass(frozen=True, eq=False, repr=False)
class Criterion:
    """An estimate of a model's out-of-sample predictive accuracy.

    `Fit.loo` and `Fit.waic` return instances of this class. Each parameter is also an attribute.

    Parameters
    ----------
    name : {"loo", "waic"}
        The estimator.
    unit : str
        The unit that is held out, such as ``"response"`` or ``"person"``. See `Fit.loo`.
    pointwise : pandas.DataFrame
        One row per unit, with the columns ``elpd`` and ``p``. LOO adds the diagnostic
        ``pareto_k``. If effects were marginalised, there is also ``integration_error``.
    integration_error : float or None
        The numerical error in `elpd` from marginalising effects, or None if none were.
    pareto_k_limit : float, default 0.7
        The largest ``pareto_k`` at which LOO is reliable. For S draws it is
        ``min(1 - 1 / log10(S), 0.7)``.

    See Also
    --------
    compare : Rank several fits by a criterion.

    References
    ----------
    Vehtari, A., Gelman, A. and Gabry, J. (2017). Practical Bayesian model evaluation using
    leave-one-out cross-validation and WAIC. *Statistics and Computing*, 27(5), 1413-1432.

    Examples
    --------
    >>> import stanirt as si
    >>> fit = si.StudentAbility([1, 8, 9, 2, 4, 3, 2, 9, 5, 8], trials=10).fit(seed=1)
    >>> loo = fit.loo()
    >>> len(loo.pointwise)
    10
    >>> loo.deviance == -2 * loo.elpd
    True
    """

    name: str
    unit: str
    pointwise: pd.DataFrame
    integration_error: float | None
    pareto_k_limit: float = MAX_PARETO_K

    @property
    def elpd(self) -> float:
        """The expected log pointwise predictive density, summed over units; higher is better."""
        return float(self.pointwise["elpd"].sum())

    @property
    def se(self) -> float:
        """The standard error of `elpd`."""
        return compute_sum_standard_error(self.pointwise["elpd"].to_numpy())

    @property
    def p(self) -> float:
        """The effective number of parameters."""
        return float(self.pointwise["p"].sum())

    @property
    def deviance(self) -> float:
        """The value ``-2 * elpd``, which the R package loo reports as ``looic`` or ``waic``."""
        return -2 * self.elpd

    @property
    def deviance_se(self) -> float:
        """The standard error of `deviance`."""
        return 2 * self.se

    @property
    def n_unreliable(self) -> int:
        """The number of units with ``pareto_k`` above its limit (LOO) or ``p`` above 0.4 (WAIC)."""
        if self.name == "loo":
            is_unreliable = self.pointwise["pareto_k"] > self.pareto_k_limit
        else:
            is_unreliable = self.pointwise["p"] > MAX_P_WAIC
        return int(is_unreliable.sum())

    def __repr__(self) -> str:
        unit_count = format_count(len(self.pointwise), "unit")
        lines = [
            f"{self.name.upper()} by {self.unit}, over {unit_count}",
            f"  elpd      {self.elpd:12.1f}  (se {self.se:.1f})",
            f"  deviance  {self.deviance:12.1f}  (se {self.deviance_se:.1f})",
            f"  p         {self.p:12.1f}",
        ]
        if self.integration_error is not None:
            lines.append(f"  integration error in elpd: {self.integration_error:.2g}")
        if self.n_unreliable:
            unreliable_count = format_count(self.n_unreliable, "unit")
            if self.name == "loo":
                limit = f"{self.pareto_k_limit:.2g}"
                lines.append(f"  unreliable: {unreliable_count} with Pareto k above {limit}")
            else:
                lines.append(f"  unreliable: {unreliable_count} with p above {MAX_P_WAIC}")
        return "\n".join(lines)
