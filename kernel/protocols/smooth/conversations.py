"""A conversation is a session whose name is a UUID. That name is its `conversationId` and its `sessionId`."""

import re
import uuid

from attrs import define

from ...core import values
from ...core.errors import NotAuthorized, UnknownSession
from ...core.records import SessionInfo
from ...core.values import Json
from ...net.server.access import remember
from ...net.server.connection import Connection
from ...net.server.principals import Action
from ...runtime.local_session import LocalSession
from .kinds import trimmed
from .requests import Request

AGENT_NAME = "smooth-agent"
KEPT_FIELDS = ("agentId", "userName", "userEmail", "browserFingerprint", "metadata", "supports")
# How far back a resume looks for a message in this protocol.
EARLIER_TURNS = 16

# A session's metadata is fixed, so capabilities are stored with each message. Until the next message, those
# declared on a resume wait here: by the session's uid and the principal, with the session's count of turns.
Declarations = dict[tuple[str, str | None], tuple[int, list[str]]]

is_conversation = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}").fullmatch


def field_of(metadata: Json, name: str) -> Json:
    """Other protocols reach the same sessions, so metadata may have any shape."""
    return metadata.get(name) if isinstance(metadata, dict) else None


@define
class Conversation:
    session: LocalSession
    agent_id: str
    supports: list[str]

    def describe(self) -> dict[str, Json]:
        name = self.session.name
        agent = str(uuid.uuid5(uuid.UUID(name), "agent"))
        return {
            "sessionId": name,
            "conversationId": name,
            "agentId": self.agent_id or agent,
            "agentName": AGENT_NAME,
            "userParticipantId": str(uuid.uuid5(uuid.UUID(name), "user")),
            "agentParticipantId": agent,
        }


class Conversations:
    """Those that one connection has used."""

    def __init__(self, connection: Connection, declarations: Declarations) -> None:
        self._declarations = declarations
        self._access = connection.access
        self._limits = connection.limits
        self._known: dict[str, Conversation] = {}

    async def open(self, request: Request) -> tuple[Conversation, bool]:
        """Resume the conversation that the request names, or else begin one. True if it was resumed."""
        agent_id = values.check_name(request.required("agentId"), "'agentId'")
        kept = {name: request.fields[name] for name in KEPT_FIELDS if name in request.fields}
        values.encode(kept, "the session's details", self._limits.note_bytes)
        try:
            conversation, resumed = await self._resume(request.text("conversationId"), kept), True
        except UnknownSession:
            session = await self._access.open(str(uuid.uuid4()), metadata=kept)
            conversation, resumed = Conversation(session, agent_id, _capabilities(kept) or []), False
            remember(self._known, session.name, conversation)
        conversation.agent_id = agent_id
        return conversation, resumed

    async def find(self, name: str) -> Conversation:
        """One that the principal may not read looks just like one that does not exist."""
        try:
            if (known := self._known.get(name)) is None:
                return await self._load(name)
            await self._access.session(name, "read", known.session.uid)
            return known
        except (NotAuthorized, UnknownSession):
            self._known.pop(name, None)
            raise UnknownSession(f"there is no session {name!r:.80}") from None

    async def allow(self, action: Action, session: LocalSession) -> None:
        await self._access.check(action, session)

    async def _resume(self, name: str, kept: dict[str, Json]) -> Conversation:
        self._known.pop(name, None)  # It may have changed, or gone, since this connection last used it.
        conversation = await self.find(name)
        if (declared := _capabilities(kept)) is not None:
            session, conversation.supports = conversation.session, declared
            turns = (await session.info()).turns
            remember(self._declarations, (session.uid, session.principal), (turns, declared))
        return conversation

    async def _load(self, name: str) -> Conversation:
        if not is_conversation(name):
            raise UnknownSession
        session = await self._access.session(name, "read")
        info = await session.info()
        agent_id = trimmed(field_of(info.metadata, "agentId"))
        conversation = Conversation(session, agent_id, await self._inherited(session, info))
        remember(self._known, name, conversation)
        return conversation

    async def _inherited(self, session: LocalSession, info: SessionInfo) -> list[str]:
        turns, waiting = self._declarations.get((session.uid, session.principal), (None, []))
        if turns == info.turns:
            return waiting
        for limit in (1, min(EARLIER_TURNS, self._limits.page_items)):
            for turn in reversed((await session.snapshot(limit=limit)).turns):
                if (declared := _capabilities(turn.metadata)) is not None:
                    return declared
        return _capabilities(info.metadata) or []


def _capabilities(metadata: Json) -> list[str] | None:
    declared = field_of(metadata, "supports")
    return [each for each in declared if isinstance(each, str)] if isinstance(declared, list) else None
