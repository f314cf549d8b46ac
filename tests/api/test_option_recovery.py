"""Each option of the item models recovers simulated parameters, with default priors and tuning."""

import pytest
from scipy import stats

from tests.assertions import assert_covers, call_without_warnings, summarise_parameters
from tests.simulated_options import SIMULATORS

# Persons and items. Acquiescence has four traits, which are sampled. One trait is the fastest.
DEFAULT_SIZE = (500, 8)
SIZES = {
    "acquiescence shift": (300, 8),
    "acquiescence mixture": (300, 8),
    "guessing": (1_000, 16),
    "graded, categories by item": (2_000, 8),
    "partial credit, categories by item": (2_000, 8),
}


@pytest.mark.slow
@pytest.mark.usefixtures("programs")
@pytest.mark.parametrize("name", SIMULATORS)
def test_posterior_covers_true_values(name):
    model, true_values = SIMULATORS[name](*SIZES.get(name, DEFAULT_SIZE))
    fit = call_without_warnings(model.fit, seed=1, chains=2, draws=400)
    assert fit.diagnostics()["value"]["divergences"] == 0
    table = summarise_parameters(fit, true_values)
    # The 0.1% quantile of the number of 95% intervals that cover.
    min_count = stats.binom.ppf(0.001, len(table), 0.95)
    assert_covers(table, table["expected"], min_coverage=min_count / len(table))
