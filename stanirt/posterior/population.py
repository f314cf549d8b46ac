"""The posterior of a model whose group effects are set to 0, for population-level predictions."""

from collections.abc import Collection
from dataclasses import replace

from stanirt.data.response_data import ResponseData
from stanirt.formula.parser import extract_column_names, quote_name
from stanirt.formula.terms import GroupSpec, get_variable_keys
from stanirt.posterior.posterior import Posterior


def remove_groups(posterior: Posterior, removed_groups: Collection[GroupSpec]) -> Posterior:
    """Return the posterior without these groups. New data needs no column that only they use."""
    spec = posterior.spec
    groups = tuple(group for group in spec.groups if group not in removed_groups)
    terms = [*spec.population, *(term for group in groups for term in group.terms)]
    used_keys = {*get_variable_keys(terms), *filter(None, (spec.offset, spec.sigma_by))}
    used_keys.update(group.variable_key for group in groups)
    names = {name for key in used_keys for name in extract_column_names(key)}
    # The columns inside an expression, such as a centred term, may be stored as variables too.
    used_keys.update(map(quote_name, names), ("item", "node"))
    variables = {key: value for key, value in spec.frame.variables.items() if key in used_keys}

    data = spec.data
    if isinstance(data, ResponseData):
        covariates = tuple(name for name in data.instrument.covariates if name in names)
        data = replace(data, instrument=replace(data.instrument, covariates=covariates))
    frame = replace(spec.frame, variables=variables)
    return replace(posterior, spec=replace(spec, groups=groups, frame=frame, data=data))
