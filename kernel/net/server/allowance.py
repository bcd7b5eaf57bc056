"""How much one client may have under way: a WebSocket, or all of one principal's HTTP requests."""

from collections.abc import Iterator
from contextlib import contextmanager

import trio

from ...core.errors import LimitExceeded
from ...core.limits import Limits

# Reads can be large, so a client has only so many in memory at once.
READS_AT_ONCE = 4


class Reads:
    """`async with` this around a read. It also waits while too much of earlier responses lies unread."""

    def __init__(self, unread_limit: int) -> None:
        self._unread_limit = unread_limit
        self._running = self._unread = 0
        self._waiting = trio.lowlevel.ParkingLot()

    async def __aenter__(self) -> None:
        while self._running >= READS_AT_ONCE or self._unread > self._unread_limit:
            await self._waiting.park()
        self._running += 1

    async def __aexit__(self, *exc_info: object) -> None:
        self._running -= 1
        self._waiting.unpark_all()

    @contextmanager
    def unread(self, size: int) -> Iterator[None]:
        self._unread += size
        try:
            yield
        finally:
            self._unread -= size
            self._waiting.unpark_all()


class Allowance:
    def __init__(self, limits: Limits) -> None:
        self.reads = Reads(limits.message_bytes)
        self._limits = limits
        self._requests = self._bytes = self._watches = 0
        self._request_ended = trio.lowlevel.ParkingLot()
        self._rested_at = -1e9

    async def pace(self) -> None:
        """Each request uses up a share of time. Up to a second of it can be saved for a burst."""
        now = trio.current_time()
        self._rested_at = max(self._rested_at, now - 1) + 1 / self._limits.requests_per_second
        if self._rested_at > now:
            await trio.sleep_until(self._rested_at)

    async def admit(self) -> None:
        """Slow down a client that is past its rate, or has too much in hand."""
        await self.pace()
        while self._requests >= self._limits.open_requests or self._bytes > self._limits.message_bytes:
            await self._request_ended.park()

    def begin_request(self, size: int) -> None:
        self._requests += 1
        self._bytes += size

    def end_request(self, size: int) -> None:
        self._requests -= 1
        self._bytes -= size
        if self._request_ended:
            self._request_ended.unpark_all()

    async def wait_idle(self) -> None:
        while self._requests:
            await self._request_ended.park()

    def begin_watch(self) -> None:
        if self._watches >= (limit := self._limits.subscriptions):
            raise LimitExceeded(f"this client has too many subscriptions: the limit is {limit:,}")
        self._watches += 1

    def end_watch(self) -> None:
        self._watches -= 1
