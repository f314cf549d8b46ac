"""Rejection of flat priors under which the posterior is improper."""

import numpy as np
from scipy import sparse

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_list
from stanirt.formula.model_frame import ModelFrame, build_merged_matrix
from stanirt.formula.terms import GroupSpec, build_model_matrix, get_column_labels
from stanirt.spec.identification import (
    find_collinear_columns,
)
from stanirt.spec.model_spec import ModelSpec

SEPARATION_TOLERANCE = 1e-6


def validate_flat_priors(spec: ModelSpec) -> None:
    """Raise a `StanirtError` if a flat prior is known to give an improper posterior."""
    labels = get_column_labels(spec.get_terms("b"))
    flat_columns = [
        index for index in range(len(labels)) if spec.priors.b[index].distribution == "flat"
    ]
    sd_priors = [prior for priors in spec.priors.sd.values() for prior in priors]
    if spec.is_multi_path and (flat_columns or any(p.distribution == "flat" for p in sd_priors)):
        raise StanirtError(
            "If several paths lead to a category, the likelihood does not vanish as an effect "
            "grows, so a flat prior gives an improper posterior. Specify a proper prior, such as "
            'priors={"b": "normal(0, 3)"}.'
        )
    if flat_columns:
        _validate_flat_coefficients(spec, flat_columns)
    # The likelihood decays as 1 / SD for each informative level, and a flat mean cancels one level.
    min_level_count = 3 if flat_columns else 2
    for group in spec.groups:
        _validate_flat_sds(spec, group, min_level_count)


def _validate_flat_coefficients(spec: ModelSpec, flat_columns: list[int]) -> None:
    terms = spec.get_terms("b")
    if spec.family.is_ordinal and flat_columns[0] < len(terms[0].columns):
        raise StanirtError('The thresholds of an ordinal model require a proper prior for "b".')
    matrix, merged = build_merged_matrix(terms, spec.frame)
    directions = spec.family.find_unbounded_directions(merged)
    has_trials = merged.trials > 0
    unbounded = _find_unbounded_columns(matrix[has_trials][:, flat_columns], directions[has_trials])
    if unbounded:
        labels = get_column_labels(terms)
        names = format_list(labels[flat_columns[index]] for index in unbounded)
        raise StanirtError(
            f"With a flat prior, the posterior of {names} is improper: its rows are all "
            "successes or all failures (separation), or it has no rows. Specify a proper prior, "
            'such as priors={"b": "normal(0, 3)"}.'
        )


def _find_unbounded_columns(matrix: sparse.csr_array, directions: np.ndarray) -> list[int]:
    """Return the columns of a direction along which the likelihood never decreases.

    This is the linear programme for detecting separation. `directions` is the result of
    `Family.find_unbounded_directions`.
    """
    from scipy.optimize import linprog  # Slow to import, and needed only for flat priors.

    column_scales = abs(matrix).max(axis=0).toarray().ravel()
    unidentified = np.flatnonzero(column_scales == 0).tolist() or find_collinear_columns(matrix)
    if unidentified:
        return unidentified
    if not directions.any():
        return []
    matrix = (matrix @ sparse.diags_array(1 / column_scales)).tocsr()
    one_sided = (sparse.diags_array(directions) @ matrix).tocsr()[directions != 0]
    two_sided = matrix[directions == 0]
    solution = linprog(
        -one_sided.sum(axis=0),
        A_ub=-one_sided,
        b_ub=np.zeros(one_sided.shape[0]),
        A_eq=two_sided,
        b_eq=np.zeros(two_sided.shape[0]),
        bounds=(-1, 1),
    )
    if not solution.success or solution.fun >= -SEPARATION_TOLERANCE:
        return []
    return np.flatnonzero(np.abs(solution.x) > SEPARATION_TOLERANCE).tolist()


def _validate_flat_sds(spec: ModelSpec, group: GroupSpec, min_level_count: int) -> None:
    frame = spec.frame
    levels = frame.variables[group.variable_key].key
    for column, prior in enumerate(spec.priors.sd[group.name]):
        if prior.distribution != "flat":
            continue
        loadings = build_model_matrix(group.terms, frame.variables, len(frame)).tocsc()
        rows = loadings[:, [column]].indices
        outcome = np.bincount(levels[rows], frame.outcome[rows])
        trials = np.bincount(levels[rows], frame.trials[rows])
        totals = ModelFrame({}, outcome, trials, np.arange(len(trials)))
        is_informative = (trials > 0) & (spec.family.find_unbounded_directions(totals) == 0)
        if is_informative.sum() < min_level_count:
            raise StanirtError(
                f"With a flat prior, the posterior of sd_{group.name} is improper: it needs "
                f"{min_level_count} levels of {group.name} whose responses are not all at the "
                f"minimum or maximum, and has {is_informative.sum()}. Specify a proper prior, "
                'such as priors={"sd": "student_t(3, 0, 2.5)"}.'
            )
