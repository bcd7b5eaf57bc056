"""What a server does with a request or a WebSocket, whatever carries it: who comes in, and to where."""

from collections.abc import Iterable, Mapping
from functools import partial

import trio

from ...core.errors import KernelClosed, KernelError, LimitExceeded
from ...runtime.kernel import LocalKernel
from ..errors import log
from ..http.exchange import ClientGone, Exchange, Writer, body_size, head_of, read_body
from ..http.messages import Refusal, Request, Response, Stream, error_response, json_response
from ..http.origins import Origins, preflight
from ..http.pages import find_page
from ..websocket import sockets
from ..websocket.sockets import SUBPROTOCOL, Socket
from .access import Access, remember
from .allowance import Allowance
from .connection import Connection, Protocol
from .credentials import Credentials
from .principals import Principal
from .routing import Incoming, Route
from .streaming import Streaming

# How long the requests that a connection leaves behind get to finish.
PARTING_SECONDS = 5
STOPPING = "the server is stopping"
_CLOSE_CODES = {401: sockets.TOKEN_REFUSED, 409: sockets.GOING_AWAY, 500: sockets.SERVER_FAULT}


class Service:
    def __init__(
        self,
        kernel: LocalKernel,
        credentials: Credentials,
        origins: Origins,
        protocols: Iterable[Protocol],
        routes: Iterable[Route],
    ) -> None:
        self.limits, self.token = kernel.limits, credentials.token
        self.connections: dict[Connection, None] = {}
        self.stopping = False
        self._kernel, self._credentials, self._origins = kernel, credentials, origins
        self._protocols = {protocol.path: protocol for protocol in protocols}
        self._routes = list(routes)
        self._streams: dict[Streaming, None] = {}
        self._allowances: dict[str | None, Allowance] = {}
        self._clients = 0  # WebSockets, and HTTP requests under way.

    @property
    def healthy(self) -> bool:
        return self._kernel.healthy and not self.stopping

    def stop(self) -> None:
        """End the streams, and begin no more. Whoever carries the WebSockets closes those."""
        self.stopping = True
        for streaming in self._streams:
            streaming.end(KernelClosed(STOPPING))

    def _check_room(self) -> None:
        if self._clients >= (limit := self.limits.connections):
            raise Refusal(503, f"the server has too many connections: the limit is {limit:,}")

    # HTTP

    async def answer(self, request: Request, exchange: Exchange) -> None:
        sharing = self._origins.sharing(request)
        try:
            try:
                await self._route(request, exchange, sharing)
            except KernelError as error:
                log.info("refused a request: %s", error)
                await self._respond(exchange, error_response(error), sharing)
        except* ClientGone:
            pass

    async def _route(self, request: Request, exchange: Exchange, sharing: Mapping[str, str]) -> None:
        found = {r.method: (r, match) for r in self._routes if (match := r.pattern.fullmatch(request.path))}
        if not found:
            return await self._respond(exchange, self._open_page(request), sharing)
        self._origins.check(request)
        if request.method == "OPTIONS":
            return await self._respond(exchange, preflight(request, ", ".join(found)), sharing)
        if request.method not in found:
            raise _wrong_method(", ".join(found))
        access = Access(self._kernel, await self._credentials.identify(request))
        self._check_room()
        exchange.trust()
        self._clients += 1
        try:
            route, match = found[request.method]
            await self._serve(route, match.groupdict(), request, exchange, access, sharing)
        finally:
            self._clients -= 1

    def _open_page(self, request: Request) -> Response:
        """One that needs no token."""
        if request.path == "/health":
            page = (
                json_response({"status": "ok"})
                if self.healthy
                else json_response({"status": "unavailable"}, 503)
            )
        elif file := find_page(request):
            page = file
        else:
            raise Refusal(404, "there is no such page")
        if request.method not in ("GET", "HEAD"):
            raise _wrong_method("GET, HEAD")
        return page

    async def _serve(
        self,
        route: Route,
        names: Mapping[str, str],
        request: Request,
        exchange: Exchange,
        access: Access,
        sharing: Mapping[str, str],
    ) -> None:
        limits, size = self.limits, body_size(request, self.limits.message_bytes)
        if (allowance := self._allowances.get(access.principal.name)) is None:
            remember(self._allowances, access.principal.name, allowance := Allowance(limits))
        await allowance.admit()
        allowance.begin_request(size)
        try:
            body = await read_body(exchange, limits.message_bytes, limits.silence_seconds)
            try:
                response = await route.handle(Incoming(request, names, body, access, allowance))
            except Exception as error:
                raise access.public(error) from None
            del body  # A stream may last for hours.
            if not isinstance(response.body, Stream):
                with allowance.reads.unread(len(response.body)):
                    return await self._respond(exchange, response, sharing)
        finally:
            allowance.end_request(size)
        writer = Writer(exchange, head_of(response, sharing), limits.silence_seconds)
        await self._stream(Streaming(response.body, exchange, writer, access), request, access, allowance)

    async def _stream(
        self, streaming: Streaming, request: Request, access: Access, allowance: Allowance
    ) -> None:
        if self.stopping:
            raise KernelClosed(STOPPING)
        # The operator is often a back end that speaks for every user, so only `connections` bounds it.
        if counted := not access.operator:
            try:
                allowance.begin_watch()
            except LimitExceeded as error:
                raise Refusal(429, str(error)) from None
        self._streams[streaming] = None
        try:
            await streaming.run(partial(self._credentials.lapse, request, access))
        finally:
            del self._streams[streaming]
            if counted:
                allowance.end_watch()

    async def _respond(self, exchange: Exchange, response: Response, sharing: Mapping[str, str]) -> None:
        assert isinstance(response.body, bytes)
        writer = Writer(exchange, head_of(response, sharing), self.limits.silence_seconds)
        await writer.write(response.body, more=False)

    # WebSockets

    async def admit(self, request: Request) -> Principal | Refusal:
        """Raises a `Refusal` to send as HTTP. A page cannot see that, so its 401 is returned instead."""
        self._origins.check(request)
        sockets.check_key(request)
        if (request.path or "/") not in self._protocols:
            raise Refusal(404, f"WebSockets are served at {' and '.join(self._protocols)}")
        who: Principal | Refusal
        try:
            who = await self._credentials.identify(request)
        except Refusal as refusal:
            if refusal.status != 401 or SUBPROTOCOL not in sockets.subprotocols(request):
                raise
            who = Refusal(401, "the token was refused")
        if not self.healthy:
            raise Refusal(503, f"{STOPPING}, or cannot reach its store")
        self._check_room()
        return who

    async def converse(self, request: Request, who: Principal | Refusal, socket: Socket) -> None:
        subprotocol = SUBPROTOCOL if SUBPROTOCOL in sockets.subprotocols(request) else None
        if isinstance(who, Refusal):
            return await socket.run(partial(_turn_away, socket, who), subprotocol)
        log.debug("%r connected", who.name)
        access, rechecking = Access(self._kernel, who), trio.CancelScope()
        self._clients += 1
        try:
            async with trio.open_nursery() as requests:
                connection = Connection(socket, access, requests)
                self.connections[connection] = None
                if not access.operator:
                    requests.start_soon(self._recheck, request, access, socket, rechecking)
                try:
                    await socket.run(
                        partial(connection.talk, self._protocols[request.path or "/"]), subprotocol
                    )
                finally:
                    rechecking.cancel()
                    del self.connections[connection]
                requests.cancel_scope.relative_deadline = PARTING_SECONDS
        finally:
            self._clients -= 1
        log.debug("%r disconnected", who.name)

    async def _recheck(
        self, request: Request, access: Access, socket: Socket, scope: trio.CancelScope
    ) -> None:
        with scope:
            await _turn_away(socket, await self._credentials.lapse(request, access))


def _wrong_method(allowed: str) -> Refusal:
    return Refusal(405, f"this path takes {allowed}", {"allow": allowed})


async def _turn_away(socket: Socket, refusal: Refusal) -> None:
    log.info("closing a connection: %s", refusal)
    socket.close(_CLOSE_CODES[refusal.status], str(refusal).partition(":")[0])
