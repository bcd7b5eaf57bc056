"""The wire as a client in another language meets it."""

import json

import pytest
from trio_websocket import ConnectionClosed

import kernel
from kernel.net.client import connect
from tests.net.harness import TOKEN, raw, request, served
from tests.support import first


async def test_a_send_can_subscribe_to_its_turn():
    async with served() as (_, server), raw(server) as client:
        await client.call("open", session="s")
        reply = await client.ask("send", session="s", text="hi", subscribe=True)
        events, done = [], False
        while not done:
            params = (await client.receive())["params"]
            assert params["subscription"] == reply["id"]
            events, done = events + params["events"], params.get("done")
        assert [e["type"] for e in events] == ["turn_accepted", "turn_started", "text_added", "turn_ended"]
        assert (await client.call("wait", session="s", **reply["result"]))["text"] == "echo hi"
        assert client.notifications == []


async def test_any_connection_can_answer_and_a_disconnect_cancels_nothing():
    async with served() as (k, server):
        session = await k.session("s")
        async with raw(server) as client:
            await client.send("send", session="s", text="confirm")  # And leaves without the reply.
        ask = await first(session, kernel.AskOpened)
        async with raw(server) as waiter, raw(server) as other:
            await waiter.send("wait", session="s", turn_id=ask.turn_id)
            for truthy in ("yes", 1, [True], {"ok": True}):
                assert (
                    await other.error("answer", session="s", ask_id=ask.ask_id, value=truthy)
                    == "invalid_answer"
                )
            await other.call("answer", session="s", ask_id=ask.ask_id, value=True)
            assert (await waiter.receive())["result"]["text"] == "approved"


async def test_pipelined_sends_keep_their_order(tmp_path):
    async with served(store=tmp_path / "s.db") as (k, server), raw(server) as client:
        session = await k.session("s")
        texts = [str(number) for number in range(300)]
        for text in texts[:250]:
            await client.send("send", session="s", uid=session.uid, text=text, key=text)
        batch = [request(text, "send", session="s", uid=session.uid, text=text) for text in texts[250:]]
        await client.socket.send_message(json.dumps(batch))
        for _ in range(251):
            await client.receive()
        assert [turn.input for turn in (await session.snapshot(limit=300)).turns] == texts


@pytest.mark.parametrize(
    ("message", "id", "number", "cause"),
    [
        ("{nope", None, -32700, "not valid JSON"),
        ("", None, -32700, "not valid JSON"),
        ("[" * 100_000, None, -32700, "not valid JSON"),
        (request(1, "send", session="s", text="\ud800"), 1, -32700, "surrogate"),
        ([], None, -32600, "jsonrpc"),
        ("7", None, -32600, "jsonrpc"),
        ({"id": 1, "method": "ping"}, 1, -32600, "jsonrpc"),
        (request(True, "ping"), None, -32600, "id"),
        (request("x" * 1000, "ping"), None, -32600, "id"),
        ([request(1, "ping")] * 101, None, -32600, "100"),
        (request("a", "_dispatch"), "a", -32601, "_dispatch"),
        (request(1, "ping") | {"params": [1]}, 1, -32602, "object"),
        (request(1, "send", session="s"), 1, -32602, "missing params: text"),
        (request(1, "send", session="s", text="x", ifBusy="queue"), 1, -32602, "ifBusy"),
        (request(1, "send", session="s", text=5), 1, -32602, "must be a string"),
        (request(1, "send", session=["s"], text="x"), 1, -32602, "must be a string"),
        (request(1, "send", session="s", text="x", images=[{}]), 1, -32602, "image"),
        (request(1, "send", session="s", text="x" * 2_000_000), 1, -32000, "the limit is 1,048,576"),
        (request(1, "send", session="none", text="x"), 1, -32000, "no session"),
        (request(1, "open", create="false"), 1, -32602, "true or false"),
        (request(1, "subscribe", session="s", after=True), 1, -32602, "whole number"),
        (request(1, "subscribe", session="s", after=9), 1, -32000, "none is 9"),
        (request(1, "export", session="s", position=["a", 1]), 1, -32602, "expected int"),
    ],
    ids=lambda value: ascii(value)[:24],
)
async def test_bad_input_gets_an_error_that_names_the_cause(message, id, number, cause):
    async with served() as (k, server), raw(server) as client:
        session = await k.session("s")
        reply = await client.exchange(message)
        assert (reply["id"], reply["error"]["code"]) == (id, number)
        assert cause in reply["error"]["message"]
        assert await client.call("ping") is None
        assert (await session.snapshot()).seq == 0


async def test_batches_and_notifications():
    quiet = {"jsonrpc": "2.0", "method": "nothing"}
    async with served() as (_, server), raw(server) as client:
        await client.socket.send_message(json.dumps(quiet))
        await client.socket.send_message(json.dumps([quiet, quiet]))
        replies = await client.exchange([request(1, "open", session="s"), quiet, 5, request(2, "ping")])
        assert {reply["id"]: "result" in reply for reply in replies} == {1: True, 2: True, None: False}


async def test_unsubscribing_ends_a_subscription_or_a_wait_and_frees_its_place():
    async with served(limits=kernel.Limits(subscriptions=2)) as (k, server), raw(server) as client:
        session = await k.session("s")
        turn_id = await session.send("confirm")
        await first(session, kernel.AskOpened)
        subscription = (await client.ask("subscribe", session="s"))["id"]
        assert "error" in await client.exchange(request(subscription, "subscribe", session="s"))
        wait = await client.send("wait", session="s", turn_id=turn_id)
        assert await client.error("subscribe", session="s") == "limit_exceeded"
        for id in (subscription, wait, wait):
            await client.call("unsubscribe", subscription=id)
        await session.cancel(turn_id)
        assert (await client.call("wait", session="s", turn_id=turn_id))["status"] == "cancelled"
        assert [(m["id"], m["error"]["message"]) for m in client.notifications] == [
            (wait, "the request was withdrawn")
        ]


async def test_a_subscription_that_fails_says_why():
    async with served() as (k, server), raw(server) as client:
        for name, end, code in (("a", None, "unknown_session"), ("b", k.close, "kernel_closed")):
            session = await k.session(name)
            await client.call("subscribe", session=name)
            await (end or session.delete)()
            params = (await client.receive())["params"]
            assert (params["done"], params["error"]["data"]["code"]) == (True, code)
        assert await client.error("send", session="b", text="hi") == "kernel_closed"


@pytest.mark.parametrize(
    ("message", "code"), [(b"{}", 1003), ("x" * 3_000_000, 1009)], ids=["binary", "long"]
)
async def test_what_cannot_be_answered_closes_with_its_code(message, code):
    async with served(limits=kernel.Limits(message_bytes=10_000)) as (_, server), raw(server) as client:
        with pytest.raises(ConnectionClosed):
            await client.socket.send_message(message)
            await client.receive()
        assert client.socket.closed.code == code


async def test_the_client_refuses_what_would_close_its_connection():
    states, limits = [], kernel.Limits(message_bytes=10_000, argument_bytes=100)
    async with (
        served(limits=limits) as (_, server),
        connect(server.url, token=TOKEN, on_state=states.append) as client,
    ):
        session = await client.session()
        for call, error, cause in (
            (lambda: session.send("x" * 20_000), kernel.LimitExceeded, "10,000"),
            (lambda: session.send("\ud800"), kernel.InvalidInput, "surrogate"),
            (lambda: session.answer("a.1", "x" * 200), kernel.LimitExceeded, "100"),
            (lambda: session.answer("a.1", float("nan")), kernel.InvalidInput, "JSON"),
            (lambda: session.snapshot(before=object()), kernel.InvalidInput, "string"),
        ):
            with pytest.raises(error, match=cause):
                await call()
        assert (await session.wait(await session.send("a\0b"))).text == "echo a\0b"
    assert states == ["connected", "closed"]


async def test_the_client_gives_what_the_library_gives():
    image = kernel.Image("image/png", bytes(range(256)) * 20_000)
    async with served() as (k, server), connect(server.url, token=TOKEN) as client:
        remote = await client.session("s", metadata={"plan": [1]})
        local = await k.session("s")
        turn_id = await remote.send("produce é 9000", images=[image], metadata={"n": 1})
        assert await remote.wait(turn_id) == await local.wait(turn_id)
        assert await remote.images(turn_id) == [image]
        assert await remote.snapshot() == await local.snapshot()
        assert [await remote.info()] == await client.sessions() == await k.sessions()
        exports = [], []
        await remote.export(exports[0].append)
        await local.export(exports[1].append)
        assert exports[0] == exports[1]
        with pytest.raises(kernel.SessionExists):
            await remote.fork(turn_id, name="s")
        for _ in range(2):
            await remote.delete()
        await client.session("s")
        with pytest.raises(kernel.UnknownSession):
            await remote.send("hi")
