"""Bringing a SQLite store of format 1 to format 2."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
import trio

import kernel
from kernel.runtime.inspection import open_archive
from kernel.stores.sqlite.store import SqliteStore
from tests.fixtures.contents import contents, folder
from tests.fixtures.dumps import dump_sqlite, restore_sqlite
from tests.support import eventually

# Kills a child before each statement in turn, all on the one file, until a child gets through.
KILLER = """
import itertools, os, pathlib, signal, sys
from kernel.stores.sqlite import schema

path = pathlib.Path(sys.argv[1])
for statement in itertools.count():
    if os.fork() == 0:
        db, left = schema.connect(path, write=True), itertools.count(statement, -1)
        db.execute("PRAGMA cache_size = 1")  # So that it writes before it commits.
        db.set_trace_callback(lambda _: next(left) or os.kill(os.getpid(), signal.SIGKILL))
        schema.migrate(db)
        os._exit(0)
    if os.wait()[1] == 0:
        break
    assert schema.format_of(path) == 1
print(statement)
"""


def old_store(path):
    return restore_sqlite(path, (folder(1) / "sqlite.sql").read_text(encoding="utf-8"))


async def migrate(path):
    await (await SqliteStore.open(path)).aclose()


async def test_a_migration_that_is_killed_anywhere_ends_as_one_that_is_not(tmp_path):
    killed, spared = old_store(tmp_path / "killed.db"), old_store(tmp_path / "spared.db")
    before = await contents(spared)
    assert int(subprocess.check_output([sys.executable, "-c", KILLER, killed])) > 10
    await migrate(spared)
    assert dump_sqlite(killed) == dump_sqlite(spared)
    assert await contents(killed) == before


async def test_a_reader_changes_nothing_and_names_the_step_for_what_it_cannot_do(tmp_path):
    before = dump_sqlite(path := old_store(tmp_path / "s.db"))
    async with open_archive(path, write=False) as archive:
        assert {info.name for info in await archive.sessions(None, None, 9) if info.busy} == {
            "waiting",
            "cut off",
        }
        for reading in (archive.asks(None, None, 9), archive.sessions(None, None, 9, "idle")):
            with pytest.raises(kernel.StoreError, match=r"version 1.*turn-kernel serve"):
                await reading
    assert dump_sqlite(path) == before


async def test_it_waits_for_another_programs_write_lock(tmp_path, caplog):
    path = old_store(tmp_path / "s.db")
    async with trio.open_nursery() as nursery:
        with closing(sqlite3.connect(path)) as db:
            db.execute("BEGIN IMMEDIATE")
            nursery.start_soon(migrate, path)
            await eventually(lambda: "waiting for another program" in caplog.text)
    assert "user_version = 2" in dump_sqlite(path)
