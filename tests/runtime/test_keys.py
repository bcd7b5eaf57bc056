"""What a key stands for when an agent retries, loops or works in parallel."""

from contextlib import suppress
from functools import partial

import pytest
import trio

import kernel
from kernel.runtime import session_log
from kernel.stores.memory import MemoryStore
from tests.runtime.agents import raised, recording, run
from tests.support import first


async def outcome(agent, **options):
    async with kernel.open_kernel(agent, store=":memory:", **options) as k:
        return await run(await k.session("s"))


@pytest.mark.parametrize("at_once", [1, 3])
async def test_the_retry_of_an_idempotent_call_has_the_same_id(autojump_clock, at_once):
    ids = []

    @kernel.tool(idempotent=True, timeout=1)
    async def charge():
        ids.append(kernel.current_call().id)
        await trio.sleep(2 if len(ids) <= at_once else 0)

    async def agent(turn):
        async def insist():
            while await raised(turn.call(charge)) == "OutcomeUnknown":
                pass

        async with trio.open_nursery() as nursery:
            for _ in range(at_once):
                nursery.start_soon(insist)
        await turn.call(charge)

    assert (await outcome(agent)).status == "completed"
    assert (len(ids), len(set(ids))) == (2 * at_once + 1, at_once + 1)


async def test_a_key_does_not_carry_an_approval_to_another_prompt(boot):
    async def agent(turn):
        await turn.confirm("Delete a file?", key="delete")
        await turn.say(str(await turn.confirm("Delete a file?", key="delete")))
        await turn.say(str(await raised(turn.confirm("Delete everything?", key="delete"))))

    async with boot(agent) as k:
        session = await k.session("s")
        turn_id = await session.send("go")
        await session.answer((await first(session, kernel.AskOpened)).ask_id, True)
        assert (await session.wait(turn_id)).text == "TrueKeyConflict"


async def test_a_step_that_raises_keeps_its_calls_from_the_next():
    ledger = []
    effect = recording(ledger)

    async def agent(turn):
        async def work():
            await turn.call(effect, {"what": "it"})
            raise ValueError

        for _ in range(2):
            with suppress(ValueError):
                await turn.step("work", work)

    await outcome(agent)
    assert ledger == ["it", "it"]


async def restarted_at_its_ask(agent, store=None):
    store = store or MemoryStore()
    async with kernel.open_kernel(agent, store=store) as k:
        session = await k.session("s")
        turn_id = await session.send("go")
        ask = await first(session, kernel.AskOpened)
    async with kernel.open_kernel(agent, store=store) as k:
        session = await k.session("s")
        await session.answer(ask.ask_id, True)
        return await session.wait(turn_id)


async def across_a_restart(work, store=None):
    """What `work` returns in the first attempt and in the second."""
    results = []

    async def agent(turn):
        results.append(await work(turn))
        await turn.confirm("Done?")

    await restarted_at_its_ask(agent, store)
    return results


async def test_a_retried_step_replays_its_value():
    effect, numbers = recording([]), iter(range(9))

    async def work(turn):
        async def flaky():
            await turn.call(effect, {"what": "it"})
            return 1 / next(numbers)

        with suppress(ZeroDivisionError):
            return await turn.step("work", flaky)
        return await turn.step("work", flaky)

    assert await across_a_restart(work) == [1, 1]


@pytest.mark.parametrize("slow_runs", [1, 9])
async def test_a_timeout_is_replayed_and_not_rerun(autojump_clock, slow_runs):
    ledger = []

    @kernel.tool(idempotent=True, timeout=1)
    async def switch(on: bool):
        ledger.append(on)
        await trio.sleep(2 * (on and ledger.count(True) <= slow_runs))

    async def work(turn):
        return [await raised(turn.call(switch, {"on": on})) for on in (True, False, True, False)]

    one, two = await across_a_restart(work)
    assert one == two and one[0] == "OutcomeUnknown"
    assert ledger == [True, False, True, False]


async def test_the_retry_of_a_sub_agent_is_replayed():
    tries = []

    async def helper(turn):
        tries.append(turn.input)
        if len(tries) == 1:
            raise kernel.OutcomeUnknown("no reply")
        await turn.say("fine")

    async def work(turn):
        return [await raised(turn.delegate(helper, "x", name="helper")) for _ in range(2)]

    assert await across_a_restart(work) == [["OutcomeUnknown", "fine"]] * 2
    assert len(tries) == 2


async def test_a_resumed_retry_does_not_meet_the_timeouts_of_the_try_before(autojump_clock):
    runs = []

    @kernel.tool(idempotent=True, timeout=1)
    async def inner():
        runs.append(None)
        await trio.sleep(2 * (len(runs) == 1))

    @kernel.tool(idempotent=True)
    async def outer():
        turn = kernel.current_call().turn
        if runs:
            await turn.confirm("Again?")
        await turn.call(inner)

    async def agent(turn):
        await turn.say(str([await raised(turn.call(outer)) for _ in range(2)]))

    assert (await restarted_at_its_ask(agent)).text == "['OutcomeUnknown', None]"


async def test_parallel_steps_need_keys_of_their_own():
    async def agent(turn):
        async with trio.open_nursery() as nursery:
            for _ in range(2):
                nursery.start_soon(turn.step, "same", trio.lowlevel.checkpoint)

    assert "give parallel steps different keys" in (await outcome(agent)).error


@pytest.mark.parametrize("how", ["group", "timeout", "agent's timeout"])
async def test_an_error_cannot_hide_an_unknown_outcome(autojump_clock, how):
    @kernel.tool(timeout=1 if how == "timeout" else None)
    async def send():
        if how == "group":
            raise ExceptionGroup("", [kernel.OutcomeUnknown("no reply")])
        try:
            await trio.sleep_forever()
        finally:
            raise ConnectionError("while closing")

    async def agent(turn):
        with trio.move_on_after(2):
            await raised(turn.call(send))

    assert [call.status for call in (await outcome(agent)).calls] == ["interrupted"]


@pytest.mark.parametrize("backlog", [False, True])
async def test_a_step_that_is_cancelled_while_it_is_stored_replays_as_the_agent_saw_it(backlog, monkeypatch):
    numbers = iter(range(9))
    if backlog:
        monkeypatch.setattr(session_log, "COMMIT_BYTES", 0)

    async def work(turn):
        async def pick():
            await turn.report_usage()
            if turn.attempt == 1:
                scope.cancel()
            return next(numbers)

        with trio.CancelScope() as scope:
            return await turn.step("pick", pick)
        return await turn.step("pick", pick)

    one, two = await across_a_restart(work)
    assert one == two


async def test_an_answer_that_a_cancel_overtakes_goes_to_the_next_asking():
    scopes, seen = [], []

    async def agent(turn):
        while len(seen) < turn.attempt:
            with trio.CancelScope() as scope:
                scopes.append(scope)
                seen.append(await turn.ask("Which?", {"type": "integer"}, check=lambda _: scopes[0].cancel()))
        await turn.confirm("Done?")

    store = MemoryStore()
    for attempt in (1, 2):
        async with kernel.open_kernel(agent, store=store) as k:
            session = await k.session("s")
            await session.send("go", key="once")
            await session.send("wake up", if_busy="steer")
            for number in range(9):
                await trio.testing.wait_all_tasks_blocked()
                if len(seen) < attempt:
                    await session.answer((await session.snapshot()).asks[0].id, number)
    assert seen == [0, 0]


class SlowValues(MemoryStore):
    """Reading a long value outlasts the agent's patience."""

    async def values(self, name, ids):
        self.scope.cancel()
        await trio.lowlevel.checkpoint()
        return await super().values(name, ids)


@pytest.mark.parametrize("sort", ["call", "step"])
async def test_work_that_is_cancelled_while_it_is_replayed_does_not_run_again(sort):
    ledger, store = [], SlowValues()

    def act():
        ledger.append("done")
        return "long " * 200

    async def work(turn):
        fetch = partial(turn.call, kernel.Tool(act)) if sort == "call" else partial(turn.step, "act", act)
        with trio.CancelScope() as store.scope:
            return await fetch()
        return await fetch()

    one, two = await across_a_restart(work, store)
    assert one == two and ledger == ["done"]
