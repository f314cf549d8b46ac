"""Fits with known draws, for tests of results that need no sampler."""

from dataclasses import replace

import numpy as np

import stanirt as si
from stanirt.posterior.prior_draws import draw_from_priors
from tests.fixtures.make import FIXTURE_DIRECTORY


def build_synthetic_fit(model, parameters=None, draw_count=400):
    """Return a fit of four chains in which `parameters` are fixed and the rest are prior draws."""
    posterior = replace(draw_from_priors(model.spec, draw_count, 1, parameters), chains=4)
    template = si.load(FIXTURE_DIRECTORY / "format1_students.nc")
    sample_stats = {
        name: np.resize(values, (4, draw_count // 4))
        for name, values in template.idata.sample_stats.data_vars.items()
    }
    return si.Fit(posterior, sample_stats, template.run)
