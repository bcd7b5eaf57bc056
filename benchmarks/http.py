"""Time each HTTP route, and hold many event streams open, on our own port and mounted under uvicorn."""

import argparse
import asyncio
import resource
import socket
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import aiohttp
import orjson
import uvicorn
from fastapi import FastAPI

import kernel

from .harness import OURS, Figures, command, server
from .turns import agent
from .workload import MESSAGE, REPLY, cpu_seconds, p99, resident_bytes, scratch_file

TOKEN = "benchmark"


async def mounted(store: str) -> None:
    listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # As when uvicorn binds for itself.

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with kernel.open_kernel(kernel.on_trio(agent), store=store) as k:
            app.mount("/agent", kernel.asgi(k, token=TOKEN))
            print(f"http://127.0.0.1:{listener.getsockname()[1]}/agent", flush=True)
            yield

    await uvicorn.Server(uvicorn.Config(FastAPI(lifespan=lifespan), log_level="warning")).serve([listener])


class Load:
    def __init__(self, http: aiohttp.ClientSession, url: str, pid: int) -> None:
        self.http, self.url, self.pid = http, url, pid

    async def call(self, method: str, **params: object) -> Any:
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        async with self.http.post(f"{self.url}/rpc", json=request) as response:
            return (await response.json())["result"]

    async def get(self, path: str) -> bytes:
        async with self.http.get(self.url + path, raise_for_status=True) as response:
            return await response.read()

    async def turn(self) -> None:
        turn_id = (await self.call("send", session="timed", text=MESSAGE))["turn_id"]
        assert b"turn_ended" in await self.get(f"/sessions/timed/events?turn={turn_id}")

    async def routes(self, count: int) -> Figures:
        await self.call("open", session="timed")
        requests: dict[str, Callable[[], Awaitable[object]]] = {
            "GET /health": lambda: self.get("/health"),
            "POST /rpc, ping": lambda: self.call("ping"),
            "a turn, by POST /rpc and its events": self.turn,
            "POST /rpc, snapshot of 50 turns": lambda: self.call("snapshot", session="timed"),
            "POST /rpc, sessions": lambda: self.call("sessions"),
            "GET /metrics": lambda: self.get("/metrics"),
        }
        figures = {}
        for name, request in requests.items():
            await request()
            before, times = cpu_seconds(self.pid), []
            for _ in range(count):
                start = time.perf_counter()
                await request()
                times.append(time.perf_counter() - start)
            figures[f"{name}: ms at the median"] = 1e3 * statistics.median(times)
            figures[f"{name}: ms of the server's CPU"] = 1e3 * (cpu_seconds(self.pid) - before) / count
        return figures

    async def streams(self, count: int) -> Figures:
        """All of them watch one session, so that one turn has to reach each."""

        async def read_turn(response: aiohttp.ClientResponse) -> float:
            text = ""
            async for line in response.content:
                if line.startswith(b"data: "):
                    if (event := orjson.loads(line[6:]))["type"] == "turn_ended":
                        break
                    text += event.get("text", "")
            assert text == REPLY
            return time.perf_counter()

        await self.call("open", session="watched")
        memory = resident_bytes(self.pid)
        async with AsyncExitStack() as stack:
            url = f"{self.url}/sessions/watched/events"
            responses = [await stack.enter_async_context(self.http.get(url)) for _ in range(count)]
            held, before = resident_bytes(self.pid) - memory, cpu_seconds(self.pid)
            await asyncio.sleep(15)  # Long enough for each to be sent a keep-alive.
            idle, start = cpu_seconds(self.pid), time.perf_counter()
            await self.call("send", session="watched", text=MESSAGE)
            delays = [end - start for end in await asyncio.gather(*map(read_turn, responses))]
            return {
                f"{count:,} streams: KB for each": held / count / 1e3,
                f"{count:,} streams: % of a core while idle": 100 * (idle - before) / 15,
                f"{count:,} streams: ms for a turn to reach them, at p99": 1e3 * p99(delays),
                f"{count:,} streams: ms of the server's CPU for that": 1e3 * (cpu_seconds(self.pid) - idle),
            }


async def measure(url: str, pid: int, args: argparse.Namespace) -> Figures:
    headers = {"Authorization": f"Bearer {TOKEN}"}
    async with aiohttp.ClientSession(headers=headers, connector=aiohttp.TCPConnector(limit=0)) as http:
        load = Load(http, url.replace("ws", "http", 1), pid)
        return await load.routes(args.requests) | await load.streams(args.streams)


def compare(measure: Callable[..., Coroutine[Any, Any, Figures]], args: argparse.Namespace) -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    found = []
    for module, words in (("kernel", ["serve", "benchmarks.turns:agent", "--port=0"]), (__spec__.name, [])):
        with (
            scratch_file() as path,
            server(command(OURS, module, *words, store=path), TURN_KERNEL_TOKEN=TOKEN) as (url, pid),
        ):
            found.append(asyncio.run(measure(url, pid, args)))
    print("| | `turn-kernel serve` | FastAPI on uvicorn |\n|---|--:|--:|")
    for name in found[0]:
        print(f"| {name} | {found[0][name]:.2f} | {found[1][name]:.2f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=200, help="how often each route is timed")
    parser.add_argument("--streams", type=int, default=1000)
    parser.add_argument("--store", help="instead, be the mounted server, on this store")
    args = parser.parse_args()
    if args.store:
        asyncio.run(mounted(args.store))
    else:
        compare(measure, args)
