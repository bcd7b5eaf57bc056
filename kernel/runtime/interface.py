"""The interface that `open_kernel` and `connect` share."""

import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Self

from .. import aio
from ..core.commands import (
    Answer,
    Cancel,
    Command,
    IfBusy,
    Revoke,
    Rewind,
    Send,
    SetDirectory,
    Signal,
    Update,
)
from ..core.errors import InvalidCursor, InvalidInput
from ..core.events import Event
from ..core.fold import fold_turns
from ..core.records import Ask, File, Image, SessionInfo, SessionStatus, Snapshot, TurnRecord
from ..core.values import Json, check_name


class Subscription(ABC):
    """Each event once, in order. Waiting can be cancelled, or timed out, with nothing lost."""

    def __init__(self) -> None:
        self._ready: deque[Event] = deque()

    @abstractmethod
    async def __aenter__(self) -> Self: ...

    @abstractmethod
    async def __aexit__(self, *exc_info: object) -> None: ...

    @abstractmethod
    async def _fetch(self) -> Sequence[Event]:
        """Wait for more events. Nothing means that the turn is over."""

    async def batch(self) -> Sequence[Event]:
        """All the events at hand, waiting for at least one. Empty once a turn's subscription is over."""
        if not self._ready:
            return await self._fetch()
        events = list(self._ready)
        self._ready.clear()
        return events

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if self._ready:
            await aio.checkpoint_if_cancelled()
        else:
            self._ready.extend(await self._fetch())
            if not self._ready:
                raise StopAsyncIteration
        return self._ready.popleft()


class Session(ABC):
    """A reference to a session. It holds none of the session's state."""

    name: str
    principal: str | None = None
    roles: Sequence[str] = ()

    async def send(
        self,
        text: str,
        *,
        key: str | None = None,
        if_busy: IfBusy = "queue",
        images: Sequence[Image] = (),
        files: Sequence[File] = (),
        metadata: Json = None,
        at: float | None = None,
    ) -> str:
        """Accept a message, and return the id of the turn that it begins or steers. It waits until `at`."""
        for name, given in (("images", images), ("files", files)):
            if not isinstance(given, Sequence):
                raise InvalidInput(f"{name} must be a list, not {type(given).__name__}")
        send = Send(text, key, if_busy, metadata, list(images), self.principal, list(files), at)
        turn_id: str = await self.execute(send)
        return turn_id

    async def cancel(self, turn_id: str) -> None:
        """End a running or queued turn, without waiting for its teardown. Harmless if it has ended."""
        await self.execute(Cancel(turn_id))

    async def answer(
        self, ask_id: str, value: Json, reason: str | None = None, args: Json = None, always: bool = False
    ) -> None:
        """Answer a confirmation with True or False, or an interaction with its fields (None declines).

        `reason` is for the model. A call's approval may replace its `args`, or hold `always` for its tool.
        """
        await self.execute(Answer(ask_id, value, self.principal, list(self.roles), reason, args, always))

    async def revoke(self, tool: str) -> None:
        """Ask again for a tool that was approved for always."""
        await self.execute(Revoke(tool, self.principal))

    async def signal(self, name: str, value: Json = None, key: str | None = None) -> None:
        """Give the running turn a value for its `wait_for(name)`. The same `key` again changes nothing."""
        await self.execute(Signal(name, value, key, self.principal, list(self.roles)))

    async def update(self, *, title: str | None = None, metadata: Json = None) -> None:
        """Replace the title, the metadata or both."""
        await self.execute(Update(title, metadata))

    async def rewind(self, turn_id: str) -> None:
        """Leave this turn and all later ones out of the conversation. The log keeps them."""
        await self.execute(Rewind(turn_id))

    async def set_directory(self, path: str | os.PathLike[str]) -> None:
        """Set the directory for the turns accepted from now on."""
        await self.execute(SetDirectory(os.fspath(path) if isinstance(path, os.PathLike) else path))

    async def wait(self, turn_id: str) -> TurnRecord:
        """The turn's record, once it has ended."""
        while True:
            events: list[Event] = []
            with suppress(InvalidCursor):  # A database's failover has lost some of them.
                async with self.subscribe(turn=check_name(turn_id, "the turn id")) as subscription:
                    while batch := await subscription.batch():
                        events += batch
                return fold_turns(events)[turn_id].record

    async def export(self, write: Callable[[str], object]) -> None:
        """Pass the whole session to `write` as JSON Lines, as it stood when the export began."""
        position = None
        while True:
            lines, position = await self.export_page(position)
            write(lines)
            if position is None:
                return

    @abstractmethod
    async def execute(self, command: Command) -> Json:
        """Internal. Carry out a command, and return once its effect is durable."""

    @abstractmethod
    def subscribe(self, *, after: int | None = None, turn: str | None = None) -> Subscription:
        """Events past `after` (by default, from now on). With `turn`, only that turn's, from its start."""

    @abstractmethod
    async def snapshot(self, *, before: str | None = None, limit: int = 50) -> Snapshot:
        """The last `limit` turns, or those before the turn `before`."""

    @abstractmethod
    async def result(self, call_id: str) -> Json:
        """A call's whole result."""

    @abstractmethod
    async def images(self, turn_id: str) -> list[Image]:
        """The images that were sent with a turn's message."""

    @abstractmethod
    async def files(self, turn_id: str) -> list[File]:
        """The files that were sent with a turn's message."""

    @abstractmethod
    async def info(self) -> SessionInfo: ...

    @abstractmethod
    async def fork(self, turn_id: str, *, name: str | None = None) -> "Session":
        """A new session that holds this one's turns up to the end of `turn_id`."""

    @abstractmethod
    async def export_page(self, position: Sequence[int] | None) -> tuple[str, Sequence[int] | None]:
        """Internal. Some lines of an export, and the position of the next page if there is one."""

    @abstractmethod
    async def delete(self) -> None:
        """Cancel the unfinished turns, then remove the session and all that it stored."""


class Kernel(ABC):
    @abstractmethod
    async def session(
        self, name: str | None = None, *, create: bool = True, metadata: Json = None, agent: str | None = None
    ) -> Session:
        """Open a session, or create it with this `metadata` and `agent`, under a fresh name by default."""

    @abstractmethod
    async def sessions(
        self, *, after: str | None = None, limit: int = 100, status: SessionStatus | None = None
    ) -> list[SessionInfo]:
        """Sessions, most recently active first. `after` is the `cursor` of the last one seen."""

    @abstractmethod
    async def asks(self, *, after: str | None = None, limit: int = 100) -> list[Ask]:
        """The open asks of all sessions, oldest first. `after` is the `cursor` of the last one seen."""
