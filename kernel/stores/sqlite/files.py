"""The files of a store that is open for writing: locked against others, and watched for replacement.

SQLite's own locks belong to the process, which loses them all when any of its code closes any descriptor of
the file, as a tool that reads its directory does. The next reader to leave would take itself for the last,
and remove the WAL under us. So we hold the same locks a second time, in the kind that belongs to one
descriptor. Offsets are from https://sqlite.org/fileformat2.html and https://sqlite.org/walformat.html.
"""

import errno
import fcntl
import os
import struct
import sys
import threading
import time
from contextlib import suppress
from io import FileIO
from pathlib import Path
from weakref import WeakSet

from ...core.errors import StoreError

# Ranges of bytes to lock: SQLite's signs that the database and the WAL's index are in use, and our own.
_DATABASE_IN_USE = (0x40000002, 510)
_INDEX_IN_USE = (128, 1)
_KERNEL = (0x40000200, 1)
# Enough of the database to hold the root of every table, and so to tell one state of it from another.
_FIRST_BYTES = 64 * 1024
_INDEX_HEADER_BYTES = 136

_held: WeakSet[FileIO] = WeakSet()


def _drop_locks() -> None:
    """A forked worker can outlive a crash, and would keep the next kernel out."""
    for file in _held:
        file.close()


os.register_at_fork(after_in_child=_drop_locks)


def _lock(file: FileIO, kind: int, span: tuple[int, int]) -> None:
    if sys.platform == "darwin":
        command, request = 90, struct.pack("qqihh", *span, 0, kind, os.SEEK_SET)
    else:
        command, request = 37, struct.pack("hhqqi0q", kind, os.SEEK_SET, *span, 0)
    try:
        fcntl.fcntl(file, command, request)  # F_OFD_SETLK, which not every Python names.
    except OSError as error:
        # Without such locks a reader can remove the WAL, having saved it. `check` then stops the kernel.
        if error.errno != errno.EINVAL:
            raise


def _checkpoints(index: bytes) -> tuple[bytes, bytes, bytes]:
    """The WAL's salt, and how far checkpoints have got and have set out to get."""
    return index[32:40], index[96:100], index[128:132]


class StoreFiles:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.lost: str | None = None  # Why nothing more may be acknowledged.
        self.overwritten: str | None = None  # Which file has other contents now, by its suffix.
        self.checked_at = 0.0
        self._files: dict[str, FileIO] = {}
        self._inodes: dict[str, int] = {}
        self._checking = threading.Lock()
        self._checkpoints: object = None
        self._modified: object = None
        self._first = b""

    def claim(self) -> None:
        """Keep other kernels out. The first lock is the one that format 1 knows, and can be deleted."""
        try:
            fcntl.flock(self._open("-lock", os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)
            self.database = self._open("")
            _lock(self.database, fcntl.F_WRLCK, _KERNEL)
        except BlockingIOError:
            raise StoreError(
                f"{self.path} is locked: another kernel is using it. Stop it, or go through it by its URL"
            ) from None
        # Each time, because a restored backup does not keep its permissions.
        for suffix in ("", "-wal", "-shm"):
            with suppress(FileNotFoundError, PermissionError):
                os.chmod(f"{self.path}{suffix}", 0o600)

    def guard(self) -> None:
        """Call this once SQLite has the WAL open."""
        self._wal, self._index = self._open("-wal"), self._open("-shm")
        _lock(self.database, fcntl.F_RDLCK, _DATABASE_IN_USE)
        _lock(self._index, fcntl.F_RDLCK, _INDEX_IN_USE)
        for file, suffix in ((self.database, ""), (self._wal, "-wal"), (self._index, "-shm")):
            self._inodes[f"{self.path}{suffix}"] = os.fstat(file.fileno()).st_ino
        self.check()

    def _open(self, suffix: str, flags: int = 0) -> FileIO:
        file = self._files[suffix] = FileIO(os.open(f"{self.path}{suffix}", os.O_RDWR | flags, 0o600), "r+")
        _held.add(file)
        return file

    def check(self) -> None:
        """Raise unless a commit to these files would be found by whoever opens the store next."""
        with self._checking:
            self.lost = self.lost or self._look()
            self.checked_at = time.monotonic()
        if self.lost:
            raise StoreError(f"cannot write to the store {self.path}: {self.lost} while it was open")

    def _look(self) -> str | None:
        index = os.pread(self._index.fileno(), _INDEX_HEADER_BYTES, 0)
        stats = []
        for name, inode in self._inodes.items():
            try:
                stats.append(os.stat(name))
            except OSError:
                return f"{os.path.basename(name)} was deleted or moved"
            if stats[-1].st_ino != inode:
                return f"{os.path.basename(name)} was replaced"
        if self._database_overwritten(stats[0], index):
            self.overwritten = ""
        elif self._wal_overwritten(stats[1], index):
            self.overwritten = "-wal"
        else:
            return None
        return f"{self.path.name}{self.overwritten} was overwritten"

    def _database_overwritten(self, stat: os.stat_result, index: bytes) -> bool:
        """Only a checkpoint changes the database, and every checkpoint shows in the index."""
        checkpoints, modified = _checkpoints(index), (stat.st_mtime_ns, stat.st_size)
        if (checkpoints, modified) == (self._checkpoints, self._modified):
            return False
        first = os.pread(self.database.fileno(), _FIRST_BYTES, 0)
        since = _checkpoints(os.pread(self._index.fileno(), _INDEX_HEADER_BYTES, 0))
        if first != self._first and self._checkpoints == checkpoints == since and since[1] == since[2]:
            return True
        self._checkpoints, self._modified, self._first = checkpoints, modified, first
        return False

    def _wal_overwritten(self, stat: os.stat_result, index: bytes) -> bool:
        if len(index) < _INDEX_HEADER_BYTES:
            return True
        page, frames = struct.unpack_from("=HI", index, 14)
        if not frames or (
            stat.st_size >= frames * (24 + page) and os.pread(self._wal.fileno(), 8, 16) == index[32:40]
        ):
            return False
        # The header comes twice. Had another writer been at work meanwhile, it would differ somewhere.
        return os.pread(self._index.fileno(), 96, 0) == index[:48] * 2

    def blank(self, spans: list[tuple[int, int]]) -> None:
        """Write zeros over parts of the database that SQLite does not use."""
        with self._checking:
            for start, end in spans:
                os.pwrite(self.database.fileno(), bytes(end - start), start)
            self._first = os.pread(self.database.fileno(), _FIRST_BYTES, 0)
        os.fsync(self.database.fileno())

    def let_go(self) -> None:
        """Let SQLite, as it closes, move the WAL into the database and remove it, if both are still ours."""
        if not self.lost:
            _lock(self.database, fcntl.F_UNLCK, _DATABASE_IN_USE)

    def disown_wal(self) -> None:
        """Left beside another database, our WAL would be taken for that one's, and corrupt it."""
        with suppress(OSError):
            if os.stat(name := f"{self.path}-wal").st_ino == self._inodes[name]:
                os.unlink(name)

    def close(self) -> None:
        for file in reversed(self._files.values()):
            file.close()
