"""What the kernel needs from a store. A store keeps bytes and enforces the fence; it reads no event."""

from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol, TypeVar

from ..core.rows import Row

# A row's `seq`, `turn` and `data`.
Stored = tuple[int, str | None, bytes]
# The `wake_at` of a session that needs a kernel now.
AWAKE = 0.0

_Entry = TypeVar("_Entry", bound=tuple[Any, ...])


def within(budget: int, entries: Iterable[_Entry]) -> list[_Entry]:
    """Entries up to the one whose data, which is its last field, reaches `budget` bytes."""
    taken = []
    for entry in entries:
        taken.append(entry)
        budget -= len(entry[-1])
        if budget <= 0:
            break
    return taken


class Head(NamedTuple):
    """A session's entry. A writer owns the session from its first append, while `wake_at` is `AWAKE`."""

    name: str
    uid: str  # Tells it from an earlier session of the same name.
    owner: str | None  # The principal who made it.
    created_at: float
    metadata: bytes  # An append may change it.
    epoch: int  # Rises with each new writer.
    seq: int
    open_from: int | None  # Where its oldest unfinished turn begins.
    active_at: float
    summary: bytes  # The fold's state apart from its turns, so that loading needs no history.
    alive_at: float  # When its writer was last known to be running.
    agent: str | None = None  # None is a kernel's first agent.
    status: str = "idle"  # Or running, waiting or sleeping.
    wake_at: float | None = None  # When a kernel must next load it, if no command comes first.
    holder: int | None = None  # The other live node that owns it, if one does. Only read, never written.


class OpenAsk(NamedTuple):
    """An entry in the index of open asks, which is ordered by its first three fields."""

    opened_at: float
    id: str
    session: str
    owner: str | None  # The session's.
    data: bytes


class Append(NamedTuple):
    """Moves a session to `head`, if it still stands at `epoch` and `seq`. Epoch 0 creates it."""

    epoch: int
    seq: int
    head: Head
    rows: Sequence[Row]
    values: Mapping[str, bytes]
    # Changes to the index of open asks, by id. None removes one, which may not be there.
    asks: Mapping[str, OpenAsk | None] = MappingProxyType({})

    def follows(self, stored: tuple[str, int, int] | None) -> bool:
        """The fence, given the session's stored uid, epoch and seq."""
        return stored == (None if self.epoch == 0 else (self.head.uid, self.epoch, self.seq))


class Store(Protocol):
    """Reads see whole, durable appends only. Failures are `StoreError`."""

    @property
    def healthy(self) -> bool:
        """Whether it can commit now."""

    @property
    def files(self) -> Sequence[Path]:
        """Where it lies on this machine's disk, if it does."""

    async def append(self, appends: Sequence[Append]) -> set[str]:
        """Commit durably, at most one append a session. Returns the names that the fence refused."""

    async def insert(self, parts: AsyncIterator[Append]) -> str | None:
        """Store new sessions, all or none, holding only a few parts at a time. Returns a name that was taken.

        A session is a run of parts with one name. Its last has the head to store, and its asks.
        """

    async def head(self, name: str) -> Head | None: ...

    async def read(
        self, name: str, after: int, until: int, budget: int, turn: str | None = None
    ) -> list[Stored]:
        """Rows in order, from the one holding event `after + 1` to the last that starts by `until`.

        With `turn`, that turn's rows that start past `after`. Stops once `budget` bytes are reached.
        """

    async def outline(self, name: str, before: int, limit: int, *, openings: bool) -> list[tuple[int, str]]:
        """Newest first, the seq and turn of turns' rows that start before `before`, or only of `openings`.

        A row that goes on with the turn of the row before it may be passed over.
        """

    async def read_each(self, name: str, turns: Sequence[str], until: int, budget: int) -> list[Stored]:
        """Turn by turn, the rows that start by `until`. Stops once `budget` bytes are reached."""

    async def find(self, name: str, message_id: str) -> Stored | None:
        """The first row whose turn or alias is `message_id`."""

    async def values(self, name: str, ids: Sequence[str]) -> dict[str, bytes]: ...

    async def due(self, after: float, until: float, agents: Collection[str]) -> list[str]:
        """Sessions with `after < wake_at <= until`, no other live owner, and no agent or one of `agents`."""

    async def next_wake(self, after: float) -> float | None:
        """The least `wake_at` above `after`."""

    async def heads(
        self, owner: str | None, after: tuple[float, str] | None, limit: int, status: str | None = None
    ) -> list[Head]:
        """By falling `(active_at, name)`, from below `after`; with that `owner` and `status`, if given."""

    async def asks(
        self, owner: str | None, after: tuple[float, str, str] | None, limit: int, budget: int
    ) -> list[OpenAsk]:
        """Oldest first, from past `after`; only `owner`'s if one is given. Stops at `budget` bytes."""

    async def idle(self, before: float, limit: int) -> list[Head]:
        """Sessions with no unfinished turn that were last active, and last written, before that time."""

    async def counts(self) -> dict[str, int]:
        """How many sessions have each status but idle."""

    async def delete(self, head: Head) -> bool:
        """Remove the session whole, if it still stands at `head`."""

    async def aclose(self) -> None: ...
