"""Comparison of a fit's posterior means and SDs with a reference from R."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.sparse.linalg import spsolve
from scipy.special import ndtri

from stanirt.analysis.protocol import FitProtocol, StanFitProtocol
from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_value
from stanirt.formula.terms import build_model_matrix
from stanirt.io.files import PathLike
from stanirt.posterior.posterior import Posterior
from stanirt.posterior.variables import get_variables
from stanirt.r.matching import ParameterMatcher
from stanirt.r.reference import read_reference, summarise_chains
from stanirt.reference.posterior import StanPosterior
from stanirt.spec.model_spec import ModelSpec

# The probability that any row of a table disagrees when both samplers are correct.
FAMILYWISE_ERROR_RATE = 0.01
# The minimum tolerance, in posterior SDs, for a reference without Monte Carlo errors.
PUBLISHED_TOLERANCE = 0.15
# MCSE(SD) / MCSE(mean) is 1 / sqrt(2) for independent normal draws.
MIN_MCSE_RATIO = 0.71

PER_LEVEL_NAME = re.compile(r"r_|ability")
CENTRED_INTERCEPT_NAME = "the intercept at the other terms' means"


def crosscheck(
    fit: FitProtocol | StanFitProtocol,
    path: PathLike,
    *,
    names: Mapping[str, str] | None = None,
    encoding: str = "utf-8",
) -> pd.DataFrame:
    """Compare a fit's posterior means and SDs with a reference from R.

    Parameters
    ----------
    fit : Fit or StanFit
        The fit to check. A variable without labels is matched by Stan's name, such as ``mu[2]``.
    path : str or path-like
        A CSV file that contains brms draws, a brms summary (from ``summarise_draws()``,
        ``posterior_summary()`` or ``summary()``), a coda summary, or the columns ``variable``,
        ``mean`` and ``sd``.
    names : mapping of str to str, optional
        The stanirt name of each reference parameter that does not have a brms or stanirt name, as
        in ``{"beta": "b[Intercept]"}``. A whole variable is mapped by 1-based index, so
        ``{"q": "ability"}`` covers ``q[1]``, ``q[2]`` and so on. ``precision_<group>`` denotes
        the inverse square of ``sd_<group>``. By default, no names are mapped.
    encoding : str, default "utf-8"
        The text encoding of the file.

    Returns
    -------
    pandas.DataFrame
        One row per parameter of the reference, indexed by its name there, with these columns:

        - ``parameter``: the matching stanirt parameter. It is missing if there is no unique match.
        - ``mean``, ``reference_mean``, ``sd``, ``reference_sd``: the posterior moments.
        - ``difference_in_sds``: ``mean - reference_mean``, in posterior SDs.
        - ``difference_in_mcse``: the same difference in combined Monte Carlo standard errors, or
          NaN if the reference has neither Monte Carlo errors nor effective sample sizes.
        - ``agrees``: whether both the mean and the SD are within tolerance. It is False for a
          parameter without a match.

    Raises
    ------
    StanirtError
        If the file has none of the supported formats, or `names` maps to an unknown parameter.

    Notes
    -----
    The tolerance is a multiple of the combined Monte Carlo standard error [1]_, plus the rounding
    error of the reference. The multiple is Bonferroni-corrected, so that two correct samplers
    disagree in at most about 1% of tables. If the reference has no Monte Carlo errors, the
    tolerance is at least 0.15 posterior SD.

    References
    ----------
    .. [1] Vehtari, A., Gelman, A., Simpson, D., Carpenter, B. and Bürkner, P.-C. (2021).
       Rank-normalization, folding, and localization: An improved R-hat for assessing convergence
       of MCMC. Bayesian Analysis, 16(2), 667-718.

    Examples
    --------
    Under complete pooling and a uniform prior, 15 correct responses out of 30 give a Beta(16, 16)
    posterior, whose mean is 0.50 and whose SD is 0.09.

    >>> import stanirt as si
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> priors = {"b": "logistic(0, 1)"}
    >>> fit = si.StudentAbility([4, 5, 6], 10, pooling="complete", priors=priors).fit(seed=1)
    >>> with TemporaryDirectory() as directory:
    ...     path = Path(directory, "reference.csv")
    ...     _ = path.write_text("variable,mean,sd\\nq,0.50,0.09\\n")
    ...     table = si.crosscheck(fit, path, names={"q": "ability[0]"})
    >>> table["agrees"].to_dict()
    {'q': True}
    """
    if not isinstance(fit, FitProtocol | StanFitProtocol):
        raise StanirtError(
            f"crosscheck takes a fit as its first argument; got {type(fit).__name__}. "
            "Pass the result of model.fit()."
        )
    reference = read_reference(path, encoding)
    posterior = fit.posterior if isinstance(fit, FitProtocol) else fit.stan_posterior
    parameter_names, draws = _match_parameters(posterior, reference.index, dict(names or {}))
    if not parameter_names:
        raise StanirtError(
            f"The reference {path} has no parameters. Pass a file with at least one mean and SD."
        )
    summary = summarise_chains(draws, posterior.chains)
    return _compare_moments(parameter_names, summary, reference)


def _match_parameters(
    posterior: Posterior | StanPosterior, reference_names: pd.Index, name_map: dict[str, str]
) -> tuple[list[str | None], np.ndarray]:
    """Return the name and draws that match each reference name, or None and NaN."""
    requested_names = [*reference_names, *name_map.values()]
    include_levels = any(map(PER_LEVEL_NAME.match, requested_names))
    variables = (
        get_variables(posterior) if isinstance(posterior, Posterior) else posterior.variables
    )
    spec = posterior.spec
    matcher = ParameterMatcher(variables, spec, include_levels)
    for target in name_map.values():
        if target not in matcher.variables and matcher.find_element(target, {}) is None:
            raise StanirtError(
                f"names maps to {format_value(target)}, which is not a parameter of this fit. "
                "Use a name from fit.summary()."
            )

    parameter_names: list[str | None] = []
    draws = np.full((len(reference_names), posterior.draw_count), np.nan)
    for row, name in enumerate(reference_names):
        # brms reports the centred intercept as Intercept, and the uncentred one as b_Intercept.
        if name == "Intercept" and "b_Intercept" in reference_names and spec and "b" in variables:
            parameter_names.append(CENTRED_INTERCEPT_NAME)
            draws[row] = _compute_centred_intercept(spec, posterior)
        elif element := matcher.find_element(name, name_map):
            parameter_names.append(element.name)
            draws[row] = matcher.get_draws(element)
        else:
            parameter_names.append(None)
    return parameter_names, draws


def _compute_centred_intercept(spec: ModelSpec, posterior: Posterior | StanPosterior) -> np.ndarray:
    coefficients = posterior.values["b"]
    if isinstance(posterior, StanPosterior) and spec.coefficient_basis is not None:
        # A program's b is on the user's scale, and the model matrix is centred.
        coefficients = spsolve(spec.coefficient_basis, coefficients)
    model_matrix = build_model_matrix(spec.get_terms("b"), spec.frame.variables, len(spec.frame))
    return model_matrix.mean(axis=0) @ coefficients


def _compare_moments(
    parameter_names: list[str | None], summary: dict[str, np.ndarray], reference: pd.DataFrame
) -> pd.DataFrame:
    expected = {column: reference[column].to_numpy(float) for column in reference}
    if "mcse_sd" not in expected:
        # Assume that the reference has the fit's ratio of the two Monte Carlo errors.
        mcse_ratio = np.maximum(summary["mcse_sd"] / summary["mcse_mean"], MIN_MCSE_RATIO)
        expected["mcse_sd"] = expected["mcse_mean"] * mcse_ratio
    has_mcse = ~np.isnan(expected["mcse_mean"])
    # The Bonferroni correction covers two tails of two statistics per parameter.
    critical_value = -ndtri(FAMILYWISE_ERROR_RATE / 4 / len(reference))

    agrees = np.array([name is not None for name in parameter_names])
    combined_mcse = {}
    for statistic in ("mean", "sd"):
        fit_mcse = np.nan_to_num(summary[f"mcse_{statistic}"])
        reference_mcse = np.nan_to_num(expected[f"mcse_{statistic}"])
        combined_mcse[statistic] = np.hypot(fit_mcse, reference_mcse)
        mcse_tolerance = critical_value * combined_mcse[statistic]
        published_tolerance = np.maximum(PUBLISHED_TOLERANCE * summary["sd"], mcse_tolerance)
        tolerance = np.where(has_mcse, mcse_tolerance, published_tolerance)
        tolerance += expected[f"rounding_{statistic}"]
        agrees &= np.abs(summary[statistic] - expected[statistic]) <= tolerance

    difference = summary["mean"] - expected["mean"]
    with np.errstate(divide="ignore", invalid="ignore"):
        columns = {
            "parameter": parameter_names,
            "mean": summary["mean"],
            "reference_mean": expected["mean"],
            "sd": summary["sd"],
            "reference_sd": expected["sd"],
            "difference_in_sds": difference / summary["sd"],
            "difference_in_mcse": np.where(has_mcse, difference / combined_mcse["mean"], np.nan),
            "agrees": agrees,
        }
    return pd.DataFrame(columns, pd.Index(reference.index, name="reference"))
