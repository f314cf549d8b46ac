"""Construction of the `ModelSpec` of a `StudentAbility`, which is a binomial regression."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import sparse

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_value
from stanirt.core.indexing import find_unique_rows
from stanirt.core.labels import LabelLike
from stanirt.data.scores import SCORE_COLUMNS
from stanirt.families.binomial import Binomial
from stanirt.formula.model_frame import ModelFrame
from stanirt.formula.parser import extract_column_names, parse_formula
from stanirt.formula.terms import GroupSpec, build_model_matrix
from stanirt.priors.user_priors import UserPriors
from stanirt.spec.model_spec import ModelSpec
from stanirt.spec.table_model import build_table_spec

FORMULA_PREFIX = "score | trials(trials) ~ "
STUDENT_TERM = " + (1 | student)"
POOLING_TERMS = {"partial": f"1{STUDENT_TERM}", "complete": "1", "none": "0 + student"}
# Why the other kinds of pooling have no formula.
FORMULA_CONFLICTS = {
    "complete": "gives all students one ability, which leaves no differences to explain",
    "none": "gives each student a free coefficient, which absorbs every covariate and group effect",
}


def list_formula_columns(formula: str | None, pooling: str) -> list[str]:
    """Validate the ``formula`` argument, and return the columns of ``data`` that it uses."""
    if formula is None:
        return []
    if pooling != "partial":
        raise StanirtError(
            f'formula= requires pooling="partial"; pooling={format_value(pooling)} '
            f"{FORMULA_CONFLICTS[pooling]}. For a binomial regression without student effects, "
            "use Model."
        )
    parsed_formula = parse_formula(formula)
    if parsed_formula.response is not None:
        raise StanirtError(
            f"formula={format_value(formula)} has a response, but the response is scores. Pass "
            'only the right-hand side, such as "female + (1 | school)".'
        )
    for name in parsed_formula.columns:
        if name in SCORE_COLUMNS:
            raise StanirtError(
                f"formula={format_value(formula)} uses {format_value(name)}, which is reserved: "
                "the model already has the score, the trials and the term (1 | student). Remove "
                "it from the formula, or rename the column if it means something else."
            )
    return parsed_formula.columns


def build_student_spec(
    table: pd.DataFrame,
    formula: str | None,
    pooling: str,
    user_priors: UserPriors,
    reference: Mapping[str, LabelLike] | None,
) -> ModelSpec:
    """Return the specification for a table from `build_score_table`."""
    terms = POOLING_TERMS[pooling]
    if formula is not None:
        terms = formula.strip().removeprefix("~").lstrip() + STUDENT_TERM
    elif reference:
        raise StanirtError("reference= applies to the factors of formula=. Pass both, or neither.")
    spec = build_table_spec(
        FORMULA_PREFIX + terms, table, Binomial(), user_priors, reference=reference, pooling=pooling
    )
    if spec.has_student_predictors:
        _validate_identification(spec)
    return spec


def get_student_formula(spec: ModelSpec) -> str:
    """Return the ``formula`` argument of a model that has one."""
    return spec.formula.removeprefix(FORMULA_PREFIX).removesuffix(STUDENT_TERM)


def list_student_covariates(spec: ModelSpec) -> list[str]:
    """Return the columns of ``data`` that a model uses."""
    names = (name for key in spec.frame.variables for name in extract_column_names(key))
    return [name for name in dict.fromkeys(names) if name not in SCORE_COLUMNS]


def _validate_identification(spec: ModelSpec) -> None:
    """Reject an SD of intercepts that the scores cannot distinguish from other parameters."""
    frame = spec.frame.take(spec.frame.trials > 0)
    if frame.trials.max() == 1:
        raise StanirtError(
            "No student has more than 1 trial, so the SD between students is confounded with the "
            'scale of the coefficients. Use Model with family="bernoulli".'
        )
    groups = [group for group in spec.groups if any(not term.variables for term in group.terms)]
    for first, second in combinations(groups, 2):
        level_count = _count_combinations(frame, first, second)
        if level_count == _count_combinations(frame, first) == _count_combinations(frame, second):
            raise StanirtError(
                f"Each level of {first.name} is exactly one {second.name}, so the SDs of their "
                f"intercepts are confounded. Remove the intercept by {first.name} from formula."
            )
    matrix = build_model_matrix(spec.get_terms("b"), frame.variables, len(frame))
    for group in groups:
        if _spans_intercepts(matrix, frame, group):
            raise StanirtError(
                f"The population terms of formula can fit a separate mean to each {group.name}, "
                f"so sd_{group.name} is not identified. Remove the terms that distinguish them."
            )


def _count_combinations(frame: ModelFrame, *groups: GroupSpec) -> int:
    """Return the number of combinations of the groups' levels that occur in `frame`."""
    keys = [frame.variables[group.variable_key].key for group in groups]
    return len(find_unique_rows(keys, len(frame))[0])


def _spans_intercepts(matrix: sparse.csr_array, frame: ModelFrame, group: GroupSpec) -> bool:
    """Return whether the columns of `matrix` span the indicators of the group's levels."""
    if matrix.shape[1] < _count_combinations(frame, group):
        return False
    # With probability 1, they span a random combination of the indicators only if they span all.
    codes = frame.variables[group.variable_key].key
    intercepts = np.random.default_rng(0).standard_normal(codes.max() + 1)[codes]
    dense_matrix = matrix.toarray()
    coefficients = np.linalg.lstsq(dense_matrix, intercepts)[0]
    return np.allclose(dense_matrix @ coefficients, intercepts, atol=1e-6)
