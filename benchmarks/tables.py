"""Turns the figures of `dormancy`, `scale` and `wide` into rows."""

from collections.abc import Iterable, Iterator
from functools import partial

from .harness import OURS, Figures, Row, interleave, measure


def show(heading: Row, rows: Iterable[Row]) -> list[Row]:
    """Print a Markdown table as its rows come."""
    print(f"| {' | '.join(heading)} |\n|---|--:|--:|--:|", flush=True)
    shown = []
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
        shown.append(row)
    return shown


def _median(rounds: int, module: str, name: str, size: int) -> Figures:
    return interleave(rounds, {name: partial(measure, OURS, module, name, size=size)})[name]


def _against_itself(title: str, large: float, small: float, small_case: str) -> Row:
    return title, f"{large:,.2f}", f"{small:,.2f} {small_case}", f"{large / small:.2f}"


def dormancy(rounds: int) -> Iterator[Row]:
    found = _median(1, "dormancy", "many", 100_000)
    yield "100,000 dormant turns: bytes of memory each", f"{found['bytes_each']:.0f}", "", ""
    for key, what in (("boot", "boot"), ("handover", "boot and shut down")):
        title = f"100,000 dormant turns: ms to {what}"
        yield _against_itself(title, found[f"{key}_full_ms"], found[f"{key}_empty_ms"], "with none")
    found = _median(rounds, "dormancy", "answers", 500)
    title = "Answer to the next text, dormant turn of 20 calls: ms, median / p99"
    yield title, f"{found['median_ms']:.1f} / {found['p99_ms']:.1f}", "", ""
    found = _median(rounds, "dormancy", "timers", 10_000)
    yield "10,000 timers due together: s until all their turns end", f"{found['seconds']:.1f}", "", ""
    title = "Another session's turn meanwhile: ms, median / worst"
    yield title, f"{found['other_median_ms']:.0f} / {found['other_worst_ms']:.0f}", "", ""


def scale(rounds: int) -> Iterator[Row]:
    found = _median(1, "scale", "history", 5000)
    for key, what in (("turn", "A turn"), ("snapshot", "A cold snapshot")):
        title = f"{what} after 5,000 turns: ms"
        yield _against_itself(title, found[f"long_{key}_ms"], found[f"short_{key}_ms"], "after 10")
    found = _median(rounds, "scale", "restart", 5000)
    title = "5,000 turns at work: s to restart after a SIGKILL / to shut down"
    yield title, f"{found['boot_seconds']:.1f} / {found['stop_seconds']:.1f}", "", ""
    found = _median(rounds, "scale", "stop", 500)
    title = "Stop to the next turn's first text, old tool stuck: ms, median / p99"
    yield title, f"{found['median_ms']:.1f} / {found['p99_ms']:.1f}", "", ""
    found = _median(1, "scale", "endurance", 30_000)
    yield _against_itself("Memory after 30,000 turns: MB", found["final_mb"], found["warm_mb"], "after 3,000")


def wide() -> Iterator[Row]:
    columns = [measure(OURS, "wide", interface) for interface in ("library", "socket", "commands")]
    columns[1] |= {f"smooth: {name}": ms for name, ms in measure(OURS, "smooth_wide").items()}

    def cell(figures: Figures, name: str) -> str:
        found = [figures[key] for key in (f"{name}|1", f"{name}|10") if key in figures]
        return " / ".join(f"{figure:,.{1 if figure < 10 else 0}f}" for figure in found)

    for name in dict.fromkeys(key.partition("|")[0] for figures in columns for key in figures):
        library, socket, command = (cell(figures, name) for figures in columns)
        yield name, library, socket, command
