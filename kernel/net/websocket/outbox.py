"""A stream whose writes gather in a buffer, which one task drains."""

import contextlib
import os

import trio

from ..http.exchange import SLICE_BYTES


class Flusher:
    """Writes for all of a server's sockets that have room, so that each need not wake its own task."""

    def __init__(self) -> None:
        self._due: list[Outbox] = []
        self._idle = trio.lowlevel.ParkingLot()

    def add(self, outbox: "Outbox") -> None:
        if not self._due:
            self._idle.unpark()
        self._due.append(outbox)

    async def run(self) -> None:
        while True:
            for outbox in self._due:
                outbox.flush()
            self._due.clear()
            await self._idle.park()
            await trio.lowlevel.checkpoint()  # A reply and the events that follow it then share a write.


class Outbox(trio.abc.Stream):
    """`put` never blocks and cannot be cut short, so no cancellation leaves half a frame on the wire."""

    def __init__(
        self, stream: trio.abc.Stream, capacity: int, unread: bytes, flusher: Flusher | None
    ) -> None:
        self._stream = stream
        self._flusher = flusher if type(stream) is trio.SocketStream else None
        self._capacity = capacity
        self._unread = unread
        self._pieces: list[bytes] = []
        self._size = 0
        self._writer, self._senders = trio.lowlevel.ParkingLot(), trio.lowlevel.ParkingLot()
        self._reading = self._writing = True
        # Counts, which heartbeats compare from one look to the next.
        self.reads = self.writes = 0
        self.busy = False
        self.heard_at = trio.current_time()
        self._heard: trio.Event | None = None

    def put(self, data: bytes) -> None:
        if self._writing:
            if not self._pieces and not self.busy:
                if self._flusher is not None:
                    self._flusher.add(self)
                else:
                    self._writer.unpark()
            self._pieces.append(data)
            self._size += len(data)

    def flush(self) -> None:
        """Write what the socket takes without waiting, and leave the rest, or any error, to `drain`."""
        if self._pieces and not self.busy:
            assert isinstance(self._stream, trio.SocketStream)
            data = self._take()
            try:
                sent = os.write(self._stream.socket.fileno(), data)
            except OSError:
                sent = 0
            else:
                self.writes += 1
            if sent < len(data):
                self._pieces.append(data[sent:])
                self._writer.unpark()
            self._release(sent)

    def _take(self) -> bytes:
        data = b"".join(self._pieces)
        self._pieces.clear()
        return data

    def _release(self, size: int) -> None:
        self._size -= size
        if self._senders:
            self._senders.unpark_all()

    async def room(self) -> None:
        """Wait until the buffer is within its capacity. Not a checkpoint if it already is."""
        while self._size > self._capacity:
            await self._senders.park()

    async def hear(self, seconds: float) -> bool:
        """Whether any byte arrives within this time."""
        heard = self._heard = trio.Event()
        with trio.move_on_after(seconds):
            await heard.wait()
        self._heard = None
        return heard.is_set()

    def finish(self) -> None:
        """Take nothing more. `drain` returns once the rest is written."""
        self._writing = False
        self._writer.unpark()

    async def drain(self) -> None:
        try:
            while self._pieces or self._writing:
                if not self._pieces:
                    await self._writer.park()
                    continue
                data, self.busy = self._take(), True
                for start in range(0, len(data), SLICE_BYTES):
                    await self._stream.send_all(data[start : start + SLICE_BYTES])
                    self.writes += 1
                self.busy = False
                self._release(len(data))
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            pass  # The reader meets the same end, after whatever the peer sent first.
        finally:
            self._writing = False
            self._pieces.clear()
            self._release(self._size)

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        # Only control frames come this way. A pong must not hold up reading, so it waits only in a flood.
        self.put(bytes(data))
        if len(self._pieces) > self._capacity // 8:
            await self.room()

    async def wait_send_all_might_not_block(self) -> None:
        await self.room()

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray:
        if not self._reading:
            raise trio.ClosedResourceError
        data, self._unread = self._unread or await self._receive(max_bytes), b""
        self.reads += 1
        self.heard_at = trio.current_time()
        if self._heard is not None:
            self._heard.set()
        return data

    async def _receive(self, max_bytes: int | None) -> bytes | bytearray:
        # Left to itself, Trio first tries a read, which between requests always fails.
        if type(stream := self._stream) is trio.SocketStream and stream.socket.fileno() >= 0 and max_bytes:
            await trio.lowlevel.wait_readable(stream.socket)
            with contextlib.suppress(OSError):
                return os.read(stream.socket.fileno(), max_bytes)
        return await stream.receive_some(max_bytes)

    async def aclose(self) -> None:
        self._reading = False
