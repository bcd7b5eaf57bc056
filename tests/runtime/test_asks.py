"""Confirmations and interactions."""

from datetime import date
from pathlib import Path

import attrs
import pytest
import trio

import kernel
from tests.runtime.agents import Address, raised, recording, run
from tests.support import first, until


async def asker(turn):
    timeout = 0 if turn.input.endswith("now") else 300
    if turn.input.startswith("confirm"):
        await turn.say(str(await turn.confirm("Sure?", timeout=timeout)))
    else:
        await turn.say(str(await raised(turn.ask("Where?", Address, timeout=timeout))))


@pytest.mark.parametrize(
    ("text", "value", "outcome", "said"),
    [
        ("confirm", True, "approved", "True"),
        ("confirm", False, "denied", "False"),
        ("ask", {"city": "Oslo", "floor": 2}, "answered", "Address(city='Oslo', floor=2)"),
        ("ask", None, "declined", "AskDeclined"),
    ],
)
async def test_an_answer_settles_once_and_may_be_repeated(boot, text, value, outcome, said):
    async with boot(asker) as k:
        session = await k.session("s")
        turn_id = await session.send(text)
        ask = await first(session, kernel.AskOpened)
        await session.answer(ask.ask_id, value)
        assert (await session.wait(turn_id)).text == said
        assert (await first(session, kernel.AskSettled)).outcome == outcome
        await session.answer(ask.ask_id, value)
        for other in (1, 0, {"city": "Rome"}):
            with pytest.raises(kernel.StaleAsk, match=outcome):
                await session.answer(ask.ask_id, other)
        with pytest.raises(kernel.StaleAsk, match="no ask"):
            await session.answer("nothing", value)


@pytest.mark.parametrize(("text", "said"), [("confirm now", "False"), ("ask now", "AskExpired")])
async def test_an_ask_expires(boot, text, said):
    async with boot(asker) as k:
        session = await k.session("s")
        assert (await run(session, text)).text == said
        settled = await first(session, kernel.AskSettled, outcome="expired")
        with pytest.raises(kernel.StaleAsk):
            await session.answer(settled.ask_id, True)


async def test_the_default_deadlines(autojump_clock):
    async def agent(turn):
        for ask in (lambda: turn.confirm("Sure?"), lambda: turn.ask("Where?", Address)):
            start = await turn.step("start", trio.current_time)
            await raised(ask())
            await turn.say(f"{(await turn.step('end', trio.current_time) - start) / 60:.0f} ")

    async with kernel.open_kernel(agent, store=":memory:") as k:
        assert (await run(await k.session("s"))).text == "1440 1440 "


async def test_only_true_approves(boot):
    ledger = []

    async def agent(turn):
        await turn.call(recording(ledger, confirm=True), {"what": "refund"})

    async with boot(agent) as k:
        session = await k.session("s")
        turn_id = await session.send("go")
        ask = await first(session, kernel.AskOpened)
        for value in (1, "yes", "false", [True], {"approved": True}, None):
            with pytest.raises(kernel.InvalidAnswer, match="true or false"):
                await session.answer(ask.ask_id, value)
        snapshot = await session.snapshot()
        assert (snapshot.status, snapshot.asks[0].call_id) == ("waiting", snapshot.turns[0].calls[0].id)
        await session.answer(ask.ask_id, False)
        assert ((await session.wait(turn_id)).calls[0].status, ledger) == ("denied", [])


@pytest.mark.parametrize(
    ("value", "fields"),
    [
        ({"floor": "2", "wing": "b"}, {"city", "floor", "wing"}),
        ({"city": "Oslo", "floor": True}, {"floor"}),
        ({"city": "X", "floor": -1}, {"city", "floor"}),
        ("Oslo", {""}),
    ],
)
async def test_an_invalid_answer_names_each_field_and_leaves_the_ask_open(boot, value, fields):
    async with boot(asker) as k:
        session = await k.session("s")
        turn_id = await session.send("ask")
        ask = await first(session, kernel.AskOpened)
        with pytest.raises(kernel.InvalidAnswer) as caught:
            await session.answer(ask.ask_id, value)
        assert set(caught.value.errors) == fields
        await session.answer(ask.ask_id, Address("Oslo"))
        assert (await session.wait(turn_id)).text == "Address(city='Oslo', floor=0)"


async def test_an_ask_that_the_agent_gives_up_on_is_released(boot):
    scope = trio.CancelScope()

    async def agent(turn):
        with scope:
            await turn.confirm("Sure?")
        await trio.sleep_forever()

    async with boot(agent) as k:
        session = await k.session("s")
        await session.send("go")
        ask = await first(session, kernel.AskOpened)
        scope.cancel()
        await first(session, kernel.AskSettled, outcome="released")
        with pytest.raises(kernel.StaleAsk):
            await session.answer(ask.ask_id, True)


async def test_a_field_that_cannot_be_read_is_named(boot):
    @attrs.frozen
    class Booking:
        day: date
        room: Path

    async with boot(lambda turn: turn.ask("When?", Booking)) as k:
        session = await k.session("s")
        await session.send("go")
        ask = await first(session, kernel.AskOpened)
        with pytest.raises(kernel.InvalidAnswer) as caught:
            await session.answer(ask.ask_id, {"day": "tomorrow", "room": "a"})
        assert list(caught.value.errors) == ["day"]
        await session.answer(ask.ask_id, Booking(date(2030, 1, 2), Path("a")))
        assert (await first(session, kernel.TurnEnded)).status == "completed"


async def test_a_subscriber_cannot_change_another_sessions_ask():
    async with kernel.open_kernel(lambda turn: turn.confirm("Sure?"), store=":memory:") as k:
        for name in "ab":
            session = await k.session(name)
            async with session.subscribe(turn=await session.send("go")) as events:
                ask = await until(events, kernel.AskOpened)
            assert ask.schema == {"type": "boolean"}
            ask.schema["widget"] = "switch"
