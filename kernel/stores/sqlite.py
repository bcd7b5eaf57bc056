"""The SQLite store. Commits run in a thread; short indexed reads run in place, for less than a thread hop.

Python gives up the GIL for every row that SQLite steps over, and a busy event loop is slow to give it
back. So a commit is a few statements of many rows each, never a statement a row.
"""

import contextlib
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Self, TypeVar

import orjson
import trio

from ..core.errors import StoreError
from . import sqlite_file
from .base import Append, Head, Stored
from .worker import Worker

T = TypeVar("T")

HEARTBEAT_SECONDS = 60
ROWS_PER_STATEMENT = 128

_HEAD = "name, uid, owner, created_at, metadata, epoch, seq, open_from, active_at, summary"
_ROW = "at & 0xffffffff, turn, data"
_SESSION = "(SELECT id FROM sessions WHERE name = ?1)"
_BASE = "(SELECT id << 32 FROM sessions WHERE name = ?1)"
_OF_TURN = f"FROM log INDEXED BY log_turns WHERE at >> 32 = {_SESSION} AND turn"


class SqliteStore:
    def __init__(self, path: Path, *, create: bool, write: bool) -> None:
        self._path = path
        with contextlib.ExitStack() as opened:
            if write:
                opened.callback(os.close, sqlite_file.claim(path, create=create))
            elif sqlite_file.is_blank(path):
                raise StoreError(f"{path} is empty, not a turn-kernel store")
            self._writer = opened.enter_context(contextlib.closing(sqlite_file.connect(path, write=write)))
            self._reader = opened.enter_context(contextlib.closing(sqlite_file.connect(path, write=False)))
            self._last_beat: float = self._reader.execute("SELECT at FROM heartbeat").fetchone()[0]
            self._close = opened.pop_all().close
        self._next_beat = time.monotonic() + HEARTBEAT_SECONDS
        self._worker: Worker

    @classmethod
    async def open(cls, location: str, *, create: bool = True, write: bool = True) -> Self:
        try:
            path = Path(location).expanduser().resolve()
            if path.is_dir() or not (path.exists() or (create and write)):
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
        return await self._write(partial(self._append, appends))

    def _append(self, appends: Sequence[Append]) -> set[str]:
        (found,) = self._writer.execute(
            "SELECT json_group_object(key, json_array(s.id, uid, epoch, seq))"
            " FROM json_each(?) CROSS JOIN sessions s ON name = value",
            (orjson.dumps([append.head.name for append in appends]).decode(),),
        ).fetchone()
        stored = orjson.loads(found)
        refused: set[str] = set()
        moved: list[tuple[object, ...]] = []
        active: list[tuple[object, ...]] = []
        rows: list[tuple[object, ...]] = []
        values: list[tuple[object, ...]] = []
        for index, append in enumerate(appends):
            head, old = append.head, stored.get(str(index))
            if not append.follows(old and tuple(old[1:])):
                refused.add(head.name)
                continue
            if old is None:
                insert = f"INSERT INTO sessions ({_HEAD}, alive_at) VALUES (?,?,?,?,?,?,?,?,?,?,?)"
                id = self._writer.execute(insert, head[:11]).lastrowid or 0
            else:
                id = old[0]
                moved.append((id, head.epoch, head.seq, head.open_from, head.summary, head.alive_at))
                # Apart from the rest, because naming the column rewrites two indexes.
                if any(row.opens for row in append.rows):
                    active.append((id, head.active_at))
            rows += [((id << 32) + seq, *rest) for seq, *rest in append.rows]
            values += [(id, *item) for item in append.values.items()]
        self._many(
            "UPDATE sessions SET epoch = column2, seq = column3, open_from = column4, summary = column5,"
            " alive_at = column6 FROM (VALUES {}) WHERE id = column1",
            moved,
        )
        self._many("UPDATE sessions SET active_at = column2 FROM (VALUES {}) WHERE id = column1", active)
        self._many("INSERT INTO log VALUES {}", rows)
        self._many("INSERT OR REPLACE INTO long_values VALUES {}", values)
        if time.monotonic() > self._next_beat:
            self._beat()
        return refused

    def _many(self, statement: str, rows: list[tuple[object, ...]]) -> None:
        for start in range(0, len(rows), ROWS_PER_STATEMENT):
            part = rows[start : start + ROWS_PER_STATEMENT]
            marks = ",".join([f"({','.join('?' * len(part[0]))})"] * len(part))
            self._writer.execute(statement.format(marks), tuple(chain.from_iterable(part)))

    def _beat(self) -> None:
        self._next_beat = time.monotonic() + HEARTBEAT_SECONDS
        # A store that cannot write says so at its next commit.
        with contextlib.suppress(sqlite3.Error):
            self._writer.execute("UPDATE heartbeat SET at = ?", (time.time(),))

    async def delete(self, head: Head) -> bool:
        def delete() -> bool:
            gone = self._writer.execute(
                "DELETE FROM sessions WHERE name = ? AND uid = ? AND seq = ? RETURNING id",
                (head.name, head.uid, head.seq),
            ).fetchall()
            for id in gone:
                self._writer.execute(
                    "DELETE FROM log WHERE at BETWEEN ?1 << 32 AND (?1 << 32) + 0xffffffff", id
                )
                self._writer.execute("DELETE FROM long_values WHERE session = ?", id)
            return bool(gone)

        return await self._write(delete)

    async def _write(self, change: Callable[[], T]) -> T:
        def commit() -> T:
            with self._writer:
                self._writer.execute("BEGIN IMMEDIATE")
                return change()

        try:
            return await self._worker.run(commit)
        except sqlite3.Error as error:
            raise StoreError(f"cannot write to the store {self._path}: {_cause(error)}") from error

    async def head(self, name: str) -> Head | None:
        query = f"SELECT {_HEAD}, max(alive_at, ?) FROM sessions WHERE name = ?"
        found = self._all(query, self._last_beat, name)
        return Head(*found[0]) if found else None

    async def read(
        self, name: str, after: int, until: int, budget: int, turn: str | None = None
    ) -> list[Stored]:
        if turn is None:
            start = f"(SELECT max(at) FROM log WHERE at BETWEEN {_BASE} AND {_BASE} + ?2 + 1)"
            query = (
                f"SELECT {_ROW} FROM log WHERE at BETWEEN {start} AND {_BASE} + ?3 AND ?4 IS NULL ORDER BY at"
            )
        else:
            query = f"SELECT {_ROW} {_OF_TURN} = ?4 AND at > {_BASE} + ?2 AND at <= {_BASE} + ?3 ORDER BY at"
        rows = []
        with (
            self._reading(),
            contextlib.closing(self._reader.execute(query, (name, after, until, turn))) as found,
        ):
            for row in found:
                rows.append(row)
                budget -= len(row[2])
                if budget <= 0:
                    break
        return rows

    async def read_turns(self, name: str, before: int, until: int, limit: int) -> list[Stored]:
        turns = (
            f"SELECT turn FROM log INDEXED BY log_openings WHERE opens AND at > {_BASE} AND at < {_BASE} + ?2"
            " ORDER BY at DESC LIMIT ?4"
        )
        query = f"SELECT {_ROW} {_OF_TURN} IN ({turns}) AND at <= {_BASE} + ?3"
        return sorted(self._all(query, name, before, until, limit))

    async def find(self, name: str, message_id: str) -> Stored | None:
        steered = f"SELECT {_ROW} FROM log INDEXED BY log_aliases WHERE alias = ?2 AND at >> 32 = {_SESSION}"
        accepted = f"SELECT * FROM (SELECT {_ROW} {_OF_TURN} = ?2 ORDER BY at LIMIT 1)"
        return min(self._all(f"{steered} UNION ALL {accepted}", name, message_id), default=None)

    async def values(self, name: str, ids: Sequence[str]) -> dict[str, bytes]:
        wanted = "SELECT value FROM json_each(?2)"
        query = f"SELECT id, data FROM long_values WHERE session = {_SESSION} AND id IN ({wanted})"
        # These can be many megabytes, so they are read off the event loop.
        with self._reading():
            return await self._worker.run(
                lambda: dict(self._writer.execute(query, (name, orjson.dumps(ids).decode())))
            )

    async def unfinished(self) -> list[str]:
        query = "SELECT name FROM sessions INDEXED BY sessions_unfinished WHERE open_from IS NOT NULL"
        return [name for (name,) in self._all(query)]

    async def heads(self, owner: str | None, after: tuple[float, str] | None, limit: int) -> list[Head]:
        query = (
            f"SELECT {_HEAD}, alive_at FROM sessions WHERE {'?1 IS NULL' if owner is None else 'owner = ?1'}"
            " AND (active_at, name) < (?2, ?3) ORDER BY active_at DESC, name DESC LIMIT ?4"
        )
        return [Head(*row) for row in self._all(query, owner, *(after or (float("inf"), "")), limit)]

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


def _cause(error: Exception) -> str:
    match getattr(error, "sqlite_errorname", ""):
        case "SQLITE_NOTADB" | "SQLITE_CORRUPT":
            return f"it is corrupt, or not a turn-kernel store ({error})"
        case "SQLITE_IOERR_WRITE":
            return f"{error}; the disk may be full"
    return getattr(error, "strerror", None) or str(error)
