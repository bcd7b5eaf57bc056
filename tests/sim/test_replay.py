"""Every attempt of a generated agent observes what earlier attempts did, and no effect repeats."""

import pytest

from tests.sim.loops import LOOPS
from tests.sim.replay.play import fault

SEEDS = 150


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize(
    "part", [0, 1, *(pytest.param(part, marks=pytest.mark.slow) for part in range(2, 8))]
)
def test_a_replay_observes_what_the_first_run_did(loop, part):
    for seed in range(part * SEEDS, (part + 1) * SEEDS):
        kind, play = fault(seed, loop)
        replay = f"python -m tests.sim --machine {loop} --example {seed}"
        assert kind is None, f"{play.witness.problems[0]}\nShrink it with: {replay}"
