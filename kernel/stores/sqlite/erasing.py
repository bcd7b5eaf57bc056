"""Getting a deleted session's text off the disk, a little at a time, between commits.

Deleting its rows is not enough, even with `secure_delete`. The WAL holds old pages. And when SQLite moves
rows from one page to another it can leave copies in the unused middle of the first, where no statement
reaches them. So the WAL is emptied, and the middle of every page is blanked.
"""

import logging
import os
import sqlite3
import struct
from collections.abc import Iterator

from .files import StoreFiles
from .schema import is_error

log = logging.getLogger("kernel")

STEP_BYTES = 4 * 1024 * 1024
# The first byte of a leaf of a table, and of an index. In pages outside the trees it is the top byte of a
# page's number, which is less than either in a file of under `_MOST_PAGES`.
_LEAVES = (0x0D, 0x0A)
_MOST_PAGES = 0x0A000000
_OF_SESSION = {"log": "at >= value << 32 AND at < (value + 1) << 32", "long_values": "session = value"}


def remove_rows(db: sqlite3.Connection, ids: list[int]) -> Iterator[None]:
    """Yields after each commit."""
    for table, condition in _OF_SESSION.items():
        rows = f"json_each(?) CROSS JOIN {table} t ON {condition}"
        sizes = f"SELECT t.rowid AS id, length(data) AS size FROM {rows} LIMIT 2000"
        starts = f"SELECT id, total(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS start FROM ({sizes})"
        delete = f"DELETE FROM {table} WHERE rowid IN (SELECT id FROM ({starts}) WHERE start < {STEP_BYTES})"
        groups = [ids[start : start + 500] for start in range(0, len(ids), 500)]
        while groups:
            group = groups.pop()
            try:
                while db.execute(delete, (str(group),)).rowcount:
                    yield
            except sqlite3.DatabaseError as error:
                if not is_error(error, "CORRUPT"):
                    raise
                if len(group) > 1:
                    groups += ([id] for id in group)
                else:
                    log.error("part of a deleted session lies in damaged pages of the store, and stays there")


def blank_leftovers(db: sqlite3.Connection, files: StoreFiles) -> Iterator[bool]:
    """Yields after each step whether it got anywhere. It cannot while another program holds the WAL."""
    while not empty_wal(db):
        yield False
    (page,) = db.execute("PRAGMA page_size").fetchone()
    descriptor, start = files.database.fileno(), 0
    while start < (size := os.fstat(descriptor).st_size) < _MOST_PAGES * page:
        if any(_leftovers(descriptor, start, size, page)):
            while not _blank(db, files, start, page):
                yield False
        start += STEP_BYTES
        yield True


def empty_wal(db: sqlite3.Connection) -> bool:
    return not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]


def _blank(db: sqlite3.Connection, files: StoreFiles, start: int, page: int) -> bool:
    empty_wal(db)
    with db:
        # With the write lock held and the WAL empty, nobody else can be writing to the database.
        db.execute("BEGIN IMMEDIATE")
        if os.path.getsize(f"{files.path}-wal"):
            return False
        files.check()
        files.blank(list(_leftovers(files.database.fileno(), start, start + STEP_BYTES, page)))
    db.execute("PRAGMA shrink_memory")  # Or a cached page would bring them back.
    return True


def _leftovers(descriptor: int, start: int, end: int, page: int) -> Iterator[tuple[int, int]]:
    data, zeros = os.pread(descriptor, min(STEP_BYTES, end - start), start), bytes(page)
    for at in range(0, len(data) - page + 1, page):
        if data[at] in _LEAVES:
            cells, content = struct.unpack_from(">HH", data, at + 3)
            gap = 8 + 2 * cells
            if gap < content <= page and not data.startswith(zeros[gap:content], at + gap):
                yield start + at + gap, start + at + content
