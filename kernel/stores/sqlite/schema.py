"""The SQLite store's format, and how a file is brought up to it."""

import sqlite3
from contextlib import closing
from pathlib import Path

from ...core.errors import StoreError

OLDEST_SQLITE = (3, 35, 0)  # For RETURNING.
APPLICATION_ID = int.from_bytes(b"TURN")

# `log.at` is the session's id times 2**32 plus the seq, which keeps a session's rows together with no
# further index. `heartbeat` dates a crash, which a quiet turn's last event would not.
_FORMAT_1 = f"""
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
PRAGMA application_id = {APPLICATION_ID}
"""

# A session that is awake is found by its `wake_at` alone, so an ordinary turn writes one index, not two.
DORMANT = "status != 'idle' AND wake_at IS NOT 0"
# Streamed text makes many small rows, whose turn's id would outweigh them. So a row that goes on with the
# turn of the row before it has '' for a turn, and is in no index. Such a run stays within a block of seqs.
RUN_SEQS = 64
# `orphans` are ids that no session has, and whose text may be on the disk: deleted, or yet to be inserted.
_FORMAT_2 = f"""
ALTER TABLE sessions ADD COLUMN agent TEXT;
ALTER TABLE sessions ADD COLUMN status TEXT NOT NULL DEFAULT 'idle';
ALTER TABLE sessions ADD COLUMN wake_at REAL;
UPDATE sessions SET status = 'running', wake_at = 0 WHERE open_from IS NOT NULL;
DROP INDEX sessions_unfinished;
CREATE INDEX sessions_due ON sessions (wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX sessions_dormant ON sessions (status, active_at, name) WHERE {DORMANT};
DROP INDEX log_turns;
CREATE INDEX log_turns ON log (at >> 32, turn) WHERE turn != '';
CREATE TABLE asks (
    session INTEGER NOT NULL, opened_at REAL NOT NULL, id TEXT NOT NULL, name TEXT NOT NULL, owner TEXT,
    data BLOB NOT NULL, UNIQUE (session, id)
);
CREATE INDEX asks_oldest ON asks (opened_at, id, name);
CREATE INDEX asks_owned ON asks (owner, opened_at, id, name) WHERE owner IS NOT NULL;
CREATE TABLE orphans (id INTEGER PRIMARY KEY)
"""
_MIGRATIONS = (_FORMAT_1, _FORMAT_2)
FORMAT = len(_MIGRATIONS)

# The columns of a `Head`, in its order.
HEAD = (
    *("name", "uid", "owner", "created_at", "metadata", "epoch", "seq", "open_from", "active_at"),
    *("summary", "alive_at", "agent", "status", "wake_at"),
)
# What a reader, which cannot migrate, takes in place of the last three.
FORMAT_1_HEAD = (*HEAD[:-3], "NULL", "iif(open_from, 'running', 'idle')", "iif(open_from, 0.0, NULL)")

# A commit writes whole pages, and most change a few hundred bytes of each, so pages are small.
# The writer waits only briefly for another program's lock, and then tries again, so that it can be stopped.
_WRITER = """
PRAGMA page_size = 2048;
PRAGMA busy_timeout = 50;
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
PRAGMA secure_delete = ON;
PRAGMA temp_store = MEMORY;
PRAGMA cache_size = -8192;
PRAGMA wal_autocheckpoint = 2000;
PRAGMA journal_size_limit = 33554432;
"""


def is_error(error: Exception, *codes: str) -> bool:
    """Whether SQLite raised it with one of these codes, such as BUSY, or a refinement of one."""
    return getattr(error, "sqlite_errorname", "").startswith(tuple(f"SQLITE_{code}" for code in codes))


def check_library() -> None:
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        have, need = (".".join(map(str, v)) for v in (sqlite3.sqlite_version_info, OLDEST_SQLITE))
        raise StoreError(f"this Python has SQLite {have}, and the store needs {need} or later")


def connect(path: Path, *, write: bool) -> sqlite3.Connection:
    """A reader is read-only to SQLite too, so closing it never checkpoints or removes the WAL."""
    db = sqlite3.connect(
        f"{path.as_uri()}?mode={'rw' if write else 'ro'}",
        uri=True,
        isolation_level=None,
        check_same_thread=False,
        cached_statements=512,
    )
    try:
        db.executescript(_WRITER if write else "PRAGMA temp_store = MEMORY")
    except BaseException:
        db.close()
        raise
    return db


def format_of(path: Path) -> int:
    """0 if the file is yet to become a store. Raises if it is anything but that or a store we can read."""
    with closing(connect(path, write=False)) as db:
        application, version, tables = db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
    # SQLite reads a one-byte file as an empty database.
    if not (application or version or tables or path.stat().st_size == 1):
        return 0
    if application != APPLICATION_ID or version < 1:
        raise StoreError(f"{path} is another program's file, not a turn-kernel store")
    if version > FORMAT:
        raise StoreError(f"{path} has format version {version}, newer than this release reads ({FORMAT})")
    return int(version)


def migrate(db: sqlite3.Connection) -> None:
    """One transaction, so a kill leaves the file wholly in the old format or wholly in the new."""
    # Each time, because a restored backup does not keep its journal mode.
    db.execute("PRAGMA journal_mode = WAL").fetchall()
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version < FORMAT:
        steps = ";".join(_MIGRATIONS[version:])
        db.executescript(f"BEGIN IMMEDIATE; {steps}; PRAGMA user_version = {FORMAT}; COMMIT")
