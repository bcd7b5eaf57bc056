"""Where sessions are kept."""

import os
import re
from importlib.util import find_spec

from ..core.errors import InvalidInput, MissingExtra
from .base import Store
from .memory import MemoryStore
from .sqlite.store import SqliteStore


async def open_store(location: str | os.PathLike[str], *, create: bool = True, write: bool = True) -> Store:
    """`location` is a SQLite path, ":memory:" or a PostgreSQL URL. Readers can open it beside a kernel."""
    where = os.fspath(location)
    if where == ":memory:":
        return MemoryStore()
    if where.startswith(("postgresql://", "postgres://")):
        if find_spec("psycopg") is None:
            raise MissingExtra.named("postgres")
        from .postgres.store import PostgresStore

        return await PostgresStore.open(where, create=create, write=write)
    # A mistyped database address must not become a file's name, or be repeated in an error.
    if not where or re.search(r"(?i)://|^postgres(ql)?:|\bpassword=", where):
        raise InvalidInput('the store must be a file path, ":memory:" or a postgresql:// URL')
    return await SqliteStore.open(where, create=create, write=write)
