"""The server's CPU for each AG-UI and AI SDK route, in a short and a long conversation, on both hosts."""

import argparse
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import aiohttp
import orjson

from .harness import Figures
from .http import TOKEN, Load, compare
from .workload import MESSAGE, cpu_seconds


class Chats(Load):
    sent = 0

    async def post(self, path: str, body: bytes = b"") -> None:
        async with self.http.post(self.url + path, data=body, raise_for_status=True) as response:
            await response.read()

    async def chat(self, protocol: str, name: str, earlier: bytes) -> None:
        """As the official clients do, it posts its copy of the conversation with each message."""
        self.sent = id = self.sent + 1
        message: dict[str, Any] = {"id": f"m{id}", "role": "user"}
        if protocol == "ai-sdk":
            body, message["parts"] = {"id": name}, [{"type": "text", "text": MESSAGE}]
        else:
            body, message["content"] = {"threadId": name, "runId": f"r{id}"}, MESSAGE
        messages = orjson.Fragment(b"[%b,%b]" % (earlier, orjson.dumps(message)))
        await self.post(f"/{protocol}", orjson.dumps(body | {"messages": messages}))

    async def cost(self, request: Callable[[], Awaitable[object]], count: int) -> float:
        before = cpu_seconds(self.pid)
        for _ in range(count):
            await request()
        return 1e3 * (cpu_seconds(self.pid) - before) / count

    async def conversation(self, turns: int, count: int) -> Figures:
        await self.call("open", session=(name := f"of-{turns}"))
        for _ in range(turns):
            sent = await self.call("send", session=name, text=MESSAGE)
        await self.call("wait", session=name, turn_id=sent["turn_id"])
        figures, copies = {}, {}
        for protocol in ("ai-sdk", "ag-ui"):
            load = partial(self.get, f"/{protocol}/{name}/messages")
            copies[protocol] = orjson.dumps(orjson.loads(await load())["messages"])[1:-1]
            figures[f"GET /{protocol}/ID/messages"] = await self.cost(load, max(3, count // turns))
        figures["GET /ai-sdk/ID/stream"] = await self.cost(partial(self.get, f"/ai-sdk/{name}/stream"), count)
        figures["POST /ai-sdk/ID/cancel"] = await self.cost(
            partial(self.post, f"/ai-sdk/{name}/cancel"), count
        )
        for protocol, copy in copies.items():
            figures[f"POST /{protocol}, a turn"] = await self.cost(
                partial(self.chat, protocol, name, copy), count
            )
        return {f"{route}, after {turns:,}: ms": ms for route, ms in figures.items()}


async def measure(url: str, pid: int, args: argparse.Namespace) -> Figures:
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {TOKEN}"}) as http:
        chats = Chats(http, url.replace("ws", "http", 1), pid)
        return await chats.conversation(1, args.requests) | await chats.conversation(1000, args.requests)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=200, help="how often each route is timed")
    compare(measure, parser.parse_args())
