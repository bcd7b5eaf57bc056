"""A served kernel, a relay that can spoil the link to it, and a client that speaks raw JSON-RPC."""

import inspect
import itertools
import json
import re
from contextlib import asynccontextmanager, suppress
from functools import partial, wraps

import httpx
import pytest
import trio
import trio.testing
from trio_websocket import open_websocket_url, wrap_client_stream

import kernel
from kernel import aio, serve
from kernel.aio.state import this_thread
from kernel.exception_groups import plain_errors
from kernel.net.client import connect

TOKEN = "the-right-token"
SERVE = serve
GONE = (trio.BrokenResourceError, trio.ClosedResourceError)


@kernel.tool
async def produce(text: str, times: int) -> str:
    """Repeat some text."""
    return text * times


async def agent(turn):
    match turn.input.split():
        case ["confirm"]:
            await turn.say("approved" if await turn.confirm("Sure?") else "denied")
        case ["count", count, pause]:
            for number in range(int(count)):
                await turn.say(f"{number} ")
                await trio.sleep(float(pause))
        case ["flood", pieces]:
            for number in range(int(pieces)):
                await turn.say(f"{number:9} " * 3000)
        case ["produce", text, times]:
            await turn.call(produce, {"text": text, "times": int(times)})
        case _:
            await turn.say(f"echo {turn.input[:100]}")


def counted(count):
    return "".join(f"{number} " for number in range(count))


@asynccontextmanager
async def served(agent=agent, *, limits=kernel.Limits(), store=":memory:", **options):  # noqa: B008
    async with (
        kernel.open_kernel(agent, store=store, limits=limits) as k,
        SERVE(k, **{"token": TOKEN} | options) as server,
    ):
        yield k, server


def on_hosts(*hosts):
    """Run a Trio test once for each host, with `served` giving that kind of server."""

    def decorate(test):
        @wraps(test)
        def run(*, served_by, **fixtures):
            async def main():
                this_thread.side = "trio"  # The test's agents and hooks are Trio code on every host.
                await test(**fixtures)

            with pytest.MonkeyPatch.context() as patch:
                if served_by != "own":
                    from tests.net.mounted import mount

                    patch.setitem(globals(), "SERVE", partial(mount, host=served_by))
                (aio.run if served_by == "uvicorn" else trio.run)(main)

        own = inspect.signature(test).parameters.values()
        run.__signature__ = inspect.Signature(
            [*own, inspect.Parameter("served_by", inspect.Parameter.KEYWORD_ONLY)]
        )
        run.pytestmark = list(getattr(test, "pytestmark", ()))
        return pytest.mark.parametrize("served_by", hosts)(run)

    return decorate


on_every_host = on_hosts("own", "uvicorn", pytest.param("hypercorn", marks=pytest.mark.slow))


def web(server, token=TOKEN, **headers):
    """An HTTP client."""
    headers |= {"Authorization": f"Bearer {token}"} if token else {}
    return httpx.AsyncClient(
        base_url=server.http_url, headers=headers, trust_env=False, verify=False, timeout=60
    )


class Wire:
    """One connection through the relay."""

    def __init__(self):
        self.silent = False
        self.reading = trio.Event()
        self.reading.set()
        self.scope = trio.CancelScope()
        self.closed_by_server = trio.Event()


class Relay:
    """Passes bytes both ways, over loopback or (for a mock clock) in memory with no buffer at the server."""

    def __init__(self, nursery, server):
        self.nursery, self.server = nursery, server
        self.wires, self.dialled_at, self.states = [], [], []
        self.bytes_per_second = None
        self.pair_at_server = trio.testing.lockstep_stream_pair
        self.downloaded = 0
        self.before_passing = lambda wire: None

    async def dial(self):
        self.dialled_at.append(trio.current_time())
        if self.server is None:
            raise ConnectionRefusedError("nothing is listening")
        client_end, near = trio.testing.memory_stream_pair()
        far, server_end = self.pair_at_server()
        self.server.attach(server_end)
        self.wires.append(wire := Wire())
        self.nursery.start_soon(self._join, wire, near, far)
        return client_end

    async def listen(self):
        async def accept(near):
            self.wires.append(wire := Wire())
            await self._join(wire, near, await trio.open_tcp_stream("127.0.0.1", self.server.port))

        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        await self.nursery.start(trio.serve_listeners, accept, listeners)
        return f"ws://127.0.0.1:{listeners[0].socket.getsockname()[1]}"

    def connect(self, **options):
        defaults = {"token": TOKEN, "dial": self.dial, "on_state": self.states.append, "jitter": lambda: 0}
        return connect("ws://relay", **defaults | options)

    async def raw(self):
        stream = await self.dial()
        return Raw(await wrap_client_stream(self.nursery, stream, "relay", f"/?token={TOKEN}"))

    def cut(self):
        self.wires[-1].scope.cancel()

    async def _join(self, wire, near, far):
        async with near, far:
            with wire.scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._pump, wire, near, far, False)
                    nursery.start_soon(self._pump, wire, far, near, True)

    async def _pump(self, wire, source, sink, down):
        with suppress(*GONE):
            while data := await source.receive_some(4096):
                if down:
                    await wire.reading.wait()
                    self.downloaded += len(data)
                if self.bytes_per_second:
                    await trio.sleep(len(data) / self.bytes_per_second)
                self.before_passing(wire)
                if not wire.silent:
                    await sink.send_all(data)
        if down:
            wire.closed_by_server.set()
        if not wire.silent:
            wire.scope.cancel()


@asynccontextmanager
async def relay_to(server):
    with plain_errors():
        async with trio.open_nursery() as nursery:
            yield Relay(nursery, server)
            nursery.cancel_scope.cancel()


@asynccontextmanager
async def relayed(agent=agent, **options):
    """In memory, so that a mock clock can run it."""
    async with served(agent, listeners=[], **options) as (k, server), relay_to(server) as relay:
        yield k, relay


class Raw:
    """A client with no compression and no checks of its own."""

    def __init__(self, socket):
        self.socket = socket
        self.ids = itertools.count(1)
        self.notifications = []

    async def send(self, method, **params):
        id = next(self.ids)
        await self.socket.send_message(json.dumps(request(id, method, **params)))
        return id

    async def receive(self):
        return json.loads(await self.socket.get_message())

    async def exchange(self, message):
        await self.socket.send_message(message if isinstance(message, str) else json.dumps(message))
        return await self.receive()

    async def ask(self, method, **params):
        id = await self.send(method, **params)
        while (message := await self.receive()).get("id") != id:
            self.notifications.append(message)
        return message

    async def call(self, method, **params):
        return (await self.ask(method, **params))["result"]

    async def error(self, method, **params):
        return (await self.ask(method, **params))["error"]["data"]["code"]


def request(id, method, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


@asynccontextmanager
async def raw(server, token=TOKEN, path="/", **options):
    with plain_errors():
        async with open_websocket_url(f"{server.url.rstrip('/')}{path}?token={token}", **options) as socket:
            yield Raw(socket)


async def http(server, head):
    """The status, headers and body of the answer to these bytes."""
    async with await trio.open_tcp_stream("127.0.0.1", server.port) as stream:
        head = head.encode() if isinstance(head, str) else head
        await stream.send_all(head.replace(b" /", f" {getattr(server, 'prefix', '')}/".encode(), 1))
        data = b""
        async for chunk in stream:
            data += chunk
            length = re.search(rb"(?is)content-length: (\d+).*?\r\n\r\n(.*)", data)
            if data.startswith(b"HTTP/1.1 101") or (length and len(length[2]) >= int(length[1])):
                break
    top, _, body = data.partition(b"\r\n\r\n")
    status, *lines = top.decode().split("\r\n")
    return int(status.split()[1]), {k.lower(): v for k, v in (line.split(": ", 1) for line in lines)}, body


def upgrade(target=f"/?token={TOKEN}", **headers):
    fields = {
        "Host": "127.0.0.1",
        "Upgrade": "websocket",
        "Connection": "Upgrade",
        "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
        "Sec-WebSocket-Version": "13",
    } | {name.replace("_", "-"): value for name, value in headers.items()}
    return f"GET {target} HTTP/1.1\r\n" + "".join(f"{k}: {v}\r\n" for k, v in fields.items()) + "\r\n"
