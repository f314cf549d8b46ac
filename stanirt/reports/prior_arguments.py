"""Recover a ``priors`` argument from the resolved priors, which are all that a fit stores."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from stanirt.formula.centring import CentredTerms
from stanirt.formula.terms import GroupSpec, Term, get_column_labels
from stanirt.formula.variables import get_factor
from stanirt.priors.distributions import Prior
from stanirt.priors.resolution import ITEM_PRIORS, SUBPOPULATION_PRIORS, Priors, resolve_priors
from stanirt.priors.user_priors import UserPriors
from stanirt.spec.acquiescence import pool_acquiescence_effects
from stanirt.spec.builder import list_model_effect_sets
from stanirt.spec.model_spec import ModelSpec

type PriorArgument = dict[str, str]


def recover_prior_argument(spec: ModelSpec) -> PriorArgument | None:
    """Return a short argument that resolves to the model's priors, or None if none is found."""
    candidates = []
    for preset in ({}, {"preset": "brms"}):
        argument = preset | dict(_list_differences(spec, _resolve_argument(spec, preset)))
        if not dict(_list_differences(spec, _resolve_argument(spec, argument))):
            candidates.append(argument)
    if not candidates:
        return None
    argument = min(candidates, key=len)
    # An explicit prior also changes the centring and the contrasts, even if it equals the default.
    if "preset" not in argument:
        for group in spec.groups:
            if _is_uncentred(spec, group) and not any(
                key.startswith(f"sd_{group.name}") for key in argument
            ):
                argument |= _list_sd_entries(spec, group, np.ones(len(group.columns), bool))
    for term in spec.population:
        if term.parameter in SUBPOPULATION_PRIORS and _has_independent_contrasts(spec, term):
            key, prior = SUBPOPULATION_PRIORS[term.parameter]
            argument.setdefault(key, _format_prior(prior))
    return argument


def _resolve_argument(spec: ModelSpec, argument: PriorArgument) -> Priors:
    terms = spec.get_terms("b")
    b_terms = CentredTerms.from_uncentred(terms)
    if spec.coefficient_basis is not None:
        b_terms = CentredTerms(terms, spec.coefficient_basis)
    priors = resolve_priors(
        UserPriors(argument),
        b_terms,
        [term for term in spec.population if term.parameter != "b"],
        spec.groups,
        spec.frame,
        spec.family.compute_prior_scaling(spec.frame, spec.frame.get_offset(spec.offset)),
        list_model_effect_sets(spec.family, terms, spec.frame, spec.data),
        has_sigma=spec.family.is_normal,
        has_thresholds=spec.family.is_ordinal,
    )
    return (
        pool_acquiescence_effects(replace(spec, priors=priors)).priors if spec.is_tree else priors
    )


def _list_differences(spec: ModelSpec, other: Priors) -> Iterator[tuple[str, str]]:
    """Yield the key and the text of each of the model's priors that differs from `other`."""
    priors = spec.priors
    is_different = np.array(
        [first != second for first, second in zip(priors.b, other.b, strict=True)]
    )
    is_different |= _flag_common_levels(priors) != _flag_common_levels(other)
    is_proper = np.array([prior.distribution != "flat" for prior in priors.b])
    is_different |= is_proper & (
        sparse.csr_array(abs(priors.centring - other.centring)).sum(axis=1) > 1e-9
    )

    columns = get_column_labels(spec.get_terms("b"))
    offset = 0
    for term in spec.population:
        rows = slice(offset, offset + term.free_count - term.pooled_count)
        offset = rows.stop
        if term.pooled_count and priors.sd[term.parameter] != other.sd[term.parameter]:
            yield f"sd_{term.parameter}", _format_prior(priors.sd[term.parameter][0])
        if term.parameter == "b":
            # Several terms of a latent regression can have the same label.
            is_unique = [entry.label for entry in spec.get_terms("b")].count(term.label) == 1
            keys = [f"b[{column}]" for column in columns[rows]]
            common_key = f"b[{term.label}]" if is_unique else None
            yield from _list_entries(common_key, keys, priors.b[rows], is_different[rows])
        elif is_different[rows].any():
            key, _ = (SUBPOPULATION_PRIORS | ITEM_PRIORS)[term.parameter]
            yield key, _format_prior(priors.b[rows][0])

    for group in spec.groups:
        sd_pairs = zip(priors.sd[group.name], other.sd[group.name], strict=True)
        yield from _list_sd_entries(spec, group, np.array([a != b for a, b in sd_pairs]))
        if priors.cor[group.name] != other.cor[group.name]:
            yield f"cor_{group.name}", _format_prior(priors.cor[group.name])
    if priors.sigma and priors.sigma != other.sigma:
        yield "sigma", _format_prior(priors.sigma)


def _list_sd_entries(
    spec: ModelSpec, group: GroupSpec, is_selected: np.ndarray
) -> list[tuple[str, str]]:
    priors = spec.priors.sd[group.name]
    names = [f"{'precision' if prior.on_precision else 'sd'}_{group.name}" for prior in priors]
    keys = [f"{name}[{column}]" for name, column in zip(names, group.columns, strict=True)]
    return _list_entries(names[0], keys, priors, is_selected)


def _list_entries(
    common_key: str | None, keys: list[str], priors: Sequence[Prior], is_selected: np.ndarray
) -> list[tuple[str, str]]:
    """Return an entry for each selected prior, or one with `common_key` if it covers them all."""
    if common_key and is_selected.all() and len(set(priors)) == 1:
        return [(common_key, _format_prior(priors[0]))]
    return [
        (keys[index], _format_prior(priors[index]))
        for index in np.flatnonzero(is_selected).tolist()
    ]


def _flag_common_levels(priors: Priors) -> np.ndarray:
    has_level = np.zeros(len(priors.b), bool)
    for level in priors.common_levels:
        has_level[level.columns] = True
    return has_level


def _is_uncentred(spec: ModelSpec, group: GroupSpec) -> bool:
    """Return whether default priors on the group's SDs would centre terms that are uncentred."""
    if group is spec.person_group and any(
        not term.uncentred for term in spec.get_terms("sd_ratio")
    ):
        return True
    has_slopes = any(term.numerics for term in group.terms)
    return has_slopes and group.has_correlations and group.basis is None


def _has_independent_contrasts(spec: ModelSpec, term: Term) -> bool:
    """Return whether `correlate_contrasts` left several contrasts as they were."""
    contrast_count = len(get_factor(spec.frame.variables, term.factors[-1]).levels) - 1
    if contrast_count == 1 or term.basis is None:
        return contrast_count > 1
    effect_count = len(term.columns) // contrast_count
    return (term.basis[:effect_count] @ term.basis[effect_count:].T).count_nonzero() == 0


def _format_prior(prior: Prior) -> str:
    """Format a prior without rounding, which `str` does."""
    if not prior.parameters:
        return prior.distribution
    values = [repr(float(value)).removesuffix(".0") for value in prior.parameters]
    return f"{prior.distribution}({', '.join(values)})"
