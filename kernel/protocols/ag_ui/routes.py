"""The routes for `HttpAgent`."""

from ...core.errors import StaleAsk, UnknownTurn
from ...core.events import TurnAccepted, owning_turn
from ...net.http.messages import Response, event_stream, json_response, sse
from ...net.server.routing import Incoming, Route
from ...runtime.local_session import LocalSession
from ..chat import changes, stored
from ..chat.following import Shown
from ..turns import current_turn
from . import requests
from .messages import interrupt, messages
from .run import Run


async def _post(incoming: Incoming) -> Response:
    access = incoming.access
    request = requests.read(incoming.json(), access.limits)
    thread, message = request.ids["threadId"], request.message
    if request.resume:
        session = await access.session(thread, "read")
        run = await _resume(incoming, session, request)
        if message is not None and await _asks_for_more(run, request, message):
            run = await _submit(incoming, session, request, message)
            run.stale = True  # The client has not seen how the interrupted turn went on.
    elif message is not None:
        session = await access.open(thread, agent=incoming.request.query.get("agent"))
        run = await _submit(incoming, session, request, message)
    elif (joined := await _join(incoming, request)) is not None:
        run = joined
    else:
        events = ({"type": kind} | request.ids for kind in ("RUN_STARTED", "RUN_FINISHED"))
        return Response(200, b"".join(map(sse, events)), "text/event-stream")
    return event_stream(run.run, run.failure)


async def _submit(
    incoming: Incoming, session: LocalSession, request: requests.RunInput, message: changes.Message
) -> Run:
    async def regenerates(earlier: TurnAccepted) -> bool:
        """The protocol has no word for it: the client drops the reply, and starts another run."""
        return not isinstance(earlier.metadata, dict) or earlier.metadata.get("runId") != request.ids["runId"]

    turn_id, new = await changes.submit(incoming.access, session, message, regenerates)
    run = Run(incoming, session, turn_id, Shown(), request)
    if not new:
        await run.catch_up()
    return run


async def _resume(incoming: Incoming, session: LocalSession, request: requests.RunInput) -> Run:
    first = request.resume[0].ask_id
    run = Run(incoming, session, owning_turn(first), request.shown, request)
    try:
        await run.catch_up({entry.ask_id for entry in request.resume})
    except UnknownTurn:
        raise StaleAsk(f"there is no interrupt {first!r}") from None
    answers = []
    for entry in request.resume:
        if (state := run.reply.turn.asks.get(entry.ask_id)) is None:
            raise StaleAsk(f"there is no interrupt {entry.ask_id!r}")
        # Cancelling is a client's only way to let go of an interrupt that was settled without it.
        if not entry.cancelled or state.settled is None:
            answers.append(entry.answer_to(state.ask))
    if answers:
        await changes.answer(incoming.access, session, answers)
        await run.catch_up()
    return run


async def _asks_for_more(run: Run, request: requests.RunInput, message: changes.Message) -> bool:
    """Whether it is new, edited or regenerated after Stop, and not just the last that the client has."""
    record = run.reply.record
    stopped = record.status == "cancelled" and all(entry.cancelled for entry in request.resume)
    return (
        stopped or message.text != record.input or await changes.turn_of(run.session, message.id) != record.id
    )


async def _join(incoming: Incoming, request: requests.RunInput) -> Run | None:
    """Go on with the reply that the client has part of, or else give it the whole thread."""
    access = incoming.access
    if (session := await stored.existing(incoming, request.ids["threadId"])) is None:
        return None
    if (turn_id := await current_turn(session, access.limits.page_items)) is None:
        return None
    run = Run(incoming, session, turn_id, request.shown, request)
    has = (*request.shown.lengths, *request.shown.headings)
    run.stale = not has or not all(id.startswith(turn_id) for id in has)
    await run.catch_up()
    return run


async def _messages(incoming: Incoming) -> Response:
    page = await stored.requested_page(incoming)
    asks = [interrupt(ask) for each in page.exchanges for ask in each.reply.turn.open_asks.values()]
    return json_response({"messages": messages(page), "interrupts": asks, "before": page.before})


AG_UI_ROUTES = (
    Route("POST", "/ag-ui", _post),
    Route("GET", "/ag-ui/{chat}/messages", _messages),
    Route("POST", "/ag-ui/{chat}/cancel", changes.cancel),
)
