"""Convergence diagnostics of a fit, and the warnings that report them.

R-hat and the effective sample sizes (ESS) are the rank-normalised versions of Vehtari et al.
(2021). E-BFMI is the energy Bayesian fraction of missing information of Betancourt (2016).
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from stanirt.analysis.summary.separation import find_unbounded_sds
from stanirt.analysis.summary.summaries import tabulate_variable
from stanirt.core.formatting import format_count, format_value
from stanirt.core.rng import create_rng
from stanirt.posterior.posterior import Posterior
from stanirt.posterior.variables import PosteriorVariable, get_variables
from stanirt.sampler.convergence import compute_convergence
from stanirt.sampler.grid_tuning import MAX_INTEGRATION_ERROR
from stanirt.sampler.settings import MAX_R_HAT, MIN_ESS, ConvergenceSummary
from stanirt.spec.traits import get_trait_names

MIN_E_BFMI = 0.2
# Per grouping factor. Among many thousands of effects, some R-hat exceeds 1.01 by chance.
MAX_CHECKED_EFFECTS = 200
# A posterior median beyond this suggests that two varying effects are redundant.
MAX_ABSOLUTE_CORRELATION = 0.9


def compute_diagnostics(posterior: Posterior, sampler_stats: dict[str, np.ndarray]) -> pd.DataFrame:
    """Return each diagnostic's value, its limit, whether it passes, and the worst parameter."""
    return tabulate_checks(_tabulate_convergence(posterior), sampler_stats)


def tabulate_checks(
    convergence: pd.DataFrame, sampler_stats: dict[str, np.ndarray]
) -> pd.DataFrame:
    """Return the table of `compute_diagnostics`, from the R-hat and ESS of each parameter."""
    rows: dict[str, tuple[float, float, bool, str]] = {}

    divergence_count = int(sampler_stats["diverging"].sum())
    rows["divergences"] = (divergence_count, 0, divergence_count == 0, "")

    max_r_hat = convergence["r_hat"].max()
    rows["r_hat"] = (max_r_hat, MAX_R_HAT, max_r_hat <= MAX_R_HAT, convergence["r_hat"].idxmax())

    for name in ("ess_bulk", "ess_tail"):
        min_ess = convergence[name].min()
        rows[name] = (min_ess, MIN_ESS, min_ess >= MIN_ESS, convergence[name].idxmin())

    min_e_bfmi = _compute_e_bfmi(sampler_stats["energy"]).min()
    rows["e_bfmi"] = (min_e_bfmi, MIN_E_BFMI, min_e_bfmi >= MIN_E_BFMI, "")

    if (errors := sampler_stats.get("integration_error")) is not None:
        error_sd = float(np.nanstd(errors, ddof=1))
        is_accurate = error_sd <= MAX_INTEGRATION_ERROR
        rows["integration_error"] = (error_sd, MAX_INTEGRATION_ERROR, is_accurate, "")

    index = pd.Index(rows, name="check")
    table = pd.DataFrame(rows.values(), index, columns=["value", "limit", "ok", "worst"])
    return table.astype({"value": float, "limit": float, "ok": bool})


def summarise_convergence(diagnostics: pd.DataFrame) -> ConvergenceSummary:
    """Return the diagnostics that decide whether the sampler is run again."""
    values = diagnostics["value"]
    min_ess = min(values["ess_bulk"], values["ess_tail"])
    return ConvergenceSummary(int(values["divergences"]), values["r_hat"], min_ess)


def list_problems(diagnostics: pd.DataFrame) -> list[str]:
    """Return a message, with a remedy, for each diagnostic that failed."""
    failures = diagnostics[~diagnostics["ok"]].to_dict("index")
    messages = []
    if failure := failures.get("divergences"):
        transitions = format_count(int(failure["value"]), "transition")
        messages.append(
            f"{transitions} diverged after warm-up, so the sampler may have missed part of the "
            "posterior and the estimates may be biased. Give the SDs a prior with lighter tails, "
            "such as normal(0, 2), or increase target_accept=."
        )
    if failure := failures.get("r_hat"):
        messages.append(
            f"The chains have not converged: R-hat is {failure['value']:.3f} for "
            f"{failure['worst']}, and should be at most {MAX_R_HAT}. Refit with more warmup= and "
            "draws=, or simplify the terms that the data identify only weakly."
        )
    if ess_failures := [failures[name] for name in ("ess_bulk", "ess_tail") if name in failures]:
        failure = min(ess_failures, key=lambda row: row["value"])
        messages.append(
            f"The effective sample size (ESS) is too low: {failure['worst']} has only "
            f"{failure['value']:.0f} effective draws, and a reliable credible interval requires "
            f"at least {MIN_ESS}. Refit with more draws=."
        )
    if failure := failures.get("e_bfmi"):
        messages.append(
            "The sampler explores the tails of the posterior slowly: the energy diagnostic "
            f"E-BFMI is {failure['value']:.2f}, and should be at least {MIN_E_BFMI}. Use priors "
            "with lighter tails."
        )
    if failure := failures.get("integration_error"):
        messages.append(
            "The grid on which the traits were integrated out is too coarse: the estimates may be "
            f"off by {failure['value']:.2f} posterior SDs. Refit with marginalize=False."
        )
    return messages


def list_model_warnings(posterior: Posterior) -> list[str]:
    """Return the messages that concern the model and the data, and apply to a converged fit too."""
    return [*list_unbounded_sd_warnings(posterior), *list_correlation_warnings(posterior)]


def list_unbounded_sd_warnings(posterior: Posterior) -> list[str]:
    """Return a message for each SD that only the priors bound."""
    spec = posterior.spec
    messages = []
    for group, column in find_unbounded_sds(posterior):
        parameter = f"sd_{group.name}[{group.columns[column]}]"
        if group is spec.person_group and column in spec.unit_traits:
            parameter += ", which the discriminations absorb"
        messages.append(
            f"The data does not bound the SD {parameter}: the model can predict every response "
            f"exactly (complete separation), as when each level of {group.name} has only the "
            f"lowest or only the highest response. The prior determines this SD and the size of "
            "the effects, and a longer run does not change that. Check the data, or give the SD a "
            'prior with lighter tails, such as priors={"sd": "normal(0, 2)"}.'
        )
    return messages


def list_correlation_warnings(posterior: Posterior) -> list[str]:
    """Return a message for each pair of varying effects with a correlation near 1 or -1."""
    messages = []
    for group in posterior.spec.groups:
        medians = np.median(posterior.get_correlation(group), axis=2)
        names = [format_value(name) for name in get_trait_names(group)]
        is_extreme = np.abs(medians) > MAX_ABSOLUTE_CORRELATION
        for i, j in np.argwhere(np.triu(is_extreme, 1)):
            median = medians[i, j]
            messages.append(
                f"The correlation of {names[i]} and {names[j]} by {group.name} is near "
                f"{np.sign(median):.0f} (posterior median {median:.2f}), so they may be a single "
                "dimension. Compare this fit with a model that has one effect for both."
            )
    return messages


def _tabulate_convergence(posterior: Posterior) -> pd.DataFrame:
    """Return R-hat and ESS of the sampled parameters, including a subsample of the effects."""
    tables = []
    for variable in get_variables(posterior).values():
        if variable.stored_draws is None:
            # These are exact draws from a conditional posterior, so they need no diagnostic.
            continue
        if variable.parameter.is_per_level:
            variable = _subsample_levels(variable, posterior.seed)
        tables.append(tabulate_variable(posterior, variable, compute_convergence))
    # The statistics are undefined for a constant chain, which counts as the worst case.
    return pd.concat(tables).fillna({"r_hat": np.inf, "ess_bulk": 0, "ess_tail": 0})


def _subsample_levels(variable: PosteriorVariable, seed: int) -> PosteriorVariable:
    """Restrict a group's effects to random levels, with at most `MAX_CHECKED_EFFECTS` in all."""
    assert variable.stored_draws is not None
    parameter = variable.parameter
    level_count, term_count = parameter.shape
    permutation = create_rng(seed, "checked").permutation(level_count)
    level_indices = np.sort(permutation[: MAX_CHECKED_EFFECTS // term_count])

    dimension, levels = next(iter(parameter.coordinates.items()))
    coordinates = parameter.coordinates | {dimension: levels[level_indices]}
    draws = variable.stored_draws[level_indices]
    return PosteriorVariable(replace(parameter, coordinates=coordinates), draws.__getitem__, draws)


def _compute_e_bfmi(energy: np.ndarray) -> np.ndarray:
    """Return each chain's E-BFMI, from the Hamiltonian as chains by draws."""
    mean_squared_change = (np.diff(energy) ** 2).mean(axis=1)
    return mean_squared_change / np.maximum(energy.var(axis=1), 1e-300)
