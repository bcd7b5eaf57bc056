"""Seeded runs of each machine, in parts that can run side by side."""

import pytest

from tests.sim.cluster import TwoKernels
from tests.sim.machine import OneKernel
from tests.sim.on_sqlite import OnSqlite
from tests.sim.remote import OverTheWire
from tests.sim.rules import explore, walk

STEPS = 1000
# How many parts are quick, and how many there are.
PARTS = {OneKernel: (4, 20), OverTheWire: (1, 4), TwoKernels: (1, 4), OnSqlite: (0, 4)}


@pytest.mark.parametrize(
    ("machine", "seed"),
    [
        pytest.param(machine, seed, marks=[pytest.mark.slow] * (seed >= quick))
        for machine, (quick, parts) in PARTS.items()
        for seed in range(parts)
    ],
)
def test_the_promises_hold(machine, seed):
    assert walk(machine, steps=STEPS, seed=seed) >= STEPS


def test_the_promises_hold_as_hypothesis_draws():
    """Shrinking can take minutes, so it is left to `python -m tests.sim --hypothesis`."""
    assert explore(OneKernel, steps=1, seed=0, shrink=False)
