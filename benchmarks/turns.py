"""The standard turn on turn-kernel, as a library, with default settings."""

import argparse
import json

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


def assistant() -> kernel.Assistant:
    """The same turn with a model loop, which stores both of the model's replies and keeps the transcript."""
    from kernel.models import Scripted, ToolCall, ToolResult

    call = ToolCall("lookup", json.dumps(ARGUMENTS))
    model = Scripted(lambda request: TOKENS if isinstance(request.messages[-1], ToolResult) else call)
    return kernel.Assistant(model, tools=[lookup])


ASSISTANT = assistant()


async def converse(session: kernel.Session, turns: int) -> None:
    for _ in range(turns):
        reply = result = ""
        async with session.subscribe(turn=await session.send(MESSAGE)) as events:
            async for event in events:
                if type(event) is kernel.TextAdded:
                    reply += event.text
                elif type(event) is kernel.CallEnded:
                    result = event.result
        assert (result, reply, event.status) == (RESULT, REPLY, "completed")


async def converse_all(sessions: list[kernel.Session], turns: int) -> None:
    async with trio.open_nursery() as nursery:
        for session in sessions:
            nursery.start_soon(converse, session, turns)


async def main(args: argparse.Namespace, path: str) -> None:
    async with kernel.open_kernel(ASSISTANT if args.assistant else agent, store=args.store or path) as k:
        sessions: list[kernel.Session] = [await k.session() for _ in range(args.sessions)]
        await converse_all(sessions, args.warmup)
        with timed_turns(args.sessions * args.turns, None if args.store else path):
            await converse_all(sessions, args.turns)


if __name__ == "__main__":
    parser = options(__doc__)
    parser.add_argument("--store", help="by default, a new SQLite file")
    parser.add_argument("--assistant", type=int, default=0, help="1 to run it through an Assistant")
    with scratch_file() as path:
        trio.run(main, parser.parse_args(), path)
