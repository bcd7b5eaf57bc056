"""Stop ends a turn at once, and nothing that the turn does afterwards reaches its successor."""

import threading

import pytest
import trio
import trio.testing

import kernel
from tests.runtime.agents import Address, echo, raised, recording, run
from tests.support import first, whole_log


@pytest.mark.parametrize("kind", ["confirmation", "interaction"])
async def test_late_teardown_leaves_the_next_turn_alone(boot, kind):
    entered, release, unwound = trio.Event(), trio.Event(), trio.Event()
    late, ledger = [], []
    effect = recording(ledger)

    @kernel.tool
    async def stubborn() -> str:
        with trio.CancelScope(shield=True):
            entered.set()
            await release.wait()
        return "too late"

    async def ask(turn):
        return await (turn.confirm("Sure?") if kind == "confirmation" else turn.ask("Where?", Address))

    async def agent(turn):
        if turn.input == "B":
            return await turn.say(str(await ask(turn)))
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(ask, turn)
                await turn.call(stubborn)
        finally:
            with trio.CancelScope(shield=True):
                for act in (turn.say("x"), ask(turn), turn.call(effect, {"what": "x"}), turn.save_cursor(1)):
                    late.append(await raised(act))
                late.append(await raised(turn.step("s", lambda: ledger.append("step"))))
            unwound.set()

    answer = True if kind == "confirmation" else {"city": "Oslo"}
    async with boot(agent) as k:
        session = await k.session("s")
        a = await session.send("A")
        old = await first(session, kernel.AskOpened, turn_id=a)
        await entered.wait()
        await session.cancel(a)
        b = await session.send("B")
        new = await first(session, kernel.AskOpened, turn_id=b)
        release.set()
        await unwound.wait()
        await session.cancel(a)
        with pytest.raises(kernel.StaleAsk):
            await session.answer(old.ask_id, answer)
        assert [ask.id for ask in (await session.snapshot()).asks] == [new.ask_id]
        await session.answer(new.ask_id, answer)
        record = await session.wait(b)
        assert (record.status, record.text) == ("completed", str(True if answer is True else Address("Oslo")))
        record = await session.wait(a)
        assert (record.status, [call.status for call in record.calls]) == ("cancelled", ["interrupted"])
        assert (late, ledger) == (["TurnClosed"] * 5, [])
        assert isinstance([e for e in await whole_log(session) if e.turn_id == a][-1], kernel.TurnEnded)


async def test_a_tool_never_starts_after_the_cancel_is_acknowledged(boot):
    order = []
    gated = recording(order, confirm=True)

    async def agent(turn):
        with trio.CancelScope(shield=turn.input == "shielded"):
            await turn.call(gated, {"what": "tool"})

    async def cancel(session, turn_id):
        await session.cancel(turn_id)
        order.append("cancelled")

    async with boot(agent) as k:
        for number in range(30):
            session = await k.session()
            turn_id = await session.send("shielded" if number % 2 else "plain")
            ask = await first(session, kernel.AskOpened)
            order.clear()
            async with trio.open_nursery() as nursery:
                nursery.start_soon(raised, session.answer(ask.ask_id, True))
                for _ in range(number // 2):
                    await trio.lowlevel.checkpoint()
                nursery.start_soon(cancel, session, turn_id)
            await session.wait(turn_id)
            await trio.testing.wait_all_tasks_blocked()
            assert order[-1] == "cancelled"


async def test_a_shielded_waiter_wakes_when_its_turn_ends(boot):
    outcome, woke = [], trio.Event()

    async def agent(turn):
        with trio.CancelScope(shield=True):
            outcome.append(await raised(turn.confirm("Sure?")))
            woke.set()

    async with boot(agent) as k:
        session = await k.session("s")
        turn_id = await session.send("go")
        await first(session, kernel.AskOpened)
        await session.cancel(turn_id)
        await woke.wait()
        assert outcome == ["TurnClosed"]
        assert (await first(session, kernel.AskSettled)).outcome == "released"


async def test_stuck_threads_of_stopped_turns_hold_up_no_later_turn(boot):
    release, entered = threading.Event(), threading.Semaphore(0)

    @kernel.tool
    def block(stuck: bool) -> str:
        if stuck:
            entered.release()
            release.wait()
        return "free"

    async def agent(turn):
        await turn.say(await turn.call(block, {"stuck": turn.input == "stuck"}))

    try:
        async with boot(agent) as k:
            session = await k.session("s")
            for _ in range(70):  # More than Trio's own pool of threads, and than one turn's.
                turn_id = await session.send("stuck")
                await trio.to_thread.run_sync(entered.acquire)
                await session.cancel(turn_id)
            assert (await run(session)).text == "free"
    finally:
        release.set()


async def test_a_call_made_while_the_agent_fails_is_closed_too(boot):
    @kernel.tool
    async def forever() -> None:
        await trio.sleep_forever()

    async with trio.open_nursery() as nursery:

        async def agent(turn):
            nursery.start_soon(raised, turn.call(forever))
            await first(session, kernel.CallStarted)
            nursery.start_soon(raised, turn.call(forever))
            raise RuntimeError("boom")

        async with boot(agent) as k:
            session = await k.session("s")
            record = await run(session)
            assert record.status == "failed" and record.error.startswith("RuntimeError")
            assert record.calls and not any(call.open for call in record.calls)
        nursery.cancel_scope.cancel()


async def test_cancelling_a_queued_turn_leaves_the_running_one(boot):
    async with boot(echo) as k:
        session = await k.session("s")
        running, queued = await session.send("hang"), await session.send("later")
        await session.cancel(queued)
        record = await session.wait(queued)
        assert (record.status, record.attempts) == ("cancelled", 0)
        assert [(t.id, t.status) for t in (await session.snapshot()).turns] == [
            (running, "running"),
            (queued, "cancelled"),
        ]
        with pytest.raises(kernel.UnknownTurn):
            await session.cancel("nothing")
