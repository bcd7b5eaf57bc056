"""The streaming turn: tokens at a model's pace, on a timetable that the message sets.

The client counts a token's delay from when it was due, so a server that falls behind cannot hide that.
Every system's script imports this, so it uses the standard library alone.
"""

import itertools
from collections.abc import Iterator

from .workload import TOKENS

TOKENS_PER_SECOND = 50


def message(start: float, count: int) -> str:
    """`start` is on `time.monotonic`, which all of a machine's processes share."""
    return f"{start} {count}"


def timetable(message: str) -> Iterator[tuple[float, str]]:
    start, count = message.split()
    due = itertools.count(float(start), 1 / TOKENS_PER_SECOND)
    return itertools.islice(zip(due, itertools.cycle(TOKENS)), int(count))
