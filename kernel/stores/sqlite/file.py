"""The SQLite file: its format, its permissions and its lock."""

import fcntl
import os
import sqlite3
from contextlib import closing, suppress
from io import FileIO
from pathlib import Path
from weakref import WeakSet

from ...core.errors import StoreError

FORMAT = 1
APPLICATION_ID = int.from_bytes(b"TURN")

# `log.at` is the session's id times 2**32 plus the seq, which keeps a session's rows together with no
# further index. `heartbeat` dates a crash, which a quiet turn's last event would not.
_SCHEMA = f"""
BEGIN;
CREATE TABLE sessions (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE, uid TEXT NOT NULL, owner TEXT,
    created_at REAL NOT NULL, metadata BLOB NOT NULL, epoch INTEGER NOT NULL, seq INTEGER NOT NULL,
    open_from INTEGER, active_at REAL NOT NULL, summary BLOB NOT NULL, alive_at REAL NOT NULL
);
CREATE INDEX sessions_unfinished ON sessions (id) WHERE open_from IS NOT NULL;
CREATE INDEX sessions_recent ON sessions (active_at, name);
CREATE INDEX sessions_owned ON sessions (owner, active_at, name) WHERE owner IS NOT NULL;
CREATE TABLE log (at INTEGER PRIMARY KEY, turn TEXT, opens INTEGER NOT NULL, alias TEXT, data BLOB NOT NULL);
CREATE INDEX log_turns ON log (at >> 32, turn);
CREATE INDEX log_openings ON log (at) WHERE opens;
CREATE INDEX log_aliases ON log (alias) WHERE alias IS NOT NULL;
CREATE TABLE long_values (
    session INTEGER NOT NULL, id TEXT NOT NULL, data BLOB NOT NULL, UNIQUE (session, id)
);
CREATE TABLE heartbeat (at REAL NOT NULL);
INSERT INTO heartbeat VALUES (0);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_WRITER = """
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
PRAGMA temp_store = MEMORY;
PRAGMA cache_size = -8192;
PRAGMA wal_autocheckpoint = 2000;
PRAGMA journal_size_limit = 33554432;
"""


_locks: WeakSet[FileIO] = WeakSet()


def _drop_locks() -> None:
    """A forked worker can outlive a crash, and would keep the next kernel out."""
    for lock in _locks:
        lock.close()


os.register_at_fork(after_in_child=_drop_locks)


def connect(path: Path, *, write: bool) -> sqlite3.Connection:
    db = sqlite3.connect(
        f"{path.as_uri()}?mode=rw",
        uri=True,
        isolation_level=None,
        check_same_thread=False,
        cached_statements=512,
    )
    try:
        db.executescript(_WRITER if write else "PRAGMA query_only = ON; PRAGMA temp_store = MEMORY")
    except BaseException:
        db.close()
        raise
    return db


def is_blank(path: Path) -> bool:
    """Whether the file is yet to become a store. Raises if it is anything but that or a store we can read."""
    with closing(connect(path, write=False)) as db:
        application, version, tables = db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
    # SQLite reads a one-byte file as an empty database.
    if not (application or version or tables or path.stat().st_size == 1):
        return True
    if application != APPLICATION_ID:
        raise StoreError(f"{path} is another program's file, not a turn-kernel store")
    if version != FORMAT:
        raise StoreError(f"{path} has format version {version}, newer than this release reads ({FORMAT})")
    return False


def claim(path: Path, *, create: bool) -> FileIO:
    """Lock the store, making it if need be. Closing the returned file unlocks it."""
    if create and not path.exists():
        path.touch(0o600)
    is_blank(path)  # Before the lock, so that a stranger's file gets nothing put beside it.
    # A file apart: closing any descriptor of the database would drop SQLite's own locks on it.
    lock = FileIO(os.open(f"{path}-lock", os.O_RDWR | os.O_CREAT, 0o600))
    _locks.add(lock)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StoreError(
                f"{path} is locked: another kernel is using it. Stop that one, or go through it by its URL"
            ) from None
        # Each time, because a restored backup keeps neither the permissions nor the journal mode.
        for file in (path, Path(f"{path}-wal"), Path(f"{path}-shm")):
            with suppress(FileNotFoundError, PermissionError):
                file.chmod(0o600)
        schema = _SCHEMA if is_blank(path) else ""
        with closing(connect(path, write=True)) as db:
            # A commit writes whole pages, and most change a few hundred bytes of each.
            db.executescript("PRAGMA page_size = 2048; PRAGMA journal_mode = WAL;" + schema)
    except BaseException:
        lock.close()
        raise
    return lock
