"""turn-kernel and DBOS on one throwaway PostgreSQL, and what a turn costs that database."""

import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import trio

import kernel
from tests.postgres import Server, query
from tests.support import until

from .harness import OURS, PEERS, Figures, Row, command, interleave, measure, server
from .postgres_handover import handover
from .workload import TOKEN, cpu_seconds

SESSIONS = 100
ASKS = 200
DORMANT = 100_000
# A Python with another release installed, to compare streaming with.
EARLIER = os.environ.get("BENCH_EARLIER_PYTHON")
# Sessions begin at random over `spread` seconds, and say `rate` tokens a second.
_LOAD = {"nodes": 2, "sessions": 100, "turns": 2, "tokens": 500, "rate": 100, "spread": 1}
_SHORT = _LOAD | {"turns": 5, "tokens": 50, "rate": 50}
STREAMS = {
    "100 streams of 1 s": _SHORT,
    "100 streams of 5 s": _LOAD,
}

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


def _used(database: Server, url: str) -> tuple[float, float]:
    """Milliseconds of CPU that the server's running processes have used, and its bytes of WAL."""
    children = Path(f"/proc/{database.pid}/task/{database.pid}/children").read_text().split()
    seconds = sum(cpu_seconds(int(pid)) for pid in children)
    return 1000 * seconds, float(query(url, "SELECT pg_current_wal_lsn() - '0/0'")[0][0])


def streamed(database: Server, python: str, load: dict[str, int]) -> Figures:
    """What a streaming turn costs the database, on the release that `python` has installed."""
    url, script = database.new_database(), Path(__file__).with_name("postgres_streaming.py")
    line = [
        python,
        "-P",
        str(script),
        f"--store={url}",
        *(f"--{name}={value}" for name, value in load.items()),
    ]
    readings = []
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as child:
        assert child.stdin and child.stdout
        while child.stdout.readline():
            readings.append(_used(database, url))
            child.stdin.write(b"\n")
    (cpu, wal), (cpu_after, wal_after) = readings
    turns = load["sessions"] * load["turns"]
    ((size,),) = query(url, "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables")
    return {"cpu": (cpu_after - cpu) / turns, "wal": (wal_after - wal) / turns, "bytes": float(size) / turns}


def streaming_rows(database: Server, rounds: int) -> Iterator[Row]:
    pythons = {"ours": OURS} | ({"earlier": EARLIER} if EARLIER else {})
    for title, load in STREAMS.items():
        found = interleave(
            rounds, {name: partial(streamed, database, p, load) for name, p in pythons.items()}
        )
        for key, now in found["ours"].items():
            row = f"PostgreSQL: {_COSTS[key]} a turn, {title}", _figure(now)
            if EARLIER:
                was = found["earlier"][key]
                yield *row, f"{_figure(was)} (earlier release)", f"{was / now:.1f}x"
            else:
                yield *row, "", ""


def handover_rows(database: Server) -> Iterator[Row]:
    none, many = handover(database, 0), handover(database, DORMANT)
    for what, ms in many.items():
        title = f"PostgreSQL: ms to {what} beside {DORMANT:,} dormant turns"
        yield title, f"{ms:.0f}", f"{none[what]:.0f} (with none)", f"{ms / none[what]:.2f}x"


def _figure(figure: float) -> str:
    return f"{figure:,.{0 if figure > 100 else 2}f}"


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


def rows(rounds: int) -> list[Row]:
    with Server(durable=True) as database:
        contenders: dict[str, Callable[[], Figures]] = {
            "many": partial(ours, database, SESSIONS, 40),
            "DBOS": lambda: measure(
                PEERS, "peers.dbos_postgres", store=database.new_database(), sessions=SESSIONS, turns=3
            ),
            "one": partial(ours, database, 1, 500),
            "latency": partial(latency, database),
        }
        found = interleave(rounds, contenders)
        others = [*streaming_rows(database, rounds), *handover_rows(database)]
    rate, theirs = found["many"]["turns_per_second"], found["DBOS"]["turns_per_second"]
    title = f"PostgreSQL: turns a second, {SESSIONS} sessions"
    table = [(title, f"{rate:,.0f}", f"{theirs:,.0f} (DBOS)", f"{rate / theirs:.1f}x")]
    table.append(
        ("PostgreSQL: turns a second, 1 session", f"{found['one']['turns_per_second']:,.0f}", "", "")
    )
    for key, what in (("acknowledged", "an answer is acknowledged"), ("seen", "its next event is seen")):
        direct, forwarded = found["latency"][f"owner {key}"], found["latency"][f"other {key}"]
        title = f"PostgreSQL: ms until {what}, through the owner / another node"
        table.append((title, f"{direct:.1f} / {forwarded:.1f}", "", f"{forwarded - direct:+.1f} ms"))
    for key, what in _COSTS.items():
        text = " / ".join(_figure(found[load][key]) for load in ("one", "many"))
        table.append((f"PostgreSQL: {what} a turn, 1 / {SESSIONS} sessions", text, "", ""))
    return table + others
