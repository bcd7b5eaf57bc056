"""The tools that an Assistant offers its model, and running the calls that the model makes."""

from collections.abc import Iterable, Sequence
from copy import copy
from typing import Annotated, Protocol

import orjson
import trio

from ..core import values
from ..core.errors import (
    AskDeclined,
    AskExpired,
    CallerError,
    InvalidInput,
    LimitExceeded,
    OutcomeUnknown,
    ToolDenied,
    ToolFailed,
)
from ..core.values import Json
from ..exception_groups import plain_errors
from ..models.base import ToolCall, ToolSpec
from ..runtime.turns.tools import Tool, tool
from ..runtime.turns.turn import Turn, current_call
from .transcript import Outcome, call_key, clip, legal_name

SHOWN_CHARACTERS = 500
ARGUMENT_BYTES = 2**20
_STATUSES: dict[type[Exception], str] = {ToolDenied: "denied", OutcomeUnknown: "interrupted"}
_ANSWER = {
    "type": "object",
    "properties": {"answer": {"type": "string"}},
    "required": ["answer"],
    "additionalProperties": False,
}


class ToolSource(Protocol):
    async def tools(self, turn: Turn) -> Sequence[Tool]: ...


@tool(idempotent=True)
async def ask_user(question: Annotated[str, "One short question."]) -> str:
    """Ask the user a question and wait for the answer. Use it only when you cannot go on without one."""
    try:
        return f"The user answered: {(await current_call().turn.ask(question, _ANSWER))['answer']}"
    except AskDeclined:
        return "The user declined to answer."
    except AskExpired:
        return "The user did not answer in time."


class Toolbox:
    def __init__(self, tools: Iterable[Tool]) -> None:
        self._tools: dict[str, Tool] = {}
        for each in tools:
            if self._tools.setdefault(name := legal_name(each.name), each) is not each:
                raise InvalidInput(f"two tools have the name {name!r}")
        self.specs = [ToolSpec(name, each.description, each.schema) for name, each in self._tools.items()]

    def checked(self, call: ToolCall, cut_off: str | None) -> list[str]:
        """A call as its reply's step keeps it: fit to send to any provider, whatever the model wrote."""
        known = self._tools.get(name := legal_name(call.name or "unnamed"))
        name, arguments = known.name if known else name, call.arguments.strip() or "{}"
        if cut_off:
            return [name, "{}", f"it did not run, because your reply was cut off: {cut_off}"]
        try:
            if isinstance(args := orjson.loads(arguments), dict):
                values.encode(args, "the arguments", ARGUMENT_BYTES)
                return [name, arguments]
            problem = "are not a JSON object"
        except orjson.JSONDecodeError as error:
            problem = f"are not valid JSON ({error})"
        except CallerError as error:
            return [name, "{}", str(error)]
        return [name, "{}", f"the arguments {problem}: {clip(arguments, SHOWN_CHARACTERS)!r}"]

    def is_idempotent(self, name: str) -> bool:
        known = self._tools.get(legal_name(name))
        return known is not None and known.idempotent

    async def run(self, turn: Turn, reply: Json, *, answered: bool) -> list[Outcome]:
        """Run a reply's calls, all at once. If the model has `answered` their results, those stand."""
        count = len(reply.get("calls", ()))
        if count < 2:
            return [await self._run(turn, reply, 0, answered)] if count else []
        outcomes: dict[int, Outcome] = {}
        # Tasks start in any order, and calls should open in the model's.
        indexes = iter(range(count))

        async def run_next() -> None:
            index = next(indexes)
            outcomes[index] = await self._run(turn, reply, index, answered)

        with plain_errors():
            async with trio.open_nursery() as nursery:
                for _ in range(count):
                    nursery.start_soon(run_next)
        return [outcomes[index] for index in range(count)]

    async def _run(self, turn: Turn, reply: Json, index: int, answered: bool) -> Outcome:
        name, arguments, *problem = reply["calls"][index]
        chosen = self._tools.get(legal_name(name))
        if chosen is None:
            chosen = _refusal(
                name, f"there is no such tool; the tools are: {', '.join(self._tools) or 'none'}"
            )
        elif problem:
            chosen = _refusal(name, problem[0])
        elif answered and chosen.idempotent:
            # Running it again now could undo what the model did next.
            chosen = copy(chosen)
            chosen.idempotent = False
        try:
            return "completed", await turn.call(chosen, orjson.loads(arguments), key=call_key(reply, index))
        except (ToolFailed, ToolDenied, OutcomeUnknown, InvalidInput, LimitExceeded) as error:
            return _STATUSES.get(type(error), "failed"), str(error).removeprefix(f"{name}: ")


class Repeats:
    """A model that repeats a cut-off idempotent call must reach the same call: its id makes that safe."""

    __slots__ = ("_cut_off", "_tools")

    def __init__(self, tools: Toolbox) -> None:
        self._tools = tools
        self._cut_off: dict[str, list[str]] = {}  # Keys, by name and arguments.

    def note(self, reply: Json, outcomes: Sequence[Outcome]) -> None:
        for index, (status, _) in enumerate(outcomes):
            call, key = reply["calls"][index], call_key(reply, index)
            if self._cut_off and key in (keys := self._cut_off.get(_signature(call), [])):
                keys.remove(key)
            if status == "interrupted" and self._tools.is_idempotent(call[0]):
                self._cut_off.setdefault(_signature(call), []).append(key)

    def among(self, calls: Sequence[list[str]]) -> dict[str, str]:
        """The earlier key for each call that is a repeat, by its position."""
        found = {}
        for index, call in enumerate(calls if self._cut_off else ()):
            if keys := self._cut_off.get(_signature(call)):
                found[str(index)] = keys.pop(0)
        return found


def _signature(call: list[str]) -> str:
    name, arguments, *problem = call
    return values.digest(name, orjson.loads(arguments), problem)


def _refusal(name: str, reason: str) -> Tool:
    """Puts the failure on record. If a deploy has removed the tool, its earlier outcome still stands."""

    async def refuse(**_: Json) -> None:
        raise ToolFailed(reason)

    return Tool(refuse, name=name, description="", schema={"type": "object"})
