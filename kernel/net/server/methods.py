"""The native protocol's methods, over any transport. The session itself checks the values."""

import inspect
from collections.abc import Awaitable, Callable
from typing import TypeVar

import orjson
import trio

from ...core.codec import from_json, to_json
from ...core.commands import IfBusy
from ...core.errors import InvalidInput
from ...core.records import File, Image, SessionStatus
from ...core.values import Json, check_name
from ...runtime.local_session import LocalSession
from ..wire import STATED_LIMITS, VERSION
from .access import Access, name_or_new
from .allowance import Allowance
from .calls import Call, Handler, Method, Pace, Subscriptions
from .listing import SCAN_PAUSE_SECONDS, Page
from .principals import Action
from .rpc import Id, Request, UnknownMethod

H = TypeVar("H", bound=Handler)

METHODS: dict[str, Method] = {}


async def prepare(
    request: Request, access: Access, allowance: Allowance, subscriptions: Subscriptions
) -> Call:
    """Check and authorise. Await this in order of arrival, so that changes reach a session in that order."""
    if (method := METHODS.get(request.method)) is None:
        raise UnknownMethod(f"there is no method {request.method!r:.80}")
    call = Call(method, request, access, allowance, subscriptions)
    await call.authorize()
    return call


def _method(pace: Pace, action: Action | None = None) -> Callable[[H], H]:
    """Its keyword-only arguments are its parameters. With an `action`, its call has a session."""

    def register(handler: H) -> H:
        params = [p for p in inspect.signature(handler).parameters.values() if p.kind is p.KEYWORD_ONLY]
        allowed = {p.name for p in params} | ({"session", "uid"} if action else set())
        required = {p.name for p in params if p.default is p.empty} | ({"session"} if action else set())
        name = handler.__name__.removeprefix("_")
        METHODS[name] = Method(handler, pace, action, frozenset(allowed), frozenset(required))
        return handler

    return register


def _flag(value: object, name: str) -> bool:
    if not isinstance(value, bool):
        raise InvalidInput(f"{name} must be true or false")
    return value


def _list(value: Json, name: str) -> list[Json]:
    if value is not None and type(value) is not list:
        raise InvalidInput(f"{name} must be a list")
    return value or []


def _reference(session: LocalSession) -> Json:
    return {"session": session.name, "uid": session.uid}


async def _listing(
    read: Callable[[str | None, int], Awaitable[Page[Json]]],
    after: str | None,
    limit: int,
    paged: bool,
    budget: int | None = None,
) -> Json:
    """One page, or else pages joined until they hold `limit` items or `budget` bytes."""
    items, after = await read(after, limit)
    if _flag(paged, "paged"):
        return {"items": items, "next": after}
    while after is not None and len(items) < limit:
        if budget is not None and len(orjson.dumps(items)) > budget:
            break
        await trio.sleep(SCAN_PAUSE_SECONDS)
        more, after = await read(after, limit - len(items))
        items += more
    return items


# The kernel


@_method("instant")
async def _hello(call: Call) -> Json:
    access = call.access
    return {
        "version": VERSION,
        "principal": access.principal.name,
        "operator": access.operator,
        "roles": access.principal.roles,
        "agents": access.agents,
        "roots": access.roots,
        "limits": {name: getattr(access.limits, name) for name in STATED_LIMITS},
    }


@_method("instant")
async def _ping(call: Call) -> None:
    pass


@_method("read")
async def _metrics(call: Call) -> str:
    return await call.access.metrics()


@_method("change")
async def _open(
    call: Call,
    *,
    session: str | None = None,
    create: bool = True,
    metadata: Json = None,
    agent: str | None = None,
) -> Json:
    return _reference(
        await call.access.open(session, create=_flag(create, "create"), metadata=metadata, agent=agent)
    )


@_method("read")
async def _sessions(
    call: Call,
    *,
    after: str | None = None,
    limit: int = 100,
    status: SessionStatus | None = None,
    search: str = "",
    paged: bool = False,
) -> Json:
    async def read(after: str | None, limit: int) -> Page[Json]:
        infos, following = await call.access.sessions(after, limit, status, search)
        return Page([to_json(info) | {"cursor": info.cursor} for info in infos], following)

    return await _listing(read, after, limit, paged)


@_method("read")
async def _asks(
    call: Call, *, after: str | None = None, limit: int = 100, answerable: bool = False, paged: bool = False
) -> Json:
    async def read(after: str | None, limit: int) -> Page[Json]:
        asks, following = await call.access.asks(after, limit, _flag(answerable, "answerable"))
        titles = {name: await call.access.title(name) for name in {ask.session or "" for ask in asks}}
        extras = [
            {
                "cursor": ask.cursor,
                "title": titles[ask.session or ""],
                "may_answer": await call.access.may_answer(ask),
            }
            for ask in asks
        ]
        return Page([to_json(ask) | extra for ask, extra in zip(asks, extras, strict=True)], following)

    return await _listing(read, after, limit, paged, call.access.limits.page_bytes)


# Changes to a session


@_method("change", "send")
async def _send(
    call: Call,
    *,
    text: str,
    key: str | None = None,
    if_busy: IfBusy = "queue",
    images: Json = None,
    files: Json = None,
    metadata: Json = None,
    at: float | None = None,
    subscribe: bool = False,
) -> None:
    if _flag(subscribe, "subscribe"):
        call.subscriptions.check_free(call.request.id)
    images = [Image.from_json(image) for image in _list(images, "images")]
    files = [File.from_json(file) for file in _list(files, "files")]
    turn_id = await call.session.send(
        text, key=key, if_busy=if_busy, images=images, files=files, metadata=metadata, at=at
    )
    await call.request.reply({"turn_id": turn_id})
    if subscribe:
        await call.subscriptions.follow(call.request, call.session, turn_id)


@_method("change", "cancel")
async def _cancel(call: Call, *, turn_id: str) -> None:
    await call.session.cancel(turn_id)


@_method("change", "answer")
async def _answer(
    call: Call,
    *,
    ask_id: str,
    value: Json,
    reason: str | None = None,
    args: Json = None,
    always: bool = False,
) -> None:
    await call.session.answer(ask_id, value, reason, args, always)


@_method("change", "revoke")
async def _revoke(call: Call, *, tool: str) -> None:
    await call.session.revoke(tool)


@_method("change", "signal")
async def _signal(call: Call, *, name: str, value: Json = None, key: str | None = None) -> None:
    await call.session.signal(name, value, key)


@_method("change", "update")
async def _update(call: Call, *, title: str | None = None, metadata: Json = None) -> None:
    await call.session.update(title=title, metadata=metadata)


@_method("change", "rewind")
async def _rewind(call: Call, *, turn_id: str) -> None:
    await call.session.rewind(turn_id)


@_method("change", "set_directory")
async def _set_directory(call: Call, *, path: str) -> None:
    await call.session.set_directory(path)


@_method("change", "fork")
async def _fork(call: Call, *, turn_id: str, name: str | None = None, key: str | None = None) -> Json:
    name = name_or_new(name)
    await call.access.check_create(name, (await call.session.info()).agent)
    async with call.allowance.reads:
        return _reference(await call.session.fork(turn_id, name=name, key=key))


@_method("change", "delete")
async def _delete(call: Call) -> None:
    await call.session.delete()


# Reading a session


@_method("read", "read")
async def _snapshot(call: Call, *, before: str | None = None, limit: int = 50) -> Json:
    return to_json(await call.session.snapshot(before=before, limit=limit))


@_method("read", "read")
async def _result(call: Call, *, call_id: str) -> Json:
    return await call.session.result(call_id)


@_method("read", "read")
async def _images(call: Call, *, turn_id: str) -> Json:
    return [image.to_json() for image in await call.session.images(turn_id)]


@_method("read", "read")
async def _files(call: Call, *, turn_id: str) -> Json:
    return [file.to_json() for file in await call.session.files(turn_id)]


@_method("read", "read")
async def _info(call: Call) -> Json:
    return to_json(await call.session.info())


@_method("read", "read")
async def _export(call: Call, *, position: Json = None) -> Json:
    lines, following = await call.session.export_page(
        None if position is None else from_json(position, list[int])
    )
    return {"lines": lines, "next": following}


@_method("watch", "read")
async def _wait(call: Call, *, turn_id: str) -> None:
    # Nothing is kept while waiting, so that many waits on a long turn hold no more than a few reads.
    async with call.session.subscribe(turn=check_name(turn_id, "the turn id")) as subscription:
        while await subscription.batch():
            pass
    await call.access.check("read", call.session)
    async with call.allowance.reads:
        await call.request.reply(to_json(await call.session.wait(turn_id)))


@_method("watch", "read")
async def _subscribe(call: Call, *, after: int | None = None, turn: str | None = None) -> None:
    await call.subscriptions.feed(call.request, call.session, after, turn)


@_method("instant")
async def _unsubscribe(call: Call, *, subscription: Id) -> None:
    if isinstance(subscription, list | dict):
        raise InvalidInput("subscription must be the id of the request that began it")
    await call.subscriptions.withdraw(subscription)
