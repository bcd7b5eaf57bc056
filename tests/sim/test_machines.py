"""Over 100,000 seeded steps in all, in parts that can run side by side."""

import pytest

from tests.sim.cluster import TwoKernels
from tests.sim.machine import PART_STEPS, OneKernel, explore
from tests.sim.remote import OverTheWire

PARTS = [(OneKernel, 8), (OverTheWire, 2), (TwoKernels, 2)]


@pytest.mark.parametrize(("machine", "seed"), [(m, seed) for m, parts in PARTS for seed in range(parts)])
def test_the_promises_hold(machine, seed):
    assert explore(machine, steps=PART_STEPS, seed=seed) >= PART_STEPS


def test_the_parts_add_up():
    assert PART_STEPS * sum(parts for _, parts in PARTS) >= 100_000
