"""What the kernel needs from a store. A store keeps bytes and enforces the fence; it reads no event."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from ..core.rows import Row

# A row's `seq`, `turn` and `data`.
Stored = tuple[int, str | None, bytes]


class Head(NamedTuple):
    """A session's entry. A writer owns the session from its first append until `open_from` is None."""

    name: str
    uid: str  # Tells it from an earlier session of the same name.
    owner: str | None  # The principal who made it.
    created_at: float
    metadata: bytes
    epoch: int  # Rises with each new writer.
    seq: int
    open_from: int | None  # Where its oldest unfinished turn begins.
    active_at: float
    summary: bytes  # The fold's state apart from its turns, so that loading needs no history.
    alive_at: float  # When its writer was last known to be running.
    holder: int | None = None  # The other live node that owns it, if one does. Only read, never written.


class Append(NamedTuple):
    """Moves a session to `head`, if it still stands at `epoch` and `seq`. Epoch 0 creates it."""

    epoch: int
    seq: int
    head: Head
    rows: Sequence[Row]
    values: Mapping[str, bytes]

    def follows(self, stored: tuple[str, int, int] | None) -> bool:
        """The fence, given the session's stored uid, epoch and seq."""
        return stored == (None if self.epoch == 0 else (self.head.uid, self.epoch, self.seq))


class Store(Protocol):
    """Reads see whole, durable appends only. Failures are `StoreError`."""

    async def append(self, appends: Sequence[Append]) -> set[str]:
        """Commit durably, at most one append a session. Returns the names that the fence refused."""

    async def head(self, name: str) -> Head | None: ...

    async def read(
        self, name: str, after: int, until: int, budget: int, turn: str | None = None
    ) -> list[Stored]:
        """Rows in order, from the one holding event `after + 1` to the last that starts by `until`.

        With `turn`, that turn's rows that start past `after`. Stops once `budget` bytes are reached.
        """

    async def read_turns(self, name: str, before: int, until: int, limit: int) -> list[Stored]:
        """In order, the rows that start by `until` of the last `limit` turns accepted before `before`."""

    async def find(self, name: str, message_id: str) -> Stored | None:
        """The first row whose turn or alias is `message_id`."""

    async def values(self, name: str, ids: Sequence[str]) -> dict[str, bytes]: ...

    async def unfinished(self) -> list[str]:
        """Sessions that have unfinished turns and no other live owner. Read from an index."""

    async def heads(self, owner: str | None, after: tuple[float, str] | None, limit: int) -> list[Head]:
        """By falling `(active_at, name)`, from below `after`; only `owner`'s if one is given."""

    async def delete(self, head: Head) -> bool:
        """Remove the session whole, if it still stands at `head`."""

    async def aclose(self) -> None: ...
