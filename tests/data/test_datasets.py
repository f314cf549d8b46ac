"""The bundled data sets."""

import numpy as np

import stanirt as si


def test_verbal_aggression_matches_irtrees_package(shared_data):
    expected = shared_data("verbal_aggression.csv").iloc[:, 2:]
    responses = si.datasets.verbal_aggression().iloc[:, 2:]
    codes = responses.map({"no": 1, "perhaps": 2, "yes": 3}.get)
    np.testing.assert_array_equal(codes, expected)
