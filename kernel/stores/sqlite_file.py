"""The SQLite file: its format, its permissions and its lock."""

import fcntl
import os
import sqlite3
from contextlib import closing
from pathlib import Path

from ..core.errors import StoreError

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
    if not (application or version or tables):
        return True
    if application != APPLICATION_ID:
        raise StoreError(f"{path} is another program's database, not a turn-kernel store")
    if version != FORMAT:
        raise StoreError(f"{path} has format version {version}, newer than this release reads ({FORMAT})")
    return False


def claim(path: Path, *, create: bool) -> int:
    """Lock the store, making it if need be. Closing the returned descriptor unlocks it."""
    if create and not path.exists():
        path.touch(0o600)
    is_blank(path)  # Before the lock, so that a stranger's file gets nothing put beside it.
    # A file apart: closing any descriptor of the database would drop SQLite's own locks on it.
    lock = os.open(f"{path}-lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StoreError(
                f"{path} is locked: another kernel is using it. Stop that one, or go through it by its URL"
            ) from None
        if is_blank(path):
            path.chmod(0o600)
            with closing(connect(path, write=True)) as db:
                db.executescript("PRAGMA journal_mode = WAL;" + _SCHEMA)
    except BaseException:
        os.close(lock)
        raise
    return lock
