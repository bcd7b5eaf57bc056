"""A call of one of the native protocol's methods, whichever transport it came by."""

import typing
from collections.abc import Awaitable, Callable
from typing import Literal, NamedTuple

from ...core.errors import InvalidInput
from ...core.values import Json
from ...runtime.local_session import LocalSession
from .access import Access
from .allowance import Allowance
from .principals import Action
from .rpc import Id, Request

# Answered at once; carried out even if the caller leaves; a read; or one that lasts as a subscription does.
Pace = Literal["instant", "change", "read", "watch"]
Handler = Callable[..., Awaitable[Json]]


class Subscriptions(typing.Protocol):
    """The part of the protocol that needs the server to speak first."""

    def check_free(self, id: Id) -> None:
        """Raise unless a request with this id can subscribe."""

    async def feed(
        self, request: Request, session: LocalSession, after: int | None, turn: str | None
    ) -> None:
        """Answer the request, and then send events until there are no more."""

    async def follow(self, request: Request, session: LocalSession, turn: str) -> None:
        """Feed an answered request in the background."""

    async def withdraw(self, id: Id) -> None: ...


class Method(NamedTuple):
    handler: Handler
    pace: Pace
    action: Action | None
    allowed: frozenset[str]
    required: frozenset[str]


class Call:
    """One request, from its checks to its reply."""

    __slots__ = ("_method", "access", "allowance", "pace", "request", "session", "subscriptions")
    session: LocalSession

    def __init__(
        self,
        method: Method,
        request: Request,
        access: Access,
        allowance: Allowance,
        subscriptions: Subscriptions,
    ) -> None:
        if type(params := request.params) is not dict:
            raise InvalidInput("params must be an object")
        if not method.required <= params.keys():
            raise InvalidInput(f"missing params: {', '.join(sorted(method.required - params.keys()))}")
        if not params.keys() <= method.allowed:
            raise InvalidInput(f"unknown params: {sorted(params.keys() - method.allowed)!r:.200}")
        self.request, self.access, self.allowance = request, access, allowance
        self.subscriptions, self._method, self.pace = subscriptions, method, method.pace

    async def authorize(self) -> None:
        if (action := self._method.action) is not None:
            params = self.request.params
            self.session = await self.access.session(params.pop("session"), action, params.pop("uid", None))
            if params.get("subscribe") is True:
                await self.access.check("read", self.session)
            if params.get("if_busy") == "interrupt":
                await self.access.check("cancel", self.session)

    async def run(self) -> None:
        request, handler = self.request, self._method.handler
        try:
            if self.pace == "read":
                async with self.allowance.reads:
                    await request.reply(await handler(self, **request.params))
            else:
                await request.reply(await handler(self, **request.params))
        except Exception as error:
            await request.refuse(self.access.public(error))
