"""The native protocol over plain HTTP: methods by POST, events as Server-Sent Events, and metrics."""

from functools import partial
from typing import NoReturn

from ...core.errors import InvalidInput, KernelClosed, KernelError
from ...core.events import TurnEnded
from ...runtime.local_session import LocalSession
from ..http.messages import JSON, Response, Stream, Write, error_body, event_stream
from . import rpc
from .calls import Call
from .encoding import as_server_sent
from .methods import prepare
from .routing import Incoming, Route

PROMETHEUS = "text/plain; version=0.0.4; charset=utf-8"


class _NoSubscriptions:
    def check_free(self, id: rpc.Id) -> NoReturn:
        raise InvalidInput("over HTTP, read events from GET /sessions/NAME/events")

    async def feed(self, request: rpc.Request, *_: object) -> None:
        self.check_free(request.id)

    follow = feed

    async def withdraw(self, id: rpc.Id) -> None:
        pass


async def _rpc(incoming: Incoming) -> Response:
    access, allowance = incoming.access, incoming.allowance
    replies: list[bytes] = []
    waits: list[Call] = []

    async def dispatch(request: rpc.Request) -> None:
        try:
            call = await prepare(request, access, allowance, _NoSubscriptions())
        except Exception as error:
            return await request.refuse(access.public(error))
        if call.pace != "watch":
            await call.run()
        elif not request.answered:
            waits.append(call)

    async def keep(reply: bytes) -> None:
        replies.append(reply + b"\n")

    async def wait(write: Write) -> None:
        for call in waits:
            await call.run()
        await write(replies[0])

    valid = await rpc.receive(incoming.body, dispatch, keep, allowance.pace)
    if waits:
        failure = partial(rpc.refusal, waits[0].request.id if len(waits) == 1 else None)
        return Response(200, Stream(wait, failure, b"\n"), JSON)  # JSON may begin with any white space.
    return Response(200 if valid else 400, replies[0], JSON) if replies else Response(204)


async def _events(incoming: Incoming) -> Response:
    access, query = incoming.access, incoming.request.query
    session = await access.session(incoming.names["session"], "read", query.get("uid"))
    # A browser that reconnects adds the header, and repeats the address.
    cursor = incoming.request.headers.get("last-event-id") or query.get("after", "0")
    if not (cursor.isascii() and cursor.isdigit() and len(cursor) < 20):
        raise InvalidInput(f"Last-Event-ID or `after` must be an event's seq, not {cursor!r:.80}")
    after, turn = int(cursor), query.get("turn")
    if turn is not None and await _ends(session, turn, after):
        return Response(204)  # The one answer at which a browser stops reconnecting.

    async def run(write: Write) -> None:
        # With no cursor, a turn that has just begun is found in memory.
        async with session.subscribe(after=None if turn and not after else after, turn=turn) as subscription:
            await write(b": open\n\n")
            while events := await subscription.batch():
                await access.check("read", session)
                await write(as_server_sent(events))

    return event_stream(run, _last_event)


async def _ends(session: LocalSession, turn: str, seq: int) -> bool:
    if not 0 < seq <= (await session.info()).seq:
        return False
    async with session.subscribe(after=seq - 1) as subscription:
        event = await anext(subscription)
    return isinstance(event, TurnEnded) and event.turn_id == turn


def _last_event(error: KernelError) -> bytes:
    """A stream that merely ends is resumed, which is all that a stopping server wants."""
    return b"" if isinstance(error, KernelClosed) else b"event: error\ndata: %b\n\n" % error_body(error)


async def _metrics(incoming: Incoming) -> Response:
    return Response(200, (await incoming.access.metrics()).encode(), PROMETHEUS)


NATIVE_ROUTES = (
    Route("POST", "/rpc", _rpc),
    Route("GET", "/sessions/{session}/events", _events),
    Route("GET", "/metrics", _metrics),
)
