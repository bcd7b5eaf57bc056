"""A conversation is a session whose name is a UUID. That name is its `conversationId` and its `sessionId`."""

import re
import uuid

from attrs import define

from ..core import values
from ..core.errors import NotAuthorized, UnknownSession
from ..core.values import Json
from ..net.access import REMEMBERED_SESSIONS, Action
from ..net.connection import Connection
from ..runtime.session import LocalSession
from .kinds import listed, trimmed
from .requests import Request

AGENT_NAME = "smooth-agent"
KEPT_FIELDS = ("agentId", "userName", "userEmail", "browserFingerprint", "metadata", "supports")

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

    def __init__(self, connection: Connection) -> None:
        self._access = connection.access
        self._limits = connection.limits
        self._known: dict[str, Conversation] = {}

    async def open(self, request: Request) -> tuple[Conversation, bool]:
        """Resume the conversation that the request names, or else begin one. True if it was resumed."""
        agent_id = values.check_name(request.required("agentId"), "'agentId'")
        kept = {name: request.fields[name] for name in KEPT_FIELDS if name in request.fields}
        values.encode(kept, "the session's details", self._limits.note_bytes)
        try:
            conversation, resumed = await self.find(request.text("conversationId")), True
            await conversation.session.info()  # It may have been deleted since this connection last used it.
        except UnknownSession:
            session = await self._access.open(str(uuid.uuid4()), metadata=kept)
            conversation, resumed = self._remember(Conversation(session, agent_id, [])), False
        conversation.agent_id = agent_id
        if isinstance(kept.get("supports"), list):
            conversation.supports = _capabilities(kept)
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
        await self._access.check(action, session.name, session.owner)

    async def _load(self, name: str) -> Conversation:
        if not is_conversation(name):
            raise UnknownSession
        session = await self._access.session(name, "read")
        created = (await session.info()).metadata
        # A session's metadata is fixed, so each message carries the capabilities then in force.
        latest = [turn.metadata for turn in (await session.snapshot(limit=1)).turns]
        declared = next((each for each in latest if field_of(each, "supports") is not None), created)
        agent_id = trimmed(field_of(created, "agentId"))
        return self._remember(Conversation(session, agent_id, _capabilities(declared)))

    def _remember(self, conversation: Conversation) -> Conversation:
        if len(self._known) >= REMEMBERED_SESSIONS:
            del self._known[next(iter(self._known))]
        self._known[conversation.session.name] = conversation
        return conversation


def _capabilities(metadata: Json) -> list[str]:
    return [each for each in listed(field_of(metadata, "supports")) if isinstance(each, str)]
