"""turn-kernel and its peers on one throwaway PostgreSQL, and what a turn costs that database."""

import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import trio

import kernel
from tests.postgres import Server, query
from tests.support import until

from .harness import OURS, PEERS, Figures, command, interleave, measure, server
from .streaming import TOKENS_PER_SECOND
from .turns import converse_all, lookup
from .workload import ARGUMENTS, TOKENS

SESSIONS = 100
ASKS = 500
STREAMED_TURNS = 5
TOKEN = "a token for the benchmark"

_COUNTERS = """
SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint, pg_current_wal_lsn() - '0/0',
    sum(n_tup_ins), sum(n_tup_upd), sum(pg_total_relation_size(relid))
FROM pg_stat_user_tables
"""
_COSTS = {
    "commits": "commits",
    "wal": "bytes of WAL",
    "inserted": "rows inserted",
    "updated": "rows updated",
    "bytes": "bytes of tables and indexes",
    "cpu": "ms of the database's CPU",
}


def _counters(database: Server, url: str) -> list[float]:
    # A backend's statistics and CPU time are handed over when it exits.
    while query(url, "SELECT FROM pg_stat_activity WHERE application_name = 'turn-kernel'"):
        time.sleep(0.05)
    counters = [float(value or 0) for value in query(url, _COUNTERS)[0]]
    ticks = Path(f"/proc/{database.pid}/stat").read_text().rpartition(")")[2].split()[13:15]
    return [*counters, 1000 * sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")]


def _with_costs(database: Server, turns: int, run: Callable[..., Figures]) -> Figures:
    url = database.new_database()
    before = _counters(database, url)
    figures = run(store=url)
    for name, old, new in zip(_COSTS, before, _counters(database, url), strict=True):
        figures[name] = (new - old) / turns
    return figures


def ours(database: Server, sessions: int, turns: int) -> Figures:
    run = partial(measure, OURS, "turns", sessions=sessions, turns=turns - 1, warmup=1)
    return _with_costs(database, sessions * turns, run)


async def streamer(turn: kernel.Turn) -> None:
    await turn.call(lookup, ARGUMENTS)
    for token in TOKENS:
        await turn.say(token)
        await trio.sleep(1 / TOKENS_PER_SECOND)


async def _stream(store: str) -> Figures:
    async with (
        kernel.open_kernel(streamer, store=store) as one,
        kernel.open_kernel(streamer, store=store) as other,
    ):
        await converse_all([await k.session() for k in (one, other) * (SESSIONS // 2)], STREAMED_TURNS)
    return {}


def streamed(database: Server) -> Figures:
    """The standard turn at a model's pace, on two nodes, which must tell each other of every commit."""
    return _with_costs(database, SESSIONS * STREAMED_TURNS, lambda store: trio.run(_stream, store))


def peer(database: Server, name: str) -> Figures:
    return measure(PEERS, f"peers.{name}_postgres", store=database.new_database(), sessions=SESSIONS, turns=3)


async def asker(turn: kernel.Turn) -> None:
    while await turn.confirm("Again?"):
        pass


async def _time_answers(owner: str, other: str) -> Figures:
    """Median milliseconds until an answer is acknowledged, and until the next ask is seen."""
    figures = {}
    for label, url in (("owner", owner), ("other", other)):
        async with kernel.connect(owner, token=TOKEN) as k:
            turn = await (await k.session(label)).send("go")
        async with kernel.connect(url, token=TOKEN) as k:
            session, acknowledged, seen = await k.session(label), [], []
            async with session.subscribe(turn=turn) as events:
                ask = await until(events, kernel.AskOpened)
                for _ in range(ASKS):
                    start = time.perf_counter()
                    await session.answer(ask.ask_id, True)
                    acknowledged.append(time.perf_counter() - start)
                    ask = await until(events, kernel.AskOpened)
                    seen.append(time.perf_counter() - start)
        figures[f"{label} acknowledged"] = 1000 * statistics.median(acknowledged)
        figures[f"{label} seen"] = 1000 * statistics.median(seen)
    return figures


def latency(database: Server) -> Figures:
    serve = command(
        OURS, "kernel", "serve", "benchmarks.postgres:asker", store=database.new_database(), port=0
    )
    node = partial(server, serve, TURN_KERNEL_TOKEN=TOKEN)
    with node() as (owner, _), node() as (other, _):
        return trio.run(_time_answers, owner, other)


def rows(rounds: int) -> list[tuple[str, str, str, str]]:
    """Each is a measure, our figure, the peer's, and the ratio."""
    with Server(durable=True) as database:
        contenders: dict[str, Callable[[], Figures]] = {
            "many": partial(ours, database, SESSIONS, 100),
            "LangGraph": partial(peer, database, "langgraph"),
            "DBOS": partial(peer, database, "dbos"),
            "one": partial(ours, database, 1, 1000),
            "streamed": partial(streamed, database),
            "latency": partial(latency, database),
        }
        found = interleave(rounds, contenders)
    rate, table = found["many"]["turns_per_second"], []
    for name in ("LangGraph", "DBOS"):
        theirs = found[name]["turns_per_second"]
        title = f"PostgreSQL: turns a second, {SESSIONS} sessions"
        table.append((title, f"{rate:,.0f}", f"{theirs:,.0f} ({name})", f"{rate / theirs:.1f}x"))
    table.append(
        ("PostgreSQL: turns a second, 1 session", f"{found['one']['turns_per_second']:,.0f}", "", "")
    )
    for key, what in (("acknowledged", "an answer is acknowledged"), ("seen", "its next event is seen")):
        direct, forwarded = found["latency"][f"owner {key}"], found["latency"][f"other {key}"]
        title = f"PostgreSQL: ms until {what}, through the owner / another node"
        table.append((title, f"{direct:.1f} / {forwarded:.1f}", "", f"{forwarded - direct:+.1f} ms"))
    for key, what in _COSTS.items():
        figures = [found[load][key] for load in ("one", "many", "streamed")]
        text = " / ".join(f"{figure:,.{0 if figure > 100 else 2}f}" for figure in figures)
        table.append(
            (f"PostgreSQL: {what} a turn, 1 / {SESSIONS} / {SESSIONS} streaming sessions", text, "", "")
        )
    return table
