"""The standard turn on turn-kernel, as a library, with default settings."""

import argparse

import trio

import kernel

from .workload import ARGUMENTS, MESSAGE, REPLY, RESULT, TOKENS, options, scratch_file, timed_turns


@kernel.tool
async def lookup(id: str) -> str:
    """Look up an order."""
    return RESULT


async def agent(turn: kernel.Turn) -> None:
    await turn.call(lookup, ARGUMENTS)
    for token in TOKENS:
        await turn.say(token)


async def converse(session: kernel.Session, turns: int) -> None:
    for _ in range(turns):
        async with session.subscribe(turn=await session.send(MESSAGE)) as events:
            reply = "".join([event.text async for event in events if isinstance(event, kernel.TextAdded)])
        assert reply == REPLY


async def converse_all(sessions: list[kernel.Session], turns: int) -> None:
    async with trio.open_nursery() as nursery:
        for session in sessions:
            nursery.start_soon(converse, session, turns)


async def main(args: argparse.Namespace, path: str) -> None:
    async with kernel.open_kernel(agent, store=args.store or path) as k:
        sessions: list[kernel.Session] = [await k.session() for _ in range(args.sessions)]
        await converse_all(sessions, args.warmup)
        with timed_turns(args.sessions * args.turns, None if args.store else path):
            await converse_all(sessions, args.turns)


if __name__ == "__main__":
    parser = options(__doc__)
    parser.add_argument("--store", help="by default, a new SQLite file")
    with scratch_file() as path:
        trio.run(main, parser.parse_args(), path)
