"""What an agent sends during one prompt, as the turn's text, calls and confirmations."""

import uuid
from typing import Literal

import orjson
import trio
from attrs import Factory, define

from ...core.errors import CallerError
from ...core.values import NAME_BYTES, Json
from ...runtime.turns.calls import PROMPT_ARGUMENT_BYTES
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

    @property
    def over(self) -> bool:
        return self.reported in ("completed", "failed", "denied")

    @property
    def title(self) -> str:
        return str(self.fields.get("title") or self.name)

    @property
    def name(self) -> str:
        text = str(self.fields.get("name") or self.fields.get("title") or "")[:NAME_BYTES]
        printable = "".join(letter if letter.isprintable() else " " for letter in text)
        return printable.encode()[:NAME_BYTES].decode(errors="ignore").strip() or "tool"

    @property
    def result(self) -> Json:
        content = self.fields.get("content")
        if not content or not isinstance(content, list):
            return self.fields.get("rawOutput")
        texts = [part(item, "content").get("text") for item in content]
        if all(isinstance(text, str) for text in texts):
            return "\n".join(map(str, texts))
        return self.fields.get("rawOutput", content)


def text_of(block: Message) -> str:
    text = block.get("text") or part(block, "resource").get("text") or block.get("uri")
    return str(text or ("" if block.get("type") in ("text", None) else f"[{block['type']}]"))


class Updates:
    def __init__(self, turn: Turn, connection: Connection, nursery: trio.Nursery) -> None:
        self.began = False  # Whether the agent has shown that the prompt reached it.
        self._turn = turn
        self._connection = connection
        self._nursery = nursery
        self._calls: dict[str, Call] = {}
        self._asking: dict[str, trio.CancelScope] = {}

    async def take(self, message: Message) -> None:
        params = part(message, "params")
        update = part(params, "update")
        kind = update.get("sessionUpdate")
        if message["method"] == PERMISSION:
            call = self._merge(part(params, "toolCall"), begins=True)
            call_id = await self._report(call, "pending")
            scope = self._asking[repr(message["id"])] = trio.CancelScope()
            self._nursery.start_soon(self._ask, message["id"], scope, call, call_id, params.get("options"))
        elif message["method"] == "$/cancel_request":
            if withdrawn := self._asking.get(repr(params.get("requestId"))):
                withdrawn.cancel()
        elif kind == "agent_message_chunk":
            await self._turn.say(text_of(part(update, "content")))
        elif kind == "agent_thought_chunk":
            await self._turn.think(text_of(part(update, "content")))
        elif kind in ("tool_call", "tool_call_update"):
            status = STATUSES.get(str(update.get("status")), "pending")
            call = self._merge(update, begins=kind == "tool_call")
            # A call's arguments are recorded once, and some agents announce it while they are streaming in.
            streaming = status == "pending" and call.fields.get("rawInput") == {}
            if not call.over and not streaming and status != call.reported:
                await self._report(call, status)
        else:
            return
        self.began = True

    def _merge(self, update: Message, *, begins: bool) -> Call:
        id = str(update.get("toolCallId"))
        call = self._calls.get(id)
        if call is None or (begins and call.over):
            call = self._calls[id] = Call()
        call.fields |= {name: value for name, value in update.items() if value is not None}
        call.fields.pop("sessionUpdate", None)
        return call

    async def _report(self, call: Call, status: Status) -> str:
        if status != "pending" or call.reported is None:
            call.reported = status
        args = call.fields.get("rawInput", {})
        result = "nobody approved it" if status == "denied" else call.result if call.over else None
        if call.over:
            call.fields = {"name": call.name}
        try:
            return await self._turn.report_call(call.key, call.name, args, status=status, result=result)
        except CallerError as error:  # The agent runs it whether or not its arguments can be stored.
            args = {"omitted": str(error)}
            return await self._turn.report_call(call.key, call.name, args, status=status, result=result)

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
            await self._report(call, "running" if approved else "denied")
            choice = allow if approved else by_kind.get("reject_once", by_kind.get("reject_always"))
        self._asking.pop(repr(id), None)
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
