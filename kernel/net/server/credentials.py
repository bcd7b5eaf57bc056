"""From a request's token or cookie to its principal, at the start and for as long as it stays connected."""

import hashlib
import hmac
import secrets
import traceback
from collections.abc import Awaitable, Callable

import trio
from attrs import evolve

from ...core.errors import InvalidInput
from ...core.values import check_name
from ...runtime.kernel import LocalKernel
from ..http.messages import Refusal, Request
from ..websocket.sockets import subprotocol_token
from ..wire import check_token
from .access import Access, settled
from .principals import OPERATOR, Principal

RECHECK_SECONDS = 60
# Anything shorter is no secret, and is found all over a traceback.
SECRET_CHARACTERS = 4

Found = Principal | str | Awaitable[Principal | str | None] | None
Authorize = Callable[[str], Found]
Authenticate = Callable[[Request], Found]


class Credentials:
    def __init__(
        self,
        kernel: LocalKernel,
        token: str | None,
        authorize: Authorize | None,
        authenticate: Authenticate | None,
    ) -> None:
        if not isinstance(kernel, LocalKernel):
            raise InvalidInput(
                f"a server needs the kernel that `open_kernel` yields, not {type(kernel).__name__}"
            )
        for name, hook, of in (("authorize", authorize, "token"), ("authenticate", authenticate, "request")):
            if hook is not None and not callable(hook):
                raise InvalidInput(f"{name} must be a function of a {of}, not {type(hook).__name__}")
        if token is None and authorize is None and authenticate is None:
            token = secrets.token_urlsafe(24)
        self.token = None if token is None else check_token(token)
        self._kernel, self._authorize, self._authenticate = kernel, authorize, authenticate

    async def identify(self, request: Request) -> Principal:
        """Raises a `Refusal`: 401 for a stranger, and 500 if a hook fails."""
        offered = _token_in(request)
        if offered and self.token and hmac.compare_digest(_fingerprint(offered), _fingerprint(self.token)):
            return OPERATOR
        try:
            with trio.fail_after(self._kernel.limits.handshake_seconds):
                principal = await self._ask_hooks(offered, request)
        except Exception as error:
            told = self._kernel.report(
                _without(error, [offered or "", *request.cookies.values()]), "signing in"
            )
            raise Refusal(500, f"the server could not check the token: {told}") from None
        if principal is None:
            reason = "the token was refused" if offered else "a token is required"
            raise Refusal(401, reason, {"www-authenticate": "Bearer"})
        return principal

    async def lapse(self, request: Request, access: Access) -> Refusal:
        """Wait until the request no longer stands for this principal. A connection must not outlast that."""
        while True:
            await trio.sleep(RECHECK_SECONDS)
            try:
                now = await self.identify(request)
            except Refusal as refusal:
                return refusal
            if evolve(now, allows=None) != evolve(access.principal, allows=None):
                return Refusal(409, "the token now stands for someone else, or for other roles")
            access.principal = now

    async def _ask_hooks(self, token: str | None, request: Request) -> Principal | None:
        found = await settled(self._authorize, self._authorize(token)) if token and self._authorize else None
        if not found and self._authenticate:
            found = await settled(self._authenticate, self._authenticate(request))
        if not found:
            return None
        principal = found if isinstance(found, Principal) else Principal(found)
        check_name(principal.name, "the principal that the hook returned")
        return principal


def _token_in(request: Request) -> str | None:
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return credentials.strip()
    return subprotocol_token(request) or request.query.get("token")


def _fingerprint(token: str) -> bytes:
    """Of one length whatever the token's, so that comparing gives away neither content nor length."""
    return hashlib.sha256(token.encode()).digest()


def _without(error: Exception, hidden: list[str]) -> Exception:
    """A stand-in of the same name, whose text is the traceback with the client's secrets taken out."""
    trace = "".join(traceback.format_exception(error))
    for secret in sorted(hidden, key=len, reverse=True):
        if len(secret) >= SECRET_CHARACTERS:
            trace = trace.replace(secret, "[token]").replace(repr(secret)[1:-1], "[token]")
    stand_in: Exception = type(type(error).__name__, (Exception,), {})(trace)
    return stand_in
