"""Every attempt of a generated agent observes what earlier attempts did, and no effect repeats."""

from functools import partial
from itertools import count

import pytest

from tests.sim.loops import LOOPS
from tests.sim.replay.play import fault
from tests.sim.replay.programs import Op

SEEDS = 100


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("part", [0, *(pytest.param(part, marks=pytest.mark.slow) for part in range(1, 5))])
def test_a_replay_observes_what_the_first_run_did(loop, part):
    for seed in range(part * SEEDS, (part + 1) * SEEDS):
        kind, play = fault(seed, loop)
        replay = f"python -m tests.sim --machine {loop} --example {seed}"
        assert kind is None, f"{play.witness.problems[0]}\nShrink it with: {replay}"


_numbers = count()


def op(kind, *inner, **options):
    return Op(kind, f"n{next(_numbers)}", options, inner)


series, parallel, pool = (partial(op, kind) for kind in ("series", "parallel", "pool"))
call = partial(op, "call", tool="plain")
calls = partial(op, "call_all", tools=["plain"] * 3)

FOUND = {
    "call_all again after a timeout": op("insist", calls(seconds=0.3), patience=[0.5]),
    "a retry at once after a cancel": op("insist", call(tool="idempotent", seconds=1), patience=[8, 0.5]),
    "call_all in two tasks": parallel(series(calls(seconds=0.3)), series(op("pause"), calls(seconds=0.1))),
    "an empty inbox, and nothing after it": parallel(
        series(op("wait_for")), series(op("pause"), op("inbox"))
    ),
    "metadata beside a step": parallel(series(op("step", seconds=1)), series(op("pause"), op("metadata"))),
    "a step that raises twice": op("step", op("step"), op("confirm"), raises="early", tries=3),
    "a job that starts tasks": pool(
        series(call(), parallel(series(call(equal=True)), series(call(equal=True)))), series(call())
    ),
    "fewer jobs than workers": pool(
        series(call(), pool(series(call(seconds=0.1), op("confirm", seconds=0.5)), series(call(seconds=0.5))))
    ),
}


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("name", FOUND)
def test_an_agent_that_once_showed_a_fault(loop, name):
    for seed in range(20):
        kind, play = fault(seed, loop, series(FOUND[name]))
        assert kind is None, f"{play.witness.problems[0]}\n{play.report()}"


def test_a_races_loser_waits_for_a_winner_that_a_pool_holds_up():
    assert fault(4893209410268, "trio")[0] is None
