"""HTTP/1.1 over a Trio stream, by h11."""

from collections.abc import Callable
from http import HTTPStatus
from urllib.parse import unquote

import h11
import trio

from .exchange import ClientGone, Head
from .messages import Refusal, Request

HEAD_BYTES = 32 * 1024
RECEIVE_BYTES = 64 * 1024


class HttpPeer:
    """The `Exchange` of each request on one connection. Only a trusted client's connection is kept open."""

    def __init__(self, stream: trio.abc.Stream, on_trust: Callable[[], None]) -> None:
        # What was read up to the end of the request's head, for a WebSocket to read again.
        self.opening = b""
        self._stream, self._on_trust = stream, on_trust
        self._parser = h11.Connection(h11.SERVER, HEAD_BYTES)
        self._trusted = self._head_only = False

    def reuse(self) -> bool:
        """Get ready for another request, if there can be one."""
        if reusable := self._parser.our_state is self._parser.their_state is h11.DONE:
            self._parser.start_next_cycle()
            self._trusted = False
        return reusable

    async def next_request(self) -> Request:
        self.opening = self._parser.trailing_data[0]
        while (event := self._parse()) is h11.NEED_DATA:
            self.opening += await self._receive(HEAD_BYTES)
        if not isinstance(event, h11.Request):
            raise ClientGone
        self._head_only = event.method == b"HEAD"
        path, _, query = event.target.partition(b"?")
        return Request.of(event.method.decode(), unquote(path), query, event.headers)

    def trust(self) -> None:
        self._trusted = True
        self._on_trust()

    async def read(self) -> bytes:
        if self._parser.they_are_waiting_for_100_continue:
            await self._send(h11.InformationalResponse(status_code=100, headers=[]))
        while (event := self._parse()) is h11.NEED_DATA:
            await self._receive(RECEIVE_BYTES)
        return bytes(event.data) if isinstance(event, h11.Data) else b""

    async def write(self, head: Head | None, data: bytes, more: bool) -> None:
        events: list[h11.Event] = []
        if head is not None:
            status, headers = head
            if not self._trusted or self._parser.their_state is not h11.DONE:
                headers = [*headers, (b"connection", b"close")]
            events.append(h11.Response(status_code=status, headers=headers, reason=HTTPStatus(status).phrase))
        if data and not self._head_only:
            events.append(h11.Data(data))
        if not more:
            events.append(h11.EndOfMessage())
        await self._send(*events)

    async def wait_gone(self) -> None:
        while len(self._parser.trailing_data[0]) < HEAD_BYTES:
            if not await self._receive(HEAD_BYTES):
                return
        await trio.sleep_forever()  # It has sent later requests ahead. A keep-alive will find it gone.

    def _parse(self) -> object:
        try:
            return self._parser.next_event()
        except h11.RemoteProtocolError as error:
            raise Refusal(error.error_status_hint, "this is not a valid HTTP request") from None

    async def _receive(self, size: int) -> bytes:
        try:
            data = bytes(await self._stream.receive_some(size))
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            raise ClientGone from None
        self._parser.receive_data(data)
        return data

    async def _send(self, *events: h11.Event) -> None:
        try:
            await self._stream.send_all(b"".join(self._parser.send(event) or b"" for event in events))
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            raise ClientGone from None
