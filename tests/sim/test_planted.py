"""The machines must find each planted bug, with the seeds and the budget that they normally have."""

import pytest

from tests.sim.bugs import BUGS, bug, planted
from tests.sim.ledger import Broken
from tests.sim.machine import PART_STEPS, OneKernel, explore
from tests.sim.test_machines import PARTS


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_found(name):
    other_harm = []
    with planted(BUGS[name]):
        for seed in range(dict(PARTS)[OneKernel]):
            try:
                explore(OneKernel, steps=PART_STEPS, seed=seed, shrink=False)
            except Exception as error:
                if isinstance(error, Broken) and str(error).partition(":")[0] in BUGS[name].promises.split():
                    return
                other_harm.append(error)
    pytest.fail(f"no checker of {BUGS[name].promises} found it; besides, there was {other_harm}")


def test_a_bug_whose_code_has_moved_is_an_error():
    with pytest.raises(LookupError, match="has changed"), planted(bug("P1", explore, "no such code", "")):
        pass
