"""Convert the test scores of `StudentAbility` to the table of a binomial regression."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_count, format_list
from stanirt.core.labels import LabelLike, find_label_indices
from stanirt.data.conversion import convert_to_pandas
from stanirt.data.layout import Table
from stanirt.formula.variables import Factor

type Counts = Sequence[float] | Mapping[LabelLike, float] | np.ndarray | pd.Series
"""One count per student. A Series or a dict also labels the students."""

SCORE_COLUMNS = ("score", "trials", "student")


def build_score_table(
    scores: Counts,
    trials: Counts | int | None,
    covariates: pd.DataFrame | None = None,
    column_names: Sequence[str] = (),
    covariates_name: str = "data",
) -> pd.DataFrame:
    """Return a table with `SCORE_COLUMNS`, and the columns `column_names` of `covariates`.

    `trials` and `covariates` are aligned with `scores` by label if both sides have labels, and by
    position otherwise. A scalar `trials` applies to every student. `covariates_name` identifies
    that argument in errors.
    """
    score_series = _to_series(scores, "scores")
    if len(score_series) == 0:
        raise StanirtError("There are no scores; at least one is required.")
    students = _read_students(score_series.index, "scores")

    if pd.api.types.is_list_like(trials):
        trial_series = _to_series(trials, "trials")
        _validate_equal_length(len(score_series), len(trial_series))
        if _has_labels(scores) and _has_labels(trials):
            indices = _match_students(score_series.index, students, trial_series.index, "trials")
            trial_series = trial_series.iloc[indices]
        trials = trial_series.array
    columns = {"score": score_series.array, "trials": trials, "student": students.to_pandas()}

    if covariates is not None:
        table = Table(convert_to_pandas(covariates), covariates_name)
        if len(table.data) != len(score_series):
            raise StanirtError(
                f"{covariates_name} has {format_count(len(table.data), 'row')} for "
                f"{format_count(len(score_series), 'score')}. Pass one row per student."
            )
        indices = np.arange(len(score_series))
        if _has_labels(scores) and _has_labels(covariates):
            labels = table.data.index
            indices = _match_students(score_series.index, students, labels, covariates_name)
        columns |= {name: table[name].array[indices] for name in column_names}
    return pd.DataFrame(columns, index=score_series.index)


def _has_labels(values: object) -> bool:
    return isinstance(values, pd.Series | pd.DataFrame | dict)


def _match_students(
    score_index: pd.Index, students: Factor, index: pd.Index, argument_name: str
) -> np.ndarray:
    """Return the position in `index` of each of `students`, who are read from `score_index`."""
    if index.equals(score_index):
        return np.arange(len(index))
    labels = _read_students(index, argument_name).levels
    location = f"scores, but not in the index of {argument_name}"
    return np.array(find_label_indices(students.levels, labels, "student", location))


def _to_series(values: object, argument_name: str) -> pd.Series:
    values = convert_to_pandas(values)
    if isinstance(values, pd.DataFrame | set) or not pd.api.types.is_list_like(values):
        raise StanirtError(
            f"{argument_name} must be a list or a Series, not {type(values).__name__}."
        )
    dimension_count = getattr(values, "ndim", 1)
    if dimension_count != 1:
        raise StanirtError(f"{argument_name} must have one dimension, not {dimension_count}.")
    return values if isinstance(values, pd.Series) else pd.Series(values)


def _read_students(index: pd.Index, argument_name: str) -> Factor:
    """Return `index` as a factor, rejecting duplicate labels."""
    labels = index.to_flat_index().to_series()
    students = Factor.from_series(labels, f"The index of {argument_name}", sort=False)
    if len(students.levels) < len(index):
        duplicate_indices = np.flatnonzero(np.bincount(students.codes) > 1)
        duplicates = [students.levels[code] for code in duplicate_indices]
        raise StanirtError(
            f"The index of {argument_name} repeats the student {format_list(duplicates)}. Each "
            "student must have a unique label."
        )
    return students


def _validate_equal_length(score_count: int, trials_length: int) -> None:
    if score_count != trials_length:
        raise StanirtError(
            f"scores and trials differ in length: {format_count(score_count, 'score')} and "
            f"{format_count(trials_length, 'value')} of trials, so the positions from "
            f"{min(score_count, trials_length)} onwards are unmatched. Pass one value of trials "
            "per score, or a single integer."
        )
