"""Connections that cannot open, and poolers."""

from contextlib import ExitStack

import psycopg
import pytest
import trio

import kernel
from tests.postgres import empty_store, pooler, query, shared_server

LEFT_BEHIND = """
SELECT array(SELECT name FROM pg_settings WHERE source = 'session'
    AND (name ~ '^(enable_|plan_|jit|search_path|synchronous)|_timeout$' OR setting ~ 'turn_kernel')),
    array(SELECT name FROM pg_prepared_statements)
"""


async def agent(turn):
    await turn.say(f"{len(await turn.history())} before")


@pytest.mark.parametrize(
    ("change", "cause"),
    [("PASSWORD 'new'", "password authentication"), ("CONNECTION LIMIT 3", "too many connections")],
)
@pytest.mark.slow
async def test_a_side_connection_that_cannot_open_fails_only_its_own_request(change, cause):
    url = empty_store()
    query(url, "DROP ROLE IF EXISTS rotated; CREATE ROLE rotated LOGIN PASSWORD 'old'")
    query(url, "CREATE SCHEMA turn_kernel AUTHORIZATION rotated")
    async with kernel.open_kernel(agent, store="postgresql://rotated:old@" + url.partition("@")[2]) as k:
        query(url, f"ALTER ROLE rotated {change}")
        reader = "usename = 'rotated' AND query ~ 'EXECUTE (due|owned)\\('"
        query(url, f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {reader}")
        with trio.fail_after(60):
            session = await k.session()
            await session.wait(turn := await session.send("one"))
            with pytest.raises(kernel.StoreError, match=cause):
                await session.fork(turn)
            assert k.healthy
            assert (await session.wait(await session.send("two"))).text == "1 before"
            query(url, "ALTER ROLE rotated PASSWORD 'old' CONNECTION LIMIT -1")
            assert len((await (await session.fork(turn)).snapshot()).turns) == 1


def left_behind(url, connections):
    """What each of the pool's connections would bring to another application."""
    with ExitStack() as stack:
        held = [stack.enter_context(psycopg.connect(url)) for _ in range(connections)]
        return [found for one in held for found in one.execute(LEFT_BEHIND).fetchone() if found]


@pytest.mark.parametrize("size", [1, 3])
async def test_a_transaction_pooler_is_refused_and_left_clean(size):
    direct = empty_store()
    with pooler(shared_server(), "transaction", size) as url:
        assert left_behind(url, size) == []
        with trio.fail_after(60), pytest.raises(kernel.StoreError, match="pooler in transaction mode"):
            async with kernel.open_kernel(agent, store=url):
                pass
        assert left_behind(url, size) == []
    assert query(direct, "SELECT FROM pg_namespace WHERE nspname = 'turn_kernel'") == []


async def test_a_session_pooler_works_and_is_left_clean():
    empty_store()
    with pooler(shared_server(), "session", 7) as url:
        async with kernel.open_kernel(agent, store=url) as k:
            session = await k.session()
            for text in ("0 before", "1 before"):
                assert (await session.wait(await session.send("hi"))).text == text
        assert left_behind(url, 7) == []
