"""A response tree in which several paths lead to one category: a multinomial processing tree."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import expit

from stanirt.core.numerics import softplus
from stanirt.data.response_data import Instrument
from stanirt.families.base import build_block_matrix, split_responses
from stanirt.families.bernoulli import Bernoulli, compute_path_probabilities
from stanirt.formula.model_frame import ModelFrame

MIN_PROBABILITY = 1e-30
HADAMARD_ROWS = np.array([[1, -1, 1, -1], [1, 1, -1, -1], [1, -1, -1, 1]])


@dataclass(frozen=True, eq=False)
class MultiPath(Bernoulli):
    """The probability of a category is the sum over its paths.

    The fields are those of an `Instrument`. A response has a row for every node, and each has the
    outcome ``tree_index * category_count + category_index``.
    """

    mappings: np.ndarray
    path_categories: np.ndarray

    name = "multi_path"
    has_coupled_rows = True

    @cached_property
    def outcome_paths(self) -> np.ndarray:
        """The paths of each outcome, as outcomes by paths by nodes, with rows of NaN as padding."""
        masks = self.path_categories
        max_path_count = masks.sum(axis=2).max()
        paths = np.full((*masks.shape[:2], max_path_count, self.mappings.shape[2]), np.nan)
        for tree, category in np.ndindex(masks.shape[:2]):
            selected = self.mappings[tree, masks[tree, category]]
            paths[tree, category, : len(selected)] = selected
        return paths.reshape(-1, *paths.shape[2:])

    def get_response_paths(self, frame: ModelFrame) -> np.ndarray:
        """Return the paths to each response's category, as responses by paths by nodes."""
        return self.outcome_paths[_get_outcomes(frame)]

    def compute_row_log_density(
        self, frame: ModelFrame, eta: np.ndarray, sigma: np.ndarray | None = None
    ) -> np.ndarray:
        """Return each response's log density in its first row, and 0 in its other rows."""
        paths = self.get_response_paths(frame)
        logits = self._split_logits(eta)
        is_reached = np.isfinite(paths)
        log_probabilities = (paths == 1).astype(eta.dtype) @ logits
        log_probabilities -= is_reached.astype(eta.dtype) @ softplus(logits)
        total = log_probabilities[:, 0]
        for index in range(1, paths.shape[1]):
            responses = np.flatnonzero(is_reached[:, index].any(axis=1))
            total[responses] += softplus(log_probabilities[responses, index] - total[responses])
        log_density = np.zeros_like(eta)
        log_density[:: logits.shape[1]] = total.reshape(-1, *eta.shape[1:])
        return log_density

    def compute_derivatives(
        self, frame: ModelFrame, eta: np.ndarray, sigma: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        # The log density is not concave, so the curvature is the diagonal of Fisher's information.
        gradient, probabilities, scores = self._compute_scores(frame, eta)
        information = np.einsum("rcs,rcns,rcns->rns", probabilities, scores, scores)
        return gradient, information.reshape(eta.shape)

    def compute_expected_derivatives(
        self, frame: ModelFrame, eta: np.ndarray, variance: np.ndarray, sigma: np.ndarray | None
    ) -> tuple[np.ndarray, sparse.csr_array]:
        # At the traits' modes alone, the traits would explain the responses of every minor path.
        # The points are a two-level orthogonal design: one SD from the mean at each node.
        sds = np.sqrt(split_responses(frame, variance))
        signs = HADAMARD_ROWS[np.arange(sds.shape[1]) % len(HADAMARD_ROWS)]
        points = eta[:, None] + (sds[:, :, None] * signs).reshape(len(eta), -1)
        gradient, probabilities, scores = self._compute_scores(frame, points)
        roots = (np.sqrt(probabilities)[:, :, None] * scores).swapaxes(1, 2)
        roots = roots.reshape(*sds.shape, -1)
        blocks = roots @ roots.swapaxes(1, 2) / points.shape[1]
        return gradient.mean(axis=1), build_block_matrix(blocks)

    def find_informative_rows(self, frame: ModelFrame) -> np.ndarray:
        return np.isfinite(self.outcome_paths).any(axis=1)[_get_outcomes(frame)].ravel()

    def find_unbounded_directions(self, frame: ModelFrame) -> np.ndarray:
        return np.zeros(len(frame))

    def code_categories(self, instrument: Instrument) -> np.ndarray:
        tree_count, category_count, _ = self.path_categories.shape
        outcomes = np.arange(tree_count * category_count, dtype=float)
        return np.tile(outcomes.reshape(tree_count, -1, 1), self.mappings.shape[2])

    def compute_category_probabilities(
        self, eta: np.ndarray, instrument: Instrument, items: np.ndarray
    ) -> np.ndarray:
        by_path = super().compute_category_probabilities(eta, instrument, items)
        masks = self.path_categories[instrument.item_tree_indices[items]].astype(eta.dtype)
        return (masks @ _flatten_draws(by_path)).reshape(*masks.shape[:2], *eta.shape[2:])

    def _split_logits(self, eta: np.ndarray) -> np.ndarray:
        """Return `eta` as responses by nodes by draws. It may have no rows."""
        node_count = self.mappings.shape[2]
        return _flatten_draws(eta.reshape(len(eta) // node_count, node_count, *eta.shape[1:]))

    def _compute_scores(
        self, frame: ModelFrame, eta: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the gradient, and every category's probability and gradient of the log of that.

        The last two are responses by categories by draws, with nodes before the draws.
        """
        trees, categories = np.divmod(_get_outcomes(frame), self.path_categories.shape[1])
        logits = self._split_logits(eta)
        mappings = self.mappings[trees]
        masks = self.path_categories[trees].astype(eta.dtype)
        by_path = compute_path_probabilities(logits, mappings)
        probabilities = masks @ by_path
        node_probabilities = expit(logits)
        scores = np.empty((*probabilities.shape[:2], *logits.shape[1:]), eta.dtype)
        for node in range(logits.shape[1]):
            decisions = mappings[:, None, :, node]
            scores[:, :, node] = (masks * (decisions == 1)) @ by_path
            reach = (masks * np.isfinite(decisions)) @ by_path
            scores[:, :, node] -= reach * node_probabilities[:, None, node]
        scores /= np.maximum(probabilities, MIN_PROBABILITY)[:, :, None]
        gradient = scores[np.arange(len(categories)), categories].reshape(eta.shape)
        return gradient, probabilities, scores


def _get_outcomes(frame: ModelFrame) -> np.ndarray:
    return split_responses(frame, frame.outcome)[:, 0].astype(int)


def _flatten_draws(values: np.ndarray) -> np.ndarray:
    """Merge all axes after the second into one."""
    return values.reshape(*values.shape[:2], int(np.prod(values.shape[2:])))
