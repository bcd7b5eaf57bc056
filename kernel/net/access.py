"""Who a token stands for, and the one way from a principal to a session."""

import hashlib
import hmac
import inspect
from collections.abc import Awaitable, Callable
from typing import Literal, TypeVar

from attrs import frozen

from ..core.errors import NotAuthorized, UnknownSession
from ..core.records import SessionInfo
from ..core.values import Json, check_name
from ..runtime.environment import random_id
from ..runtime.kernel import LocalKernel
from ..runtime.local_session import LocalSession

T = TypeVar("T")
Action = Literal["create", "list", "read", "send", "answer", "cancel", "set_directory", "fork", "delete"]
K = TypeVar("K")
V = TypeVar("V")

REMEMBERED_SESSIONS = 1024


@frozen
class Principal:
    """`allows(action, session_name, owner)` decides each action. Without it, only the owner may act."""

    name: str | None
    allows: Callable[[Action, str, str | None], bool | Awaitable[bool]] | None = None


Authorize = Callable[[str], Principal | str | Awaitable[Principal | str | None] | None]

# Whoever holds the server's own token.
OPERATOR = Principal(None, lambda action, name, owner: True)


async def _settled(value: T | Awaitable[T]) -> T:
    return await value if inspect.isawaitable(value) else value


def _fingerprint(token: str) -> bytes:
    """Of one length whatever the token's, so that comparing gives away neither content nor length."""
    return hashlib.sha256(token.encode()).digest()


async def identify(offered: str | None, token: str | None, authorize: Authorize | None) -> Principal | None:
    if not offered:
        return None
    if token is not None and hmac.compare_digest(_fingerprint(offered), _fingerprint(token)):
        return OPERATOR
    if authorize is None or not (found := await _settled(authorize(offered))):
        return None
    principal = found if isinstance(found, Principal) else Principal(found)
    check_name(principal.name, "the principal that `authorize` returned")
    return principal


def remember(memory: dict[K, V], key: K, value: V) -> None:
    """Note something about a session, forgetting the oldest note if there are too many."""
    if len(memory) >= REMEMBERED_SESSIONS:
        del memory[next(iter(memory))]
    memory[key] = value


def name_or_new(name: str | None) -> str:
    return random_id() if name is None else check_name(name, "the session's name")


class Access:
    """A kernel as one principal may use it. Sessions from here record that principal on what they do."""

    def __init__(self, kernel: LocalKernel, principal: Principal) -> None:
        self.principal = principal.name
        self._kernel = kernel
        self._allows = principal.allows
        self._known: dict[str, LocalSession] = {}

    def renew(self, principal: Principal) -> None:
        """Take the rules that the hook now gives for the same name."""
        self._allows = principal.allows

    async def open(self, name: str | None, *, create: bool = True, metadata: Json = None) -> LocalSession:
        """Open a session for reading, or create it. With no name, it gets a fresh one."""
        name = name_or_new(name)
        if create and not await self._may("create", name, self.principal):
            try:
                return await self.session(name, "read")
            except UnknownSession:
                raise self._refusal("create", name) from None
        session = await self._load(name, create, metadata)
        await self.check("read", session.name, session.owner)
        return session

    async def session(self, name: str, action: Action, uid: str | None = None) -> LocalSession:
        """An existing session, if `action` is allowed on it. With `uid`, not a later one of that name."""
        session = self._known.get(name) if type(name) is str else None
        if session is None or session.uid != uid:
            session = await self._load(check_name(name, "the session's name"), False, None)
        await self.check(action, name, session.owner)
        if uid is not None and session.uid != uid:
            raise UnknownSession(f"session {name!r} was deleted")
        return session

    async def sessions(self, *, after: str | None = None, limit: int = 100) -> list[SessionInfo]:
        if self._allows is None:
            return await self._kernel.sessions(after=after, limit=limit, owner=self.principal)
        found: list[SessionInfo] = []
        size = limit
        while True:
            page = await self._kernel.sessions(after=after, limit=size)
            found += [info for info in page if await self._may("list", info.name, info.owner)]
            if len(found) >= limit or len(page) < size:
                return found[:limit]
            after, size = page[-1].cursor, self._kernel.limits.page_items

    async def check(self, action: Action, name: str, owner: str | None) -> None:
        if not await self._may(action, name, owner):
            raise self._refusal(action, name)

    def _refusal(self, action: Action, name: str) -> NotAuthorized:
        return NotAuthorized(f"{self.principal!r} is not allowed the action {action!r} on session {name!r}")

    async def _may(self, action: Action, name: str, owner: str | None) -> bool:
        if self._allows is None:
            return owner == self.principal
        allowed: object = self._allows(action, name, owner)
        return allowed is True or await _settled(allowed) is True

    async def _load(self, name: str, create: bool, metadata: Json) -> LocalSession:
        session = await self._kernel.session(name, create=create, metadata=metadata, principal=self.principal)
        remember(self._known, name, session)
        return session
