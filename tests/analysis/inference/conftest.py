"""A model of simulated responses with most options at once, and a fit of its prior draws."""

import numpy as np
import pandas as pd
import pytest

import stanirt as si
from tests.analysis.synthetic_fits import build_synthetic_fit

SCALES = {"A": ["A1", "A2", "A3"], "B": ["B1", "B2", "B3"]}


@pytest.fixture(scope="session")
def survey_table():
    """Simulate 90 persons, whose ages are skewed and far from 0."""
    rng = np.random.default_rng(4)
    items = [*SCALES["A"], *SCALES["B"]]
    return pd.DataFrame(rng.integers(1, 5, (90, 6)), columns=items).assign(
        age=18 + rng.exponential(8, 90) ** 1.3,
        gender=rng.choice(["f", "m"], 90),
        region=rng.choice(["east", "north", "west"], 90, p=[0.5, 0.3, 0.2]),
        school=np.arange(90) % 9,
    )


@pytest.fixture(scope="session")
def survey_fit(survey_table):
    model = si.Ordinal(
        survey_table,
        [1, 2, 3, 4],
        items=survey_table.columns[:6],
        scales=SCALES,
        reverse=["A2"],
        regression="log(age) * gender",
        groups=si.Groups("region", sds=True, dif=True),
    )
    return build_synthetic_fit(model)
