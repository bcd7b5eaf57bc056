"""One running ACP agent. It serves one turn and one request at a time, and is not heard in between."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from copy import copy
from pathlib import Path

import trio

from ...core.values import Json
from ..stdio import Garbage, Peer, open_peer, parse

# How long a cancelled agent gets to stop its tools and save its conversation.
CANCEL_SECONDS = 1.0
UNREAD_MESSAGES = 16
METHOD_NOT_FOUND = -32601
PERMISSION = "session/request_permission"

Message = dict[str, Json]


class Refusal(Exception):
    """The agent answered a request with an error."""


def part(message: Json, *path: str) -> Message:
    """The object at `path`. The protocol has a reader treat a malformed optional field as absent."""
    for name in path:
        message = message.get(name) if isinstance(message, dict) else None
    return message if isinstance(message, dict) else {}


class Connection:
    def __init__(self, peer: Peer, directory: Path) -> None:
        self.peer = peer
        self.directory = directory
        self.capabilities: Message = {}
        self.session_id: str | None = None
        self.user: object = None  # The attempt that has it.
        self.closed = trio.Event()
        self._requests = 0
        self._answered = False
        self._inbox: trio.MemorySendChannel[Message] | None = None
        self._permissions: set[str | int] = set()
        self.retired = False

    async def request(
        self, method: str, params: Message, listen: Callable[[Message], Awaitable[None]] | None = None
    ) -> Message:
        """The result. Until then, `listen` gets what the agent sends about this session, in order."""
        self._requests += 1
        self._answered = False
        self._inbox, messages = trio.open_memory_channel[Message](UNREAD_MESSAGES)
        with messages:
            if not self.closed.is_set():
                self.peer.send({"id": self._requests, "method": method, "params": params})
                async for message in messages:
                    if "method" not in message:
                        return self._result(method, message)
                    if listen is not None:
                        await listen(message)
                    elif message["method"] == PERMISSION:
                        self.permit(message["id"], None)
        raise copy(self.peer.failure) or self.peer.fault("was stopped")

    def permit(self, id: str | int, option: Json) -> None:
        """Answer a permission request with one of its options, or with None as cancelled."""
        if id in self._permissions:
            self._permissions.remove(id)
            outcome = (
                {"outcome": "cancelled"} if option is None else {"outcome": "selected", "optionId": option}
            )
            self.peer.send({"id": id, "result": {"outcome": outcome}})

    def _withdraw_permissions(self) -> None:
        for id in list(self._permissions):
            self.permit(id, None)

    def release(self) -> None:
        """Keep the agent for another turn, unless it is in the middle of something."""
        self.user = None
        if self.session_id is not None and self._answered:
            self._withdraw_permissions()
        else:
            self.retire()

    def retire(self) -> None:
        """Cancel the prompt, and kill the agent once it has answered or had time to.

        Updates do not say which prompt they belong to, so only a new process can be trusted with the next.
        """
        if self.retired:
            return
        self.retired = True
        self._stop_listening()
        if self.session_id is None or self._answered:
            self.peer.scope.cancel()
        else:
            self.peer.send({"method": "session/cancel", "params": {"sessionId": self.session_id}})
            self._withdraw_permissions()
            self.peer.scope.relative_deadline = CANCEL_SECONDS

    def _stop_listening(self) -> None:
        if self._inbox is not None:
            self._inbox.close()
            self._inbox = None

    def _result(self, method: str, response: Message) -> Message:
        if response.get("error") is None:
            return part(response, "result")
        error = part(response, "error")
        detail = f" ({error['data']})" if error.get("data") else ""
        raise Refusal(f"refused {method}: {error.get('message')}{detail}")

    async def _receive(self, line: bytes) -> None:
        message = parse(line)
        method, id = message.get("method"), message.get("id")
        if not isinstance(id, str | int | None) or (
            method is None and message.keys().isdisjoint(("result", "error"))
        ):
            raise Garbage
        if method is None:
            # An error has no id when the agent could not read the request.
            if id == self._requests or (id is None and message.get("error")):
                self._answered = True
                inbox = self._inbox
                await self._deliver(message)
                if self._inbox is inbox:  # The next request may have begun already.
                    self._stop_listening()
                if self.retired:
                    self.peer.scope.cancel()
            return
        ours = self.session_id is not None and part(message, "params").get("sessionId") == self.session_id
        if id is None:
            if method == "$/cancel_request" or (ours and method == "session/update"):
                await self._deliver(message)
        elif method == PERMISSION:
            self._permissions.add(id)
            if not (ours and await self._deliver(message)):
                self.permit(id, None)
        else:
            self.peer.send({"id": id, "error": {"code": METHOD_NOT_FOUND, "message": "Method not found"}})

    async def _deliver(self, message: Message) -> bool:
        if self._inbox is not None:
            with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
                try:
                    self._inbox.send_nowait(message)
                except trio.WouldBlock:
                    await self._inbox.send(message)
                return True
        return False


@asynccontextmanager
async def connect(argv: Sequence[str], directory: Path, env: Mapping[str, str]) -> AsyncIterator[Connection]:
    connection = None
    try:
        async with open_peer("ACP agent", argv, directory, env) as (peer, nursery):
            connection = Connection(peer, directory)
            nursery.start_soon(peer.read, connection._receive)
            yield connection
    finally:
        if connection is not None:
            connection._stop_listening()
            connection.closed.set()
