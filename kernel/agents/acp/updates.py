"""What an agent sends during one prompt, as the turn's text, calls and confirmations."""

import math
import uuid
from typing import Literal, NamedTuple

import orjson
import trio
from attrs import Factory, define

from ...core.errors import CallerError
from ...core.values import NAME_BYTES, Json
from ...runtime.turns.approvals import PROMPT_ARGUMENT_BYTES
from ...runtime.turns.turn import Turn
from .connection import PERMISSION, Connection, Message, part

Status = Literal["pending", "running", "completed", "failed", "denied"]
STATUSES: dict[str, Status] = {"in_progress": "running", "completed": "completed", "failed": "failed"}


@define
class Call:
    """An update carries only the fields that changed."""

    key: str = Factory(lambda: uuid.uuid4().hex)  # The agent's own ids are not unique within a turn.
    fields: Message = Factory(dict)
    reported: Status | None = None
    asking: trio.CancelScope | None = None
    approved: bool = False
    first_name: str | None = None  # Later titles tell of its progress.

    @property
    def held(self) -> bool:
        """Whether it waits for its first approval, and so has not started, whatever the agent says."""
        return self.asking is not None and not self.asking.cancel_called and not self.approved

    @property
    def over(self) -> bool:
        return self.reported in ("completed", "failed", "denied")

    @property
    def title(self) -> str:
        return str(self.fields.get("title") or self.name)

    @property
    def name(self) -> str:
        text = str(self.fields.get("name") or self.first_name or self.fields.get("title") or "")[:NAME_BYTES]
        printable = "".join(letter if letter.isprintable() else " " for letter in text)
        return printable.encode()[:NAME_BYTES].decode(errors="ignore").strip() or "tool"

    @property
    def args(self) -> Json:
        """Some agents never send the input, and say what a call does only in its title and places."""
        if (given := self.fields.get("rawInput")) is not None:
            return given
        title = {"title": self.title} if self.title != self.name and "name" not in self.fields else {}
        return title | ({"locations": places} if (places := self.fields.get("locations")) else {})

    @property
    def result(self) -> Json:
        content = self.fields.get("content")
        if not content or not isinstance(content, list):
            return self.fields.get("rawOutput")
        texts = [part(item, "content").get("text") for item in content]
        if all(isinstance(text, str) for text in texts):
            return "\n".join(map(str, texts))
        return self.fields.get("rawOutput", content)


class _Message(NamedTuple):
    id: Json
    calls_before: int
    ending: str


def text_of(block: Message) -> str:
    text = block.get("text") or part(block, "resource").get("text") or block.get("uri")
    return str(text or ("" if block.get("type") in ("text", None) else f"[{block['type']}]"))


class Updates:
    """`silence` is cancelled after `patience` seconds with no message, running call or open question."""

    def __init__(self, turn: Turn, connection: Connection, nursery: trio.Nursery, patience: float) -> None:
        self.began = False  # Whether the agent has shown that the prompt reached it.
        self.silence = trio.CancelScope(deadline=trio.current_time() + patience)
        self._patience = patience
        self._turn = turn
        self._connection = connection
        self._nursery = nursery
        self._calls: dict[str, Call] = {}
        self._running: set[str] = set()
        self._asking: dict[str, trio.CancelScope] = {}
        self._calls_begun = 0
        self._messages: dict[str, _Message] = {}  # The last of each kind.

    async def take(self, message: Message) -> None:
        self.silence.deadline = math.inf
        await self._take(message)
        self._start_waiting()

    def _start_waiting(self) -> None:
        busy = self._running or self._asking
        self.silence.deadline = math.inf if busy else trio.current_time() + self._patience

    async def _take(self, message: Message) -> None:
        params = part(message, "params")
        update = part(params, "update")
        kind = update.get("sessionUpdate")
        if message["method"] == PERMISSION:
            call = self._merge(part(params, "toolCall"), begins=True)
            scope = call.asking = self._asking[repr(message["id"])] = trio.CancelScope()
            call_id = await self._report(call, "pending" if call.held else "running")
            self._nursery.start_soon(self._ask, message["id"], scope, call, call_id, params.get("options"))
        elif message["method"] == "$/cancel_request":
            if withdrawn := self._asking.get(repr(params.get("requestId"))):
                withdrawn.cancel()
        elif kind == "agent_message_chunk":
            await self._turn.say(self._spaced(kind, update))
        elif kind == "agent_thought_chunk":
            await self._turn.think(self._spaced(kind, update))
        elif kind in ("tool_call", "tool_call_update"):
            call = self._merge(update, begins=kind == "tool_call")
            status = STATUSES.get(str(update.get("status")), call.reported or "pending")
            if not call.over:
                await self._report(call, "pending" if call.held and status == "running" else status)
        else:
            return
        self.began = True

    def _spaced(self, kind: str, update: Message) -> str:
        """A chunk's text, after a blank line if it begins a new message. Not every agent gives them ids."""
        if not (text := text_of(part(update, "content"))):
            return ""
        id, last = update.get("messageId"), self._messages.get(kind)
        if last and (last.calls_before != self._calls_begun or (id and last.id and id != last.id)):
            gap = last.ending[len(last.ending.rstrip("\n")) :] + text[: len(text) - len(text.lstrip("\n"))]
            text = "\n" * (2 - len(gap)) + text
        ending = ((last.ending if last else "") + text)[-2:]
        self._messages[kind] = _Message(id or (last and last.id), self._calls_begun, ending)
        return text

    def _merge(self, update: Message, *, begins: bool) -> Call:
        id = str(update.get("toolCallId"))
        call = self._calls.get(id)
        if call is None or (begins and call.over):
            call = self._calls[id] = Call()
            self._calls_begun += 1
        call.fields |= {name: value for name, value in update.items() if value is not None}
        call.fields.pop("sessionUpdate", None)
        return call

    async def _report(self, call: Call, status: Status) -> str:
        if not call.over:
            call.reported = status
        (self._running.add if call.reported == "running" else self._running.discard)(call.key)
        name, args = call.name, call.args
        call.first_name = call.first_name or (name if call.fields.get("title") else None)
        result = "nobody approved it" if status == "denied" else call.result if call.over else None
        if call.over:
            call.fields = {"name": name}
        try:
            return await self._turn.report_call(call.key, name, args, status=status, result=result)
        except CallerError as error:  # The agent runs it whether or not its arguments can be stored.
            args = {"omitted": str(error)}
            return await self._turn.report_call(call.key, name, args, status=status, result=result)

    async def _ask(
        self, id: str | int, scope: trio.CancelScope, call: Call, call_id: str, options: Json
    ) -> None:
        offered = options if isinstance(options, list) else []
        by_kind = {
            str(part(option).get("kind")): part(option).get("optionId") for option in reversed(offered)
        }
        allow = by_kind.get("allow_once", by_kind.get("allow_always"))
        choice = None
        with scope:
            approved = allow is not None and await self._confirm(call, call_id, "allow_once" in by_kind)
            call.approved |= approved
            await self._report(call, "running" if approved else "denied")
            choice = allow if approved else by_kind.get("reject_once", by_kind.get("reject_always"))
        call.asking = None
        self._asking.pop(repr(id), None)
        self._start_waiting()
        self._connection.permit(id, choice)

    async def _confirm(self, call: Call, call_id: str, once: bool) -> bool:
        prompt = f"Allow {call.title[:PROMPT_ARGUMENT_BYTES]}"
        if args := call.fields.get("rawInput"):
            data = orjson.dumps(args)
            fits = len(data) <= PROMPT_ARGUMENT_BYTES
            prompt += f" with {data.decode()}" if fits else f" with {len(data):,} bytes of arguments"
        prompt += "?" if once else ", now and from now on? The agent offers no way to allow it just once."
        try:
            return await self._turn.confirm(prompt, call_id=call_id, details=call.fields)
        except CallerError:
            return await self._turn.confirm(prompt, call_id=call_id)
