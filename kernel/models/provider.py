"""What the providers' models share: their options, and making one streamed request."""

import re
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from importlib import import_module
from typing import Any, ClassVar

from attrs import evolve

from .. import aio
from ..core import values
from ..core.errors import InvalidInput, MissingExtra, describe
from ..core.values import Json
from .base import ModelError, Reply, Request, Stream, ToolCall
from .exchange import Exchange, json_or_text
from .failures import failure
from .scrubbing import SHORTEST_KEY, Scrubber, scrub
from .transport.base import Response

# Keep-alives count as signs of life, but only for this many timeouts in a row.
KEPT_ALIVE_TIMEOUTS = 4
REASON_CHARACTERS = 2000
OPTION_BYTES = 2**20
ERROR_BYTES = 2**20
_OWN_FIELDS = ("messages", "input", "stream", "tools")
_EVENTS = re.compile(rb"\s*(data|event|id)?:")


class Provider:
    provider: ClassVar[str]
    takes_pdf = True
    _path: ClassVar[str]
    _exchange: type[Exchange]

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        client: Any = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 300,
        **options: Json,
    ) -> None:
        """`timeout` is how long the server may stay silent. `options` join each request; None removes one."""
        try:
            sdk = import_module(self.provider)
            from .endpoint import Endpoint
        except ImportError:
            raise MissingExtra.named(self.provider) from None
        self.name = values.check_name(name, "the model's name")
        self.patience = KEPT_ALIVE_TIMEOUTS * values.check_seconds(timeout, "the timeout")
        self._options = values.copy(options, "the options", OPTION_BYTES)
        if taken := [name for name in _OWN_FIELDS if name in options]:
            raise InvalidInput(f"{taken[0]!r} is not an option of a model: the Assistant sets it")
        self._endpoint = Endpoint(
            sdk,
            self._path,
            base_url=base_url,
            api_key=api_key,
            client=client,
            headers=headers or {},
            timeout=timeout,
        )
        self.host = self._endpoint.host
        self._keys = [key for key in self._endpoint.secrets if len(key) >= SHORTEST_KEY]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @aio.on_trio
    async def reply(self, request: Request, stream: Stream) -> Reply:
        exchange = self._exchange(self.name, request)
        relay = _Relay(exchange, stream, self._keys)
        try:
            await self._endpoint.post(self._body(exchange), partial(self._read, request, relay))
            reply = exchange.reply()
            await relay.pass_on(last=reply is not None)
            if reply is None:
                raise ModelError("the stream ended before the reply did", retryable=True)
        except ModelError as error:
            failed = error
        except TimeoutError:
            failed = ModelError("the server has gone silent", retryable=True, unrelated=True)
        except ConnectionError as error:
            text = f"the connection to {self._endpoint.address} failed ({error})"
            failed = ModelError(text, retryable=True, unrelated=True)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            failed = ModelError(f"the reply cannot be read ({describe(error)})", retryable=True)
        else:
            clean = partial(reduce, scrub, self._keys or [""])
            calls = [ToolCall(clean(call.name), clean(call.arguments)) for call in reply.calls]
            return evolve(reply, calls=calls, cut_off=clean(reply.cut_off), native=clean(reply.native))
        # Raised out here, because the cause may quote the key and must not stay on as the context.
        reason = reduce(scrub, self._endpoint.secrets or [""], f"{self.name}: {failed}")
        failed.args, failed.__context__ = (reason[:REASON_CHARACTERS],), None
        try:
            raise failed
        finally:
            del failed  # Its traceback holds this frame, and so the whole request.

    def _body(self, exchange: Exchange) -> Json:
        return {name: value for name, value in (exchange.body | self._options).items() if value is not None}

    async def _read(self, request: Request, relay: "_Relay", response: Response) -> None:
        if response.status >= 300:
            if 400 <= response.status < 500 or response.status in (503, 529):  # Refused, so it cost nothing.
                await relay.stream.usage(0, 0)
            raise self._refusal(request, response, await _whole(response, b""))
        data = await response.read(False)
        # A wrong path often gets a 200 with a web page or an error in it, which no retry would change.
        kind = response.headers.get("content-type", "").partition(";")[0]
        whole = kind == "text/html" or (kind == "application/json" and "content-length" in response.headers)
        if whole and not _EVENTS.match(data):
            text = (await _whole(response, data)).decode(errors="replace")
            raise ModelError(
                f"{self._endpoint.address} sent {kind}, not a stream: {text}", unrelated=kind == "text/html"
            )
        await relay.follow(response, data)

    def _refusal(self, request: Request, response: Response, data: bytes) -> ModelError:
        error = failure(json_or_text(data), response.status, response.headers)
        if response.status in (404, 405):
            error.args = (f"at {self._endpoint.address}, {error}",)
            # A router answers 404 too when none of a model's hosts takes attachments.
            attached = any(getattr(m, "images", ()) or getattr(m, "files", ()) for m in request.messages)
            error.unrelated = error.unrelated or not attached
        elif response.status in (401, 403) and self._endpoint.advice:
            error.args = (f"{str(error)[: REASON_CHARACTERS // 2]} ({self._endpoint.advice})",)
        return error


async def _whole(response: Response, data: bytes) -> bytes:
    while len(data) < ERROR_BYTES and (more := await response.read(False)):
        data += more
    return data


class _Relay:
    """Passes what an exchange has read on to the stream, without the keys."""

    def __init__(self, exchange: Exchange, stream: Stream, keys: Sequence[str]) -> None:
        self.stream = stream
        self._exchange = exchange
        self._counts = exchange.counts
        self._channels = [
            (pieces, write, [Scrubber(key) for key in keys or [""]])
            for pieces, write in ((exchange.reasoning, stream.think), (exchange.text, stream.say))
        ]

    async def follow(self, response: Response, data: bytes) -> None:
        exchange = self._exchange
        # The beat holds text for as long as a turn would, so it is used only if the turn can be told not to.
        flush = getattr(self.stream, "flush", None) if response.on_beat else None
        while True:
            try:
                alive = exchange.feed(data or b"\n\n")
            finally:
                flowing = await self.pass_on()
            # A client keeps its connection only if the response is read to its end.
            if not data or (exchange.done and response.on_beat):
                return
            if not flowing:
                if alive:
                    await self.stream.say("")
            elif flush is not None:
                flush()
            data = await response.read(flush is not None and (flowing or exchange.writing_calls))

    async def pass_on(self, *, last: bool = False) -> bool:
        """Returns whether there was any text or reasoning."""
        some = False
        for pieces, write, scrubbers in self._channels:
            if pieces or last:
                text = "".join(pieces)
                pieces.clear()
                for scrubber in scrubbers:
                    text = scrubber.add(text) + (scrubber.finish() if last else "")
                if text:
                    some = True
                    await write(text)
        if self._counts != (counts := self._exchange.counts):
            self._counts = counts
            await self.stream.usage(*counts)
        return some
