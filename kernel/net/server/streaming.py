"""A streaming response, from its first piece until whichever of its many ends comes first."""

from collections.abc import Awaitable, Callable

import trio

from ...core.errors import KernelError
from ...exception_groups import plain_errors
from ..http.exchange import ClientGone, Exchange, Writer
from ..http.messages import Stream
from ..websocket.sockets import CLOSE_SECONDS
from .access import Access

# Within each `silence_seconds`. By default that is one every 15 s, well inside a proxy's usual minute.
KEEP_ALIVES = 4


class Streaming:
    def __init__(self, stream: Stream, exchange: Exchange, writer: Writer, access: Access) -> None:
        self._stream, self._exchange, self._writer, self._access = stream, exchange, writer, access
        self._scope = trio.CancelScope()
        self._error: KernelError | None = None

    def end(self, error: KernelError) -> None:
        self._error = self._error or error
        self._scope.cancel()

    async def run(self, lapse: Callable[[], Awaitable[KernelError]]) -> None:
        """Raises the error that ended it, if that came before anything was written."""
        writer = self._writer
        with plain_errors(), self._scope:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._keep_alive)
                nursery.start_soon(self._until_gone)
                if not self._access.operator:
                    nursery.start_soon(self._until, lapse)
                await self._write_body()
                await writer.wait_free()
                self._scope.cancel()
        if self._error is not None and not writer.begun:
            raise self._error
        if not writer.busy:
            with trio.move_on_after(CLOSE_SECONDS if self._error else float("inf")):
                return await writer.write(
                    self._stream.failure(self._error) if self._error else b"", more=False
                )
        raise ClientGone

    async def _write_body(self) -> None:
        try:
            with plain_errors():
                await self._stream.run(self._writer.write)
        except ClientGone:
            raise
        except Exception as error:
            self._error = self._access.public(error)

    async def _keep_alive(self) -> None:
        writer, seconds = self._writer, self._access.limits.silence_seconds / KEEP_ALIVES
        while True:
            await trio.sleep_until((since := writer.wrote_at) + seconds)
            await writer.wait_free()
            if writer.wrote_at == since:
                await writer.write(self._stream.keep_alive)

    async def _until_gone(self) -> None:
        await self._exchange.wait_gone()
        raise ClientGone

    async def _until(self, lapse: Callable[[], Awaitable[KernelError]]) -> None:
        self.end(await lapse())
