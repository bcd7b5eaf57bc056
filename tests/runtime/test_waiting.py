"""When a turn waits for the disk, and when it lets others run."""

import math

import pytest
import trio

import kernel
from kernel.models import Scripted, ToolCall
from kernel.testing import Simulation
from tests.runtime.agents import raised, recording, run
from tests.runtime.test_backlog import SlowStore


def stored_steps(sim):
    return [event.value for event in sim.logs["s"] if isinstance(event, kernel.StepRecorded)]


@pytest.mark.parametrize("wait", [True, False])
def test_a_step_is_stored_before_a_later_tool_runs_even_if_the_agent_did_not_wait(wait):
    seen = []

    @kernel.tool
    async def look() -> None:
        seen.append(stored_steps(sim))

    async def agent(turn):
        await turn.step("choice", lambda: "left", wait=wait)
        seen.append(stored_steps(sim))
        await turn.call(look)

    with Simulation() as sim:
        session = sim.run(sim.run(sim.boot(agent).ready).session, "s")
        assert sim.run(run, session).status == "completed"
    assert seen == [["left"] if wait else [], ["left"]]


async def test_a_step_is_stored_before_a_later_process_starts(tmp_path, monkeypatch, autojump_clock):
    stored = []

    def open_child(*_):
        stored.append(len(store.sizes))
        raise kernel.ProcessFailed("not today")

    async def agent(turn):
        await turn.step("choice", lambda: "left", wait=False)
        stored.append(len(store.sizes))
        await raised(turn.run_process("true"))

    monkeypatch.setattr("kernel.processes.run.open_child", open_child)
    async with kernel.open_kernel(agent, store=(store := SlowStore()), roots=tmp_path) as k:
        await run(await k.session())
    assert stored[1] > stored[0]


async def test_an_assistants_turn_with_a_call_takes_three_commits(autojump_clock, monkeypatch):
    monkeypatch.setattr(
        "kernel.runtime.turns.adapting.SECONDS_PER_YIELD", math.inf
    )  # On any machine, however busy.
    model = Scripted([ToolCall("effect", '{"what": "a"}'), "Done."])
    store = SlowStore()
    async with kernel.open_kernel(kernel.Assistant(model, tools=[recording([])]), store=store) as k:
        session = await k.session()
        store.sizes.clear()
        assert (await run(session)).text == "Done."
        assert len(store.sizes) == 3


BUSY = {
    "inbox": lambda turn: turn.inbox(),
    "usage": lambda turn: turn.report_usage(1, 1, request="only"),
    "step": lambda turn: turn.step("again", lambda: 0, wait=False),
}


@pytest.mark.parametrize("way", BUSY)
async def test_a_loop_that_waits_for_nothing_lets_others_run(way):
    other_ran = trio.Event()

    async def other():
        other_ran.set()

    async def agent(turn):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(other)
            for _ in range(1000):
                await BUSY[way](turn)
            await turn.say(str(other_ran.is_set()))

    async with kernel.open_kernel(agent, store=":memory:") as k:
        assert (await run(await k.session())).text == "True"
