"""An agent's tools, from their sources. A source that is down, or a taken name, costs those tools alone."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from copy import copy
from functools import partial
from typing import Protocol

import trio
from attrs import frozen

from .. import aio
from ..core.backoff import Backoff
from ..core.errors import InvalidInput, ProcessFailed, ToolFailed
from ..core.values import Json
from ..exception_groups import plain_errors
from ..runtime.error_log import log
from ..runtime.turns.tools import Tool
from ..runtime.turns.turn import Turn, current_call
from .portable import legal_name

# A source that is slow to fail would hold up every turn, so it is then left alone for a while.
SLOW_SECONDS = 10
REST_SECONDS = 300
# How long a call that outlived a restart waits for its source to come back.
RETURN_SECONDS = 60
_RETRIES = Backoff(0.5, 8)

# Until when each source is left alone, and why.
Resting = dict[tuple[int, str | None], tuple[float, ProcessFailed]]


class ToolSource(Protocol):
    """It raises `ProcessFailed` when it is down."""

    async def tools(self, turn: Turn) -> Sequence[Tool]: ...


@frozen
class Offer:
    tools: Sequence[Tool]
    down: Sequence[ToolSource] = ()

    def stand_in(self, name: str) -> Tool | None:
        """For a call that was made before its source went down. It needs the approval that it did then."""
        guesses = [(source, getattr(source, "expected", lambda _: None)(name)) for source in self.down]
        if not (likely := [(source, tool) for source, tool in guesses if tool is not None]):
            return None
        strictest = max(
            (tool for _, tool in likely), key=lambda t: (t.confirm, bool(t.approver), not t.idempotent)
        )
        stand_in: Tool = copy(strictest)
        stand_in.function = partial(_run_when_back, strictest, [source for source, _ in likely])
        return stand_in


@aio.on_trio
async def gather(turn: Turn, own: Sequence[Tool], sources: Sequence[ToolSource]) -> Offer:
    """The agent's `own` tools, and then those of each source. Of two with one name, the first is offered."""
    listings: dict[int, Sequence[Tool] | ProcessFailed] = {}

    async def fill(index: int) -> None:
        listings[index] = await _listing(turn, sources[index])

    with plain_errors():
        async with trio.open_nursery() as nursery:
            for index in range(len(sources)):
                nursery.start_soon(fill, index)
    tools, down = {legal_name(tool.name): tool for tool in own}, []
    for index, listing in sorted(listings.items()):
        if isinstance(listing, ProcessFailed):
            down.append(sources[index])
            await leave_out(turn, "a server's tools", str(listing))
            continue
        for tool in listing:
            if tools.setdefault(legal_name(tool.name), tool) is not tool:
                await leave_out(
                    turn, f"a second tool {tool.name!r}", "the name is taken; give its server a prefix"
                )
    return Offer(list(tools.values()), down)


async def leave_out(turn: Turn, what: str, reason: str) -> None:
    await turn.notice(f"Left out {what}: {reason}"[:4000], kind="tools_left_out")


def _nothing_rests() -> AbstractAsyncContextManager[Resting]:
    return nullcontext({})


async def _listing(turn: Turn, source: ToolSource) -> Sequence[Tool] | ProcessFailed:
    key, began = (id(source), turn.principal), trio.current_time()
    async with turn.service(_nothing_rests, _nothing_rests, keep=True) as service:
        resting = service.value
    for over in [each for each, (until, _) in resting.items() if until <= began]:
        del resting[over]
    if key in resting:
        return resting[key][1]
    try:
        return list(await aio.call(source.tools, turn))
    except ProcessFailed as error:
        failure = ProcessFailed(str(error))  # Without the traceback, which holds the turn.
    except Exception as error:
        log.exception("a source of tools failed in turn %s", turn.id)
        failure = ProcessFailed(type(error).__name__)
    if trio.current_time() - began >= SLOW_SECONDS:
        resting[key] = trio.current_time() + REST_SECONDS, failure
    return failure


@aio.on_trio
async def _run_when_back(expected: Tool, sources: list[ToolSource], /, **args: Json) -> Json:
    tool = await _find(current_call().turn, expected.name, sources)
    stricter = tool.confirm and (not expected.confirm or tool.approver not in (None, expected.approver))
    if stricter or (expected.idempotent and not tool.idempotent):
        raise ToolFailed("it did not run, because it needs another approval; call it again")
    try:
        return await tool.bind(args)()
    except InvalidInput as error:
        raise ToolFailed(str(error)) from None


async def _find(turn: Turn, name: str, sources: list[ToolSource]) -> Tool:
    failures = 0
    with trio.move_on_after(RETURN_SECONDS):
        while sources:
            for source in sources:
                with suppress(ProcessFailed):
                    for tool in await source.tools(turn):
                        if tool.name == name:
                            return tool
                    sources = [other for other in sources if other is not source]
            failures += 1
            await trio.sleep(_RETRIES.delay(failures, 0.5) if sources else 0)
    raise ToolFailed(
        f"it did not run, because {'its server is down' if sources else 'there is no such tool'}"
    )
