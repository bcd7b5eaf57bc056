"""Events as JSON, encoded once for all of a session's subscribers, who wake together with the same ones."""

import operator
from collections.abc import Sequence

import orjson

from ...core.codec import event_to_json
from ...core.events import Event
from ...core.values import trimmed

KEPT_BATCHES = 256
KEPT_BYTES = 1024 * 1024


class _Recent:
    def __init__(self) -> None:
        # By the identity of the last event, which the entry keeps alive.
        self._batches: dict[int, tuple[Sequence[Event], list[bytes]]] = {}
        self._bytes = 0

    def encode(self, events: Sequence[Event]) -> list[bytes]:
        if not events:
            return []
        known, encoded = self._batches.get(key := id(events[-1]), ((), []))
        if len(known) == len(events) and all(map(operator.is_, known, events)):
            return encoded
        encoded = [trimmed(orjson.dumps(event_to_json(event))) for event in events]
        if len(self._batches) >= KEPT_BATCHES or self._bytes > KEPT_BYTES:
            self._batches.clear()
            self._bytes = 0
        self._batches[key] = events, encoded
        self._bytes += sum(map(len, encoded))
        return encoded


encode_events = _Recent().encode
