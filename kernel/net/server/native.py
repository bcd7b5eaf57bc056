"""The native protocol over a WebSocket, where requests overlap and the server can send events unasked."""

import codecs
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import orjson
import trio

from ...core.errors import InvalidInput, KernelError
from ...core.events import Event, TurnEnded
from ...runtime.local_session import LocalSession
from ..wire import WHOLE_BYTES
from . import rpc
from .connection import Connection, Protocol
from .encoding import as_array
from .methods import prepare
from .rpc import Id, Request

PART_BYTES = 64 * 1024


class Native:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._access = connection.access
        self._watched: dict[Id, tuple[Request, trio.CancelScope]] = {}
        self._sending_parts = trio.Lock()

    async def receive(self, message: str) -> None:
        await rpc.receive(message, self._dispatch, self._send, self._connection.admit)

    def check_free(self, id: Id) -> None:
        if id is None or id in self._watched:
            raise InvalidInput("a request that subscribes or waits needs an id that no other is still using")

    async def feed(
        self, request: Request, session: LocalSession, after: int | None, turn: str | None
    ) -> None:
        start = b'{"jsonrpc":"2.0","method":"events","params":{"subscription":%b,"events":' % orjson.dumps(
            request.id
        )
        try:
            async with session.subscribe(after=after, turn=turn) as subscription:
                await request.reply({"after": subscription.after})
                done = False
                while not done:
                    events = await subscription.batch()
                    await self._access.check("read", session)
                    done = not events or (turn is not None and type(events[-1]) is TurnEnded)
                    await self._send_events(start, events, done)
        except Exception as error:
            await self._fail(request, self._access.public(error))

    async def follow(self, request: Request, session: LocalSession, turn: str) -> None:
        request.params = None  # Its attachments would stay in memory for as long as the turn lasts.
        try:
            self._watch(request, partial(self.feed, request, session, None, turn))
        except KernelError as error:
            await self._fail(request, error)

    async def withdraw(self, id: Id) -> None:
        if entry := self._watched.pop(id, None):
            began, scope = entry
            scope.cancel()
            await began.refuse(InvalidInput("the request was withdrawn"))

    async def _dispatch(self, request: Request) -> None:
        try:
            call = await prepare(request, self._access, self._connection.allowance, self)
            if call.pace == "instant":
                await call.run()
            elif call.pace == "watch":
                self._watch(request, call.run)
            else:
                self._connection.spawn(call.run)
        except Exception as error:
            await request.refuse(self._access.public(error))

    def _watch(self, request: Request, task: Callable[[], Awaitable[None]]) -> None:
        self.check_free(id := request.id)

        async def watch() -> None:
            try:
                await task()
            finally:
                if self._watched.get(id) is entry:
                    del self._watched[id]

        entry = self._watched[id] = request, self._connection.watch(watch)

    async def _send_events(self, start: bytes, events: Sequence[Event], done: bool) -> None:
        message = b"%b%b%b" % (start, as_array(events), b',"done":true}}' if done else b"}}")
        if len(message) <= WHOLE_BYTES or len(events) == 1:
            return await self._send(message)
        step = max(1, len(events) * (WHOLE_BYTES // 2) // len(message))
        del message
        for first in range(0, len(events), step):
            await self._send_events(start, events[first : first + step], done and first + step >= len(events))

    async def _fail(self, request: Request, error: KernelError) -> None:
        if not request.answered:
            return await request.refuse(error)
        params = {"subscription": request.id, "events": [], "done": True, "error": rpc.error_json(error)}
        await self._send(rpc.notification("events", params))

    async def _send(self, message: bytes) -> None:
        connection = self._connection
        if len(message) <= WHOLE_BYTES:
            await connection.room()
            return connection.send(message)
        decoder = codecs.getincrementaldecoder("utf-8")()
        async with self._sending_parts:
            for index, start in enumerate(range(0, len(message), PART_BYTES)):
                end = start + PART_BYTES
                part = {
                    "index": index,
                    "text": decoder.decode(message[start:end]),
                    "last": end >= len(message),
                }
                await trio.lowlevel.checkpoint()
                await connection.room()
                connection.send(rpc.notification("part", part))


NATIVE = Protocol("/", lambda connection: Native(connection).receive)
