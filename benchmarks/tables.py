"""Turns the figures of `turns`, `scale` and `wide` into rows."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import product

from . import websocket
from .harness import OURS, PEERS, Figures, interleave, measure

# A measure, our figure, what it is compared with, and the ratio.
Row = tuple[str, str, str, str]


def show(heading: Row, rows: Iterable[Row]) -> list[Row]:
    """Print a Markdown table as its rows come."""
    print(f"| {' | '.join(heading)} |\n|---|--:|--:|--:|", flush=True)
    shown = []
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
        shown.append(row)
    return shown


def turns(rounds: int) -> Iterator[Row]:
    # Counts that keep each system busy for a second or two.
    for sessions, our_turns, their_turns in ((1, 1500, 300), (100, 50, 4)):
        ours = partial(measure, OURS, "turns", sessions=sessions, turns=our_turns)
        peer = partial(measure, PEERS, sessions=sessions, turns=their_turns)
        found = interleave(
            rounds,
            {
                "Library": ours,
                "DBOS": partial(peer, "peers.dbos_turns"),
                "Assistant": partial(ours, assistant=1),
                "LangGraph": partial(peer, "peers.langgraph_turns"),
            },
        )
        for way, name in product(("Library", "Assistant"), ("DBOS", "LangGraph")):
            rate, theirs = found[way]["turns_per_second"], found[name]["turns_per_second"]
            title = f"{way}: turns a second, {sessions} session{'s' * (sessions > 1)}"
            yield title, f"{rate:,.0f}", f"{theirs:,.0f} ({name})", f"{rate / theirs:.1f}x"
    for way, name in product(("Library", "Assistant"), ("DBOS", "LangGraph")):
        size, theirs = found[way]["bytes_per_turn"], found[name]["bytes_per_turn"]
        yield (
            f"{way}: bytes on disk a turn",
            f"{size:,.0f}",
            f"{theirs:,.0f} ({name})",
            f"{theirs / size:.1f}x",
        )


def _scale(rounds: int, name: str, size: int) -> Figures:
    return interleave(rounds, {name: partial(measure, OURS, "scale", name, size=size)})[name]


def _against_itself(title: str, large: float, small: float, small_case: str) -> Row:
    return title, f"{large:,.2f}", f"{small:,.2f} {small_case}", f"{large / small:.2f}"


def scale(rounds: int) -> Iterator[Row]:
    found = _scale(1, "history", 10_000)
    for key, what in (("turn", "A turn"), ("snapshot", "A cold snapshot")):
        title = f"{what} after 10,000 turns, ms"
        yield _against_itself(title, found[f"long_{key}_ms"], found[f"short_{key}_ms"], "after 10")
    found = _scale(1, "boot", 100_000)
    yield _against_itself(
        "Boot with 100,000 idle sessions, ms", found["full_ms"], found["empty_ms"], "with none"
    )
    found = _scale(rounds, "restart", 10_000)
    yield "Boot after a SIGKILL, until 10,000 turns run again, s", f"{found['boot_seconds']:.1f}", "", ""
    yield "Shutdown with those turns, s", f"{found['stop_seconds']:.1f}", "", ""
    found = _scale(rounds, "waiting", 10_000)
    yield "10,000 turns waiting on an approval, KB each", f"{found['bytes_per_turn'] / 1e3:.1f}", "", ""
    yield "Their CPU, %", f"{found['cpu_percent']:.2f}", "", ""
    found = _scale(rounds, "stop", 1000)
    title = "Stop to the next turn's first text, old tool stuck, ms, median / p99"
    yield title, f"{found['median_ms']:.1f} / {found['p99_ms']:.1f}", "", ""


def endurance(rounds: int) -> Iterator[Row]:
    found = _scale(1, "endurance", 1_000_000)
    yield _against_itself(
        "Memory after 1,000,000 turns, MB", found["final_mb"], found["warm_mb"], "after 100,000"
    )


def wide() -> Iterator[Row]:
    columns = [measure(OURS, "wide", interface) for interface in ("library", "socket", "commands")]
    columns[1] |= websocket.wide()

    def cell(figures: Figures, name: str) -> str:
        found = [figures[key] for key in (f"{name}|1", f"{name}|10") if key in figures]
        return " / ".join(f"{figure:,.{1 if figure < 10 else 0}f}" for figure in found)

    for name in dict.fromkeys(key.partition("|")[0] for figures in columns for key in figures):
        library, socket, command = (cell(figures, name) for figures in columns)
        yield name, library, socket, command
