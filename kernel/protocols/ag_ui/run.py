"""A reply as the events of an AG-UI run."""

import attrs
import orjson

from ...core.errors import KernelError, storable
from ...core.values import Json
from ...net.http.messages import sse
from ...net.server.routing import Incoming
from ...runtime.local_session import LocalSession
from ..chat.following import Chunks, Follower, Shown
from ..chat.reply import Action, Note, Words
from ..chat.stored import read_page
from ..chat.writing import Fields, given, tokens
from . import messages
from .requests import RunInput

_EVENTS = {"text": "TEXT_MESSAGE", "reasoning": "REASONING_MESSAGE"}


class Run(Follower):
    def __init__(
        self, incoming: Incoming, session: LocalSession, turn_id: str, shown: Shown, request: RunInput
    ) -> None:
        super().__init__(incoming.access, session, turn_id, shown)
        self._reads = incoming.allowance.reads
        self._ids, self._user_messages = request.ids, request.user_messages

    def begin(self) -> Chunks:
        yield {"type": "RUN_STARTED"} | self._ids

    def words_start(self, words: Words) -> Chunks:
        if reasoning := words.kind == "reasoning":
            yield {"type": "REASONING_START", "messageId": words.id}
        role = "reasoning" if reasoning else "assistant"
        yield {"type": f"{_EVENTS[words.kind]}_START", "messageId": words.id, "role": role}

    def words(self, words: Words, text: str) -> Chunks:
        yield {"type": f"{_EVENTS[words.kind]}_CONTENT", "messageId": words.id, "delta": text}

    def words_end(self, words: Words) -> Chunks:
        yield {"type": f"{_EVENTS[words.kind]}_END", "messageId": words.id}
        if words.kind == "reasoning":
            yield {"type": "REASONING_END", "messageId": words.id}

    def note(self, note: Note) -> Chunks:
        yield {"type": "CUSTOM", "name": "notice", "value": attrs.asdict(note.notice)}

    def action(self, action: Action) -> Chunks:
        if (call := action.call) is not None:
            id, parent = {"toolCallId": call.id}, call.id + messages.CALL
            yield {"type": "TOOL_CALL_START", "toolCallName": call.name, "parentMessageId": parent} | id
            yield {"type": "TOOL_CALL_ARGS", "delta": orjson.dumps(call.args).decode()} | id
            yield {"type": "TOOL_CALL_END"} | id

    def outcome(self, action: Action, status: str, result: Json) -> Chunks:
        if action.call is not None:
            event = {"type": "TOOL_CALL_RESULT", "messageId": action.id + messages.RESULT}
            yield event | messages.result(action, status, result)

    async def correct(self) -> None:
        """A snapshot is the protocol's one way to change a message, and it replaces them all."""
        limits = self.access.limits
        async with self._reads:
            page = await read_page(self.session, limits, None, limits.page_items, self.reply)
        stored = {exchange.message_id: None for exchange in page.exchanges}
        kept = [id for id in self._user_messages if id in stored]
        whole = messages.messages(page)
        self.close_words()
        if kept != list(stored)[: len(kept)]:
            # The client keeps the messages that it has in their places, and adds the others after them.
            # It drops its reasoning only for a snapshot that has some.
            blank = [each | {"id": "", "content": ""} for each in whole if each["role"] == "reasoning"][:1]
            self.send([{"type": "MESSAGES_SNAPSHOT", "messages": blank}])
        self.send([{"type": "MESSAGES_SNAPSHOT", "messages": whole}])
        self._user_messages, self.shown, self.stale = list(stored), Shown(), False
        self.shown.assume(self.reply)

    def finish(self) -> Chunks:
        record, asks = self.reply.record, self.reply.turn.open_asks.values()
        if record.status in ("failed", "interrupted"):
            yield _error(record.error or f"the turn was {record.status}", record.status)
            return
        outcome: Fields = {"type": "success" if record.status == "completed" else "cancelled"}
        if asks:
            outcome = {"type": "interrupt", "interrupts": [*map(messages.interrupt, asks)]}
        usage = record.usage and [tokens(record.usage)]
        yield given(type="RUN_FINISHED", outcome=outcome, result=record.output, usage=usage) | self._ids

    def failure(self, error: KernelError) -> bytes:
        return sse(_error(storable(str(error)), error.code))


def _error(message: str, code: str) -> Fields:
    return {"type": "RUN_ERROR", "message": message, "code": code}
