"""Our two protocols and smooth-operator's in-memory server, under one load client."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial

import trio

import kernel

from . import streaming
from .harness import OURS, PEERS, Figures, command, interleave, measure, server
from .turns import assistant
from .workload import scratch_file

CONNECTIONS, TURNS = 100, 40
STREAMS = 300
TOKEN = "benchmark"
PEER = "smooth-operator"
# Our contenders, each with its protocol and its agent.
STANDARD = {
    "smooth": ("smooth", "benchmarks.turns:agent"),
    "native": ("native", "benchmarks.turns:agent"),
    "smooth, Assistant": ("smooth", "benchmarks.websocket:ASSISTANT"),
}
PACED = {protocol: (protocol, "benchmarks.websocket:paced") for protocol in ("smooth", "native")}
OUR_SYSTEMS = {"standard": STANDARD, "paced": PACED}
ASSISTANT = assistant()


async def paced(turn: kernel.Turn) -> None:
    offset = trio.current_time() - time.monotonic()
    for due, token in streaming.timetable(turn.input):
        await trio.sleep_until(due + offset)
        await turn.say(token)


def timers() -> Figures:
    """µs of CPU a token that each paced model spends in its event loop's `sleep`, with no server."""
    count = 2 * streaming.TOKENS_PER_SECOND

    async def stream(sleep: Callable[[float], Awaitable[None]], number: int) -> None:
        for due, _ in streaming.timetable(streaming.message(time.monotonic() + number / STREAMS, count)):
            await sleep(due)

    async def on_trio() -> None:
        offset = trio.current_time() - time.monotonic()
        async with trio.open_nursery() as nursery:
            for number in range(STREAMS):
                nursery.start_soon(stream, lambda due: trio.sleep_until(due + offset), number)

    async def on_asyncio() -> None:
        one = partial(stream, lambda due: asyncio.sleep(due - time.monotonic()))
        await asyncio.gather(*map(one, range(STREAMS)))

    figures = {}
    for name, run in (("trio", partial(trio.run, on_trio)), ("asyncio", lambda: asyncio.run(on_asyncio()))):
        start = time.process_time()
        run()
        figures[name] = 1e6 * (time.process_time() - start) / (STREAMS * count)
    return figures


def under_load(system: str, model: str, **load: int) -> Figures:
    with scratch_file() as path:
        if system == PEER:
            protocol, line = "smooth", command(PEERS, "benchmarks.peers.smooth_server", model)
        else:
            protocol, agent = OUR_SYSTEMS[model][system]
            line = command(OURS, "kernel", "serve", agent, store=path, port=0, protocol=protocol)
        with server(line, TURN_KERNEL_TOKEN=TOKEN) as (url, pid):
            return measure(PEERS, "peers.load", model, protocol, url=url, token=TOKEN, pid=pid, **load)


def compare(rounds: int, model: str, **load: int) -> dict[str, Figures]:
    systems = (*OUR_SYSTEMS[model], PEER)
    return interleave(rounds, {system: partial(under_load, system, model, **load) for system in systems})


def _rows(
    found: dict[str, Figures], title: str, figure: str, show: Callable[[float], str], better: int = 0
) -> list[tuple[str, str, str, str]]:
    """`better` is 1 if more is better, -1 if less is, and 0 if a ratio would mean nothing."""
    theirs, table = found[PEER][figure], []
    for system in [system for system in found if system != PEER]:
        ours = found[system][figure]
        ratio = f"{(ours / theirs) ** better:.1f}x" if better else ""
        table.append((f"WebSocket, {system}: {title}", show(ours), f"{show(theirs)} ({PEER})", ratio))
    return table


def rows(rounds: int) -> list[tuple[str, str, str, str]]:
    """Each is a measure, our figure, the peer's, and how many times better ours is."""
    turns = compare(rounds, "standard", sessions=CONNECTIONS, turns=TURNS)
    streams = compare(rounds, "paced", sessions=STREAMS)
    timer = interleave(rounds, {"timers": timers})["timers"]
    for system, figures in streams.items():
        figures["net_us"] = figures["server_us"] - timer["asyncio" if system == PEER else "trio"]
    whole, load = "{:,.0f}".format, f"{STREAMS} streams of {streaming.TOKENS_PER_SECOND} tokens a second"
    return [
        *_rows(turns, f"turns a second, {CONNECTIONS} connections", "turns_per_second", whole, 1),
        *_rows(turns, "µs of the server's CPU a turn", "server_us", whole, -1),
        *_rows(turns, "µs of the load client's CPU a turn", "client_us", whole),
        *_rows(streams, f"keeps up with {load}", "behind_ms", _keeps_up),
        *_rows(streams, "cores that they take", "cores", "{:.2f}".format),
        *_rows(streams, "p99 token delay, ms", "p99_ms", whole),
        *_rows(streams, "µs of the server's CPU a token", "server_us", "{:.1f}".format, -1),
        *_rows(streams, "the same, less the scripted model's timer", "net_us", "{:.1f}".format),
    ]


def wide() -> Figures:
    """Milliseconds for the smooth protocol's other actions, under the keys that `benchmarks.wide` uses."""
    return {f"smooth: {name}": took for name, took in measure(OURS, "smooth_wide").items()}


def _keeps_up(behind_ms: float) -> str:
    """A server that falls behind is furthest behind at the last token."""
    return "yes" if behind_ms < 250 else f"no, {behind_ms / 1000:.1f} s behind"
