"""The smooth protocol's other actions, at a usual size and at ten times it. Prints milliseconds."""

import itertools
import statistics
import uuid
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import orjson
import trio
from trio_websocket import WebSocketConnection, open_websocket_url

import kernel
from kernel.smooth import PROTOCOL

from .scale import each, seconds
from .turns import agent, converse, lookup
from .workload import ARGUMENTS, report, scratch_file

NAME = str(uuid.UUID(int=1))
REPEATS = 3


class Client:
    def __init__(self, socket: WebSocketConnection) -> None:
        self._socket = socket

    async def ask(self, action: str, until: str = "immediate_response", **fields: object) -> Any:
        await self._socket.send_message(orjson.dumps({"action": action, **fields}).decode())
        while (frame := orjson.loads(await self._socket.get_message()))["type"] != until:
            assert frame["type"] != "error", frame
        return frame["data"]

    async def resume(self, until: str = "immediate_response") -> Any:
        return await self.ask("create_conversation_session", until, agentId=NAME, conversationId=NAME)

    async def count(self, action: str, items: str, **fields: object) -> int:
        count, page = 0, {"nextCursor": None, "hasMore": True}
        while page["hasMore"]:
            page = await self.ask(action, cursor=page["nextCursor"], limit=100, **fields)
            count += len(page[items])
        return count


async def busy_or_standard(turn: kernel.Turn) -> None:
    """A number makes that many calls, and then waits for a confirmation."""
    if not turn.input.isdigit():
        return await agent(turn)
    await each(int(turn.input), lambda _: turn.call(lookup, ARGUMENTS))
    await turn.confirm("Go on?")


async def long_conversation(k: kernel.Kernel, turns: int) -> None:
    await converse(await k.session(NAME), turns)


async def waiting_turn(k: kernel.Kernel, calls: int) -> None:
    session = await k.session(NAME)
    async with session.subscribe(turn=await session.send(str(calls))) as events:
        while not isinstance(await anext(events), kernel.AskOpened):
            pass


async def many_conversations(k: kernel.Kernel, count: int) -> None:
    async def begin(number: int) -> None:
        session = await k.session(str(uuid.UUID(int=number)))
        # Longer than a title, so that a search has to read the log.
        await session.wait(await session.send("a long first message " * 10))

    await each(count, begin)


async def long_conversations(k: kernel.Kernel, turns: int) -> None:
    await many_conversations(k, 50)

    async def go_on(number: int) -> None:
        await converse(await k.session(str(uuid.UUID(int=number))), turns)

    await each(50, go_on)


async def newest_page(client: Client, turns: int) -> None:
    assert len((await client.ask("get_conversation_messages", sessionId=NAME))["messages"]) == 50


async def every_message(client: Client, turns: int) -> None:
    assert await client.count("get_conversation_messages", "messages", sessionId=NAME) == 2 * turns


async def resume(client: Client, turns: int) -> None:
    assert (await client.resume())["sessionId"] == NAME


async def rejoin(client: Client, calls: int) -> None:
    await client.resume("write_confirmation_required")


async def first_page(client: Client, count: int) -> None:
    assert len((await client.ask("list_conversations"))["conversations"]) == 50


async def every_conversation(client: Client, count: int) -> None:
    assert await client.count("list_conversations", "conversations") == count


async def search(client: Client, size: int) -> None:
    assert await client.count("list_conversations", "conversations", query="in none of them") == 0


Action = Callable[[Client, int], Awaitable[None]]
# What fills the store, its usual size, and what is timed on it.
STORES: list[tuple[Callable[[kernel.Kernel, int], Awaitable[None]], int, dict[str, Action]]] = [
    (
        long_conversation,
        500,
        {
            "Resume a conversation of {} turns": resume,
            "Newest messages of {} turns": newest_page,
            "Page through {} turns": every_message,
        },
    ),
    (waiting_turn, 200, {"Rejoin a turn of {} calls": rejoin}),
    (
        many_conversations,
        500,
        {
            "First page of {} conversations": first_page,
            "List {} conversations": every_conversation,
            "Search {} conversations": search,
        },
    ),
    (long_conversations, 20, {"Search 50 conversations of {} turns": search}),
]


async def median_seconds(url: str, action: Action, size: int) -> float:
    """Each try has a new connection, which remembers nothing."""
    times = []
    for _ in range(REPEATS):
        async with open_websocket_url(url) as socket:
            times.append(await seconds(partial(action, Client(socket), size)))
    return statistics.median(times)


async def main() -> None:
    figures = {}
    for (fill, size, actions), times in itertools.product(STORES, (1, 10)):
        with scratch_file() as path:
            async with (
                kernel.open_kernel(busy_or_standard, store=path) as k,
                kernel.serve(k, protocol=PROTOCOL) as server,
            ):
                await fill(k, size * times)
                for name, action in actions.items():
                    took = await median_seconds(f"{server.url}/ws?token={server.token}", action, size * times)
                    figures[f"{name.format(f'{size:,}')}|{times}"] = 1e3 * took
    report(**figures)


if __name__ == "__main__":
    trio.run(main)
