"""Reading sessions. Everything here comes from the store, so it is durable before anyone sees it."""

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import orjson
import trio

from ...core import events as e
from ...core.errors import InvalidInput, StoreError, UnknownCall, UnknownSession, UnknownTurn
from ...core.fold import SessionState, TurnState, fold_turns
from ...core.limits import Limits
from ...core.records import Image, SessionInfo, Snapshot, TurnRecord
from ...core.rows import unpack
from ...core.values import Json, check_count, check_name, check_text
from ...stores.base import Head, Store
from ..heads import describe_session, summary_state

PAGE_BYTES = 256 * 1024
# Past any seq. Stores do arithmetic on it, so it is not infinity.
END = 2**32 - 1
EVERYTHING = sys.maxsize


@contextmanager
def _folding(name: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, TypeError) as error:
        raise StoreError(
            f"the store is corrupt: the events of session {name!r} do not fit together"
        ) from error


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
        self, name: str, after: int, until: int, uid: str | None = None, size: int = PAGE_BYTES
    ) -> list[e.Event]:
        """Some of the events past `after`, which must be below `until`."""
        events = unpack(await self.store.read(name, after, until, size))
        start = after + 1 - events[0].seq if events else -1
        if not 0 <= start < len(events) or events[-1].seq - events[0].seq != len(events) - 1:
            await self.head(name, uid)
            raise StoreError(f"the store is corrupt: session {name!r} lacks events after {after}")
        return events[start : start + until - after]

    async def state(self, head: Head) -> SessionState:
        state = summary_state(head)
        if head.open_from is not None:
            counts = state.accepted, state.completed
            state.seq = head.open_from - 1
            while state.seq < head.seq:
                events = await self.page(head.name, state.seq, head.seq)
                with _folding(head.name):
                    for event in events:
                        state.apply(event)
            state.accepted, state.completed = counts  # The summary had already counted these events.
        return state

    async def turn(self, name: str, turn_id: str) -> TurnState | None:
        rows = await self.store.read(name, 0, END, EVERYTHING, turn_id)
        with _folding(name):
            return fold_turns(unpack(rows)).get(turn_id)

    async def snapshot(self, head: Head, before: str | None, limit: int, default_directory: str) -> Snapshot:
        check_count(limit, "the page size", self.limits.page_items)
        turns = await self._turns(head.name, await self._position(head.name, before), head.seq, limit)
        state = summary_state(head)
        if before is None and turns and turns[0].accepted.seq <= (head.open_from or END):
            state.turns = {turn.record.id: turn for turn in turns if not turn.ended}
            state.current = next((turn for turn in state.turns.values() if turn.record.attempts), None)
        else:
            state = await self.state(head)
        if before is None:
            more = state.accepted > len(turns)
        else:
            first = turns[0].accepted.seq if turns else await self._position(head.name, before)
            more = len(turns) == limit and bool(await self.store.read_turns(head.name, first, first - 1, 1))
        asks = list(state.current.open_asks.values()) if state.current else []
        records = [turn.record for turn in turns]
        return Snapshot(head.seq, state.status, records, asks, state.directory or default_directory, more)

    async def history(
        self, name: str, own_seq: int, newest_started: int, before: str | None, limit: int | None
    ) -> list[TurnRecord]:
        """The turns that came before the one accepted at `own_seq`, with every value whole."""
        wanted = EVERYTHING if limit is None else check_count(limit, "the limit")
        # Starting there passes over the queue, and usually over this turn too.
        position = min(await self._position(name, before), newest_started + (newest_started > own_seq))
        found: list[TurnState] = []
        size = min(wanted, 200)
        while len(found) < wanted and (page := await self._turns(name, position, END, size)):
            position = page[0].accepted.seq
            # An interrupting turn is accepted later than the queue that it passes, and runs earlier.
            found += [t for t in page[::-1] if t.ended and (t.accepted.seq < own_seq or t.record.attempts)]
            if len(page) < size:
                break
            size = min(2 * size, 200)
            await trio.lowlevel.checkpoint()
        return await self._whole(name, found[:wanted][::-1])

    async def _whole(self, name: str, turns: list[TurnState]) -> list[TurnRecord]:
        ids = [call.id for turn in turns for call in turn.record.calls if call.size is not None]
        ids += [step.step_id for turn in turns for step in turn.steps.values() if step.size is not None]
        ids += [e.images_id(turn.record.id) for turn in turns if turn.record.image_count]
        values = await self.values(name, ids)
        for turn in turns:
            record = turn.record
            for call in record.calls:
                call.result, call.size = values.get(call.id, call.result), None
            record.steps = {key: values.get(step.step_id, step.value) for key, step in turn.steps.items()}
            record.images = [Image.from_json(image) for image in values.get(e.images_id(record.id), ())]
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

    async def images(self, name: str, turn_id: str) -> list[Image]:
        ids = [e.images_id(turn_id)] if (await self.acceptance(name, turn_id)).images else []
        return [Image.from_json(image) for all in (await self.values(name, ids)).values() for image in all]

    async def acceptance(self, name: str, turn_id: str) -> e.TurnAccepted:
        for event in unpack(await self.store.read(name, 0, END, 1, check_name(turn_id, "the turn id"))):
            if isinstance(event, e.TurnAccepted):
                return event
        raise UnknownTurn(f"there is no turn {turn_id!r}")

    async def sessions(self, owner: str | None, after: str | None, limit: int) -> list[SessionInfo]:
        check_count(limit, "the page size", self.limits.page_items)
        position = None
        if after is not None:
            time, _, name = check_text(after, "the cursor", 1024).partition(" ")
            try:
                position = (float(time), check_name(name, "the cursor"))
            except (ValueError, InvalidInput):
                position = None
            if position is None or not math.isfinite(position[0]):
                raise InvalidInput(f"{after!r} is not a session's cursor")
        return [describe_session(head) for head in await self.store.heads(owner, position, limit)]

    async def _position(self, name: str, turn_id: str | None) -> int:
        return END if turn_id is None else (await self.acceptance(name, turn_id)).seq

    async def _turns(self, name: str, before: int, until: int, limit: int) -> list[TurnState]:
        rows = await self.store.read_turns(name, min(before, until + 1, END), until, limit)
        with _folding(name):
            return list(fold_turns(unpack(rows)).values())
