"""Access that changes while a connection is open, and requests that amount to more than one action."""

import pytest
import trio

import kernel
from tests.net.harness import raw, relayed, served
from tests.support import first


def limited_to(allowed):
    return lambda token: kernel.Principal("ann", lambda action, name, owner: action in allowed)


async def test_a_subscription_and_a_wait_give_nothing_once_reading_is_withdrawn(autojump_clock):
    allowed = {"read"}

    async def wait(session, turn_id):
        with pytest.raises(kernel.NotAuthorized):
            await session.wait(turn_id)

    async with relayed(authorize=limited_to(allowed)) as (k, relay), relay.connect(token="t") as client:
        local = await k.session("s")
        turn_id = await local.send("confirm")
        ask = await first(local, kernel.AskOpened)
        session = await client.session("s")
        async with session.subscribe() as events, trio.open_nursery() as nursery:
            nursery.start_soon(wait, session, turn_id)
            await trio.sleep(1)
            allowed.clear()
            await local.answer(ask.ask_id, True)
            with pytest.raises(kernel.NotAuthorized):
                await anext(events)


async def test_the_wait_method_gives_nothing_once_reading_is_withdrawn():
    allowed = {"read"}
    async with served(authorize=limited_to(allowed)) as (k, server), raw(server, "t") as client:
        session = await k.session("s")
        turn_id = await session.send("confirm")
        await client.send("wait", session="s", turn_id=turn_id)
        await client.call("ping")
        allowed.clear()
        await session.cancel(turn_id)
        assert (await client.receive())["error"]["data"]["code"] == "not_authorized"


async def test_a_revoked_token_loses_its_connection_and_a_new_one_resumes(autojump_clock):
    tokens = {"old": "ann", "new": "ann"}
    async with relayed(authorize=tokens.get) as (_, relay), relay.connect(token="old") as client:
        session = await client.session()
        async with session.subscribe() as events:
            await trio.sleep(600)
            assert relay.states == ["connected"]
            del tokens["old"]
            with pytest.raises(kernel.NotAuthorized), trio.fail_after(62):
                await anext(events)
            client.set_token("new")
            await session.send("hi")
            assert (await anext(events)).input == "hi"


async def test_a_token_is_held_to_what_the_hook_now_says(autojump_clock, caplog):
    people = {"secret": "ann"}
    async with (
        relayed(authorize=lambda token: people[token]) as (_, relay),
        relay.connect(token="secret") as client,
    ):
        session = await client.session()
        people["secret"] = limited_to({"read"})("secret")
        await trio.sleep(62)
        with pytest.raises(kernel.NotAuthorized):
            await session.send("hi")
        assert relay.states == ["connected"]
        people["secret"] = "bob"
        await trio.sleep(62)
        assert client.principal == "bob"
        people.clear()
        await trio.sleep(62)
        assert client.state != "connected"
    assert "KeyError" in caplog.text
    assert "secret" not in caplog.text


@pytest.mark.parametrize("stale", ["ann", "refused"])
async def test_a_new_token_replaces_one_that_is_in_use_or_on_its_way(stale, autojump_clock):
    async def authorize(token):
        await trio.sleep(2)
        return None if token == "refused" else token

    async with relayed(authorize=authorize) as (_, relay), relay.connect(token="first") as client:
        client.set_token(stale)
        await trio.sleep(1)
        client.set_token("bob")
        assert (await (await client.session()).info()).owner == "bob"


async def test_interrupting_needs_cancel_and_forking_needs_read():
    allowed = {"create", "send", "fork"}
    async with served(authorize=limited_to(allowed)) as (k, server), raw(server, "t") as client:
        session = await k.session("s")
        ended = await session.send("hi")
        await session.send("confirm")
        await first(session, kernel.AskOpened)
        assert await client.error("send", session="s", text="x", if_busy="interrupt") == "not_authorized"
        assert await client.error("send", session="s", text="x", subscribe=True) == "not_authorized"
        assert await client.error("fork", session="s", turn_id=ended) == "not_authorized"
        assert [turn.status for turn in (await session.snapshot()).turns] == ["completed", "running"]


async def test_a_slow_hook_does_not_reorder_sends():
    async def allows(action, name, owner):
        await trio.sleep(0.05 if action == "read" else 0)
        return True

    async with (
        served(authorize=lambda token: kernel.Principal("ann", allows)) as (k, server),
        raw(server, "t") as client,
    ):
        session = await k.session("s")
        await client.send("send", session="s", text="one", subscribe=True)
        await client.call("send", session="s", text="two")
        assert [turn.input for turn in (await session.snapshot()).turns] == ["one", "two"]
