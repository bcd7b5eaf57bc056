"""Pages across sessions: the sessions themselves, and their open asks."""

import math
from typing import get_args

import attrs
import orjson

from ...core.codec import from_json
from ...core.errors import InvalidInput, StoreError
from ...core.limits import Limits
from ...core.records import Ask, SessionInfo, SessionStatus
from ...core.values import check_count, check_text
from ...stores.base import Head, Store
from ..heads import describe_session, new_head

# A session that is retrying is listed as running.
STATUSES = tuple(status for status in get_args(SessionStatus) if status != "retrying")


async def list_sessions(
    store: Store, limits: Limits, owner: str | None, after: str | None, limit: int, status: str | None
) -> list[SessionInfo]:
    check_count(limit, "the page size", limits.page_items)
    if status not in (None, *STATUSES):
        raise InvalidInput(f"the status must be one of {', '.join(STATUSES)}, not {status!r:.80}")
    position = None if after is None else _cursor(after, "a session's")
    return [_describe(head) for head in await store.heads(owner, position, limit, status)]


async def list_asks(
    store: Store, limits: Limits, owner: str | None, after: str | None, limit: int
) -> list[Ask]:
    """A page may be short of `limit` because of its size. Only an empty one is the last."""
    check_count(limit, "the page size", limits.page_items)
    position = None
    if after is not None:
        time, rest = _cursor(after, "an ask's")
        id, _, session = rest.partition(" ")
        position = time, id, session
    asks: list[Ask] = []
    while not asks and (entries := await store.asks(owner, position, limit, limits.page_bytes)):
        position = entries[-1][:3]
        for entry in entries:
            try:
                ask = from_json(orjson.loads(entry.data), Ask)
            except (InvalidInput, ValueError):
                continue  # Damaged, or of a newer kind. Its own session says which.
            asks.append(attrs.evolve(ask, session=entry.session, owner=entry.owner))
    return asks


def _cursor(cursor: str, whose: str) -> tuple[float, str]:
    time, _, rest = check_text(cursor, "the cursor", 1024).partition(" ")
    try:
        if math.isfinite(float(time)) and rest and rest.isprintable():
            return float(time), rest
    except ValueError:
        pass
    raise InvalidInput(f"{cursor!r} is not {whose} cursor")


def _describe(head: Head) -> SessionInfo:
    """A damaged session is listed without its title and metadata, so that it can be found and deleted."""
    try:
        return describe_session(head)
    except (StoreError, ValueError):
        blank = new_head(head.name, head.uid, head.owner, head.created_at, b"null")
        return describe_session(head._replace(metadata=blank.metadata, summary=blank.summary))
