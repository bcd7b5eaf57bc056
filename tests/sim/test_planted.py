"""The checkers must find each planted bug, and blame the right promise."""

from functools import partial

import pytest

from tests.sim.bugs import BUGS, planted
from tests.sim.ledger import Broken
from tests.sim.machine import OneKernel
from tests.sim.replay.play import fault
from tests.sim.rules import example

MOST_EXAMPLES = 600


class Primed(OneKernel):
    script = None

    def send(self, name, script, *args, **options):
        super().send(name, script if self.sent else self.script or script, *args, **options)


def by_machine(script, seed):
    machine = Primed()
    machine.script = script
    try:
        example(OneKernel, seed, machine)
    except Broken as error:
        return str(error).partition(":")[0]


def by_replay(seed):
    return fault(seed, "trio")[0]


def marks(bug):
    return [] if bug.blamed == ["P11"] or not bug.blamed[0].startswith("P") else [pytest.mark.slow]


@pytest.mark.parametrize("name", [pytest.param(name, marks=marks(bug)) for name, bug in BUGS.items()])
def test_a_planted_bug_is_found(name):
    bug, other_harm = BUGS[name], set()
    check = partial(by_machine, bug.script) if bug.blamed[0].startswith("P") else by_replay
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
