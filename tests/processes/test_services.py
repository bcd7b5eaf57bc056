from contextlib import asynccontextmanager
from functools import partial

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

import kernel

from .support import run


class World:
    """An agent that uses the service its input names, and what became of each."""

    def __init__(self):
        self.started, self.open = [], []
        self.ready, self.break_down = trio.Event(), trio.Event()

    @asynccontextmanager
    async def start(self, name):
        self.started.append(name)
        self.open.append(name)
        try:
            if name == "slow":
                await self.ready.wait()
            if name == "broken":
                raise SystemExit("cannot")
            async with trio.open_nursery() as nursery:
                if name == "frail":
                    nursery.start_soon(self.fail_later)
                yield len(self.started)
        finally:
            self.open.remove(name)

    async def fail_later(self):
        await self.break_down.wait()
        self.break_down = trio.Event()
        raise OSError("gone")

    async def __call__(self, turn):
        name, _, then = turn.input.partition(" ")
        async with turn.service(name, partial(self.start, name), keep=name == "kept") as service:
            await turn.say(str(service.value))
            if then == "hold":
                await trio.sleep_forever()
            if then == "discard":
                service.discard()


@pytest.fixture
async def world():
    world = World()
    async with kernel.open_kernel(world, store=":memory:", limits=kernel.Limits(idle_services=2)) as world.k:
        world.a, world.b = await world.k.session(), await world.k.session()
        yield world
    assert world.open == []


async def test_sessions_share_one_start_and_a_cancel_leaves_the_other_waiting(world):
    first, second = await world.a.send("slow"), await world.b.send("slow")
    await wait_all_tasks_blocked()
    await world.a.cancel(first)
    await wait_all_tasks_blocked()
    world.ready.set()
    assert (await world.b.wait(second)).text == (await run(world.a, "slow")).text == "1"


async def test_a_start_that_nobody_waits_for_is_cancelled(world):
    turn_id = await world.a.send("slow")
    await wait_all_tasks_blocked()
    await world.a.cancel(turn_id)
    await wait_all_tasks_blocked()
    assert (world.started, world.open) == (["slow"], [])


async def test_a_failure_harms_no_other_and_the_next_use_starts_again(world):
    assert "cannot" in (await run(world.a, "broken")).error
    assert (await run(world.a, "frail")).text == "2"
    world.break_down.set()
    await wait_all_tasks_blocked()
    assert (await run(world.a, "frail")).text == "3"


async def test_only_idle_services_are_reaped(world, autojump_clock):
    await world.b.send("busy hold")
    for name in ("kept", "one", "two", "one", "three"):
        await run(world.a, name)
    await wait_all_tasks_blocked()
    assert world.open == ["busy", "kept", "one", "three"]
    await trio.sleep(500)
    await run(world.a, "one")
    await trio.sleep(500)
    assert world.open == ["busy", "kept", "one"]


async def test_a_discarded_service_lasts_until_its_users_leave(world):
    holder = await world.a.send("x hold")
    await run(world.b, "x discard")
    assert (await run(world.b, "x")).text == "2"
    assert world.open == ["x", "x"]
    await world.a.cancel(holder)
    await wait_all_tasks_blocked()
    assert world.open == ["x"]


async def test_an_ended_turn_starts_nothing_and_a_service_inherits_no_call():
    turns, started = [], []

    @asynccontextmanager
    async def start():
        with pytest.raises(kernel.InvalidInput):
            kernel.current_call()
        started.append(True)
        yield

    @kernel.tool
    async def use(key: str) -> None:
        async with turns[0].service(key, start):
            pass

    async def agent(turn):
        turns.append(turn)
        await turn.call(use, {"key": "early"})

    async with kernel.open_kernel(agent, store=":memory:") as k:
        assert (await run(await k.session(), "go")).status == "completed"
        with pytest.raises(kernel.TurnClosed):
            await use.function("late")
    assert started == [True]
