"""The two ways to serve a kernel: on a port of its own, or inside a web application."""

import ssl
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager

import trio

from . import aio
from .net.http.origins import Origins
from .net.server.asgi import AsgiApp
from .net.server.connection import Protocol
from .net.server.credentials import Authenticate, Authorize, Credentials
from .net.server.listening import LOOPBACK, Server, listen
from .net.server.native import NATIVE
from .net.server.routes import NATIVE_ROUTES
from .net.server.service import Service
from .net.wire import check_tls
from .protocols.routes import ROUTES
from .runtime.kernel import LocalKernel


@aio.either_side_context
@asynccontextmanager
async def serve(
    kernel: LocalKernel,
    *,
    host: str = LOOPBACK,
    port: int = 0,
    token: str | None = None,
    authorize: Authorize | None = None,
    authenticate: Authenticate | None = None,
    protocol: Protocol = NATIVE,
    tls: ssl.SSLContext | None = None,
    origins: Iterable[str] = (),
    listeners: Sequence[trio.SocketListener] | None = None,
) -> AsyncIterator[Server]:
    """Serve `kernel` for the length of the block. With no `token` and no hook, a token is made."""
    check_tls(tls, server=True)
    if listeners and host == LOOPBACK:
        host = listeners[0].socket.getsockname()[0]
    credentials = Credentials(kernel, token, authorize, authenticate)
    service = _service(kernel, credentials, Origins(origins, host), protocol)
    if listeners is None:
        listeners = await listen(host, port)
    async with Server(service, host, port, tls, listeners).running() as server:
        yield server


def asgi(
    kernel: LocalKernel,
    *,
    token: str | None = None,
    authorize: Authorize | None = None,
    authenticate: Authenticate | None = None,
    protocol: Protocol = NATIVE,
    origins: Iterable[str] = (),
) -> AsgiApp:
    """All that `serve` offers, as an ASGI application. It works for as long as `kernel` is open."""
    credentials = Credentials(kernel, token, authorize, authenticate)
    return AsgiApp(_service(kernel, credentials, Origins(origins), protocol))


def _service(kernel: LocalKernel, credentials: Credentials, origins: Origins, protocol: Protocol) -> Service:
    return Service(kernel, credentials, origins, [NATIVE, protocol], [*NATIVE_ROUTES, *ROUTES])
