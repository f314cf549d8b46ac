"""The interface of a likelihood.

A linear predictor `eta` has the rows of a `ModelFrame` on its first axis. Any further axes run over
posterior draws or quadrature points. `sigma` is the residual SD, and None for families without one.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import sparse

from stanirt.core.numerics import build_aggregation_matrix, multiply_first_axis
from stanirt.data.response_data import Instrument
from stanirt.formula.model_frame import ModelFrame
from stanirt.priors.scaling import PriorScaling

ABSENT_STEP_LOGIT = -1000.0

type InvalidRows = tuple[np.ndarray, str]
"""A mask of the rows whose response is invalid, and a phrase that completes "y is ..."."""


@dataclass(frozen=True)
class JointKernel:
    """A variant of ``stan/joint.stan``, which is compiled once and cached under `name`."""

    name: str
    snippet: str  # the likelihood, relative to ``stan/``
    layout: str  # "grid" or "indexed"
    has_trait_multipliers: bool = False


class Family(ABC):
    """A response distribution with its link. Other packages use it only through this interface."""

    name: ClassVar[str]
    brms_name: ClassVar[str]
    # The scale of the linear predictor: "logit", "log" or "response".
    link_scale: ClassVar[str]

    # The Stan programs that can fit the family. A normal family uses the marginal kernel instead.
    joint_kernels: ClassVar[tuple[JointKernel, ...]] = ()
    # The precision of the linear predictor after the fit. Single precision halves the time, and is
    # sufficient where each row is one binary decision.
    dtype: ClassVar[np.dtype] = np.dtype(np.float64)

    # The transformed response is normal around the linear predictor, with residual SD ``sigma``.
    is_normal: ClassVar[bool] = False
    # The response is a number of successes, written ``y | trials(n)``.
    has_trials: ClassVar[bool] = False
    # An item's nodes are the steps between ordered categories, not the decisions of a tree.
    is_ordinal: ClassVar[bool] = False
    # An item's coefficients must decrease from each step to the next.
    has_ordered_thresholds: ClassVar[bool] = False
    # The likelihood of a response is not a product over its rows, so they must stay together.
    # It has a row for every node, with 0 trials for a node that its item lacks.
    has_coupled_rows: ClassVar[bool] = False

    @abstractmethod
    def compute_row_log_density(
        self, frame: ModelFrame, eta: np.ndarray, sigma: np.ndarray | None = None
    ) -> np.ndarray:
        """Return terms that sum to each observation's log density, on the response's own scale."""

    @abstractmethod
    def compute_derivatives(
        self, frame: ModelFrame, eta: np.ndarray, sigma: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's gradient and negative second derivative of the log density.

        The second derivative is for a shift in `eta` that all rows of an observation share.
        """

    def compute_log_density(
        self, frame: ModelFrame, eta: np.ndarray, sigma: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the log density of each observation."""
        row_density = self.compute_row_log_density(frame, eta, sigma)
        observations, indices = np.unique(frame.observation, return_inverse=True)
        if len(observations) == len(frame):
            return row_density
        aggregation = build_aggregation_matrix(indices, len(observations), row_density.dtype)
        return multiply_first_axis(aggregation, row_density)

    def compute_expected_derivatives(
        self, frame: ModelFrame, eta: np.ndarray, variance: np.ndarray, sigma: np.ndarray | None
    ) -> tuple[np.ndarray, sparse.csr_array]:
        """Return the gradient and negative Hessian for a normal predictor with this `variance`.

        They affect only the sampler's preconditioner, so by default the variance is ignored.
        """
        gradient, curvature = self.compute_derivatives(frame, eta, sigma)
        return gradient, build_diagonal_matrix(curvature)

    def transform_response(self, outcome: np.ndarray) -> np.ndarray:
        """Return the response on the scale on which a normal family's errors are additive."""
        return outcome

    def compute_prior_scaling(self, frame: ModelFrame, offset: np.ndarray) -> PriorScaling:
        """Return the location and scale of ``eta - offset``, for the default priors."""
        centre = 0.0 - float(offset.mean())
        return PriorScaling(centre=centre, brms_centre=centre)

    def find_informative_rows(self, frame: ModelFrame) -> np.ndarray:
        """Return a mask of the rows on whose `eta` the likelihood depends."""
        return frame.trials > 0

    def find_unbounded_directions(self, frame: ModelFrame) -> np.ndarray:
        """Return for each row the direction of `eta` in which the likelihood does not vanish.

        The value is 1 or -1, or 0 if the likelihood vanishes in both directions. These determine
        whether a flat prior gives a proper posterior.
        """
        return np.zeros(len(frame))


class RegressionFamily(Family):
    """A family of `Model`, whose observations are one row each."""

    # One observation per level identifies a varying intercept, as overdispersion.
    allows_row_effects: ClassVar[bool] = False

    @abstractmethod
    def find_invalid_responses(
        self, outcome: np.ndarray, trials: np.ndarray
    ) -> Iterator[InvalidRows]:
        """Yield each way in which responses can lie outside the distribution's support."""

    @abstractmethod
    def compute_mean(
        self, frame: ModelFrame, eta: np.ndarray, sigma: np.ndarray | None
    ) -> np.ndarray:
        """Return the expected response."""

    @abstractmethod
    def draw_responses(
        self, frame: ModelFrame, eta: np.ndarray, sigma: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        """Return a random response for each row and draw of `eta`."""


class ItemFamily(Family):
    """A family of item responses, whose observations have one row per node or step."""

    item_model_title: ClassVar[str]
    has_discrimination_by_default: ClassVar[bool] = False

    @abstractmethod
    def code_categories(self, instrument: Instrument) -> np.ndarray:
        """Return each row's outcome, as trees by categories by nodes; NaN means no row."""

    @abstractmethod
    def compute_category_probabilities(
        self, eta: np.ndarray, instrument: Instrument, items: np.ndarray
    ) -> np.ndarray:
        """Convert `eta` (responses by nodes) to probabilities (responses by categories).

        `items` has the item index of each response.
        """

    def multiply_curvature(
        self, frame: ModelFrame, eta: np.ndarray, curvature: np.ndarray, direction: np.ndarray
    ) -> np.ndarray:
        """Return the negative Hessian in `eta` times `direction`, which varies between rows.

        `curvature` is from `compute_derivatives`, and is the Hessian if that is diagonal.
        """
        return curvature * direction


def split_responses(frame: ModelFrame, values: np.ndarray) -> np.ndarray:
    """Reshape the first axis from rows to responses by nodes, for a family with coupled rows."""
    observation = frame.observation
    node_count = np.searchsorted(observation, observation[0], "right") if len(frame) else 1
    return values.reshape(-1, node_count, *values.shape[1:])


def mask_absent_steps(eta: np.ndarray, has_step: np.ndarray) -> np.ndarray:
    """Return `eta` with odds of 0 where `has_step`, which has its first axes, is false."""
    if has_step.all():
        return eta
    has_step = has_step.reshape(*has_step.shape, *[1] * (eta.ndim - has_step.ndim))
    return np.where(has_step, eta, ABSENT_STEP_LOGIT)


def find_item_steps(instrument: Instrument, items: np.ndarray) -> np.ndarray:
    """Return a mask of the steps that each of `items` has."""
    return instrument.threshold_indices.T[items] >= 0


def build_block_matrix(blocks: np.ndarray) -> sparse.csr_array:
    """Return the block-diagonal matrix of `blocks`, which is responses by nodes by nodes."""
    indices = np.arange(len(blocks) + 1)
    return sparse.bsr_array((blocks, indices[:-1], indices)).tocsr()


def build_diagonal_matrix(diagonal: np.ndarray) -> sparse.csr_array:
    """Return a sparse diagonal matrix, without the format conversion of `sparse.diags_array`."""
    indices = np.arange(len(diagonal) + 1, dtype=np.int32)
    return sparse.csr_array((np.array(diagonal), indices[:-1], indices))


def find_invalid_counts(values: np.ndarray) -> Iterator[InvalidRows]:
    """Yield each way in which `values` can fail to be counts."""
    max_count = 10**9
    yield values < 0, "negative"
    yield values % 1 != 0, "not an integer"
    yield values > max_count, f"above the limit of {max_count:,}"
