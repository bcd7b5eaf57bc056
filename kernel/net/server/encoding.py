"""Events for the wire, encoded once for all of a session's subscribers, who wake with the same ones."""

import operator
from collections.abc import Callable, Sequence

import orjson

from ...core.codec import event_to_json
from ...core.events import Event

KEPT_BATCHES = 128
KEPT_BYTES = 1024 * 1024


class _Recent:
    def __init__(self, encode: Callable[[Sequence[Event]], bytes]) -> None:
        self._encode = encode
        # By the identity of the last event, which the entry keeps alive.
        self._batches: dict[int, tuple[Sequence[Event], bytes]] = {}
        self._bytes = 0

    def encode(self, events: Sequence[Event]) -> bytes:
        known = self._batches.get(key := id(events[-1]) if events else 0)
        if known and len(known[0]) == len(events) and all(map(operator.is_, known[0], events)):
            return known[1]
        data = self._encode(events)
        if len(self._batches) >= KEPT_BATCHES or self._bytes > KEPT_BYTES:
            self._batches.clear()
            self._bytes = 0
        self._batches[key] = events, data
        self._bytes += len(data)
        return data


def _array(events: Sequence[Event]) -> bytes:
    return orjson.dumps([event_to_json(event) for event in events])


def _server_sent(events: Sequence[Event]) -> bytes:
    return b"".join([b"id: %d\ndata: %b\n\n" % (e.seq, orjson.dumps(event_to_json(e))) for e in events])


as_array = _Recent(_array).encode
as_server_sent = _Recent(_server_sent).encode
