"""The service as an ASGI application, for a server on asyncio or on Trio."""

import threading
from contextlib import suppress
from urllib.parse import quote

import trio

from ... import aio
from ...core.errors import InvalidInput
from ..http.asgi import AsgiExchange, Host, Message, Receive, Send, request_of
from ..http.exchange import ClientGone, head_of, refuse
from ..http.messages import Refusal, Request, Response
from ..websocket.asgi import AsgiSocket
from .service import Service
from .uvicorn import Uvicorn

# How often it looks whether the server has been told to stop, while any request is open.
LOOK_SECONDS = 0.2
# How long a request then gets to finish. The kernel's drain cannot begin until all have.
PARTING_SECONDS = 1


class AsgiApp:
    def __init__(self, service: Service) -> None:
        self.token = service.token
        self._service = service
        self._thread = threading.get_ident()
        self._uvicorn = Uvicorn()
        self._requests: set[trio.CancelScope] = set()
        self._looking = False

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if not self._service.healthy and (newest := self._newest(scope)) is not self:
            return await newest(scope, receive, send)
        if threading.get_ident() != self._thread:
            raise InvalidInput("the kernel is open in another thread: open it in the application's lifespan")
        if scope["type"] == "lifespan":
            # The kernel is already open, and belongs to whoever opened it.
            while (kind := (await receive())["type"]) != "lifespan.shutdown":
                await send({"type": f"{kind}.complete"})
            return await send({"type": "lifespan.shutdown.complete"})
        host = Host(receive, send)
        if self._service.stopping:
            self._service.stopping = self._uvicorn.stopping  # Another server may have taken it over.
        try:
            await self._serve(request_of(scope), host)
        finally:
            if host.blocked:
                self._uvicorn.drop(scope)

    def _newest(self, scope: Message) -> "AsgiApp":
        """A lifespan that runs again, as in tests, mounts its kernel behind the one that has closed."""
        routes = getattr(scope.get("app"), "routes", ())
        mounts = {r.app: getattr(r, "path", None) for r in routes if type(getattr(r, "app", None)) is AsgiApp}
        path = mounts.get(self)
        return self if path is None else next(app for app in reversed(mounts) if mounts[app] == path)

    @aio.either_side
    async def _serve(self, request: Request, host: Host) -> None:
        with suppress(ClientGone):
            await (self._http if request.scope["type"] == "http" else self._websocket)(request, host)

    async def _http(self, request: Request, host: Host) -> None:
        exchange = AsgiExchange(host, "http", has_body=request.method == "POST")
        if not request.path:
            # The console's addresses are relative, as this one is, so that a proxy may add to the path.
            location = f"./{quote(request.scope['path'].rpartition('/')[2])}/"
            return await exchange.write(head_of(Response(307), {"location": location}), b"", more=False)
        if not self._looking:
            self._looking = True
            trio.lowlevel.spawn_system_task(self._look_for_stop)
        with trio.CancelScope() as scope:
            self._requests.add(scope)
            try:
                await self._service.answer(request, exchange)
            finally:
                self._requests.remove(scope)

    async def _websocket(self, request: Request, host: Host) -> None:
        await host.receive()
        try:
            who = await self._service.admit(request)
        except Refusal as refusal:
            if "websocket.http.response" in (request.scope.get("extensions") or {}):
                return await refuse(AsgiExchange(host, "websocket.http", has_body=False), refusal)
            return await host.send({"type": "websocket.close"})
        await self._service.converse(request, who, AsgiSocket(host, self._service.limits))

    async def _look_for_stop(self) -> None:
        try:
            while self._requests:
                await trio.sleep(LOOK_SECONDS)
                if self._uvicorn.stopping:
                    self._service.stop()
                    for scope in self._requests:
                        scope.deadline = min(scope.deadline, trio.current_time() + PARTING_SECONDS)
        finally:
            self._looking = False
