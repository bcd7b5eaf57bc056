"""A WebSocket by ASGI messages. Framing, compression and pings are the ASGI server's."""

from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio

from ...core.limits import Limits
from ...exception_groups import plain_errors
from ..errors import log
from ..http.asgi import Host
from ..http.exchange import SLICE_BYTES, ClientGone
from .sockets import CLOSE_SECONDS, NORMAL, TOO_LONG


class AsgiSocket:
    def __init__(self, host: Host, limits: Limits) -> None:
        self._host, self._limits = host, limits
        self._queue: deque[bytes] = deque()
        self._size = 0
        self._open = True
        self._writer, self._senders = trio.lowlevel.ParkingLot(), trio.lowlevel.ParkingLot()
        self._whole, self._talking = trio.CancelScope(), trio.CancelScope()
        self._farewell = {"type": "websocket.close", "code": NORMAL, "reason": ""}

    async def run(self, talk: Callable[[], Awaitable[None]], subprotocol: str | None) -> None:
        try:
            with suppress(ClientGone), plain_errors(), self._whole:
                await self._host.send({"type": "websocket.accept", "subprotocol": subprotocol})
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._drain)
                    with self._talking:
                        await talk()
                    self._whole.relative_deadline = CLOSE_SECONDS
                    self._open = False
                    self._writer.unpark()
                await self._host.send(self._farewell)
        finally:
            self._open = False
            self._queue.clear()
            self._release(self._size)

    async def receive(self) -> str | bytes | None:
        message = await self._host.receive()
        if message["type"] != "websocket.receive":
            self._whole.cancel()
            return None
        text: str | None = message.get("text")
        if text is not None and len(text) > self._limits.message_bytes:
            self.close(TOO_LONG, f"the limit on a message is {self._limits.message_bytes:,} bytes")
            return None
        return b"" if text is None else text

    def send(self, text: bytes) -> None:
        if self._open:
            self._queue.append(text)
            self._size += len(text)
            self._writer.unpark()

    async def room(self) -> None:
        while self._size > self._limits.outbox_bytes:
            await self._senders.park()

    def close(self, code: int, reason: str) -> None:
        self._farewell |= {"code": code, "reason": reason}
        self._talking.cancel()

    async def _drain(self) -> None:
        while self._queue or self._open:
            texts, size = [], 0
            while self._queue and size < SLICE_BYTES:
                size += len(text := self._queue.popleft())
                texts.append({"type": "websocket.send", "text": text.decode()})
            if not texts:
                await self._writer.park()
                continue
            with trio.move_on_after(limit := self._limits.silence_seconds) as waiting:
                await self._host.send(*texts)
            if waiting.cancelled_caught:
                log.info("dropping a connection that has not responded for %g s", limit)
                raise ClientGone
            self._release(size)

    def _release(self, size: int) -> None:
        self._size -= size
        self._senders.unpark_all()
