"""What callers are shown: the state of turns, calls, asks and sessions."""

import base64
import re
from typing import Literal, Self

from attrs import Factory, define, field, frozen

from .errors import InvalidInput
from .events import AskKind, AskOpened, CallEnding, CallKind, Ending, Purpose
from .values import Json, check_name, check_text

CallStatus = Literal["pending", "running"] | CallEnding
SessionStatus = Literal["idle", "running", "waiting", "sleeping", "retrying"]
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


@frozen
class Image:
    media_type: str
    data: bytes = field(repr=False)

    def __attrs_post_init__(self) -> None:
        if self.media_type not in IMAGE_TYPES or not isinstance(self.data, bytes) or not self.data:
            raise InvalidInput(f"an image needs bytes and one of these media types: {', '.join(IMAGE_TYPES)}")

    def to_json(self) -> dict[str, str]:
        return {"media_type": self.media_type, "data": base64.b64encode(self.data).decode()}

    @classmethod
    def from_json(cls, data: Json) -> Self:
        try:
            return cls(data["media_type"], base64.b64decode(data["data"], validate=True))
        except (KeyError, TypeError, ValueError):
            raise InvalidInput("an image is an object with a media_type and base64 data") from None


@frozen
class File:
    name: str
    media_type: str
    data: bytes = field(repr=False)

    def __attrs_post_init__(self) -> None:
        # Not `check_name`: real names hold no-break spaces and joiners, which are not "printable".
        if not check_text(self.name, "a file's name", 1024) or re.search(r"[\x00-\x1f\x7f]", self.name):
            raise InvalidInput(f"a file needs a name without control characters, not {self.name!r}")
        if "/" not in check_name(self.media_type, "a file's media type") or not isinstance(self.data, bytes):
            raise InvalidInput("a file needs a media type, such as application/pdf, and bytes")

    def to_json(self) -> dict[str, str]:
        return {
            "name": self.name,
            "media_type": self.media_type,
            "data": base64.b64encode(self.data).decode(),
        }

    @classmethod
    def from_json(cls, data: Json) -> Self:
        try:
            return cls(data["name"], data["media_type"], base64.b64decode(data["data"], validate=True))
        except (KeyError, TypeError, ValueError):
            raise InvalidInput("a file is an object with a name, a media_type and base64 data") from None


@frozen
class Notice:
    kind: str
    text: str
    details: Json = None


@frozen
class Usage:
    """Sums of what was reported. If not `complete`, some request's cost is unknown and is left out."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    complete: bool = True
    cached_tokens: int | None = None  # The part of the input that came from a provider's cache.


@define
class CallRecord:
    """`result` is the reason when the call did not complete, and a preview when `size` is set."""

    id: str
    name: str
    args: Json
    status: CallStatus = "pending"
    result: Json = None
    started_at: float | None = None
    size: int | None = None
    kind: CallKind = "tool"
    slice: str | None = None
    key: str | None = None  # The one that the turn's own agent gave it, outside any tool or step.
    progress: str | None = None
    text: str = ""
    reasoning: str = ""
    proposed_args: Json = None  # What the agent asked for, if a person corrected it to `args`.
    decided_by: str | None = None  # The principal who approved or denied it.
    reason: str | None = None  # What they gave as their reason.

    @property
    def open(self) -> bool:
        return self.status in ("pending", "running")

    @property
    def finished(self) -> bool:
        return self.status in ("completed", "failed", "denied")


@define
class TurnRecord:
    """`steps`, `step_texts`, `images` and `files` are filled only by `Turn.history`."""

    id: str
    input: str
    status: Literal["queued", "running"] | Ending
    accepted_at: float
    text: str = ""
    reasoning: str = ""
    calls: list[CallRecord] = Factory(list)
    attempts: int = 0
    error: str | None = None
    usage: Usage | None = None
    ended_at: float | None = None
    principal: str | None = None
    metadata: Json = None
    steering: list[str] = Factory(list)
    image_count: int = 0
    steps: dict[str, Json] = Factory(dict)
    images: list[Image] = Factory(list)
    key: str | None = None
    output: Json = None
    due: float | None = None
    file_names: list[str] = Factory(list)
    notices: list[Notice] = Factory(list)
    step_texts: dict[str, tuple[str, str]] = Factory(dict)  # The text and the reasoning of each step.
    files: list[File] = Factory(list)


@frozen
class Ask:
    id: str
    turn_id: str
    kind: AskKind
    prompt: str
    schema: Json
    call_id: str | None
    expires_at: float | None
    details: Json = None
    opened_at: float = 0
    approver: str | None = None
    # For the approval of a call.
    purpose: Purpose | None = None
    tool: str | None = None
    args_schema: Json = None
    args: Json = field(default=None, eq=False)
    # The session's name and owner.
    session: str | None = field(default=None, eq=False)
    owner: str | None = field(default=None, eq=False)

    @property
    def cursor(self) -> str:
        """Pass this as `after` to list the asks that follow."""
        return f"{self.opened_at!r} {self.id} {self.session}"

    @classmethod
    def of(cls, event: AskOpened, args: Json = None) -> Self:
        return cls(
            event.ask_id,
            event.turn_id,
            event.kind,
            event.prompt,
            event.schema,
            event.call_id,
            event.expires_at,
            event.details,
            event.at,
            event.approver,
            event.purpose,
            event.tool,
            event.args_schema,
            args,
        )


@frozen
class Snapshot:
    """A session as of event `seq`. `more` says that there are turns before these."""

    seq: int
    status: SessionStatus
    turns: list[TurnRecord]
    asks: list[Ask]
    directory: str
    more: bool = False
    allowed: list[str] = Factory(list)  # The tools that were approved for always.


@frozen
class SessionInfo:
    """`active_at` is when it last accepted a turn, and `title` is the start of its first."""

    name: str
    owner: str | None
    created_at: float
    active_at: float
    seq: int
    busy: bool
    title: str | None = None
    metadata: Json = None
    turns: int = 0
    completed_turns: int = 0
    status: SessionStatus = "idle"
    agent: str | None = None

    @property
    def cursor(self) -> str:
        """Pass this as `after` to list the sessions that follow."""
        return f"{self.active_at!r} {self.name}"
