"""The model turn through our server, with a `websocket` or an `sse` client for each session."""

import argparse
import asyncio
from typing import Any

import aiohttp
import orjson

from ..model_workload import Heard, model_options, time_turns
from ..workload import TOKEN


def request(method: str, **params: object) -> dict[str, object]:
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def ends(event: Any, heard: Heard) -> bool:
    if event["type"] == "text_added":
        heard(event["text"])
    return event["type"] == "turn_ended"


async def main(args: argparse.Namespace) -> None:
    url, sockets, opened = args.url.replace("ws", "http", 1), {}, set()

    async def websocket(name: str, message: str, heard: Heard) -> None:
        if name not in sockets:
            sockets[name] = await http.ws_connect(url, compress=15)  # As a browser does.
            await sockets[name].send_json(request("open", session=name))
            assert "result" in await sockets[name].receive_json()
        await sockets[name].send_json(request("send", session=name, text=message, subscribe=True))
        while True:
            frame = await sockets[name].receive_json(loads=orjson.loads)
            assert "error" not in frame, frame
            if any(ends(event, heard) for event in frame.get("params", {}).get("events", ())):
                return

    async def call(method: str, **params: object) -> Any:
        async with http.post(f"{url}/rpc", json=request(method, **params)) as response:
            return (await response.json())["result"]

    async def sse(name: str, message: str, heard: Heard) -> None:
        if name not in opened:
            opened.add(name)
            await call("open", session=name)
        sent = await call("send", session=name, text=message)
        async with http.get(f"{url}/sessions/{name}/events?turn={sent['turn_id']}") as response:
            async for line in response.content:
                if line.startswith(b"data: "):
                    ends(orjson.loads(line[6:]), heard)

    headers = {"Authorization": f"Bearer {TOKEN}"}
    async with aiohttp.ClientSession(headers=headers, connector=aiohttp.TCPConnector(limit=0)) as http:
        await time_turns({"websocket": websocket, "sse": sse}[args.system], args)


if __name__ == "__main__":
    asyncio.run(main(model_options(__doc__).parse_args()))
