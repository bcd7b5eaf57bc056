"""However much a session has to write at once, one commit holds a bounded part of it."""

from functools import partial

import pytest
import trio

import kernel
from kernel.runtime import session_log
from kernel.stores.memory import MemoryStore

LONG = "x" * 10_000
COUNT = 30


@kernel.tool
async def long(padding: str = "") -> str:
    return "" if padding else LONG


async def late():
    await trio.lowlevel.checkpoint()
    return LONG


WAYS = {
    "results": lambda turn, session, n: turn.call(long),
    "arguments": lambda turn, session, n: turn.call(long, {"padding": LONG}),
    "steps": lambda turn, session, n: turn.step(str(n), late),
    "prompts": lambda turn, session, n: turn.confirm(LONG, timeout=0),
    "reports": lambda turn, session, n: turn.report_call(str(n), "read", status="completed", result=LONG),
    "messages": lambda turn, session, n: session.send(LONG),
}


class SlowStore(MemoryStore):
    def __init__(self):
        super().__init__()
        self.sizes = []

    async def append(self, appends):
        for append in appends:
            self.sizes.append(sum(map(len, [*append.values.values(), *(row.data for row in append.rows)])))
        await trio.sleep(1)
        return await super().append(appends)


@pytest.mark.parametrize("way", WAYS)
async def test_a_flood_is_spread_over_commits_and_all_of_it_is_stored(way, monkeypatch, autojump_clock):
    monkeypatch.setattr(session_log, "COMMIT_BYTES", 2 * len(LONG))

    async def agent(turn):
        if turn.input == "flood":
            async with trio.open_nursery() as nursery:
                for n in range(COUNT):
                    nursery.start_soon(partial(WAYS[way], turn, session, n))

    store = SlowStore()
    async with kernel.open_kernel(agent, store=store) as k:
        session = await k.session()
        record = await session.wait(await session.send("flood"))
    assert {record.status, *(call.status for call in record.calls)} == {"completed"}
    assert sum(store.sizes) > COUNT * len(LONG)
    assert max(store.sizes) < 4 * len(LONG)
