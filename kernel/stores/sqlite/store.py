"""The SQLite store. Commits run in a thread; short indexed reads run in place, for less than a thread hop.

Python gives up the GIL for every row that SQLite steps over, and a busy event loop is slow to give it
back. So a commit is a few statements of many rows each, never a statement a row. They say
OR FAIL to spare SQLite a journal for each statement; any failure rolls the whole commit back.
"""

import contextlib
import sqlite3
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, Self, TypeVar

import orjson
import trio

from ...core.errors import StoreError
from ..base import Append, Head, Stored
from . import file as sqlite_file
from .worker import Worker

T = TypeVar("T")

HEARTBEAT_SECONDS = 60
ROWS_PER_STATEMENT = 128
RECENT_HEADS = 4096
RECENT_HEAD_BYTES = 2048

_HEAD = "name, uid, owner, created_at, metadata, epoch, seq, open_from, active_at, summary"
_ROW = "at & 0xffffffff, turn, data"
_OF_TURN = "FROM log INDEXED BY log_turns WHERE at >> 32 = ?1 AND turn"
_FIND = (
    f"SELECT {_ROW} FROM log INDEXED BY log_aliases WHERE alias = ?2 AND at >> 32 = ?1"
    f" UNION ALL SELECT * FROM (SELECT {_ROW} {_OF_TURN} = ?2 ORDER BY at LIMIT 1)"
)


class SqliteStore:
    def __init__(self, path: Path, *, create: bool, write: bool) -> None:
        self._path = path
        with contextlib.ExitStack() as opened:
            if write:
                opened.enter_context(sqlite_file.claim(path, create=create))
            elif sqlite_file.is_blank(path):
                raise StoreError(f"{path} is empty, not a turn-kernel store")
            self._writer = opened.enter_context(contextlib.closing(sqlite_file.connect(path, write=write)))
            self._reader = opened.enter_context(contextlib.closing(sqlite_file.connect(path, write=False)))
            self._last_beat: float = self._reader.execute("SELECT at FROM heartbeat").fetchone()[0]
            self._close = opened.pop_all().close
        self._next_beat = time.monotonic() + HEARTBEAT_SECONDS
        self._worker: Worker
        # The id and head of sessions lately written. The lock makes them exact; only the worker changes them.
        self._recent: OrderedDict[str, tuple[int, Head]] = OrderedDict()

    @classmethod
    async def open(cls, location: str, *, create: bool = True, write: bool = True) -> Self:
        try:
            path = Path(location).expanduser().resolve()
            if path.is_dir():
                raise StoreError(f"cannot open the store {path}: it is a directory")
            if not (path.exists() or (create and write)):
                raise StoreError(f"cannot open the store {path}: there is no such file")
            store = await trio.to_thread.run_sync(partial(cls, path, create=create, write=write))
        except (OSError, ValueError, sqlite3.Error) as error:
            raise StoreError(f"cannot open the store {location}: {_cause(error)}") from error
        store._worker = Worker("turn-kernel store", store._beat if write else lambda: None, HEARTBEAT_SECONDS)
        return store

    async def aclose(self) -> None:
        self._reader.close()
        try:
            await self._worker.run(self._close)
        finally:
            self._worker.stop()

    async def append(self, appends: Sequence[Append]) -> set[str]:
        return await self._write(partial(self._append, appends), alone=len(appends) == 1)

    def _append(self, appends: Sequence[Append]) -> set[str]:
        refused: set[str] = set()
        written: list[tuple[int, Head]] = []
        moves: dict[tuple[bool, bool], list[object]] = {}
        rows: list[object] = []
        values: list[object] = []
        with self._writer:
            self._writer.execute("BEGIN IMMEDIATE")
            fences = self._fences([append.head.name for append in appends])
            for append, (id, fence) in zip(appends, fences, strict=True):
                head = append.head
                if not append.follows(fence):
                    refused.add(head.name)
                    continue
                if fence is None:
                    insert = f"INSERT INTO sessions ({_HEAD}, alive_at) VALUES (?,?,?,?,?,?,?,?,?,?,?)"
                    id = self._writer.execute(insert, head[:11]).lastrowid or 0
                else:
                    old = self._recent.get(head.name)
                    busy = old is None or old[1].open_from != head.open_from
                    active = old is None or old[1].active_at != head.active_at
                    moves.setdefault((busy, active), []).extend((id, *head[5:11]))
                written.append((id, head))
                for seq, turn, opens, alias, data in append.rows:
                    rows += ((id << 32) + seq, turn, opens, alias, data)
                for value_id, data in append.values.items():
                    values += (id, value_id, data)
            for changed, cells in moves.items():
                self._many(_move(*changed, len(cells) == 7), 7, cells)
            self._many("INSERT OR FAIL INTO log VALUES {}", 5, rows)
            self._many("INSERT OR REPLACE INTO long_values VALUES {}", 3, values)
            if time.monotonic() > self._next_beat:
                self._beat()
        for entry in written:
            self._remember(entry)
        return refused

    def _fences(self, names: list[str]) -> list[tuple[int, tuple[str, int, int] | None]]:
        """Each session's id, and its uid, epoch and seq if it exists."""
        fences: list[tuple[int, tuple[str, int, int] | None]] = []
        unknown = {}
        for name in names:
            if known := self._recent.get(name):
                id, head = known
                fences.append((id, (head.uid, head.epoch, head.seq)))
            else:
                unknown[str(len(fences))] = name
                fences.append((0, None))
        if unknown:
            (found,) = self._writer.execute(
                "SELECT json_group_array(json_array(key, s.id, uid, epoch, seq))"
                " FROM json_each(?) CROSS JOIN sessions s ON name = value",
                (orjson.dumps(unknown).decode(),),
            ).fetchone()
            for index, id, uid, epoch, seq in orjson.loads(found):
                fences[int(index)] = (id, (uid, epoch, seq))
        return fences

    def _remember(self, entry: tuple[int, Head]) -> None:
        head = entry[1]
        if len(head.metadata) + len(head.summary) > RECENT_HEAD_BYTES:
            self._recent.pop(head.name, None)
            return
        self._recent[head.name] = entry
        if len(self._recent) > RECENT_HEADS:
            self._recent.popitem(last=False)

    def _many(self, statement: str, width: int, cells: list[object]) -> None:
        for start in range(0, len(cells), width * ROWS_PER_STATEMENT):
            part = cells[start : start + width * ROWS_PER_STATEMENT]
            self._writer.execute(_with_rows(statement, width, len(part) // width), part)

    def _beat(self) -> None:
        self._next_beat = time.monotonic() + HEARTBEAT_SECONDS
        # A store that cannot write says so at its next commit.
        with contextlib.suppress(sqlite3.Error):
            self._writer.execute("UPDATE heartbeat SET at = ?", (time.time(),))

    async def delete(self, head: Head) -> bool:
        def delete() -> bool:
            with self._writer:
                self._writer.execute("BEGIN IMMEDIATE")
                gone = self._writer.execute(
                    "DELETE FROM sessions WHERE name = ? AND uid = ? AND seq = ? RETURNING id",
                    (head.name, head.uid, head.seq),
                ).fetchall()
                for (id,) in gone:
                    self._writer.execute("DELETE FROM log WHERE at >= ? AND at < ?", (id << 32, id + 1 << 32))
                    self._writer.execute("DELETE FROM long_values WHERE session = ?", (id,))
            self._recent.pop(head.name, None)
            return bool(gone)

        return await self._write(delete)

    async def _write(self, change: Callable[[], T], *, alone: bool = False) -> T:
        try:
            return await self._worker.run(change, quick=alone)
        except sqlite3.Error as error:
            raise StoreError(f"cannot write to the store {self._path}: {_cause(error)}") from error

    async def head(self, name: str) -> Head | None:
        if known := self._recent.get(name):
            return known[1]
        query = f"SELECT {_HEAD}, max(alive_at, ?) FROM sessions WHERE name = ?"
        found = self._all(query, self._last_beat, name)
        return Head(*found[0]) if found else None

    def _id(self, name: str) -> int:
        """0, which has no rows, for an unknown session."""
        if known := self._recent.get(name):
            return known[0]
        return next((id for (id,) in self._all("SELECT id FROM sessions WHERE name = ?", name)), 0)

    async def read(
        self, name: str, after: int, until: int, budget: int, turn: str | None = None
    ) -> list[Stored]:
        id = self._id(name)
        base = id << 32
        if turn is None:
            start = "SELECT max(at) FROM log WHERE at BETWEEN ? AND ?"
            query = f"SELECT {_ROW} FROM log WHERE at BETWEEN ({start}) AND ? ORDER BY at"
            args: tuple[object, ...] = (base, base + after + 1, base + until)
        else:
            query = f"SELECT {_ROW} {_OF_TURN} = ?2 AND at > ?3 AND at <= ?4 ORDER BY at"
            args = (id, turn, base + after, base + until)
        rows = []
        with self._reading(), contextlib.closing(self._reader.execute(query, args)) as found:
            for row in found:
                rows.append(row)
                budget -= len(row[2])
                if budget <= 0:
                    break
        return rows

    async def read_turns(self, name: str, before: int, until: int, limit: int) -> list[Stored]:
        id = self._id(name)
        base = id << 32
        openings = "SELECT at, turn FROM log INDEXED BY log_openings WHERE opens AND at > ?2 AND at < ?3"
        # The newest turns lie together, whereas in the index of turns each has a page to itself.
        rows = _OF_TURN if before <= until else "FROM log WHERE at >= (SELECT min(at) FROM turns) AND +turn"
        query = (
            f"WITH turns AS ({openings} ORDER BY at DESC LIMIT ?4)"
            f" SELECT {_ROW} {rows} IN (SELECT turn FROM turns) AND at <= ?5"
        )
        return sorted(self._all(query, id, base, base + before, limit, base + until))

    async def find(self, name: str, message_id: str) -> Stored | None:
        return min(self._all(_FIND, self._id(name), message_id), default=None)

    async def values(self, name: str, ids: Sequence[str]) -> dict[str, bytes]:
        query = (
            "SELECT id, data FROM long_values WHERE session = ? AND id IN (SELECT value FROM json_each(?))"
        )
        args = (self._id(name), orjson.dumps(ids).decode())
        # These can be many megabytes, so they are read off the event loop.
        with self._reading():
            return await self._worker.run(lambda: dict(self._writer.execute(query, args)))

    async def unfinished(self) -> list[str]:
        query = "SELECT name FROM sessions INDEXED BY sessions_unfinished WHERE open_from IS NOT NULL"
        return [name for (name,) in self._all(query)]

    async def heads(self, owner: str | None, after: tuple[float, str] | None, limit: int) -> list[Head]:
        query = (
            f"SELECT {_HEAD}, alive_at FROM sessions WHERE {'?1 IS NULL' if owner is None else 'owner = ?1'}"
            " AND (active_at, name) < (?2, ?3) ORDER BY active_at DESC, name DESC LIMIT ?4"
        )
        return [Head(*row) for row in self._all(query, owner, *(after or (float("inf"), "")), limit)]

    def damage(self) -> list[str]:
        """What SQLite finds wrong with the file. Reads all of it."""
        return [line for (line,) in self._all("PRAGMA integrity_check(20)") if line != "ok"]

    def _all(self, query: str, *args: object) -> list[Any]:
        try:
            return self._reader.execute(query, args).fetchall()
        except sqlite3.Error as error:
            raise self._unreadable(error) from error

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise self._unreadable(error) from error

    def _unreadable(self, error: sqlite3.Error) -> StoreError:
        return StoreError(f"cannot read the store {self._path}: {_cause(error)}")


@cache
def _move(busy: bool, active: bool, alone: bool) -> str:
    """Naming a column rewrites its indexes, and joining makes a temporary table, so neither is done idly."""
    columns = {
        2: "epoch",
        3: "seq",
        4: busy and "open_from",
        5: active and "active_at",
        6: "summary",
        7: "alive_at",
    }
    mark, join = ("?", "") if alone else ("column", "FROM (VALUES {})")
    changes = ", ".join(f"{name} = {mark}{number}" for number, name in columns.items() if name)
    return f"UPDATE OR FAIL sessions SET {changes} {join} WHERE id = {mark}1"


@cache
def _with_rows(statement: str, width: int, count: int) -> str:
    return statement.format(",".join([f"({','.join('?' * width)})"] * count))


def _cause(error: Exception) -> str:
    match getattr(error, "sqlite_errorname", ""):
        case "SQLITE_NOTADB" | "SQLITE_CORRUPT":
            return f"it is corrupt, or not a turn-kernel store ({error})"
        case "SQLITE_READONLY_DIRECTORY":
            return "its directory is read-only, and even a reader makes a file there"
        case "SQLITE_IOERR_WRITE":
            return f"{error}; the disk may be full"
    return getattr(error, "strerror", None) or str(error)
