"""What a later attempt replays, and when a turn is given up. Crashes here cut the store off first."""

import pytest
import trio
import trio.testing

import kernel
from tests.runtime.agents import echo, raised, recording, run
from tests.support import first, whole_log


async def test_a_turn_that_keeps_crashing_is_given_up_and_the_queue_moves_on(machine):
    async with machine.boot(echo) as session:
        await session.send("hang")
        await session.send("next")
    assert (await machine.reboot(echo, 2))[0].status == "running"
    stuck, queued = await machine.reboot(echo, 2)
    assert (stuck.status, stuck.attempts, queued.text) == ("interrupted", 3, "next")
    assert "without progress" in stuck.error
    async with machine.boot(echo) as session:
        info = await session.info()
    assert (info.turns, info.completed_turns) == (2, 1)


async def progressing(turn):
    await turn.step(f"attempt {turn.attempt}", lambda: 0)
    await trio.sleep_forever()


@pytest.mark.parametrize(("agent", "crash"), [(progressing, True), (echo, False)])
async def test_progress_and_clean_stops_count_only_toward_the_total(machine, agent, crash):
    async with machine.boot(agent, crash=crash) as session:
        await session.send("hang")
    assert (await machine.reboot(agent, 99, crash=crash))[0].status == "running"
    (turn,) = await machine.reboot(agent)
    assert (turn.status, turn.attempts) == ("interrupted", 100)


async def test_replayed_work_is_not_progress(machine):
    async def agent(turn):
        await turn.step("once", lambda: 0)
        await trio.sleep_forever()

    async with machine.boot(agent) as session:
        await session.send("go")
    (turn,) = await machine.reboot(agent, 9)
    assert (turn.status, turn.attempts) == ("interrupted", 4)


@pytest.mark.parametrize("crash", [True, False])
@pytest.mark.parametrize(("hours", "status"), [(23.9, "running"), (24.1, "interrupted")])
async def test_a_turn_cut_off_a_day_ago_is_given_up(machine, crash, hours, status):
    async with machine.boot(echo, crash=crash) as session:
        await session.send("hang")
    machine.time += hours * 3600
    assert (await machine.reboot(echo))[0].status == status


async def test_a_replay_repeats_no_finished_work_whatever_its_order(machine):
    ledger, ids = [], []
    effect = recording(ledger)

    @kernel.tool(idempotent=True)
    async def safe() -> str:
        ids.append(kernel.current_call().id)
        if len(ids) == 1:
            await trio.sleep_forever()
        return "safe"

    @kernel.tool
    async def unsafe() -> None:
        ledger.append("unsafe")
        await trio.sleep_forever()

    async def agent(turn):
        async def show(awaitable):
            await turn.say(f"{await raised(awaitable)},")

        await turn.step("outer", lambda: turn.call(effect, {"what": "a"}))
        assert len(await turn.step("long", lambda: "x" * 1000 * turn.attempt)) == 1000
        for what in "aab" if turn.attempt == 1 else "baa":
            await turn.call(effect, {"what": what})
        async with trio.open_nursery() as nursery:
            nursery.start_soon(show, turn.call(safe))
            nursery.start_soon(show, turn.call(unsafe))
            await turn.say("first try," if turn.attempt == 1 else "")

    async with machine.boot(agent) as session:
        turn_id = await session.send("go")
    async with machine.boot(agent) as session:
        record = await session.wait(turn_id)
        assert sorted(record.text.split(",")) == ["", "OutcomeUnknown", "safe"]
        assert (await first(session, kernel.TextAdded)).text == "first try,"
    assert ledger == ["a", "a", "a", "b", "unsafe"]
    assert len(ids) == 2 and ids[0] == ids[1]


async def test_an_ask_stays_open_through_a_restart_and_takes_an_answer_before_the_replay_is_there(machine):
    gate = trio.Event()

    async def agent(turn):
        if turn.attempt > 2:
            await gate.wait()
        with trio.fail_after(1e6):
            await turn.say(await turn.ask("Where?", {"type": "string"}))

    async with machine.boot(agent) as session:
        turn_id = await session.send("go")
    machine.time += 100
    await machine.reboot(agent)
    async with machine.boot(agent) as session:
        (opened,) = [event for event in await whole_log(session) if isinstance(event, kernel.AskOpened)]
        assert [ask.id for ask in (await session.snapshot()).asks] == [opened.ask_id]
        await session.answer(opened.ask_id, "Oslo")
        gate.set()
        record = await session.wait(turn_id)
        assert (record.text, record.attempts) == ("Oslo", 3)


@pytest.mark.parametrize("key", [None, "same"])
async def test_an_approval_does_not_carry_over_to_other_arguments(machine, key):
    ledger, gate = [], trio.Event()

    async def agent(turn):
        if turn.attempt > 1:
            await gate.wait()
        await turn.call(recording(ledger, confirm=True), {"what": f"pay {turn.attempt}"}, key=key)

    async with machine.boot(agent) as session:
        await session.send("go")
    async with machine.boot(agent) as session:
        await session.answer((await first(session, kernel.AskOpened)).ask_id, True)
        gate.set()
        await first(session, kernel.AskOpened, prompt='Run effect with {"what":"pay 2"}?')
    assert ledger == []


async def test_each_inbox_read_gives_what_it_gave_before(machine):
    async def agent(turn):
        for prompt in ("one", "two"):
            await turn.say(str(await turn.inbox()))
            await turn.confirm(prompt)
        await turn.say(str(await turn.inbox()))

    async with machine.boot(agent) as session:
        turn_id = await session.send("go")
        ask = await first(session, kernel.AskOpened)
        await session.send("early", if_busy="steer")
    async with machine.boot(agent) as session:
        await session.answer(ask.ask_id, True)
        ask = await first(session, kernel.AskOpened, prompt="two")
        await session.send("late", if_busy="steer")
    async with machine.boot(agent) as session:
        await session.answer(ask.ask_id, True)
        assert (await session.wait(turn_id)).text == "[]['early']['late']"


async def test_a_cancelled_turn_never_restarts_and_later_turns_see_it(machine):
    async def agent(turn):
        await turn.say(str([(past.status, past.calls[0].status) for past in await turn.history()]))
        if turn.input == "hang":
            await turn.call(kernel.Tool(trio.sleep_forever, schema={}))

    async with machine.boot(agent) as session:
        turn_id = await session.send("hang")
        await first(session, kernel.CallStarted)
        await session.cancel(turn_id)
    async with machine.boot(agent) as session:
        assert (await run(session)).text == "[('cancelled', 'interrupted')]"
        assert (await session.wait(turn_id)).attempts == 1


async def test_one_stuck_turn_holds_up_no_other_at_boot(boot):
    async def agent(turn):
        if turn.attempt == 1 or turn.input == "stuck":
            await trio.sleep_forever()

    async with boot(agent) as k:
        for number in range(50):
            await (await k.session(str(number))).send("stuck")
        turn_id = await (await k.session("last")).send("fine")
    async with boot(agent) as k:
        assert (await (await k.session("last")).wait(turn_id)).status == "completed"


@pytest.mark.parametrize("in_step", [False, True])
async def test_a_message_that_only_an_earlier_attempt_read_is_not_lost(machine, in_step):
    async def agent(turn):
        async def poll():
            for _ in range(3 if turn.attempt == 1 else 1):
                await turn.inbox()
            if turn.attempt == 1:
                await turn.confirm("Ready?")
                await turn.inbox()
                await trio.sleep_forever()

        if turn.input == "go":
            await (turn.step("poll", poll) if in_step else poll())
        await turn.say(str(await turn.inbox()) if turn.input == "go" else turn.input)

    async with machine.boot(agent) as session:
        await session.send("go")
        ask = await first(session, kernel.AskOpened)
        await session.send("in euros", if_busy="steer")
        await session.answer(ask.ask_id, True)
        await first(session, kernel.InboxRead, count=1)
    turns = await machine.reboot(agent, 2)
    assert [turn.text for turn in turns] == (["['in euros']"] if in_step else ["[]", "in euros"])
    assert turns[0].steering == ["in euros"] * in_step
