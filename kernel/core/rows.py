"""Events as the store keeps them: runs of one turn's events, each a JSON array of fields by position."""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import orjson
from attrs import NOTHING, fields

from . import events as e
from .errors import StoreError

# Keeps a page of the log near its asked size, however much one commit holds.
ROW_BYTES = 64 * 1024

_CLASSES: dict[int, Callable[..., e.Event]] = {cls.tag: cls for cls in e.EVENT_TYPES}
_LAST_TAG = max(_CLASSES)
_FIELDS = {cls: [f.name for f in fields(cls) if f.name not in ("seq", "turn_id")] for cls in e.EVENT_TYPES}
_WIDTHS = {cls.tag: len(names) for cls, names in _FIELDS.items()}
_GETTERS = {cls: attrgetter("tag", "tag", *names) for cls, names in _FIELDS.items()}
# Last first. Stored rows lean on these, so a default can never change.
_DEFAULTS = {
    cls: [
        field.default.factory() if hasattr(field.default, "factory") else field.default
        for field in reversed(fields(cls))
        if field.default is not NOTHING
    ]
    for cls in e.EVENT_TYPES
}


class Row(NamedTuple):
    """`seq` numbers the first event. That event accepts the turn if `opens`, or steers it as `alias`."""

    seq: int
    turn: str | None
    opens: bool
    alias: str | None
    data: bytes


def encode(event: e.Event) -> bytes:
    """Its last fields are left off for as long as they are at their defaults."""
    kind = type(event)
    values = _GETTERS[kind](event)
    end = len(values)
    for default in _DEFAULTS[kind]:
        value = values[end - 1]
        if value is not default and (type(value) is not type(default) or value != default):
            break
        end -= 1
    return orjson.dumps(values[1:end])


def pack(events: Sequence[e.Event], encoded: Iterable[bytes] | None = None) -> list[Row]:
    runs: list[tuple[e.Event, str | None, list[bytes]]] = []
    size = 0
    for event, data in zip(events, encoded or map(encode, events), strict=True):
        turn = getattr(event, "turn_id", None)
        if not runs or turn != runs[-1][1] or e.alias_of(event) or size > ROW_BYTES:
            runs.append((event, turn, []))
            size = 0
        runs[-1][2].append(data)
        size += len(data)
    return [
        Row(
            first.seq,
            turn,
            type(first) is e.TurnAccepted,
            e.alias_of(first),
            b"[%b]" % b",".join(parts),
        )
        for first, turn, parts in runs
    ]


def unpack(rows: Iterable[tuple[int, str | None, bytes]], *, to_show: bool = False) -> list[e.Event]:
    """Fields that a newer release added are passed over.

    Its new events can only be passed over by a reader that is `to_show` the log, and not to act on it or
    copy it. Each then comes back as a bare `Event`, which keeps its seq.
    """
    events: list[e.Event] = []
    for first, turn, data in rows:
        owner: tuple[Any, ...] = () if turn is None else (turn,)
        try:
            for seq, (tag, *values) in enumerate(orjson.loads(data), first):
                if tag <= _LAST_TAG:
                    events.append(_CLASSES[tag](seq, *owner, *values[: _WIDTHS[tag]]))
                elif to_show:
                    events.append(e.Event(seq))
                else:
                    raise StoreError(
                        f"event {seq} of this session is from a newer release; upgrade to use it"
                    )
        except (KeyError, TypeError, ValueError):
            raise StoreError(f"the store is corrupt: event {first} of this session cannot be read") from None
    return events
