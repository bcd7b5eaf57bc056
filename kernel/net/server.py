"""The server: it listens, lets in those who may come in, and hands each connection to a protocol."""

import secrets
import ssl
import traceback
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from urllib.parse import quote

import trio

from ..core.errors import InvalidInput
from ..core.values import check_count
from ..exception_groups import plain_errors
from ..runtime.kernel import LocalKernel
from . import http
from .access import OPERATOR, Access, Authorize, Principal, identify
from .connection import PARTING_SECONDS, TICK_SECONDS, Connection, Protocol, log
from .errors import CannotListen
from .link import CLOSE_SECONDS, GOING_AWAY, SERVER_FAULT, TOKEN_REFUSED, Link
from .methods import NATIVE
from .outbox import Flusher
from .wire import check_tls, check_token

LOOPBACK = "127.0.0.1"
# Past this many sockets that have yet to show a token, the oldest is dropped, so that they lock nobody out.
STRANGERS = 4096
RECHECK_SECONDS = 60
UNCHECKED = "the server could not check the token"
# An address that means "all of them" is not one that a browser can visit.
_VISITABLE = {"": LOOPBACK, "0.0.0.0": LOOPBACK, "::": "::1"}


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
        kernel: LocalKernel,
        host: str,
        port: int,
        token: str | None,
        authorize: Authorize | None,
        protocol: Protocol,
        tls: ssl.SSLContext | None,
        origins: set[str],
    ) -> None:
        self.port = port
        self.token = token
        self.url = _url("wss" if tls else "ws", host, port)
        self._kernel = kernel
        self._host = host
        self._authorize = authorize
        self._protocols = {NATIVE.path: NATIVE, protocol.path: protocol}
        self._tls = tls
        self._origins = origins
        self._flusher = Flusher()
        self._connections: dict[Connection, None] = {}
        self._greeting: dict[trio.CancelScope, None] = {}
        self._stopping = False

    @property
    def console_url(self) -> str:
        """The token is in the fragment, which a browser sends to nobody."""
        fragment = f"#token={quote(self.token, safe='')}" if self.token else ""
        host = _VISITABLE.get(self._host, self._host)
        return f"{_url('https' if self._tls else 'http', host, self.port)}/{fragment}"

    def attach(self, stream: trio.abc.Stream) -> None:
        """Serve a stream as if a listener had accepted it."""
        self._nursery.start_soon(self._serve, stream, name="connection")

    @property
    def _healthy(self) -> bool:
        return self._kernel.healthy and not self._stopping

    async def _run(
        self, listeners: Sequence[trio.SocketListener], started: trio.Event, stop: trio.Event
    ) -> None:
        # Shielded, so that cancelling the server's block still says goodbye.
        with trio.CancelScope(shield=True) as scope:
            async with trio.open_nursery() as self._nursery:
                async with trio.open_nursery() as chores:
                    chores.start_soon(self._keep_time)
                    chores.start_soon(self._flusher.run)
                    if listeners:
                        accept = partial(trio.serve_listeners, handler_nursery=self._nursery)
                        chores.start_soon(accept, self._serve, list(listeners))
                    started.set()
                    await stop.wait()
                    chores.cancel_scope.cancel()
                self._stopping = True
                scope.relative_deadline = CLOSE_SECONDS
                for greeting in self._greeting:
                    greeting.cancel()
                for connection in self._connections:
                    self._nursery.start_soon(connection.leave)

    async def _keep_time(self) -> None:
        while True:
            await trio.sleep(TICK_SECONDS)
            for connection in self._connections:
                connection.tick()

    async def _serve(self, stream: trio.abc.Stream) -> None:
        if self._tls:
            stream = trio.SSLStream(stream, self._tls, server_side=True, https_compatible=True)
        if len(self._greeting) >= STRANGERS:
            del self._greeting[oldest := next(iter(self._greeting))]
            oldest.cancel()
        greeting = trio.move_on_after(self._kernel.limits.handshake_seconds)
        self._greeting[greeting] = None
        try:
            admitted = None
            with greeting, suppress(trio.BrokenResourceError, trio.ClosedResourceError):
                admitted = await self._greet(stream)
            self._greeting.pop(greeting, None)
            if admitted:
                await self._converse(stream, *admitted)
        except Exception:
            log.exception("a connection failed")
        finally:
            self._greeting.pop(greeting, None)
            await trio.aclose_forcefully(stream)

    async def _greet(self, stream: trio.abc.Stream) -> tuple[http.Request, Principal | None] | None:
        """Answer a plain request or refuse one, or else return the WebSocket request and who made it."""
        try:
            request = await http.read_request(stream)
            if request.headers.get("upgrade", "").lower() == "websocket":
                return request, await self._admit(request)
            await http.serve_page(stream, request, self._healthy)
        except http.Refusal as refusal:
            log.info("refused a request: %s", refusal)
            await http.refuse(stream, refusal)
        return None

    async def _admit(self, request: http.Request) -> Principal | None:
        request.check_origin(self._origins, self._host, self._tls is not None)
        if request.path not in self._protocols:
            raise http.Refusal(404, f"WebSockets are served at {' and '.join(self._protocols)}")
        principal = await self._identify(token := request.token)
        if not self._healthy:
            raise http.Refusal(503, "the server is stopping, or cannot reach its store")
        if len(self._connections) >= (limit := self._kernel.limits.connections):
            raise http.Refusal(503, f"the server has too many connections: the limit is {limit:,}")
        # A page cannot see an HTTP status, so it is told by a close code.
        if principal is None and http.SUBPROTOCOL not in request.subprotocols:
            raise http.Refusal(401, "the token was refused" if token else "a token is required")
        return principal

    async def _identify(self, token: str | None) -> Principal | None:
        try:
            return await identify(token, self.token, self._authorize)
        except Exception as error:
            trace = "".join(traceback.format_exception(error))
            for written in (str(token), repr(token)[1:-1]):
                trace = trace.replace(written, "[token]")
            log.error("the authorize hook failed\n%s", trace)
            raise http.Refusal(500, UNCHECKED) from None

    async def _recheck(self, token: str | None, access: Access, link: Link, scope: trio.CancelScope) -> None:
        """Heartbeats can keep a connection for ever, and it must not outlast its token."""
        with scope:
            while True:
                await trio.sleep(RECHECK_SECONDS)
                try:
                    with trio.fail_after(self._kernel.limits.handshake_seconds):
                        who = await self._identify(token)
                except (http.Refusal, trio.TooSlowError):
                    return link.close(SERVER_FAULT, UNCHECKED)
                if who is None:
                    return await _turn_away(link)
                if who.name != access.principal:
                    return link.close(GOING_AWAY, "the token now stands for someone else")
                access.renew(who)

    async def _converse(self, stream: trio.abc.Stream, request: http.Request, who: Principal | None) -> None:
        limits = self._kernel.limits
        link = Link(
            stream,
            message_bytes=limits.message_bytes,
            outbox_bytes=limits.outbox_bytes,
            unread=request.raw,
            flusher=self._flusher,
        )
        subprotocol = http.SUBPROTOCOL if http.SUBPROTOCOL in request.subprotocols else None
        if who is None:
            return await link.run(partial(_turn_away, link), subprotocol)
        log.debug("%r connected", who.name)
        async with trio.open_nursery() as requests:
            connection = Connection(link, Access(self._kernel, who), limits, requests)
            self._connections[connection] = None
            rechecking = trio.CancelScope()
            if who is not OPERATOR:
                requests.start_soon(self._recheck, request.token, connection.access, link, rechecking)
            try:
                await link.run(partial(connection.talk, self._protocols[request.path]), subprotocol)
            finally:
                rechecking.cancel()
                del self._connections[connection]
                await trio.aclose_forcefully(stream)
            requests.cancel_scope.relative_deadline = PARTING_SECONDS
        log.debug("%r disconnected", who.name)


async def _turn_away(link: Link) -> None:
    log.info("closing a connection: the token was refused")
    link.close(TOKEN_REFUSED, "the token was refused")


@asynccontextmanager
async def serve(
    kernel: LocalKernel,
    *,
    host: str = LOOPBACK,
    port: int = 0,
    token: str | None = None,
    authorize: Authorize | None = None,
    protocol: Protocol = NATIVE,
    tls: ssl.SSLContext | None = None,
    origins: Iterable[str] = (),
    listeners: Sequence[trio.SocketListener] | None = None,
) -> AsyncIterator[Server]:
    """Serve `kernel` for the length of the block. With neither `token` nor `authorize`, a token is made."""
    if token is not None:
        check_token(token)
    elif authorize is None:
        token = secrets.token_urlsafe(24)
    if authorize is not None and not callable(authorize):
        raise InvalidInput(f"authorize must be a function of a token, not {type(authorize).__name__}")
    check_tls(tls, server=True)
    if isinstance(origins, str):
        raise InvalidInput(f"origins must be a list, such as [{origins!r}]")
    origins = set(map(http.as_origin, origins))
    if listeners is None:
        listeners = await listen(host, port)
    elif listeners and host == LOOPBACK:
        host = listeners[0].socket.getsockname()[0]
    if listeners:
        port = listeners[0].socket.getsockname()[1]
    server = Server(kernel, host, port, token, authorize, protocol, tls, origins)
    started, stop = trio.Event(), trio.Event()
    with plain_errors():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(server._run, listeners, started, stop)
            try:
                await started.wait()
                yield server
            finally:
                stop.set()
