"""The reparameterisation of the joint kernels."""

import pytest

import stanirt as si
from stanirt.design import variational
from stanirt.kernels.selection import build_program
from tests.simulated import simulate_rasch

TREE = si.Tree.linear([0, 1])


def compute_information(table):
    """Return the likelihood's information on each log discrimination."""
    model = si.IRTree(table, TREE, discrimination=True)
    return build_program(model.spec, marginalize=False).data["other_information"]


@pytest.mark.parametrize("seed", range(4))
def test_information_at_sd_near_zero_does_not_depend_on_tolerance(seed, monkeypatch):
    # Equal discriminations have an SD near 0. If that loses their information, they are non-centred
    # also where the SD is large, and the sampler diverges there.
    table = simulate_rasch(TREE, 300, 12, sd=2, seed=seed)
    information = compute_information(table)
    monkeypatch.setattr(variational, "TOLERANCE", 1e-3)
    assert information == pytest.approx(compute_information(table), rel=0.1)
