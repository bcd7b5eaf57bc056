"""One connection at the client: it sends requests, and routes each reply and event to whoever asked."""

import itertools
from collections.abc import Callable

import orjson
import trio

from ...core.errors import KernelClosed, KernelError, LimitExceeded
from ...core.values import Json, check_size
from ..websocket.link import Link

# Takes a reply, or the params of an `events` notification, or None when the connection is lost.
Receiver = Callable[[Json], None]


class Lost(Exception):
    """The connection ended, or its kernel is stopping, so the request must be sent again on the next."""


def error_from(error: Json) -> KernelError:
    return KernelError.from_json(error["data"] | {"message": error["message"]})


class Channel:
    def __init__(self, link: Link) -> None:
        self.link = link
        self.lost: str | None = None  # Why, once it is.
        self.message_bytes = 1024  # Until the server has said.
        self.last_size = 0  # Of the message that is being routed.
        self._ids = itertools.count(1)
        self._receivers: dict[int, Receiver] = {}
        self._longest = (0, 0)  # The size and the id of the longest request so far.
        self._parts: list[str] = []
        self._opened_at = trio.current_time()

    @property
    def lasted(self) -> float:
        """For how long it was known to work."""
        return self.link.outbox.heard_at - self._opened_at

    def request(self, method: str, params: Json, receiver: Receiver) -> int:
        id = next(self._ids)
        data = orjson.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
        check_size(len(data), self.message_bytes, "the request")
        self._receivers[id] = receiver
        if len(data) > self._longest[0]:
            self._longest = len(data), id
        self.link.send(data)
        return id

    def forget(self, id: int) -> None:
        self._receivers.pop(id, None)

    def unsubscribe(self, id: int) -> None:
        self.forget(id)
        self.link.send(
            orjson.dumps({"jsonrpc": "2.0", "method": "unsubscribe", "params": {"subscription": id}})
        )

    async def call(self, method: str, params: Json) -> Json:
        await self.link.outbox.room()
        if self.lost:
            raise Lost
        replies: list[Json] = []
        replied = trio.Event()

        def receive(reply: Json) -> None:
            replies.append(reply)
            replied.set()

        id = self.request(method, params, receive)
        try:
            await replied.wait()
        finally:
            self.forget(id)
        if (reply := replies[0]) is None:
            raise Lost
        if "error" in reply:
            raise error_from(reply["error"])
        return reply["result"]

    def refuse_longest(self) -> None:
        """An ASGI server or a proxy has a lower limit than `hello` stated, so it is no use sending again."""
        size, id = self._longest
        if receiver := self._receivers.pop(id, None):
            message = f"the request is {size:,} bytes, which is over the web server's limit on a message"
            receiver({"error": {"message": message, "data": {"code": LimitExceeded.code}}})

    def report(self, reason: str) -> None:
        """This connection is no use. Only the first report counts, and it cannot touch a later connection."""
        if self.lost is None:
            self.lost = reason
            self.link.abort()
            self._parts.clear()
            receivers, self._receivers = self._receivers, {}
            for receiver in receivers.values():
                receiver(None)

    async def read(self) -> None:
        """Never waits for a consumer, so that a slow one does not look like a dead link."""
        while self.lost is None:
            message = await self.link.get_message()
            try:
                self._route(message)
            except (KernelError, ValueError, LookupError, TypeError, AttributeError):
                self.report("the server sent a message that is not in this protocol")

    def _route(self, text: str | bytes) -> None:
        message, self.last_size = orjson.loads(text), len(text)
        match message.get("method"):
            case None:
                id, body = message["id"], message
            case "events":
                id, body = message["params"]["subscription"], message["params"]
            case "part":
                return self._join(message["params"])
            case _:
                return None
        if "error" in body and isinstance(error := error_from(body["error"]), KernelClosed):
            self.report(str(error))
        elif receiver := self._receivers.get(id):
            receiver(body)

    def _join(self, part: Json) -> None:
        del self._parts[part["index"] :]
        self._parts.append(part["text"])
        if part["last"]:
            text, self._parts = "".join(self._parts), []
            self._route(text)
