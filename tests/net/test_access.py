"""Tokens, principals, origins and TLS."""

import base64
import logging
import ssl

import pytest
import trio
import trustme
from trio_websocket import ConnectionClosed, open_websocket_url

import kernel
from kernel import Principal
from kernel.net.client import connect
from kernel.net.errors import Unreachable
from tests.net.harness import TOKEN, Raw, http, raw, served, upgrade
from tests.support import first

PEOPLE = {"ann-token": "ann", "bob-token": "bob"}


async def test_by_default_the_server_is_on_loopback_and_needs_the_token_it_made():
    async with served(token=None) as (_, server):
        assert server.url == f"ws://127.0.0.1:{server.port}"
        assert server.console_url == f"http://127.0.0.1:{server.port}/#token={server.token}"
        assert len(server.token) >= 32
        for wrong in (None, "x", server.token[:-1], server.token + "x", "é"):
            with pytest.raises(kernel.NotAuthorized, match="token"):
                async with connect(server.url, token=wrong):
                    pass
        async with connect(server.url, token=server.token) as client:
            assert await client.sessions() == []


@pytest.mark.parametrize("token", ["", " x", "a\r\nX-Header: b", 5])
async def test_a_token_that_cannot_be_sent_is_refused_at_both_ends(token):
    async with served() as (_, server):
        for opening in (served(token=token), connect(server.url, token=token)):
            with pytest.raises(kernel.InvalidInput, match="a token must be"):
                async with opening:
                    pass


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tls": True}, "SSLContext"),
        ({"tls": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}, "CLIENT_AUTH"),
        ({"authorize": PEOPLE}, "function"),
        ({"origins": ["app.example"]}, "'app.example' is not an origin"),
        ({"origins": ["https://*.example"]}, "not an origin"),
        ({"origins": ["https://app.example/chat"]}, "not an origin"),
    ],
)
async def test_a_server_option_that_could_never_work_is_refused_at_the_start(options, cause):
    with pytest.raises(kernel.InvalidInput, match=cause):
        async with served(**options):
            pass


@pytest.mark.parametrize("options", [{"tls": True}, {"on_state": 5}, {"on_state": trio.sleep}])
async def test_a_client_option_that_could_never_work_is_refused_at_the_start(options):
    async with served() as (_, server):
        with pytest.raises(kernel.InvalidInput, match=next(iter(options))):
            async with connect(server.url.replace("ws", "wss"), **options):
                pass


async def test_the_link_to_a_server_on_every_address_can_be_visited():
    async with served(host="0.0.0.0", port=80, listeners=[]) as (_, server):
        assert server.console_url == f"http://127.0.0.1:80/#token={TOKEN}"


async def test_a_page_gives_its_token_as_a_subprotocol_and_hears_of_a_refusal():
    def browser(token):
        bearer = base64.urlsafe_b64encode(token.encode()).decode().rstrip("=")
        return open_websocket_url(server.url, subprotocols=["turn-kernel", f"bearer.{bearer}"])

    async with served(token="pässword/?>") as (_, server):
        async with browser("pässword/?>") as socket:
            assert socket.subprotocol == "turn-kernel"
            assert await Raw(socket).call("sessions") == []
        async with browser("other") as socket:
            with pytest.raises(ConnectionClosed):
                await Raw(socket).call("open", session="s")
            assert socket.closed.code == 4401
        async with connect(server.url, token="pässword/?>") as client:
            assert await client.sessions() == []


async def test_a_principal_has_only_its_own_sessions():
    async with served(authorize=PEOPLE.get) as (k, server), connect(server.url, token="ann-token") as ann:
        await k.session("ownerless")
        session = await ann.session("anns")
        turn_id = await session.send("confirm")
        ask = await first(session, kernel.AskOpened)
        async with raw(server, "bob-token") as bob:
            await bob.call("open", session="bobs")
            assert [info["name"] for info in await bob.call("sessions")] == ["bobs"]
            assert await bob.error("open", session="ownerless") == "not_authorized"
            turn = {"turn_id": turn_id}
            for method, params in {
                "open": {},
                "send": {"text": "hi"},
                "answer": {"ask_id": ask.ask_id, "value": True},
                "set_directory": {"path": "."},
                "result": {"call_id": f"{turn_id}.1"},
                **dict.fromkeys(["cancel", "wait", "images", "fork"], turn),
                **{name: {} for name in ("subscribe", "snapshot", "info", "export", "delete")},
            }.items():
                assert await bob.error(method, session="anns", **params) == "not_authorized", method
            assert await bob.error("snapshot", session="anns", uid=session.uid) == "not_authorized"
            assert await bob.error("send", session="bobs", text="hi", principal="ann") == "invalid_input"
        await session.answer(ask.ask_id, True)
        assert (await session.wait(turn_id)).principal == ann.principal == "ann"
        assert (await first(session, kernel.AskSettled)).principal == "ann"
        assert (await (await session.fork(turn_id)).info()).owner == "ann"
        async with connect(server.url, token=TOKEN) as operator:
            assert len(await operator.sessions()) == 4


async def test_a_name_that_passes_to_another_owner_is_closed_to_the_first():
    async with served(authorize=PEOPLE.get) as (k, server), raw(server, "ann-token") as ann:
        reference = await ann.call("open", session="s")
        await ann.call("delete", **reference)
        await k.session("s", principal="bob")
        assert await ann.error("snapshot", **reference) == "unknown_session"
        assert await ann.error("snapshot", session="s") == "not_authorized"


async def test_the_hook_decides_each_action():
    allowed = {"list", "read", "answer"}

    async def allows(action, name, owner):
        return action in allowed and owner == "ann"

    async def authorize(token):
        return Principal("reviewer", allows)

    async with served(authorize=authorize) as (k, server), connect(server.url, token="any") as reviewer:
        for number in range(12):
            local = await k.session(f"s{number:02}", principal="bob" if number % 4 != 3 else "ann")
        page = await reviewer.sessions(limit=2)
        page += await reviewer.sessions(after=page[-1].cursor)
        assert [info.name for info in page] == ["s11", "s07", "s03"]
        turn_id = await local.send("confirm")
        session = await reviewer.session("s11")
        for refused in (lambda: session.send("hi"), lambda: session.cancel(turn_id), reviewer.session):
            with pytest.raises(kernel.NotAuthorized):
                await refused()
        await session.answer((await first(session, kernel.AskOpened)).ask_id, True)
        assert (await first(local, kernel.AskSettled)).principal == "reviewer"
        allowed.clear()
        with pytest.raises(kernel.NotAuthorized):
            await session.snapshot()
        assert len(await k.sessions()) == 12


async def test_failing_hooks_refuse_and_their_tracebacks_stay_in_the_log_without_tokens(caplog):
    caplog.set_level(logging.DEBUG)

    def allows(action, name, owner):
        raise RuntimeError("the database password is hunter2")

    people = {"first-secret": Principal("ann", allows)}
    async with served(authorize=lambda token: people[token]) as (_, server):
        with pytest.raises(Unreachable, match="could not check the token"):
            async with connect(server.url, token="second-\\secret"):
                pass
        async with raw(server, "first-secret") as client:
            reply = await client.ask("open")
            assert (reply["error"]["code"], reply["error"]["data"]["code"]) == (-32603, "internal_error")
            assert "hunter2" not in str(reply)
            assert await client.call("ping") is None
        await http(server, upgrade("/nowhere?token=third-secret"))
    assert "hunter2" in caplog.text
    assert "KeyError" in caplog.text
    # The one line that has a token is from the library behind this test's raw client.
    assert [
        line for line in caplog.text.splitlines() if "secret" in line and "Connecting to" not in line
    ] == []


@pytest.mark.parametrize(
    ("host", "origin", "status"),
    [
        ("127.0.0.1:80", "http://127.0.0.1:80", 101),
        ("localhost:9000", "http://localhost:9000", 101),
        ("[::1]:9000", "http://[::1]:9000", 101),
        ("127.0.0.1:80", "https://app.example", 101),
        ("127.0.0.1:80", "https://ported.example", 101),
        ("127.0.0.1:80", "http://127.0.0.1:81", 403),
        ("127.0.0.1:80", "https://app.example.evil.test", 403),
        ("127.0.0.1:80", "http://evil.test", 403),
        ("127.0.0.1:80", "null", 403),
        ("rebound.test:80", "http://rebound.test:80", 403),
    ],
)
async def test_only_the_servers_own_pages_and_listed_origins_connect(host, origin, status):
    async with served(origins=["https://App.example/", "https://ported.example:443"]) as (_, server):
        assert (await http(server, upgrade(Host=host, Origin=origin)))[0] == status


async def test_tls():
    authority = trustme.CA()
    theirs, ours = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").configure_cert(theirs)
    authority.configure_trust(ours)
    async with trio.open_nursery() as nursery, served(tls=theirs) as (_, server):
        assert server.url.startswith("wss://")
        assert server.console_url.startswith("https://")
        for url, cause in ((server.url, "certificate"), (server.url.replace("wss", "ws"), "closed")):
            with pytest.raises(Unreachable, match=cause):
                async with connect(url, token=TOKEN):
                    pass
        async with connect(server.url, token=TOKEN, tls=ours) as client:
            session = await client.session()
            record = await session.wait(await session.send("produce abc 300000"))
            assert await session.result(record.calls[0].id) == "abc" * 300_000

        async def hear_the_farewell(task_status):
            async with raw(server, ssl_context=ours) as client:
                task_status.started()
                with pytest.raises(ConnectionClosed):
                    await client.receive()
                assert client.socket.closed.code == 1001

        await nursery.start(hear_the_farewell)
