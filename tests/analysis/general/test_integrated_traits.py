"""Results of the general form from a fit that stores no draws of the persons."""

import numpy as np
import pytest

import stanirt as si
from stanirt.posterior.marginal_posterior import MarginalPosterior
from tests.analysis.general.conftest import build_case
from tests.assertions import call_without_warnings
from tests.reference.cases import ITEMS


@pytest.mark.parametrize(
    "name", ["content loading by item", "3PL", "two paths", "ragged graded", "ragged styles"]
)
def test_persons_and_loo_integrate_the_equations(name):
    case = build_case(name)
    equations = case.equations
    values = case.fit.posterior.values.copy()
    del values["r_person"]
    posterior = MarginalPosterior(case.model.spec, values, chains=4, seed=1)
    fit = si.Fit(posterior, case.fit._sample_stats, case.fit.run)
    persons = fit.persons()
    by_person = call_without_warnings(fit.loo, "person").pointwise["elpd"]
    by_response = call_without_warnings(fit.loo).pointwise["elpd"]

    for person, record in equations.table.iloc[[0, 2, 3]].iterrows():
        likelihood, means, sds = equations.integrate_traits(record)
        np.testing.assert_allclose(persons.loc[person, "mean"], means, atol=0.01)
        np.testing.assert_allclose(persons.loc[person, "sd"], sds, atol=0.01)
        assert by_person[person] == pytest.approx(np.log(likelihood), abs=0.01)
        item = record[ITEMS].last_valid_index()
        other_likelihood, _, _ = equations.integrate_traits(record.mask(record.index == item))
        expected = np.log(likelihood / other_likelihood)
        assert by_response[person, item] == pytest.approx(expected, abs=0.01)
