"""Saving and loading of fits and calibrations, and compatibility with format 1."""

import dataclasses
import os
import pickle
import shutil
import subprocess
import sys

import arviz as az
import h5netcdf
import pandas as pd
import pytest
import xarray as xr

import stanirt as si
from stanirt.io.schema import RECORDS
from stanirt.io.storage import FORMAT_VERSION
from tests.assertions import call_without_warnings, expect_error
from tests.conftest import SPECIAL_LABEL_ITEMS, SPECIAL_LABEL_PERSONS
from tests.fixtures.make import FIXTURE_DIRECTORY
from tests.io.results import (
    FIXTURE_PATHS,
    FORMAT_1_PATHS,
    assert_reproduces_results,
    build_tables,
    get_cases,
)

REPOSITORY_ROOT = FIXTURE_DIRECTORY.parents[1]
TREE_FIXTURE = FIXTURE_DIRECTORY / "format1_tree.nc"


def assert_round_trip_preserves_fit(fit, path):
    fit.save(path)
    expected_tables = build_tables(fit)
    for restored in (si.load(path), pickle.loads(pickle.dumps(fit))):
        assert restored.run == fit.run
        assert repr(restored) == repr(fit)
        for name in ("posterior", "sample_stats", "observed_data", "log_likelihood"):
            xr.testing.assert_identical(restored.idata[name], fit.idata[name])
        for actual, expected in zip(build_tables(restored), expected_tables, strict=True):
            pd.testing.assert_frame_equal(actual, expected)


def copy_with_replacement(source_path, target_path, old_bytes, new_bytes):
    """Copy a saved file with part of its JSON replaced. Equal lengths keep the HDF5 valid."""
    content = source_path.read_bytes()
    assert old_bytes in content
    assert len(new_bytes) == len(old_bytes)
    target_path.write_bytes(content.replace(old_bytes, new_bytes))


def test_round_trip_preserves_labels_with_special_characters(special_label_fit, tmp_path):
    path = tmp_path / "a fit 有.nc"
    assert_round_trip_preserves_fit(special_label_fit, path)
    loaded = si.load(path)
    assert list(loaded.item_effects().index.unique("item")) == SPECIAL_LABEL_ITEMS
    assert list(loaded.idata.posterior["person"].values[:6]) == SPECIAL_LABEL_PERSONS
    assert az.from_netcdf(path).posterior["b"].sizes["term"] == 16


@pytest.mark.usefixtures("programs")
@pytest.mark.parametrize("case_name", ["tree", "students", "regression"])
def test_round_trip_preserves_fit(case_name, tmp_path):
    model, _ = get_cases()[case_name]
    fit = call_without_warnings(model.fit, seed=1, draws=100, target_accept=0.8)
    assert_round_trip_preserves_fit(fit, tmp_path / "fit.nc")


def test_every_case_has_a_fixture_in_every_format():
    case_names = [*get_cases(), "tree_calibration", "students_calibration"]
    versions = range(1, FORMAT_VERSION + 1)
    expected = {f"format{version}_{name}.nc" for version in versions for name in case_names}
    assert {path.name for path in FIXTURE_PATHS} == expected


def test_fixtures_reproduce_results_without_cmdstan(tmp_path):
    code = "from tests.io.results import check_fixtures; check_fixtures()"
    environment = os.environ | {
        "CMDSTAN": str(tmp_path),
        "STANIRT_CACHE": str(tmp_path),
        "STANIRT_OFFLINE": "1",
    }
    subprocess.run([sys.executable, "-c", code], env=environment, cwd=REPOSITORY_ROOT, check=True)


@pytest.mark.parametrize("fixture_path", FORMAT_1_PATHS, ids=lambda path: path.stem)
def test_format_1_reproduces_results_after_round_trip(fixture_path, tmp_path):
    path = tmp_path / "saved_again.nc"
    si.load(fixture_path).save(path)
    assert_reproduces_results(si.load(path), fixture_path)


@pytest.mark.parametrize("tag", RECORDS)
def test_schema_covers_every_dataclass_field(tag):
    record = RECORDS[tag]
    stored_attributes = [field.attribute for field in record.fields.values()]
    expected = [field.name for field in dataclasses.fields(record.python_type)]
    assert sorted(stored_attributes) == sorted(expected)


def test_load_rejects_missing_file(tmp_path):
    with expect_error("no file"):
        si.load(tmp_path / "fit.nc")


def test_load_rejects_truncated_file(tmp_path):
    path = tmp_path / "fit.nc"
    content = TREE_FIXTURE.read_bytes()
    path.write_bytes(content[: len(content) // 2])
    with expect_error("is truncated", "fit.nc"):
        si.load(path)


@pytest.mark.parametrize("content", [b"", pickle.dumps(1)], ids=["empty", "pickle"])
def test_load_rejects_other_file_formats(content, tmp_path):
    path = tmp_path / "fit.nc"
    path.write_bytes(content)
    with expect_error("not a saved fit", "fit.nc"):
        si.load(path)


def test_load_rejects_netcdf_from_another_program(tmp_path):
    path = tmp_path / "fit.nc"
    xr.Dataset({"x": 1}).to_netcdf(path, engine="h5netcdf")
    with expect_error("not saved by stanirt", "fit.nc"):
        si.load(path)


def test_load_rejects_newer_format(tmp_path):
    path = tmp_path / "fit.nc"
    shutil.copyfile(TREE_FIXTURE, path)
    with h5netcdf.File(path, "a") as file:
        file.attrs["stanirt_format"] = FORMAT_VERSION + 1
    with expect_error(f"format {FORMAT_VERSION + 1}", "Upgrade", "fit.nc"):
        si.load(path)


def test_load_rejects_type_outside_schema(tmp_path):
    path = tmp_path / "fit.nc"
    copy_with_replacement(TREE_FIXTURE, path, b'{"Settings"', b'{"os.popen"')
    with expect_error("corrupt", "os.popen"):
        si.load(path)


def test_load_rejects_unknown_family(tmp_path):
    path = tmp_path / "fit.nc"
    copy_with_replacement(TREE_FIXTURE, path, b'"family": "bernoulli"', b'"family": "dirichlet"')
    with expect_error("family", '"dirichlet"', "fit.nc"):
        si.load(path)
