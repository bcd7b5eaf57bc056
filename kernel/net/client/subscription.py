"""A subscription at the client. Its cursor outlives any connection, and the server's log is its buffer."""

from collections.abc import Sequence
from typing import Self

import trio

from ... import aio
from ...core.codec import known_events
from ...core.errors import InvalidInput, KernelError
from ...core.events import Event
from ...core.values import Json, check_count, check_name
from ...runtime.interface import Subscription
from .channel import Channel, error_from
from .supervisor import Supervisor


class RemoteSubscription(Subscription):
    def __init__(self, supervisor: Supervisor, session: Json, after: int | None, turn: str | None) -> None:
        super().__init__()
        self._supervisor, self._session, self._turn = supervisor, session, turn
        self._cursor = after  # The last event received, whether or not it has been read.
        self._feed: tuple[Channel, int] | None = None
        self._received: list[Event] = []
        self._received_bytes = 0
        self._entered = self._begun = self._over = False
        self._error: KernelError | None = None
        self._deadline: float | None = None
        self._woken = trio.lowlevel.ParkingLot()
        self.after = 0  # Where it began, once entered.

    @aio.either_side
    async def __aenter__(self) -> Self:
        await trio.lowlevel.checkpoint_if_cancelled()
        if self._cursor is not None:
            check_count(self._cursor, "after")
        if self._turn is not None:
            check_name(self._turn, "the turn id")
        self._entered = True
        try:
            while not self._begun:
                await self._advance()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._entered = False
        self._received.clear()
        self._pause()
        self._woken.unpark_all()

    @aio.either_side
    async def _fetch(self) -> Sequence[Event]:
        await trio.lowlevel.checkpoint_if_cancelled()
        self._deadline = None  # Each read has its own patience, however the last one ended.
        while not self._received:
            if self._over:
                return ()
            if not self._entered:
                raise InvalidInput("a subscription can only be read inside its `async with` block")
            await self._advance()
        events, self._received, self._received_bytes = self._received, [], 0
        return events

    async def _advance(self) -> None:
        """Wait for news, first subscribing from the cursor if nothing is feeding this."""
        if self._error is not None:
            raise self._error
        if self._feed is not None:
            return await self._woken.park()
        self._deadline = self._deadline or self._supervisor.deadline()
        channel = await self._supervisor.channel(self._deadline)
        if self._entered and self._feed is None:
            params = self._session | {"after": self._cursor, "turn": self._turn}
            self._feed = channel, channel.request("subscribe", params, self._receive)

    def _pause(self) -> None:
        if self._feed is not None:
            (channel, id), self._feed = self._feed, None
            channel.unsubscribe(id)

    def _receive(self, message: Json) -> None:
        assert self._feed is not None
        channel, id = self._feed
        self._woken.unpark_all()
        if message is None:
            self._feed = None
        elif "result" in message:
            self._cursor, self._deadline = message["result"]["after"], None
            if not self._begun:
                self._begun, self.after = True, self._cursor
        elif "error" in message:
            self._error, self._feed = error_from(message["error"]), None
            channel.forget(id)
        else:
            try:
                events = known_events(message["events"])
            except InvalidInput as error:
                # Reconnecting would only bring the same event again.
                self._error = InvalidInput(f"the server may be newer than this client: {error}")
                return self._pause()
            if message["events"]:
                self._received += events
                self._received_bytes += channel.last_size
                self._cursor = message["events"][-1]["seq"]
            if message.get("done"):
                self._over, self._feed = True, None
                channel.forget(id)
            elif self._received_bytes > self._supervisor.limits.subscriber_bytes:
                self._pause()
