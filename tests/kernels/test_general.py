"""The joint kernels of the models in `GENERAL_CASES`, compared with the NumPy model."""

import numpy as np
import pytest

from stanirt.families import FAMILIES
from tests.assertions import call_without_warnings
from tests.kernels.stan_density import StanDensity
from tests.reference.cases import GENERAL_CASES
from tests.reference.numpy_model import compute_log_posterior

pytestmark = pytest.mark.usefixtures("programs")


@pytest.fixture(autouse=True)
def _use_double_precision(monkeypatch):
    for family in FAMILIES.values():
        monkeypatch.setattr(type(family), "dtype", np.dtype(float))


@pytest.mark.parametrize("case_name", GENERAL_CASES)
def test_log_density_equals_numpy_model(case_name, tmp_path):
    """The points share their SDs and correlations, so the map to the effects is affine."""
    model = call_without_warnings(GENERAL_CASES[case_name])
    density = StanDensity(model, tmp_path)
    assert (density.program.name == "general") == model.spec.is_general
    location_count, scale_count, _ = density.parameter_sizes.values()
    points = np.random.default_rng(2).normal(size=(3, density.parameter_count))
    scales = slice(location_count, location_count + scale_count)
    points[:, scales] = points[0, scales]
    if model.spec.family.has_ordered_thresholds:
        points[:, :location_count] = points[
            0, :location_count
        ]  # The order constraint is not affine.
    differences = []
    for raw in points:
        draws = density.program.decode(density.compute_output(raw))
        expected = compute_log_posterior(model.spec, draws)
        differences.append(density.compute_log_density(raw) - expected)
    assert np.ptp(differences) < 1e-5
