"""Each model of `GENERAL_CASES`, with a fit whose draws all have the same known values."""

from dataclasses import dataclass
from functools import cache

import pytest

import stanirt as si
from tests.analysis.general.equations import Equations, choose_parameters
from tests.analysis.synthetic_fits import build_synthetic_fit
from tests.assertions import call_without_warnings
from tests.reference.cases import GENERAL_CASES


@dataclass(frozen=True)
class Case:
    model: si.IRTree
    fit: si.Fit
    equations: Equations


@cache
def build_case(name):
    model = call_without_warnings(GENERAL_CASES[name])
    parameters = choose_parameters(model)
    fit = build_synthetic_fit(model, parameters, draw_count=28)
    return Case(model, fit, Equations(GENERAL_CASES[name], parameters))


@pytest.fixture(params=GENERAL_CASES)
def case(request):
    return build_case(request.param)
