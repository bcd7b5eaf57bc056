"""Two nodes on one database. A turn starts on the first, which is killed, and finishes on the second.

python examples/two_nodes.py postgresql://localhost/mydb
"""

import os
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import trio

import kernel

TOKEN = secrets.token_urlsafe()


@kernel.tool(confirm=True)
async def refund(order: str) -> str:
    """Refund an order."""
    return f"{order} was refunded by the {os.environ['NODE']} node"


async def agent(turn: kernel.Turn) -> None:
    await turn.say(await turn.call(refund, {"order": turn.input}))


@contextmanager
def node(name: str, store: str) -> Iterator[tuple[subprocess.Popen[str], str]]:
    with subprocess.Popen(
        [sys.executable, "-m", "kernel", "serve", "two_nodes:agent", "--store", store, "--port", "0"],
        cwd=Path(__file__).parent,
        env=os.environ | {"TURN_KERNEL_TOKEN": TOKEN, "NODE": name},
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            assert process.stdout is not None
            if not (line := process.stdout.readline()):
                sys.exit(f"the {name} node did not start")
            print(f"{name} node: {line}", end="")
            yield process, line.split()[-1]
        finally:
            process.terminate()


async def main(store: str) -> None:
    with node("first", store) as (first, first_url), node("second", store) as (_, second_url):
        async with kernel.connect(first_url, token=TOKEN) as k:
            session = await k.session()
            turn_id = await session.send("A-17")
        async with kernel.connect(second_url, token=TOKEN) as k:
            session = await k.session(session.name)
            async with session.subscribe(turn=turn_id) as events:
                while not isinstance(ask := await anext(events), kernel.AskOpened):
                    pass
            print(f"the second node shows the first's question: {ask.prompt}")
            first.kill()
            print("killed the first node; approving through the second, which wakes the turn")
            await session.answer(ask.ask_id, True)
            print((await session.wait(turn_id)).text)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    trio.run(main, sys.argv[1])
