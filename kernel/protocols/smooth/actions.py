"""One connection's actions. They are answered in the order that they came."""

import contextlib
import uuid
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial

import trio

from ...core import values
from ...core.errors import InvalidAnswer, InvalidInput, SessionBusy, StaleAsk, UnknownSession
from ...core.records import Ask
from ...core.values import Json
from ...net.server.connection import Connection, Protocol
from ...runtime.local_session import LocalSession
from . import history, outgoing, prompts
from .conversations import Conversations, Declarations
from .joining import request_id_of, turn_under_way
from .outgoing import Refusal
from .relay import Relay
from .requests import Request

MOST_MESSAGES, MOST_CONVERSATIONS = 100, 200
KEEPALIVE_SECONDS = 30
REMEMBERED_TURNS = 16


class Actions:
    def __init__(self, connection: Connection, declarations: Declarations) -> None:
        self._connection = connection
        self._send = connection.send
        self._conversations = Conversations(connection, declarations)
        # The turns that this connection follows, by session. At most one of them is its own.
        self._relays: dict[str, Relay] = {}
        self._own: Relay | None = None
        self._ended: deque[str] = deque(maxlen=REMEMBERED_TURNS)
        self._confirming: trio.Event | None = None
        self._keeping_alive = False

    async def receive(self, message: str) -> None:
        request = Request()
        try:
            request.read(message)
            action = request.required("action")
            if action == "confirm_tool_action":
                return self._bind_confirmation(request)
            await self._after_confirmations()
            if (handler := _HANDLERS.get(action)) is None:
                raise Refusal("UNSUPPORTED_ACTION", f"this server has no action {action!r:.80}")
            await handler(self, request)
        except Exception as error:
            await self._after_confirmations()
            self._send(outgoing.error(request.id, error, self._connection.access))

    async def ping(self, request: Request) -> None:
        self._send(outgoing.pong(request.id))

    async def verify_otp(self, request: Request) -> None:
        raise Refusal("UNSUPPORTED_ACTION", "this server sends no one-time passwords, so it checks none")

    # Conversations

    async def create_conversation_session(self, request: Request) -> None:
        conversation, resumed = await self._conversations.open(request)
        self._send(outgoing.response(request.id, "Session created", conversation.describe()))
        if relay := self._relays.get(conversation.session.name):
            relay.show_again()
        elif resumed:
            await self._follow(conversation.session)

    async def get_session(self, request: Request) -> None:
        conversation = await self._conversations.find(request.required("sessionId"))
        info = await conversation.session.info()
        self._send(outgoing.response(request.id, "Session", conversation.describe() | {"status": "active"}))
        if info.busy:
            await self._follow(conversation.session)

    async def get_conversation_messages(self, request: Request) -> None:
        conversation = await self._conversations.find(request.required("sessionId"))
        # The published Python client calls the cursor `before`.
        cursor = request.text("cursor") or request.text("before")
        limit = request.limit(min(MOST_MESSAGES, self._connection.limits.page_items))
        page = await history.messages(conversation.session, cursor, limit)
        self._send(outgoing.response(request.id, "ConversationMessages", page))

    async def list_conversations(self, request: Request) -> None:
        access, most = self._connection.access, self._connection.limits.page_items
        cursor, query = request.text("cursor"), request.text("query")
        values.check_text(query, "'query'", self._connection.limits.note_bytes)
        page = await history.conversations(access, cursor, query, request.limit(MOST_CONVERSATIONS), most)
        self._send(outgoing.response(request.id, "Conversations", page))

    # Turns

    async def send_message(self, request: Request) -> None:
        if self._own is not None:
            raise SessionBusy("this connection has a turn under way: wait for it, or cancel it")
        request.id = request.id or str(uuid.uuid4())
        conversation = await self._conversations.find(request.required("sessionId"))
        session, stream = conversation.session, request.fields.get("stream") is not False
        text, images, metadata = request.message()
        if skill := request.text("skill"):
            raise Refusal("SKILL_NOT_FOUND", f"this server has no skills, so none is {skill!r:.80}")
        await self._conversations.allow("send", session)
        metadata |= {"requestId": request.id, "supports": conversation.supports}
        try:
            turn_id = await session.send(text, if_busy="reject", images=images, metadata=metadata)
        except SessionBusy as error:
            # The client may know nothing of that turn, which may be waiting for its answer.
            self._send(outgoing.error(request.id, error, self._connection.access))
            await self._follow(session)
            return
        if earlier := self._relays.get(session.name):
            await earlier.over.wait()
        self._send(outgoing.response(request.id, "Processing your request...", {}, 202))
        self._own = self._start(Relay(self._connection, session, turn_id, request.id, stream))

    async def cancel(self, request: Request) -> None:
        named = [relay for relay in self._relays.values() if relay.request_id == request.id]
        relay = named[-1] if named and self._own not in named else self._own
        name = request.text("sessionId")
        if relay is None and name:
            with contextlib.suppress(UnknownSession):
                relay = await self._follow((await self._conversations.find(name)).session)
        elif relay is None:
            relay = next(reversed(self._relays.values()), None)
        if relay is not None and not self._is_late(request, relay):
            await self._conversations.allow("cancel", relay.session)
            await relay.session.cancel(relay.turn_id)
            await relay.over.wait()

    def _is_late(self, request: Request, relay: Relay) -> bool:
        """Whether it was meant for a turn that has ended, and must not touch this one."""
        return request.id != relay.request_id and request.id in self._ended

    async def _follow(self, session: LocalSession) -> Relay | None:
        """Pass on the session's running turn, whoever began it."""
        if relay := self._relays.get(session.name):
            return relay
        most = self._connection.limits.page_items
        if (found := await turn_under_way(session, most)) is None:
            return None
        record = found[0].record
        # A client that has reconnected may still hold a message for one of these.
        earlier = await session.snapshot(before=record.id, limit=min(REMEMBERED_TURNS, most))
        self._ended.extend(map(request_id_of, earlier.turns))
        relay = self._start(Relay(self._connection, session, record.id, request_id_of(record), stream=True))
        relay.join(*found)
        return relay

    def _start(self, relay: Relay) -> Relay:
        if not self._keeping_alive:
            self._connection.watch(self._keep_alive)
            self._keeping_alive = True
        self._connection.watch(partial(relay.run, self._leave))
        self._relays[relay.session.name] = relay
        return relay

    def _leave(self, relay: Relay) -> None:
        del self._relays[relay.session.name]
        self._ended.append(relay.request_id)
        if self._own is relay:
            self._own = None

    async def _keep_alive(self) -> None:
        while True:
            await trio.sleep(KEEPALIVE_SECONDS)
            await self._connection.room()
            for relay in self._relays.values():
                self._send(outgoing.keepalive(relay.request_id))

    # Answers

    def _bind_confirmation(self, request: Request) -> None:
        """Binds it on arrival and reads on, so that a double click cannot reach the next prompt."""
        name = request.required("sessionId")
        if not isinstance(request.fields.get("approved"), bool):
            raise InvalidInput("the request needs 'approved', true or false")
        relay, ask, in_doubt = self._relays.get(name), None, False
        if relay is not None and not self._is_late(request, relay):
            ask, in_doubt = relay.take_confirmation()
        earlier, done = self._confirming, trio.Event()
        self._confirming = done

        async def in_turn() -> None:
            if earlier is not None:
                await earlier.wait()
            try:
                await self._confirm(request, relay, ask)
            except Exception as error:
                # A client takes an error that names its turn as the end of that turn.
                going_on = in_doubt and relay is not None and request.id == relay.request_id
                self._send(outgoing.error(None if going_on else request.id, error, self._connection.access))
                if relay is not None and (ask or in_doubt):
                    relay.show_again()
            finally:
                done.set()

        self._connection.spawn(in_turn)

    async def _after_confirmations(self) -> None:
        if self._confirming is not None:
            await self._confirming.wait()
            self._confirming = None

    async def _confirm(self, request: Request, relay: Relay | None, ask: Ask | None) -> None:
        if relay is not None and ask is not None:
            approved = request.fields["approved"]
            message = "Tool action approved" if approved else "Tool action rejected"
            with contextlib.suppress(StaleAsk):
                return await self._answer(request, relay, ask, approved, message, {"approved": approved})
        raise Refusal(
            "NO_PENDING_CONFIRMATION", "no open confirmation matches this answer, so it did nothing"
        )

    async def submit_interaction(self, request: Request) -> None:
        request_id, name, id = map(request.required, ("requestId", "sessionId", "interactionId"))
        relay = await self._follow((await self._conversations.find(name)).session)
        none_open = partial(Refusal, "NO_PENDING_INTERACTION", "this session has no open interaction")
        if relay is None or not (asks := relay.interactions()):
            raise none_open()
        if (ask := asks.get(id)) is None or request.text("kind") not in ("", prompts.card(ask)[0]):
            raise Refusal(
                "INTERACTION_MISMATCH", "the open interaction has another id, or is of another kind"
            )
        data: Json = {"interactionId": id, "kind": prompts.card(ask)[0]}
        if request.fields.get("declined") is True:
            value, problems, message = None, None, "Interaction declined"
            data["declined"] = True
        elif isinstance(given := request.fields.get("values"), dict):
            values.encode(given, "'values'", self._connection.limits.argument_bytes)
            (value, problems), message = prompts.answer(ask, given), "Interaction submitted"
            data["values"] = value
        else:
            raise InvalidInput("the request needs 'values', an object, unless 'declined' is true")
        try:
            if not problems:
                return await self._answer(request, relay, ask, value, message, data)
        except InvalidAnswer as error:
            problems = list(error.errors.items())
        except StaleAsk:
            raise none_open() from None
        self._send(prompts.invalid(request.id or request_id, ask, problems))

    async def _answer(
        self, request: Request, relay: Relay, ask: Ask, value: Json, message: str, data: Json
    ) -> None:
        with relay.answering(ask):
            await self._conversations.allow("answer", relay.session)
            await relay.session.answer(ask.id, value)
            self._send(outgoing.response(request.id, message, {"sessionId": relay.session.name, **data}))


_HANDLERS: dict[str, Callable[[Actions, Request], Awaitable[None]]] = {
    handler.__name__: handler
    for handler in (
        Actions.cancel,
        Actions.create_conversation_session,
        Actions.get_conversation_messages,
        Actions.get_session,
        Actions.list_conversations,
        Actions.ping,
        Actions.send_message,
        Actions.submit_interaction,
        Actions.verify_otp,
    )
}

_DECLARATIONS: Declarations = {}

PROTOCOL = Protocol("/ws", lambda connection: Actions(connection, _DECLARATIONS).receive)
