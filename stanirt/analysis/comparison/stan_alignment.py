"""Matching of observations when some of the compared fits are of Stan programs."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from stanirt.analysis.comparison.alignment import align_observations
from stanirt.analysis.comparison.stan_criteria import validate_stan_unit
from stanirt.analysis.protocol import FitProtocol, StanFitProtocol
from stanirt.core.errors import StanirtError, warn
from stanirt.core.formatting import format_list, format_value
from stanirt.posterior.observations import build_unit_index
from stanirt.reference.posterior import LOG_LIKELIHOOD, StanPosterior


def align_stan_fits(
    fits: Mapping[str, FitProtocol | StanFitProtocol], unit: str
) -> dict[str, np.ndarray | slice]:
    """Return for each fit the indices that put its observations in one fit's order.

    A program that keeps a model's responses is matched as that model is. Any other is matched by
    the labels of its ``log_lik``, or else by position.
    """
    validate_stan_unit(unit)
    specs = {}
    other_posteriors: dict[str, StanPosterior] = {}
    for name, fit in fits.items():
        if isinstance(fit, FitProtocol):
            specs[name] = fit.spec
        elif spec := fit.stan_posterior.response_spec:
            specs[name] = spec
        else:
            other_posteriors[name] = fit.stan_posterior
    indices_by_name = align_observations(specs, unit) if specs else {}

    labels_by_name = {name: _get_labels(name, other) for name, other in other_posteriors.items()}
    reference_name = next(iter(specs or other_posteriors))
    if specs:
        reference_labels = build_unit_index(specs[reference_name], unit)
    else:
        reference_labels = labels_by_name[reference_name]
    has_reference_labels = bool(specs) or _has_labels(other_posteriors[reference_name])

    unlabelled_names = []
    for name, labels in labels_by_name.items():
        indices_by_name[name] = slice(None)
        if name == reference_name:
            continue
        if len(labels) != len(reference_labels):
            raise StanirtError(
                f"{format_value(name)} has {len(labels):,} observations and "
                f"{format_value(reference_name)} has {len(reference_labels):,}, so they cannot be "
                "compared. Give log_lik one element for each of the same observations."
            )
        if has_reference_labels and _has_labels(other_posteriors[name]):
            indices_by_name[name] = _match_labels(name, labels, reference_name, reference_labels)
        else:
            unlabelled_names.append(name)
    if unlabelled_names:
        warn(
            f"The observations of {format_list(unlabelled_names)} are paired with those of "
            f"{format_value(reference_name)} by position, and cannot be checked. They must be the "
            "same responses, in the order of `loo().pointwise`. To match them by label, give "
            "log_lik dims= and coords=."
        )
    return indices_by_name


def _get_labels(name: str, posterior: StanPosterior) -> pd.Index:
    try:
        posterior.get_log_likelihood()
    except StanirtError as error:
        raise StanirtError(f"Model {format_value(name)}: {error}") from None
    return posterior.build_observation_index()


def _has_labels(posterior: StanPosterior) -> bool:
    dimensions = posterior.program.dims.get(LOG_LIKELIHOOD)
    return bool(dimensions and set(dimensions) <= set(posterior.program.coords))


def _match_labels(
    name: str, labels: pd.Index, reference_name: str, reference_labels: pd.Index
) -> np.ndarray:
    indices = np.full(len(labels), -1)
    if labels.nlevels == reference_labels.nlevels and reference_labels.is_unique:
        indices = labels.get_indexer(reference_labels)
    if (indices < 0).any():
        label = format_value(reference_labels[indices.argmin()])
        raise StanirtError(
            f"{format_value(name)} lacks the observation {label} of "
            f"{format_value(reference_name)}. Give log_lik the same labels in coords=, or remove "
            "its dims to pair the observations by position."
        )
    return indices
