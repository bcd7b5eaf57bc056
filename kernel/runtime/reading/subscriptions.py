"""Subscribers. Each is offered committed events, and reads from the log whatever it was not there to take."""

import threading
from collections import deque
from collections.abc import Sequence
from typing import Self

import trio

from ... import aio
from ...core.errors import InvalidCursor, InvalidInput, KernelError, StoreError, UnknownTurn
from ...core.events import Event, TurnAccepted, TurnEnded
from ...core.rows import unpack
from ...core.values import check_count, check_name
from ...stores.base import Head
from ..interface import Subscription
from .archive import Archive
from .turns import PAGE_BYTES

FIRST_PAGE_BYTES = 4 * 1024  # Many subscribers want only a few events.
LATEST_EVENTS = 8
LATEST_BYTES = 8 * 1024


class Hub:
    """Telling a subscriber never blocks, so a slow one harms no other."""

    def __init__(self, archive: Archive) -> None:
        self.archive = archive
        self.thread = threading.get_ident()
        self.watched: dict[str, dict[LogSubscription, None]] = {}
        # For each session at work here, its head and its last few events, which a new subscriber wants most.
        self.latest: dict[str, tuple[Head, list[Event]]] = {}
        self.closed: KernelError | None = None

    def publish(self, head: Head, events: list[Event], size: int) -> None:
        if size <= LATEST_BYTES and head.open_from is not None:
            earlier = self.latest.get(head.name)
            self.latest[head.name] = head, (earlier[1] + events)[-LATEST_EVENTS:] if earlier else events
        else:
            self.latest.pop(head.name, None)
        for subscription in self.watched.get(head.name, ()):
            subscription.offer(head.uid, events, size)

    def recheck(self, name: str) -> None:
        """The session may have changed in the store without passing through here."""
        for subscription in self.watched.get(name, ()):
            subscription.fall_behind()

    def close(self, reason: KernelError) -> None:
        self.closed = reason
        for subscriptions in self.watched.values():
            for subscription in subscriptions:
                subscription.wake()

    def check_open(self) -> None:
        if self.closed is not None:
            raise type(self.closed)(str(self.closed))


class LogSubscription(Subscription):
    def __init__(self, hub: Hub, name: str, uid: str, after: int | None, turn: str | None) -> None:
        super().__init__()
        self._hub, self._name, self._uid, self._turn = hub, name, uid, turn
        self._asked_after = after
        self._entered = False
        # Events up to `_cursor` are dealt with, and those up to `_stored` are known to be in the log.
        self._cursor = self._stored = 0
        self._offers: deque[tuple[Sequence[Event], int]] = deque()
        self._offered_bytes = 0
        self._page_bytes = FIRST_PAGE_BYTES
        self._behind = self._over = False
        self._woken = aio.Wakeup()
        self.after = 0  # Where it began, once entered: the cursor to resume from if nothing has come yet.

    async def __aenter__(self) -> Self:
        aio.check_thread(self._hub.thread)
        await aio.checkpoint_if_cancelled()
        self._hub.check_open()
        after = self._asked_after
        if after is not None:
            check_count(after, "after")
        if self._turn is not None:
            check_name(self._turn, "the turn id")
        # Listen first and read second, so that nothing falls between the two.
        self._hub.watched.setdefault(self._name, {})[self] = None
        self._entered = True
        try:
            if after is not None or self._turn is None or not self._start_from_latest():
                await self._start_from_log(after)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    @aio.either_side
    async def _start_from_log(self, after: int | None) -> None:
        head = await self._hub.archive.head(self._name, self._uid)
        self._stored = max(self._stored, head.seq)  # A commit may have overtaken the read.
        self._behind |= not head.summary
        if after is not None and after > self._stored:
            raise InvalidCursor(f"session {self._name!r} has {self._stored} events, so none is {after}")
        if self._turn is None:
            self._cursor = self.after = self._stored if after is None else after
        else:
            # From the turn's start whatever `after` says, so as to see whether it has already ended.
            self.after = after or 0
            if not (first := await self._read()):
                raise UnknownTurn(f"there is no turn {self._turn!r}")
            self._ready.extend(self._wanted(first))

    def _start_from_latest(self) -> bool:
        head, events = self._hub.latest.get(self._name, (None, ()))
        if head is not None and head.uid == self._uid:
            for event in events:
                if type(event) is TurnAccepted and event.turn_id == self._turn:
                    self._cursor = self._stored = head.seq
                    self._ready.extend(self._wanted(events))
                    return True
        return False

    async def __aexit__(self, *exc_info: object) -> None:
        self._entered = False
        self._offers.clear()
        watchers = self._hub.watched[self._name]
        del watchers[self]
        if not watchers:
            del self._hub.watched[self._name]
        self.wake()

    def offer(self, uid: str, events: Sequence[Event], size: int) -> None:
        if uid != self._uid:
            return self.fall_behind()  # Its session was deleted, and the name is now another's.
        self._offers.append((events, size))
        self._offered_bytes += size
        if self._offered_bytes > self._hub.archive.limits.subscriber_bytes:
            self._offers.clear()
            self._offered_bytes = 0
            self._stored = max(self._stored, events[-1].seq)
        self.wake()

    def fall_behind(self) -> None:
        self._behind = True
        self.wake()

    def wake(self) -> None:
        self._woken.wake()

    async def _fetch(self) -> Sequence[Event]:
        aio.check_thread(self._hub.thread)
        await aio.checkpoint_if_cancelled()
        while not self._over:
            if not self._entered:
                raise InvalidInput("a subscription can only be read inside its `async with` block")
            if events := self._wanted(self._take_offers()):
                return events
            if self._over:
                break
            self._hub.check_open()
            if self._cursor < self._stored:
                if events := self._wanted(await self._catch_up()):
                    return events
            elif self._behind:
                await self._find_end()
            else:
                await self._woken.wait()
        return ()

    def _take_offers(self) -> list[Event]:
        taken: list[Event] = []
        while self._offers:
            events, size = self._offers[0]
            skip = self._cursor + 1 - events[0].seq
            if skip < 0:
                self._stored = max(self._stored, events[0].seq - 1)
                break
            self._offers.popleft()
            self._offered_bytes -= size
            taken += events[skip:]
            self._cursor = max(self._cursor, events[-1].seq)
        return taken

    @aio.either_side
    async def _find_end(self) -> None:
        self._behind = False
        known = max(self._stored, self._cursor)
        try:
            head = await self._hub.archive.head(self._name, self._uid)
            if not head.summary:
                raise StoreError(f"the store is corrupt: session {self._name!r} can take no more events")
            if head.seq < known:
                raise InvalidCursor(
                    f"session {self._name!r} has lost the events after {head.seq}, "
                    "as in a failover to a standby that lagged"
                )
        except BaseException:
            self._behind = True
            raise
        self._stored = max(self._stored, head.seq)

    @aio.either_side
    async def _catch_up(self) -> list[Event]:
        await trio.lowlevel.checkpoint()
        return await self._read()

    async def _read(self) -> list[Event]:
        self._hub.check_open()
        archive, until, size = self._hub.archive, self._stored, self._page_bytes
        self._page_bytes = min(8 * size, PAGE_BYTES)
        if self._turn is None:
            events = await archive.page(self._name, self._cursor, until, self._uid, size, to_show=True)
            cursor = events[-1].seq
        else:
            rows = await archive.store.read(self._name, self._cursor, until, size, self._turn)
            events = unpack(rows, to_show=True)
            cursor = events[-1].seq if sum(len(row[2]) for row in rows) >= size else until
        # The log is read by name, which may since have passed to a new session and another owner.
        await archive.head(self._name, self._uid)
        self._cursor = cursor
        return [event for event in events if type(event) is not Event]

    def _wanted(self, events: Sequence[Event]) -> Sequence[Event]:
        if self._turn is None or not events:
            return events
        own = [event for event in events if getattr(event, "turn_id", None) == self._turn]
        self._over = bool(own) and type(own[-1]) is TurnEnded
        return [event for event in own if event.seq > self.after] if self.after else own
