import ast
from pathlib import Path

import pytest
import trio
from attrs import evolve

import kernel
from kernel.core import events as e
from kernel.testing import check_log, invariants
from tests.support import first, whole_log


@kernel.tool(confirm=True)
async def refund() -> None:
    await trio.sleep(0)


@pytest.fixture
async def log():
    async with kernel.open_kernel(lambda turn: turn.call(refund), store=":memory:") as k:
        session = await k.session()
        turn_id = await session.send("go")
        await session.answer((await first(session, e.AskOpened)).ask_id, True)
        await session.wait(turn_id)
        return await whole_log(session)


def blamed(events):
    return {violation.promise for violation in check_log(evolve(x, seq=n) for n, x in enumerate(events, 1))}


async def test_a_true_log_passes_wherever_it_stops(log):
    assert not any(blamed(log[:end]) for end in range(len(log) + 1))


async def test_a_gap_is_found(log):
    assert [violation.promise for violation in check_log([*log[:-1], evolve(log[-1], seq=99)])] == ["P9"]


@pytest.mark.parametrize(
    ("kind", "times", "promise"),
    [
        (e.TurnStarted, 2, "P1"),
        (e.TurnEnded, 2, "P2"),
        (e.TurnStarted, 0, "P3"),
        (e.AskSettled, 0, "P4"),
        (e.AskSettled, 2, "P4"),
        (e.CallEnded, 0, "P5"),
        (e.CallStarted, 0, "P6"),
        (e.CallStarted, 2, "P7"),
        (e.TurnStarted, 2, "P8"),
        (e.TurnAccepted, 2, "P9"),
    ],
)
async def test_a_lost_or_doubled_event_is_found(log, kind, times, promise):
    assert promise in blamed([x for x in log for _ in range(times if isinstance(x, kind) else 1)])


def test_the_checker_takes_nothing_from_the_kernel_but_its_events():
    tree = ast.parse(Path(invariants.__file__).read_text())
    own = [ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and node.level]
    assert own == ["from ..core import events as e"]
