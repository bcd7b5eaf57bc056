"""HTTP by ASGI messages."""

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from ... import aio
from .exchange import ClientGone, Head
from .messages import Request

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]


def request_of(scope: Message) -> Request:
    path, root = scope["path"], scope.get("root_path", "").rstrip("/")
    if f"{path}/".startswith(f"{root}/"):
        path = path.removeprefix(root)
    return Request.of(scope.get("method", "GET"), path, scope["query_string"], scope["headers"], scope=scope)


class Host:
    """An ASGI server's two functions, for Trio code to call whichever loop they are of."""

    def __init__(self, receive: Receive, send: Send) -> None:
        # Whether a write is waiting on the client, or was given up while it did.
        self.blocked = False
        self._send = send
        self._receive, self._send_each = aio.pinned(receive), aio.pinned(self._each)

    async def receive(self) -> Message:
        message: Message = await aio.call(self._receive)
        return message

    async def send(self, *messages: Message) -> None:
        """They cross to the server's loop together."""
        self.blocked = True
        try:
            await aio.call(self._send_each, self._send, messages)
        except (OSError, RuntimeError):  # The specification's error, and the one that older servers raise.
            raise ClientGone from None
        self.blocked = False

    @staticmethod
    async def _each(send: Send, messages: tuple[Message, ...]) -> None:
        for message in messages:
            await send(message)


class AsgiExchange:
    """`kind` is "http", or "websocket.http" to refuse a handshake."""

    def __init__(self, host: Host, kind: str, has_body: bool) -> None:
        self._host, self._kind, self._more = host, kind, has_body

    def trust(self) -> None:
        pass

    async def read(self) -> bytes:
        while self._more:
            if (message := await self._host.receive())["type"] != "http.request":
                raise ClientGone
            self._more = message.get("more_body", False)
            if data := message.get("body"):
                return bytes(data)
        return b""

    async def write(self, head: Head | None, data: bytes, more: bool) -> None:
        start = (
            [{"type": f"{self._kind}.response.start", "status": head[0], "headers": head[1]}] if head else []
        )
        await self._host.send(
            *start, {"type": f"{self._kind}.response.body", "body": data, "more_body": more}
        )

    async def wait_gone(self) -> None:
        while (await self._host.receive())["type"] != "http.disconnect":
            pass
