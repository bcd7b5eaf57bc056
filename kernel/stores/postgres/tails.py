"""A session's newest rows, kept in its own row of `sessions` while a turn streams.

A row of the log costs two index entries and an update of its session. Growing the tail costs one update, of
which PostgreSQL logs only the new bytes, because they go in front of the old ones. The next ordinary append
moves the tail to the log as one row, a bundle. Both hold each row's count of events, length and data, newest
first. A tail is committed and fenced like any append, and readers get back the rows as they were written.
"""

import struct
from collections.abc import Iterable
from typing import NamedTuple

from ...core.errors import StoreError
from ..base import Append, Head, Stored

_PREFIX = struct.Struct(">BH")
# Past about 2,000 bytes, PostgreSQL would compress the session's row.
TAIL_BYTES = 1024
ROW_BYTES = 512


class Tail(NamedTuple):
    """What a node knows of a session that it owns, from its last append."""

    head: Head
    turn: str  # Whose row was last.
    size: int

    def piece(self, append: Append) -> bytes:
        """The append's only row as it would lie in this tail, or nothing if it cannot."""
        if len(append.rows) != 1 or (append.epoch, append.seq) != (self.head.epoch, self.head.seq):
            return b""
        row, events = append.rows[0], append.head.seq - append.seq
        if row[:4] != (append.seq + 1, self.turn, False, None):
            return b""
        fits = 0 < events < 256 and _PREFIX.size <= len(row.data) <= ROW_BYTES
        return _PREFIX.pack(events, len(row.data)) + row.data if fits else b""

    def takes(self, append: Append) -> bool:
        """Whether the append changes nothing but the log. The node's lease stands in for `alive_at`."""
        unmoved = append.head._replace(seq=self.head.seq, alive_at=self.head.alive_at)
        return self.size < TAIL_BYTES and unmoved == self.head and not (append.values or append.asks)


def unbundle(found: Iterable[tuple[int, str | None, bool | None, bytes]], until: float) -> list[Stored]:
    """In order, the rows that start by `until`."""
    rows: list[Stored] = []
    for seq, turn, bundled, data in found:
        if not bundled:
            rows.append((seq, turn, data))
            continue
        pieces, at = [], 0
        while at + _PREFIX.size < len(data):
            events, size = _PREFIX.unpack_from(data, at)
            at += _PREFIX.size + size
            pieces.append((events, data[at - size : at]))
        if at != len(data):
            raise StoreError(f"the store is corrupt: event {seq} of this session cannot be read")
        for events, piece in reversed(pieces):
            if seq <= until:
                rows.append((seq, turn, piece))
            seq += events
    return sorted(rows, key=lambda row: row[0])
