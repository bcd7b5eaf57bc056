"""The standard turn on LangGraph, at its cheapest that survives a crash in mid-turn.

Each node's checkpoint is written before the next runs. Messages are in a delta channel, the tool
is a plain node, and tokens go through the custom stream without being stored one by one.
"""

import argparse
import asyncio
import os
from typing import Annotated, Any, TypedDict

from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import StreamWriter

from ..workload import ARGUMENTS, MESSAGE, REPLY, RESULT, TOKENS, options, scratch_file, timed_turns

os.environ["LANGSMITH_TRACING"] = "false"
CONVERSATION_TURNS = 20  # It slows down as a conversation grows.


def joined(messages: list[Any], updates: list[list[Any]]) -> list[Any]:
    return sum(updates, list(messages))


class Chat(TypedDict):
    messages: Annotated[list, DeltaChannel(joined)]


async def choose_tool(chat: Chat) -> Chat:
    call = {"id": "1", "name": "lookup", "args": ARGUMENTS}
    return {"messages": [{"role": "assistant", "content": "", "tool_calls": [call]}]}


async def lookup(chat: Chat) -> Chat:
    return {"messages": [{"role": "tool", "content": RESULT, "tool_call_id": "1"}]}


async def reply(chat: Chat, writer: StreamWriter) -> Chat:
    for token in TOKENS:
        writer(token)
    return {"messages": [{"role": "assistant", "content": REPLY}]}


async def run(args: argparse.Namespace, checkpointer: Any, sqlite_path: str | None = None) -> None:
    builder = StateGraph(Chat).add_sequence([choose_tool, lookup, reply]).add_edge(START, "choose_tool")
    graph = builder.compile(checkpointer=checkpointer)

    async def converse(session: int, turns: int) -> None:
        for number in range(turns):
            thread = {"configurable": {"thread_id": f"{session} {number // CONVERSATION_TURNS}"}}
            message = {"messages": [{"role": "user", "content": MESSAGE}]}
            tokens = graph.astream(message, thread, stream_mode="custom", durability="sync")
            assert "".join([token async for token in tokens]) == REPLY

    await asyncio.gather(*(converse(session, args.warmup) for session in range(args.sessions)))
    with timed_turns(args.sessions * args.turns, sqlite_path):
        await asyncio.gather(*(converse(session, args.turns) for session in range(args.sessions)))


async def main(path: str) -> None:
    async with AsyncSqliteSaver.from_conn_string(path) as checkpointer:
        await run(options(__doc__).parse_args(), checkpointer, path)


if __name__ == "__main__":
    with scratch_file() as path:
        asyncio.run(main(path))
