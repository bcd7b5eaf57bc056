"""Reading sessions. Everything here comes from the store, so it is durable before anyone sees it."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import aclosing

import attrs
import orjson
import trio

from ...core import events as e
from ...core.errors import InvalidInput, StoreError, UnknownCall, UnknownSession, UnknownTurn
from ...core.fold import SessionState, TurnState
from ...core.limits import Limits
from ...core.records import Ask, File, Image, SessionInfo, Snapshot, TurnRecord
from ...core.rows import unpack
from ...core.values import Json, check_count, check_name
from ...stores.base import Head, Store
from ..heads import summary_state
from .listings import list_asks, list_sessions
from .turns import END, PAGE_BYTES, TurnReader

EVERYTHING = sys.maxsize


def value_batches(events: Iterable[e.Event]) -> Iterator[list[str]]:
    """The ids of the values that these events keep apart, about a page's worth at a time."""
    return _batches((id, getattr(event, "size", None)) for event in events if (id := e.value_apart(event)))


def _batches(values: Iterable[tuple[str, int | None]]) -> Iterator[list[str]]:
    batch, total = [], 0
    for id, size in values:
        batch.append(id)
        total += size or PAGE_BYTES
        if total >= PAGE_BYTES:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


class Archive:
    def __init__(self, store: Store, limits: Limits) -> None:
        self.store = store
        self.limits = limits

    async def head(self, name: str, uid: str | None = None) -> Head:
        head = await self.store.head(name)
        if head is None or uid not in (None, head.uid):
            raise UnknownSession(f"there is no session {name!r}")
        return head

    async def page(
        self,
        name: str,
        after: int,
        until: int,
        uid: str | None = None,
        size: int = PAGE_BYTES,
        *,
        to_show: bool = False,
    ) -> list[e.Event]:
        """Some of the events past `after`, which must be below `until`."""
        events = unpack(await self.store.read(name, after, until, size), to_show=to_show)
        start = after + 1 - events[0].seq if events else -1
        if not 0 <= start < len(events) or events[-1].seq - events[0].seq != len(events) - 1:
            await self.head(name, uid)
            raise StoreError(f"the store is corrupt: session {name!r} lacks events after {after}")
        return events[start : start + until - after]

    async def turn(self, name: str, turn_id: str) -> TurnState | None:
        return await TurnReader(self.store, name).one(turn_id)

    async def snapshot(self, head: Head, before: str | None, limit: int, default_directory: str) -> Snapshot:
        """A page holds at least one turn, and no more than `page_bytes` if it holds several."""
        check_count(limit, "the page size", self.limits.page_items)
        start = END if before is None else (await self.acceptance(head.name, before)).seq
        state, reader = summary_state(head), TurnReader(self.store, head.name, head.seq)
        turns: list[TurnState] = []
        size, more = 0, False
        async with aclosing(reader.accepted_before(state, start, limit + 1)) as found:
            async for turn in found:
                size += reader.sizes[turn.record.id]
                if more := len(turns) == limit or (bool(turns) and size > self.limits.page_bytes):
                    break
                turns.append(turn)
        current = next((turn for turn in turns if turn.record.attempts and not turn.ended), None)
        if current is None and head.open_from is not None and head.status != "idle":
            current = await reader.current(state, head.open_from)
        await self.head(head.name, head.uid)  # Its name may since have passed to another owner's session.
        asks = current.open_asks.values() if current else ()
        return Snapshot(
            head.seq,
            current.status if current else head.status,  # type: ignore[arg-type]
            [turn.record for turn in reversed(turns)],
            [attrs.evolve(ask, session=head.name, owner=head.owner) for ask in asks],
            state.directory or default_directory,
            more,
            list(state.allowed),
        )

    async def history(
        self, name: str, state: SessionState, turn: TurnState, before: str | None, limit: int | None
    ) -> list[TurnRecord]:
        """The turns that ran before `turn`, in that order, with every value whole."""
        wanted = EVERYTHING if limit is None else check_count(limit, "the limit")
        position = turn.position or END
        reader = TurnReader(self.store, name)
        if before is not None:
            if (last := await reader.one(check_name(before, "the turn id"))) is None:
                raise UnknownTurn(f"there is no turn {before!r}")
            position = min(position, last.position or END)
        turns: list[TurnState] = []
        async with aclosing(reader.ran_before(state, position, wanted)) as found:
            while len(turns) < wanted and (earlier := await anext(found, None)):
                turns.append(earlier)
        return await self._whole(name, turns[::-1])

    async def turns_from(self, name: str, state: SessionState, position: int) -> list[TurnState]:
        """The ended turns at or past `position` that have not been rewound, in the order of running."""
        turns: list[TurnState] = []
        async with aclosing(TurnReader(self.store, name).ran_before(state, END, 16)) as found:
            while (turn := await anext(found, None)) and (turn.position or 0) >= position:
                turns.append(turn)
        return turns[::-1]

    async def _whole(self, name: str, turns: list[TurnState]) -> list[TurnRecord]:
        apart = [(call.id, call.size) for turn in turns for call in turn.record.calls]
        apart += [(step.step_id, step.size) for turn in turns for step in turn.steps.values()]
        values: dict[str, Json] = {}
        for ids in _batches((id, size) for id, size in apart if size is not None):
            values |= await self.values(name, ids)
            await trio.lowlevel.checkpoint()
        for turn in turns:
            record = turn.record
            for call in record.calls:
                call.result, call.size = values.get(call.id, call.result), None
            record.steps = {key: values.get(step.step_id, step.value) for key, step in turn.steps.items()}
            record.step_texts = {key: turn.step_texts.get(key, ("", "")) for key in record.steps}
            if record.image_count or record.file_names:
                record.images, record.files = await self._attached(name, turn.accepted)
                await trio.lowlevel.checkpoint()
        return [turn.record for turn in turns]

    async def values(self, name: str, ids: Sequence[str]) -> dict[str, Json]:
        found = await self.store.values(name, ids) if ids else {}
        try:
            return {id: orjson.loads(found[id]) for id in ids}
        except (KeyError, ValueError):
            await self.head(name)
            raise StoreError(f"the store is corrupt: session {name!r} lacks a long value") from None

    async def result(self, name: str, call_id: str) -> Json:
        turn = await self.turn(name, e.owning_turn(check_name(call_id, "the call id")))
        if turn is None or (call := turn.calls.get(call_id)) is None:
            raise UnknownCall(f"there is no call {call_id!r}")
        return call.result if call.size is None else (await self.values(name, [call_id]))[call_id]

    async def attachments(self, name: str, turn_id: str) -> tuple[list[Image], list[File]]:
        return await self._attached(name, await self.acceptance(name, turn_id))

    async def _attached(self, name: str, accepted: e.TurnAccepted) -> tuple[list[Image], list[File]]:
        if (id := e.value_apart(accepted)) is None:
            return [], []
        items, count = (await self.values(name, [id]))[id], accepted.images
        try:
            return [*map(Image.from_json, items[:count])], [*map(File.from_json, items[count:])]
        except (InvalidInput, TypeError, KeyError):
            raise StoreError(f"the store is corrupt: session {name!r} has a broken attachment") from None

    async def acceptance(self, name: str, turn_id: str) -> e.TurnAccepted:
        rows = await self.store.read(name, 0, END, 1, check_name(turn_id, "the turn id"))
        for event in unpack(rows, to_show=True):
            if isinstance(event, e.TurnAccepted):
                return event
        raise UnknownTurn(f"there is no turn {turn_id!r}")

    async def sessions(
        self, owner: str | None, after: str | None, limit: int, status: str | None = None
    ) -> list[SessionInfo]:
        return await list_sessions(self.store, self.limits, owner, after, limit, status)

    async def asks(self, owner: str | None, after: str | None, limit: int) -> list[Ask]:
        return await list_asks(self.store, self.limits, owner, after, limit)
