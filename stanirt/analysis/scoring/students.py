"""Scoring of new students from their test scores and covariates, without a refit."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit

from stanirt.analysis.scoring.scores import score_levels
from stanirt.analysis.summary.effects import build_ability_table
from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_list
from stanirt.core.indexing import find_unique_rows
from stanirt.data.scores import Counts, build_score_table
from stanirt.formula.model_frame import ModelFrame
from stanirt.formula.terms import GroupSpec, build_model_matrix
from stanirt.posterior.integration import Integrator
from stanirt.posterior.likelihood import assign_row_levels
from stanirt.posterior.population import remove_groups
from stanirt.posterior.posterior import Posterior
from stanirt.spec.student_model import list_student_covariates
from stanirt.spec.table_model import build_table_frame, get_row_labels

# The integration points per student and posterior draw.
POINT_COUNT = 16


def score_students(
    posterior: Posterior,
    scores: Counts,
    trials: Counts | int,
    covariates: pd.DataFrame | None,
    seed: int,
    interval: float,
) -> pd.DataFrame:
    """Summarise the posterior abilities of new students under a calibration's `posterior`."""
    spec = posterior.spec
    student_group = spec.person_group
    assert student_group is not None
    column_names = list_student_covariates(spec)
    if column_names and covariates is None:
        raise StanirtError(
            f"This model's formula uses {format_list(column_names)}. Pass a table with the new "
            "students' values as covariates=."
        )
    if covariates is not None and not column_names:
        raise StanirtError("covariates= applies only to a model with formula=. Omit it.")
    table = build_score_table(scores, trials, covariates, column_names, "covariates")
    frame = build_table_frame(remove_groups(posterior, [student_group]).spec, table, True)

    # Students with equal scores, trials and covariates have the same posterior.
    keys = [frame.outcome, frame.trials, *(variable.key for variable in frame.variables.values())]
    unique_indices, inverse_indices = find_unique_rows(keys, len(frame))
    unique_frame = frame.take(unique_indices)

    # Students share a prior SD if they have the same loadings on the effects of new levels.
    loadings = _build_new_level_loadings(posterior, unique_frame)
    keys = [column for matrix in loadings.values() for column in matrix.T]
    first_rows, pattern_indices = find_unique_rows(keys, len(unique_frame))
    summaries = []
    for pattern_index, row in enumerate(first_rows):
        rows = np.flatnonzero(pattern_indices == pattern_index)
        row_loadings = {group: matrix[row] for group, matrix in loadings.items()}
        merged_posterior = _merge_new_effects(posterior, student_group, row_loadings)
        pattern_frame = assign_row_levels(unique_frame.take(rows), student_group)
        integrator = Integrator(merged_posterior, pattern_frame, student_group, seed)
        summaries.append(_summarise_abilities(integrator, seed, interval).set_axis(rows))
    summary = pd.concat(summaries).loc[inverse_indices]
    return build_ability_table(frame, get_row_labels(table.index), summary)


def _build_new_level_loadings(
    posterior: Posterior, frame: ModelFrame
) -> dict[GroupSpec, np.ndarray]:
    """Return the model matrix of each group of students, with 0 in the rows of fitted levels."""
    spec = posterior.spec
    loadings = {}
    for group in spec.groups:
        if group is not spec.person_group:
            is_new = frame.variables[group.variable_key].key >= len(spec.get_levels(group))
            matrix = build_model_matrix(group.terms, frame.variables, len(frame))
            loadings[group] = matrix.toarray() * is_new[:, None]
    return loadings


def _merge_new_effects(
    posterior: Posterior, student_group: GroupSpec, loadings: dict[GroupSpec, np.ndarray]
) -> Posterior:
    """Return the posterior in which the student's effect includes those of the new levels.

    One score informs only the sum of these independent normal effects, and their variances add.
    """
    sd_name = f"sd_{student_group.name}"
    variance = posterior.values[sd_name] ** 2
    new_groups = [group for group, weights in loadings.items() if weights.any()]
    for group in new_groups:
        cholesky_factor = posterior.compute_cholesky_factor(group)
        scaled_weights = np.einsum("i,ijs->js", loadings[group], cholesky_factor)
        variance = variance + (scaled_weights**2).sum(axis=0)
    posterior = replace(posterior, values=posterior.values | {sd_name: np.sqrt(variance)})
    return remove_groups(posterior, new_groups)


def _summarise_abilities(integrator: Integrator, seed: int, interval: float) -> pd.DataFrame:
    """Summarise the ability of each row of `integrator`, which is a level of its own."""

    def compute_abilities(effects: np.ndarray, row_slice: slice) -> np.ndarray:
        predictor, _ = integrator.predictor.compute_components(row_slice)
        predictor = predictor.map_components(lambda values: values[:, None])
        return expit(predictor.compute_eta(effects))

    return score_levels(integrator, compute_abilities, POINT_COUNT, seed, interval)
