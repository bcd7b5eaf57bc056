"""What callers are shown: the state of turns, calls, asks and sessions."""

import base64
from typing import Literal, Self

from attrs import Factory, define, field, frozen

from .errors import InvalidInput
from .events import AskKind, AskOpened, CallEnding, CallKind, Ending
from .values import Json

CallStatus = Literal["pending", "running"] | CallEnding
SessionStatus = Literal["idle", "running", "waiting", "retrying"]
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
class Usage:
    """Sums of what was reported. If not `complete`, some request's cost is unknown and is left out."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    complete: bool = True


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

    @property
    def open(self) -> bool:
        return self.status in ("pending", "running")

    @property
    def finished(self) -> bool:
        return self.status in ("completed", "failed", "denied")


@define
class TurnRecord:
    """`steps` and `images` are filled only by `Turn.history`."""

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


@frozen
class Ask:
    id: str
    turn_id: str
    kind: AskKind
    prompt: str
    schema: Json
    call_id: str | None
    expires_at: float
    details: Json = None

    @classmethod
    def of(cls, event: AskOpened) -> Self:
        return cls(
            event.ask_id,
            event.turn_id,
            event.kind,
            event.prompt,
            event.schema,
            event.call_id,
            event.expires_at,
            event.details,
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

    @property
    def cursor(self) -> str:
        """Pass this as `after` to list the sessions that follow."""
        return f"{self.active_at!r} {self.name}"
