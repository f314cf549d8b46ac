"""The table in which a posterior predictive check compares observed and replicated statistics."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from stanirt.analysis.summary.summaries import summarise_draws

# An upper bound on the probability that any row is flagged when the model is correct.
FAMILYWISE_ERROR_RATE = 0.05
TIE_TOLERANCE = 1e-9


def build_check_table(
    observed: np.ndarray, replicated: np.ndarray, index: pd.Index, interval: float
) -> pd.DataFrame:
    """Return a row for each statistic, with its posterior predictive p-value.

    `replicated` is statistics by draws. `observed` has one value per statistic, or the shape of
    `replicated` if the statistic depends on the parameters.
    """
    observed = observed.reshape(len(index), -1)
    differences = replicated - observed
    summary = summarise_draws(replicated, interval)
    # The mid-p-value counts a tie as half an exceedance.
    exceedance_rate = (differences > TIE_TOLERANCE).mean(axis=1)
    tie_rate = (np.abs(differences) <= TIE_TOLERANCE).mean(axis=1)
    p_values = exceedance_rate + 0.5 * tie_rate
    columns = {
        "observed": observed.mean(axis=1),
        "replicated": summary["mean"],
        "lower": summary["lower"],
        "upper": summary["upper"],
        "p_value": p_values,
        "flagged": _flag_statistics(differences, p_values),
    }
    return pd.DataFrame(columns, index)


def count_codes(codes: np.ndarray, code_count: int) -> np.ndarray:
    """Return the frequency of each code in each column of `codes`, as codes by columns."""
    return np.transpose([np.bincount(column, minlength=code_count) for column in codes.T])


def _flag_statistics(differences: np.ndarray, p_values: np.ndarray) -> np.ndarray:
    """Return a mask of the statistics that fail a two-sided test with a Bonferroni correction.

    With many statistics, the corrected alpha is below the resolution of the Monte Carlo p-value,
    so a z-test must reject too. For counts, the z-test has a continuity correction.
    """
    alpha = FAMILYWISE_ERROR_RATE / 2 / max(len(p_values), 1)
    is_discrete = (differences % 1 == 0).all()
    continuity_correction = 0.5 if is_discrete else 0.0
    distances = np.abs(differences.mean(axis=1)) - continuity_correction
    sd = np.maximum(differences.std(axis=1), max(continuity_correction, 1e-9))
    z_scores = distances / sd
    tail_probabilities = np.minimum(p_values, 1 - p_values)
    return (tail_probabilities <= alpha) & (z_scores > -ndtri(alpha))
