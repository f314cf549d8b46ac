"""The Bernoulli family with a logit link: binary regression, and the nodes of a response tree."""

from collections.abc import Iterator

import numpy as np
from scipy.special import expit

from stanirt.data.response_data import Instrument
from stanirt.families.base import InvalidRows, ItemFamily
from stanirt.families.binomial import LogitRegressionFamily


class Bernoulli(LogitRegressionFamily, ItemFamily):
    """``y ~ bernoulli(expit(eta))``."""

    name = "bernoulli"
    brms_name = "bernoulli"
    item_model_title = "IRTree"
    dtype = np.dtype(np.float32)

    def find_invalid_responses(
        self, outcome: np.ndarray, trials: np.ndarray
    ) -> Iterator[InvalidRows]:
        yield (outcome != 0) & (outcome != 1), "not 0 or 1"

    def code_categories(self, instrument: Instrument) -> np.ndarray:
        return instrument.mappings

    def compute_category_probabilities(
        self, eta: np.ndarray, instrument: Instrument, items: np.ndarray
    ) -> np.ndarray:
        return compute_path_probabilities(
            eta, instrument.mappings[instrument.item_tree_indices[items]]
        )


def compute_path_probabilities(eta: np.ndarray, mappings: np.ndarray) -> np.ndarray:
    """Convert `eta` (responses by nodes) to responses by paths. Each response has its mapping."""
    node_probabilities = expit(eta)
    mappings = mappings.reshape(*mappings.shape, *[1] * (eta.ndim - 2))
    # A tree with fewer paths than the others is padded with rows of NaN.
    path_exists = (~np.isnan(mappings)).any(axis=2)
    probabilities = path_exists.astype(eta.dtype)
    for node in range(eta.shape[1]):
        # The factor is p for a decision of 1, 1 - p for 0, and 1 if the node is not reached.
        decision = mappings[:, :, node]
        sign = np.nan_to_num(2 * decision - 1).astype(eta.dtype)
        factor = (decision != 1) + sign * node_probabilities[:, None, node]
        probabilities = probabilities * factor
    return probabilities
