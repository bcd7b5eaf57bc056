"""Keeps a client connected: it dials, probes a silent link, and backs off between tries.

connecting -> connected -> backoff -> connecting ...
connecting -> blocked, when the token is refused; `set_token` or `probe` tries again
any state  -> closed
"""

import math
import ssl
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Literal, Self
from urllib.parse import urlsplit

import trio
from attrs import Factory, evolve, field, frozen
from trio_websocket import ConnectionRejected

from ... import aio
from ...core.backoff import Backoff
from ...core.codec import from_json
from ...core.errors import InvalidInput, KernelClosed, KernelError, NotAuthorized, describe
from ...core.limits import Limits
from ...core.values import Json
from ...exception_groups import plain_errors
from ..errors import Unreachable
from ..websocket.link import Link
from ..websocket.sockets import TOO_LONG
from ..wire import STATED_LIMITS, VERSION, WHOLE_BYTES, check_tls, check_token
from .channel import Channel, Lost

State = Literal["connecting", "connected", "backoff", "blocked", "closed"]
Dial = Callable[[], Awaitable[trio.abc.Stream]]

SILENCE_SECONDS = PROBE_SECONDS = 5
# After a deadline, lets the reader see what came while this process was too busy to look.
GRACE_SECONDS = 0.05
# A client that only listens still speaks this often, for a server whose pings are stuck behind its events.
SPEAK_SECONDS = 15
CONNECT_SECONDS = 10
BACKOFF = Backoff(0.5, 15, spread=1 / 3)
# A connection that lasts this long resets the backoff.
LASTING_SECONDS = 10


@frozen
class Address:
    host: str
    port: int
    authority: str
    tls: ssl.SSLContext | None
    target: str = field(repr=False)
    token: str | None = field(repr=False)

    @classmethod
    def parse(cls, url: str, token: str | None, tls: ssl.SSLContext | None) -> Self:
        try:
            parts = urlsplit(url)
            host, port, secure = parts.hostname, parts.port, parts.scheme == "wss"
            if not host or parts.scheme not in ("ws", "wss") or not url.isascii() or " " in url:
                raise ValueError
        except (ValueError, TypeError, AttributeError):
            raise InvalidInput("the server's URL must look like ws://HOST:PORT or wss://HOST:PORT") from None
        check_tls(tls, server=False)
        if tls is not None and not secure:
            raise InvalidInput("tls was given, but the URL begins ws:// and not wss://")
        return cls(
            host,
            (443 if secure else 80) if port is None else port,
            parts.netloc.rpartition("@")[2],
            tls or (ssl.create_default_context() if secure else None),
            (parts.path or "/") + (f"?{parts.query}" if parts.query else ""),
            None if token is None else check_token(token),
        )

    async def dial(self) -> trio.abc.Stream:
        return await trio.open_tcp_stream(self.host, self.port)


@frozen
class Welcome:
    """What `hello` says of this client."""

    principal: str | None
    roles: list[str] = Factory(list)
    agents: list[str] = Factory(list)
    roots: list[str] = Factory(list)


class Supervisor:
    def __init__(
        self,
        address: Address,
        dial: Dial,
        jitter: Callable[[], float],
        patience: float,
        on_state: Callable[[State], object] | None,
    ) -> None:
        self.state: State = "connecting"
        self.limits = Limits()
        self.welcome = Welcome(None)
        self.patience = patience
        self._address, self._dial, self._jitter, self._on_state = address, dial, jitter, on_state
        self._channel: Channel | None = None
        self._problem: KernelError = Unreachable("the connection was lost")
        self._changed, self._poked = trio.Event(), trio.Event()
        self._scope, self._attempting = trio.CancelScope(), trio.CancelScope()

    def probe(self) -> None:
        self._poked.set()
        if self.state == "blocked":
            self._enter("connecting")  # At once, so that the caller's next call waits and does not raise.

    def set_token(self, token: str) -> None:
        self._address = evolve(self._address, token=check_token(token))
        self._attempting.cancel()
        if self._channel:
            self._channel.report("the token was changed")
        self.probe()

    def close(self) -> None:
        if self.state == "connected" and self._channel:
            self._channel.link.close()
        else:
            self._scope.cancel()
        self._enter("closed")

    async def channel(self, deadline: float) -> Channel:
        """The live connection, waiting for one until `deadline`."""
        while True:
            if self.state == "closed":
                raise KernelClosed("the client has closed")
            if self.state == "blocked":
                raise NotAuthorized(str(self._problem))
            if self._channel and not self._channel.lost:
                return self._channel
            if trio.current_time() >= deadline:
                raise Unreachable(f"gave up after {self.patience:g} s: {self._problem}")
            with trio.move_on_at(deadline):
                await self._changed.wait()

    def deadline(self) -> float:
        """For one that finds the server away now."""
        return trio.current_time() + self.patience

    @aio.either_side
    async def call(self, method: str, params: Json) -> Json:
        """Every request is safe to repeat, so one that loses its connection is sent again."""
        await trio.lowlevel.checkpoint_if_cancelled()
        channel, deadline = await self.channel(self.deadline()), None
        while True:
            try:
                return await channel.call(method, params)
            except Lost:
                deadline = deadline or self.deadline()
                channel = await self.channel(deadline)

    async def started(self) -> None:
        """Wait for the first connection. If that fails, nothing is retried."""
        while self.state == "connecting":
            await self._changed.wait()
        if self._channel is None:
            raise self._problem

    async def run(self) -> None:
        failures = 0
        try:
            with self._scope:
                while True:
                    self._enter("connecting")
                    before, address = self._channel, self._address
                    self._problem = await self._attempt()
                    if self.state == "closed":
                        return
                    if (
                        self._channel
                        and self._channel is not before
                        and self._channel.lasted >= LASTING_SECONDS
                    ):
                        failures = 0
                    # A probe asked of the connection that has just failed does not skip the delay.
                    self._poked = trio.Event()
                    blocked = isinstance(self._problem, NotAuthorized) and address is self._address
                    self._enter("blocked" if blocked else "backoff")
                    with trio.move_on_after(math.inf if blocked else BACKOFF.delay(failures, self._jitter())):
                        await self._poked.wait()
                    failures += 1
        finally:
            self._enter("closed")

    def _enter(self, state: State) -> None:
        if self.state not in (state, "closed"):
            self.state = state
            self._changed.set()
            self._changed = trio.Event()
            if self._on_state:
                self._on_state(state)

    async def _attempt(self) -> KernelError:
        """Connect, and stay connected for as long as possible. Returns what ended it."""
        address = self._address
        reason = f"no answer within {CONNECT_SECONDS} s"
        try:
            with trio.move_on_after(CONNECT_SECONDS) as self._attempting:
                reason = await self._use(await self._dial())
        except ConnectionRejected as refusal:
            said = (refusal.body or b"").decode(errors="replace").strip()[:200]
            reason = f"it answered HTTP {refusal.status_code} {said!r}"
            if not said and not address.target.partition("?")[0].endswith("/"):
                reason += "; the URL of a mounted server ends in a slash"
            if refusal.status_code in (401, 403):
                return NotAuthorized(f"the server at {address.authority} refused this client: {reason}")
        except (OSError, trio.BrokenResourceError) as error:
            reason = describe(error.__cause__ or error)
        return Unreachable(f"cannot reach the server at {address.authority}: {reason}")

    async def _use(self, stream: trio.abc.Stream) -> str:
        address = self._address
        channel = None
        try:
            if address.tls:
                stream = trio.SSLStream(
                    stream, address.tls, server_hostname=address.host, https_compatible=True
                )
                await stream.do_handshake()
            link = Link(
                stream,
                message_bytes=WHOLE_BYTES,
                outbox_bytes=self.limits.outbox_bytes,
                host=address.authority,
                path=address.target,
                headers=[(b"Authorization", f"Bearer {address.token}".encode())] if address.token else [],
            )
            channel = Channel(link)
            await link.run(partial(self._talk, channel))
            if link.closed and link.closed.code == TOO_LONG:
                channel.refuse_longest()
            said = f": {link.closed.reason!r}" if link.closed and link.closed.reason else ""
            return channel.lost or f"the connection closed{said}"
        finally:
            if channel:
                channel.report("the connection closed")
            await trio.aclose_forcefully(stream)

    async def _talk(self, channel: Channel) -> None:
        with plain_errors():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._keep_alive, channel)
                await channel.read()
                nursery.cancel_scope.cancel()

    async def _keep_alive(self, channel: Channel) -> None:
        try:
            hello = await channel.call("hello", {})
            version, self.welcome = hello["version"], from_json(hello, Welcome)
            self.limits = Limits(**{name: hello["limits"][name] for name in STATED_LIMITS})
        except (Lost, KernelError, LookupError, TypeError):
            version = None
        if version != VERSION:
            return channel.report(f"it does not speak version {VERSION} of this protocol")
        self._attempting.deadline = math.inf
        channel.message_bytes = self.limits.message_bytes
        self._channel = channel
        self._poked = trio.Event()
        self._enter("connected")
        await self._until_silent(channel.link)
        channel.report(f"it did not answer a probe within {PROBE_SECONDS} s")

    async def _until_silent(self, link: Link) -> None:
        """Any byte is a sign of life, so a long message on a slow link is not silence."""
        outbox = link.outbox
        spoke_at = trio.current_time()
        while True:
            with trio.move_on_at(min(outbox.heard_at + SILENCE_SECONDS, spoke_at + SPEAK_SECONDS)):
                await self._poked.wait()
            now = trio.current_time()
            if self._poked.is_set() or now >= min(
                outbox.heard_at + SILENCE_SECONDS, spoke_at + SPEAK_SECONDS
            ):
                self._poked, spoke_at = trio.Event(), now
                link.probe()
                if not await outbox.hear(PROBE_SECONDS) and not await outbox.hear(GRACE_SECONDS):
                    return
