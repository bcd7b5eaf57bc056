"""The standard turn on DBOS: a workflow of three steps. It keeps no transcript and stores no tokens."""

import argparse
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from dbos import DBOS

from ..workload import ARGUMENTS, MESSAGE, REPLY, RESULT, TOKENS, options, scratch_file, timed_turns

streams: dict[int, list[str]] = {}


@DBOS.step()
def choose_tool(message: str) -> dict[str, str]:
    return ARGUMENTS


@DBOS.step()
def lookup(id: str) -> str:
    return RESULT


@DBOS.step()
def reply(session: int) -> str:
    for token in TOKENS:
        streams[session].append(token)
    return REPLY


@DBOS.workflow()
def turn(session: int, message: str) -> None:
    lookup(**choose_tool(message))
    reply(session)


def converse(session: int, turns: int) -> None:
    for _ in range(turns):
        streams[session] = []
        turn(session, MESSAGE)
        assert "".join(streams[session]) == REPLY


def run(args: argparse.Namespace, url: str, sqlite_path: str | None = None, **config: object) -> None:
    DBOS(
        config={
            "name": "bench",
            "system_database_url": url,
            "log_level": "ERROR",
            "enable_otlp": False,
            **config,
        }
    )
    DBOS.launch()
    sessions = range(args.sessions)
    try:
        with ThreadPoolExecutor(args.sessions) as threads:
            list(threads.map(converse, sessions, [args.warmup] * args.sessions))
            with timed_turns(args.sessions * args.turns, sqlite_path):
                list(threads.map(converse, sessions, [args.turns] * args.sessions))
    finally:
        DBOS.destroy()


if __name__ == "__main__":
    with scratch_file() as path:
        # DBOS is much faster on a file that is already in WAL mode.
        with closing(sqlite3.connect(path)) as db:
            db.execute("PRAGMA journal_mode = WAL")
        run(options(__doc__).parse_args(), f"sqlite:///{path}", path)
