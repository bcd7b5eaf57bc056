"""Stopping a kernel, and a store that is slow or cannot write."""

import signal
from functools import partial

import pytest
import trio
import trio.testing

import kernel
from kernel.exception_groups import plain_errors
from kernel.stores.memory import MemoryStore
from tests.runtime.agents import echo, raised, recording, run
from tests.support import first, until


class Gated(MemoryStore):
    gate = None
    error = None

    async def append(self, appends):
        if self.gate:
            await self.gate.acquire()
        if self.error:
            raise self.error
        return await super().append(appends)


async def test_nothing_is_seen_or_run_before_it_is_stored():
    store, seen = Gated(), []

    async def agent(turn):
        seen.append("agent")
        await turn.call(recording(seen), {"what": "tool"})

    async def send():
        await session.send("go")
        seen.append("ack")

    async def watch():
        await first(session, kernel.TurnEnded)
        seen.append("end")

    async with kernel.open_kernel(agent, store=store) as k, trio.open_nursery() as nursery:
        session = await k.session("s")
        store.gate = trio.Semaphore(0)
        nursery.start_soon(send)
        nursery.start_soon(watch)
        for expected in ([], ["ack", "agent"], ["ack", "agent", "tool"], ["ack", "agent", "end", "tool"]):
            await trio.testing.wait_all_tasks_blocked()
            assert sorted(seen) == expected
            store.gate.release()


async def test_a_store_that_cannot_write_stops_the_kernel_loudly(caplog):
    store, outcomes = Gated(), []
    with pytest.raises(kernel.StoreError, match="disk is full") as caught:
        async with kernel.open_kernel(echo, store=store) as k:
            session = await k.session("s")
            turn_id = await session.send("hang")
            store.error = kernel.StoreError("the disk is full")
            with trio.CancelScope(shield=True):
                for act in (
                    session.send("lost"),
                    session.cancel(turn_id),
                    session.wait(turn_id),
                    k.session("t"),
                ):
                    outcomes.append(await raised(act))
            await trio.sleep_forever()
    assert outcomes == ["StoreError"] * 4 and not caught.value.recoverable
    assert "the disk is full" in caplog.text


async def test_a_stop_drains_running_calls_and_starts_no_new_ones(autojump_clock):
    store, ledger = MemoryStore(), []

    @kernel.tool
    async def work(seconds: float) -> None:
        ledger.append(seconds)
        await trio.sleep(seconds)

    async def agent(turn):
        for seconds in map(float, turn.input.split()):
            await turn.call(work, {"seconds": seconds})

    async with kernel.open_kernel(agent, store=store) as k:
        for text in ("1 0.5", "60"):
            session = await k.session(text)
            await session.send(text)
            await first(session, kernel.CallStarted)
    assert (trio.current_time(), sorted(ledger)) == (2, [1, 60])
    async with kernel.open_kernel(agent, store=store) as k:
        assert (await first(await k.session("1 0.5"), kernel.TurnEnded)).status == "completed"
        assert "OutcomeUnknown" in (await first(await k.session("60"), kernel.TurnEnded)).error
    assert sorted(ledger) == [0.5, 1, 60]


async def test_close_names_stragglers_and_nobody_waits_on_a_closed_kernel(autojump_clock):
    release = trio.Event()

    async def agent(turn):
        with trio.CancelScope(shield=True):
            await release.wait()

    async with kernel.open_kernel(agent, store=":memory:") as k:
        session = await k.session("s")
        turn_id = await session.send("go")
        async with session.subscribe() as events:
            await trio.testing.wait_all_tasks_blocked()
            assert await k.close() == [f"turn {turn_id} of session 's'"]
            assert (await until(events, kernel.AttemptEnded)).cause == "shutdown"
            for act in (anext(events), session.send("x"), session.snapshot(), session.wait(turn_id)):
                assert await raised(act) == "KernelClosed"
        release.set()


async def test_cancelling_the_block_is_a_clean_stop():
    store = MemoryStore()
    with trio.CancelScope() as scope:
        async with kernel.open_kernel(echo, store=store) as k:
            await (await k.session("s")).send("hang")
            scope.cancel()
            await trio.sleep_forever()
    async with kernel.open_kernel(echo, store=store) as k:
        assert (await first(await k.session("s"), kernel.AttemptEnded)).cause == "shutdown"


def test_ctrl_c_inside_an_agent_stops_the_kernel_and_not_the_turn():
    store = MemoryStore()

    async def agent(turn):
        if turn.attempt == 1:
            signal.raise_signal(signal.SIGINT)
            await trio.sleep_forever()

    async def main():
        async with kernel.open_kernel(agent, store=store) as k:
            return await run(await k.session("s"), key="k")

    with pytest.raises(KeyboardInterrupt):
        trio.run(main)
    record = trio.run(main)
    assert (record.status, record.attempts) == ("completed", 2)


async def test_idle_sessions_leave_memory():
    async with kernel.open_kernel(echo, store=":memory:") as k:
        for number in range(5):
            await run(await k.session(str(number)))
        await raised((await k.session("0")).cancel("nothing"))
        assert not (k._actors or k._hub.watched or k._hub.latest)


async def test_a_stop_waits_for_as_long_as_the_store_keeps_committing(autojump_clock, monkeypatch):
    class Slow(MemoryStore):
        async def append(self, appends):
            await trio.sleep(1)
            return await super().append(appends)

    monkeypatch.setattr("kernel.runtime.sessions.journal.SESSIONS_PER_COMMIT", 1)
    store = Slow()
    async with kernel.open_kernel(echo, store=store) as k:
        for name in "abcd":
            await (await k.session(name)).send("hang")
    async with kernel.open_kernel(echo, store=store) as k:
        causes = [(await first(await k.session(name), kernel.AttemptEnded)).cause for name in "abcd"]
    assert causes == ["shutdown"] * 4


@pytest.mark.parametrize("in_tool", [False, True])
async def test_a_turn_that_the_stop_itself_refuses_is_restarted(autojump_clock, in_tool):
    @kernel.tool(idempotent=True)
    async def notify():
        await trio.sleep(1)
        await (await k.session("other")).send("quiet")

    async def agent(turn):
        if turn.input == "go":
            await (turn.call(notify) if in_tool else notify.function())
        elif turn.input == "busy":
            await turn.call(kernel.Tool(partial(trio.sleep, 1.5), schema={}))

    store = MemoryStore()
    async with kernel.open_kernel(agent, store=store) as k:
        turn_id = await (await k.session("s")).send("go")
        await (await k.session("busy")).send("busy")
        await trio.sleep(0.5)
    async with kernel.open_kernel(agent, store=store) as k:
        assert (await (await k.session("s")).wait(turn_id)).status == "completed"


@pytest.mark.parametrize("options", [{"limits": None}, {"store": None}, {"agent": lambda: None}])
async def test_a_bad_option_is_refused(options):
    with pytest.raises(kernel.InvalidInput):
        async with kernel.open_kernel(**{"agent": echo, "store": ":memory:"} | options):
            pass


async def test_an_error_that_meets_a_cancel_still_comes_out_plain():
    async def fail():
        scope.cancel()
        raise ValueError

    with pytest.raises(ValueError), trio.CancelScope() as scope, plain_errors():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(fail)
            await trio.sleep_forever()
