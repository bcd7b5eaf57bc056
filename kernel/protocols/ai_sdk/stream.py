"""A reply as the chunks of a UI message stream."""

from ...core.errors import KernelError, storable
from ...core.values import Json
from ...net.http.messages import sse
from ..chat.following import Chunks, Follower
from ..chat.reply import Action, Note, Words
from ..chat.writing import as_text, given
from . import messages

DONE = b"data: [DONE]\n\n"


class MessageStream(Follower):
    _in_step = False

    def begin(self) -> Chunks:
        yield {"type": "start", "messageId": self.turn_id, "messageMetadata": {"status": "running"}}

    def next_step(self) -> Chunks:
        if self._in_step:
            yield {"type": "finish-step"}
        self._in_step = True
        yield {"type": "start-step"}

    def words_start(self, words: Words) -> Chunks:
        yield {"type": f"{words.kind}-start", "id": words.id} | messages.label(words)

    def words(self, words: Words, text: str) -> Chunks:
        yield {"type": f"{words.kind}-delta", "id": words.id, "delta": text}

    def words_end(self, words: Words) -> Chunks:
        yield {"type": f"{words.kind}-end", "id": words.id}

    def note(self, note: Note) -> Chunks:
        yield messages.notice(note)

    def action(self, action: Action) -> Chunks:
        if action.step < self.step:
            self.stale = True  # The client would add a second part, and not change the first.
            return
        name, input = action.heading
        # A question is the one tool that the page runs: its output is the answer.
        ours = None if action.is_question else True
        told = given(type="tool-input-available", toolCallId=action.id, toolName=name, providerExecuted=ours)
        yield told | {"input": input}

    def ask(self, action: Action) -> Chunks:
        if action.asked is not None and not action.is_question:
            yield {
                "type": "tool-approval-request",
                "toolCallId": action.id,
                "approvalId": action.asked.ask.id,
                "approvalDescriptor": messages.descriptor(action),
            }

    def outcome(self, action: Action, status: str, result: Json) -> Chunks:
        told = {"toolCallId": action.id, "providerExecuted": True}
        if status == "completed":
            yield {"type": "tool-output-available", "output": result} | told
        elif action.asked is not None and messages.was_refused(action, status):
            if action.asked.ask.id not in self.shown.asks:
                yield from self.ask(action)  # A denied part always has its `approval`.
            yield {"type": "tool-output-denied", "toolCallId": action.id}
        else:
            yield {"type": "tool-output-error", "errorText": as_text(result)} | told

    def finish(self) -> Chunks:
        record = self.reply.record
        metadata = messages.metadata(self.reply) | given(stale=self.stale or None)
        if self._in_step:
            yield {"type": "finish-step"}
        if record.status in ("completed", "running"):
            reason = "stop" if record.status == "completed" else "tool-calls"
            yield {"type": "finish", "finishReason": reason, "messageMetadata": metadata}
        else:
            yield {"type": "message-metadata", "messageMetadata": metadata}
            error = {"type": "error", "errorText": record.error or f"the turn was {record.status}"}
            yield {"type": "abort"} if record.status == "cancelled" else error
        yield DONE

    def failure(self, error: KernelError) -> bytes:
        return sse({"type": "error", "errorText": storable(f"{error.code}: {error}")}) + DONE
