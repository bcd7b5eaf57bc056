"""Everything that changes a SQLite store. It all runs in the store's thread.

Python gives up the GIL for every row that SQLite steps over, and a busy event loop is slow to give it
back. So a commit is a few statements of many rows each, never a statement a row. They say
OR FAIL to spare SQLite a journal for each statement; any failure rolls the whole commit back.
"""

import contextlib
import logging
import sqlite3
import time
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from functools import cache
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import orjson

from ...core.errors import StoreError
from ..base import Append, Head
from . import erasing, schema
from .files import StoreFiles

log = logging.getLogger("kernel")

HEARTBEAT_SECONDS = 60
TEND_SECONDS = 0.5
ROWS_PER_STATEMENT = 128
RECENT_HEADS = 4096
RECENT_HEAD_BYTES = 2048

_INSERT_HEADS = f"INSERT OR FAIL INTO sessions (id, {', '.join(schema.HEAD)}) VALUES {{}}"
_REMOVE_ASKS = (
    "DELETE FROM asks WHERE rowid IN"
    " (SELECT asks.rowid FROM (VALUES {}) CROSS JOIN asks ON session = column1 AND id = column2)"
)


class Written(NamedTuple):
    id: int
    head: Head
    run: tuple[str | None, int] | None  # The turn and the block of its last row, if known.


class _Outdated(Exception):
    """Another program has changed a session since we wrote it."""


class Writer:
    def __init__(self, path: Path) -> None:
        with contextlib.ExitStack() as opened:
            self.files = opened.enter_context(contextlib.closing(StoreFiles(path)))
            self.files.claim()
            self.db = opened.enter_context(contextlib.closing(schema.connect(path, write=True)))
            schema.migrate(self.db)
            self._orphans = {id for (id,) in self.db.execute("SELECT id FROM orphans")}
            self.db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
            self.files.guard()
            self._close = opened.pop_all().close
        self.blocked = False  # By another program's write lock.
        self.recent: OrderedDict[str, Written] = OrderedDict()
        self.damaged: set[str] = set()  # Sessions whose rows would not take an append.
        self._next_beat = time.monotonic() + HEARTBEAT_SECONDS
        self._erasing: Iterator[float] | None = None
        self._rescued = False

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        with self.db:
            self.db.execute("BEGIN IMMEDIATE")
            self.blocked = False
            yield

    # Appending

    def append(self, appends: Sequence[Append]) -> set[str]:
        try:
            return self._append(appends)
        except _Outdated:
            self.recent.clear()
            return self.append(appends)
        except sqlite3.DatabaseError as error:
            if not schema.is_error(error, "CONSTRAINT", "CORRUPT"):
                raise
            damaged = {append.head.name for append in appends if append.epoch and not self._fits(append)}
            if not damaged:
                raise
            log.error("the store is corrupt, and cannot add to these sessions: %s", sorted(damaged))
            self.damaged |= damaged
            return damaged | self.append([append for append in appends if append.head.name not in damaged])

    def _fits(self, append: Append) -> bool:
        with self._transaction():
            try:
                self._write([append])
            except (sqlite3.DatabaseError, _Outdated):
                return False
            finally:
                self.db.rollback()
        return True

    def _append(self, appends: Sequence[Append]) -> set[str]:
        with self._transaction():
            written, refused = self._write(appends)
        for entry in written:
            self._remember(entry)
        return refused

    def _write(self, appends: Sequence[Append]) -> tuple[list[Written], set[str]]:
        refused: set[str] = set()
        taken: list[tuple[int, Append]] = []
        moves: dict[tuple[bool, bool, bool], list[object]] = {}
        for append, (id, fence) in zip(appends, self._fences(appends), strict=True):
            head = append.head
            if not append.follows(fence):
                refused.add(head.name)
                continue
            if fence is None:
                id = self.db.execute(_with_rows(_INSERT_HEADS, 15, 1), (None, *head[:14])).lastrowid or 0
            else:
                changed = (True, True, True)
                if known := self.recent.get(head.name):
                    old = known.head
                    woken = old.status != head.status or old.wake_at != head.wake_at
                    changed = (woken, old.active_at != head.active_at, old.metadata != head.metadata)
                moves.setdefault(changed, []).extend((id, *fence, *_moving(changed)[1](head)))
            taken.append((id, append))
        for changed, cells in moves.items():
            width = 4 + len(_moving(changed)[0])
            if self._many(_move(changed, len(cells) == width), width, cells) != len(cells) // width:
                raise _Outdated
        self._change_asks(taken)
        return self._add_rows(taken), refused

    def _fences(self, appends: Sequence[Append]) -> list[tuple[int, tuple[str, int, int] | None]]:
        """Each session's id, and its uid, epoch and seq if it exists."""
        fences: list[tuple[int, tuple[str, int, int] | None]] = []
        unknown = {}
        for append in appends:
            if known := self.recent.get(append.head.name):
                id, head, _ = known
                fences.append((id, (head.uid, head.epoch, head.seq)))
            else:
                unknown[str(len(fences))] = append.head.name
                fences.append((0, None))
        if unknown:
            (found,) = self.db.execute(
                "SELECT json_group_array(json_array(key, s.id, uid, epoch, seq))"
                " FROM json_each(?) CROSS JOIN sessions s ON name = value",
                (orjson.dumps(unknown).decode(),),
            ).fetchone()
            for index, id, uid, epoch, seq in orjson.loads(found):
                fences[int(index)] = (id, (uid, epoch, seq))
        return fences

    def _add_rows(self, appends: Sequence[tuple[int, Append]]) -> list[Written]:
        rows: list[object] = []
        values: list[object] = []
        written = []
        for id, append in appends:
            run = known.run if append.epoch and (known := self.recent.get(append.head.name)) else None
            for seq, turn, opens, alias, data in append.rows:
                earlier, run = run, (turn, seq // schema.RUN_SEQS)
                goes_on = run == earlier and turn and not opens and alias is None
                rows += ((id << 32) + seq, "" if goes_on else turn, opens, alias, data)
            written.append(Written(id, append.head, run))
            for value_id, data in append.values.items():
                values += (id, value_id, data)
        self._many("INSERT OR FAIL INTO log VALUES {}", 5, rows)
        self._many("INSERT OR REPLACE INTO long_values VALUES {}", 3, values)
        return written

    def _change_asks(self, appends: Sequence[tuple[int, Append]]) -> None:
        opened: list[object] = []
        settled: list[object] = []
        for id, append in appends:
            for ask_id, ask in append.asks.items():
                if ask is None:
                    settled += (id, ask_id)
                else:
                    opened += (id, *ask)
        self._many(_REMOVE_ASKS, 2, settled)
        self._many("INSERT OR REPLACE INTO asks VALUES {}", 6, opened)

    def _remember(self, entry: Written) -> None:
        head = entry.head
        if len(head.metadata) + len(head.summary) > RECENT_HEAD_BYTES:
            self.recent.pop(head.name, None)
            return
        self.recent[head.name] = entry
        if len(self.recent) > RECENT_HEADS:
            self.recent.popitem(last=False)

    def _many(self, statement: str, width: int, cells: list[object]) -> int:
        count = 0
        for start in range(0, len(cells), width * ROWS_PER_STATEMENT):
            part = cells[start : start + width * ROWS_PER_STATEMENT]
            count += self.db.execute(_with_rows(statement, width, len(part) // width), part).rowcount
        return count

    # Inserting whole sessions. Their rows go in as orphans, between others' commits, and their heads last.

    def stage(self, parts: Sequence[Append], staged: dict[str, tuple[int, Append]]) -> None:
        """Adds each session's id and latest part, less what is now written, to `staged`."""
        ids: dict[str, int] = {name: staged[name][0] for part in parts if (name := part.head.name) in staged}
        new = dict.fromkeys(part.head.name for part in parts if part.head.name not in ids)
        with self._transaction():
            # An id is taken from the table's own sequence, which SQLite begins at the first insert.
            self.db.execute(
                "INSERT INTO sqlite_sequence SELECT 'sessions', 0"
                " WHERE NOT EXISTS (SELECT 1 FROM sqlite_sequence WHERE name = 'sessions')"
            )
            [(last,)] = self.db.execute(
                "UPDATE sqlite_sequence SET seq = seq + ? WHERE name = 'sessions' RETURNING seq", (len(new),)
            ).fetchall()
            ids.update(zip(new, range(last - len(new) + 1, last + 1), strict=True))
            self._many("INSERT INTO orphans VALUES {}", 1, [ids[name] for name in new])
            self._add_rows([(ids[part.head.name], part) for part in parts])
        for part in parts:
            staged[part.head.name] = ids[part.head.name], part._replace(rows=(), values={})

    def publish(self, staged: dict[str, tuple[int, Append]]) -> str | None:
        sessions = list(staged.values())
        with self._transaction():
            for name, (_, fence) in zip(staged, self._fences([part for _, part in sessions]), strict=True):
                if fence is not None:
                    return name
            self._many(_INSERT_HEADS, 15, [cell for id, part in sessions for cell in (id, *part.head[:14])])
            self._change_asks(sessions)
            self._many("DELETE FROM orphans WHERE id IN (VALUES {})", 1, [id for id, _ in sessions])
        staged.clear()
        return None

    def abandon(self, staged: dict[str, tuple[int, Append]]) -> None:
        self._orphans.update(id for id, _ in staged.values())

    # Deleting

    def delete(self, head: Head) -> bool:
        with self._transaction():
            gone = self.db.execute(
                "DELETE FROM sessions WHERE name = ? AND uid = ? AND seq = ? RETURNING id",
                (head.name, head.uid, head.seq),
            ).fetchall()
            for (id,) in gone:
                self.db.execute("DELETE FROM asks WHERE session = ?", (id,))
                self.db.execute("INSERT INTO orphans VALUES (?)", (id,))
        self.recent.pop(head.name, None)
        if gone:
            self._orphans.add(gone[0][0])
            self.damaged.discard(head.name)
        return bool(gone)

    def _erase(self) -> Iterator[float]:
        """Yields how long to pause after each step."""
        orphans = sorted(self._orphans)
        for _ in erasing.remove_rows(self.db, orphans):
            yield 0
        began = time.monotonic()
        for advanced in erasing.blank_leftovers(self.db, self.files):
            yield 0.002 if advanced else TEND_SECONDS
        self.db.execute("DELETE FROM orphans WHERE id IN (SELECT value FROM json_each(?))", (str(orphans),))
        self._orphans.difference_update(orphans)
        yield min(time.monotonic() - began, 5)  # So that steady deleting does not keep the disk busy.

    def erase(self, seconds: float) -> None:
        """Go on erasing for that long, unless it is done or held up."""
        deadline = time.monotonic() + seconds
        while self._orphans and time.monotonic() < deadline and self.tend() != TEND_SECONDS:
            pass

    # Between commits

    def tend(self) -> float:
        """Do a little upkeep, and say when to do more. A failure is left for the next commit to report."""
        try:
            self.files.check()
            with self._transaction():
                if time.monotonic() > self._next_beat:
                    self.db.execute("UPDATE heartbeat SET at = ?", (time.time(),))
                    self._next_beat = time.monotonic() + HEARTBEAT_SECONDS
            if self._orphans:
                if self._erasing is None or (pause := next(self._erasing, None)) is None:
                    self._erasing, pause = self._erase(), 0
                return pause
        except StoreError:
            self._rescue()
        except (sqlite3.Error, OSError) as error:
            self.blocked = schema.is_error(error, "BUSY")
        return TEND_SECONDS

    def _rescue(self) -> None:
        """Put what was acknowledged into the database that we have open, wherever it now is."""
        if self._rescued:
            return
        if self.files.overwritten is None:
            with contextlib.suppress(sqlite3.Error):
                self._rescued = erasing.empty_wal(self.db)
        elif self.files.overwritten == "":
            self.files.disown_wal()

    def close(self) -> None:
        try:
            self.erase(0.5)
            with contextlib.suppress(StoreError):
                self.files.check()
            if self.files.lost:
                self._rescue()
            self.files.let_go()
        finally:
            self._close()


@cache
def _moving(changed: tuple[bool, bool, bool]) -> tuple[list[str], "itemgetter[tuple[object, ...]]"]:
    """The columns to set, and their getter. Naming a column rewrites its indexes, so it is not done idly."""
    columns = ["epoch", "seq", "open_from", "summary", "alive_at"]
    for names, wanted in zip((["status", "wake_at"], ["active_at"], ["metadata"]), changed, strict=True):
        columns += names * wanted
    return columns, itemgetter(*map(schema.HEAD.index, columns))


@cache
def _move(changed: tuple[bool, bool, bool], alone: bool) -> str:
    """Joining makes a temporary table, so a session that moves `alone` is spared it."""
    mark, join = ("?", "") if alone else ("column", "FROM (VALUES {})")
    changes = ", ".join(f"{name} = {mark}{number}" for number, name in enumerate(_moving(changed)[0], 5))
    fence = f"id = {mark}1 AND uid = {mark}2 AND epoch = {mark}3 AND seq = {mark}4"
    return f"UPDATE OR FAIL sessions SET {changes} {join} WHERE {fence}"


@cache
def _with_rows(statement: str, width: int, count: int) -> str:
    return statement.format(",".join([f"({','.join('?' * width)})"] * count))
