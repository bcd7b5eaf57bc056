"""Faults that the state machines found, each cut down to a small test."""

import pytest
import trio

import kernel
from kernel.testing import Simulation
from tests.sim.remote import PATIENCE, RemoteWorld
from tests.support import until


async def echo(turn):
    await turn.say(turn.input)


async def test_a_subscription_can_wait_again_after_a_timeout(autojump_clock):
    async with kernel.open_kernel(echo, store=":memory:") as k:
        session = await k.session("s")
        async with session.subscribe() as events:
            for _ in range(2):
                with trio.move_on_after(1):
                    await anext(events)
            await session.send("hello")
            assert (await until(events, kernel.TextAdded)).text == "hello"


@pytest.mark.parametrize("seed", range(40))
def test_a_commit_that_overflows_a_subscription_as_it_opens_is_not_lost(seed):
    seen = []

    async def follow(session):
        async with session.subscribe(after=0) as events:
            async for event in events:
                seen.append(event)

    async def silent(turn):
        await trio.sleep_forever()

    with Simulation(seed) as sim:
        k = sim.run(sim.boot(silent, limits=kernel.Limits(subscriber_bytes=0)).ready)
        session = sim.run(k.session, "s")
        sim.start(session.send, "hello")
        sim.tick(seed % 8)
        sim.start(follow, session)
        sim.settle()
        assert seen == sim.logs["s"]


def test_a_read_that_timed_out_in_one_outage_has_its_full_patience_in_the_next():
    world = RemoteWorld(1)
    with world.sim as sim:
        events = sim.run(sim.run(world.remote.session, "s").subscribe().__aenter__)

        async def read_briefly():
            with trio.move_on_after(0.1):
                await anext(events)

        for _ in range(2):
            world.cable.cut()
            sim.settle()
            sim.start(read_briefly)
            sim.advance(2 * PATIENCE)
            assert world.remote.state == "connected"
