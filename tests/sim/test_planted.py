"""The machines must find each planted bug, with the seeds and the budget that they normally have."""

import pytest

from tests.sim.bugs import BUGS, bug, planted
from tests.sim.ledger import Broken
from tests.sim.machine import PART_STEPS, OneKernel, explore
from tests.sim.test_machines import PARTS


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_found(name):
    blamed = f"^({'|'.join(BUGS[name].promises.split())}):"
    with planted(BUGS[name]), pytest.raises(Broken, match=blamed):
        for seed in range(dict(PARTS)[OneKernel]):
            explore(OneKernel, steps=PART_STEPS, seed=seed, shrink=False)


def test_a_bug_whose_code_has_moved_is_an_error():
    with pytest.raises(LookupError, match="has changed"), planted(bug("P1", explore, "no such code", "")):
        pass
