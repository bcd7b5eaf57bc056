"""Requests on our own connections, straight to the server or through a plain HTTP proxy."""

import base64
import ssl
import time
import weakref
from collections import deque
from collections.abc import Mapping
from functools import partial

import h11
import httpx2
import orjson
import trio

from ...core.values import Json
from . import beat
from .base import CONNECT_SECONDS, Reader, Response
from .connection import Connection

# Less than the five seconds after which many servers hang up.
IDLE_SECONDS = 4.0
_REDIRECTS = (301, 302, 303, 307, 308)


class Unusual(Exception):
    """The response is a redirect or is compressed, which takes a full HTTP client."""


class Direct:
    def __init__(
        self, url: httpx2.URL, headers: Mapping[str, str], proxy: httpx2.URL | None, timeout: float
    ) -> None:
        self._url, self._proxy, self._timeout = url, proxy, timeout
        self._tls: ssl.SSLContext | None = httpx2.create_ssl_context() if url.scheme == "https" else None
        fields = {"host": url.netloc.decode(), **headers, "accept-encoding": "identity"}
        fields |= _basic("authorization", url)
        target = url.raw_path
        if proxy is not None and self._tls is None:
            target, fields = b"http://" + url.netloc + target, fields | _basic("proxy-authorization", proxy)
        self._head = _head("POST", target, fields).removesuffix(b"\r\n")
        self._idle: deque[tuple[float, Connection]] = deque()
        weakref.finalize(self, _close_older, self._idle, float("inf"))

    async def post(self, body: Json, reader: Reader) -> None:
        if (kept := self._kept()) is not None:
            try:
                return await self._post(kept, body, reader)
            except ConnectionError:
                if kept.status:
                    raise
                # The server hung up just as the request went out, as llama.cpp does after each stream.
        await self._post(await self._connect(), body, reader)

    async def _post(self, connection: Connection, body: Json, reader: Reader) -> None:
        keep = False
        try:
            await connection.request(self._request(orjson.dumps(body)))
            status, headers = connection.status, connection.headers
            if status in _REDIRECTS or headers.get("content-encoding", "identity") != "identity":
                raise Unusual
            await reader(Response(status, headers, partial(_read, connection), on_beat=True))
            keep = connection.may_keep()
        except trio.TooSlowError:
            raise TimeoutError from None
        finally:
            beat.release(connection)
            if keep:
                self._idle.append((time.monotonic(), connection))
            else:
                connection.close()

    def _request(self, data: bytes) -> bytes:
        return b"%bcontent-length: %d\r\n\r\n%b" % (self._head, len(data), data)

    def _kept(self) -> Connection | None:
        _close_older(self._idle, time.monotonic() - IDLE_SECONDS)
        while self._idle:
            if (connection := self._idle.pop()[1]).is_ready():
                return connection
            connection.close()
        return None

    async def _connect(self) -> Connection:
        host, port = _place(self._proxy or self._url)
        try:
            with trio.fail_after(min(self._timeout, CONNECT_SECONDS)):
                connection = Connection(await trio.open_tcp_stream(host, port), self._timeout)
                try:
                    if self._tls is not None:
                        await self._tunnel(connection)
                        await connection.start_tls(self._tls, _place(self._url)[0])
                except BaseException:
                    connection.close()
                    raise
        except (OSError, trio.BrokenResourceError, trio.TooSlowError) as error:
            raise ConnectionError(str(error) or "no answer in time") from None
        return connection

    async def _tunnel(self, connection: Connection) -> None:
        if self._proxy is not None:
            host, port = _place(self._url)
            target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
            fields = {"host": target, **_basic("proxy-authorization", self._proxy)}
            await connection.request(_head("CONNECT", target.encode(), fields))
            if connection.status >= 300:
                raise ConnectionError(f"the proxy answered {connection.status}")


async def _read(connection: Connection, flowing: bool) -> bytes:
    if flowing and not connection.over:
        await beat.next_beat(connection)
    if not (connection.unread or connection.over):
        beat.release(connection)  # It has gone quiet, so whatever comes next is wanted at once.
        while not (connection.unread or connection.over):
            await connection.wait()
    return connection.take()


def _place(url: httpx2.URL) -> tuple[str, int]:
    return url.raw_host.decode(), url.port or (443 if url.scheme == "https" else 80)


def _basic(header: str, url: httpx2.URL) -> dict[str, str]:
    secret = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
    return {header: f"Basic {secret}"} if url.userinfo else {}


def _head(method: str, target: bytes, fields: Mapping[str, str]) -> bytes:
    request = h11.Request(method=method, target=target, headers=list(fields.items()))
    return h11.Connection(h11.CLIENT).send(request)


def _close_older(idle: deque[tuple[float, Connection]], moment: float) -> None:
    while idle and idle[0][0] < moment:
        idle.popleft()[1].close()
