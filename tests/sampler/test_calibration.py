"""Simulation-based calibration with few replications, and the rule that decides its outcome."""

import shutil
from functools import partial

import pytest

from stanirt.api import fitting
from stanirt.cache.store import get_cache_directory
from stanirt.kernels.templates import render_program
from tests import calibration
from tests.calibration import CalibrationResult, calibrate_design

# The log Jacobian of the main effects' transform, as it appears in the program "grid".
JACOBIAN_TERM = "+ sum(theta[level_count * term_count + 1 : level_count * term_count + 1])"


@pytest.mark.slow
@pytest.mark.usefixtures("programs")
@pytest.mark.parametrize("name", calibration.DESIGNS)
def test_ranks_are_uniform(name):
    # A replication of the general programs takes several times as long.
    replication_count = 20 if "general" in name else 40
    results = calibrate_design(name, replication_count, seed=1)
    assert results[-1].is_uniform, results


@pytest.mark.slow
@pytest.mark.usefixtures("programs")
def test_calibration_fails_without_jacobian_term(monkeypatch, tmp_path):
    # Without the term, the SD drifts to 0. Short trajectories and a single trait keep the fits
    # fast and their values finite.
    build_design = partial(
        calibration.build_tree_design, calibration.LINEAR_TREE, 10, 6, "0 + node + (1 | person)"
    )
    monkeypatch.setitem(calibration.DESIGNS, "grid", build_design)
    monkeypatch.setitem(calibration.SAMPLER_OPTIONS, "max_treedepth", 4)
    results = calibrate_design("grid", 20, seed=1)
    assert results[-1].is_uniform, results

    source = render_program("grid")
    assert source.count(JACOBIAN_TERM) == 1
    shutil.copytree(get_cache_directory() / "objects", tmp_path / "objects")
    monkeypatch.setenv("STANIRT_CACHE", str(tmp_path))
    monkeypatch.setattr(fitting, "render_program", lambda _: source.replace(JACOBIAN_TERM, ""))
    results = calibrate_design("grid", 20, seed=1)
    assert not results[-1].is_uniform, results


@pytest.mark.parametrize(
    ("p_values", "expected_counts", "expected_uniform"),
    [([0.5], [40], True), ([0.008, 0.008], [40, 200], True), ([0.008, 0.004], [40, 200], False)],
)
def test_rejection_is_confirmed_with_new_replications(
    monkeypatch, p_values, expected_counts, expected_uniform
):
    remaining_p_values = iter(p_values)
    used_seeds = []

    def run_replications(name, seeds):
        used_seeds.extend(seeds)
        return CalibrationResult(len(seeds), 1, next(remaining_p_values), 0)

    monkeypatch.setattr(calibration, "run_replications", run_replications)
    results = calibrate_design("grid", 40, seed=1)
    assert [result.replication_count for result in results] == expected_counts
    assert len(set(used_seeds)) == len(used_seeds)
    assert results[-1].is_uniform == expected_uniform


def test_false_alarm_rate_of_all_designs_is_below_one_in_500():
    design_rate = calibration.ALPHA * calibration.CONFIRMATION_ALPHA
    assert len(calibration.DESIGNS) * design_rate < 1 / 500
