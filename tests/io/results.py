"""Results of fresh and saved fits, for the storage tests and their subprocess."""

from functools import cache

import pandas as pd

import stanirt as si
from tests.assertions import call_without_warnings
from tests.fixtures.make import FIXTURE_DIRECTORY, build_cases, compute_results

FIXTURE_PATHS = sorted(FIXTURE_DIRECTORY.glob("format*.nc"))
FORMAT_1_PATHS = sorted(FIXTURE_DIRECTORY.glob("format1_*.nc"))
# Logit likelihoods are computed in single precision, whose rounding depends on the CPU.
SINGLE_PRECISION_TOLERANCE = 1e-5


@cache
def get_cases():
    """Return each fixture's model and the arguments of `score`."""
    return call_without_warnings(build_cases)


def build_tables(fit):
    """Return the result tables that apply to the fit's model."""
    tables = [
        fit.summary(),
        fit.diagnostics(),
        call_without_warnings(fit.loo).pointwise,
        fit.predict(kind="response", draws=5),
    ]
    if fit.spec.pooling:
        return [*tables, fit.ability(), fit.score([1, 5], trials=10), fit.check("scores")]
    if fit.spec.person_group:
        return [
            *tables,
            fit.persons(),
            fit.item_effects(),
            fit.information(),
            fit.check("items"),
            call_without_warnings(fit.loo, "person").pointwise,
        ]
    return [*tables, fit.coefficients(), fit.predict()]


def assert_reproduces_results(loaded, fixture_path):
    """Assert that a fit or calibration gives the results recorded beside `fixture_path`."""
    case_name = fixture_path.stem.partition("_")[2].removesuffix("_calibration")
    _, score_arguments = get_cases()[case_name]
    actual = call_without_warnings(compute_results, loaded, score_arguments)
    expected = pd.read_csv(fixture_path.with_suffix(".csv"), index_col=0)["value"]
    pd.testing.assert_series_equal(
        actual,
        expected,
        rtol=SINGLE_PRECISION_TOLERANCE,
        atol=SINGLE_PRECISION_TOLERANCE,
        obj=fixture_path.name,
    )


def check_fixtures():
    """Load every fixture, compare its recorded results, and build each fit's other tables."""
    for path in FIXTURE_PATHS:
        loaded = si.load(path)
        assert_reproduces_results(loaded, path)
        if isinstance(loaded, si.Fit):
            build_tables(loaded)
