"""One WebSocket, at either end: trio-websocket reading, over an outbox that does all the writing."""

import contextlib
from collections.abc import Awaitable, Callable, Sequence

import h11
import trio
from trio_websocket import ConnectionClosed, WebSocketConnection
from wsproto.connection import ConnectionState
from wsproto.events import CloseConnection, Event, Ping, Pong
from wsproto.utilities import ProtocolError

from ...exception_groups import plain_errors
from .deflate import Deflating
from .outbox import Flusher, Outbox
from .sockets import CLOSE_SECONDS, NORMAL

# Also bounds what one read can inflate to: about a thousand times this.
RECEIVE_BYTES = 16 * 1024


class Link(WebSocketConnection):
    """A `Socket`. A client's has a `host` and `path`. A server's has the bytes already read from `stream`."""

    def __init__(
        self,
        stream: trio.abc.Stream,
        *,
        message_bytes: int,
        outbox_bytes: int,
        unread: bytes = b"",
        flusher: Flusher | None = None,
        host: str | None = None,
        path: str | None = None,
        headers: Sequence[tuple[bytes, bytes]] = (),
    ) -> None:
        self.outbox = Outbox(stream, outbox_bytes, unread, flusher)
        self.room = self.outbox.room
        self._framing = Deflating(client=host is not None)
        super().__init__(
            self.outbox,
            self._framing,
            host=host,
            path=path,
            client_extra_headers=list(headers),
            max_message_size=message_bytes,
            receive_buffer_size=RECEIVE_BYTES,
        )
        # Whether the reader is busy with a message, so that the peer's silence shows nothing.
        self.occupied = False
        self._transport = stream
        self._whole, self._talking = trio.CancelScope(), trio.CancelScope()
        self._farewell = CloseConnection(NORMAL)

    async def run(self, talk: Callable[[], Awaitable[None]], subprotocol: str | None = None) -> None:
        """Closes the stream at once, so that requests which are left behind do not keep the peer waiting."""
        try:
            await self._run(talk, subprotocol)
        finally:
            await trio.aclose_forcefully(self._transport)

    async def _run(self, talk: Callable[[], Awaitable[None]], subprotocol: str | None) -> None:
        with plain_errors(), self._whole:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self.outbox.drain)
                with plain_errors(), self._talking, contextlib.suppress(ConnectionClosed):
                    await self._talk(talk, subprotocol)
                self._whole.relative_deadline = CLOSE_SECONDS
                self._put(self._farewell)
                self.outbox.finish()
            if self._wsproto.state is ConnectionState.LOCAL_CLOSING:
                await linger(self._transport)

    async def receive(self) -> str | bytes | None:
        self.occupied = False
        try:
            message = await self.get_message()
        except ConnectionClosed:
            return None
        self.occupied = True
        return message

    def send(self, text: bytes) -> None:
        if self._wsproto.state is ConnectionState.OPEN:
            self.outbox.put(self._framing.frame(text))

    def probe(self) -> None:
        self._put(Ping())

    def reassure(self) -> None:
        """Show the peer that this end is alive, and ask for nothing back."""
        self._put(Pong())

    def close(self, code: int = NORMAL, reason: str = "") -> None:
        self._farewell = CloseConnection(code, reason)
        self._talking.cancel()

    def abort(self) -> None:
        self._whole.cancel()

    def _put(self, event: Ping | Pong | CloseConnection) -> None:
        if self._wsproto.state is ConnectionState.OPEN:
            self.outbox.put(self._wsproto.send(event))

    async def _send(self, event: Event) -> None:
        # With no lock to wait for, so that a frame is never encoded and then lost to a cancellation.
        await self.outbox.send_all(self._wsproto.send(event))

    async def _handle_close_connection_event(self, event: CloseConnection) -> None:
        # While still open, this event means a frame that cannot be parsed. The base class would not say so.
        self._put(event)
        await super()._handle_close_connection_event(event)

    async def _talk(self, talk: Callable[[], Awaitable[None]], subprotocol: str | None) -> None:
        with plain_errors():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._read)
                if self.is_server:
                    await (await self._get_request()).accept(subprotocol=subprotocol)
                await self._open_handshake.wait()
                await talk()
                nursery.cancel_scope.cancel()

    async def _read(self) -> None:
        # Each of these is how some malformed handshake, or a frame after the close, comes out.
        with contextlib.suppress(ProtocolError, h11.ProtocolError, ValueError):
            await self._reader_task()
        if not self._open_handshake.is_set():
            self._talking.cancel()


async def linger(stream: trio.abc.Stream) -> None:
    """Read until the peer hangs up. Closing with bytes unread would reset it, and lose our last words."""
    with contextlib.suppress(trio.BrokenResourceError, trio.ClosedResourceError):
        if isinstance(stream, trio.abc.HalfCloseableStream):
            await stream.send_eof()
        while await stream.receive_some():
            pass
