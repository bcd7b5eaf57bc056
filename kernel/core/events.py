"""The events of a session's log.

The store keeps each event's fields by position under its class's `tag`, so a field may only be added
last, with a default, which can never change: rows leave it out. On the wire, fields go by name, and
`type` is the class's name in snake case.

Four fields are for replay alone, and mean the same wherever they stand:

- `scope` names the step, call or sub-agent that an operation is inside. It is "" for the agent itself, and
  None in format version 1.
- `origin` tells which task made the operation. It is "" for the turn's own task.
- `said` lists what was said inside it, as [slice, whether it is reasoning, start, end] in the turn's text.
- `waited` is set if the agent itself cancelled it, that many seconds into the attempt.
"""

from typing import ClassVar, Literal

from attrs import Factory, frozen

from .values import Json

Ending = Literal["completed", "cancelled", "failed", "interrupted"]
CallEnding = Literal["completed", "failed", "denied", "skipped", "interrupted"]
CallKind = Literal["tool", "agent", "external"]
AskKind = Literal["confirmation", "interaction"]
Outcome = Literal["approved", "denied", "answered", "declined", "expired", "released"]
Cause = Literal["crash", "shutdown"]
WaitEnding = Literal["elapsed", "signalled", "released"]
# Why a call needs approval: its tool says so, it may already have taken effect, or the code has changed path.
Purpose = Literal["call", "repeat", "divergence"]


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
    """A message is now a turn. Its images and the `files` that it names lie apart from the log.

    It does not run before `due`. It is `inner` if another turn sent it. If it was first sent as steering,
    `sent` is the seq of that event.
    """

    tag = 2
    input: str
    directory: str
    at: float
    principal: str | None = None
    metadata: Json = None
    images: int = 0
    key: str | None = None
    files: list[str] = Factory(list)
    due: float | None = None
    inner: bool = False
    sent: int | None = None


@frozen
class TurnStarted(TurnEvent):
    """An attempt begins, and the turn's text starts afresh. After a `wake`, nothing was cut off.

    A turn that is suspected of crashing the process runs `alone` among the suspects. `doubts` are calls of
    earlier turns that this one must not repeat unasked.
    """

    tag = 3
    attempt: int
    wake: bool = False
    alone: bool = False
    doubts: list[str] = Factory(list)


@frozen
class AttemptEnded(TurnEvent):
    """The kernel stopped under the turn. `stalled` attempts count against it; `waiting` ones never."""

    tag = 4
    cause: Cause
    at: float
    stalled: bool = False
    waiting: bool = False


@frozen
class TurnEnded(TurnEvent):
    tag = 5
    status: Ending
    at: float
    error: str | None = None
    output: Json = None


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
    """A call is pending. A later attempt opens an unfinished call again under the same id.

    With `retry_of`, the tool is given that earlier call's id as its idempotency key.
    """

    tag = 10
    call_id: str
    name: str
    args: Json
    key: str
    kind: CallKind = "tool"
    slice: str | None = None
    scope: str | None = None
    origin: str | None = None
    retry_of: str | None = None


@frozen
class CallStarted(TurnEvent):
    tag = 11
    call_id: str
    at: float
    args: Json = None  # Set if a person has corrected them.


@frozen
class CallProgressed(TurnEvent):
    tag = 12
    call_id: str
    text: str


@frozen
class CallEnded(TurnEvent):
    """With `size` set, `result` previews a value of that many bytes that lies apart from the log.

    A failure is in `doubt` if the tool is idempotent and raised by surprise: it may have taken effect.
    """

    tag = 13
    call_id: str
    status: CallEnding
    result: Json = None
    size: int | None = None
    said: Json = None
    waited: float | None = None
    doubt: bool = False


@frozen
class AskOpened(TurnEvent):
    """With a `purpose`, it is the kernel's approval of the call `call_id`, whose `tool` takes `args_schema`.

    An answer to a `checked` ask must also pass rules that only the agent's code holds.
    """

    tag = 14
    ask_id: str
    kind: AskKind
    prompt: str
    schema: Json
    expires_at: float | None
    key: str
    call_id: str | None = None
    details: Json = None
    scope: str | None = None
    origin: str | None = None
    at: float = 0
    approver: str | None = None
    checked: bool = False
    purpose: Purpose | None = None
    tool: str | None = None
    args_schema: Json = None


@frozen
class AskSettled(TurnEvent):
    """A `resumable` ask was released because a replay did not reach it, and can still be answered.

    `reason` is for the model. `args` replace the call's arguments.
    """

    tag = 15
    ask_id: str
    outcome: Outcome
    value: Json = None
    principal: str | None = None
    resumable: bool = False
    reason: str | None = None
    args: Json = None
    waited: float | None = None


@frozen
class AnswerKept(TurnEvent):
    """A resumable ask was answered between openings. The next attempt gets this without asking."""

    tag = 16
    ask_id: str
    outcome: Outcome
    value: Json = None
    principal: str | None = None
    reason: str | None = None
    args: Json = None


@frozen
class StepRecorded(TurnEvent):
    """With `size` set, the value lies apart from the log. `tries` counts earlier tries that raised."""

    tag = 17
    step_id: str
    key: str
    value: Json = None
    size: int | None = None
    origin: str | None = None
    said: Json = None
    tries: int = 0


@frozen
class Steered(TurnEvent):
    """A message for the running turn. Left unread, it becomes the turn `message_id`."""

    tag = 18
    message_id: str
    text: str
    directory: str
    principal: str | None = None
    metadata: Json = None
    key: str | None = None


@frozen
class InboxRead(TurnEvent):
    """Read `number` within `scope` took the next `count` messages. Unrecorded earlier reads took none.

    It replaces the reads from `number` on that an earlier attempt recorded.
    """

    tag = 19
    scope: str
    number: int
    count: int
    origin: str | None = None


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
    cached_tokens: int | None = None


@frozen
class RetryStarted(TurnEvent):
    tag = 22
    reason: str
    until: float


@frozen
class RetryEnded(TurnEvent):
    tag = 23


@frozen
class StepFailed(TurnEvent):
    """A step raised `error`, which names its classes, or else the agent cancelled it."""

    tag = 24
    key: str
    error: Json
    origin: str | None = None
    said: Json = None
    tries: int = 0
    waited: float | None = None


@frozen
class UnknownReported(TurnEvent):
    """A restart had cut this call off, and the agent has now been given `OutcomeUnknown` for it."""

    tag = 25
    call_id: str


@frozen
class WaitOpened(TurnEvent):
    """The turn sleeps `until` then, or waits that long for the signal `name`.

    The signal may come from the operator, from anyone with `role`, or from `principal`.
    """

    tag = 26
    wait_id: str
    until: float | None
    name: str | None = None
    key: str = ""
    scope: str = ""
    origin: str = ""
    role: str | None = None
    principal: str | None = None
    seconds: float | None = None  # A sleep's length.


@frozen
class WaitEnded(TurnEvent):
    tag = 27
    wait_id: str
    outcome: WaitEnding
    signal_id: str | None = None
    waited: float | None = None


@frozen
class Signalled(TurnEvent):
    """Kept until a wait of this turn takes it."""

    tag = 28
    signal_id: str
    name: str
    value: Json = None
    principal: str | None = None
    roles: list[str] = Factory(list)


@frozen
class Noticed(TurnEvent):
    """Something that people should know of, such as history that a model was not shown."""

    tag = 29
    kind: str
    text: str
    details: Json = None


@frozen
class MetadataReplaced(TurnEvent):
    """The session's metadata changes under a running turn, whose replay must see `previous` up to here."""

    tag = 30
    previous: Json


@frozen
class TrialEnded(TurnEvent):
    """The turn no longer runs alone among the suspects, so a crash is not proof against it."""

    tag = 31


@frozen
class SessionUpdated(Event):
    """None leaves that part as it was."""

    tag = 32
    title: str | None = None
    metadata: Json = None


@frozen
class Rewound(Event):
    """`turns`, which hold the places from `position` on, leave the conversation. They had made `calls`."""

    tag = 33
    position: int
    turns: list[str]
    calls: list[str] = Factory(list)


@frozen
class ToolAllowed(Event):
    """Calls of `tool` need no approval in this session, or need it again. `approver` is its role then."""

    tag = 34
    tool: str
    allowed: bool
    principal: str | None = None
    approver: str | None = None


EVENT_TYPES: tuple[type[Event], ...] = tuple(
    cls for cls in list(globals().values()) if isinstance(cls, type) and "tag" in vars(cls)
)


def owning_turn(part_id: str) -> str:
    """The ids of calls, asks and steps are their turn's id, a dot and a number."""
    return part_id.partition(".")[0]


def images_id(turn_id: str) -> str:
    """The value that holds a message's images, and then its files."""
    return f"{turn_id}.images"


# The commonest events. They change nothing but their own turn's state.
WORK_TYPES = frozenset(
    {TextAdded, ReasoningAdded, CallOpened, CallStarted, CallEnded, StepRecorded, UsageReported}
)


def alias_of(event: Event) -> str | None:
    """The id under which a repeat finds this event, if it is not its turn's."""
    return (
        event.message_id if type(event) is Steered else event.signal_id if type(event) is Signalled else None
    )


def value_apart(event: Event) -> str | None:
    """The id of the value that this event keeps apart from the log, if any."""
    match event:
        case CallEnded(size=int()):
            return event.call_id
        case StepRecorded(size=int()):
            return event.step_id
        case TurnAccepted() if event.images or event.files:
            return images_id(event.turn_id)
    return None
