"""The model turn: a request over HTTP that calls one tool, then a second whose 200 tokens reach the caller.

Each session keeps its history. Every system's script imports this, so it needs only anyio.
"""

import argparse
import gc
import itertools
import os
import pydoc_data.topics
import statistics
import time
from collections.abc import Awaitable, Callable

import anyio

from .workload import MESSAGE, RESULT, cpu_seconds, options, p99, report, stored_bytes

# Prose, which compresses no better than a model's does.
PROSE = [f" {word}" for word in pydoc_data.topics.topics["execmodel"].split() if word.isalpha()][:199]
WARM_UP = "warm up"  # The model answers this with no pauses.

Heard = Callable[[str], None]
# Runs a turn of the named session on a message, and passes on each piece of the reply as it comes.
RunTurn = Callable[[str, str, Heard], Awaitable[None]]


async def lookup(id: str) -> str:
    """Look up an order."""
    return RESULT


def stamp(start: float) -> str:
    """A reply's first token says when it began, on the clock that all of a machine's processes share."""
    return f"{start:012.4f}"


def model_options(description: str | None) -> argparse.ArgumentParser:
    parser = options(description)
    parser.add_argument("system")
    parser.add_argument("--api", choices=["chat", "responses", "anthropic"], default="chat")
    parser.add_argument("--url", required=True, help="the model's, or that of the server to attach to")
    parser.add_argument("--gap", type=float, default=0.01, help="the model's seconds between tokens")
    parser.add_argument("--spread", type=float, default=0, help="the seconds over which sessions begin")
    parser.add_argument("--pid", type=int, default=os.getpid(), help="the process whose CPU counts")
    parser.add_argument("--core", type=int, help="keep this process on one core")
    return parser


def _delays(pieces: list[tuple[float, str]], gap: float) -> list[float]:
    """Each token's, from when it was due. So a system that falls behind cannot hide that."""
    text = "".join(piece for _, piece in pieces)
    first = stamp(start := float(text.partition(" ")[0]))
    assert text == first + "".join(PROSE), text
    arrivals = [at for at, piece in pieces for _ in piece]
    ends = itertools.accumulate(map(len, [first, *PROSE]))
    return [arrivals[end - 1] - start - number * gap for number, end in enumerate(ends)]


async def time_turns(run: RunTurn, args: argparse.Namespace, store: str | None = None) -> None:
    replies: list[list[tuple[float, str]]] = []
    seconds = []

    async def timed(name: str) -> None:
        pieces: list[tuple[float, str]] = []
        start = time.monotonic()
        await run(name, MESSAGE, lambda piece: pieces.append((time.monotonic(), piece)))
        seconds.append(time.monotonic() - start)
        replies.append(pieces)

    async def converse(number: int) -> None:
        await anyio.sleep(args.spread * number / args.sessions)
        for _ in range(args.turns):
            await timed(str(number))

    def used() -> float:
        # Unlike /proc, our own clock also counts the threads that have ended.
        return time.process_time() if args.pid == os.getpid() else cpu_seconds(args.pid)

    for _ in range(args.warmup):
        await run("warm", WARM_UP, lambda piece: None)
    gc.collect()  # Or the first turns would pay for what the imports left.
    size, cpu = stored_bytes(store) if store else 0, used()
    async with anyio.create_task_group() as group:
        for number in range(args.sessions):
            group.start_soon(converse, number)
    cpu = used() - cpu
    by_turn = [_delays(pieces, args.gap) for pieces in replies]
    delays = list(itertools.chain(*by_turn))
    report(
        cpu_ms=1e3 * cpu / len(replies),
        turn_ms=1e3 * statistics.median(seconds),
        first_token_ms=1e3 * statistics.median(turn[0] for turn in by_turn),
        last_token_ms=1e3 * statistics.median(turn[-1] for turn in by_turn),
        delay_ms=1e3 * statistics.median(delays),
        delay_p99_ms=1e3 * p99(delays),
        bytes=(stored_bytes(store) - size) / len(replies) if store else 0,
    )


def pinned(args: argparse.Namespace) -> argparse.Namespace:
    """Call it before any thread starts, so that they inherit the core."""
    if args.core is not None:
        os.sched_setaffinity(0, {args.core})
    return args
