"""Conversion between the draws of a Stan program and the xarray Datasets of ArviZ."""

from collections.abc import Iterable

import numpy as np
import xarray as xr

from stanirt.io.arviz_adapter import (
    ATTRIBUTES,
    POINTWISE_DIMENSIONS,
    SAMPLE_DIMENSIONS,
    build_observed_data,
    split_chains,
)
from stanirt.posterior.observations import sort_observations
from stanirt.reference.posterior import LOG_LIKELIHOOD, StanPosterior
from stanirt.reference.program import StanProgram
from stanirt.spec.parameters import escape_name


def build_datasets(posterior: StanPosterior, stats: dict[str, np.ndarray]) -> dict[str, xr.Dataset]:
    """Return the groups of ``idata``. A model's responses have the layout of `Fit.idata`."""
    chain_count = posterior.chains
    samples = {
        "chain": np.arange(chain_count),
        "draw": np.arange(posterior.draw_count // chain_count),
    }

    def build_array(draws: np.ndarray, coordinates: dict[str, np.ndarray]) -> xr.DataArray:
        dimensions = (*SAMPLE_DIMENSIONS, *coordinates)
        return xr.DataArray(split_chains(draws, chain_count), samples | coordinates, dimensions)

    arrays = {
        escape_name(name): build_array(variable.stored_draws, variable.parameter.coordinates)
        for name, variable in posterior.variables.items()
        if variable.stored_draws is not None
    }
    sample_stats = {name: (SAMPLE_DIMENSIONS, values) for name, values in stats.items()}
    datasets = {
        "posterior": xr.Dataset(arrays, attrs=ATTRIBUTES),
        "sample_stats": xr.Dataset(sample_stats, samples, ATTRIBUTES),
    }
    if spec := posterior.response_spec:
        observed_data = datasets["observed_data"] = build_observed_data(spec)
        draws = split_chains(posterior.get_log_likelihood()[sort_observations(spec)], chain_count)
        datasets["log_likelihood"] = xr.Dataset(
            {"response": (POINTWISE_DIMENSIONS, draws)}, observed_data.coords, ATTRIBUTES
        ).assign_coords(samples)
    elif LOG_LIKELIHOOD in posterior.values:
        coordinates = posterior.coordinates[LOG_LIKELIHOOD]
        draws = posterior.values[LOG_LIKELIHOOD].reshape(*map(len, coordinates.values()), -1)
        array = build_array(draws, coordinates)
        datasets["log_likelihood"] = xr.Dataset({LOG_LIKELIHOOD: array}, attrs=ATTRIBUTES)
    return datasets


def read_values(
    data_tree: xr.DataTree, program: StanProgram, variable_names: Iterable[str]
) -> dict[str, np.ndarray]:
    """Return `StanPosterior.values` from the groups that `build_datasets` returned."""

    def read_draws(netcdf_group: str, name: str) -> np.ndarray:
        by_chain = data_tree[netcdf_group].variables[name].to_numpy()
        draws = by_chain.reshape(-1, *by_chain.shape[2:])
        return np.ascontiguousarray(np.moveaxis(draws, 0, -1))

    values = {}
    for name in variable_names:
        if name != LOG_LIKELIHOOD:
            values[name] = read_draws("posterior", escape_name(program.get_reported_name(name)))
        elif "observed_data" in data_tree.children and program.origin:
            order = sort_observations(program.origin.spec)
            values[name] = read_draws("log_likelihood", "response")[np.argsort(order)]
        else:
            values[name] = read_draws("log_likelihood", name)
    return values
