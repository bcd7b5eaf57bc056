"""The checkers must find each planted bug, and blame the right promise."""

import pytest

from tests.sim.bugs import BUGS, planted
from tests.sim.ledger import Broken
from tests.sim.machine import OneKernel
from tests.sim.replay.play import fault
from tests.sim.rules import example

MOST_EXAMPLES = 600


def by_machine(seed):
    try:
        example(OneKernel, seed)
    except Broken as error:
        return str(error).partition(":")[0]


def by_replay(seed):
    return fault(seed, "trio")[0]


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_found(name):
    bug, other_harm = BUGS[name], set()
    check = by_machine if bug.blamed[0].startswith("P") else by_replay
    for seed in range(MOST_EXAMPLES):
        with planted(bug):
            try:
                blamed = check(seed)
            except Exception as error:
                blamed = repr(error)
        if blamed in bug.blamed:
            assert check(seed) is None, "the same example fails without the bug"
            return
        other_harm.add(blamed)
    pytest.fail(f"no checker of {bug.blamed} found it; besides, there was {other_harm}")
