"""Turns that stream at a model's pace, on nodes that share PostgreSQL.

It imports nothing else of this checkout, so that it also runs on another release's Python.
"""

import argparse
import contextlib
import pydoc_data.topics
import random

import trio

import kernel


@kernel.tool
async def lookup(id: str) -> str:
    return "x" * 200


async def main(args: argparse.Namespace) -> None:
    # Prose, which compresses no better than a model's does.
    words = pydoc_data.topics.topics["execmodel"].split()
    tokens = [f"{word} " for word in words[: args.tokens]]

    async def agent(turn: kernel.Turn) -> None:
        await turn.call(lookup, {"id": "123"})
        began = trio.current_time()
        for number, token in enumerate(tokens, 1):
            await turn.say(token)
            await trio.sleep_until(began + number / args.rate)

    async def converse(session: kernel.Session) -> None:
        await trio.sleep(random.uniform(0, args.spread))
        for _ in range(args.turns):
            record = await session.wait(await session.send("where is order 123?"))
            assert (record.status, record.text) == ("completed", "".join(tokens))

    async with contextlib.AsyncExitStack() as stack:
        nodes = [
            await stack.enter_async_context(kernel.open_kernel(agent, store=args.store))
            for _ in range(args.nodes)
        ]
        sessions = [await nodes[number % args.nodes].session() for number in range(args.sessions)]
        print(flush=True)  # The database is measured from here, and again once the turns are over.
        input()
        async with trio.open_nursery() as nursery:
            for session in sessions:
                nursery.start_soon(converse, session)
        print(flush=True)
        input()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", required=True)
    for option in ("nodes", "sessions", "turns", "tokens", "rate", "spread"):
        parser.add_argument(f"--{option}", type=int, required=True)
    trio.run(main, parser.parse_args())
