"""The one way from a principal to a session."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any, TypeVar

from ... import aio
from ...core.errors import KernelError, NotAuthorized, UnknownSession
from ...core.records import Ask, SessionInfo, SessionStatus
from ...core.values import Json, check_name, check_text
from ...runtime.environment import random_id
from ...runtime.kernel import LocalKernel
from ...runtime.local_session import LocalSession
from ..errors import InternalError
from .listing import Page, scan
from .principals import IMPLIED, OPERATOR, Action, Principal

T = TypeVar("T")
K = TypeVar("K")

REMEMBERED = 1024


async def settled(hook: Callable[..., Any], value: Any) -> Any:
    """What a hook returned, awaited on the hook's own loop if need be. A plain answer costs no crossing."""
    return (
        await aio.call(wraps(hook)(lambda: value), side=aio.side_of(hook))
        if inspect.isawaitable(value)
        else value
    )


def remember(memory: dict[K, T], key: K, value: T) -> None:
    """Note something, forgetting the oldest note if there are too many."""
    if len(memory) >= REMEMBERED:
        del memory[next(iter(memory))]
    memory[key] = value


def name_or_new(name: str | None) -> str:
    return random_id() if name is None else check_name(name, "the session's name")


class Access:
    """A kernel as one principal may use it. Sessions from here record that principal on what they do."""

    def __init__(self, kernel: LocalKernel, principal: Principal) -> None:
        self.principal = principal
        self.operator = principal is OPERATOR
        self.limits = kernel.limits
        self._kernel = kernel
        self._known: dict[str, LocalSession] = {}

    @property
    def agents(self) -> list[str]:
        """Those that it may create sessions for."""
        given = self.principal.agents
        return [name for name in self._kernel.agents if given is None or name in given]

    @property
    def roots(self) -> list[str]:
        return list(self._kernel.roots)

    def public(self, error: Exception) -> KernelError:
        """What a client may be told. Anything unexpected goes to the log, and no further."""
        if isinstance(error, KernelError):
            return error
        return InternalError(self._kernel.report(error, "answering a request"))

    async def open(
        self, name: str | None, *, create: bool = True, metadata: Json = None, agent: str | None = None
    ) -> LocalSession:
        """Open a session for reading, or create it. With no name, it gets a fresh one."""
        name, refusal = name_or_new(name), None
        if create and agent is None and self.principal.agents is not None:
            with suppress(UnknownSession):
                return await self.session(name, "read")
            agent = next(iter(self.agents), None)  # Its own default, which may not be the kernel's.
        try:
            if create:
                await self.check_create(name, agent)
        except NotAuthorized as error:
            create, refusal = False, str(error)
        try:
            session = await self._load(name, create=create, metadata=metadata, agent=agent)
        except UnknownSession:
            if refusal is None:
                raise
            raise NotAuthorized(refusal) from None
        await self.check("read", session)
        return session

    async def session(self, name: str, action: Action, uid: str | None = None) -> LocalSession:
        """An existing session, if `action` is allowed on it. With `uid`, not a later one of that name."""
        session = self._known.get(name) if type(name) is str else None
        if session is None or session.uid != uid:
            session = await self._load(check_name(name, "the session's name"), create=False)
        await self.check(action, session)
        if uid is not None and session.uid != uid:
            raise UnknownSession(f"session {name!r} was deleted")
        return session

    async def check(self, action: Action, session: LocalSession) -> None:
        if self.operator:
            return
        if not await self._may(action, session.name, session.owner):
            raise self._refusal(action, session.name)
        if action in IMPLIED:
            await self.check(IMPLIED[action], session)

    async def check_create(self, name: str, agent: str | None) -> None:
        if not await self._may("create", name, self.principal.name):
            raise self._refusal("create", name)
        if (
            self.principal.agents is not None
            and (agent := agent or self._kernel.agents[0]) not in self.agents
        ):
            raise NotAuthorized(
                f"{self.principal.name!r} may not create sessions for the agent {agent!r:.80}"
            )

    async def metrics(self) -> str:
        if not self.operator:
            raise NotAuthorized("metrics need the server's own token")
        return await self._kernel.metrics()

    async def sessions(
        self, after: str | None, limit: int, status: SessionStatus | None = None, search: str = ""
    ) -> Page[SessionInfo]:
        sought = check_text(search, "the search", 1024).casefold()

        async def read(after: str | None, limit: int) -> list[SessionInfo]:
            return await self._kernel.sessions(after=after, limit=limit, owner=self._owner, status=status)

        async def keep(info: SessionInfo) -> bool:
            found = sought in info.name.casefold() or sought in (info.title or "").casefold()
            return found and await self._may("list", info.name, info.owner)

        return await scan(read, keep, after, limit, self.limits)

    async def asks(self, after: str | None, limit: int, answerable: bool) -> Page[Ask]:
        async def read(after: str | None, limit: int) -> list[Ask]:
            return await self._kernel.asks(after=after, limit=limit, owner=self._owner)

        async def keep(ask: Ask) -> bool:
            if answerable and not await self.may_answer(ask):
                return False
            return await self._may("read", ask.session or "", ask.owner)

        return await scan(read, keep, after, limit, self.limits)

    async def title(self, name: str) -> str | None:
        try:
            return (await (await self.session(name, "read")).info()).title
        except (UnknownSession, NotAuthorized):
            return None

    async def may_answer(self, ask: Ask) -> bool:
        """For one from `asks`."""
        if not self.operator and ask.approver is not None and ask.approver not in self.principal.roles:
            return False
        return await self._may("answer", ask.session or "", ask.owner)

    @property
    def _owner(self) -> str | None:
        """The only owner whose sessions it can see, if there is just one."""
        return self.principal.name if self.principal.allows is None else None

    def _refusal(self, action: Action, name: str) -> NotAuthorized:
        return NotAuthorized(
            f"{self.principal.name!r} is not allowed the action {action!r} on session {name!r}"
        )

    async def _may(self, action: Action, name: str, owner: str | None) -> bool:
        if (allows := self.principal.allows) is None:
            return self.operator or owner == self.principal.name
        allowed: object = allows(action, name, owner)
        return allowed is True or await settled(allows, allowed) is True

    async def _load(self, name: str, **options: Json) -> LocalSession:
        who = self.principal
        session = await self._kernel.session(name, principal=who.name, roles=who.roles, **options)
        remember(self._known, name, session)
        return session
