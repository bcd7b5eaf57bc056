"""The native protocol's methods. Values go to the session as they came, and it checks them."""

import inspect
import operator
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from typing import Literal, NamedTuple, TypeVar

import orjson
import trio

from ..core.codec import event_to_json, from_json, to_json
from ..core.commands import IfBusy
from ..core.errors import InvalidInput, KernelError
from ..core.events import Event, TurnEnded
from ..core.records import Image
from ..core.values import Json, check_name
from ..runtime.local_session import LocalSession
from .access import Action, name_or_new
from .connection import Connection, Protocol
from .rpc import UNKNOWN_METHOD, Id, Peer, Request, error_json, notification
from .wire import STATED_LIMITS, VERSION, WHOLE_BYTES

# Reads can be large, so a connection has only so many in memory at once.
READS_AT_ONCE = 4

# Answered at once; carried out even if the caller leaves; a read; or one that lasts as a subscription does.
Pace = Literal["instant", "change", "read", "watch"]
Handler = Callable[..., Awaitable[None]]
H = TypeVar("H", bound=Handler)


class _Method(NamedTuple):
    handler: Handler
    pace: Pace
    action: Action | None
    allowed: frozenset[str]
    required: frozenset[str]


_METHODS: dict[str, _Method] = {}


def _method(pace: Pace, action: Action | None = None) -> Callable[[H], H]:
    """Its keyword-only arguments are its parameters. With an `action`, it is also given the session."""

    def register(handler: H) -> H:
        params = [p for p in inspect.signature(handler).parameters.values() if p.kind is p.KEYWORD_ONLY]
        allowed = {p.name for p in params} | ({"session", "uid"} if action else set())
        required = {p.name for p in params if p.default is p.empty} | ({"session"} if action else set())
        _METHODS[handler.__name__] = _Method(handler, pace, action, frozenset(allowed), frozenset(required))
        return handler

    return register


def _flag(value: object, name: str) -> bool:
    if not isinstance(value, bool):
        raise InvalidInput(f"{name} must be true or false")
    return value


class _Encoder:
    """A session's subscribers wake one after another with the same events, which are encoded once."""

    def __init__(self) -> None:
        self._last: tuple[Sequence[Event], bytes] = ((), b"[]")

    def encode(self, events: Sequence[Event]) -> bytes:
        known, data = self._last
        if len(known) != len(events) or not all(map(operator.is_, known, events)):
            data = orjson.dumps([event_to_json(event) for event in events])
            self._last = events, data
        return data


_encode = _Encoder().encode


def _further_actions(method: str, params: Json) -> Iterator[Action]:
    """What a request amounts to, besides the action that bears its name."""
    if method == "fork" or params.get("subscribe") is True:
        yield "read"
    if params.get("if_busy") == "interrupt":
        yield "cancel"


def _reference(session: LocalSession) -> Json:
    return {"session": session.name, "uid": session.uid}


class Methods:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._access = connection.access
        self._subscriptions: dict[Id, tuple[Request, trio.CancelScope]] = {}
        self._reads = trio.Semaphore(READS_AT_ONCE)
        self._peer = Peer(connection)

    def receive(self, message: str) -> Awaitable[None]:
        return self._peer.receive(self._dispatch, message)

    async def _dispatch(self, request: Request) -> None:
        """Checks and authorises here, in order of arrival, so that changes reach a session in that order."""
        if (method := _METHODS.get(request.method)) is None:
            unknown = InvalidInput(f"there is no method {request.method!r:.80}")
            return await request.refuse(unknown, UNKNOWN_METHOD)
        try:
            run = partial(self._run, method, request, await self._subject(method, request))
            if method.pace == "instant":
                await run()
            elif method.pace == "watch":
                self._watch(request, run)
            else:
                self._connection.spawn(run)
        except Exception as error:
            await request.refuse(error)

    async def _subject(self, method: _Method, request: Request) -> tuple[LocalSession, ...]:
        if type(params := request.params) is not dict:
            raise InvalidInput("params must be an object")
        if not method.required <= params.keys():
            raise InvalidInput(f"missing params: {', '.join(sorted(method.required - params.keys()))}")
        if not params.keys() <= method.allowed:
            raise InvalidInput(f"unknown params: {sorted(params.keys() - method.allowed)!r:.200}")
        if method.action is None:
            return ()
        session = await self._access.session(params.pop("session"), method.action, params.pop("uid", None))
        for action in _further_actions(request.method, params):
            await self._access.check(action, session.name, session.owner)
        return (session,)

    async def _run(self, method: _Method, request: Request, subject: tuple[LocalSession, ...]) -> None:
        try:
            if method.pace == "read":
                async with self._reads:
                    await method.handler(self, request, *subject, **request.params)
            else:
                await method.handler(self, request, *subject, **request.params)
        except Exception as error:
            await request.refuse(error)

    def _check_free(self, id: Id) -> None:
        if id is None or id in self._subscriptions:
            raise InvalidInput("a request that subscribes or waits needs an id that no other is still using")

    def _watch(self, request: Request, task: Callable[[], Awaitable[None]]) -> None:
        self._check_free(id := request.id)

        async def watch() -> None:
            try:
                await task()
            finally:
                if self._subscriptions.get(id) is entry:
                    del self._subscriptions[id]

        entry = self._subscriptions[id] = request, self._connection.watch(watch)

    @_method("instant")
    async def hello(self, request: Request) -> None:
        limits = {name: getattr(self._connection.limits, name) for name in STATED_LIMITS}
        await request.reply({"version": VERSION, "principal": self._access.principal, "limits": limits})

    @_method("instant")
    async def ping(self, request: Request) -> None:
        await request.reply(None)

    @_method("change")
    async def open(
        self, request: Request, *, session: str | None = None, create: bool = True, metadata: Json = None
    ) -> None:
        opened = await self._access.open(session, create=_flag(create, "create"), metadata=metadata)
        await request.reply(_reference(opened))

    @_method("read")
    async def sessions(self, request: Request, *, after: str | None = None, limit: int = 100) -> None:
        found = await self._access.sessions(after=after, limit=limit)
        await request.reply([to_json(info) | {"cursor": info.cursor} for info in found])

    @_method("change", "send")
    async def send(
        self,
        request: Request,
        session: LocalSession,
        *,
        text: str,
        key: str | None = None,
        if_busy: IfBusy = "queue",
        images: Json = None,
        metadata: Json = None,
        subscribe: bool = False,
    ) -> None:
        if _flag(subscribe, "subscribe"):
            self._check_free(request.id)
        if images is not None and type(images) is not list:
            raise InvalidInput("images must be a list")
        decoded = [Image.from_json(image) for image in images or ()]
        turn_id = await session.send(text, key=key, if_busy=if_busy, images=decoded, metadata=metadata)
        await request.reply({"turn_id": turn_id})
        if subscribe:
            try:
                self._watch(request, partial(self.subscribe, request, session, turn=turn_id))
            except KernelError as error:
                await self._fail(request, error)

    @_method("change", "cancel")
    async def cancel(self, request: Request, session: LocalSession, *, turn_id: str) -> None:
        await session.cancel(turn_id)
        await request.reply(None)

    @_method("change", "answer")
    async def answer(self, request: Request, session: LocalSession, *, ask_id: str, value: Json) -> None:
        await session.answer(ask_id, value)
        await request.reply(None)

    @_method("change", "set_directory")
    async def set_directory(self, request: Request, session: LocalSession, *, path: str) -> None:
        await session.set_directory(path)
        await request.reply(None)

    @_method("change", "fork")
    async def fork(
        self,
        request: Request,
        session: LocalSession,
        *,
        turn_id: str,
        name: str | None = None,
        key: str | None = None,
    ) -> None:
        name = name_or_new(name)
        await self._access.check("create", name, self._access.principal)
        async with self._reads:
            forked = await session.fork(turn_id, name=name, key=key)
        await request.reply(_reference(forked))

    @_method("change", "delete")
    async def delete(self, request: Request, session: LocalSession) -> None:
        await session.delete()
        await request.reply(None)

    @_method("read", "read")
    async def snapshot(
        self, request: Request, session: LocalSession, *, before: str | None = None, limit: int = 50
    ) -> None:
        await request.reply(to_json(await session.snapshot(before=before, limit=limit)))

    @_method("read", "read")
    async def result(self, request: Request, session: LocalSession, *, call_id: str) -> None:
        await request.reply(await session.result(call_id))

    @_method("read", "read")
    async def images(self, request: Request, session: LocalSession, *, turn_id: str) -> None:
        await request.reply([image.to_json() for image in await session.images(turn_id)])

    @_method("read", "read")
    async def info(self, request: Request, session: LocalSession) -> None:
        await request.reply(to_json(await session.info()))

    @_method("read", "read")
    async def export(self, request: Request, session: LocalSession, *, position: Json = None) -> None:
        lines, following = await session.export_page(
            None if position is None else from_json(position, list[int])
        )
        await request.reply({"lines": lines, "next": following})

    @_method("watch", "read")
    async def wait(self, request: Request, session: LocalSession, *, turn_id: str) -> None:
        # Nothing is kept while waiting, so that many waits on a long turn hold no more than a few reads.
        async with session.subscribe(turn=check_name(turn_id, "the turn id")) as subscription:
            while await subscription.batch():
                pass
        await self._access.check("read", session.name, session.owner)
        async with self._reads:
            await request.reply(to_json(await session.wait(turn_id)))

    @_method("watch", "read")
    async def subscribe(
        self, request: Request, session: LocalSession, *, after: int | None = None, turn: str | None = None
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
                    await self._access.check("read", session.name, session.owner)
                    done = not events or (turn is not None and type(events[-1]) is TurnEnded)
                    await self._send_events(start, events, done)
        except Exception as error:
            await self._fail(request, error)

    @_method("instant")
    async def unsubscribe(self, request: Request, *, subscription: Id) -> None:
        if isinstance(subscription, list | dict):
            raise InvalidInput("subscription must be the id of the request that began it")
        if entry := self._subscriptions.pop(subscription, None):
            began, scope = entry
            scope.cancel()
            await began.refuse(InvalidInput("the request was withdrawn"))
        await request.reply(None)

    async def _send_events(self, start: bytes, events: Sequence[Event], done: bool) -> None:
        message = b"%b%b%b" % (start, _encode(events), b',"done":true}}' if done else b"}}")
        if len(message) <= WHOLE_BYTES or len(events) == 1:
            return await self._peer.send(message)
        step = max(1, len(events) * (WHOLE_BYTES // 2) // len(message))
        del message
        for first in range(0, len(events), step):
            await self._send_events(start, events[first : first + step], done and first + step >= len(events))

    async def _fail(self, request: Request, error: Exception) -> None:
        if not request.answered:
            return await request.refuse(error)
        params = {"subscription": request.id, "events": [], "done": True, "error": error_json(error)}
        await self._peer.send(notification("events", params))


NATIVE = Protocol("/", lambda connection: Methods(connection).receive)
