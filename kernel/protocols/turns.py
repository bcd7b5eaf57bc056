"""Finding a session's turns, and reading them from its log."""

from collections.abc import AsyncGenerator

from ..core.events import TurnAccepted, TurnEvent
from ..core.records import TurnRecord
from ..runtime.interface import Session


async def acceptance(session: Session, turn_id: str | None = None) -> TurnAccepted:
    """How a turn began, or by default how the first did. There must be one."""
    async with session.subscribe(after=0, turn=turn_id) as events:
        while not isinstance(event := await anext(events), TurnAccepted):
            pass
    return event


async def events_between(session: Session, after: int, until: int) -> AsyncGenerator[TurnEvent, None]:
    """Those of every turn, because only a whole log shows that `until` has been reached."""
    if after >= until:
        return
    async with session.subscribe(after=after) as subscription:
        while True:
            for event in await subscription.batch():
                if isinstance(event, TurnEvent) and event.seq <= until:
                    yield event
                if event.seq >= until:
                    return


async def under_way(session: Session, most_at_once: int) -> list[TurnRecord]:
    """The running turn and the messages that wait behind it, oldest first. Not those that are scheduled."""
    found: list[TurnRecord] = []
    before, limit = None, 1  # There is just the last turn, unless some are queued.
    while (snapshot := await session.snapshot(before=before, limit=limit)).status != "idle":
        found[:0] = [turn for turn in snapshot.turns if turn.ended_at is None and not is_scheduled(turn)]
        if not snapshot.more or any(turn.status == "running" for turn in found):
            break
        before, limit = snapshot.turns[0].id, min(8 * limit, most_at_once)
    return found


def is_scheduled(turn: TurnRecord) -> bool:
    return turn.status == "queued" and turn.due is not None


async def current_turn(session: Session, most_at_once: int) -> str | None:
    """The turn that is under way, or else the last that has ended."""
    if turns := await under_way(session, most_at_once):
        return turns[0].id
    before = None
    while turns := (await session.snapshot(before=before, limit=1)).turns:
        if not is_scheduled(turns[0]):
            return turns[0].id
        before = turns[0].id
    return None
