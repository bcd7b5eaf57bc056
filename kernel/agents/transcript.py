"""A turn as a model sees it. The running turn and earlier ones go through the same builder.

Each reply is a step, whose value holds only the fields that it needs:

    text, reasoning    what was streamed
    request, calls     [name, arguments] or [name, "{}", why it cannot run]; call n's key is "request.n"
    repeats            by n, the key that call n takes over from an idempotent call that was cut off
    steering           how many steering messages were read just before it
    cut_off, native    as in `Reply`
"""

import base64
import hashlib
import re
import sys
from collections.abc import Iterable, Sequence
from functools import lru_cache

import orjson
from attrs import evolve

from ..core import values
from ..core.records import CallRecord, Image, TurnRecord
from ..core.values import Json
from ..models.base import AssistantMessage, Message, ToolCall, ToolResult, UserMessage

REPLY_KEY = "assistant"
# A call's status, and its result or the reason that it has none.
Outcome = tuple[str, Json]

LEAST_BUDGET = 1000
MESSAGE_CHARACTERS = 32
LONG_ARGUMENT_BYTES = 200
IMAGE_CHARACTERS = 6000
# Makes large images weigh more, which keeps a request under the providers' limits in bytes.
IMAGE_BYTES_PER_CHARACTER = 100

LEFT_OUT = "[This result is left out to save space.]"
ARGUMENT_LEFT_OUT = "[The call was given this value in full. It is left out here to save space.]"
IMAGES_LEFT_OUT = "[The images that came with this message are left out.]"
UNKNOWN = (
    "This call was cut off while it ran, so its outcome is unknown: it may or may not have taken effect. "
    "Check before you repeat it."
)
_ENDINGS = {"cancelled": "the user stopped it", "failed": "an error ended it", "interrupted": "a crash"}


@lru_cache(maxsize=1024)
def legal_name(name: str) -> str:
    """A tool's name in the letters that every provider accepts."""
    legal = re.sub(r"[^a-zA-Z0-9_-]", "_", name)
    return legal if len(legal) <= 64 else f"{legal[:55]}_{values.digest(name)[:8]}"


def _own_key(reply: Json, index: int) -> str:
    return f"{reply['request']}.{index}"


def call_key(reply: Json, index: int) -> str:
    return reply.get("repeats", {}).get(str(index)) or _own_key(reply, index)


def clip(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    kept = max(0, most - 48) // 2
    return f"{text[:kept]}\n[{len(text) - 2 * kept:,} characters left out]\n{text[len(text) - kept :]}"


def weigh(message: Message) -> int:
    """Roughly how many characters of a model's context it takes."""
    size = MESSAGE_CHARACTERS + len(message.text)
    if type(message) is AssistantMessage:
        for call in message.calls:
            size += MESSAGE_CHARACTERS + len(call.name) + len(call.arguments)
    elif type(message) is UserMessage:
        for image in message.images:
            size += max(IMAGE_CHARACTERS, len(image.data) // IMAGE_BYTES_PER_CHARACTER)
    return size


class Transcript:
    """One turn's messages. Calls go in only together with their results, so it is legal at all times."""

    __slots__ = (
        "_arguments_left_out",
        "_budget",
        "_newest",
        "_result_at",
        "_results",
        "_results_left_out",
        "_turn_id",
        "image_bytes",
        "messages",
        "size",
    )

    def __init__(self, turn_id: str, budget: int) -> None:
        self.messages: list[Message] = []
        self.size = self.image_bytes = 0
        self._turn_id = turn_id
        self._budget = budget
        # Where the newest reply is, and its results before they were clipped.
        self._newest = 0
        self._results: list[ToolResult] = []
        self._result_at: dict[str, int] = {}  # By the call's key.
        # How many messages each kind of leaving out has been through.
        self._results_left_out = self._arguments_left_out = 0

    def user(self, text: str, images: Sequence[Image] = ()) -> None:
        self.image_bytes += sum(len(image.data) for image in images)
        if not text.strip():
            text = "" if images else "[The message is empty.]"
        if self.messages and type(last := self.messages[-1]) is UserMessage:
            self._pop()
            text, images = f"{last.text}\n\n{text}", [*last.images, *images]
        self._add(UserMessage(text, tuple(images)))

    def assistant(self, text: str, calls: Sequence[ToolCall] = (), native: Json = None) -> None:
        if not text.strip():
            text = "" if calls else "[No reply.]"
        if type(last := self.messages[-1]) is AssistantMessage:
            self._pop()
            text = f"{last.text}\n\n{text}"
        self._add(AssistantMessage(text, tuple(calls), native))

    def reply(self, reply: Json, outcomes: Iterable[Outcome], native: Json = None) -> None:
        text, asked = reply.get("text", ""), reply.get("calls", ())
        if "cut_off" in reply:
            text = _partial(text, reply["cut_off"])
        ids = [_short_id(self._turn_id, _own_key(reply, index)) for index in range(len(asked))]
        calls = [ToolCall(legal_name(call[0]), call[1], id) for call, id in zip(asked, ids, strict=True)]
        self.assistant(text, calls, native)
        self._newest = len(self.messages) - 1
        self._results = [
            ToolResult(id, _result_text(status, result), status != "completed")
            for id, (status, result) in zip(ids, outcomes, strict=True)
        ]
        for index, result in enumerate(self._results):
            key = call_key(reply, index)
            if (at := self._result_at.get(key)) is not None and type(old := self.messages[at]) is ToolResult:
                # The two share one record, and its outcome is the repeat's.
                self._replace(at, ToolResult(old.call_id, UNKNOWN, True))
            self._result_at[key] = len(self.messages)
            self._add(result)
        self.shrink(self._budget)

    def shrink(self, budget: int) -> None:
        """Clip the newest results to `budget`, and leave out older ones if the turn nears it."""
        self._budget = budget
        most = budget // max(4, 2 * len(self._results))
        for index, result in enumerate(self._results, self._newest + 1):
            if len(result.text) > most and result.text != UNKNOWN:
                self._replace(index, evolve(result, text=clip(result.text, most)))
        # The user's message cannot give way, and a model that saw only its last result would go in circles.
        fixed = weigh(self.messages[0])
        room = max(budget - fixed, budget // 4)
        if self.size - fixed > room * 3 // 4:
            # More than it must, so that the next few requests keep one prefix.
            self.leave_out(fixed + room // 2)

    def leave_out(self, size: int) -> None:
        """Get down to `size` if the older steps allow: by their results, and then their long arguments."""
        while self.size > size and self._results_left_out < self._newest:
            old = self.messages[self._results_left_out]
            if type(old) is ToolResult and len(old.text) > len(UNKNOWN):
                self._replace(self._results_left_out, evolve(old, text=LEFT_OUT))
            self._results_left_out += 1
        while self.size > size and self._arguments_left_out < self._newest:
            old = self.messages[self._arguments_left_out]
            if type(old) is AssistantMessage:
                self._replace(self._arguments_left_out, evolve(old, calls=tuple(map(_shortened, old.calls))))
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


def _shortened(call: ToolCall) -> ToolCall:
    if len(call.arguments) <= LONG_ARGUMENT_BYTES:
        return call
    args = {
        name: ARGUMENT_LEFT_OUT if len(orjson.dumps(value)) > LONG_ARGUMENT_BYTES else value
        for name, value in orjson.loads(call.arguments).items()
    }
    return evolve(call, arguments=orjson.dumps(args).decode())


def _partial(text: str, reason: str) -> str:
    return f"{text}\n\n[This reply was cut off before it was finished: {reason}.]".lstrip()


def _result_text(status: str, result: Json) -> str:
    if status == "interrupted":
        return UNKNOWN
    if status == "skipped":
        return "This call never ran."
    text = result if isinstance(result, str) else values.encode(result, "the result", sys.maxsize).decode()
    if status == "completed":
        return text if result is not None and text.strip() else "[The call succeeded, with no output.]"
    return f"This call did not run: {text}." if status == "denied" else f"Error: {text}"


def transcript_of(record: TurnRecord, budget: int) -> Transcript:
    """An ended turn, whichever agent ran it and wherever it was cut off. It ends with the assistant."""
    transcript = Transcript(record.id, budget)
    replies = [value for key, value in record.steps.items() if _is_reply(key, value)]
    if record.images and not (replies or record.text or record.reasoning or record.status == "completed"):
        # No model has accepted these images, and one that it refuses would fail every later turn.
        transcript.user("\n\n".join([record.input, IMAGES_LEFT_OUT]).lstrip())
    else:
        transcript.user(record.input, record.images)
    keyed = {call.key: call for call in record.calls if call.key}
    shown: set[str] = set()
    read = said = 0
    for reply in replies:
        for text in record.steering[read : (read := read + reply.get("steering", 0))]:
            transcript.user(text)
        made = [keyed.get(call_key(reply, index)) for index in range(len(reply.get("calls", ())))]
        shown.update(call.id for call in made if call)
        transcript.reply(reply, [(call.status, call.result) if call else ("skipped", None) for call in made])
        # A turn that ended while it was replaying has not said all of its replies again.
        found = record.text.find(text := reply.get("text", ""), said)
        said = found + len(text) if found >= 0 else len(record.text)
    for text in record.steering[read:]:
        transcript.user(text)
    for call in record.calls:
        if call.id in shown:
            continue
        # The model did not make this call. It must still learn of every unknown outcome, at any depth.
        if call.status == "interrupted" or not (replies or call.slice):
            transcript.reply(_as_reply(call), [(call.status, call.result)])
    rest = record.text[said:].strip()
    if rest or type(transcript.messages[-1]) is not AssistantMessage:
        transcript.assistant(_ending(record, rest))
    transcript.leave_out(most := budget * 3 // 4)
    return _outline(record, budget) if transcript.size > most else transcript


def _is_reply(key: str, value: Json) -> bool:
    return key.partition("\t")[0] == REPLY_KEY and "\n" not in key and isinstance(value, dict)


def _as_reply(call: CallRecord) -> Json:
    args = call.args if isinstance(call.args, dict) else {"input": call.args}
    return {"request": call.id, "calls": [[call.name, orjson.dumps(args).decode()]]}


def _ending(record: TurnRecord, text: str) -> str:
    return text if record.status == "completed" else _partial(text, _ENDINGS[record.status])


def _outline(record: TurnRecord, budget: int) -> Transcript:
    """A turn that is too long even without its results, cut down so that it is not forgotten whole."""
    notes = [IMAGES_LEFT_OUT] if record.images else []
    transcript = Transcript(record.id, budget)
    transcript.user(clip("\n\n".join([record.input, *record.steering, *notes]), budget // 4))
    if record.calls:
        unknown = ", ".join(sorted({call.name for call in record.calls if call.status == "interrupted"}))
        warning = f" These were cut off, and their outcome is unknown: {unknown}." if unknown else ""
        transcript.assistant(clip(f"[{len(record.calls)} tool calls are left out.{warning}]", budget // 8))
    transcript.assistant(_ending(record, clip(record.text, budget // 4)))
    return transcript
