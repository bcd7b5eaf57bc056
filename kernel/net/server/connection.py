"""An authenticated WebSocket at the server: what every protocol is given."""

from collections.abc import Awaitable, Callable

import trio
from attrs import frozen

from ..websocket.sockets import GOING_AWAY, NOT_TEXT, SERVER_FAULT, Socket
from .access import Access
from .allowance import Allowance

Task = Callable[[], Awaitable[None]]


@frozen
class Protocol:
    """A language spoken at `path`. `begin` gives each connection the function that takes its messages.

    That function is awaited for one message at a time, in order, so it passes anything slow to
    `Connection.spawn` or `Connection.watch`. An exception from any of them closes that connection alone.
    """

    path: str
    begin: Callable[["Connection"], Callable[[str], Awaitable[None]]]


class Connection:
    def __init__(self, socket: Socket, access: Access, requests: trio.Nursery) -> None:
        self.access = access
        self.limits = access.limits
        self.allowance = Allowance(access.limits)
        # Queues one text message, given as UTF-8. Whoever sends without end awaits `room` between messages.
        self.send = socket.send
        self.room = socket.room
        self._socket = socket
        self._requests = requests
        self._watchers: trio.Nursery | None = None
        self._message_size = 0

    def spawn(self, task: Task) -> None:
        """Run a request in a task of its own, which a disconnect does not cut short."""
        self.allowance.begin_request(self._message_size)
        self._requests.start_soon(self._request, task, self._message_size, name="request")

    def watch(self, task: Task) -> trio.CancelScope:
        """Run a task that may wait without end, until the connection closes or its scope is cancelled."""
        scope = trio.CancelScope()
        if self._watchers is not None:
            self.allowance.begin_watch()
            self._watchers.start_soon(self._watch, task, scope, name="subscription")
        return scope

    async def talk(self, protocol: Protocol) -> None:
        async with trio.open_nursery() as watchers:
            self._watchers = watchers
            try:
                await self._read(protocol.begin(self))
            except Exception as error:
                self._fail(error)
            finally:
                self._watchers = None
            watchers.cancel_scope.cancel()

    async def leave(self) -> None:
        """The server is stopping: close once the requests in hand have their replies."""
        await self.allowance.wait_idle()
        self._socket.close(GOING_AWAY, "the server is stopping")

    async def admit(self) -> None:
        """Slow down a connection that is past its allowance, or is not reading its replies."""
        await self.allowance.admit()
        await self.room()

    async def _read(self, receive: Callable[[str], Awaitable[None]]) -> None:
        while isinstance(message := await self._socket.receive(), str):
            self._message_size = len(message)
            await self.admit()
            await receive(message)
        if message is not None:
            self._socket.close(NOT_TEXT, "messages must be text")

    async def _request(self, task: Task, size: int) -> None:
        try:
            await task()
        except Exception as error:
            self._fail(error)
        finally:
            self.allowance.end_request(size)

    async def _watch(self, task: Task, scope: trio.CancelScope) -> None:
        try:
            with scope:
                await task()
        except Exception as error:
            self._fail(error)
        finally:
            self.allowance.end_watch()

    def _fail(self, error: Exception) -> None:
        self._socket.close(SERVER_FAULT, self.access.public(error).code)
