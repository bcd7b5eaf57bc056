"""Real primaries and standbys."""

import pytest
import trio

import kernel
from kernel.stores.postgres.store import PostgresStore
from kernel.testing import check_log
from tests.postgres import Server, programs, query
from tests.stores.test_contract import commit, creation, following, row
from tests.support import eventually, first, require, until, whole_log

pytestmark = pytest.mark.slow
WAITING = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'"


@pytest.fixture
def pair():
    require(programs(), "the PostgreSQL server program")
    with Server() as primary, Server(primary=primary) as standby:
        yield primary, standby


def either(primary, standby):
    return primary.url().replace(f":{primary.port}/", f":{primary.port},127.0.0.1:{standby.port}/")


async def start_lagging(primary, standby):
    ((written,),) = query(primary.url(), "SELECT pg_current_wal_lsn()")
    await eventually(lambda: query(standby.url(), f"SELECT WHERE pg_last_wal_replay_lsn() >= '{written}'"))
    standby.configure("primary_conninfo", "")
    await eventually(lambda: not query(standby.url(), "SELECT FROM pg_stat_wal_receiver"))


async def fail_over(primary, standby):
    await trio.to_thread.run_sync(primary.crash)
    await trio.to_thread.run_sync(query, standby.url(), "SELECT pg_promote()")


async def test_every_turn_that_a_lagging_standby_has_as_running_restarts(pair):
    lagging, promoted, attempts = trio.Event(), trio.Event(), []

    async def agent(turn):
        attempts.append(turn.input)
        await lagging.wait()
        await turn.say("lost" if attempts.count(turn.input) == 1 else "again")
        if turn.input == "writes later":
            await promoted.wait()
        elif turn.input == "stays quiet" and not promoted.is_set():
            await trio.sleep_forever()

    async with kernel.open_kernel(agent, store=either(*pair)) as k:
        sessions = {name: await k.session(name) for name in ("writes later", "stays quiet", "had ended")}
        turns = {name: await session.send(name) for name, session in sessions.items()}
        await start_lagging(*pair)
        lagging.set()
        for session in sessions.values():
            await first(session, kernel.TextAdded)
        await sessions["had ended"].wait(turns["had ended"])
        await fail_over(*pair)
        promoted.set()
        with trio.fail_after(60):
            for name, session in sessions.items():
                record = await session.wait(turns[name])
                assert (record.status, record.attempts, record.text) == ("completed", 2, "again")
                assert list(check_log(await whole_log(session))) == []


async def test_a_subscriber_who_saw_what_a_failover_lost_is_told(pair):
    lagging, promoted = trio.Event(), trio.Event()

    async def agent(turn):
        await lagging.wait()
        if not promoted.is_set():
            for key in "abcdefgh":
                await turn.step(key, str)
            await turn.say("lost")
            await trio.sleep_forever()

    async with kernel.open_kernel(agent, store=either(*pair)) as k:
        session = await k.session()
        turn = await session.send("go")
        await start_lagging(*pair)
        lagging.set()
        with trio.fail_after(60):
            async with trio.open_nursery() as nursery, session.subscribe(turn=turn) as events:
                nursery.start_soon(session.wait, turn)
                await until(events, kernel.TextAdded)
                await fail_over(*pair)
                promoted.set()
                with pytest.raises(kernel.InvalidCursor):
                    await until(events, kernel.TurnEnded)
        assert (await session.wait(turn)).status == "completed"


@pytest.mark.parametrize("cut", ["restart", "pg_cancel_backend", "pg_terminate_backend"])
async def test_a_commit_that_can_be_read_is_confirmed_only_once_the_standby_has_it(pair, cut, nursery):
    primary, standby = pair
    store = await PostgresStore.open(primary.url(), lease_seconds=600)  # So that no renewal waits.
    await store.renew()
    made, confirmed = await commit(store, creation()), trio.Event()
    standby.crash()
    primary.configure("synchronous_standby_names", "*")

    async def write():
        await commit(store, following(made, [row(1)]))
        confirmed.set()

    nursery.start_soon(write)
    await eventually(lambda: query(primary.url(), WAITING))
    ((waiter,),) = query(primary.url(), WAITING)
    if cut == "restart":
        primary.crash()
        primary.start()
    else:
        query(primary.url(), f"SELECT {cut}({waiter})")
    await eventually(lambda: confirmed.is_set() or query(primary.url(), f"{WAITING} AND pid <> {waiter}"))
    assert query(primary.url(), "SELECT count(*) FROM turn_kernel.log") == [(1,)]
    assert not confirmed.is_set()
    await trio.to_thread.run_sync(standby.start)
    await confirmed.wait()
    await fail_over(*pair)
    assert query(standby.url(), "SELECT count(*) FROM turn_kernel.log") == [(1,)]
    await store.aclose()
