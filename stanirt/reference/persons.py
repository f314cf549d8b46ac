"""The covariates of the persons, who have one row each."""

from collections.abc import Sequence

import numpy as np

from stanirt.formula.model_frame import ModelFrame
from stanirt.formula.terms import Term, get_column_traits
from stanirt.reference.arrays import to_dense
from stanirt.spec.model_spec import ModelSpec


def build_person_frame(spec: ModelSpec) -> ModelFrame:
    """Return one row of the model frame for each level of the person group."""
    group = spec.person_group
    assert group is not None
    codes = spec.frame.variables[group.variable_key].key
    rows = np.zeros(len(spec.get_levels(group)), dtype=int)
    rows[codes] = np.arange(len(codes))
    return spec.frame.take(rows)


def build_person_matrix(spec: ModelSpec, terms: Sequence[Term]) -> np.ndarray:
    """Return the covariate of each column of `terms`, which are crossed with the traits."""
    persons = build_person_frame(spec)
    by_trait = [
        to_dense(spec.build_trait_covariates(terms, trait, persons.variables, len(persons)))
        for trait in np.unique(get_column_traits(terms))
    ]
    return np.sum(by_trait, axis=0)
