"""A session's newest rows, kept in its own row of `sessions` while a turn streams.

A row of the log costs two index entries and an update of its session. Growing the tail costs one update, of
which PostgreSQL logs only the new bytes, because they go in front of the old ones. The next ordinary append
moves the tail to the log as one row, a bundle. Both hold each row's count of events, length and data, newest
first, and a bundle that starts with a zero byte is compressed. A tail is committed and fenced like any
append, and readers get back the rows as they were written.
"""

import io
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ...core.errors import StoreError
from ..base import Append, Head, Stored

_PREFIX = struct.Struct(">BH")
# Past about 2,000 bytes, PostgreSQL would compress the session's row.
TAIL_BYTES = 1024
ROW_BYTES = 512
_WINDOW = -11  # Bare deflate, over 2 KiB.


class Tail(NamedTuple):
    """What a node knows of a session that it owns, from its last append."""

    head: Head
    turn: str  # Whose row was last.
    data: bytes

    def piece(self, append: Append) -> bytes:
        """The append's only row as it would lie in this tail, or nothing if it cannot."""
        if len(append.rows) != 1 or (append.epoch, append.seq) != (self.head.epoch, self.head.seq):
            return b""
        row, events = append.rows[0], append.head.seq - append.seq
        if row[:4] != (append.seq + 1, self.turn, False, None):
            return b""
        # So that at least half of a tail is rows.
        fits = 0 < events < 256 and _PREFIX.size <= len(row.data) <= ROW_BYTES
        return _PREFIX.pack(events, len(row.data)) + row.data if fits else b""

    def takes(self, append: Append) -> bool:
        """Whether the append changes nothing but the log. The node's lease stands in for `alive_at`."""
        unmoved = append.head._replace(seq=self.head.seq, alive_at=self.head.alive_at)
        return len(self.data) < TAIL_BYTES and unmoved == self.head and not (append.values or append.asks)


def bundle(tail: bytes) -> bytes:
    return b"\0" + zlib.compress(tail, wbits=_WINDOW)


def _pieces(data: bytes) -> Iterator[tuple[int, bytes]]:
    stream = io.BytesIO(zlib.decompress(data[1:], _WINDOW) if data[:1] == b"\0" else data)
    while prefix := stream.read(_PREFIX.size):
        events, size = _PREFIX.unpack(prefix)
        yield events, struct.unpack(f"{size}s", stream.read(size))[0]


def unbundle(found: Iterable[tuple[int, str | None, int | None, bytes]], until: float) -> list[Stored]:
    """In order, the rows that start by `until`."""
    rows: list[Stored] = []
    for seq, turn, bundled, data in found:
        if bundled is None:
            rows.append((seq, turn, data))
            continue
        try:
            pieces = list(_pieces(data))
        except (struct.error, zlib.error):
            raise StoreError(f"the store is corrupt: event {seq} of this session cannot be read") from None
        for events, piece in reversed(pieces):
            if seq <= until:
                rows.append((seq, turn, piece))
            seq += events
    return sorted(rows, key=lambda row: row[0])
