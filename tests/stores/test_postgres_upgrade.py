"""From format 1 to format 2."""

import psycopg
import pytest
import trio

import kernel
from kernel.stores.postgres.store import PostgresStore
from tests.fixtures.contents import folder
from tests.postgres import empty_store, query
from tests.support import eventually

VERSION = "SELECT version FROM turn_kernel.format"
COLUMNS = "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = 'turn_kernel'"


@pytest.fixture
def url():
    query(url := empty_store(), (folder(1) / "postgres.sql").read_text(encoding="utf-8"))
    return url


async def test_nodes_that_start_together_migrate_once(url):
    async def start():
        store = await PostgresStore.open(url)
        assert sorted(await store.due(-1, 0, ())) == ["cut off", "waiting"]
        await store.aclose()

    async with trio.open_nursery() as nursery:
        for _ in range(5):
            nursery.start_soon(start)
    assert query(url, VERSION) == [(2,)]


async def test_a_reader_changes_nothing(url):
    reader = await PostgresStore.open(url, write=False)
    assert {head.name for head in await reader.heads(None, None, 9, "running")} == {"cut off", "waiting"}
    assert (await reader.counts(), await reader.asks(None, None, 9, 999)) == ({"running": 2}, [])
    await reader.aclose()
    assert query(url, VERSION) == [(1,)]


async def test_a_migration_killed_at_its_last_step_leaves_format_1_whole(url, nursery):
    before, failed = sorted(query(url, COLUMNS)), trio.Event()

    async def start():
        with pytest.raises(kernel.StoreError):
            await PostgresStore.open(url)
        failed.set()

    with psycopg.connect(url) as blocker:
        blocker.execute(f"{VERSION} FOR UPDATE")
        nursery.start_soon(start)
        kill = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'transactionid'"
        await eventually(lambda: query(url, kill))
        await failed.wait()
    assert (query(url, VERSION), sorted(query(url, COLUMNS))) == ([(1,)], before)
    await (await PostgresStore.open(url)).aclose()
    assert query(url, VERSION) == [(2,)]


async def test_it_waits_out_a_dead_old_node_and_refuses_a_running_one(url):
    query(url, "UPDATE turn_kernel.nodes SET live = true, seen_at = now()")
    # Stands for its renewals, without depending on their timing.
    query(url, "ALTER TABLE turn_kernel.nodes RENAME TO last_seen")
    query(url, "CREATE VIEW turn_kernel.nodes AS SELECT true AS live, clock_timestamp() AS seen_at")
    with pytest.raises(kernel.StoreError, match=r"turn-kernel 0\.1.*Stop them all"):
        await PostgresStore.open(url, lease_seconds=0.2)
    assert query(url, VERSION) == [(1,)]
    query(url, "DROP VIEW turn_kernel.nodes; ALTER TABLE turn_kernel.last_seen RENAME TO nodes")
    query(url, "UPDATE turn_kernel.nodes SET seen_at = now()")
    await (await PostgresStore.open(url, lease_seconds=0.5)).aclose()
    assert query(url, VERSION) == [(2,)]


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE turn_kernel.sessions SET seq = seq + 1",
        "DELETE FROM turn_kernel.sessions WHERE seq > 0",
        "UPDATE turn_kernel.nodes SET live = true",
    ],
)
async def test_an_old_node_that_wakes_afterwards_can_write_nothing(url, statement):
    with psycopg.connect(url, autocommit=True) as old:
        old.execute(f"PREPARE earlier AS {statement}")
        await (await PostgresStore.open(url)).aclose()
        with pytest.raises(psycopg.ProgrammingError, match="does not exist"):
            old.execute("EXECUTE earlier")
