"""Events for the wire, encoded once for all of a session's subscribers, who wake with the same ones."""

from collections.abc import Sequence

import orjson

from ...core.codec import event_to_json
from ...core.events import Event

KEPT_EVENTS = 512
KEPT_BYTES = 1024 * 1024


class _Recent:
    def __init__(self) -> None:
        # By the event's identity, which its entry keeps alive.
        self._events: dict[int, tuple[Event, bytes]] = {}
        self._bytes = 0

    def encode(self, event: Event) -> bytes:
        if known := self._events.get(id(event)):
            return known[1]
        if len(self._events) >= KEPT_EVENTS or self._bytes > KEPT_BYTES:
            self._events.clear()
            self._bytes = 0
        data = orjson.dumps(event_to_json(event))
        self._events[id(event)] = event, data
        self._bytes += len(data)
        return data


_encode = _Recent().encode


def as_array(events: Sequence[Event]) -> bytes:
    return b"[%b]" % b",".join(map(_encode, events))


def as_server_sent(events: Sequence[Event]) -> bytes:
    return b"".join([b"id: %d\ndata: %b\n\n" % (event.seq, _encode(event)) for event in events])
