"""A server on a port of its own: it accepts streams, and speaks HTTP or WebSocket on them for the service."""

import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Self
from urllib.parse import quote

import trio

from ... import aio
from ...core.values import check_count
from ...exception_groups import plain_errors
from ..errors import CannotListen, log
from ..http.exchange import ClientGone, refuse
from ..http.messages import Refusal, Request
from ..http.peer import HttpPeer
from ..websocket.heartbeat import TICK_SECONDS, Heartbeat
from ..websocket.link import Link, linger
from ..websocket.outbox import Flusher
from ..websocket.sockets import CLOSE_SECONDS
from .principals import Principal
from .service import Service

LOOPBACK = "127.0.0.1"
# Past this many sockets that have yet to show a token, the oldest is dropped, so that they lock nobody out.
STRANGERS = 4096
# An address that means "all of them" is not one that a browser can visit.
_VISITABLE = {"": LOOPBACK, "0.0.0.0": LOOPBACK, "::": "::1"}

_Upgrade = tuple[Request, Principal | Refusal, bytes]


@aio.either_side
async def listen(host: str = LOOPBACK, port: int = 0) -> list[trio.SocketListener]:
    """Bind now and serve later, so that a port in use is found before any turn has restarted."""
    check_count(port, "the port", 65535)
    try:
        listeners = await trio.open_tcp_listeners(port, host=host)
        if len({listener.socket.getsockname()[1] for listener in listeners}) == 1:
            return listeners
        # The host has several addresses, and each was given a free port of its own.
        port = listeners[0].socket.getsockname()[1]
        for listener in listeners:
            listener.socket.close()
        return await trio.open_tcp_listeners(port, host=host)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise CannotListen(f"cannot listen on {host}:{port}: {reason}") from None


def _url(scheme: str, host: str, port: int) -> str:
    return f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"


class Server:
    _nursery: trio.Nursery

    def __init__(
        self,
        service: Service,
        host: str,
        port: int,
        tls: ssl.SSLContext | None,
        listeners: Sequence[trio.SocketListener],
    ) -> None:
        self.port: int = listeners[0].socket.getsockname()[1] if listeners else port
        self.token = service.token
        self.url = _url("wss" if tls else "ws", host, self.port)
        self.http_url = _url("https" if tls else "http", _VISITABLE.get(host, host), self.port)
        self._service, self._tls, self._listeners = service, tls, list(listeners)
        self._flusher = Flusher()
        self._heartbeats: dict[Link, Heartbeat] = {}
        self._strangers: dict[trio.abc.Stream, trio.CancelScope] = {}

    @property
    def console_url(self) -> str:
        """The token is in the fragment, which a browser sends to nobody."""
        return f"{self.http_url}/" + (f"#token={quote(self.token, safe='')}" if self.token else "")

    def attach(self, stream: trio.abc.Stream) -> None:
        """Serve a stream as if a listener had accepted it."""
        self._nursery.start_soon(self._serve, stream, name="connection")

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        started, stop = trio.Event(), trio.Event()
        with plain_errors():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._run, started, stop)
                try:
                    await started.wait()
                    yield self
                finally:
                    stop.set()

    async def _run(self, started: trio.Event, stop: trio.Event) -> None:
        # Shielded, so that cancelling the server's block still says goodbye.
        with trio.CancelScope(shield=True) as scope:
            async with trio.open_nursery() as self._nursery:
                async with trio.open_nursery() as chores:
                    chores.start_soon(self._keep_time)
                    chores.start_soon(self._flusher.run)
                    if self._listeners:
                        accept = partial(trio.serve_listeners, handler_nursery=self._nursery)
                        chores.start_soon(accept, self._serve, self._listeners)
                    started.set()
                    await stop.wait()
                    chores.cancel_scope.cancel()
                self._service.stop()
                scope.relative_deadline = CLOSE_SECONDS
                for greeting in self._strangers.values():
                    greeting.cancel()
                for connection in self._service.connections:
                    self._nursery.start_soon(connection.leave)

    async def _keep_time(self) -> None:
        while True:
            await trio.sleep(TICK_SECONDS)
            for heartbeat in self._heartbeats.values():
                heartbeat.tick()

    async def _serve(self, stream: trio.abc.Stream) -> None:
        if self._tls:
            stream = trio.SSLStream(stream, self._tls, server_side=True, https_compatible=True)
        try:
            if upgrade := await self._speak_http(stream):
                await self._converse(stream, *upgrade)
        except Exception:
            log.exception("a connection failed")
        finally:
            await trio.aclose_forcefully(stream)

    async def _speak_http(self, stream: trio.abc.Stream) -> _Upgrade | None:
        """Answer requests until there are no more, or until one is let in as a WebSocket."""
        peer = HttpPeer(stream, partial(self._trust, stream))
        while not self._service.stopping:
            if len(self._strangers) >= STRANGERS:
                self._strangers.pop(next(iter(self._strangers))).cancel()
            greeting = self._strangers[stream] = trio.move_on_after(self._service.limits.handshake_seconds)
            try:
                with greeting, suppress(ClientGone):
                    if upgrade := await self._take_request(peer):
                        return upgrade
                    if peer.reuse():
                        continue
                    with trio.move_on_after(CLOSE_SECONDS):
                        await linger(stream)
            finally:
                self._strangers.pop(stream, None)
            break
        return None

    async def _take_request(self, peer: HttpPeer) -> _Upgrade | None:
        try:
            request = await peer.next_request()
            if request.headers.get("upgrade", "").lower() == "websocket":
                return request, await self._service.admit(request), peer.opening
            await self._service.answer(request, peer)
        except Refusal as refusal:
            await refuse(peer, refusal)
        return None

    def _trust(self, stream: trio.abc.Stream) -> None:
        if greeting := self._strangers.pop(stream, None):
            greeting.deadline = float("inf")

    async def _converse(
        self, stream: trio.abc.Stream, request: Request, who: Principal | Refusal, opening: bytes
    ) -> None:
        limits = self._service.limits
        link = Link(
            stream,
            message_bytes=limits.message_bytes,
            outbox_bytes=limits.outbox_bytes,
            unread=opening,
            flusher=self._flusher,
        )
        self._heartbeats[link] = Heartbeat(link, limits.silence_seconds)
        try:
            await self._service.converse(request, who, link)
        finally:
            del self._heartbeats[link]
