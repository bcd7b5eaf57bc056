"""One request and its response: what a server must provide, and the bounds that hold on any of them."""

import codecs
import typing
from collections.abc import Mapping

import trio

from ..errors import log
from .messages import Refusal, Request, Response, Stream

# A long write goes in slices, so that a slow reader can be told from one that has stopped.
SLICE_BYTES = 64 * 1024

Head = tuple[int, list[tuple[bytes, bytes]]]

_ALWAYS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
_UNBUFFERED = {"cache-control": "no-cache, no-transform", "x-accel-buffering": "no"}


class ClientGone(Exception):
    """The client has hung up, or has stalled for so long that it is given up."""


class Exchange(typing.Protocol):
    """Its methods raise `ClientGone`."""

    def trust(self) -> None:
        """The client has shown who it is, and is no longer held to the limits on strangers."""

    async def read(self) -> bytes:
        """More of the request's body, or nothing at its end."""

    async def write(self, head: Head | None, data: bytes, more: bool) -> None: ...

    async def wait_gone(self) -> None:
        """Return when the client hangs up. For after the body has been read."""


def body_size(request: Request, limit: int) -> int:
    """The most that the body can weigh. One that is said to be too long is refused unread."""
    if not (length := request.headers.get("content-length", "")).isdecimal():
        return limit if request.method == "POST" else 0
    if (size := int(length)) > limit:
        raise Refusal(413, f"the body is {size:,} bytes; the limit is {limit:,}")
    return size


async def read_body(exchange: Exchange, limit: int, patience: float) -> bytes:
    pieces, size = [], 0
    with trio.move_on_after(patience) as waiting:
        while piece := await exchange.read():
            pieces.append(piece)
            if (size := size + len(piece)) > limit:
                raise Refusal(413, f"the body is over the limit of {limit:,} bytes")
            waiting.relative_deadline = patience
        return b"".join(pieces).removeprefix(codecs.BOM_UTF8)
    raise Refusal(408, f"no more of the body came for {patience:g} s")


def head_of(response: Response, extra: Mapping[str, str]) -> Head:
    headers = _ALWAYS | ({"content-type": response.media_type} if response.media_type else {})
    if isinstance(response.body, Stream):
        headers |= _UNBUFFERED
    elif response.status not in (204, 304):
        headers["content-length"] = str(len(response.body))
    headers |= {**response.headers, **extra}
    return response.status, [(name.encode(), value.encode()) for name, value in headers.items()]


async def refuse(exchange: Exchange, refusal: Refusal) -> None:
    """In plain text, for a WebSocket's handshake or for what is not HTTP at all."""
    log.info("refused a request: %s", refusal)
    text = f"{refusal}\n".encode()
    response = Response(refusal.status, text, "text/plain; charset=utf-8", refusal.headers)
    await exchange.write(head_of(response, {}), text, more=False)


class Writer:
    """Holds nothing back, so whoever writes goes at the reader's pace. One that stops reading is given up."""

    def __init__(self, exchange: Exchange, head: Head, patience: float) -> None:
        self.wrote_at = trio.current_time()
        # Whether a write is under way, or was cut short, after which nothing may follow.
        self.busy = False
        self._exchange, self._patience = exchange, patience
        self._head: Head | None = head
        self._free = trio.lowlevel.ParkingLot()

    @property
    def begun(self) -> bool:
        return self._head is None

    async def wait_free(self) -> None:
        while self.busy:
            await self._free.park()

    async def write(self, data: bytes, more: bool = True) -> None:
        await self.wait_free()
        self.busy = True
        for start in range(0, len(data) or 1, SLICE_BYTES):
            head, self._head, end = self._head, None, start + SLICE_BYTES
            with trio.move_on_after(self._patience) as waiting:
                await self._exchange.write(head, data[start:end], more or end < len(data))
            if waiting.cancelled_caught:
                raise ClientGone
        self.busy, self.wrote_at = False, trio.current_time()
        if self._free:
            self._free.unpark_all()
