"""One HTTP/1.1 connection whose response can be read without awaiting, so one task can read many."""

import os
import ssl
from contextlib import suppress

import httptools
import trio

READ_BYTES = 2**16
# With this much unread, the rest is left in the socket.
BACKLOG_BYTES = 2**20


class _Response:
    """httptools calls the `on_` methods."""

    def __init__(self) -> None:
        self.body = bytearray()
        self.on_body = self.body.extend
        self.on_message_begin()

    def on_message_begin(self) -> None:
        self.headers: dict[str, str] = {}
        self.has_head = self.complete = False

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        self.has_head = True

    def on_message_complete(self) -> None:
        self.complete = True


class Connection:
    def __init__(self, stream: trio.SocketStream, timeout: float) -> None:
        self.fd = stream.socket.fileno()
        self.status = 0
        self._stream = stream
        self._timeout = timeout
        self._tls: ssl.SSLObject | None = None
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._ended = False
        self._error: Exception | None = None

    @property
    def headers(self) -> dict[str, str]:
        return self._response.headers

    @property
    def unread(self) -> int:
        return len(self._response.body)

    @property
    def over(self) -> bool:
        """Whether nothing more of the response will come."""
        return self._ended or (self._response.complete and self.status > 0)

    async def start_tls(self, context: ssl.SSLContext, host: str) -> None:
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        while True:
            try:
                return self._tls.do_handshake()  # Its last bytes go out with the request.
            except ssl.SSLWantReadError:
                await self._stream.send_all(self._outgoing.read())
            if not (data := await self._stream.receive_some()):
                raise ConnectionError("it closed during the TLS handshake")
            self._incoming.write(data)

    async def request(self, data: bytes) -> None:
        """Send a whole request, and wait for the head of its response."""
        self.status, self._response = 0, _Response()
        self._parser = httptools.HttpResponseParser(self._response)
        if self._tls is not None:
            self._tls.write(data)
            data = self._outgoing.read()
        # A server may refuse a large request, and say why, before it has read it all.
        with trio.fail_after(self._timeout), suppress(trio.BrokenResourceError):
            await self._stream.send_all(data)
        del data  # It may be large, and the wait long.
        while not self.status:
            self._check()
            await self.wait()

    async def wait(self) -> None:
        """Wait for more bytes, and take them in."""
        with trio.fail_after(self._timeout):
            await trio.lowlevel.wait_readable(self.fd)
        self.take_in()

    def take_in(self) -> bool:
        """Read what has arrived. Returns whether the reader is needed now. An error is kept for `take`."""
        response = self._response
        try:
            if data := os.read(self.fd, READ_BYTES):
                self._parser.feed_data(data if self._tls is None else self._decrypt(self._tls, data))
            else:
                self._ended = True
        except BlockingIOError:
            pass
        except (OSError, httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._ended, self._error = True, error.with_traceback(None)
        if not self.status and response.has_head and (status := self._parser.get_status_code()) >= 200:
            self.status = status
        return self._ended or response.complete or len(response.body) >= BACKLOG_BYTES

    def _decrypt(self, tls: ssl.SSLObject, data: bytes) -> bytes:
        self._incoming.write(data)
        plain = b""
        with suppress(ssl.SSLWantReadError):
            while self._incoming.pending and not self._ended:
                plain += (record := tls.read(READ_BYTES))
                self._ended = not record
        return plain

    def take(self) -> bytes:
        """The body that has been read since the last time."""
        if not (data := bytes(self._response.body)):
            self._check()
        self._response.body.clear()
        return data

    def _check(self) -> None:
        if not self._ended or (self.status and self._response.complete):
            return
        # A body with no stated length ends with its connection.
        if self._error or not self.status or {"content-length", "transfer-encoding"} & self.headers.keys():
            raise ConnectionError(str(self._error or "the server closed it early"))

    def may_keep(self) -> bool:
        closes = "close" in self.headers.get("connection", "").lower()
        return not (self._ended or closes) and self._parser.get_http_version() == "1.1"

    def is_ready(self) -> bool:
        """For a kept connection: whether its last response has ended, and the server has not hung up."""
        self.take_in()
        return self._response.complete and not self._ended

    def close(self) -> None:
        os.close(
            self._stream.socket.detach()
        )  # Trio's own way needs a running loop, which a finalizer lacks.
