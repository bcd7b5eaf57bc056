"""Over 100,000 seeded steps in all, in parts that can run side by side."""

import pytest

from tests.sim.cluster import TwoKernels
from tests.sim.machine import PART_STEPS, OneKernel, explore
from tests.sim.remote import OverTheWire

PARTS = [(OneKernel, 16), (OverTheWire, 2), (TwoKernels, 2)]


@pytest.mark.parametrize(("machine", "seed"), [(m, seed) for m, parts in PARTS for seed in range(parts)])
def test_the_promises_hold(machine, seed):
    """Shrinking can take minutes, so it is left to `python -m tests.sim --machine M --seed N --steps 1`."""
    assert explore(machine, steps=PART_STEPS, seed=seed, shrink=False) >= PART_STEPS


def test_the_parts_add_up():
    assert PART_STEPS * sum(parts for _, parts in PARTS) >= 100_000
