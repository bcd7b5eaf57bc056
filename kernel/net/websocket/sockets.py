"""What a protocol needs of a WebSocket, whichever server carries it."""

import base64
import re
import typing
from collections.abc import Awaitable, Callable

from ..http.messages import Refusal, Request

NORMAL, GOING_AWAY, NOT_TEXT, TOO_LONG, SERVER_FAULT, TOKEN_REFUSED = 1000, 1001, 1003, 1009, 1011, 4401
# How long a closing connection gets to write what it has, and to hear the peer's reply.
CLOSE_SECONDS = 0.5

SUBPROTOCOL = "turn-kernel"
TOKEN_PREFIX = "bearer."


class Socket(typing.Protocol):
    async def run(self, talk: Callable[[], Awaitable[None]], subprotocol: str | None) -> None:
        """Shake hands, then `talk` until it returns or either end closes."""

    async def receive(self) -> str | bytes | None:
        """The next message, or None once the connection has closed."""

    def send(self, text: bytes) -> None:
        """Queue a text message, given as UTF-8. Once the socket is closing, it goes nowhere."""

    async def room(self) -> None:
        """Wait until the queue is within its capacity. Not a checkpoint if it already is."""

    def close(self, code: int, reason: str) -> None:
        """Stop talking, write what is queued, and say why."""


def subprotocols(request: Request) -> list[str]:
    return [name.strip() for name in request.headers.get("sec-websocket-protocol", "").split(",")]


def subprotocol_token(request: Request) -> str | None:
    """A page cannot set a header on a WebSocket, so it offers its token as a subprotocol."""
    for name in subprotocols(request):
        if name.startswith(TOKEN_PREFIX):
            try:
                return base64.urlsafe_b64decode(name.removeprefix(TOKEN_PREFIX) + "==").decode()
            except ValueError:
                return None
    return None


def check_key(request: Request) -> None:
    """RFC 6455, 4.2.1. The libraries see to a missing key, and over HTTP/2 there is none."""
    key = request.headers.get("sec-websocket-key")
    if key is not None and not re.fullmatch(r"[A-Za-z0-9+/]{22}==", key):
        raise Refusal(400, "Sec-WebSocket-Key must be 16 bytes in base64")
