"""The code in a report repeats the fit."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import stanirt as si
from stanirt.reports.script import format_script

SCORES = [1, 8, 9, 2, 4, 3, 2, 9, 5, 8]


def run_script(fit):
    """Return the fit of the script's statements before the one that writes the report."""
    namespace = {"scores": SCORES, "trials": 10}
    exec(format_script({"fit": fit}).rpartition("\n")[0], namespace)
    return namespace["fit"]


@pytest.mark.usefixtures("programs")
def test_script_repeats_every_sampler_argument():
    options = {"chains": 3, "draws": 1000, "warmup": 170, "max_treedepth": np.int64(7)}
    fit = si.StudentAbility(SCORES, 10).fit(seed=4, target_accept=np.float64(0.93), **options)
    repeated = run_script(fit)
    assert repeated.run.options == fit.run.options
    np.testing.assert_array_equal(repeated.posterior.values["b"], fit.posterior.values["b"])

    # A file from an earlier release has no recorded arguments.
    earlier_fit = SimpleNamespace(spec=fit.spec, run=replace(fit.run, options=None))
    assert "model.fit(seed=4, chains=3)" in format_script({"fit": earlier_fit})
