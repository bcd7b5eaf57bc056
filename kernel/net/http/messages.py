"""Requests and responses, whichever server carries them."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, Self
from urllib.parse import parse_qsl

import orjson
from attrs import Factory, frozen

from ...core import errors
from ...core.errors import KernelError
from ...core.values import Json

JSON = "application/json"
_STATUSES: dict[type, int] = {
    errors.NotAuthorized: 403,
    **dict.fromkeys([errors.UnknownSession, errors.UnknownTurn, errors.UnknownCall], 404),
    **dict.fromkeys([errors.SessionBusy, errors.SessionExists, errors.KeyConflict, errors.StaleAsk], 409),
    errors.CallerError: 400,
    errors.FatalError: 503,
    KernelError: 500,
}
_CODES = {
    **dict.fromkeys([401, 403], errors.NotAuthorized.code),
    **dict.fromkeys([413, 429], errors.LimitExceeded.code),
    500: "internal_error",
    503: "unavailable",
}

Write = Callable[[bytes], Awaitable[None]]


@frozen(repr=False)  # It holds a token.
class Request:
    """`path` is decoded, and starts below any mount. Header names are in lower case.

    `scope` is the ASGI scope, where an application's middleware may have left a user or a session.
    """

    method: str
    path: str
    query: Mapping[str, str]
    headers: Mapping[str, str]
    scope: Mapping[str, Any] = Factory(dict)

    @classmethod
    def of(
        cls, method: str, path: str, query: bytes, fields: Iterable[tuple[bytes, bytes]], **scope: Any
    ) -> Self:
        headers: dict[str, str] = {}
        for name, value in fields:
            key, text = name.decode("latin-1").lower(), value.decode(errors="replace")
            headers[key] = (
                f"{headers[key]}{';' if key == 'cookie' else ','} {text}" if key in headers else text
            )
        return cls(method, path, dict(parse_qsl(query.decode(errors="replace"))), headers, **scope)

    @property
    def cookies(self) -> dict[str, str]:
        # Not `http.cookies`, which drops them all at the first that another application wrote loosely.
        pairs = [each.partition("=") for each in self.headers.get("cookie", "").split(";")]
        return {name.strip(): value.strip().strip('"') for name, equals, value in reversed(pairs) if equals}


@frozen
class Stream:
    """A body that `run` writes piece by piece. It is cancelled when the client leaves.

    The status goes out with the first piece, so an error before that becomes the response. After it, an
    error (or the server's stopping, or the loss of the token) ends the body with what `failure` gives.
    """

    run: Callable[[Write], Awaitable[None]]
    failure: Callable[[KernelError], bytes]
    keep_alive: bytes


@frozen
class Response:
    status: int
    body: bytes | Stream = b""
    media_type: str | None = None
    headers: Mapping[str, str] = Factory(dict)


class Refusal(KernelError):
    """An error that only HTTP has a status for."""

    def __init__(self, status: int, reason: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(reason)
        self.status, self.headers = status, headers or {}

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"code": _CODES.get(self.status, errors.InvalidInput.code)}


def json_response(value: Json, status: int = 200) -> Response:
    return Response(status, orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE), JSON)


def error_body(error: KernelError) -> bytes:
    return orjson.dumps({"error": error.to_json() | {"message": errors.storable(str(error))}})


def error_response(error: KernelError) -> Response:
    if isinstance(error, Refusal):
        return Response(error.status, error_body(error) + b"\n", JSON, error.headers)
    status = next(_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES)
    return Response(status, error_body(error) + b"\n", JSON)


def event_stream(
    run: Callable[[Write], Awaitable[None]],
    failure: Callable[[KernelError], bytes],
    headers: Mapping[str, str] | None = None,
) -> Response:
    """Server-Sent Events."""
    return Response(200, Stream(run, failure, b": keep-alive\n\n"), "text/event-stream", headers or {})


def sse(value: Json) -> bytes:
    """One event. JSON holds no line break, so no text can end it early."""
    return b"data: %b\n\n" % orjson.dumps(value)
