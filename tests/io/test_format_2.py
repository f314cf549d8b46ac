"""Format 2: its checksum, dimension order and precision, and the resources that saving uses."""

import dataclasses
import os
import subprocess
import sys
import tracemalloc

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import stanirt as si
from stanirt.io import storage
from stanirt.io.checksum import TRAILER_BYTES
from tests.assertions import call_without_warnings, expect_error
from tests.fixtures.make import FIXTURE_DIRECTORY
from tests.io.results import FORMAT_1_PATHS
from tests.processes import REPOSITORY_ROOT

TREE_FIXTURE = FIXTURE_DIRECTORY / "format1_tree.nc"

# A limit on the file size makes writes fail as a full disk does, at a chosen offset.
WRITE_ERROR_SCRIPT = """
import pathlib, resource, sys
import stanirt as si
from tests.assertions import expect_error

fit = si.load(sys.argv[1])
path = pathlib.Path(sys.argv[2])
fit.save(path)
original_bytes = path.read_bytes()
size = len(original_bytes)
_, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
for limit in [*range(0, size, size // 8), size - 1]:
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, hard_limit))
    with expect_error("File too large", "unchanged"):
        fit.save(path)
    assert path.read_bytes() == original_bytes
    assert list(path.parent.iterdir()) == [path]
"""


@pytest.fixture(scope="module")
def calibration_bytes(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "calibration.nc"
    si.load(FIXTURE_DIRECTORY / "format1_tree_calibration.nc").save(path)
    return path.read_bytes()


def test_load_rejects_corruption_at_any_offset(calibration_bytes, tmp_path):
    path = tmp_path / "calibration.nc"
    size = len(calibration_bytes)
    for offset in [*range(0, size - TRAILER_BYTES, size // 100), size - 1]:
        content = bytearray(calibration_bytes)
        content[offset] ^= 1
        path.write_bytes(content)
        with expect_error("checksum does not match", "calibration.nc"):
            si.load(path)


@pytest.mark.parametrize("byte_count", [1, TRAILER_BYTES, 5000])
@pytest.mark.parametrize("padding", [b"", b"\0"], ids=["truncated", "zeroed"])
def test_load_rejects_file_without_its_end(byte_count, padding, calibration_bytes, tmp_path):
    path = tmp_path / "calibration.nc"
    path.write_bytes(calibration_bytes[:-byte_count] + padding * byte_count)
    with pytest.raises(si.StanirtError, match=r"calibration\.nc.*(truncated|corrupt)"):
        si.load(path)


def test_arviz_reads_the_same_arrays_as_idata(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "CHUNK_BYTES", 20_000)  # Several chunks per chain.
    path = tmp_path / "fit.nc"
    fit = si.load(TREE_FIXTURE)
    fit.save(path)
    saved = az.from_netcdf(path)
    assert saved.posterior["r_person"].dims == ("chain", "draw", "person", "person_term")
    for name in ("posterior", "sample_stats", "observed_data"):
        xr.testing.assert_identical(saved[name].to_dataset(), fit.idata[name].to_dataset())
    np.testing.assert_equal(si.load(path).posterior.values, fit.posterior.values)


@pytest.mark.parametrize("path", FORMAT_1_PATHS, ids=lambda path: path.stem)
def test_format_1_migration_keeps_labelled_draws(path):
    loaded = si.load(path)
    with xr.open_datatree(path, engine="h5netcdf") as stored:
        assert stored.attrs["stanirt_format"] == 1
        assert loaded.posterior.chains == stored["posterior"].sizes["chain"]
        if isinstance(loaded, si.Fit):
            assert loaded.idata.sample_stats["reached_max_treedepth"].dtype == bool
            for name, expected in stored["posterior"].data_vars.items():
                actual = loaded.idata.posterior[name].transpose(*expected.dims)
                np.testing.assert_array_equal(actual, expected)


@pytest.mark.usefixtures("programs")
def test_round_trip_is_exact_for_varying_slope_of_unix_time(tmp_path):
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(10), 8)
    seconds = rng.uniform(0, 60, len(group))
    y = rng.normal(size=10)[group] + rng.normal(size=10)[group] * seconds / 30
    data = pd.DataFrame({"y": rng.normal(y, 0.5), "t": 1.7e9 + seconds, "g": group})
    fit = call_without_warnings(si.Model("y ~ t + (t | g)", data).fit, seed=1, draws=50)
    path = tmp_path / "fit.nc"
    fit.save(path)
    loaded = si.load(path)

    np.testing.assert_equal(loaded.posterior.values, fit.posterior.values)
    new_data = data.head(3).assign(g=99)
    pd.testing.assert_frame_equal(loaded.predict(new_data), fit.predict(new_data))
    xr.testing.assert_allclose(
        az.from_netcdf(path).posterior.to_dataset(), fit.idata.posterior.to_dataset()
    )


def test_saving_does_not_copy_the_draws(tmp_path):
    posterior = si.load(TREE_FIXTURE).posterior
    repeat_count = 2**26 // posterior.values["r_person"].nbytes
    posterior = posterior.select_draws(np.tile(np.arange(posterior.draw_count), repeat_count))
    result = storage.SavedResult(dataclasses.replace(posterior, chains=2), {}, None)
    tracemalloc.start()
    try:
        storage.write_result(result, tmp_path / "fit.nc")
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < posterior.values["r_person"].nbytes / 3


def test_write_error_at_any_offset_preserves_existing_file(tmp_path):
    command = [sys.executable, "-c", WRITE_ERROR_SCRIPT, TREE_FIXTURE, tmp_path / "fit.nc"]
    result = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stderr == ""


@pytest.mark.parametrize("name", ["fifo", "link"])
def test_save_rejects_fifo(name, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "link").symlink_to(tmp_path / "fifo")
    with expect_error(name, "FIFO", "regular file"):
        si.load(TREE_FIXTURE).save(tmp_path / name)
    assert (tmp_path / name).is_fifo()
