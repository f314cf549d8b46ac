"""Ranking of fits by their out-of-sample predictive accuracy."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd

from stanirt.analysis.comparison.alignment import align_observations, assign_unit_levels
from stanirt.analysis.comparison.criteria import CRITERION_FUNCTIONS, estimate_criterion
from stanirt.analysis.comparison.stan_alignment import align_stan_fits
from stanirt.analysis.criterion import Criterion, compute_sum_standard_error
from stanirt.analysis.protocol import FitProtocol, StanFitProtocol
from stanirt.core.errors import StanirtError, StanirtWarning, warn
from stanirt.core.formatting import format_value
from stanirt.core.validation import validate_choice

CRITERION_COLUMNS = ("elpd", "se", "p", "deviance", "deviance_se", "n_unreliable")


def compare(
    fits: Mapping[str, FitProtocol | StanFitProtocol],
    *,
    unit: str = "response",
    criterion: Literal["loo", "waic"] = "loo",
) -> pd.DataFrame:
    """Rank fits of the same observations by their out-of-sample predictive accuracy.

    Observations are matched by label, so the fits may have their data in different orders.

    Parameters
    ----------
    fits : mapping of str to Fit or StanFit
        The fits, by model name. A `StanFit` is compared by its ``log_lik``, so `unit` must be
        ``"response"``. If that has no labels, it is paired by position, with a warning.
    unit : str, default "response"
        The unit that is held out: ``"response"``, ``"node"``, ``"person"`` or the name of a
        grouping factor. See `Fit.loo`. ``"response"`` is valid for any combination of trees and
        ordinal models, whereas ``"node"`` requires that all fits have the same trees. A grouping
        factor must be in at least one model, whose levels are held out from the others too.
    criterion : {"loo", "waic"}, default "loo"
        The estimator: Pareto-smoothed importance sampling leave-one-out cross-validation, or the
        widely applicable information criterion.

    Returns
    -------
    pandas.DataFrame
        One row per fit, in decreasing order of the expected log pointwise predictive density
        (ELPD). ``elpd_diff`` is the ELPD minus that of the best fit, and ``se_diff`` is the
        standard error of this paired difference. ``elpd``, ``se``, ``p``, ``deviance``,
        ``deviance_se`` and ``n_unreliable`` are the attributes of each fit's `Criterion`. ``dse``
        repeats ``se_diff`` under the name that ``arviz.plot_compare`` requires.

    Raises
    ------
    StanirtError
        If the fits have different observations, or if `unit` is invalid for one of them.

    See Also
    --------
    Fit.loo : Leave-one-out cross-validation of one fit.
    Fit.waic : The widely applicable information criterion of one fit.

    References
    ----------
    Vehtari, A., Gelman, A. and Gabry, J. (2017). Practical Bayesian model evaluation using
    leave-one-out cross-validation and WAIC. *Statistics and Computing*, 27(5), 1413-1432.

    Examples
    --------
    These scores vary more than a single ability can explain, so partial pooling ranks first.

    >>> import stanirt as si
    >>> scores = [1, 0, 10, 4, 10, 10, 10, 6, 4, 10, 1, 9, 0, 5, 10, 7, 1, 9, 2, 8]
    >>> fits = {
    ...     pooling: si.StudentAbility(scores, trials=10, pooling=pooling).fit(seed=1)
    ...     for pooling in ("complete", "partial")
    ... }
    >>> si.compare(fits).index.tolist()
    ['partial', 'complete']
    """
    validate_choice("criterion", criterion, CRITERION_FUNCTIONS)
    _validate_fits(fits)
    specs = {name: fit.spec for name, fit in fits.items() if isinstance(fit, FitProtocol)}
    if len(specs) == len(fits):
        indices = align_observations(specs, unit)
        unit_factors = assign_unit_levels(specs, unit, indices)
    else:
        indices = align_stan_fits(fits, unit)
        unit_factors = {}
    results: dict[str, Criterion] = {}
    for name, fit in fits.items():
        if name in unit_factors and isinstance(fit, FitProtocol):
            estimate = partial(
                estimate_criterion, fit.posterior, criterion, unit, unit_factors[name]
            )
        else:
            estimate = partial(getattr(fit, criterion), unit)
        results[name] = _call_with_warning_prefix(estimate, f"Model {format_value(name)}: ")

    ranked_names = sorted(results, key=lambda name: -results[name].elpd)
    best_name = ranked_names[0]
    pointwise_elpd = {name: _align_elpd(results[name], indices[name]) for name in ranked_names}
    records = []
    for name in ranked_names:
        differences = pointwise_elpd[name] - pointwise_elpd[best_name]
        record = {
            "elpd_diff": results[name].elpd - results[best_name].elpd,
            "se_diff": compute_sum_standard_error(differences),
        }
        record |= {column: getattr(results[name], column) for column in CRITERION_COLUMNS}
        record["dse"] = record["se_diff"]
        records.append(record)
    return pd.DataFrame(records, index=pd.Index(ranked_names, name="model", tupleize_cols=False))


def _call_with_warning_prefix(estimate: Callable[[], Criterion], prefix: str) -> Criterion:
    """Call `estimate`, and reissue its warnings with `prefix` before each `StanirtWarning`."""
    with warnings.catch_warnings(record=True, action="always", category=StanirtWarning) as records:
        result = estimate()
    for record in records:
        if issubclass(record.category, StanirtWarning):
            warn(f"{prefix}{record.message}", record.category)
        else:
            warnings.warn_explicit(record.message, record.category, record.filename, record.lineno)
    return result


def _validate_fits(fits: object) -> None:
    values = list(fits.values()) if isinstance(fits, Mapping) else []
    if not values or not all(isinstance(value, FitProtocol | StanFitProtocol) for value in values):
        raise StanirtError(
            'fits must be a non-empty dict of fits, such as {"one": fit1, "two": fit2}.'
        )


def _align_elpd(result: Criterion, observation_indices: np.ndarray | slice) -> np.ndarray:
    """Return the pointwise ELPD in an order of units that is the same for all fits."""
    elpd = result.pointwise["elpd"]
    if result.unit in ("response", "node"):
        return elpd.to_numpy()[observation_indices]
    level_labels = elpd.index.map(str)
    return elpd.set_axis(level_labels).sort_index().to_numpy()
