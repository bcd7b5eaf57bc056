"""What other code and other programs can do to an open SQLite store, and that none of it loses a commit."""

import os
import random
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest
import trio

import kernel
from kernel.core.rows import Row
from kernel.runtime.inspection import open_archive
from kernel.stores.sqlite import writer
from kernel.stores.sqlite.store import SqliteStore
from tests.runtime.agents import echo, run
from tests.stores.test_contract import commit, creation, following
from tests.support import eventually, require

READ = "SELECT count(*) FROM log"


@pytest.fixture
def path(tmp_path):
    (tmp_path / "here").mkdir()
    return tmp_path / "here" / "s.db"


def elsewhere(path, script):
    program = (
        "import sqlite3, sys; db = sqlite3.connect(sys.argv[1]); db.executescript(sys.argv[2]); db.close()"
    )
    subprocess.run([sys.executable, "-I", "-S", "-c", program, path, script], check=True)


def shell(path, script):
    subprocess.run([require(shutil.which("sqlite3"), "sqlite3"), path, script], check=True)


def on_disk(path):
    return b"".join(file.read_bytes() for file in path.parent.iterdir())


async def inputs(path, name="s"):
    async with open_archive(str(path), write=False) as archive:
        assert archive.store.damage() == []
        return [
            turn.input for turn in (await archive.snapshot(await archive.head(name), None, 99, "/")).turns
        ]


@contextmanager
def write_lock(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("BEGIN IMMEDIATE")
        yield


@pytest.mark.parametrize("reader", [elsewhere, shell])
async def test_a_reader_after_a_tool_that_read_the_files_loses_nothing(path, tmp_path, reader):
    async with kernel.open_kernel(echo, store=path) as k:
        session = await k.session("s")
        await run(session, "before")
        on_disk(path)
        reader(path, READ)
        await run(session, "after")
        killed = shutil.copytree(path.parent, tmp_path / "as a kill leaves it")
    assert await inputs(killed / path.name) == ["before", "after"]
    assert sorted(file.name for file in path.parent.iterdir()) == ["s.db", "s.db-lock"]


async def test_others_checkpoints_backups_and_touches_stop_nothing(path, tmp_path):
    scripts = [
        "PRAGMA wal_checkpoint",
        "PRAGMA wal_checkpoint(TRUNCATE)",
        "VACUUM",
        f"VACUUM INTO '{tmp_path}/b'",
    ]
    async with kernel.open_kernel(echo, store=path) as k:
        session = await k.session("s")
        for script in scripts:
            elsewhere(path, script)
            await run(session, script)
            path.touch()
            await run(session, script)
    assert len(await inputs(path)) == 8


async def test_a_second_kernel_is_refused_though_the_lock_file_was_deleted(path):
    async with kernel.open_kernel(echo, store=path):
        os.unlink(f"{path}-lock")
        with pytest.raises(kernel.StoreError, match="locked"):
            await SqliteStore.open(str(path))


@pytest.mark.parametrize(
    ("harm", "cause", "left"),
    [
        (lambda path, _: shutil.rmtree(path.parent), "s.db was deleted", None),
        (lambda path, _: path.rename(path.with_name("moved.db")), "s.db was deleted or moved", "moved.db"),
        (lambda path, _: os.unlink(f"{path}-wal"), "s.db-wal was deleted", "s.db"),
        (lambda path, _: os.unlink(f"{path}-shm"), "s.db-shm was deleted", "s.db"),
        (lambda path, _: os.truncate(f"{path}-wal", 0), "s.db-wal was overwritten", "backup"),
        (lambda path, backup: backup.replace(path), "s.db was replaced", "backup"),
        (lambda path, backup: shutil.copyfile(backup, path), "s.db was overwritten", "backup"),
    ],
)
async def test_losing_a_file_stops_the_kernel_before_it_acknowledges_more(path, tmp_path, harm, cause, left):
    async with kernel.open_kernel(echo, store=path) as k:
        await run(await k.session("s"), "old")
    elsewhere(path, f"VACUUM INTO '{tmp_path}/backup'")
    acknowledged = []
    with pytest.raises(kernel.StoreError, match=cause):
        async with kernel.open_kernel(echo, store=path) as k:
            session = await k.session("s")
            await run(session, "new")
            harm(path, tmp_path / "backup")
            acknowledged.append(await session.send("lost"))
    assert not acknowledged
    if left == "backup":
        assert await inputs(path) == ["old"]
    elif left:
        assert (await inputs(path.with_name(left)))[:2] == ["old", "new"]


async def test_a_session_that_another_program_removed_takes_no_more_messages(path):
    async with kernel.open_kernel(echo, store=path) as k:
        session = await k.session("s")
        await run(session)
        elsewhere(path, "DELETE FROM sessions")
        with pytest.raises(kernel.UnknownSession):
            await session.send("lost")


async def test_another_programs_write_lock_is_waited_out(path):
    store = await SqliteStore.open(str(path))
    async with kernel.open_kernel(echo, store=store) as k, trio.open_nursery() as nursery:
        session = await k.session("s")
        with write_lock(path):
            await eventually(lambda: not store.healthy)  # Even with nothing to write.
        await eventually(lambda: store.healthy)
        with write_lock(path):
            nursery.start_soon(run, session, "patient")
            await eventually(lambda: not store.healthy)
            assert [info.turns for info in await k.sessions()] == [0]
    assert await inputs(path) == ["patient"]


async def test_a_kernel_stops_and_starts_beside_another_programs_write_lock(path):
    store = await SqliteStore.open(str(path))
    with write_lock(path):
        async with trio.open_nursery() as nursery, kernel.open_kernel(echo, store=store) as k:
            nursery.start_soon(k.session, "s")
            await eventually(lambda: not store.healthy)
            nursery.cancel_scope.cancel()
        await eventually(lambda: not store._writing._thread.is_alive())
        async with kernel.open_kernel(echo, store=path) as k:
            assert await k.sessions() == []


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE log SET data = x'00'",
        "UPDATE sessions SET summary = x'00', metadata = x'00'",
        "UPDATE sessions SET seq = 0, open_from = NULL, wake_at = NULL",
    ],
)
async def test_a_damaged_session_harms_no_other_and_can_be_deleted(path, damage):
    async with kernel.open_kernel(echo, store=path) as k:
        await (await k.session("damaged")).send("hang")
    elsewhere(path, damage)
    async with kernel.open_kernel(echo, store=path) as k:
        damaged, other = await k.session("damaged"), await k.session("other")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(run, other)  # In the same commit.
            with pytest.raises(kernel.StoreError, match="corrupt"):
                await damaged.send("x")
        assert {info.name for info in await k.sessions()} == {"damaged", "other"}
        await damaged.delete()
        assert (await run(await k.session("damaged"))).status == "completed"


async def test_whoever_waits_for_a_turn_that_damage_has_stopped_is_told(path):
    async def agent(turn):
        elsewhere(path, "INSERT INTO log SELECT (id << 32) + seq + 1, NULL, 0, NULL, x'00' FROM sessions")

    async with kernel.open_kernel(agent, store=path) as k:
        with trio.fail_after(60), pytest.raises(kernel.StoreError, match="corrupt"):
            await run(await k.session("s"))


async def test_an_sqlite_that_is_too_old_is_named(path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    with pytest.raises(kernel.StoreError, match=r"SQLite 3\.31\.1.* 3\.35"):
        await SqliteStore.open(str(path))
    assert not path.exists()


async def interleaved(store, count=200):
    """Sessions that grew side by side, so that SQLite has moved their rows between pages."""
    draw = random.Random(0)
    latest = [creation(f"s{number}") for number in range(count)]
    await commit(store, *latest)
    for seq in range(1, 40):
        for number, earlier in enumerate(latest):
            text = b"<%03d>" % number * draw.choice([3, 12, 40, 80, 500])
            latest[number] = following(earlier, [Row(seq, "t", False, None, text)], {f"v{seq % 3}": text})
        await commit(store, *draw.sample(latest, count))
    return [append.head for append in latest]


@pytest.mark.parametrize("killed", [False, True])
async def test_deleted_text_leaves_the_file_and_the_wal_while_the_store_is_open(path, tmp_path, killed):
    store = await SqliteStore.open(str(path))
    heads = await interleaved(store)
    kept = [await store.read(head.name, 0, 99, 10**9) for head in heads[1::2]]
    with closing(sqlite3.connect(path)) as reader:
        reader.executescript(f"BEGIN; {READ}")  # It holds the erasing up, for as long as it stays.
        for head in heads[::2]:
            assert await store.delete(head)
        if killed:
            path = await store._writing.run(lambda: shutil.copytree(path.parent, tmp_path / "k") / path.name)
    if killed:
        await store.aclose()
        store = await SqliteStore.open(str(path))
    await eventually(lambda: store._all("SELECT * FROM orphans") == [])
    left = on_disk(path)
    assert [number for number in range(len(heads)) if b"<%03d>" % number in left] == [
        *range(1, len(heads), 2)
    ]
    assert [await store.read(head.name, 0, 99, 10**9) for head in heads[1::2]] == kept
    assert store.damage() == [] and store.healthy
    await store.aclose()


async def test_the_space_of_deleted_sessions_is_used_again(path):
    sizes = []
    for _ in range(3):
        store = await SqliteStore.open(str(path))
        for head in await interleaved(store, 20):
            await store.delete(head)
        await store.erase()
        await store.aclose()
        sizes.append(path.stat().st_size)
    assert sizes[-1] < 1.1 * sizes[0]


async def test_the_heartbeat_goes_on_while_the_store_only_reads(path, monkeypatch):
    monkeypatch.setattr(writer, "HEARTBEAT_SECONDS", 0)
    store = await SqliteStore.open(str(path))
    await commit(store, creation())
    with trio.fail_after(60):
        while store._all("SELECT at FROM heartbeat") == [(0,)]:
            await store.values("s", ["v"])
    await store.aclose()
