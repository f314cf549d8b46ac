"""Conversion of a posterior to the xarray Datasets of ArviZ's InferenceData schema.

ArviZ pairs the observations of two fits by position, so every group has them sorted by label.
"""

import math
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from stanirt import __version__
from stanirt.data.regression_data import RegressionData
from stanirt.posterior.likelihood import reduce_log_likelihood
from stanirt.posterior.log_prior import compute_log_priors, list_prior_names
from stanirt.posterior.observations import get_observations, sort_observations
from stanirt.posterior.posterior import Posterior
from stanirt.posterior.variables import get_variables
from stanirt.runtime.chunks import validate_memory
from stanirt.spec.model_spec import ModelSpec
from stanirt.spec.parameters import escape_name

type Coordinates = dict[str, np.ndarray | tuple[str, np.ndarray]]

ATTRIBUTES = {"inference_library": "stanirt", "inference_library_version": __version__}
SAMPLE_DIMENSIONS = ("chain", "draw")
POINTWISE_DIMENSIONS = (*SAMPLE_DIMENSIONS, "observation")


class LazyBackendArray(BackendArray):
    """An array of floats that is computed when it is indexed."""

    shape: tuple[int, ...]
    dtype = np.dtype(float)

    def to_variable(self, dimensions: tuple[str, ...]) -> xr.Variable:
        """Return a variable that computes its values on first access, and then caches them."""
        array = indexing.MemoryCachedArray(indexing.LazilyIndexedArray(self))
        return xr.Variable(dimensions, array)


class LazyArray(LazyBackendArray):
    """An array of chains by draws by units by any other axes, computed only for indexed units.

    `select_draws` maps unit indices to an array with the units first and the draws last.
    """

    def __init__(
        self, name: str, select_draws: Callable[[np.ndarray], np.ndarray], shape: tuple[int, ...]
    ) -> None:
        self.name = name
        self.select_draws = select_draws
        self.shape = shape

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.OUTER_1VECTOR
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._compute_selection)

    def _compute_selection(self, key: tuple[int | slice | np.ndarray, ...]) -> np.ndarray:
        chain_key, draw_key, unit_key, *other_keys = key
        requested_units = np.arange(self.shape[2])[unit_key]
        unique_units, inverse_indices = np.unique(requested_units, return_inverse=True)
        values = self._compute_units(unique_units)
        if np.array_equal(unique_units, requested_units):
            unit_key = slice(None)  # A slice avoids a copy.
        else:
            unit_key = inverse_indices.reshape(np.shape(requested_units))
        # The key is an outer indexer, which xarray implements and NumPy does not.
        variable = xr.Variable([f"axis{axis}" for axis in range(values.ndim)], values)
        return variable[chain_key, draw_key, unit_key, *other_keys].values

    def _compute_units(self, unit_indices: np.ndarray) -> np.ndarray:
        chain_count, draw_count, unit_count, *other_sizes = self.shape
        if not len(unit_indices):
            return np.empty((chain_count, draw_count, 0, *other_sizes))
        value_count = len(unit_indices) * math.prod(self.shape) // unit_count
        validate_memory(
            16 * value_count,  # The result and one temporary copy, in double precision.
            f"The requested {self.name} array",
            "Select a subset with .isel() first. Fit.loo() and the tables do not need this array.",
        )
        values = split_chains(self.select_draws(unit_indices), chain_count)
        return values.astype(float, copy=False)


class LazyLogPrior(LazyBackendArray):
    """The log prior of one parameter, as chains by draws."""

    def __init__(self, posterior: Posterior, name: str) -> None:
        self.posterior = posterior
        self.name = name
        self.shape = _get_sample_shape(posterior)

    @cached_property
    def _values(self) -> np.ndarray:
        return compute_log_priors(self.posterior)[self.name].reshape(self.shape)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(
            key, self.shape, support, self._values.__getitem__
        )


def split_chains(values: np.ndarray, chain_count: int) -> np.ndarray:
    """Split the last axis into chains and draws, and return a view with those two axes first."""
    draws_per_chain = values.shape[-1] // chain_count
    by_chain = values.reshape(*values.shape[:-1], chain_count, draws_per_chain)
    return np.moveaxis(by_chain, (-2, -1), (0, 1))


def build_parameter_dataset(posterior: Posterior, *, stored_only: bool = False) -> xr.Dataset:
    """Return the ``posterior`` or ``prior`` group. `stored_only` omits the lazy variables."""
    data = {}
    coordinates = _build_sample_coordinates(posterior)
    for name, variable in get_variables(posterior).items():
        parameter = variable.parameter
        dimensions = (*SAMPLE_DIMENSIONS, *parameter.coordinates)
        if variable.stored_draws is not None:
            draws = split_chains(variable.stored_draws, posterior.chains)
            data[escape_name(name)] = xr.Variable(dimensions, draws)
        elif stored_only:
            continue
        else:
            shape = (*_get_sample_shape(posterior), *parameter.shape)
            lazy_draws = LazyArray(name, variable.select_draws, shape)
            data[escape_name(name)] = lazy_draws.to_variable(dimensions)
        coordinates |= parameter.coordinates
    return xr.Dataset(data, coordinates, ATTRIBUTES)


def build_sample_stats(posterior: Posterior, stats: dict[str, np.ndarray]) -> xr.Dataset:
    """Return the ``sample_stats`` group, from arrays of chains by draws."""
    data = {name: (SAMPLE_DIMENSIONS, values) for name, values in stats.items()}
    return xr.Dataset(data, _build_sample_coordinates(posterior), ATTRIBUTES)


def build_observed_data(spec: ModelSpec) -> xr.Dataset:
    """Return the ``observed_data`` group."""
    _, responses = get_observations(spec)
    if not spec.family.is_normal and isinstance(spec.data, RegressionData):
        responses = responses.astype(int)
    order = sort_observations(spec)
    data = {"response": ("observation", _encode_responses(spec, responses[order]))}
    return xr.Dataset(data, _build_observation_coordinates(spec, order), ATTRIBUTES)


def build_predictive_dataset(posterior: Posterior, responses: np.ndarray) -> xr.Dataset:
    """Return a predictive group, from simulated `responses` as observations by draws."""
    spec = posterior.spec
    order = sort_observations(spec)
    draws = split_chains(_encode_responses(spec, responses)[order], posterior.chains)
    coordinates = _build_sample_coordinates(posterior) | _build_observation_coordinates(spec, order)
    return xr.Dataset({"response": (POINTWISE_DIMENSIONS, draws)}, coordinates, ATTRIBUTES)


def build_log_likelihood(posterior: Posterior) -> xr.Dataset:
    """Return the ``log_likelihood`` group, which is lazy and has one value per response."""
    spec = posterior.spec
    order = sort_observations(spec)
    coordinates = _build_sample_coordinates(posterior) | _build_observation_coordinates(spec, order)
    shape = (*_get_sample_shape(posterior), len(order))
    # A partial function, unlike a closure, can be pickled.
    array = LazyArray("log likelihood", partial(_compute_log_likelihood, posterior, order), shape)
    data = {"response": array.to_variable(POINTWISE_DIMENSIONS)}
    return xr.Dataset(data, coordinates, ATTRIBUTES)


def build_log_prior(posterior: Posterior) -> xr.Dataset:
    """Return the ``log_prior`` group, which is lazy and has a variable per top-level prior."""
    data = {
        escape_name(name): LazyLogPrior(posterior, name).to_variable(SAMPLE_DIMENSIONS)
        for name in list_prior_names(posterior.spec)
    }
    return xr.Dataset(data, _build_sample_coordinates(posterior), ATTRIBUTES)


def _compute_log_likelihood(
    posterior: Posterior, order: np.ndarray, sorted_indices: np.ndarray
) -> np.ndarray:
    observation_indices = order[sorted_indices]
    results = reduce_log_likelihood(
        posterior, "response", lambda values: {"log_likelihood": values}, observation_indices
    )
    # The results are in the order of the model's data.
    _, result_indices = np.unique(observation_indices, return_inverse=True)
    return results["log_likelihood"][result_indices]


def _get_sample_shape(posterior: Posterior) -> tuple[int, int]:
    return posterior.chains, posterior.draw_count // posterior.chains


def _build_sample_coordinates(posterior: Posterior) -> Coordinates:
    chain_count, draws_per_chain = _get_sample_shape(posterior)
    return {"chain": np.arange(chain_count), "draw": np.arange(draws_per_chain)}


def _build_observation_coordinates(spec: ModelSpec, order: np.ndarray) -> Coordinates:
    labels, responses = get_observations(spec)
    coordinates: Coordinates = {"observation": np.arange(len(responses))}
    for name, column in labels.items():
        coordinates[f"observation_{name}"] = ("observation", column[order])
    return coordinates


def _encode_responses(spec: ModelSpec, responses: np.ndarray) -> np.ndarray:
    """Replace text categories by indices, because ArviZ requires numbers.

    Two categories become 0 and 1, which its classification metrics assume. More start at 1.
    """
    if isinstance(spec.data, RegressionData) or responses.dtype != object:
        return responses
    categories = spec.response_data.instrument.categories
    first_code = 0 if len(categories) == 2 else 1
    code_by_label = {str(label): code for code, label in enumerate(categories, first_code)}
    return np.vectorize(code_by_label.__getitem__, otypes=[int])(responses)
