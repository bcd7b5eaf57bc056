"""The routes for `useChat`."""

from ...core.events import TurnAccepted, owning_turn
from ...net.http.messages import Response, Write, event_stream, json_response
from ...net.server.access import remember
from ...net.server.routing import Incoming, Route
from ..chat import changes, stored
from ..chat.following import Shown
from ..chat.reply import ALONE
from ..turns import current_turn
from . import requests
from .messages import messages
from .stream import MessageStream

HEADERS = {"x-vercel-ai-ui-message-stream": "v1"}
# Turns whose end this process has lately sent to a client. Forgetting one costs a harmless replay.
_delivered: dict[tuple[str, str], None] = {}


async def _post(incoming: Incoming) -> Response:
    access = incoming.access
    request = requests.read(incoming.json(), access.limits)
    if isinstance(request, requests.Continuation):
        session = await access.session(request.chat, "read")
        answered = {each.ask_id for each in request.answers}
        turn_id = owning_turn(request.answers[0].ask_id) if answered else request.turn_id
        if answered:
            await changes.answer(access, session, request.answers)
        stream = MessageStream(access, session, turn_id, request.shown)
        await stream.catch_up(answered)
        for id in answered & stream.reply.turn.open_asks.keys():  # A new attempt has asked it again.
            request.shown.asks.discard(id)
            request.shown.headings.pop(id + ALONE, None)
        return _respond(stream)
    session = await access.open(request.chat, agent=incoming.request.query.get("agent"))

    async def regenerates(earlier: TurnAccepted) -> bool:
        # An edit that changes no word still drops the turns after it.
        last = request.edit and await current_turn(session, access.limits.page_items)
        return request.regenerate or (request.edit and last != earlier.turn_id)

    turn_id, new = await changes.submit(access, session, request.message, regenerates)
    stream = MessageStream(access, session, turn_id, Shown())
    if not new:
        await stream.catch_up()
    return _respond(stream)


async def _resume(incoming: Incoming) -> Response:
    """The reply from its start, which the client puts in the place of its own copy."""
    access = incoming.access
    if (session := await stored.existing(incoming, incoming.names["chat"])) is None:
        return Response(204)
    turn_id = await current_turn(session, access.limits.page_items)  # It may have ended unseen.
    if turn_id is None or (session.uid, turn_id) in _delivered:
        return Response(204)
    stream = MessageStream(access, session, turn_id, Shown())
    await stream.catch_up()
    return _respond(stream)


async def _messages(incoming: Incoming) -> Response:
    page = await stored.requested_page(incoming)
    found = [message for exchange in page.exchanges for message in messages(exchange)]
    if page.exchanges and (last := page.exchanges[-1].reply).turn.ended:
        remember(_delivered, (page.uid, last.record.id), None)
    return json_response({"messages": found, "before": page.before})


def _respond(stream: MessageStream) -> Response:
    async def run(write: Write) -> None:
        await stream.run(write)
        if stream.reply.turn.ended and not stream.stale:
            remember(_delivered, (stream.session.uid, stream.turn_id), None)

    return event_stream(run, stream.failure, HEADERS)


AI_SDK_ROUTES = (
    Route("POST", "/ai-sdk", _post),
    Route("GET", "/ai-sdk/{chat}/stream", _resume),
    Route("GET", "/ai-sdk/{chat}/messages", _messages),
    Route("POST", "/ai-sdk/{chat}/cancel", changes.cancel),
)
