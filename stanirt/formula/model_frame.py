"""The model frame: the variables and outcomes of the rows in a likelihood."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from stanirt.core.indexing import find_unique_rows
from stanirt.formula.terms import Term, build_model_matrix, get_variable_keys
from stanirt.formula.variables import VariableMap, take_rows


@dataclass(frozen=True, eq=False)
class ModelFrame:
    """The data of a likelihood, with one element per row in each array.

    `observation` is the index of each row's observation, which consists of adjacent rows.
    """

    variables: VariableMap
    outcome: np.ndarray
    trials: np.ndarray
    observation: np.ndarray

    def __len__(self) -> int:
        return len(self.outcome)

    def get_offset(self, key: str | None) -> np.ndarray:
        """Return the offset that the variable `key` holds, or zeros for a model without one."""
        return np.zeros(len(self)) if key is None else self.variables[key].key

    def take(self, rows: np.ndarray | slice) -> ModelFrame:
        variables = take_rows(self.variables, rows)
        return ModelFrame(variables, self.outcome[rows], self.trials[rows], self.observation[rows])

    def take_outcomes(self, rows: np.ndarray | slice) -> ModelFrame:
        """Select rows and omit the variables, which are not needed to evaluate a density."""
        return ModelFrame({}, self.outcome[rows], self.trials[rows], self.observation[rows])

    def merge_rows(self, keys: Sequence[str]) -> ModelFrame:
        """Merge rows that are equal in the variables `keys`, summing their outcomes and trials."""
        key_columns = [self.variables[key].key for key in keys]
        unique_indices, inverse_indices = find_unique_rows(key_columns, len(self))
        merged_count = len(unique_indices)
        return ModelFrame(
            variables={key: self.variables[key].take(unique_indices) for key in keys},
            outcome=np.bincount(inverse_indices, self.outcome, merged_count),
            trials=np.bincount(inverse_indices, self.trials, merged_count),
            observation=np.arange(merged_count),
        )


def build_merged_matrix(
    terms: Sequence[Term], frame: ModelFrame
) -> tuple[sparse.csr_array, ModelFrame]:
    """Merge rows that are equal in the terms' variables; return their model matrix and frame."""
    merged_frame = frame.merge_rows(get_variable_keys(terms))
    matrix = build_model_matrix(terms, merged_frame.variables, len(merged_frame))
    return matrix, merged_frame
