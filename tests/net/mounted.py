"""`kernel.asgi`, mounted in a FastAPI application. As a program: `MODULE:AGENT uvicorn|hypercorn PORT`."""

import asyncio
import os
import signal
import socket
import sys
from contextlib import asynccontextmanager
from functools import partial
from types import SimpleNamespace

import hypercorn.trio
import trio
import uvicorn
from fastapi import FastAPI

import kernel
from kernel import aio
from kernel.cli.loading import load
from kernel.exception_groups import plain_errors

PREFIX = "/agent"


def hypercorn_on(listener, app, stopped):
    config = hypercorn.Config()
    config.bind, config.loglevel = [f"fd://{listener.detach()}"], "WARNING"
    config.websocket_max_message_size = 32 * 1024 * 1024
    return hypercorn.trio.serve(app, config, shutdown_trigger=stopped)


def uvicorn_for(app, **options):
    return uvicorn.Server(uvicorn.Config(app, log_config=None, log_level="warning", **options))


@asynccontextmanager
async def mount(k, host, message_bytes=32 * 1024 * 1024, **options):
    """As `kernel.serve`, for Trio code. Under uvicorn, that code must be a guest of asyncio."""
    app, agent = FastAPI(), kernel.asgi(k, **options)
    app.mount(PREFIX, agent)
    listener, stop = socket.create_server(("127.0.0.1", 0)), trio.Event()
    port = listener.getsockname()[1]

    async def run():
        with trio.CancelScope(shield=True):
            if host == "hypercorn":
                return await hypercorn_on(listener, app, stop.wait)
            await aio.call(server.serve, [listener], side="asyncio")

    server = uvicorn_for(app, ws_max_size=message_bytes)
    with plain_errors():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(run)
            try:
                base = f"://127.0.0.1:{port}{PREFIX}"
                yield SimpleNamespace(
                    url=f"ws{base}/", http_url=f"http{base}", port=port, prefix=PREFIX, token=agent.token
                )
            finally:
                server.should_exit = True
                stop.set()


def main(spec, host, port):
    listener = socket.create_server(("127.0.0.1", int(port)), backlog=4096)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # As when uvicorn binds for itself.
    url = f"ws://127.0.0.1:{listener.getsockname()[1]}{PREFIX}/"

    @asynccontextmanager
    async def lifespan(app):
        async with kernel.open_kernel(load(spec), store="sessions.db") as k:
            app.mount(PREFIX, kernel.asgi(k, token=os.environ["TURN_KERNEL_TOKEN"]))
            print("listening on", url, flush=True)
            yield

    async def on_trio():
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            await hypercorn_on(listener, app, partial(anext, signals))

    app = FastAPI(lifespan=lifespan)
    if host == "hypercorn":
        trio.run(on_trio)
    else:
        asyncio.run(uvicorn_for(app).serve([listener]))


if __name__ == "__main__":
    main(*sys.argv[1:])
