"""The standard turn on Restate: a virtual object a session, with three steps and no streamed tokens."""

import argparse
import asyncio
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import aiohttp
import restate

from ..workload import ARGUMENTS, MESSAGE, REPLY, RESULT, options, scratch_file, timed_turns

# Where `make bench` has npm put it.
SERVER = "node_modules/@restatedev/restate-server-*/bin/restate-server"
chat = restate.VirtualObject("chat")


async def choose_tool() -> dict[str, object]:
    return {"id": "1", "name": "lookup", "args": ARGUMENTS}


async def lookup() -> str:
    return RESULT


async def reply() -> str:
    return REPLY


@chat.handler()
async def turn(context: restate.ObjectContext, message: str) -> str:
    await context.run_typed("choose", choose_tool)
    await context.run_typed("lookup", lookup)
    return await context.run_typed("reply", reply)


app = restate.app([chat])


@contextmanager
def running(line: list[str], **where: object) -> Iterator[None]:
    with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **where) as child:
        try:
            yield
        finally:
            child.terminate()


def free_addresses(count: int) -> list[str]:
    with ExitStack() as stack:
        taken = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{listener.getsockname()[1]}" for listener in taken]


async def load(args: argparse.Namespace, ingress: str, admin: str, service: str) -> None:
    async def post_when_ready(url: str, body: object) -> None:
        async with asyncio.timeout(60):
            while True:
                with suppress(aiohttp.ClientError):
                    async with http.post(url, json=body, raise_for_status=True):
                        return
                await asyncio.sleep(0.1)

    async def converse(session: int, turns: int) -> None:
        for _ in range(turns):
            async with http.post(f"http://{ingress}/chat/{session}/turn", json=MESSAGE) as response:
                assert await response.json() == REPLY

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        await post_when_ready(f"http://{admin}/deployments", {"uri": f"http://{service}"})
        for number in range(20):  # Until every partition has started.
            await post_when_ready(f"http://{ingress}/chat/ready{number}/turn", MESSAGE)
        await asyncio.gather(*(converse(session, args.warmup) for session in range(args.sessions)))
        with timed_turns(args.sessions * args.turns):
            await asyncio.gather(*(converse(session, args.turns) for session in range(args.sessions)))


def main(args: argparse.Namespace, directory: Path) -> None:
    node, ingress, admin, service = free_addresses(4)
    settings = {
        "RESTATE_BIND_ADDRESS": node,
        "RESTATE_ADVERTISED_ADDRESS": f"http://{node}",
        "RESTATE_INGRESS__BIND_ADDRESS": ingress,
        "RESTATE_ADMIN__BIND_ADDRESS": admin,
        "RESTATE_DEFAULT_NUM_PARTITIONS": "2",  # Faster on two cores than its default.
    }
    host, port = service.split(":")
    worker = ["granian", "--interface=asgi", "--http=2", f"--host={host}", f"--port={port}"]
    with (
        running([str(next(Path(sys.prefix).glob(SERVER)))], cwd=directory, env=os.environ | settings),
        running([sys.executable, "-m", *worker, f"{__spec__.name}:app"]),
    ):
        asyncio.run(load(args, ingress, admin, service))


if __name__ == "__main__":
    with scratch_file() as path:
        main(options(__doc__).parse_args(), Path(path).parent)
