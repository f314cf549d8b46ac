"""The context and data of ``stan/reference/coefficients.stan``."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import sparse

from stanirt.formula.model_frame import ModelFrame
from stanirt.formula.terms import get_column_labels
from stanirt.kernels.program import StanData
from stanirt.priors.distributions import Prior
from stanirt.reference.arrays import (
    build_matrix,
    find_row_columns,
    is_indicator,
    to_dense,
    to_indices,
)
from stanirt.reference.priors import PriorStatement, build_prior_statements, build_shared_prior
from stanirt.spec.model_spec import ModelSpec

type MatrixColumns = Literal["all", "some"] | None


@dataclass(frozen=True)
class EffectSets:
    """Sets of coefficients that have a common level each, and equal sizes and priors."""

    name: str
    mean_prior: list[PriorStatement]
    deviation_prior: list[PriorStatement]


@dataclass(frozen=True)
class Coefficients:
    """How ``b`` enters the predictor, and its priors.

    Attributes
    ----------
    variable
        The vector in the predictor: ``b``, or ``b_raw`` if the reported ``b`` differs.
    is_generated
        Whether the reported ``b`` depends on other parameters, and is a generated quantity.
    has_index, matrix_columns
        Whether rows select an element by index, and which elements multiply the matrix ``X``.
    prior_variable
        The vector to which `priors` apply.
    """

    variable: str
    is_generated: bool
    is_intercept_only: bool
    has_index: bool
    matrix_columns: MatrixColumns
    has_offset: bool
    has_basis: bool
    prior_variable: str
    priors: list[PriorStatement]
    effect_sets: list[EffectSets]


def build_coefficients(
    spec: ModelSpec, frame: ModelFrame, data: StanData, *, is_generated: bool
) -> Coefficients:
    """Return the template's context, and add its variables to `data`."""
    terms = spec.get_terms("b")
    term_count = len(get_column_labels(terms))
    is_intercept_only = term_count == 1 and not terms[0].variables
    has_index = False
    matrix_columns: MatrixColumns = None
    if not is_intercept_only:
        data["term_count"] = term_count
        if spec.family.is_ordinal:
            # The steps that an item lacks are never read, so any valid index serves.
            thresholds = spec.response_data.instrument.threshold_indices.T
            data["step_term"] = to_indices(np.maximum(thresholds, 0))
        else:
            has_index, matrix_columns = _add_design(spec, frame, term_count, data)
    if spec.offset:
        data["eta_offset"] = frame.get_offset(spec.offset)

    has_basis = spec.coefficient_basis is not None
    if has_basis:
        data["b_basis"] = to_dense(spec.coefficient_basis)
    variable = "b_raw" if has_basis or is_generated else "b"
    prior_variable = variable
    centring = spec.priors.centring[:term_count, :term_count]
    if centring.count_nonzero():
        prior_basis = to_dense(centring + sparse.eye_array(term_count))
        if has_basis and not is_generated and np.array_equal(prior_basis, data["b_basis"]):
            prior_variable = "b"
        else:
            prior_variable = "b_prior"
            data["b_prior_basis"] = prior_basis

    effect_sets = _build_effect_sets(spec, data)
    set_columns = {int(column) for level in spec.priors.common_levels for column in level.columns}
    priors = {
        column: spec.priors.b[column] for column in range(term_count) if column not in set_columns
    }
    return Coefficients(
        variable=variable,
        is_generated=is_generated,
        is_intercept_only=is_intercept_only,
        has_index=has_index,
        matrix_columns=matrix_columns,
        has_offset=bool(spec.offset),
        has_basis=has_basis,
        prior_variable=prior_variable,
        # An unpooled student's log likelihood evaluates the prior of one element at a time.
        priors=build_prior_statements(
            "b", priors, term_count, data, vectorise=spec.pooling != "none"
        ),
        effect_sets=effect_sets,
    )


def _add_design(
    spec: ModelSpec, frame: ModelFrame, term_count: int, data: StanData
) -> tuple[bool, MatrixColumns]:
    """Add an index for a term that consists of indicators, and a matrix for the other terms."""
    has_index = False
    blocks = []
    columns: list[int] = []
    offset = 0
    is_guess_row = build_matrix(spec.get_terms("guessing"), frame).sum(axis=1) > 0
    is_indexed = ~is_guess_row & (frame.trials > 0) if is_guess_row.any() else slice(None)
    for term in spec.get_terms("b"):
        width = len(term.columns)
        if term.role == "base":
            matrix = build_matrix([term], frame)
            if not has_index and width > 1 and is_indicator(matrix[is_indexed]):
                has_index = True
                row_columns = find_row_columns(matrix)
                data["term"] = np.where(row_columns > width, term_count + 1, offset + row_columns)
            else:
                blocks.append(matrix)
                columns += range(offset, offset + width)
        offset += width
    if not blocks:
        return has_index, None
    data["X"] = to_dense(sparse.hstack(blocks))
    if len(columns) == term_count:
        return has_index, "all"
    data["covariate_count"] = len(columns)
    data["covariate_term"] = to_indices(columns)
    return has_index, "some"


def _build_effect_sets(spec: ModelSpec, data: StanData) -> list[EffectSets]:
    columns_by_form: dict[tuple[int, Prior, Prior], list[np.ndarray]] = {}
    for level in spec.priors.common_levels:
        form = (len(level.columns), level.prior, spec.priors.b[level.columns[0]])
        columns_by_form.setdefault(form, []).append(level.columns)

    effect_sets = []
    for number, (form, columns) in enumerate(columns_by_form.items(), start=1):
        size, mean_prior, deviation_prior = form
        name = f"set{number}" if len(columns_by_form) > 1 else "set"
        data[f"{name}_count"] = len(columns)
        data[f"{name}_size"] = size
        data[f"{name}_term"] = to_indices(columns)
        mean_statements = build_shared_prior(f"{name}_level", mean_prior, data)
        deviation_statements = build_shared_prior(f"{name}_deviation", deviation_prior, data)
        effect_sets.append(EffectSets(name, mean_statements, deviation_statements))
    return effect_sets
