"""The SQLite file: who may open it, what is refused, and that no read grows with the store."""

import os
import sqlite3
import stat
import tempfile
from contextlib import closing, nullcontext
from pathlib import Path

import pytest

import kernel
from kernel.runtime.inspection import offline_kernel, open_archive
from kernel.stores.sqlite.store import SqliteStore
from tests.runtime.agents import echo, run
from tests.support import first, whole_log


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a store?#%.db"


def sql(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


async def fill(path, *names):
    async with kernel.open_kernel(echo, store=path) as k:
        for name in names:
            await run(await k.session(name))


async def refusal(path):
    with pytest.raises(kernel.StoreError) as caught:
        await fill(path)
    assert str(path) in str(caught.value) and not caught.value.recoverable
    return str(caught.value)


@pytest.mark.parametrize("exists", [False, True])
async def test_every_file_is_private_and_every_commit_is_synced(path, exists):
    old = os.umask(0)
    try:
        if exists:
            path.touch()
        store = await SqliteStore.open(str(path))
        async with kernel.open_kernel(echo, store=store) as k:
            await run(await k.session("s"))
            assert {stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()} == {0o600}
            settings = "SELECT * FROM pragma_journal_mode, pragma_synchronous, pragma_user_version"
            assert store._writer.db.execute(settings).fetchone() == ("wal", 2, 2)
    finally:
        os.umask(old)


async def test_a_second_kernel_is_refused_even_by_another_name_but_a_reader_is_not(path):
    link = path.with_name("link.db")
    link.symlink_to(path)
    async with kernel.open_kernel(echo, store=path) as k:
        await run(await k.session("s"))
        for name in (path, link):
            with pytest.raises(kernel.StoreError, match="locked"):
                await fill(name)
        async with open_archive(str(path), write=False) as archive:
            assert [info.name for info in await offline_kernel(archive.store).sessions()] == ["s"]
    await fill(link, "t")


async def test_other_files_are_refused_and_left_as_they_were(path):
    async def check(cause):
        before = path.read_bytes()
        assert cause in await refusal(path)
        assert path.read_bytes() == before
        path.unlink()

    sql(path, "CREATE TABLE recipes (name)")
    await check("another program's")
    path.write_text("Dear diary,\n" * 100)
    await check("not a turn-kernel store")
    await fill(path, "s")
    sql(path, "PRAGMA user_version = 3")
    await check("format version 3")
    await fill(path, "s")
    path.write_bytes(path.read_bytes()[:5000])
    await check("corrupt")
    assert "No such file" in await refusal(path / "deeper")
    assert "directory" in await refusal(path.parent)


@pytest.mark.parametrize("damage", ["UPDATE log SET data = x'00'", "DELETE FROM log"])
async def test_a_damaged_session_says_so_and_the_others_go_on(path, damage, caplog):
    async with kernel.open_kernel(echo, store=path) as k:
        await (await k.session("damaged")).send("hang")
    sql(path, damage)
    async with kernel.open_kernel(echo, store=path) as k:
        session = await k.session("damaged")
        for act in (session.send("x"), session.snapshot(), whole_log(session)):
            with pytest.raises(kernel.StoreError, match="corrupt"):
                await act
        assert (await run(await k.session("other"))).status == "completed"
    assert "cannot recover session 'damaged'" in caplog.text


async def test_a_full_disk_is_named_and_loses_nothing_acknowledged(path):
    store, acknowledged = await SqliteStore.open(str(path)), []
    store._writer.db.execute("PRAGMA max_page_count = 40")
    with pytest.raises(kernel.StoreError, match="disk is full"):
        async with kernel.open_kernel(echo, store=store) as k:
            session = await k.session("s")
            while True:
                acknowledged.append(await session.send("x" * 5000))
    async with kernel.open_kernel(echo, store=path) as k:
        session = await k.session("s")
        assert {(await session.wait(turn_id)).status for turn_id in acknowledged} == {"completed"}


async def test_a_crash_is_dated_by_the_heartbeat_and_not_by_a_quiet_turns_last_event(path):
    await fill(path, "s")
    sql(path, "UPDATE sessions SET alive_at = 5; UPDATE heartbeat SET at = 7")
    async with open_archive(str(path), write=False) as archive:
        assert (await archive.head("s")).alive_at == 7


async def test_no_read_or_write_does_more_work_in_a_larger_store(path, monkeypatch):
    monkeypatch.setattr("kernel.stores.sqlite.store.TEND_SECONDS", 999)

    async def steps():
        store, count = await SqliteStore.open(str(path)), []
        for db in (store._reader, store._long_reader, store._writer.db):
            db.set_progress_handler(lambda: count.append(1), 1)
        async with kernel.open_kernel(echo, store=store) as k:
            session = await k.session("s")
            record = await run(session, key=os.urandom(8).hex())
            await session.wait(record.id)
            await session.cancel(record.id)
            await session.snapshot(limit=3, before=record.id)
            await k.sessions(limit=3)
            await k.sessions(limit=3, owner="nobody")
            for status in ("idle", "running", "waiting"):
                await k.sessions(limit=3, status=status)
            await k.asks(limit=3)
            await (await k.session("gone")).delete()
            return len(count)

    await fill(path, *"sssssabc")
    small = await steps()
    await fill(path, *["s"] * 200, *map(str, range(200)))
    assert await steps() < 1.2 * small


async def test_a_restored_backup_becomes_private_and_logs_ahead_again(path, tmp_path):
    await fill(path, "a")
    copy = tmp_path / "copy.db"
    sql(path, f"VACUUM INTO '{copy}'")
    copy.chmod(0o644)
    await fill(copy, "b")
    with closing(sqlite3.connect(copy)) as db:
        assert db.execute("PRAGMA journal_mode").fetchone() == ("wal",)
    assert stat.S_IMODE(copy.stat().st_mode) == 0o600


async def test_a_read_only_directory_is_named():
    user = os.geteuid()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "backup.db")
        await fill(path, "s")
        path.chmod(0o444)
        path.parent.chmod(0o555)
        os.seteuid(user or 65534)  # Root may write anywhere.
        try:
            with pytest.raises(kernel.StoreError, match="its directory is read-only"):
                await SqliteStore.open(str(path), write=False)
        finally:
            os.seteuid(user)


async def test_a_one_byte_file_is_not_overwritten(path):
    path.write_text("x")
    assert "not a turn-kernel store" in await refusal(path)
    assert path.read_text() == "x"


async def test_a_session_whose_events_do_not_fit_stops_no_other(path):
    async def agent(turn):
        await turn.call(kernel.Tool(lambda: None, name="nothing"))
        await turn.confirm("Go on?")

    asks = {}
    async with kernel.open_kernel(agent, store=path) as k:
        for name in ("spoilt", "sound"):
            session = await k.session(name)
            await session.send("go")
            asks[name] = await first(session, kernel.AskOpened)
    sql(path, "UPDATE log SET data = CAST(replace(data, '[11,\"', '[11,\"x') AS BLOB) WHERE at >> 32 = 1")
    async with kernel.open_kernel(agent, store=path) as k:
        for name in ("spoilt", "sound"):
            session = await k.session(name)
            with pytest.raises(kernel.StoreError) if name == "spoilt" else nullcontext():
                await session.answer(asks[name].ask_id, True)
        assert (await session.wait(asks["sound"].turn_id)).status == "completed"
        with pytest.raises(kernel.StoreError, match="corrupt"):
            await (await k.session("spoilt")).snapshot()
