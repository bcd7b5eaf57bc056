"""The standard turn: a message, one tool call that returns 200 bytes, then 50 streamed tokens.

Every system's script imports this, so it uses the standard library alone.
"""

import argparse
import json
import os
import sqlite3
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

MESSAGE = "where is order 123?"
ARGUMENTS = {"id": "123"}
RESULT = "x" * 200
TOKENS = [f"tok{number:02} " for number in range(50)]
REPLY = "".join(TOKENS)
TOKEN = "a-token-for-the-benchmark"  # That of every server here.


def options(description: str | None) -> argparse.ArgumentParser:
    """Each of `sessions` runs `warmup` untimed turns and then `turns` timed ones, one after another."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--sessions", type=int, default=1)
    parser.add_argument("--turns", type=int, default=100)
    parser.add_argument("--warmup", type=int, default=1)
    return parser


@contextmanager
def scratch_file() -> Iterator[str]:
    # Not the system's temporary directory, which may be in memory and make fsync free.
    with tempfile.TemporaryDirectory(dir=".", prefix=".bench-") as directory:
        yield str(Path(directory, "store.db").resolve())


def stored_bytes(path: str) -> int:
    with closing(sqlite3.connect(path, timeout=30)) as db:
        size: int = db.execute(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        ).fetchone()[0]
    return size


def resident_bytes(pid: int | str = "self") -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def cpu_seconds(pid: int) -> float:
    """Summed over the process's threads, to the nanosecond."""
    return sum(int(f.read_text().split()[0]) for f in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def p99(samples: Sequence[float]) -> float:
    return statistics.quantiles(samples, n=100, method="inclusive")[-1]


def report(**figures: float) -> None:
    print(json.dumps(figures), flush=True)


@contextmanager
def timed_turns(count: int, sqlite_path: str | None = None) -> Iterator[None]:
    """Report the rate of the `count` turns that run inside, and how much they grow a SQLite file."""
    size = stored_bytes(sqlite_path) if sqlite_path else 0
    start = time.perf_counter()
    yield
    seconds = time.perf_counter() - start
    grown = {"bytes_per_turn": (stored_bytes(sqlite_path) - size) / count} if sqlite_path else {}
    report(turns_per_second=count / seconds, **grown)
