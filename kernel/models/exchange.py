"""One request in a provider's format, and its reply so far, which comes as server-sent events."""

import json
from abc import ABC, abstractmethod
from contextlib import suppress

import orjson

from ..core.values import Json
from .base import ModelError, Reply, Request
from .failures import failure

EVENT_BYTES = 2**26


class Exchange(ABC):
    """Reading never waits: it adds to `text` and `reasoning`, which the caller empties."""

    def __init__(self, model: str, request: Request) -> None:
        self.text: list[str] = []
        self.reasoning: list[str] = []
        self.writing_calls = False
        self.counts: tuple[int | None, ...] = (None, None)
        self.done = False  # Whether the provider has marked the end of the stream.
        self.body = self.write(model, request)
        self._rest = self._data = b""

    @abstractmethod
    def write(self, model: str, request: Request) -> dict[str, Json]: ...

    @abstractmethod
    def read(self, event: Json) -> None: ...

    @abstractmethod
    def reply(self) -> Reply | None:
        """None if the provider has not said that the reply is over."""

    def count(self, input_tokens: Json, output_tokens: Json, cached_tokens: Json) -> None:
        """A figure that is no count is unknown."""
        counts = tuple(
            int(count) if isinstance(count, int | float) and 0 <= count < 2**53 else None
            for count in (input_tokens, output_tokens, cached_tokens)
        )
        self.counts = counts[:2] if counts[2] is None else counts

    def exactly(self) -> Json:
        """The event that is being read, with long numbers kept as they were written, for `orjson.dumps`."""
        return json.loads(
            self._data,
            parse_float=orjson.Fragment,
            parse_int=lambda digits: int(digits) if len(digits) < 16 else orjson.Fragment(digits),
        )

    def feed(self, data: bytes) -> bool:
        """Read more of the stream. Returns whether that held any event, which a keep-alive is not."""
        data = self._rest + data
        *blocks, self._rest = (data.replace(b"\r\n", b"\n") if b"\r" in data else data).split(b"\n\n")
        if len(self._rest) > EVENT_BYTES:
            raise ModelError("an event of the reply is too large", unrelated=True)
        alive = False
        for block in blocks:
            first, _, last = block.rpartition(b"\n")
            if last[:5] == b"data:" and (not first or _is_plain_name(first)):
                self._data = last[5:]
            elif not self._gather(block):
                continue
            try:
                event = orjson.loads(self._data)
            except orjson.JSONDecodeError:
                if self._data.strip() == b"[DONE]":
                    self.done = True
                if self.done or not self._data.strip():
                    continue
                event = json.loads(self._data)  # A piece of text may end in half of a surrogate pair.
            if (kind := event.get("type") or event.get("object")) == "error" or event.get("error"):
                raise failure(event, None, {})
            if kind not in ("ping", "keepalive"):
                alive = True
                self.read(event)
        return alive

    def _gather(self, block: bytes) -> bool:
        """For an event of several lines. Returns whether it has data."""
        fields = [line.partition(b":") for line in block.removeprefix(b"\xef\xbb\xbf").split(b"\n")]
        self._data = b"\n".join(value for name, _, value in fields if name in (b"data", b"error"))
        if any(
            name == b"error" or (name, value.strip()) == (b"event", b"error") for name, _, value in fields
        ):
            raise failure(json_or_text(self._data), None, {})
        return bool(self._data)


def _is_plain_name(lines: bytes) -> bool:
    return lines[:6] == b"event:" and b"\n" not in lines and not lines.endswith(b"error")


def json_or_text(data: bytes) -> Json:
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(data)
    return data.decode(errors="replace").strip()
