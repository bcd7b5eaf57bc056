import asyncio
import contextlib
import random

import pytest
import trio

import kernel
from kernel.testing import Simulation, check_log


@kernel.tool
def in_a_thread(number: int) -> float:
    kernel.current_call().progress("working")
    return random.random()


async def busy(turn):
    async with trio.open_nursery() as nursery:
        for number in range(4):
            nursery.start_soon(turn.call, in_a_thread, {"number": number})
    await trio.sleep(60)
    await turn.say("done")


def open_session(sim, agent):
    node = sim.boot(agent)
    return node, sim.run(sim.run(node.ready).session, "s")


def kinds(sim):
    return [type(event).__name__ for event in sim.logs["s"]]


def test_a_seed_replays_a_run_exactly_and_seeds_differ():
    def run(seed):
        with Simulation(seed) as sim:
            node, session = open_session(sim, busy)
            sim.run(session.send, "go")
            sim.tick(12)
            node.crash()
            sim.boot(busy)
            sim.advance(100)
            assert kinds(sim)[-1] == "TurnEnded" and not list(check_log(sim.logs["s"]))
            return sim.logs["s"], kinds(sim)

    runs = [run(seed) for seed in range(12)]
    assert runs == [run(seed) for seed in range(12)]
    assert len({tuple(order) for _, order in runs}) > 1


def test_time_passes_only_when_told():
    with Simulation() as sim:
        began = sim.now()
        sim.run(open_session(sim, busy)[1].send, "go")
        sim.advance(59)
        assert "TextAdded" not in kinds(sim)
        sim.advance(500, until=lambda: "TurnEnded" in kinds(sim))
        assert sim.now() == sim.logs["s"][-1].at == began + 60
        with pytest.raises(kernel.InvalidInput):
            sim.jump(-1)


@pytest.mark.parametrize(("moment", "stored"), [("before", []), ("after", ["TurnAccepted", "TurnStarted"])])
@pytest.mark.parametrize("fault", ["crash", "fail"])
def test_a_fault_strikes_on_its_side_of_the_commit(fault, moment, stored):
    with Simulation() as sim:
        node, session = open_session(sim, busy)
        node.disk.plan(fault, moment)
        with pytest.raises(kernel.KernelClosed if fault == "crash" else kernel.StoreError):
            sim.run(session.send, "go")
        sim.settle()
        assert kinds(sim) == stored and node.state == "down"


def test_a_stalled_commit_holds_its_acknowledgement():
    with Simulation() as sim:
        node, session = open_session(sim, busy)
        node.disk.plan("stall", "before")
        with pytest.raises(TimeoutError):
            sim.run(session.send, "go")
        assert not kinds(sim)
        node.disk.resume()
        sim.settle()
        assert "TurnAccepted" in kinds(sim)


def test_nothing_is_written_after_a_crash():
    async def agent(turn):
        try:
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                await turn.save_cursor("late")

    with Simulation() as sim:
        node, session = open_session(sim, agent)
        sim.run(session.send, "go")
        sim.settle()
        node.crash()
        sim.advance(10)
        assert kinds(sim) == ["TurnAccepted", "TurnStarted"] and not sim.tasks


def test_an_error_in_a_started_function_is_raised_from_the_step():
    with Simulation() as sim:
        sim.start(trio.sleep, -1)
        with pytest.raises(ValueError):
            sim.settle()


def test_closing_ends_shielded_tasks_and_puts_everything_back():
    async def stubborn(turn):
        with trio.CancelScope(shield=True):
            await trio.sleep_forever()

    state = random.getstate()
    with Simulation() as sim:
        sim.run(open_session(sim, stubborn)[1].send, "go")
        sim.settle()
    assert not sim.tasks and random.getstate() == state
    assert trio.run(trio.to_thread.run_sync, int) == 0


def test_a_crash_in_the_middle_of_a_drain_leaves_no_task():
    @kernel.tool
    async def endless() -> None:
        await trio.sleep_forever()

    with Simulation() as sim:
        node, session = open_session(sim, lambda turn: turn.call(endless))
        sim.run(session.send, "go")
        sim.settle()
        node.shut_down()
        sim.settle()
        node.crash()
        sim.settle()
        assert not sim.tasks


def test_healing_forgets_the_fault_of_a_commit_that_is_under_way():
    for seed in range(40):
        with Simulation(seed) as sim:
            node, session = open_session(sim, busy)
            node.disk.plan("stall", "before")
            sim.start(session.send, "go")
            sim.tick(seed % 8)
            node.disk.heal()
            sim.settle()
            assert not node.disk.stalled


def test_a_seed_replays_an_asyncio_run_exactly():
    def run(seed):
        order = []

        @kernel.tool(idempotent=True)
        async def work(number: int) -> None:
            try:
                order.append(await asyncio.to_thread(random.random))
                await asyncio.sleep(random.choice([1, 3600]))
            finally:
                order.append(number)

        async def agent(turn):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(600), asyncio.TaskGroup() as group:
                    for number in range(8):
                        group.create_task(turn.call(work, {"number": number}))
            await turn.say("done")

        with Simulation(seed, loop="asyncio") as sim:
            sim.jump(1e9)  # Where floats are too coarse for asyncio's own idea of "due".
            node, session = open_session(sim, agent)
            sim.run(session.send, "go")
            sim.advance(100)
            node.crash()
            sim.boot(agent)
            sim.advance(5000)
            assert sim.logs["s"][-1].status == "completed"
            return repr((order, sim.logs["s"]))

    runs = [run(seed) for seed in range(5)]
    assert runs == [run(seed) for seed in range(5)] and len(set(runs)) == 5


def test_closing_ends_the_asyncio_tasks_that_an_agent_left_behind():
    children = []

    @kernel.on_asyncio
    async def agent(turn):
        children.append(asyncio.create_task(asyncio.Event().wait()))

    with Simulation() as sim:
        sim.run(open_session(sim, agent)[1].send, "go")
        sim.settle()
    assert children[0].cancelled()
