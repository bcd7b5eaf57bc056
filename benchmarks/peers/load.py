"""The one load client for every WebSocket server. It checks each reply, and offers no compression."""

import argparse
import asyncio
import itertools
import time
from collections.abc import Iterable
from typing import Any

import orjson
from picows import WSFrame, WSListener, WSMsgType, WSTransport, ws_connect

from ..workload import MESSAGE, REPLY, RESULT, TOKEN, cpu_seconds, options, report

AGENT = "11111111-1111-1111-1111-111111111111"


class Client(WSListener):
    """One connection and its session. It works in callbacks, since a task would cost more than a turn."""

    path: str

    def on_ws_connected(self, transport: WSTransport) -> None:
        self._transport = transport
        self._done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.numbers = itertools.count()
        # The turn's text, and its tools' results.
        self.pieces: list[str] = []
        self.results: list[str] = []
        self.open()

    def on_ws_disconnected(self, transport: WSTransport) -> None:
        if not self._done.done():
            self._done.set_exception(ConnectionError("the server hung up"))

    def on_ws_frame(self, transport: WSTransport, frame: WSFrame) -> None:
        if frame.msg_type == WSMsgType.TEXT:
            try:
                self.take(orjson.loads(frame.get_payload_as_memoryview()))
            except Exception as error:
                self._done.set_exception(error)

    def write(self, frame: object) -> None:
        self._transport.send(WSMsgType.TEXT, orjson.dumps(frame))

    def opened(self) -> None:
        self._done.set_result(None)

    async def ready(self) -> None:
        await self._done

    async def converse(self, messages: Iterable[str], reply: str, results: list[str]) -> None:
        self._messages, self.reply, self._results = iter(messages), reply, results
        self._done = asyncio.get_running_loop().create_future()
        self._next()
        await self._done

    def ended(self) -> None:
        assert "".join(self.pieces) == self.reply and self.results == self._results
        self._next()

    def _next(self) -> None:
        if (message := next(self._messages, None)) is None:
            self._done.set_result(None)
        else:
            self.pieces, self.results = [], []
            self.say(message)

    def open(self) -> None:
        raise NotImplementedError

    def say(self, message: str) -> None:
        raise NotImplementedError

    def take(self, frame: Any) -> None:
        raise NotImplementedError


class Smooth(Client):
    path = "/ws"

    def open(self) -> None:
        self.write({"action": "create_conversation_session", "requestId": "open", "agentId": AGENT})

    def say(self, message: str) -> None:
        id = str(next(self.numbers))
        self.write({"action": "send_message", "requestId": id, "sessionId": self.name, "message": message})

    def take(self, frame: Any) -> None:
        kind = frame["type"]
        assert kind != "error", frame
        if kind == "stream_token":
            self.pieces.append(frame["token"])
        elif kind == "stream_chunk":
            if result := frame["data"]["state"]["rawResponse"].get("toolResult"):
                self.results.append(result["result"])
        elif kind == "eventual_response":
            assert frame["data"]["data"]["response"]["responseParts"] == [self.reply], frame
            self.ended()
        elif frame["requestId"] == "open":
            self.name = frame["data"]["sessionId"]
            self.opened()


class Native(Client):
    path = "/"

    def open(self) -> None:
        self.write({"jsonrpc": "2.0", "id": "open", "method": "open"})

    def say(self, message: str) -> None:
        id = next(self.numbers)
        params = {**self.session, "text": message, "key": str(id), "subscribe": True}
        self.write({"jsonrpc": "2.0", "id": id, "method": "send", "params": params})

    def take(self, frame: Any) -> None:
        assert "error" not in frame, frame
        if frame.get("id") == "open":
            self.session = frame["result"]
            self.opened()
        for event in frame["params"]["events"] if "params" in frame else ():
            kind = event["type"]
            if kind == "text_added":
                self.pieces.append(event["text"])
            elif kind == "call_ended":
                self.results.append(event["result"])
            elif kind == "turn_ended":
                assert event["status"] == "completed", event
                self.ended()


async def standard(clients: list[Client], args: argparse.Namespace) -> None:
    async def turns(count: int) -> None:
        await asyncio.gather(*(client.converse([MESSAGE] * count, REPLY, [RESULT]) for client in clients))

    await turns(args.warmup)
    server, start = cpu_seconds(args.pid), time.monotonic()
    await turns(args.turns)
    count = len(clients) * args.turns
    report(
        turns_per_second=count / (time.monotonic() - start),
        server_us=1e6 * (cpu_seconds(args.pid) - server) / count,
    )


async def main(args: argparse.Namespace) -> None:
    kind, clients = {"smooth": Smooth, "native": Native}[args.protocol], []
    for _ in range(args.sessions):
        _, client = await ws_connect(kind, f"{args.url}{kind.path}?token={TOKEN}")
        await client.ready()
        clients.append(client)
    await standard(clients, args)


if __name__ == "__main__":
    parser = options(__doc__)
    parser.add_argument("protocol", choices=["smooth", "native"])
    parser.add_argument("--url", required=True)
    parser.add_argument("--pid", type=int, required=True, help="the server's")
    asyncio.run(main(parser.parse_args()))
