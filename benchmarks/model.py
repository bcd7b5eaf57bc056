"""Runs the model turn on turn-kernel and its peers, and makes rows of the figures."""

import os
from collections.abc import Callable, Iterator
from functools import partial

from .harness import OURS, PEERS, Figures, Row, command, interleave, measure, server
from .workload import scratch_file

LIBRARY = {"Trio": "trio", "asyncio": "asyncio"}
CLIENTS = {"WebSocket": "websocket", "SSE": "sse"}
OTHERS = {"OpenAI Agents": "openai_agents", "LangGraph": "langgraph", "pydantic-ai": "pydantic_ai"}
PACED = {"gap": 0.01, "sessions": 20, "turns": 2}
UNPACED = {"gap": 0, "sessions": 30, "turns": 4}
STREAMS = {"Trio": (150, 200, 250, 375, 500), "OpenAI Agents": (45, 70, 100, 150)}
KEEPING_UP_MS = 250


def run(system: str, api: str, gap: float, **load: float) -> Figures:
    with server(command(OURS, "benchmarks.model_server", gap=gap)) as (url, model_pid):
        if "core" in load:
            os.sched_setaffinity(model_pid, os.sched_getaffinity(0) - {load["core"]})
        if system in LIBRARY:
            return measure(OURS, "model_turns", LIBRARY[system], api=api, url=url, gap=gap, **load)
        if system in OTHERS:
            return measure(PEERS, "peers.model_turns", OTHERS[system], api=api, url=url, gap=gap, **load)
        with (
            scratch_file() as path,
            server(command(OURS, "benchmarks.model_turns", "served", api=api, url=url, store=path)) as (
                url,
                pid,
            ),
        ):
            return measure(PEERS, "peers.model_clients", CLIENTS[system], url=url, pid=pid, gap=gap, **load)


def _compare(rounds: int, systems: list[str], api: str, load: dict[str, float]) -> dict[str, Figures]:
    return interleave(rounds, {system: partial(run, system, api, **load) for system in systems})


def _rows(found: dict[str, Figures], title: str, figure: str) -> Iterator[Row]:
    """Each of ours, against all the peers. The ratio is to the best of them."""
    peers = {name: found[name][figure] for name in OTHERS if name in found and found[name][figure]}
    against = ", ".join(f"{peers[name]:,.1f} ({name})" for name in sorted(peers, key=peers.__getitem__))
    for system in [system for system in found if system not in OTHERS]:
        ours = found[system][figure]
        yield f"{title}, {system}", f"{ours:,.1f}", against, f"{min(peers.values()) / ours:.2f}x"


def rows(rounds: int) -> Iterator[Row]:
    found = _compare(rounds, [*LIBRARY, *CLIENTS, *OTHERS], "chat", PACED)
    yield from _rows(found, "Model turn: CPU ms", "cpu_ms")
    yield from _rows(found, "Model turn: median ms", "turn_ms")
    for system, figures in found.items():
        names = ("first_token_ms", "last_token_ms", "delay_ms", "delay_p99_ms")
        delays = " / ".join(f"{figures[name]:.0f}" for name in names)
        title = f"Model turn: ms of token delay, first / last / median / p99, {system}"
        yield (title, "", delays, "") if system in OTHERS else (title, delays, "", "")
    found = _compare(rounds, ["Trio", *OTHERS], "chat", UNPACED)
    yield from _rows(found, "Model turn, no pauses: CPU ms", "cpu_ms")
    yield from _rows(found, "Model turn: bytes stored", "bytes")


def provider_rows(rounds: int) -> Iterator[Row]:
    # OpenAI Agents has no Anthropic model of its own.
    for api, title, peers in (
        ("responses", "Responses", [*OTHERS]),
        ("anthropic", "Anthropic", [*OTHERS][1:]),
    ):
        yield from _rows(
            _compare(rounds, ["Trio", *peers], api, PACED), f"Model turn, {title}: CPU ms", "cpu_ms"
        )


def _most_streams(system: str, delay_of: Callable[[int], float]) -> tuple[int, str]:
    most, tried = 0, []
    for count in STREAMS[system]:
        tried.append(f"{(delay := delay_of(count)):,.0f} ms at {count}")
        if delay > KEEPING_UP_MS:
            break
        most = count
    return most, f"{most} ({system}; p99 {', '.join(tried)})"


def stream_rows(rounds: int) -> Iterator[Row]:
    """The system has one core, threads and all, and the model has the others."""

    def delay(system: str, count: int) -> float:
        load = PACED | {"sessions": count, "turns": 3, "spread": 2, "core": min(os.sched_getaffinity(0))}
        return _compare(rounds, [system], "chat", load)[system]["delay_p99_ms"]

    (ours, said), (theirs, against) = (_most_streams(system, partial(delay, system)) for system in STREAMS)
    title = f"Model turn: streams on one core, with p99 token delay under {KEEPING_UP_MS} ms"
    yield title, said, against, f"{ours / theirs:.1f}x" if theirs else ""
