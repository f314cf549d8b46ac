"""The basis that constrains log discriminations and DIF effects to sum to zero."""

import numpy as np

from stanirt.spec.traits import build_sum_to_zero_basis


def test_sum_to_zero_basis_is_sparse_and_orthonormal():
    set_indices = np.repeat([0, 1, 2, 3], [1, 2, 7, 300])
    set_indices = np.random.default_rng(0).permutation(set_indices)
    basis = build_sum_to_zero_basis(set_indices).toarray()

    is_same_set = np.equal.outer(set_indices, set_indices)
    centring_projection = np.eye(310) - is_same_set / is_same_set.sum(axis=0)
    np.testing.assert_allclose(basis @ basis.T, centring_projection, atol=1e-12)
    assert basis.shape == (310, 306)
    assert np.count_nonzero(basis, axis=1).max() == 9
