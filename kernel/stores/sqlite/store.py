"""The SQLite store. Commits run in one thread and long reads in another; short indexed reads run in place."""

import contextlib
import logging
import math
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

import orjson
import trio

from ...core.errors import KernelClosed, StoreError
from ..base import Append, Head, OpenAsk, Stored, within
from . import schema
from .worker import Worker
from .writer import TEND_SECONDS, Writer

T = TypeVar("T")

log = logging.getLogger("kernel")

STAGE_BYTES = 1024 * 1024
# The files are checked after every commit, and before one too unless they were checked this lately.
FRESH_SECONDS = 0.005

_ROW = "at & 0xffffffff, turn, data"
# Any row, with the turn of its run if it names none.
_RUN_TURN = "SELECT turn FROM log s WHERE s.at < log.at AND s.turn IS NOT '' ORDER BY s.at DESC LIMIT 1"
_ANY_ROW = f"at & 0xffffffff, iif(turn = '', ({_RUN_TURN}), turn), data"
# The rows of the turns ?2, of session ?1, from past ?3 up to ?4: each run's first from the index, and then
# the rest of it. The loops give the order. Asking for it would sort every row, and so read past a budget.
_NEXT_RUN = "SELECT n.at FROM log n WHERE n.at > s.at AND n.turn IS NOT '' ORDER BY n.at LIMIT 1"
_OF_TURNS = f"""
SELECT r.at & 0xffffffff, s.turn, r.data
FROM json_each(?2) CROSS JOIN log s INDEXED BY log_turns CROSS JOIN log r
WHERE s.at >> 32 = ?1 AND s.turn = value AND s.turn != '' AND s.at > ?3 - {schema.RUN_SEQS} AND s.at <= ?4
    AND r.at BETWEEN max(s.at, ?3 + 1) AND min(?4, ifnull(({_NEXT_RUN}) - 1, ?4))
"""
_FIND = f"""
SELECT {_ROW} FROM log INDEXED BY log_aliases WHERE alias = ?2 AND at >> 32 = ?1
UNION ALL SELECT * FROM (
    SELECT {_ROW} FROM log INDEXED BY log_turns WHERE at >> 32 = ?1 AND turn = ?2 AND turn != ''
    ORDER BY at LIMIT 1
)
"""
_AWAKE = "sessions INDEXED BY sessions_due WHERE wake_at = 0"
_DORMANT = f"sessions INDEXED BY sessions_dormant WHERE {schema.DORMANT}"


class SqliteStore:
    def __init__(self, path: Path, *, create: bool, write: bool) -> None:
        self._path = path
        if create and write and not path.exists():
            path.touch(0o600)
        found = schema.format_of(path)  # Before the lock, so that a stranger's file gets nothing beside it.
        if not (found or write):
            raise StoreError(f"{path} is empty, not a turn-kernel store")
        self._outdated = not write and found < schema.FORMAT
        self._head = ", ".join(schema.FORMAT_1_HEAD if self._outdated else schema.HEAD)
        with contextlib.ExitStack() as opened:
            self._writer = opened.enter_context(contextlib.closing(Writer(path))) if write else None
            self._reader = opened.enter_context(contextlib.closing(schema.connect(path, write=False)))
            self._long_reader = opened.enter_context(contextlib.closing(schema.connect(path, write=False)))
            self._last_beat: float = self._reader.execute("SELECT at FROM heartbeat").fetchone()[0]
            opened.pop_all()
        self._recent = self._writer.recent if self._writer else {}
        self._writing: Worker
        self._reading: Worker

    @classmethod
    async def open(cls, location: str, *, create: bool = True, write: bool = True) -> Self:
        schema.check_library()
        store, warned = None, False
        while store is None:
            try:
                path = Path(location).expanduser().resolve()
                if path.is_dir():
                    raise StoreError(f"cannot open the store {path}: it is a directory")
                if not (path.exists() or (create and write)):
                    raise StoreError(f"cannot open the store {path}: there is no such file")
                store = await trio.to_thread.run_sync(partial(cls, path, create=create, write=write))
            except (OSError, ValueError, sqlite3.Error) as error:
                if not schema.is_error(error, "BUSY"):
                    raise StoreError(f"cannot open the store {location}: {_cause(error)}") from error
                if not warned:
                    log.warning("waiting for another program to unlock the store %s", path)
                warned = True
                await trio.sleep(0.05)
        tend = store._writer.tend if store._writer else None
        store._writing = Worker("turn-kernel store", tend, TEND_SECONDS)
        store._reading = Worker("turn-kernel store reader")
        return store

    async def aclose(self) -> None:
        self._reader.close()
        self._long_reader.interrupt()

        def close() -> None:
            self._reading.join()
            self._long_reader.close()
            if self._writer:
                self._writer.close()

        self._reading.stop()
        await self._writing.run(close, last=True)

    @property
    def healthy(self) -> bool:
        return self._writer is not None and not (self._writer.blocked or self._writer.files.lost)

    @property
    def files(self) -> Sequence[Path]:
        return [Path(f"{self._path}{suffix}") for suffix in ("", "-wal", "-shm", "-lock")]

    # Writing

    async def append(self, appends: Sequence[Append]) -> set[str]:
        return await self._write(lambda writer: writer.append(appends), quick=len(appends) == 1)

    async def insert(self, parts: AsyncIterator[Append]) -> str | None:
        staged: dict[str, tuple[int, Append]] = {}
        batch: list[Append] = []
        size = 0
        try:
            async for part in parts:
                batch.append(part)
                size += 500 + sum(len(row.data) for row in part.rows) + sum(map(len, part.values.values()))
                if size >= STAGE_BYTES:
                    await self._write(partial(Writer.stage, parts=batch, staged=staged))
                    batch, size = [], 0
            await self._write(partial(Writer.stage, parts=batch, staged=staged))
            return await self._write(lambda writer: writer.publish(staged))
        finally:
            if self._writer:
                self._writing.start(partial(self._writer.abandon, staged))

    async def delete(self, head: Head) -> bool:
        return await self._write(lambda writer: writer.delete(head))

    async def erase(self) -> None:
        """Get deleted sessions off the disk now, which a store that stays open does by itself."""
        await self._write(lambda writer: writer.erase(math.inf))

    async def _write(self, change: Callable[[Writer], T], *, quick: bool = False) -> T:
        if (writer := self._writer) is None:
            raise StoreError(f"the store {self._path} is open only for reading")
        while True:
            # The files are checked from this thread, which has no wait for the GIL after each system call.
            if time.monotonic() - writer.files.checked_at > FRESH_SECONDS or writer.files.lost:
                self._check(writer)
            try:
                result = await self._writing.run(partial(change, writer), quick=quick)
            except sqlite3.Error as error:
                self._check(writer)
                if not schema.is_error(error, "BUSY"):
                    raise StoreError(f"cannot write to the store {self._path}: {_cause(error)}") from error
                if not writer.blocked:
                    log.warning("waiting for another program to unlock the store %s", self._path)
                writer.blocked = True
                await trio.lowlevel.checkpoint()
            else:
                self._check(writer)
                return result

    def _check(self, writer: Writer) -> None:
        if self._writing.stopped:
            raise KernelClosed("the store is closed")
        writer.files.check()

    # Reading one session

    async def head(self, name: str) -> Head | None:
        if known := self._recent.get(name):
            head = known.head
        elif found := self._all(f"SELECT {self._head} FROM sessions WHERE name = ?", name):
            head = Head(*found[0])
            if isinstance(head.alive_at, float) and head.alive_at < self._last_beat:
                head = head._replace(alive_at=self._last_beat)
        else:
            return None
        # With no summary it cannot be loaded, but it can be listed and deleted.
        return head._replace(summary=b"") if self._writer and name in self._writer.damaged else head

    def _id(self, name: str) -> int:
        """0, which has no rows, for an unknown session."""
        if known := self._recent.get(name):
            return known.id
        return next((id for (id,) in self._all("SELECT id FROM sessions WHERE name = ?", name)), 0)

    async def read(
        self, name: str, after: int, until: int, budget: int, turn: str | None = None
    ) -> list[Stored]:
        id = self._id(name)
        base = id << 32
        if turn is None:
            start = "SELECT max(at) FROM log WHERE at BETWEEN ? AND ?"
            query = f"SELECT {_ANY_ROW} FROM log WHERE at BETWEEN ({start}) AND ? ORDER BY at"
            return self._some(budget, query, base, base + after + 1, base + until)
        return self._some(budget, _OF_TURNS, id, _json([turn]), base + after, base + until)

    async def outline(self, name: str, before: int, limit: int, *, openings: bool) -> list[tuple[int, str]]:
        base = self._id(name) << 32
        rows = "log INDEXED BY log_openings WHERE opens" if openings else "log WHERE turn != ''"
        query = f"SELECT at & 0xffffffff, turn FROM {rows} AND at > ? AND at < ? ORDER BY at DESC LIMIT ?"
        return self._all(query, base, base + before, limit)

    async def read_each(self, name: str, turns: Sequence[str], until: int, budget: int) -> list[Stored]:
        id = self._id(name)
        return self._some(budget, _OF_TURNS, id, _json(turns), id << 32, (id << 32) + until)

    async def find(self, name: str, message_id: str) -> Stored | None:
        return min(self._all(_FIND, self._id(name), message_id), default=None)

    async def values(self, name: str, ids: Sequence[str]) -> dict[str, bytes]:
        query = (
            "SELECT id, data FROM long_values WHERE session = ? AND id IN (SELECT value FROM json_each(?))"
        )
        return dict(await self._long(query, self._id(name), _json(ids)))

    # Reading across sessions

    async def due(self, after: float, until: float, agents: Collection[str]) -> list[str]:
        query = (
            "SELECT name FROM sessions INDEXED BY sessions_due WHERE wake_at > ? AND wake_at <= ?"
            " AND (agent IS NULL OR agent IN (SELECT value FROM json_each(?))) ORDER BY wake_at"
        )
        return [name for (name,) in self._all(query, after, until, _json(list(agents)))]

    async def next_wake(self, after: float) -> float | None:
        # SQLite sorts text, which only damage could put here, above every number.
        query = "SELECT wake_at FROM sessions WHERE wake_at > ? AND wake_at < '' ORDER BY wake_at LIMIT 1"
        return next((wake_at for (wake_at,) in self._all(query, after)), None)

    async def heads(
        self, owner: str | None, after: tuple[float, str] | None, limit: int, status: str | None = None
    ) -> list[Head]:
        order = "ORDER BY active_at DESC, name DESC LIMIT ?4"
        page = f"{_owned(owner)} AND (active_at, name) < (?2, ?3) {order}"
        args = (owner, *(after or (math.inf, "")), limit)
        if status is None:
            return [Head(*row) for row in self._all(f"SELECT {self._head} FROM sessions WHERE {page}", *args)]
        self._need_format_2("list sessions by status")
        sources = ["sessions WHERE 1"] if status == "idle" or owner is not None else [_AWAKE, _DORMANT]
        parts = (f"SELECT * FROM (SELECT {self._head} FROM {s} AND status = ?5 AND {page})" for s in sources)
        query = f"{' UNION ALL '.join(parts)} {order}"
        return [Head(*row) for row in await self._long(query, *args, status)]

    async def asks(
        self, owner: str | None, after: tuple[float, str, str] | None, limit: int, budget: int
    ) -> list[OpenAsk]:
        self._need_format_2("list open asks")
        query = (
            "SELECT opened_at, id, name, owner, data FROM asks"
            f" WHERE {_owned(owner)} AND (opened_at, id, name) > (?2, ?3, ?4)"
            " ORDER BY opened_at, id, name LIMIT ?5"
        )
        found = self._some(budget, query, owner, *(after or (-math.inf, "", "")), limit)
        return [OpenAsk(*row) for row in found]

    async def idle(self, before: float, limit: int) -> list[Head]:
        query = (
            f"SELECT {self._head} FROM sessions"
            " WHERE active_at < ?1 AND alive_at < ?1 AND open_from IS NULL ORDER BY active_at, name LIMIT ?2"
        )
        return [Head(*row) for row in await self._long(query, before, limit)]

    async def counts(self) -> dict[str, int]:
        self._need_format_2("count sessions by status")
        statuses = f"SELECT status FROM {_AWAKE} AND status != 'idle' UNION ALL SELECT status FROM {_DORMANT}"
        return dict(await self._long(f"SELECT status, count(*) FROM ({statuses}) GROUP BY status"))

    def damage(self) -> list[str]:
        """What SQLite finds wrong with the file. Reads all of it."""
        return [line for (line,) in self._all("PRAGMA integrity_check(20)") if line != "ok"]

    def _need_format_2(self, what: str) -> None:
        if self._outdated:
            raise StoreError(
                f"cannot {what}: {self._path} has format version 1. "
                "Start this release's kernel or `turn-kernel serve` on it once, which upgrades it"
            )

    def _all(self, query: str, *args: object) -> list[Any]:
        try:
            return self._reader.execute(query, args).fetchall()
        except sqlite3.Error as error:
            raise self._unreadable(error) from error

    def _some(self, budget: int, query: str, *args: object) -> list[Any]:
        try:
            with contextlib.closing(self._reader.execute(query, args)) as found:
                return within(budget, found)
        except (sqlite3.Error, TypeError) as error:
            raise self._unreadable(error) from error

    async def _long(self, query: str, *args: object) -> list[Any]:
        try:
            return await self._reading.run(lambda: self._long_reader.execute(query, args).fetchall())
        except sqlite3.Error as error:
            raise self._unreadable(error) from error

    def _unreadable(self, error: Exception) -> StoreError:
        return StoreError(f"cannot read the store {self._path}: {_cause(error)}")


def _owned(owner: str | None) -> str:
    return "?1 IS NULL" if owner is None else "owner = ?1"


def _json(texts: Sequence[str]) -> str:
    return orjson.dumps(texts).decode()


def _cause(error: Exception) -> str:
    match getattr(error, "sqlite_errorname", ""):
        case "SQLITE_NOTADB" | "SQLITE_CORRUPT":
            return f"it is corrupt, or not a turn-kernel store ({error})"
        case "SQLITE_READONLY_DIRECTORY":
            return "its directory is read-only, and even a reader makes a file there"
        case "SQLITE_IOERR_WRITE":
            return f"{error}; the disk may be full"
    return getattr(error, "strerror", None) or str(error)
