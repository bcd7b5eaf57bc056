"""How long a node takes to boot, and to hand its running turns to another, beside many dormant turns."""

import statistics
import time
from collections.abc import AsyncIterator

import trio

import kernel
from kernel.core.rows import Row
from kernel.runtime.kernel import LocalKernel
from kernel.stores import open_store
from kernel.stores.base import Append
from tests.postgres import Server
from tests.support import first

RUNNING = 12
ROUNDS = 15


async def agent(turn: kernel.Turn) -> None:
    await (turn.sleep(86400) if turn.input == "sleep" else trio.sleep_forever())


async def _fill(url: str, dormant: int) -> None:
    """With copies of one sleeping session."""
    async with kernel.open_kernel(agent, store=url) as k:
        await (session := await k.session("model")).send("sleep")
        await first(session, kernel.WaitOpened)
    store = await open_store(url)
    head = await store.head("model")
    assert head and head.wake_at
    rows = [
        Row(seq, turn, seq == 1, None, data) for seq, turn, data in await store.read("model", 0, 99, 9999)
    ]

    async def copies() -> AsyncIterator[Append]:
        for number in range(dormant):
            yield Append(0, 0, head._replace(name=f"copy {number}"), rows, {})

    await store.insert(copies())
    await store.delete(head)
    await store.aclose()


async def _deploy(url: str, nursery: trio.Nursery) -> tuple[float, LocalKernel]:
    async def run(task_status: trio.TaskStatus[LocalKernel]) -> None:
        async with kernel.open_kernel(agent, store=url) as k:
            task_status.started(k)
            await trio.sleep_forever()

    began = time.perf_counter()
    node = await nursery.start(run)
    return time.perf_counter() - began, node


async def _roll(url: str, dormant: int) -> dict[str, float]:
    await _fill(url, dormant)
    boots, handovers = [], []
    async with trio.open_nursery() as nursery:
        _, old = await _deploy(url, nursery)
        for number in range(RUNNING):
            await (await old.session(str(number))).send("run")
        for attempt in range(2, ROUNDS + 2):
            seconds, new = await _deploy(url, nursery)
            boots.append(seconds)
            began = time.perf_counter()
            await old.close()
            for number in range(RUNNING):
                await first(await new.session(str(number)), kernel.TurnStarted, attempt=attempt)
            handovers.append(time.perf_counter() - began)
            old = new
        nursery.cancel_scope.cancel()
    return {"boot": 1000 * statistics.median(boots), "hand over": 1000 * statistics.median(handovers)}


def handover(database: Server, dormant: int) -> dict[str, float]:
    """Median milliseconds."""
    return trio.run(_roll, database.new_database(), dormant)
