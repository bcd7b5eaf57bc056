"""Copying sessions: fork, export and import. A copy is made a part at a time, and is whole or absent."""

from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing

import attrs
import orjson
import trio

from ...core import events as e
from ...core.codec import event_from_json, event_to_json, from_json, to_json
from ...core.errors import (
    CallerError,
    InvalidCursor,
    InvalidInput,
    SessionBusy,
    SessionExists,
    StoreError,
    UnknownTurn,
    describe,
)
from ...core.fold import SessionState
from ...core.rows import pack
from ...core.values import Json, check_name, loads
from ...stores.base import Append, Head, Store
from ..heads import head_at, new_head, open_ask, summary_state
from .archive import Archive, value_batches
from .turns import PAGE_BYTES, folding

EXPORT_FORMAT = 2
PART_BYTES = 4 * PAGE_BYTES
# What belongs to the source alone: a provider's conversation, standing approvals, and what is now left out.
_NOT_FORKED = (e.CursorSaved, e.ToolAllowed, e.Rewound, e.SessionUpdated)


@attrs.frozen
class _Header:
    """The first line of a session's export. `events` lines follow it."""

    format: int
    session: str
    uid: str
    owner: str | None
    created_at: float
    alive_at: float
    metadata: Json
    events: int
    agent: str | None = None


class _Copy:
    """A session being built from events."""

    def __init__(self, head: Head) -> None:
        self.head = head
        self.state = SessionState(active_at=head.created_at)
        self.events: list[e.Event] = []
        self.values: dict[str, bytes] = {}
        self.size = 0  # Roughly, of those events and values.

    def add(self, event: e.Event) -> None:
        self.state.apply(event)
        self.events.append(event)

    def part(self) -> Append:
        """All that was added since the last part."""
        # A fork is newer than its turns.
        self.state.active_at = max(self.state.active_at, self.head.created_at)
        head = head_at(self.head, self.state, 1, self.head.alive_at)
        asks = self.state.current.open_asks if self.state.current else {}
        part = Append(
            0, 0, head, pack(self.events), self.values, {id: open_ask(head, asks[id]) for id in asks}
        )
        self.events, self.values, self.size = [], {}, 0
        return part


async def _save(store: Store, parts: AsyncGenerator[Append, None]) -> None:
    async def every(*first: Append) -> AsyncGenerator[Append, None]:
        for part in first:
            yield part
        async for part in parts:
            yield part

    async with aclosing(parts):
        if (first := await anext(parts, None)) is None:
            return
        if (second := await anext(parts, None)) is None:
            taken = next(iter(await store.append([first])), None)
        else:
            async with aclosing(every(first, second)) as whole:
                taken = await store.insert(whole)
    if taken is not None:
        raise SessionExists(f"there is already a session {taken!r}")


async def _pages(archive: Archive, head: Head, until: int) -> AsyncGenerator[list[e.Event], None]:
    after = 0
    while after < until:
        await trio.lowlevel.checkpoint()
        yield (events := await archive.page(head.name, after, until, head.uid))
        after = events[-1].seq


async def fork(archive: Archive, source: Head, turn_id: str, head: Head) -> Head:
    """Fill the new session `head` with the turns of `source` that had ended when `turn_id` did."""
    await archive.acceptance(source.name, turn_id)
    until, kept = await _ended_with(archive, source, turn_id)
    copy = _Copy(head._replace(agent=source.agent))
    await _save(archive.store, _forked(archive, source, until, kept, copy))
    return copy.part().head


async def _ended_with(archive: Archive, source: Head, turn_id: str) -> tuple[int, set[str]]:
    """Where the turn ends, and the turns that have ended by then and were never rewound."""
    rewound = summary_state(source).rewound
    positions: dict[str, int] = {}
    kept: set[str] = set()
    async with aclosing(_pages(archive, source, source.seq)) as pages:
        async for events in pages:
            for event in events:
                if type(event) is e.TurnStarted:
                    positions.setdefault(event.turn_id, event.seq)
                elif type(event) is e.TurnEnded:
                    position = positions.pop(event.turn_id, event.seq)
                    if not any(first <= position < end for first, end in rewound):
                        kept.add(event.turn_id)
                    if event.turn_id == turn_id:
                        if turn_id not in kept:
                            raise UnknownTurn(f"turn {turn_id!r} was rewound, so it cannot be forked")
                        return event.seq, kept
    raise SessionBusy(f"turn {turn_id!r} has not ended, so the session cannot be forked there")


async def _forked(
    archive: Archive, source: Head, until: int, kept: set[str], copy: _Copy
) -> AsyncGenerator[Append, None]:
    steered: dict[int | None, int] = {}  # New seqs, by old.
    async with aclosing(_pages(archive, source, until)) as pages:
        async for page in pages:
            events = [
                event
                for event in page
                if type(event) not in _NOT_FORKED
                and (not isinstance(event, e.TurnEvent) or event.turn_id in kept)
            ]
            with folding(source.name):
                for event in events:
                    seq = copy.state.seq + 1
                    if type(event) is e.Steered:
                        steered[event.seq] = seq
                    elif type(event) is e.TurnAccepted and event.sent:
                        event = attrs.evolve(event, sent=steered.get(event.sent))
                    elif type(event) is e.TurnStarted and event.doubts:
                        event = attrs.evolve(
                            event, doubts=[d for d in event.doubts if e.owning_turn(d) in kept]
                        )
                    copy.add(event if event.seq == seq else attrs.evolve(event, seq=seq))
            for ids in value_batches(events):
                values = await archive.store.values(source.name, ids)
                if len(values) < len(set(ids)):
                    await archive.head(source.name, source.uid)
                    raise StoreError(f"the store is corrupt: session {source.name!r} lacks a long value")
                copy.values |= values
                copy.size += sum(map(len, values.values()))
                if copy.size >= PART_BYTES:
                    yield copy.part()
            if page[-1].seq < until:
                yield copy.part()
    if (title := summary_state(source).title) != copy.state.title:
        copy.add(e.SessionUpdated(copy.state.seq + 1, title))
    # It was read by name, which may since have passed to a new session and another owner.
    await archive.head(source.name, source.uid)
    yield copy.part()


async def export_page(
    archive: Archive, head: Head, position: Sequence[int] | None
) -> tuple[str, list[int] | None]:
    lines: list[object] = []
    if position is None:
        position = (0, head.seq)
        with folding(head.name):
            metadata = orjson.loads(head.metadata)
        about = (head.name, head.uid, head.owner, head.created_at, head.alive_at, metadata)
        lines.append(to_json(_Header(EXPORT_FORMAT, *about, head.seq, head.agent)))
    if len(position) != 2 or not 0 <= position[0] <= position[1] <= head.seq:
        raise InvalidCursor("not a position in this session's export")
    after, until = position
    apart: dict[str, dict[str, Json]] = {}
    size = 0
    for event in await archive.page(head.name, after, until) if after < until else ():
        lines.append(line := event_to_json(event))
        after = event.seq
        if id := e.value_apart(event):
            apart[id] = line
            size += getattr(event, "size", PAGE_BYTES)
            if size >= PAGE_BYTES:
                break
    for id, value in (await archive.values(head.name, list(apart))).items():
        apart[id]["whole"] = value
    text = b"".join(orjson.dumps(line) + b"\n" for line in lines).decode()
    return text, [after, until] if after < until else None


async def import_sessions(archive: Archive, lines: Iterable[str]) -> list[str]:
    """Store every session of an export, or of several. If a line is bad or a name is taken, store none."""
    names: dict[str, None] = {}
    await _save(archive.store, _imported(archive.store, lines, names))
    return list(names)


async def _imported(
    store: Store, lines: Iterable[str], names: dict[str, None]
) -> AsyncGenerator[Append, None]:
    copy, expected = None, 0
    for number, line in enumerate(lines, 1):
        # Each of the exports that were joined may have begun with a byte order mark.
        if not (line := line.removeprefix("\ufeff")) or line.isspace():
            continue
        try:
            if copy is None:
                copy, expected = _begin(loads(line))
            else:
                _extend(copy, loads(line))
        except (CallerError, AttributeError, LookupError, TypeError, ValueError) as error:
            reason = str(error) if isinstance(error, CallerError) else describe(error)
            raise InvalidInput(f"line {number} of the export: {reason}") from None
        if copy.state.seq == 0:
            if copy.head.name in names or await store.head(copy.head.name):
                raise SessionExists(f"there is already a session {copy.head.name!r}")
            names[copy.head.name] = None
        copy.size += len(line)
        if copy.state.seq == expected or copy.size >= PART_BYTES:
            await trio.lowlevel.checkpoint()
            yield copy.part()
            copy = None if copy.state.seq == expected else copy
    if copy is not None:
        raise InvalidInput(f"the export stops at event {copy.state.seq} of {expected} in {copy.head.name!r}")


def _begin(data: Json) -> tuple[_Copy, int]:
    if not isinstance(data, dict) or "format" not in data:
        raise InvalidInput("expected the header of a session")
    if (version := data["format"]) not in range(1, EXPORT_FORMAT + 1):
        known = "newer than" if isinstance(version, int) and version > EXPORT_FORMAT else "not one that"
        raise InvalidInput(f"it has format version {version!r:.20}, {known} this release reads")
    header = from_json(data, _Header)
    name, uid = check_name(header.session, "the session's name"), check_name(header.uid, "the uid")
    for what, given in (("the owner", header.owner), ("the agent", header.agent)):
        if given is not None:
            check_name(given, what)
    head = new_head(name, uid, header.owner, header.created_at, orjson.dumps(header.metadata), header.agent)
    return _Copy(head._replace(alive_at=header.alive_at)), header.events


def _extend(copy: _Copy, data: Json) -> None:
    event = event_from_json(data)
    if event.seq != copy.state.seq + 1:
        raise InvalidInput(f"expected event {copy.state.seq + 1}, not {event.seq}")
    if isinstance(event, e.TurnEvent) and (event.turn_id in copy.state.turns) == (
        type(event) is e.TurnAccepted
    ):
        raise InvalidInput(f"event {event.seq} does not fit the state of turn {event.turn_id!r}")
    for name in {"turn_id", "message_id", "call_id", "step_id", "ask_id", "signal_id"} & data.keys():
        if data[name] is not None:
            check_name(data[name], name)
    if id := e.value_apart(event):
        copy.values[id] = orjson.dumps(data["whole"])
    copy.add(event)
