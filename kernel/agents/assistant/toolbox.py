"""The tools that an Assistant offers its model, and running the calls that the model makes."""

from collections.abc import Iterable, Sequence
from copy import copy
from typing import Annotated

import orjson

from ... import aio
from ...core.errors import AskDeclined, AskExpired, CallerError, InvalidInput, ToolFailed
from ...core.records import CallRecord
from ...core.values import Json
from ...models.base import ToolCall, ToolSpec
from ...runtime.turns.calls import Call
from ...runtime.turns.tools import Tool, tool
from ...runtime.turns.turn import Turn, current_call
from ..portable import legal_name, portable_schema
from ..sources import Offer, ToolSource, gather, leave_out
from .arguments import read_arguments
from .messages import clip
from .transcript import call_key

NOTICE_CHARACTERS = 1000
_ANSWER = {
    "type": "object",
    "properties": {"answer": {"type": "string"}},
    "required": ["answer"],
    "additionalProperties": False,
}


@tool(idempotent=True)
@aio.on_trio
async def ask_user(question: Annotated[str, "One short question."]) -> str:
    """Ask the user a question and wait for the answer. Use it only when you cannot go on without one."""
    try:
        return f"The user answered: {(await current_call().turn.ask(question, _ANSWER))['answer']}"
    except AskDeclined:
        return "The user declined to answer."
    except AskExpired:
        return "The user did not answer in time."


class Toolbox:
    """`most` is how many tools the model takes. `offered` names those that came from sources."""

    def __init__(self, tools: Iterable[Tool], most: int | None) -> None:
        self.specs: list[ToolSpec] = []
        self.offered: set[str] = set()
        self._most = most
        self._offer = Offer(())
        self._tools: dict[str, Tool] = {}
        for each in tools:
            self._add(each)

    def _add(self, new: Tool) -> None:
        if (known := self._tools.get(name := legal_name(new.name))) is new:
            return
        if known is not None:
            raise InvalidInput(f"two tools have the name {name!r}")
        if len(self.specs) == self._most:
            raise InvalidInput(f"the model takes at most {self._most} tools")
        try:
            self.specs.append(ToolSpec(name, new.description, portable_schema(new.schema)))
        except (AttributeError, TypeError, RecursionError):
            raise InvalidInput(f"the schema of {name!r} is not a JSON Schema") from None
        self._tools[name] = new

    async def joined(self, turn: Turn, sources: Sequence[ToolSource]) -> "Toolbox":
        """With the sources' tools too. One that does not fit costs only itself."""
        joined, offer = copy(self), await gather(turn, list(self._tools.values()), sources)
        joined.specs, joined._tools, joined._offer = list(self.specs), dict(self._tools), offer
        refused: dict[str, list[str]] = {}
        for each in offer.tools:
            try:
                joined._add(each)
            except InvalidInput as error:
                refused.setdefault(str(error), []).append(each.name)
        for reason, names in refused.items():
            await leave_out(turn, clip(", ".join(names), NOTICE_CHARACTERS), reason)
        joined.offered = joined._tools.keys() - self._tools.keys()
        return joined

    def _find(self, name: str) -> Tool | None:
        name = legal_name(name)
        former = (each for each in self._tools.values() if name in map(legal_name, each.aliases))
        return self._tools.get(name) or next(former, None)

    def checked(self, call: ToolCall, cut_off: str | None) -> list[str]:
        """A call as its reply's step keeps it: fit to send to any provider, whatever the model wrote."""
        known = self._find(name := legal_name(call.name or "unnamed"))
        name = known.name if known else name
        if cut_off:
            return [name, "{}", f"it did not run, because your reply was cut off: {cut_off}"]
        try:
            return [name, read_arguments(call.arguments, known.schema if known else {})]
        except CallerError as error:
            return [name, "{}", str(error)]

    async def run(self, turn: Turn, reply: Json) -> list[CallRecord]:
        calls = []
        for index, (name, arguments, *problem) in enumerate(reply.get("calls", ())):
            if (chosen := self._find(name) or self._offer.stand_in(name)) is None:
                problem = [f"there is no such tool; the tools are: {', '.join(self._tools) or 'none'}"]
            if chosen is None or problem:
                chosen = _refusal(name, problem[0])
            calls.append(Call(chosen, orjson.loads(arguments), call_key(reply, index)))
        return await turn.call_all(calls) if calls else []


def _refusal(name: str, reason: str) -> Tool:
    """Puts the failure on record. If a deploy has removed the tool, its earlier outcome still stands."""

    @aio.on_trio
    async def refuse(**_: Json) -> None:
        raise ToolFailed(reason)

    return Tool(refuse, name=name, description="", schema={"type": "object"})
