"""The events of a session's log.

The store keeps each event's fields by position under its class's `tag`, so a field may only be added
last, with a default. On the wire, fields go by name, and `type` is the class's name in snake case.
"""

from typing import ClassVar, Literal

from attrs import frozen

from .values import Json

Ending = Literal["completed", "cancelled", "failed", "interrupted"]
CallEnding = Literal["completed", "failed", "denied", "skipped", "interrupted"]
CallKind = Literal["tool", "agent", "external"]
AskKind = Literal["confirmation", "interaction"]
Outcome = Literal["approved", "denied", "answered", "declined", "expired", "released"]
Cause = Literal["crash", "shutdown"]


@frozen
class Event:
    tag: ClassVar[int]
    seq: int


@frozen
class DirectoryChanged(Event):
    tag = 1
    directory: str


@frozen
class TurnEvent(Event):
    turn_id: str


@frozen
class TurnAccepted(TurnEvent):
    """A message is now a turn. Its `images`, if any, lie apart from the log."""

    tag = 2
    input: str
    directory: str
    at: float
    principal: str | None = None
    metadata: Json = None
    images: int = 0


@frozen
class TurnStarted(TurnEvent):
    """An attempt begins, and the turn's text starts afresh."""

    tag = 3
    attempt: int


@frozen
class AttemptEnded(TurnEvent):
    """The kernel stopped under the turn. `stalled` attempts count toward giving it up."""

    tag = 4
    cause: Cause
    at: float
    stalled: bool = False


@frozen
class TurnEnded(TurnEvent):
    tag = 5
    status: Ending
    at: float
    error: str | None = None


@frozen
class TextAdded(TurnEvent):
    """More of the turn's own reply."""

    tag = 6
    text: str


@frozen
class ReasoningAdded(TurnEvent):
    """Here and below, `slice` is the id of a sub-agent's call, or None for the turn's own agent."""

    tag = 7
    text: str
    slice: str | None = None


@frozen
class SliceTextAdded(TurnEvent):
    """More of a sub-agent's reply. A class apart, so that printing each `TextAdded` prints the reply."""

    tag = 8
    text: str
    slice: str


@frozen
class TextRemoved(TurnEvent):
    """The last `text` and `reasoning` code points are taken back, as when a model's stream breaks."""

    tag = 9
    text: int
    reasoning: int
    slice: str | None = None


@frozen
class CallOpened(TurnEvent):
    """A call is pending. A later attempt opens an unfinished call again under the same id."""

    tag = 10
    call_id: str
    name: str
    args: Json
    key: str
    kind: CallKind = "tool"
    slice: str | None = None


@frozen
class CallStarted(TurnEvent):
    tag = 11
    call_id: str
    at: float


@frozen
class CallProgressed(TurnEvent):
    tag = 12
    call_id: str
    text: str


@frozen
class CallEnded(TurnEvent):
    """With `size` set, `result` previews a value of that many bytes that lies apart from the log."""

    tag = 13
    call_id: str
    status: CallEnding
    result: Json = None
    size: int | None = None


@frozen
class AskOpened(TurnEvent):
    tag = 14
    ask_id: str
    kind: AskKind
    prompt: str
    schema: Json
    expires_at: float
    key: str
    call_id: str | None = None
    details: Json = None


@frozen
class AskSettled(TurnEvent):
    """A `resumable` ask was released by a restart, and can be answered before it opens again."""

    tag = 15
    ask_id: str
    outcome: Outcome
    value: Json = None
    principal: str | None = None
    resumable: bool = False


@frozen
class AnswerKept(TurnEvent):
    """A resumable ask was answered between openings. The next attempt gets this without asking."""

    tag = 16
    ask_id: str
    outcome: Outcome
    value: Json = None
    principal: str | None = None


@frozen
class StepRecorded(TurnEvent):
    """With `size` set, the value lies apart from the log."""

    tag = 17
    step_id: str
    key: str
    value: Json = None
    size: int | None = None


@frozen
class Steered(TurnEvent):
    """A message for the running turn. Left unread, it becomes the turn `message_id`."""

    tag = 18
    message_id: str
    text: str
    directory: str
    principal: str | None = None
    metadata: Json = None


@frozen
class InboxRead(TurnEvent):
    """Read `number` within `scope` took the next `count` messages. Unrecorded earlier reads took none.

    It replaces the reads from `number` on that an earlier attempt recorded.
    """

    tag = 19
    scope: str
    number: int
    count: int


@frozen
class CursorSaved(TurnEvent):
    tag = 20
    value: Json
    slice: str | None = None


@frozen
class UsageReported(TurnEvent):
    """Replaces any earlier report for the same `request`. None is unknown, not zero."""

    tag = 21
    request: str
    input_tokens: int | None = None
    output_tokens: int | None = None


@frozen
class RetryStarted(TurnEvent):
    tag = 22
    reason: str
    until: float


@frozen
class RetryEnded(TurnEvent):
    tag = 23


EVENT_TYPES: tuple[type[Event], ...] = tuple(
    cls for cls in list(globals().values()) if isinstance(cls, type) and "tag" in vars(cls)
)


def owning_turn(part_id: str) -> str:
    """The ids of calls, asks and steps are their turn's id, a dot and a number."""
    return part_id.partition(".")[0]


def images_id(turn_id: str) -> str:
    return f"{turn_id}.images"


def value_apart(event: Event) -> str | None:
    """The id of the value that this event keeps apart from the log, if any."""
    match event:
        case CallEnded(size=int()):
            return event.call_id
        case StepRecorded(size=int()):
            return event.step_id
        case TurnAccepted() if event.images:
            return images_id(event.turn_id)
    return None
