"""An authenticated connection at the server: what every protocol is given, and the limits that it meets."""

import logging
from collections.abc import Awaitable, Callable

import trio
from attrs import frozen
from trio_websocket import ConnectionClosed

from ..core.errors import KernelError, LimitExceeded
from ..core.limits import Limits
from .access import Access
from .errors import InternalError
from .link import GOING_AWAY, NOT_TEXT, SERVER_FAULT, Link

log = logging.getLogger("kernel.net")

Task = Callable[[], Awaitable[None]]
# How long the requests that a connection leaves behind get to finish.
PARTING_SECONDS = 5
TICK_SECONDS = 2


@frozen
class Protocol:
    """A language spoken at `path`. `begin` gives each connection the function that takes its messages.

    That function is awaited for one message at a time, in order, so it passes anything slow to
    `Connection.spawn` or `Connection.watch`. An exception from any of them closes that connection alone.
    """

    path: str
    begin: Callable[["Connection"], Callable[[str], Awaitable[None]]]


def public(error: Exception) -> KernelError:
    """What a client may be told. Anything unexpected goes to the log, and no further."""
    if isinstance(error, KernelError):
        return error
    log.error("a request failed", exc_info=error)
    return InternalError("the server failed on this request; its log has the cause")


class Connection:
    def __init__(self, link: Link, access: Access, limits: Limits, requests: trio.Nursery) -> None:
        self.access = access
        self.limits = limits
        # Queues one text message, given as UTF-8. Whoever sends without end awaits `room` between messages.
        self.send = link.send
        self.room = link.outbox.room
        self._link = link
        self._requests = requests
        self._watchers: trio.Nursery | None = None
        self._watches = 0
        self._open_requests = self._open_bytes = self._message_size = 0
        self._request_ended = trio.lowlevel.ParkingLot()
        self._rested_at = -1e9
        self._listening = True
        self._reads = self._writes = 0
        self._silent_seconds = self._stuck_seconds = 0.0

    def spawn(self, task: Task) -> None:
        """Run a request in a task of its own, which a disconnect does not cut short."""
        self._open_requests += 1
        self._open_bytes += self._message_size
        self._requests.start_soon(self._request, task, self._message_size, name="request")

    def watch(self, task: Task) -> trio.CancelScope:
        """Run a task that may wait without end, until the connection closes or its scope is cancelled."""
        if self._watches >= self.limits.subscriptions:
            raise LimitExceeded(
                f"this connection has too many subscriptions: the limit is {self.limits.subscriptions:,}"
            )
        scope = trio.CancelScope()
        if self._watchers is not None:
            self._watches += 1
            self._watchers.start_soon(self._watch, task, scope, name="subscription")
        return scope

    async def talk(self, protocol: Protocol) -> None:
        async with trio.open_nursery() as watchers:
            self._watchers = watchers
            try:
                await self._read(protocol.begin(self))
            except ConnectionClosed:
                pass
            except Exception as error:
                self._fail(error)
            finally:
                self._watchers = None
            watchers.cancel_scope.cancel()

    async def leave(self) -> None:
        """The server is stopping: close once the requests in hand have their replies."""
        while self._open_requests:
            await self._request_ended.park()
        self._link.close(GOING_AWAY, "the server is stopping")

    def tick(self) -> None:
        """Keep up the heartbeat, and drop a peer that has gone silent or has stopped reading."""
        link, outbox, limit = self._link, self._link.outbox, self.limits.silence_seconds
        heard, wrote = outbox.reads != self._reads or not self._listening, outbox.writes != self._writes
        self._reads, self._writes = outbox.reads, outbox.writes
        # A write that keeps blocking and keeps moving shows a reader, whose pong is stuck behind it.
        self._silent_seconds = 0 if heard or (wrote and outbox.busy) else self._silent_seconds + TICK_SECONDS
        self._stuck_seconds = self._stuck_seconds + TICK_SECONDS if outbox.busy and not wrote else 0
        if max(self._silent_seconds, self._stuck_seconds) > limit:
            log.info("dropping a connection that has not responded for %g s", limit)
            link.abort()
        elif self._silent_seconds >= limit / 3:
            link.probe()
        elif heard and not wrote:
            # Its own probe may be stuck behind a long upload, or behind requests that we have yet to read.
            link.reassure()

    async def _read(self, receive: Callable[[str], Awaitable[None]]) -> None:
        while isinstance(message := await self._link.get_message(), str):
            self._listening = False
            self._message_size = len(message)
            await self.admit()
            await receive(message)
            self._listening = True
        self._link.close(NOT_TEXT, "messages must be text")

    async def admit(self) -> None:
        """Slow down a connection that is past its rate, has too much in hand, or is not reading replies."""
        limits, now = self.limits, trio.current_time()
        # Each request uses up a share of time. Up to a second of it can be saved for a burst.
        self._rested_at = max(self._rested_at, now - 1) + 1 / limits.requests_per_second
        if self._rested_at > now:
            await trio.sleep_until(self._rested_at)
        while self._open_requests >= limits.open_requests or self._open_bytes > limits.message_bytes:
            await self._request_ended.park()
        await self.room()

    async def _request(self, task: Task, size: int) -> None:
        try:
            await task()
        except Exception as error:
            self._fail(error)
        finally:
            self._open_requests -= 1
            self._open_bytes -= size
            if self._request_ended:
                self._request_ended.unpark_all()

    async def _watch(self, task: Task, scope: trio.CancelScope) -> None:
        try:
            with scope:
                await task()
        except Exception as error:
            self._fail(error)
        finally:
            self._watches -= 1

    def _fail(self, error: Exception) -> None:
        self._link.close(SERVER_FAULT, public(error).code)
