"""The coefficients of covariates, as given or standardised."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from stanirt.analysis.scoring.trait_covariance import TraitPopulation
from stanirt.analysis.summary.cell_logits import drop_person_effects
from stanirt.analysis.summary.summaries import summarise_draws
from stanirt.core.errors import StanirtError
from stanirt.core.indexing import varies_within
from stanirt.core.validation import validate_choice
from stanirt.data.response_data import ResponseData
from stanirt.formula.parser import extract_column_names, strip_backticks
from stanirt.formula.terms import Term, get_column_traits
from stanirt.posterior.posterior import Posterior
from stanirt.spec.model_spec import ModelSpec
from stanirt.spec.person_groups import get_person_columns
from stanirt.spec.traits import get_trait_names

# The factors that index an item model's intercepts, and so are not covariates.
STRUCTURAL_FACTORS = {"item", "node", "stage", "scale", "trait"}


def summarise_regression_effects(
    posterior: Posterior, standardised: bool, interval: float
) -> pd.DataFrame:
    """Summarise the coefficients of each covariate, by the outcome that it predicts."""
    validate_choice("standardised", standardised, (False, True))
    spec = posterior.spec
    is_effect = find_covariate_columns(spec)
    if not is_effect.any():
        raise StanirtError(
            "regression_effects() requires a covariate, and this model has none. Add one to the "
            "formula, or to regression= or groups= of an item model."
        )
    if standardised:
        draws = posterior.values["b"] * _compute_covariate_sds(spec)[:, None]
        draws = draws / _compute_outcome_sds(posterior)
    else:
        draws = drop_person_effects(posterior).reported_values["b"]

    index = pd.MultiIndex.from_tuples(_iterate_labels(spec), names=["outcome", "term"])
    traits = get_column_traits(spec.get_terms("b"))
    columns = np.flatnonzero(is_effect)
    columns = columns[np.argsort(traits[columns], kind="stable")]
    table = pd.DataFrame(summarise_draws(draws[columns], interval), index[columns])
    table.index = table.index.remove_unused_levels()
    return table.assign(excludes_zero=(table["lower"] > 0) | (table["upper"] < 0))


def find_covariate_columns(spec: ModelSpec) -> np.ndarray:
    """Return a mask of the columns of ``b`` whose terms contain a covariate."""
    terms = spec.get_terms("b")
    has_covariate = [bool(list_term_covariates(spec, term)) for term in terms]
    return np.repeat(has_covariate, [len(term.columns) for term in terms])


def list_term_covariates(spec: ModelSpec, term: Term) -> list[str]:
    """Return the covariates in `term`, or none if it has a coefficient per person."""
    keys = (term.uncentred or term).variables
    names = dict.fromkeys(name for key in keys for name in extract_column_names(key))
    if not isinstance(spec.data, ResponseData):
        return [] if spec.pooling == "none" else list(names)
    if not get_person_columns(spec.data).isdisjoint(names):
        return []
    excluded_names = {*STRUCTURAL_FACTORS, str(spec.data.instrument.layout.item)}
    return [name for name in names if name not in excluded_names]


def _iterate_labels(spec: ModelSpec) -> Iterator[tuple[str, str]]:
    """Yield the outcome and the term's label for each column of ``b``."""
    outcome = spec.family.link_scale
    if not isinstance(spec.data, ResponseData):
        outcome = strip_backticks(spec.data.response)
    for term in spec.get_terms("b"):
        if not term.traits:
            yield from ((outcome, column) for column in term.columns)
            continue
        group = spec.person_group
        assert group is not None
        trait_names = get_trait_names(group)
        for trait, column in zip(term.traits, term.columns, strict=True):
            yield trait_names[trait], column.removeprefix(f"{group.columns[trait]}:")


def _compute_covariate_sds(spec: ModelSpec) -> np.ndarray:
    """Return the SD of each column's centred numeric variable, or 1 for a contrast of factors."""
    terms = spec.get_terms("b")
    sds = np.ones(len(terms))
    for index, term in enumerate(terms):
        if term.numerics:
            values = np.prod([spec.frame.variables[key].key for key in term.numerics], axis=0)
            sds[index] = _select_unit_values(spec, values).std(ddof=1)
    return np.repeat(sds, [len(term.columns) for term in terms])


def _select_unit_values(spec: ModelSpec, values: np.ndarray) -> np.ndarray:
    """Return one of `values` for each unit that it describes, such as a person or an item."""
    if not isinstance(spec.data, ResponseData):
        return values
    frame = spec.frame
    items = frame.variables["item"].key.astype(int)
    nodes = frame.variables["node"].key.astype(int)
    cells = nodes * len(spec.data.instrument.items) + items
    persons = spec.data.responses.person.codes[frame.observation]
    for codes in (persons, items, nodes, cells, frame.observation):
        if not varies_within(values, codes).any():
            return values[np.unique(codes, return_index=True)[1]]
    return values


def _compute_outcome_sds(posterior: Posterior) -> np.ndarray:
    """Return the SD of the outcome of each column of ``b``, as columns by draws.

    It is 1 for an effect on the logit or the log rate, which has no observed SD.
    """
    spec = posterior.spec
    traits = get_column_traits(spec.get_terms("b"))
    sds = np.ones((len(traits), posterior.draw_count))
    if spec.family.is_normal:
        sds *= spec.family.compute_prior_scaling(spec.frame, np.zeros(len(spec.frame))).sd
        # The family gives the SD with the divisor n, and the covariates have the divisor n - 1.
        sds *= np.sqrt(len(spec.frame) / (len(spec.frame) - 1))
    elif traits.max() >= 0:
        variances = np.einsum("iis->is", TraitPopulation(posterior).compute_covariance_draws())
        sds[traits >= 0] = np.sqrt(variances[traits[traits >= 0]])
    return sds
