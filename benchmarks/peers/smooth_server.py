"""smooth-operator's Python server, with its in-memory store and a scripted model. Prints its address."""

import asyncio
import json
from collections.abc import AsyncIterator
from types import SimpleNamespace as Object
from typing import Any

from smooth_operator_core import FunctionTool
from smooth_operator_server import ServerState, serve
from smooth_operator_server.session_store import InMemorySessionStore

from ..workload import ARGUMENTS, RESULT, TOKENS


def chunk(content: str | None = None, tool_calls: list[Object] | None = None) -> Object:
    return Object(choices=[Object(delta=Object(content=content, tool_calls=tool_calls))], usage=None)


CALL = chunk(None, [Object(index=0, id="1", function=Object(name="lookup", arguments=json.dumps(ARGUMENTS)))])
CHUNKS = {token: chunk(token) for token in TOKENS}


async def standard(last: dict[str, Any]) -> AsyncIterator[Object]:
    await asyncio.sleep(0)
    for each in CHUNKS.values() if last["role"] == "tool" else [CALL]:
        yield each


async def lookup(arguments: object) -> str:
    return RESULT


async def main() -> None:
    async def create(*, messages: list[dict[str, Any]], **_: object) -> AsyncIterator[Object]:
        return standard(messages[-1])

    state = ServerState(
        store=InMemorySessionStore(),
        chat_client=Object(chat=Object(completions=Object(create=create))),
        tools=[FunctionTool(name="lookup", description="", parameters={"type": "object"}, func=lookup)],
    )
    server = await serve(state, "127.0.0.1", 0, admin_port=0)
    print(f"listening on ws://127.0.0.1:{server.port}", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
