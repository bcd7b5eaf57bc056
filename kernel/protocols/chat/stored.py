"""A page of a stored conversation."""

from contextlib import aclosing

from attrs import frozen

from ...core.errors import InvalidInput, UnknownSession
from ...core.events import TurnAccepted
from ...core.limits import Limits
from ...core.records import File, Image, TurnRecord
from ...core.values import Json
from ...net.server.routing import Incoming
from ...runtime.local_session import LocalSession
from ..turns import acceptance, events_between, is_scheduled
from .following import whole_outcome
from .reply import Action, Reply

# After a turn's id, it is the id of a message that has no send key in this session.
KEYLESS = ":user"


@frozen
class Exchange:
    """A message and its reply. `outcomes` has the status and whole result of each action that has ended."""

    message_id: str
    images: list[Image]
    files: list[File]
    reply: Reply
    outcomes: dict[str, tuple[str, Json]]


@frozen
class Page:
    uid: str  # The session's.
    exchanges: list[Exchange]
    before: str | None = None  # What to ask with for the page before this one, if there is one.


async def existing(incoming: Incoming, name: str) -> LocalSession | None:
    """A chat is made by its first message, and until then is merely empty."""
    try:
        return await incoming.access.session(name, "read")
    except UnknownSession:
        return None


async def requested_page(incoming: Incoming) -> Page:
    query, limits = incoming.request.query, incoming.access.limits
    limit = query.get("limit", str(limits.page_items))
    if not (limit.isascii() and limit.isdigit() and len(limit) < 20 and int(limit)):
        raise InvalidInput(f"limit must be a number of turns, 1 or more, not {limit!r:.80}")
    if (session := await existing(incoming, incoming.names["chat"])) is None:
        return Page("", [])
    async with incoming.allowance.reads:
        return await read_page(session, limits, query.get("before"), int(limit))


async def read_page(
    session: LocalSession, limits: Limits, before: str | None, limit: int, held: Reply | None = None
) -> Page:
    """It ends early at `message_bytes` of results and attachments. `held` stands in for its turn."""
    snapshot = await session.snapshot(before=before, limit=limit)
    turns = [turn for turn in snapshot.turns if not is_scheduled(turn)]
    replies = await _replies(session, turns, snapshot.seq) | ({held.record.id: held} if held else {})
    ids = await _message_ids(session, turns)
    exchanges: list[Exchange] = []
    size = 0
    for turn in reversed(turns):
        if size > limits.message_bytes:
            return Page(session.uid, exchanges[::-1], exchanges[-1].reply.record.id)
        reply = replies[turn.id]
        images = await session.images(turn.id) if turn.image_count else []
        files = await session.files(turn.id) if turn.file_names else []
        actions = [part for part in reply.parts if isinstance(part, Action) and reply.has_ended(part)]
        outcomes = {action.id: await whole_outcome(session, action) for action in actions}
        size += sum(len(each.data) for kind in (images, files) for each in kind)
        size += sum(call.size or 0 for call in turn.calls)
        exchanges.append(Exchange(ids[turn.id], images, files, reply, outcomes))
    return Page(session.uid, exchanges[::-1], snapshot.turns[0].id if snapshot.more else None)


async def _replies(session: LocalSession, turns: list[TurnRecord], until: int) -> dict[str, Reply]:
    """From the log, since a turn's record does not say where in its text each call came."""
    replies: dict[str, Reply] = {}
    if not (unfinished := {turn.id for turn in turns}):
        return replies
    first = await acceptance(session, turns[0].id)
    async with aclosing(events_between(session, first.seq - 1, until)) as events:
        while unfinished and (event := await anext(events, None)):
            if event.turn_id not in unfinished:
                continue
            if type(event) is TurnAccepted:
                replies[event.turn_id] = Reply(event)
            else:
                replies[event.turn_id].apply(event)
                if replies[event.turn_id].turn.ended:
                    unfinished.remove(event.turn_id)
    return replies


async def _message_ids(session: LocalSession, turns: list[TurnRecord]) -> dict[str, str]:
    """The turns that a fork has copied come first, and their keys find nothing in it."""
    ids, own = {}, False
    for turn in turns:
        own = own or (turn.key is not None and await session.turn_for(turn.key) == turn.id)
        ids[turn.id] = turn.key if own and turn.key else turn.id + KEYLESS
    return ids
