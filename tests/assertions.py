"""Assertions and pytest helpers that several test files use."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest

import stanirt as si
from stanirt.analysis.comparison import criteria
from stanirt.spec.parameters import list_parameters


def mark_slow_cases(names, *substrings):
    """Convert names to test parameters, marked slow if they contain any of the substrings."""
    parameters = []
    for name in names:
        is_slow = any(substring in name for substring in substrings)
        parameters.append(pytest.param(name, marks=[pytest.mark.slow] if is_slow else []))
    return parameters


def expect_error(*phrases):
    """Expect a `StanirtError` whose message contains all the phrases, in any order."""
    lookaheads = "".join(f"(?=.*{re.escape(phrase)})" for phrase in phrases)
    return pytest.raises(si.StanirtError, match=f"(?s){lookaheads}")


def call_without_warnings(call, *args, **options):
    """Ignore any `StanirtWarning`, as from a deliberately short fit, which pytest would raise."""
    with warnings.catch_warnings(action="ignore", category=si.StanirtWarning):
        return call(*args, **options)


def assert_matches(summary, expected, *, rounding, reference_error=0.0):
    """Assert that means and SDs are within 4 Monte Carlo standard errors of reference values.

    `expected` maps a row label to a mean and an SD, either of which may be None. `rounding` is the
    reference's absolute rounding error, and `reference_error` its Monte Carlo error in
    posterior SDs.
    """
    for label, (expected_mean, expected_sd) in expected.items():
        row = summary.loc[label]
        for column, expected_value in (("mean", expected_mean), ("sd", expected_sd)):
            if expected_value is None:
                continue
            standard_error = np.hypot(row[f"mcse_{column}"], reference_error * row["sd"])
            tolerance = 4 * standard_error + rounding
            assert abs(row[column] - expected_value) <= tolerance, (label, column, row[column])


def compute_mean_deviance(fit, criterion, unit):
    """Return the mean deviance over the four quarters of a fit's draws.

    The expected LOOIC depends on the number of draws, and each quarter has as many as the brms run.
    """
    deviances = []
    for draw_indices in np.arange(fit.posterior.draw_count).reshape(4, -1):
        posterior = fit.posterior.select_draws(draw_indices)
        estimate = call_without_warnings(criteria.estimate_criterion, posterior, criterion, unit)
        deviances.append(estimate.deviance)
    return np.mean(deviances)


def assert_same_posterior(first, second):
    """Assert that two summaries' means and SDs are within 4.5 Monte Carlo standard errors."""
    assert len(first) > 0
    assert len(first) == len(second)
    aligned_second = second.loc[first.index]
    for column in ("mean", "sd"):
        standard_errors = np.hypot(first[f"mcse_{column}"], aligned_second[f"mcse_{column}"])
        z_scores = (first[column] - second[column]) / standard_errors
        assert z_scores.abs().max() < 4.5, column


def summarise_parameters(fit, expected_values):
    """Return the summary of the parameters in `expected_values`, with the column ``expected``."""
    tables = [
        fit.summary(parameter.name).assign(
            expected=np.asarray(expected_values[parameter.name])[parameter.is_reported]
        )
        for parameter in list_parameters(fit.posterior.spec)
        if parameter.name in expected_values
    ]
    return pd.concat(tables)


def assert_covers(table, true_values, min_coverage=0.85):
    """Assert a coverage of at least `min_coverage`, and means within 4 SDs of the true values."""
    true_values = np.ravel(true_values)
    table = table.assign(true_value=true_values)  # for the failure message
    is_covered = (table["lower"] <= true_values) & (true_values <= table["upper"])
    assert is_covered.mean() >= min_coverage, table
    z_scores = (table["mean"] - true_values) / table["sd"]
    assert z_scores.abs().max() < 4
