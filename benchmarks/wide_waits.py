"""The features of `wide` that wait, wake or replay. Each gives the seconds that its work took."""

import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager

import trio

import kernel
from kernel.runtime.turns.turn import Agent

from .scale import each, seconds, until
from .turns import lookup

# Opens a kernel on the measure's one store, or a client of one.
Open = Callable[[Agent], AbstractAsyncContextManager[kernel.Kernel]]
Measure = Callable[[Open, int], Awaitable[float]]
Work = Callable[[kernel.Turn, int], Awaitable[object]]


async def completed(session: kernel.Session, turn_id: str | None = None) -> kernel.TurnRecord:
    record = await session.wait(turn_id or await session.send("go"))
    assert record.status == "completed", record.error
    return record


def in_one_turn(work: Work) -> Measure:
    async def measure(open: Open, count: int) -> float:
        async with open(lambda turn: work(turn, count)) as k:
            session = await k.session()
            return await seconds(lambda: completed(session))

    return measure


def replayed(work: Work) -> Measure:
    """From answering a turn that went dormant after its work, until it has replayed that and ended."""

    async def measure(open: Open, count: int) -> float:
        async def agent(turn: kernel.Turn) -> None:
            await work(turn, count)
            assert await turn.confirm("Go on?")

        async with open(agent) as k:
            session = await k.session("s")
            async with session.subscribe(turn=await session.send("go")) as events:
                ask = await until(events, kernel.AskOpened)
        async with open(agent) as k:
            session = await k.session("s")
            async with session.subscribe() as events:
                start = time.perf_counter()
                await session.answer(ask.ask_id, True)
                assert (await until(events, kernel.TurnEnded)).status == "completed"
                return time.perf_counter() - start

    return measure


async def one_by_one(turn: kernel.Turn, count: int) -> None:
    for number in range(count):
        await turn.call(lookup, {"id": str(number)})


async def all_at_once(turn: kernel.Turn, count: int) -> None:
    async with trio.open_nursery() as nursery:
        for number in range(count):
            nursery.start_soon(turn.call, lookup, {"id": str(number)})


async def call_all(turn: kernel.Turn, count: int) -> None:
    await turn.call_all([kernel.Call(lookup, {"id": str(number)}) for number in range(count)])


async def steps(turn: kernel.Turn, count: int) -> None:
    for _ in range(count):
        await turn.step("step", lambda: 1)


async def sleeps(turn: kernel.Turn, count: int) -> None:
    for _ in range(count):
        await turn.sleep(0)


async def signals(open: Open, count: int) -> float:
    async def listening(turn: kernel.Turn) -> None:
        for number in range(count):
            assert await turn.wait_for("tick") == number

    async def send_all() -> None:
        turn_id = await session.send("go")
        for number in range(count):
            await session.signal("tick", number)
        await completed(session, turn_id)

    async with open(listening) as k:
        session = await k.session()
        return await seconds(send_all)


async def approvals(open: Open, count: int) -> float:
    async def asking(turn: kernel.Turn) -> None:
        async with trio.open_nursery() as nursery:
            for number in range(count):
                nursery.start_soon(turn.confirm, f"Item {number}?")

    async def answer_all() -> None:
        async with session.subscribe(turn=await session.send("go")) as events:
            for _ in range(count):
                await session.answer((await until(events, kernel.AskOpened)).ask_id, True)
            assert (await until(events, kernel.TurnEnded)).status == "completed"

    async with open(asking) as k:
        session = await k.session()
        return await seconds(answer_all)


async def _asking(turn: kernel.Turn) -> None:
    if turn.input == "ask":
        await turn.confirm("Go on?")


async def _schedule(session: kernel.Session, count: int) -> None:
    for number in range(count):
        await session.send("later", at=time.time() + 3600 + number)


async def scheduled(open: Open, count: int) -> float:
    async with open(_asking) as k:
        session = await k.session()
        return await seconds(lambda: _schedule(session, count))


async def beside_scheduled(open: Open, count: int) -> float:
    async with open(_asking) as k:
        session = await k.session()
        await _schedule(session, count)
        return sum([await seconds(lambda: completed(session)) for _ in range(10)]) / 10


async def inbox(open: Open, count: int) -> float:
    async def park(number: int) -> None:
        session = await k.session(str(number))
        async with session.subscribe(turn=await session.send("ask")) as events:
            await until(events, kernel.AskOpened)

    async def page_through() -> None:
        found = await k.asks()
        while len(found) < count:
            found += await k.asks(after=found[-1].cursor)

    async with open(_asking) as k:
        await each(count, park)
        return await seconds(page_through)
