"""Serialisation of a fit or a calibration as one netCDF file.

The netCDF groups ``posterior``, ``sample_stats`` and ``observed_data`` follow ArviZ's schema. The
netCDF group ``stanirt`` contains the model specification as JSON, and the arrays it references.

``stanirt_centred`` holds the draws of centred terms wherever they differ from ``posterior``.
Recovering them from the user's scale loses most digits for a covariate such as a Unix time.

The file of a `StanFit` has all the groups of its ``idata``, and the program in place of the model.

Format 1 has no checksum, no centred terms and no ``reached_max_treedepth``, and its draws have the
dimensions ``chain`` and ``draw`` last.
"""

import json
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import h5netcdf
import numpy as np
import xarray as xr

from stanirt import __version__
from stanirt.core.errors import StanirtError
from stanirt.io import arviz_adapter, stan_adapter
from stanirt.io.checksum import append_checksum, verify_checksum
from stanirt.io.codec import decode_value, encode_value
from stanirt.io.files import PathLike, write_atomically
from stanirt.io.hdf5_output import DeferredErrorFile, write_hdf5
from stanirt.posterior.marginal_posterior import create_posterior
from stanirt.posterior.posterior import Posterior
from stanirt.reference.posterior import StanPosterior
from stanirt.sampler.settings import Run, find_saturated_transitions
from stanirt.spec.parameters import escape_name

FORMAT_VERSION = 2
FILE_ATTRIBUTES = {"stanirt_format": FORMAT_VERSION, "stanirt_version": __version__}
STAN_CONTENT = "stan_fit"
CENTRED_GROUP = "stanirt_centred"
# Draws are transposed between the axis orders of memory and of the file in chunks of this size.
CHUNK_BYTES = 2**22


@dataclass(frozen=True)
class SavedResult:
    """The contents of a file. For a calibration, `stats` is empty and `run` is None."""

    posterior: Posterior
    stats: dict[str, np.ndarray]
    run: Run | None


@dataclass(frozen=True)
class SavedStanResult:
    """The contents of the file of a `StanFit`."""

    posterior: StanPosterior
    stats: dict[str, np.ndarray]
    run: Run


def write_result(result: SavedResult | SavedStanResult, path: PathLike) -> None:
    """Write `result` to `path` atomically."""
    if isinstance(result, SavedStanResult):
        write_content = partial(_write_stan_netcdf, result)
    else:
        write_content = partial(_write_netcdf, result)
    with write_atomically(path) as temporary_path:
        write_hdf5(temporary_path, write_content)
        append_checksum(temporary_path)


def read_result(path: PathLike) -> SavedResult | SavedStanResult:
    """Read a file that `write_result` wrote, or raise a `StanirtError` if it is invalid."""
    path = Path(path).expanduser().absolute()
    if not path.is_file():
        raise StanirtError(f"There is no file {path}.")
    try:
        # This comes first, because HDF5 can crash or hang on corrupt metadata.
        has_checksum = verify_checksum(path)
        with xr.open_datatree(path, engine="h5netcdf", mask_and_scale=False) as data_tree:
            format_version = _read_format_version(data_tree)
            if format_version > 1 and not has_checksum:
                raise StanirtError(
                    "Its checksum is missing, so it is truncated or corrupt, or another program "
                    "has rewritten it. Restore it from a copy, or save it again."
                )
            if data_tree.attrs.get("stanirt_content") == STAN_CONTENT:
                return _decode_stan_result(data_tree)
            return _decode_result(data_tree, format_version)
    except MemoryError:
        raise
    except (StanirtError, PermissionError) as error:
        raise StanirtError(f"Could not read {path}. {error}") from error
    except Exception as error:  # For a corrupt file, HDF5 and xarray raise many exception types.
        is_truncated = "truncated" in str(error)
        reason = "is truncated" if is_truncated else "is corrupt, or is not a saved fit"
        detail = f"{type(error).__name__}: {str(error)[:200]}"
        raise StanirtError(f"{path} {reason} ({detail}).") from error


def _write_netcdf(result: SavedResult, file: DeferredErrorFile) -> None:
    """Write everything but the draws with xarray, which would copy them whole. Then add them."""
    posterior = result.posterior
    first_draw = posterior.select_draws(np.arange(1))
    template = arviz_adapter.build_parameter_dataset(first_draw, stored_only=True)
    coordinates = template.drop_dims(arviz_adapter.SAMPLE_DIMENSIONS).assign_coords(
        chain=np.arange(posterior.chains), draw=np.arange(posterior.draw_count // posterior.chains)
    )
    metadata = (posterior.spec, tuple(posterior.values), posterior.seed, result.run)
    netcdf_groups = {
        "/": xr.Dataset(attrs=FILE_ATTRIBUTES),
        "posterior": coordinates,
        "stanirt": _build_metadata_dataset(metadata),
    }
    if result.run:
        netcdf_groups["sample_stats"] = arviz_adapter.build_sample_stats(posterior, result.stats)
        netcdf_groups["observed_data"] = arviz_adapter.build_observed_data(posterior.spec)
    xr.DataTree.from_dict(netcdf_groups).to_netcdf(file, engine="h5netcdf")
    file.raise_deferred_error()

    with h5netcdf.File(file, "r+") as netcdf_file:
        reported_variables = {}
        centred_variables = {}
        centred_group = netcdf_file.create_group(CENTRED_GROUP)
        for name, draws in first_draw.values.items():
            sizes = {
                dimension: coordinates.sizes[dimension]
                for dimension in template[escape_name(name)].dims
            }
            reported_draws = first_draw.reported_values[name]
            reported_variables[name] = _create_variable(
                netcdf_file["posterior"], name, sizes, reported_draws.dtype
            )
            if reported_draws is not draws:
                centred_variables[name] = _create_variable(centred_group, name, sizes, draws.dtype)

        bytes_per_draw = sum(draws.nbytes for draws in first_draw.values.values())
        for index, draw_slice in _split_draws(
            posterior.chains, coordinates.sizes["draw"], bytes_per_draw
        ):
            chunk = posterior.select_draws(np.arange(draw_slice.start, draw_slice.stop))
            _write_chunk(reported_variables, index, chunk.reported_values)
            _write_chunk(centred_variables, index, chunk.values)
            file.raise_deferred_error()


def _write_stan_netcdf(result: SavedStanResult, file: DeferredErrorFile) -> None:
    posterior = result.posterior
    metadata = (posterior.program, tuple(posterior.values), posterior.sampled_variables, result.run)
    netcdf_groups = {
        "/": xr.Dataset(attrs=FILE_ATTRIBUTES | {"stanirt_content": STAN_CONTENT}),
        "stanirt": _build_metadata_dataset(metadata),
        **stan_adapter.build_datasets(posterior, result.stats),
    }
    xr.DataTree.from_dict(netcdf_groups).to_netcdf(file, engine="h5netcdf")


def _create_variable(
    netcdf_group: h5netcdf.Group, name: str, sizes: dict[Hashable, int], dtype: np.dtype
) -> h5netcdf.Variable:
    for dimension, size in sizes.items():
        if dimension not in netcdf_group.dimensions:
            netcdf_group.dimensions[dimension] = size
    return netcdf_group.create_variable(escape_name(name), tuple(sizes), dtype)


def _write_chunk(
    variables: dict[str, h5netcdf.Variable], index: tuple[int, slice], values: dict[str, np.ndarray]
) -> None:
    for name, variable in variables.items():
        if values[name].size:
            variable[index] = np.ascontiguousarray(_to_file_order(name, values[name]))


def _to_file_order(name: str, draws: np.ndarray) -> np.ndarray:
    """Return a view with the draws first. Effects become draws by levels by terms."""
    return draws.T if name.startswith("r_") else np.moveaxis(draws, -1, 0)


def _split_draws(
    chain_count: int, draws_per_chain: int, bytes_per_draw: int
) -> Iterator[tuple[tuple[int, slice], slice]]:
    """Yield each chunk's index in the file's chains and draws, and its slice of all draws."""
    draws_per_chunk = max(1, CHUNK_BYTES // max(bytes_per_draw, 1))
    for chain in range(chain_count):
        offset = chain * draws_per_chain
        for start in range(0, draws_per_chain, draws_per_chunk):
            stop = min(start + draws_per_chunk, draws_per_chain)
            yield (chain, slice(start, stop)), slice(offset + start, offset + stop)


def _build_metadata_dataset(metadata: tuple[object, ...]) -> xr.Dataset:
    arrays: dict[str, np.ndarray] = {}
    document = json.dumps(encode_value(metadata, arrays))
    arrays["json"] = np.frombuffer(document.encode(), dtype=np.uint8)
    return xr.Dataset({name: (f"{name}_size", values) for name, values in arrays.items()})


def _read_format_version(data_tree: xr.DataTree) -> int:
    if "stanirt_format" not in data_tree.attrs:
        raise StanirtError("It is a netCDF file, but was not saved by stanirt.")
    format_version = int(data_tree.attrs["stanirt_format"])
    if format_version > FORMAT_VERSION:
        writer_version = data_tree.attrs.get("stanirt_version")
        raise StanirtError(
            f"It was saved in format {format_version} by stanirt {writer_version}, but stanirt "
            f"{__version__} reads only formats up to {FORMAT_VERSION}. Upgrade stanirt."
        )
    return format_version


def _decode_metadata(data_tree: xr.DataTree) -> tuple[Any, ...]:
    arrays = _read_arrays(data_tree, "stanirt")
    return decode_value(json.loads(arrays["json"].tobytes()), arrays)


def _decode_stan_result(data_tree: xr.DataTree) -> SavedStanResult:
    program, variable_names, sampled_variables, run = _decode_metadata(data_tree)
    values = stan_adapter.read_values(data_tree, program, variable_names)
    chain_count = data_tree["posterior"].sizes["chain"]
    posterior = StanPosterior(program, values, chain_count, sampled_variables)
    return SavedStanResult(posterior, _read_arrays(data_tree, "sample_stats"), run)


def _decode_result(data_tree: xr.DataTree, format_version: int) -> SavedResult:
    spec, parameter_names, seed, run = _decode_metadata(data_tree)
    stats = _read_arrays(data_tree, "sample_stats") if run else {}
    if format_version == 1:
        values = {name: _read_format_1_draws(data_tree, name) for name in parameter_names}
        if run:
            is_saturated = find_saturated_transitions(run.settings, stats["tree_depth"])
            stats["reached_max_treedepth"] = is_saturated
    else:
        values = {name: _read_draws(data_tree, name) for name in parameter_names}
    posterior = create_posterior(spec, values, data_tree["posterior"].sizes["chain"], seed)
    return SavedResult(posterior, stats, run)


def _read_draws(data_tree: xr.DataTree, name: str) -> np.ndarray:
    """Return a parameter's array of `Posterior.values`."""
    is_centred = escape_name(name) in data_tree[CENTRED_GROUP].data_vars
    netcdf_group = data_tree[CENTRED_GROUP if is_centred else "posterior"]
    variable = netcdf_group.variables[escape_name(name)]
    chain_count, draws_per_chain, *shape = variable.shape
    if name.startswith("r_"):
        shape.reverse()
    draws = np.empty((*shape, chain_count * draws_per_chain), variable.dtype)
    if draws.size:
        destination = _to_file_order(name, draws)
        for index, draw_slice in _split_draws(chain_count, draws_per_chain, draws[..., 0].nbytes):
            destination[draw_slice] = variable[index].to_numpy()
    return draws


def _read_format_1_draws(data_tree: xr.DataTree, name: str) -> np.ndarray:
    draws = data_tree["posterior"][escape_name(name)].to_numpy()
    *shape, chain_count, draws_per_chain = draws.shape
    return draws.reshape(*shape, chain_count * draws_per_chain)


def _read_arrays(data_tree: xr.DataTree, netcdf_group: str) -> dict[str, np.ndarray]:
    variables = data_tree[netcdf_group].data_vars
    return {str(name): variable.to_numpy() for name, variable in variables.items()}
