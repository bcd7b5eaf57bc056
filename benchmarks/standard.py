"""Runs the standard turn as a library, over WebSocket and on the peers, and makes rows of the figures."""

from collections.abc import Iterator
from functools import partial

from .harness import OURS, PEERS, Figures, Row, command, interleave, measure, server
from .workload import TOKEN, scratch_file


def _under_load(line: list[str], protocol: str) -> Figures:
    with server(line, TURN_KERNEL_TOKEN=TOKEN) as (url, pid):
        return measure(PEERS, "peers.load", protocol, url=url, pid=pid, sessions=100, turns=30)


def served(protocol: str, agent: str) -> Figures:
    with scratch_file() as path:
        line = command(OURS, "kernel", "serve", agent, store=path, port=0, protocol=protocol)
        return _under_load(line, protocol)


def _row(found: dict[str, Figures], load: str, system: str, *peers: str) -> Row:
    ours, *theirs = (found[name]["turns_per_second"] for name in (system, *peers))
    against = ", ".join(f"{rate:,.0f} ({name})" for rate, name in zip(theirs, peers, strict=True))
    title = f"Standard turn: turns a second, {load}, {system}"
    return title, f"{ours:,.0f}", against, f"{ours / max(theirs):.2f}x"


def rows(rounds: int) -> Iterator[Row]:
    wire = {
        "WebSocket": partial(served, "native", "benchmarks.turns:agent"),
        "smooth protocol with an Assistant": partial(served, "smooth", "benchmarks.turns:ASSISTANT"),
        "smooth-operator": partial(_under_load, command(PEERS, "benchmarks.peers.smooth_server"), "smooth"),
    }
    # Counts that keep each system busy for a few seconds.
    for load, sessions, turns, restate_turns, dbos_turns, more in (
        ("1 session", 1, 1000, 250, 150, {}),
        ("100 sessions", 100, 40, 25, 2, wire),
    ):
        ours = partial(measure, OURS, "turns", sessions=sessions, turns=turns)
        contenders = {
            "library": ours,
            "Restate": partial(measure, PEERS, "peers.restate_turns", sessions=sessions, turns=restate_turns),
            "library with an Assistant": partial(ours, assistant=1),
            **more,
            "DBOS": partial(measure, PEERS, "peers.dbos_turns", sessions=sessions, turns=dbos_turns),
        }
        found = interleave(rounds, contenders)
        for system in ("library", "library with an Assistant"):
            yield _row(found, load, system, "Restate", "DBOS")
    yield _row(found, load, "WebSocket", "Restate")
    yield _row(found, load, "smooth protocol with an Assistant", "smooth-operator")
