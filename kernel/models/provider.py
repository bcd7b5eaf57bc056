"""One streamed request through a provider's SDK. Both SDKs have the same shape, so this serves both."""

import os
import re
from abc import ABC, abstractmethod
from importlib import import_module
from typing import Any, ClassVar
from urllib.parse import urlsplit

import orjson
import trio

from ..core import values
from ..core.errors import InvalidInput, MissingExtra, describe
from ..core.values import Json
from .base import ModelError, Reply, Request, Stream, ToolCall, ToolSpec
from .failures import failure
from .scrubbing import SHORTEST_KEY, Scrubber, scrub

CONNECT_SECONDS = 15.0
# Keep-alives count as signs of life, but only for this many timeouts in a row.
KEPT_ALIVE_TIMEOUTS = 4
REASON_CHARACTERS = 2000
OPTION_BYTES = 2**20
_OWN_FIELDS = ("messages", "stream", "tools")
_EVENTS = re.compile(rb"\s*(data|event|id)?:")


class Exchange(ABC):
    """One request in a provider's format, and its reply so far."""

    def __init__(self, model: str, request: Request, stream: Stream, key: str) -> None:
        self.stream = stream
        self.text = Scrubber(stream.say, key)
        self.reasoning = Scrubber(stream.think, key)
        self.body = self.write(model, request)
        self._counted: tuple[int | None, ...] = (None, None)

    async def count(self, input_tokens: Json, output_tokens: Json) -> None:
        """Report the cost if it has changed. A figure that is no count is unknown."""
        counts = tuple(
            int(count) if isinstance(count, int | float) and 0 <= count < 2**53 else None
            for count in (input_tokens, output_tokens)
        )
        if counts != self._counted:
            self._counted = counts
            await self.stream.usage(*counts)

    @abstractmethod
    def write(self, model: str, request: Request) -> dict[str, Json]: ...

    @abstractmethod
    async def read(self, event: Json) -> None: ...

    @abstractmethod
    def reply(self) -> Reply | None:
        """None if the provider has not said that the reply is over."""


def object_schema(tool: ToolSpec) -> Json:
    """Providers insist on these two fields, which a tool with a schema of its own may lack."""
    return {"type": "object", "properties": {}} | tool.schema


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError
    except ValueError:
        raise InvalidInput("the base URL needs http:// or https://, and a valid host and port") from None


class Provider:
    _extra: ClassVar[str]
    _client_class: ClassVar[str]
    _path: ClassVar[str]
    _exchange: type[Exchange]

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        timeout: float = 300,
        **options: Json,
    ) -> None:
        """`timeout` is how long the server may stay silent. `options` join each request; None removes one."""
        try:
            self._sdk, self._http = import_module(self._extra), import_module("httpx2")
        except ImportError:
            raise MissingExtra.named(self._extra) from None
        self.name = values.check_name(name, "the model's name")
        self._timeout = values.check_seconds(timeout, "the timeout")
        self._options = values.copy(options, "the options", OPTION_BYTES)
        if taken := [name for name in _OWN_FIELDS if name in options]:
            raise InvalidInput(f"{taken[0]!r} is not an option of a model: the Assistant sets it")
        prefix = self._extra.upper()
        base_url = base_url or os.environ.get(f"{prefix}_BASE_URL") or None
        self._key = (os.environ.get(f"{prefix}_API_KEY", "") if api_key is None else api_key).strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InvalidInput("the API key has characters that cannot go in a header")
        if base_url is None and not self._key:
            raise InvalidInput(f"set {prefix}_API_KEY or pass api_key, or give a local server's base_url")
        if base_url is not None:
            _check_url(base_url)
        self._client = getattr(self._sdk, self._client_class)(
            api_key=self._key or "none",
            base_url=base_url,
            max_retries=0,
            timeout=self._sdk.Timeout(timeout, connect=min(timeout, CONNECT_SECONDS)),
        )
        # For errors, so without a password or a query.
        url = self._client.base_url
        self._address = f"{url.scheme}://{url.netloc.decode()}{url.path.rstrip('/')}{self._path}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    async def reply(self, request: Request, stream: Stream) -> Reply:
        key = self._key if len(self._key) >= SHORTEST_KEY else ""
        exchange = self._exchange(self.name, request, stream, key)
        try:
            reply = await self._run(exchange)
        except ModelError as error:
            failed = error
        except (self._sdk.APITimeoutError, trio.TooSlowError):
            failed = ModelError("the server has gone silent", retryable=True)
        # The SDKs let the HTTP library's own errors through while they read a refusal.
        except (self._sdk.APIConnectionError, self._http.RequestError) as error:
            cause = describe(error.__cause__ or error)
            failed = ModelError(f"the connection to {self._address} failed ({cause})", retryable=True)
        except self._sdk.APIError as error:
            status = getattr(error, "status_code", 200)
            failed = failure(error, status if status >= 300 else None)
            if status in (404, 405):
                failed = ModelError(f"at {self._address}, {failed}")
            if 400 <= status < 500 or status in (503, 529):  # Refused, so it cost nothing.
                await stream.usage(0, 0)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            failed = ModelError(f"the reply cannot be read ({describe(error)})", retryable=True)
        else:
            calls = [ToolCall(*scrub([call.name, call.arguments], key)) for call in reply.calls]
            return Reply(calls, scrub(reply.cut_off, key), scrub(reply.native, key))
        # Raised out here, because the SDK's error may quote the key and must not stay on as the context.
        failed.args = (scrub(f"{self.name}: {failed}", self._key)[:REASON_CHARACTERS],)
        try:
            raise failed
        finally:
            del failed  # Its traceback holds this frame, and so the whole request.

    async def _run(self, exchange: Exchange) -> Reply:
        body = {name: value for name, value in (exchange.body | self._options).items() if value is not None}
        patience = KEPT_ALIVE_TIMEOUTS * self._timeout
        with trio.fail_after(patience) as scope:
            # Bytes out and plain JSON in, or the SDK walks the whole history, and builds a model per token.
            events = await self._client.post(
                self._path,
                content=orjson.dumps(body),
                cast_to=object,
                stream=True,
                stream_cls=self._sdk.AsyncStream[object],
            )
            async with events:
                await self._check_streams(events.response)
                while (event := await anext(events, None)) is not None:
                    await exchange.read(event)
                    scope.relative_deadline = patience
        if (reply := exchange.reply()) is None:
            raise ModelError("the stream ended before the reply did", retryable=True)
        await exchange.reasoning.finish()
        await exchange.text.finish()
        return reply

    async def _check_streams(self, response: Any) -> None:
        """A wrong path often gets a 200 with a web page or an error in it, which no retry would change."""
        kind = response.headers.get("content-type", "").partition(";")[0]
        whole = kind == "text/html" or (kind == "application/json" and "content-length" in response.headers)
        if whole and not _EVENTS.match(await response.aread()):
            raise ModelError(f"{self._address} sent {kind}, not a stream: {response.text}")
