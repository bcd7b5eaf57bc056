"""Pages of messages and of conversations. A turn is a message in and, once it completes, a message out."""

import re
from datetime import UTC, datetime

import orjson
import trio

from ...core.errors import InvalidInput, NotAuthorized, UnknownSession, UnknownTurn
from ...core.fold import TITLE_CHARACTERS
from ...core.records import SessionInfo
from ...core.values import Json
from ...net.server.access import Access
from ...net.server.listing import SCAN_PAUSE_SECONDS
from ...runtime.interface import Session
from ..turns import acceptance
from .conversations import is_conversation

INBOUND, OUTBOUND = 0, 1
SHOWN_TITLE_CHARACTERS = 60
# Clients commonly hang up on a message over 1 MiB, so a page of long messages ends early.
PAGE_BYTES = 512 * 1024
SCANNED_SESSIONS = 256

_MESSAGE_ID = re.compile(r"(\w{8})-(\w{4})-8(\w{3})-8(\w{3})-(\w{2})0{9}([01])")


def message_id(turn: str, direction: int) -> str:
    """A UUID that holds the turn's id, so that as a cursor it needs no index."""
    return f"{turn[:8]}-{turn[8:12]}-8{turn[12:15]}-8{turn[15:18]}-{turn[18:]}{direction:010}"


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def _message(turn_id: str, direction: int, text: str, at: float) -> Json:
    return {
        "id": message_id(turn_id, direction),
        "direction": "outbound" if direction == OUTBOUND else "inbound",
        "content": {"text": text},
        "createdAt": _time(at),
    }


async def messages(session: Session, cursor: str, limit: int) -> Json:
    """Newest first, from just before the message `cursor`."""
    found, before = [], None
    if cursor:
        try:
            if not (parts := _MESSAGE_ID.fullmatch(cursor)):
                raise UnknownTurn
            began = await acceptance(session, before := "".join(parts.groups()[:-1]))
        except UnknownTurn:
            raise InvalidInput(f"the cursor {cursor!r:.80} is no message of this conversation") from None
        if int(parts[6]) == OUTBOUND:
            found.append(_message(before, INBOUND, began.input, began.at))
    snapshot = await session.snapshot(before=before, limit=limit)
    for turn in reversed(snapshot.turns):
        if turn.status == "completed" and turn.ended_at is not None:
            found.append(_message(turn.id, OUTBOUND, turn.text, turn.ended_at))
        found.append(_message(turn.id, INBOUND, turn.input, turn.accepted_at))
    page: list[Json] = []
    size = 0
    for message in found[:limit]:
        size += len(orjson.dumps(message))
        if page and size > PAGE_BYTES:
            break
        page.append(message)
    more = snapshot.more or len(page) < len(found)
    return {"messages": page, "nextCursor": page[-1]["id"] if more else None, "hasMore": more}


async def conversations(access: Access, cursor: str, query: str, limit: int, most_at_once: int) -> Json:
    """Those with a message, most recently active first. `query` is looked for in each one's first message."""
    found: list[SessionInfo] = []
    after, size, query = cursor or None, min(limit + 1, most_at_once), query.casefold()
    while len(found) <= limit:
        page, after = await access.sessions(after, size)
        for info in page:
            if len(found) <= limit and await _wanted(access, info, query):
                found.append(info)
        if after is None:
            break
        size = min(SCANNED_SESSIONS, most_at_once)
        await trio.sleep(SCAN_PAUSE_SECONDS)  # The protocol has no way to say "none yet, but ask again".
    rows = [
        {
            "conversationId": info.name,
            "title": _title(info),
            "updatedAt": _time(info.active_at),
            "messageCount": info.turns + info.completed_turns,
        }
        for info in found[:limit]
    ]
    more = len(found) > limit
    return {"conversations": rows, "nextCursor": found[limit - 1].cursor if more else None, "hasMore": more}


async def _wanted(access: Access, info: SessionInfo, query: str) -> bool:
    if info.title is None or not is_conversation(info.name):
        return False
    if query in info.title.casefold():
        return True
    if len(info.title) < TITLE_CHARACTERS:
        return False
    try:
        return query in (await acceptance(await access.session(info.name, "read"))).input.casefold()
    except (NotAuthorized, UnknownSession):
        return False


def _title(info: SessionInfo) -> str:
    """The first message's start, without the Markdown that leads up to its words."""
    words = re.sub(r"^[\s\x00-\x1f#*>_~`▎-]+", "", info.title or "").rstrip()
    if len(words) > SHOWN_TITLE_CHARACTERS:
        return words[:SHOWN_TITLE_CHARACTERS].rstrip() + "…"
    return words or f"Conversation {info.name}"
