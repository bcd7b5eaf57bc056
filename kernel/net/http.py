"""The HTTP that comes before a WebSocket or instead of one: origins, tokens, health and the console."""

import base64
import functools
import ipaddress
import re
from collections.abc import Collection
from http import HTTPStatus
from pathlib import Path
from urllib.parse import parse_qs

import h11
import trio
from attrs import frozen

from ..core.errors import InvalidInput
from .link import CLOSE_SECONDS, linger

SUBPROTOCOL = "turn-kernel"
TOKEN_PREFIX = "bearer."
HEAD_BYTES = 32 * 1024
CONSOLE = Path(__file__).with_name("console")

_MEDIA_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


class Refusal(Exception):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@frozen(repr=False)  # It holds a token.
class Request:
    method: str
    path: str
    query: str
    headers: dict[str, str]
    raw: bytes

    @property
    def subprotocols(self) -> list[str]:
        return [name.strip() for name in self.headers.get("sec-websocket-protocol", "").split(",")]

    @property
    def token(self) -> str | None:
        scheme, _, credentials = self.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return credentials.strip()
        for name in self.subprotocols:
            if name.startswith(TOKEN_PREFIX):
                try:
                    return base64.urlsafe_b64decode(name.removeprefix(TOKEN_PREFIX) + "==").decode()
                except ValueError:
                    return None
        return parse_qs(self.query).get("token", [None])[0]

    def check_origin(self, origins: Collection[str], own_host: str, tls: bool) -> None:
        origin, host = self.headers.get("origin"), self.headers.get("host", "").lower()
        if origin is None or origin.lower() in origins:
            return
        # A stranger can point a name of theirs at this server, and their page then looks like our own.
        # So the name must be one that they cannot have, or one that our certificate vouches for.
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        ours = tls or name in ("localhost", own_host.lower()) or _is_address(name)
        if not ours or origin.lower() != f"{'https' if tls else 'http'}://{host}":
            raise Refusal(403, f"pages from the origin {origin!r:.200} may not connect")


def as_origin(text: str) -> str:
    """As a browser writes it. One that could never match is an error."""
    origin = str(text).lower().rstrip("/")
    if not re.fullmatch(r"[a-z][a-z0-9+.-]*://[\w.:\[\]-]+", origin, re.ASCII):
        raise InvalidInput(f"{text!r} is not an origin, such as 'https://app.example.com'")
    return origin.removesuffix({"http": ":80", "https": ":443"}.get(origin.partition(":")[0], ""))


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


async def read_request(stream: trio.abc.Stream) -> Request:
    parser, raw = h11.Connection(h11.SERVER, HEAD_BYTES), bytearray()
    try:
        while (event := parser.next_event()) is h11.NEED_DATA:
            raw += (data := await stream.receive_some(HEAD_BYTES))
            parser.receive_data(bytes(data))
    except h11.RemoteProtocolError as error:
        raise Refusal(error.error_status_hint, "this is not a valid HTTP request") from None
    if not isinstance(event, h11.Request):
        raise trio.BrokenResourceError
    headers: dict[str, str] = {}
    for name, value in event.headers:
        key, text = name.decode(), value.decode(errors="replace")
        headers[key] = f"{headers[key]}, {text}" if key in headers else text
    path, _, query = event.target.decode().partition("?")
    return Request(event.method.decode(), path, query, headers, bytes(raw))


@functools.cache
def _console() -> dict[str, tuple[str, bytes]]:
    """Every file that can be served, by path. No part of a request ever reaches the file system."""
    return {
        "/" + file.name.removesuffix("index.html"): (_MEDIA_TYPES[file.suffix], file.read_bytes())
        for file in CONSOLE.glob("*")
        if file.suffix in _MEDIA_TYPES
    }


async def serve_page(stream: trio.abc.Stream, request: Request, healthy: bool) -> None:
    if request.method not in ("GET", "HEAD"):
        raise Refusal(405, "only GET and HEAD are served")
    if request.path == "/health":
        status, body = (200, b'{"status":"ok"}\n') if healthy else (503, b'{"status":"unavailable"}\n')
        media_type = "application/json"
    elif page := _console().get(request.path):
        status, (media_type, body) = 200, page
    else:
        status, media_type, body = 404, "text/plain", b"there is no such page\n"
    # A page on another site may import a module only if told so. Connecting is judged apart.
    extra = ["Access-Control-Allow-Origin: *"] if request.path == "/client.js" else []
    await _respond(stream, status, media_type, body, extra, whole=request.method != "HEAD")


async def refuse(stream: trio.abc.Stream, refusal: Refusal) -> None:
    extra = {401: ["WWW-Authenticate: Bearer"], 405: ["Allow: GET, HEAD"]}.get(refusal.status, [])
    await _respond(stream, refusal.status, "text/plain; charset=utf-8", f"{refusal}\n".encode(), extra)


async def _respond(
    stream: trio.abc.Stream, status: int, media_type: str, body: bytes, extra: list[str], whole: bool = True
) -> None:
    lines = [
        f"HTTP/1.1 {status} {HTTPStatus(status).phrase}",
        f"Content-Type: {media_type}",
        f"Content-Length: {len(body)}",
        f"Content-Security-Policy: {_POLICY}",
        "X-Content-Type-Options: nosniff",
        "Referrer-Policy: no-referrer",
        "Cache-Control: no-cache",
        "Connection: close",
        *extra,
    ]
    await stream.send_all("\r\n".join([*lines, "", ""]).encode() + (body if whole else b""))
    with trio.move_on_after(CLOSE_SECONDS):
        await linger(stream)
