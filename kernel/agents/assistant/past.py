"""An ended turn as a model sees it, whichever agent ran it and wherever it was cut off."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import orjson

from ...core.records import CallRecord, TurnRecord
from ...core.values import Json
from ...models.base import BRIDGE, AssistantMessage, Message, ToolResult, UserMessage
from .messages import attachments, clip, user_message, weigh, without_attachments
from .transcript import GAP, REPLY_KEY, Transcript, call_key, partial_text

TALLY_CHARACTERS = 2000
_ENDINGS = {"cancelled": "the user stopped it", "failed": "an error ended it", "interrupted": "a crash"}


class Past(NamedTuple):
    id: str
    messages: Sequence[Message]  # They end with the assistant's.
    size: int
    calls: Sequence[tuple[str, str]]  # Each one's name and status, which outlast everything else.
    unanswered: bool  # Whether it failed with no sign that a model accepted it.
    omitted: Sequence[Json]

    @property
    def attached_bytes(self) -> int:
        return sum(len(each.data) for message in self.messages for each in attachments(message))

    def stub(self) -> list[Message]:
        return [
            UserMessage("[This message is left out.]"),
            AssistantMessage(f"[This reply is left out.{tally(self.calls)}]"),
        ]

    def cut_down(self, budget: int) -> "Past":
        """Within three quarters of `budget`, so that it does not push out all that came before it."""
        if self.size <= (most := budget * 3 // 4):
            return self
        transcript = Transcript(self.id, budget, self.messages)
        transcript.clip_results(enumerate(self.messages), budget // 4)
        transcript.leave_out(most)
        messages = transcript.messages if transcript.size <= most else self._outline(budget)
        return self._replace(messages=messages, size=sum(map(weigh, messages)))

    def _outline(self, budget: int) -> list[Message]:
        asked = [without_attachments(m).text for m in self.messages if isinstance(m, UserMessage)]
        said = [
            m.text for m in self.messages if isinstance(m, AssistantMessage) and m.text not in ("", BRIDGE)
        ]
        calls = f"[The details of the calls are left out.{tally(self.calls)}]\n\n" if self.calls else ""
        return [
            UserMessage(clip(GAP.join(asked), budget // 4)),
            AssistantMessage(calls + clip(GAP.join(said), budget // 4)),
        ]


def tally(calls: Iterable[tuple[str, str]]) -> str:
    counts = sorted(Counter(calls).items(), key=lambda item: item[0][1] != "interrupted")
    words = {"interrupted": "cut off, so the outcome is unknown"}
    listed = "; ".join(
        f"{name}: {words.get(status, status)}" + f" ({count} times)" * (count > 1)
        for (name, status), count in counts
    )
    return f" These calls were made. {clip(listed, TALLY_CHARACTERS)}." if listed else ""


def past_of(record: TurnRecord, budget: int, pdf: bool) -> Past:
    transcript, replies = Transcript(record.id, budget), list(_replies(record))
    begun = record.text or record.reasoning or record.status == "completed"
    accepted = any("cut_off" not in reply for reply, _ in replies)
    opening = user_message(record.input, record.images, record.files, pdf=pdf)
    # Attachments that no model has taken may be what it refused.
    transcript.user(opening if accepted or begun else UserMessage(without_attachments(opening).text))
    keyed = {call.key: call for call in record.calls if call.key}
    shown: set[str] = set()
    read = said = 0
    for reply, text in replies:
        for steered in record.steering[read : (read := read + reply.get("steering", 0))]:
            transcript.user(user_message(steered))
        made = [keyed.get(call_key(reply, index)) for index in range(len(reply.get("calls", ())))]
        shown.update(call.id for call in made if call)
        transcript.reply(reply, text, made)
        # A turn that ended while it was replaying has not said all of its replies again.
        found = record.text.find(text, said)
        said = found + len(text) if found >= 0 else len(record.text)
    for steered in record.steering[read:]:
        transcript.user(user_message(steered))
    for call in record.calls:
        # The model did not make this call. It must still learn of every unknown outcome, at any depth.
        if call.id not in shown and (call.status == "interrupted" or not (replies or call.slice)):
            transcript.reply(_as_reply(call), "", [call])
    rest = record.text[said:].strip()
    if rest or type(transcript.messages[-1]) is not AssistantMessage:
        transcript.assistant(
            rest if record.status == "completed" else partial_text(rest, _ENDINGS[record.status])
        )
    messages, unanswered = transcript.messages, record.status == "failed" and not accepted
    return Past(
        record.id, messages, transcript.size, _outcomes(messages), unanswered, omitted_in(record)
    ).cut_down(budget)


def omitted_in(record: TurnRecord) -> list[Json]:
    return [reply["omitted"] for reply, _ in _replies(record) if "omitted" in reply]


def _replies(record: TurnRecord) -> Iterator[tuple[Json, str]]:
    for key, value in record.steps.items():
        if key.partition("\t")[0] == REPLY_KEY and "\n" not in key and isinstance(value, dict):
            yield value, value.get("text") or record.step_texts.get(key, ("", ""))[0].removeprefix(GAP)


def _outcomes(messages: Sequence[Message]) -> list[tuple[str, str]]:
    names = {call.id: call.name for m in messages if isinstance(m, AssistantMessage) for call in m.calls}
    return [(names[m.call_id], m.status) for m in messages if isinstance(m, ToolResult)]


def _as_reply(call: CallRecord) -> Json:
    args = call.args if call.proposed_args is None else call.proposed_args
    args = args if isinstance(args, dict) else {"input": args}
    return {"request": call.id, "calls": [[call.name, orjson.dumps(args).decode()]]}
