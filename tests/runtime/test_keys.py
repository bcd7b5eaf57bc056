"""What a key stands for when an agent retries, loops or works in parallel."""

from contextlib import suppress

import pytest
import trio

import kernel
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
