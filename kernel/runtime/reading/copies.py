"""Copying sessions: fork, export and import. A copy is written in one commit, so it is whole or absent."""

from collections.abc import Iterable, Iterator, Sequence

import attrs
import orjson
import trio

from ...core import events as e
from ...core.codec import event_from_json, event_to_json, from_json, to_json
from ...core.errors import InvalidCursor, InvalidInput, KernelError, SessionBusy, SessionExists, describe
from ...core.fold import SessionState
from ...core.rows import pack
from ...core.values import Json, check_name
from ...stores.base import Append, Head
from ..heads import head_at, new_head
from .archive import PAGE_BYTES, Archive

EXPORT_FORMAT = 1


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


class _Copy:
    """A session being built from events."""

    def __init__(self, head: Head) -> None:
        self.head = head
        self.state = SessionState(active_at=head.created_at)
        self.events: list[e.Event] = []
        self.values: dict[str, bytes] = {}

    def add(self, event: e.Event) -> None:
        self.state.apply(event)
        self.events.append(event)

    async def save(self, archive: Archive) -> Head:
        # A fork is newer than its turns.
        self.state.active_at = max(self.state.active_at, self.head.created_at)
        head = head_at(self.head, self.state, 1, self.head.alive_at)
        if await archive.store.append([Append(0, 0, head, pack(self.events), self.values)]):
            raise SessionExists(f"there is already a session {head.name!r}")
        return head


async def fork(archive: Archive, source: Head, turn_id: str, head: Head) -> Head:
    """Fill the new session `head` with the turns of `source` that had ended when `turn_id` did."""
    await archive.acceptance(source.name, turn_id)
    events: list[e.Event] = []
    ended: set[str] = set()
    while turn_id not in ended:
        if len(events) == source.seq:
            raise SessionBusy(f"turn {turn_id!r} has not ended, so the session cannot be forked there")
        await trio.lowlevel.checkpoint()
        for event in await archive.page(source.name, len(events), source.seq):
            events.append(event)
            if isinstance(event, e.TurnEnded):
                ended.add(event.turn_id)
                if event.turn_id == turn_id:
                    break
    copy = _Copy(head)
    for event in events:
        # A provider's cursor names a conversation that the source goes on using.
        if not isinstance(event, e.TurnEvent) or (
            event.turn_id in ended and type(event) is not e.CursorSaved
        ):
            seq = copy.state.seq + 1
            copy.add(event if event.seq == seq else attrs.evolve(event, seq=seq))
    ids = [id for event in copy.events if (id := e.value_apart(event))]
    copy.values = await archive.store.values(source.name, ids)
    await archive.head(source.name, source.uid)  # Had it been deleted meanwhile, values would be missing.
    return await copy.save(archive)


async def export_page(
    archive: Archive, head: Head, position: Sequence[int] | None
) -> tuple[str, list[int] | None]:
    lines: list[object] = []
    if position is None:
        position = (0, head.seq)
        about = (head.name, head.uid, head.owner, head.created_at, head.alive_at, orjson.loads(head.metadata))
        lines.append(to_json(_Header(EXPORT_FORMAT, *about, head.seq)))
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


def read_export(lines: Iterable[str]) -> Iterator[_Copy]:
    """The sessions in one export, or in several joined together."""
    copy, expected, number = None, 0, 0
    try:
        for number, line in enumerate(lines, 1):  # noqa: B007
            if not line.strip():
                continue
            data = orjson.loads(line)
            if copy is None:
                copy, expected = _begin(data)
            else:
                _extend(copy, data)
            if copy.state.seq == expected:
                yield copy
                copy = None
    except (KernelError, ValueError, KeyError, TypeError) as error:
        reason = str(error) if isinstance(error, KernelError) else describe(error)
        raise InvalidInput(f"line {number} of the export: {reason}") from None
    if copy is not None:
        raise InvalidInput(f"the export stops at event {copy.state.seq} of {expected} in {copy.head.name!r}")


def _begin(data: Json) -> tuple[_Copy, int]:
    if not isinstance(data, dict) or "format" not in data:
        raise InvalidInput("expected the header of a session")
    if data["format"] != EXPORT_FORMAT:
        raise InvalidInput(
            f"it has format version {data['format']!r}, and this release reads {EXPORT_FORMAT}"
        )
    header = from_json(data, _Header)
    name, uid = check_name(header.session, "the session's name"), check_name(header.uid, "the uid")
    if header.owner is not None:
        check_name(header.owner, "the owner")
    head = new_head(name, uid, header.owner, header.created_at, orjson.dumps(header.metadata))
    return _Copy(head._replace(alive_at=header.alive_at)), header.events


def _extend(copy: _Copy, data: Json) -> None:
    event = event_from_json(data)
    if event.seq != copy.state.seq + 1:
        raise InvalidInput(f"expected event {copy.state.seq + 1}, not {event.seq}")
    if isinstance(event, e.TurnEvent) and (event.turn_id in copy.state.turns) == (
        type(event) is e.TurnAccepted
    ):
        raise InvalidInput(f"event {event.seq} does not fit the state of turn {event.turn_id!r}")
    for name in {"turn_id", "message_id", "call_id", "step_id"} & data.keys():
        if data[name] is not None:
            check_name(data[name], name)
    if id := e.value_apart(event):
        copy.values[id] = orjson.dumps(data["whole"])
    copy.add(event)


async def import_sessions(archive: Archive, lines: Iterable[str]) -> list[str]:
    """Store every session of an export. If a line is bad or a name is taken, nothing is stored."""
    copies = list(read_export(lines))
    names: dict[str, None] = {}
    for copy in copies:
        if copy.head.name in names or await archive.store.head(copy.head.name):
            raise SessionExists(f"there is already a session {copy.head.name!r}")
        names[copy.head.name] = None
    for copy in copies:
        await copy.save(archive)
    return list(names)
