"""The data of ``stan/blocks/path_data.stan``, for the responses to which several paths lead."""

from dataclasses import dataclass

import numpy as np

from stanirt.kernels.program import StanData


@dataclass(frozen=True)
class PathTable:
    """The rows that the paths of some responses reach, and the factors of each path.

    `factors` is paths by depths by responses. Its entries index the concatenation of the rows'
    probabilities of the outcome 1, those of the outcome 0, a 1 and a 0.
    """

    rows: np.ndarray
    factors: np.ndarray

    @classmethod
    def empty(cls) -> PathTable:
        """Return the table of no responses."""
        return cls(np.zeros(0, int), np.zeros((1, 1, 0), int))

    def build_data(self) -> StanData:
        path_count, max_depth, response_count = self.factors.shape
        is_used = (self.factors != 2 * len(self.rows)).any(axis=2)
        return {
            "path_row_count": len(self.rows),
            "mixture_count": response_count,
            "path_count": path_count,
            "max_path_depth": max_depth,
            "path_depth": np.maximum(is_used.sum(axis=1), 1),
            "path_factor": self.factors + 1,
        }


def separate_paths(paths: np.ndarray) -> tuple[np.ndarray, PathTable]:
    """Split the responses into those with one path and the mixtures of several.

    `paths` is from `MultiPath.get_response_paths`. Returns each row's outcome, which is NaN unless
    the only path of its response reaches it, and the table of the mixtures.
    """
    is_mixture = np.isfinite(paths[:, 1:]).any(axis=(1, 2))
    outcomes = np.where(is_mixture[:, None], np.nan, paths[:, 0]).ravel()
    return outcomes, tabulate_paths(paths, is_mixture) if is_mixture.any() else PathTable.empty()


def tabulate_paths(paths: np.ndarray, is_mixture: np.ndarray) -> PathTable:
    """Return the table of the responses that `is_mixture` selects."""
    is_reached = np.isfinite(paths)
    is_path_row = is_reached.any(axis=1) & is_mixture[:, None]
    row_count = is_path_row.sum()
    positions = (np.cumsum(is_path_row) - 1).reshape(is_path_row.shape)[is_mixture, None]

    # Sorting moves the 1 of each node that is not reached behind the other factors.
    paths = paths[is_mixture]
    is_reached = is_reached[is_mixture]
    factors = np.sort(np.where(is_reached, positions + row_count * (paths == 0), 2 * row_count))
    factors[~is_reached.any(axis=2), 0] = 2 * row_count + 1
    factors = factors[:, :, : is_reached.sum(axis=2).max()].transpose(1, 2, 0)
    return PathTable(np.flatnonzero(is_path_row), factors)
