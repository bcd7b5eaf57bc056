"""What is particular to the PostgreSQL store: opening it, its secrets and its plans."""

import json
import subprocess
import sys
import traceback

import psycopg
import pytest
import trio

import kernel
from kernel.runtime.reading.archive import END
from kernel.stores import open_store
from kernel.stores.base import OpenAsk
from kernel.stores.postgres import lane, link, nodes, reads, writes
from kernel.stores.postgres import store as postgres
from kernel.stores.postgres.statement import Statement
from tests.postgres import empty_store, query, shared_server
from tests.servers import command
from tests.support import first, whole_log

from .test_contract import ALL, commit, creation, following, row


@pytest.fixture
def url():
    return empty_store()


@pytest.fixture
async def store(url):
    opened = await open_store(url)
    yield opened
    await opened.aclose()


async def test_nodes_that_boot_together_make_one_schema(url):
    async def boot(name):
        async with kernel.open_kernel(lambda turn: turn.say("hi"), store=url) as k:
            await k.session(name)

    async with trio.open_nursery() as nursery:
        for name in "abcdef":
            nursery.start_soon(boot, name)
    assert query(url, "SELECT count(*) FROM turn_kernel.sessions") == [(6,)]
    assert query(url, "SELECT version FROM turn_kernel.format") == [(2,)]


async def test_a_newer_format_is_refused(store, url):
    query(url, "UPDATE turn_kernel.format SET version = 3")
    with pytest.raises(kernel.StoreError, match="format version 3, newer"):
        await open_store(url)


async def test_another_programs_schema_is_refused_and_left_alone(url):
    query(url, "CREATE SCHEMA turn_kernel; CREATE TABLE turn_kernel.orders ()")
    with pytest.raises(kernel.StoreError, match="another program's"):
        await open_store(url)
    assert query(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'turn_kernel'") == [("orders",)]


async def test_a_database_in_another_encoding_is_refused():
    with pytest.raises(kernel.StoreError, match="LATIN1"):
        await open_store(shared_server().new_database("ENCODING LATIN1 TEMPLATE template0"))


async def test_a_role_that_owns_only_the_schema_is_enough_whatever_its_defaults(url):
    query(
        url,
        """CREATE ROLE app LOGIN PASSWORD 'p@ss/word'; CREATE SCHEMA turn_kernel AUTHORIZATION app;
        ALTER ROLE app SET synchronous_commit = off; ALTER ROLE app SET standard_conforming_strings = off;
        ALTER ROLE app SET extra_float_digits = -10; ALTER ROLE app SET bytea_output = escape""",
    )
    store = await open_store("postgres://app:p%40ss%2Fword@" + url.partition("@")[2])
    made = await commit(store, creation("\\'; --", values={"v": b"\0$$"}, created_at=1798913275.123))
    assert await store.head("\\'; --") == made.head
    assert await store.values("\\'; --", ["v"]) == {"v": b"\0$$"}
    (setting,) = await store._commits.link.query(lambda _: b"SHOW synchronous_commit", 30)
    assert setting.get_value(0, 0) == b"on"
    await store.aclose()


async def test_a_role_without_access_is_told_so(store, url):
    query(url, "CREATE ROLE stranger LOGIN PASSWORD 'p'")
    with pytest.raises(kernel.StoreError, match="permission denied for schema turn_kernel"):
        await open_store("postgres://stranger:p@" + url.partition("@")[2])


async def test_a_server_that_only_reads_suits_a_reader_and_no_kernel(store, url):
    url += "?options=-c%20default_transaction_read_only%3Don"
    with trio.fail_after(20), pytest.raises(kernel.StoreError, match="read-only"):
        async with kernel.open_kernel(lambda turn: turn.say("hi"), store=url):
            pass
    await (await open_store(url, write=False)).aclose()


async def test_a_reader_creates_nothing_writes_nothing_and_is_no_node(url):
    with pytest.raises(kernel.StoreError, match="holds no turn-kernel store"):
        await open_store(url, create=False, write=False)
    async with kernel.open_kernel(lambda turn: trio.sleep_forever(), store=url) as k:
        await (await k.session("s")).send("hi")
        reader = await open_store(url, create=False, write=False)
        assert (await reader.head("s")).holder is not None
        assert await reader.due(-1, 0, ()) == []
        with pytest.raises(kernel.StoreError, match="reading only"):
            await reader.append([creation("new")])
        assert query(url, "SELECT count(*) FROM turn_kernel.leases") == [(1,)]
        await reader.aclose()


async def test_a_live_nodes_session_refuses_even_a_writer_who_knows_where_it_stands(store, url):
    await store.renew()
    made = await commit(store, creation(open_from=1, wake_at=0))
    other, takeover = await open_store(url), following(made, [row(1)], epoch=2)
    assert await other.append([takeover]) == {"s"}
    await store.aclose()
    assert await other.due(-1, 0, ()) == ["s"]
    await commit(other, takeover)
    await other.aclose()


async def test_each_node_adopts_in_an_order_of_its_own(store, url):
    await commit(store, *(creation(str(number), open_from=1, wake_at=0) for number in range(50)))
    other = await open_store(url)
    ours, theirs = await store.due(-1, 0, ()), await other.due(-1, 0, ())
    await other.aclose()
    assert ours != theirs and sorted(ours) == sorted(theirs)


async def test_a_store_that_is_no_node_gives_up_on_an_absent_server(store):
    server = shared_server()
    server.crash()
    try:
        with pytest.raises(kernel.StoreError, match="cannot reach the store"):
            await store.head("s")
    finally:
        server.start()
    assert await store.head("s") is None


async def test_a_long_commit_is_given_time_to_match(store, url, monkeypatch):
    query(
        url,
        """CREATE FUNCTION turn_kernel.slow() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_sleep(1); RETURN NULL; END';
        CREATE TRIGGER slow AFTER INSERT ON turn_kernel.long_values EXECUTE FUNCTION turn_kernel.slow()""",
    )
    monkeypatch.setattr(postgres, "SILENCE_SECONDS", 0.1)
    monkeypatch.setattr(lane, "SLOWEST_BYTES_PER_SECOND", 1000)
    hasty = await open_store(url)
    await commit(hasty, creation(values={"v": bytes(60_000)}))
    await hasty.aclose()
    assert await store.values("s", ["v"]) == {"v": bytes(60_000)}


async def test_a_read_that_the_server_rejects_harms_no_other_in_its_trip(store):
    await commit(store, creation())

    async def bad():
        with pytest.raises(kernel.StoreError):
            await store.head("\0")

    async with trio.open_nursery() as nursery:
        nursery.start_soon(bad)
        assert (await store.head("s")).name == "s"


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://test:hunter2@{}/postgres",
        "postgresql://{}/postgres?user=test&password=hunter2",
        "postgresql://test:hunter2%zz@{}/postgres",
        "postgresql://test:x@hunter2@{}/postgres",
        "postgresql://test:hunter2/x@{}/postgres",
        "postgresql://test:hunter2@{}/postgres?nonsense=1",
        "postgresql://test:hunter2@{}/postgres?sslmode=nonsense",
        "postgresql://test:hunter2@{}/postgres?connect_timeout=soon",
        "postgresql://test:hunter2@[{}/postgres",
        "postgresql+psycopg://test:hunter2@{}/postgres",
    ],
)
async def test_no_error_shows_the_password(template):
    with pytest.raises((kernel.StoreError, kernel.InvalidInput)) as raised:
        await open_store(template.format(f"127.0.0.1:{shared_server().port}"))
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_psycopg_is_loaded_only_when_needed_and_named_when_missing():
    program = """
import sys, trio, kernel
assert "psycopg" not in sys.modules
sys.modules["psycopg"] = None
try:
    trio.run(kernel.stores.open_store, "postgresql://")
except kernel.MissingExtra as error:
    print(error)
"""
    assert "'postgres' extra" in subprocess.check_output([sys.executable, "-c", program], text=True)


@pytest.mark.slow
@pytest.mark.parametrize("analysed", [False, True])
async def test_plans_made_for_an_empty_store_still_suit_a_full_one(store, url, analysed):
    small = await commit(store, creation("s", [row(1, "t1", opens=True, alias="m")], {"v": b"1"}))
    if analysed:
        query(url, "VACUUM ANALYZE")
    request = """{"name": "s", "names": ["s"], "node": 1, "after": 1500, "before": 1500, "until": 3000,
        "budget": 1, "count": 1, "turn": "t2900", "id": "t2900", "ids": ["v"], "active_at": 9, "owner": "o",
        "uid": "-", "seq": 0, "statuses": ["sleeping", "running"], "turns": ["t2900"],
        "agents": [], "opened_at": 1, "session": "",
        "moved": [{"name": "s", "uid": "-", "was_epoch": 1, "was_seq": 0}],
        "was_epoch": [1], "was_seq": [0]}"""
    statements = [s for s in (vars(reads) | vars(writes) | vars(nodes)).values() if isinstance(s, Statement)]
    statements = [s for s in statements if s.name not in ("renew", "post", "notify")]
    statements.append(writes.append_statement(frozenset({"grown", "moved", "made", "long_values", "asks"})))

    def work_of(statement):
        argument = request if statement.alone else f"[{request}]"
        if statement.name.startswith("append"):
            columns = {"name": ["s"], "uid": ["-"], "seq": [1], "turn": ["t"]}
            argument = json.dumps(json.loads(request) | columns)
        explain = f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) EXECUTE {statement.name}('{argument}', '')"
        plan = connection.execute(explain).fetchone()[0][0]["Plan"]

        def rows(node):
            own = (node["Actual Rows"] + node.get("Rows Removed by Filter", 0)) * node["Actual Loops"]
            return own + sum(map(rows, node.get("Plans", ())))

        return plan["Shared Hit Blocks"] + plan["Shared Read Blocks"] + rows(plan)

    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(link.SETTINGS)
        for statement in statements:
            connection.execute(statement.preparation)
            work_of(statement)
        rows = [row(seq, f"t{seq}", opens=True, alias=f"m{seq}") for seq in range(2, 3000)]
        kinds = [{}, {"wake_at": 0, "status": "waiting"}, {"wake_at": 9999, "status": "waiting"}]
        others = [
            creation(name, owner="o", **kinds[n % 3])._replace(
                asks={"a": OpenAsk(n, "a", name, "op"[n < 2000], b"")}
            )
            for n in range(3000)
            if (name := f"{n:0200}")
        ]
        await store.renew()
        await commit(store, following(small, rows, {f"v{n}": b"" for n in range(3000)}), *others)
        assert len(await store.read("s", 0, END, ALL)) == 2999
        assert {s.name: work for s in statements if (work := work_of(s)) > 60} == {}


@pytest.mark.slow
async def test_an_export_moves_from_sqlite_to_postgres_whole(url, tmp_path):
    @kernel.tool
    async def report() -> str:
        return "é\0" * 5000

    async def agent(turn):
        await turn.call(report, {})
        await turn.say(f"{await turn.confirm('Go?') if turn.input == 'gated' else turn.input}")

    async def exported(store):
        return (
            await trio.run_process(command("sessions", "export", "--store", store), capture_stdout=True)
        ).stdout

    path = str(tmp_path / "old.db")
    async with kernel.open_kernel(agent, store=path) as k:
        done, waiting = (
            await k.session("done", metadata={"a": 1}, principal="ann"),
            await k.session("waiting"),
        )
        image = kernel.Image(data=b"\x89PNG\r\n\x1a\n" + bytes(range(256)), media_type="image/png")
        record = await done.wait(await done.send("plain", key="k", images=[image]))
        before = await done.info(), await whole_log(done)
        await waiting.send("gated")
        ask = await first(waiting, kernel.AskOpened)
    export = await exported(path)
    await trio.run_process(command("sessions", "import", "-", "--store", url), stdin=export)

    def events(lines):
        return [line for line in lines.splitlines() if not line.startswith(b'{"format"')]

    assert events(await exported(url)) == events(export) != []
    async with kernel.open_kernel(agent, store=url) as k:
        done, waiting = await k.session("done"), await k.session("waiting")
        assert (await done.info(), await whole_log(done)) == before
        assert await done.send("plain", key="k", images=[image]) == record.id
        assert (await done.result(record.calls[0].id), await done.images(record.id)) == (
            "é\0" * 5000,
            [image],
        )
        await waiting.answer(ask.ask_id, True)
        assert (await waiting.wait(ask.turn_id)).text == "True"
