"""Listing under a rule that only code can apply, so that each request looks at a bounded number of rows."""

import typing
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from ...core.limits import Limits
from ...core.values import check_count

# How many rows one request reads, once its first page has turned out to hide some.
SCANNED_ROWS = 500
# Between the pages of a listing that was asked for whole, so that it leaves time for others.
SCAN_PAUSE_SECONDS = 0.01


class _Listed(typing.Protocol):
    @property
    def cursor(self) -> str:
        """It begins with the time by which the listing is ordered, and then a space."""


T = TypeVar("T", bound=_Listed)


class Page(NamedTuple, Generic[T]):
    """`items` may be short, or empty, before the end. `next` is where to go on from, or None at the end."""

    items: list[T]
    next: str | None


async def scan(
    read: Callable[[str | None, int], Awaitable[list[T]]],
    keep: Callable[[T], Awaitable[bool]],
    after: str | None,
    limit: int,
    limits: Limits,
) -> Page[T]:
    size = check_count(limit, "the limit", limits.page_items)
    found: list[T] = []
    while rows := await read(after, size):
        widened = size > limit or size >= min(SCANNED_ROWS, limits.page_items)
        pause, end = _last_gap(rows) if widened else (None, len(rows))
        for row in rows[:end]:
            if await keep(row):
                found.append(row)
                if len(found) == limit:
                    return Page(found, row.cursor)
        if pause is not None:
            return Page(found, pause)
        after, size = rows[-1].cursor, max(limit, min(SCANNED_ROWS, limits.page_items))
    return Page(found, None)


def _last_gap(rows: Sequence[_Listed]) -> tuple[str | None, int]:
    """A cursor between two rows, and how many come before it. A row's own would give away its name."""
    for index in range(len(rows) - 1, 0, -1):
        one, other = (float(row.cursor.partition(" ")[0]) for row in rows[index - 1 : index + 1])
        if (middle := (one + other) / 2) not in (one, other):
            return f"{middle!r} - -", index
    return None, len(rows)
