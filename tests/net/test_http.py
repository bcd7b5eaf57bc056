"""Listening, health, the console's files, and peers that do not speak WebSocket."""

import pytest
import trio
import trio.testing

import kernel
from kernel import serve
from kernel.net.client import connect
from kernel.net.errors import CannotListen, Unreachable
from kernel.net.http import pages
from kernel.net.server import listen
from kernel.net.server import listening as server_module
from tests.net.harness import TOKEN, agent, http, relayed, served, upgrade


def get(path, method="GET"):
    return f"{method} {path} HTTP/1.1\r\nHost: localhost\r\n\r\n"


async def test_health_needs_no_token_and_follows_the_kernel():
    async with served() as (k, server):
        assert (await http(server, get("/health")))[::2] == (200, b'{"status":"ok"}\n')
        assert (await http(server, get("/health", "HEAD")))[::2] == (200, b"")
        await k.close()
        assert (await http(server, get("/health")))[::2] == (503, b'{"status":"unavailable"}\n')
        assert (await http(server, upgrade()))[0] == 503


async def test_only_the_consoles_files_are_served(tmp_path, monkeypatch):
    (folder := tmp_path / "console").mkdir()
    for name in ("console/index.html", "console/client.js", "console/notes.md", "outside.js"):
        (tmp_path / name).write_text(name)
    monkeypatch.setattr(pages, "_console", pages._console.__wrapped__)
    monkeypatch.setattr(pages, "CONSOLE", folder)
    async with served() as (_, server):
        status, headers, body = await http(server, get("/?anything"))
        assert (status, body) == (200, b"console/index.html")
        assert headers["x-content-type-options"] == "nosniff"
        assert headers["content-security-policy"].startswith("default-src 'none'")
        assert (await http(server, get("/client.js")))[1]["content-type"].startswith("text/javascript")
        for path in ("/notes.md", "/../outside.js", "/%2e%2e/outside.js", f"/{tmp_path}/outside.js"):
            assert (await http(server, get(path)))[0] == 404


@pytest.mark.parametrize(
    ("head", "status"),
    [
        (get("/", "POST"), 405),
        (b"\x16\x03\x01 not HTTP\r\n\r\n", 400),
        ("GET / HTTP/1.1\r\nX: " + "x" * 200_000, 431),
        (upgrade("/elsewhere"), 404),
        (upgrade("/"), 401),
        (upgrade("/").replace("GET", "HEAD"), 401),
        (upgrade("/", Sec_WebSocket_Protocol="bearer.%%%é"), 401),
        (upgrade(Connection="close"), 400),
        (upgrade(Sec_WebSocket_Version="8"), 426),
        (upgrade(Sec_WebSocket_Key="c2hvcnQ="), 400),
        (upgrade(Sec_WebSocket_Key="!" * 22 + "=="), 400),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_a_bad_request_gets_its_status_and_harms_nothing(head, status, caplog):
    async with served() as (_, server):
        assert (await http(server, head))[0] == status
        assert (await http(server, get("/health")))[0] == 200
    assert not caplog.records


@pytest.mark.parametrize(
    ("parameters", "taken"),
    [
        ("", True),
        ('; client_max_window_bits; server_max_window_bits="10"', True),
        ("; server_max_window_bits=x", False),
        ("; server_max_window_bits", False),
        ("; client_max_window_bits=16", False),
        ("; server_no_context_takeover=1", False),
        ("; client_no_context_takeover; client_no_context_takeover", False),
        ("; colour=blue", False),
    ],
)
async def test_a_malformed_offer_to_compress_is_declined(parameters, taken):
    async with served() as (_, server):
        status, headers, _ = await http(
            server, upgrade(Sec_WebSocket_Extensions=f"permessage-deflate{parameters}")
        )
        assert (status, "sec-websocket-extensions" in headers) == (101, taken)


async def test_a_port_in_use_is_named():
    async with served() as (_, server):
        with pytest.raises(CannotListen, match=rf"127\.0\.0\.1:{server.port}: Address already in use"):
            await listen("127.0.0.1", server.port)


async def test_a_server_takes_listeners_that_were_bound_before_its_kernel_opened():
    listeners = await listen()
    async with served(listeners=listeners) as (_, server), connect(server.url, token=TOKEN) as client:
        assert await client.sessions() == []
    assert listeners[0].socket.fileno() == -1


async def test_sockets_that_say_nothing_time_out_and_lock_nobody_out(autojump_clock, monkeypatch):
    monkeypatch.setattr(server_module, "STRANGERS", 3)
    async with relayed(limits=kernel.Limits(connections=1)) as (_, relay):
        for _ in range(3):
            await relay.dial()
            await trio.testing.wait_all_tasks_blocked()
        async with relay.connect():
            await relay.wires[0].closed_by_server.wait()
            assert trio.current_time() == 0
            await relay.wires[2].closed_by_server.wait()
            assert trio.current_time() == 10


async def test_a_first_connection_that_is_refused_raises_at_once():
    async with served() as (_, server):
        pass
    with pytest.raises(Unreachable, match=f"{server.port}.*refused"):
        async with connect(server.url, token=TOKEN):
            pass


@pytest.mark.parametrize(
    "answer",
    [
        b"",
        b"SSH-2.0\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi",
        b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n",
    ],
)
async def test_a_peer_that_is_not_this_server_is_unreachable(answer, autojump_clock):
    async def dial():
        ours, theirs = trio.testing.memory_stream_pair()
        await theirs.send_all(answer)
        return ours

    with pytest.raises(Unreachable):
        async with connect("ws://other", dial=dial):
            pass


@pytest.mark.parametrize("url", ["", "localhost:80", "http://x", "ws://", "ws://x:port", "ws://x/a b", 5])
async def test_a_bad_url_is_invalid_input(url):
    with pytest.raises(kernel.InvalidInput, match="ws://HOST:PORT"):
        async with connect(url):
            pass


async def test_the_callers_own_exception_comes_back_plain():
    with pytest.raises(ZeroDivisionError):
        async with (
            served() as (_, server),
            connect(server.url, token=TOKEN) as client,
            (await client.session()).subscribe(),
        ):
            raise ZeroDivisionError


async def test_a_server_can_be_cancelled_as_it_starts():
    async with kernel.open_kernel(agent, store=":memory:") as k:
        listeners = await listen()
        with trio.CancelScope() as scope:
            scope.cancel()
            async with serve(k, listeners=listeners):
                pass
        assert scope.cancelled_caught
        assert listeners[0].socket.fileno() == -1
