"""The partial credit model (Masters, 1982), with adjacent-category logits."""

import numpy as np
from scipy import sparse

from stanirt.core.numerics import broadcast_rows
from stanirt.data.response_data import Instrument
from stanirt.families.base import (
    ItemFamily,
    JointKernel,
    build_block_matrix,
    find_item_steps,
    mask_absent_steps,
    split_responses,
)
from stanirt.families.logit import find_extreme_outcomes
from stanirt.formula.model_frame import ModelFrame


class PartialCredit(ItemFamily):
    """``log(P(category k + 1) / P(category k)) = eta[k]``.

    A response has a row for every step, with outcome 1 for the steps below its category.
    """

    name = "partial_credit"
    brms_name = "acat"
    link_scale = "logit"
    item_model_title = "Partial credit model"
    joint_kernels = (
        JointKernel(
            "partial_credit", "families/partial_credit.stan", "indexed", has_trait_multipliers=True
        ),
    )
    dtype = np.dtype(np.float32)
    is_ordinal = True
    has_coupled_rows = True

    def compute_row_log_density(
        self, frame: ModelFrame, eta: np.ndarray, sigma: np.ndarray | None = None
    ) -> np.ndarray:
        """Return each response's log density in its first row, and 0 in its other rows."""
        step_logits = _split_step_logits(frame, eta)
        log_probabilities = _compute_log_probabilities(step_logits)
        category = split_responses(frame, frame.outcome).sum(axis=1).astype(int)
        step_count = step_logits.shape[1]
        log_density = np.zeros_like(eta)
        log_density[::step_count] = log_probabilities[np.arange(len(category)), category]
        return log_density

    def compute_derivatives(
        self, frame: ModelFrame, eta: np.ndarray, sigma: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        exceedance = _compute_exceedance(frame, eta)
        gradient = broadcast_rows(frame.outcome, eta) - exceedance.reshape(eta.shape)
        # Var(y) = sum over steps k of P(y > k) * (2 k + 1 - E[y]), which splits it among the rows.
        odd_numbers = broadcast_rows(2 * np.arange(exceedance.shape[1]) + 1, eta)
        curvature = exceedance * (odd_numbers - exceedance.sum(axis=1, keepdims=True))
        return gradient, curvature.reshape(eta.shape)

    def compute_expected_derivatives(
        self, frame: ModelFrame, eta: np.ndarray, variance: np.ndarray, sigma: np.ndarray | None
    ) -> tuple[np.ndarray, sparse.csr_array]:
        # The Hessian has a block per response: the covariance of the indicators y > k.
        exceedance = _compute_exceedance(frame, eta)
        by_row = exceedance[:, :, None]
        by_column = exceedance[:, None]
        blocks = np.minimum(by_row, by_column) - by_row * by_column
        return frame.outcome - exceedance.ravel(), build_block_matrix(blocks)

    def multiply_curvature(
        self, frame: ModelFrame, eta: np.ndarray, curvature: np.ndarray, direction: np.ndarray
    ) -> np.ndarray:
        # Step k has Cov(y > k, s), where s is the sum of `direction` over the steps below y.
        probabilities = np.exp(_compute_log_probabilities(_split_step_logits(frame, eta)))[:, 1:]
        scores = np.cumsum(split_responses(frame, direction), axis=1)
        mean_scores = (probabilities * scores).sum(axis=1, keepdims=True)
        deviations = probabilities * (scores - mean_scores)
        return np.cumsum(deviations[:, ::-1], axis=1)[:, ::-1].reshape(eta.shape)

    def find_unbounded_directions(self, frame: ModelFrame) -> np.ndarray:
        return find_extreme_outcomes(frame)

    def code_categories(self, instrument: Instrument) -> np.ndarray:
        _, category, step = np.indices(instrument.mappings.shape)
        return (category > step).astype(float)

    def compute_category_probabilities(
        self, eta: np.ndarray, instrument: Instrument, items: np.ndarray
    ) -> np.ndarray:
        step_logits = mask_absent_steps(eta, find_item_steps(instrument, items))
        return np.exp(_compute_log_probabilities(step_logits))


def _split_step_logits(frame: ModelFrame, eta: np.ndarray) -> np.ndarray:
    return split_responses(frame, mask_absent_steps(eta, frame.trials > 0))


def _compute_log_probabilities(step_logits: np.ndarray) -> np.ndarray:
    """Convert responses by steps to responses by categories."""
    lowest = np.zeros_like(step_logits[:, :1])
    logits = np.concatenate([lowest, np.cumsum(step_logits, axis=1)], axis=1)
    # In place, this takes 10 to 15% less time than scipy.special.log_softmax.
    logits -= logits.max(axis=1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


def _compute_exceedance(frame: ModelFrame, eta: np.ndarray) -> np.ndarray:
    """Return the probability of a response above each step, as responses by steps."""
    probabilities = np.exp(_compute_log_probabilities(_split_step_logits(frame, eta)))
    return np.cumsum(probabilities[:, :0:-1], axis=1)[:, ::-1]
