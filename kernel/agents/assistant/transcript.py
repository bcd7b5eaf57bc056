"""A turn as a model sees it. The running turn and earlier ones go through the same builder.

Each reply is a step. The kernel keeps what was said in it, and its value holds only the fields that it needs:

    request, calls     [name, arguments] or [name, "{}", why it cannot run]; call n's key is "request.n"
    steering           how many steering messages were read just before it
    cut_off, native    as in `Reply`
    omitted            what this model is not shown (`Omissions`), in a turn's first reply and on a change

A reply stored in format 1 also has these:

    text, reasoning    what was streamed
    repeats            by n, the key that call n took over from an idempotent call that was cut off
"""

import base64
import hashlib
from collections.abc import Iterable, Sequence

from attrs import evolve

from ...core.records import CallRecord
from ...core.values import Json
from ...models.base import BRIDGE, AssistantMessage, Message, ToolCall, ToolResult, UserMessage
from ..portable import legal_name
from .messages import UNKNOWN, clip, result_message, shortened, status_only, weigh

REPLY_KEY = "assistant"
GAP = "\n\n"  # Between the texts of two replies.
LEAST_BUDGET = 1000


def _own_key(reply: Json, index: int) -> str:
    return f"{reply['request']}.{index}"


def call_key(reply: Json, index: int) -> str:
    return reply.get("repeats", {}).get(str(index)) or _own_key(reply, index)


def partial_text(text: str, reason: str) -> str:
    return f"{text}\n\n[This reply was cut off before it was finished: {reason}.]".lstrip()


class Transcript:
    """One turn's messages. Calls go in only together with their results, so it is legal at all times."""

    __slots__ = (
        "_arguments_left_out",
        "_result_at",
        "_results",
        "_results_left_out",
        "_turn_id",
        "budget",
        "messages",
        "newest",
        "size",
    )

    def __init__(self, turn_id: str, budget: int, ended: Sequence[Message] = ()) -> None:
        self.messages = list(ended)
        self.size = sum(map(weigh, ended))
        self.budget = budget
        self._turn_id = turn_id
        # Where the newest reply is, and its results before they were clipped.
        self.newest = len(ended)
        self._results: list[ToolResult] = []
        self._result_at: dict[str, int] = {}  # By the call's id.
        # How many messages each kind of leaving out has been through.
        self._results_left_out = self._arguments_left_out = 0

    def user(self, message: UserMessage) -> None:
        if self.messages and type(last := self.messages[-1]) is UserMessage:
            self._pop()
            message = evolve(last, text=f"{last.text}\n\n{message.text}")
        elif self.messages and type(self.messages[-1]) is ToolResult:
            self._add(AssistantMessage(BRIDGE))
        self._add(message)

    def assistant(self, text: str, calls: Sequence[ToolCall] = (), native: Json = None) -> None:
        if not text.strip():
            text = "" if calls else "[No reply.]"
        if type(last := self.messages[-1]) is AssistantMessage:
            self._pop()
            text = f"{last.text}\n\n{text}"
        self._add(AssistantMessage(text, tuple(calls), native))

    def reply(self, reply: Json, text: str, made: Iterable[CallRecord | None], native: Json = None) -> None:
        """`made` has the record of each of its calls, or None for one that was never opened."""
        asked, made = reply.get("calls", ()), list(made)
        if "cut_off" in reply:
            text = partial_text(text, reply["cut_off"])
        ids = [_short_id(self._turn_id, _own_key(reply, index)) for index in range(len(asked))]
        calls = [ToolCall(legal_name(call[0]), call[1], id) for call, id in zip(asked, ids, strict=True)]
        self.assistant(text, calls, native)
        self.newest = len(self.messages) - 1
        self._results = [result_message(id, call) for id, call in zip(ids, made, strict=True)]
        for call, result in zip(made, self._results, strict=True):
            if call is not None:
                if (at := self._result_at.get(call.id)) and type(old := self.messages[at]) is ToolResult:
                    # It shares its record with the call that it repeats, which was cut off.
                    self._replace(at, ToolResult(old.call_id, UNKNOWN, True, status="interrupted"))
                self._result_at[call.id] = len(self.messages)
            self._add(result)
        self.shrink(self.budget)

    def shrink(self, budget: int) -> None:
        """Clip the newest results to `budget`, and leave out older ones if the turn nears it."""
        self.budget = budget
        self.clip_results(enumerate(self._results, self.newest + 1), budget // max(4, 2 * len(self._results)))
        # The user's message cannot give way, and a model that saw only its last result would go in circles.
        fixed = weigh(self.messages[0])
        room = max(budget - fixed, budget // 4)
        if self.size - fixed > room * 3 // 4:
            # More than it must, so that the next few requests keep one prefix.
            self.leave_out(fixed + room // 2)

    def clip_results(self, messages: Iterable[tuple[int, Message]], most: int) -> None:
        for index, result in messages:
            if type(result) is ToolResult and len(result.text) > max(most, len(UNKNOWN)):
                self._replace(index, evolve(result, text=clip(result.text, max(most, len(UNKNOWN)))))

    def leave_out(self, size: int) -> None:
        """Get down to `size` if the older steps allow: by their results, and then their long arguments."""
        while self.size > size and self._results_left_out < self.newest:
            old = self.messages[self._results_left_out]
            if type(old) is ToolResult and (len(old.text) > len(UNKNOWN) or old.images):
                self._replace(self._results_left_out, status_only(old))
            self._results_left_out += 1
        while self.size > size and self._arguments_left_out < self.newest:
            old = self.messages[self._arguments_left_out]
            if type(old) is AssistantMessage:
                self._replace(self._arguments_left_out, evolve(old, calls=tuple(map(shortened, old.calls))))
            self._arguments_left_out += 1

    def _replace(self, index: int, message: Message) -> None:
        self.size += weigh(message) - weigh(self.messages[index])
        self.messages[index] = message

    def _add(self, message: Message) -> None:
        self.messages.append(message)
        self.size += weigh(message)

    def _pop(self) -> None:
        self.size -= weigh(self.messages.pop())


def _short_id(turn_id: str, key: str) -> str:
    """Nine letters and digits, which is all that the strictest servers accept."""
    digest = hashlib.blake2b(f"{turn_id} {key}".encode(), digest_size=9).digest()
    return base64.b64encode(digest, b"Zz")[:9].decode()
