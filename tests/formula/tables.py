"""The table that the tests of formulas and priors share."""

import numpy as np
import pandas as pd

import stanirt as si


def _build_table():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "y": rng.normal(size=60),
            "x": rng.uniform(1, 2, 60),
            "my z": rng.normal(size=60),
            "a": list("pqr") * 20,
            "f": list("uuuvvv") * 10,
            "g": np.repeat(range(4), 15),
            "h": np.repeat(range(12), 5) % 3,
        }
    )


TABLE = _build_table()


def build_gaussian_spec(formula, **options):
    return si.Model(formula, TABLE, **options).spec
