"""What all the sessions of one kernel share."""

from __future__ import annotations

import contextvars
import logging
import math
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import trio

from ..core.errors import BrokenInvariant, KernelClosed, KernelError, describe
from ..core.limits import Limits
from ..processes.pool import Services
from ..stores.base import Store
from .directories import Directories
from .environment import Environment
from .reading.archive import Archive
from .reading.subscriptions import Hub
from .sessions.journal import Journal
from .turns.text import Pacer

if TYPE_CHECKING:
    from .sessions.actor import Actor
    from .turns.turn import Agent

log = logging.getLogger("kernel")


class Host:
    nursery: trio.Nursery

    def __init__(
        self,
        agent: Agent,
        store: Store,
        directories: Directories,
        limits: Limits,
        max_attempts: int,
        environment: Environment,
    ) -> None:
        self.agent = agent
        self.store = store
        self.directories = directories
        self.limits = limits
        self.max_attempts = max_attempts
        self.environment = environment
        self.archive = Archive(store, limits)
        self.hub = Hub(self.archive)
        self.journal = Journal(store, self.fail)
        self.pacer = Pacer(environment.now)
        self.services = Services(limits, self.spawn, self.interrupt)
        self.token = trio.lowlevel.current_trio_token()
        # Each attempt limits its own. Trio's default limit would let abandoned threads hold up everyone.
        self.any_threads = trio.CapacityLimiter(math.inf)
        self.actors: dict[str, Actor] = {}
        self.stopping = False
        self.failure: BaseException | None = None
        # Around the user's `async with` block, which a failure cuts short.
        self.body = trio.CancelScope()
        self._context = contextvars.copy_context()

    def spawn(self, task: Callable[..., Awaitable[object]], name: str, *args: object) -> None:
        """Start a task that inherits nothing from whichever caller or turn happened to cause it."""
        self._context.run(lambda: self.nursery.start_soon(task, *args, name=name))

    def check_accepting(self) -> None:
        self.hub.check_open()
        if self.stopping:
            raise KernelClosed("the kernel is stopping")

    def interrupt(self, error: BaseException) -> None:
        """Stop the kernel in good order, and raise `error` from its `async with` block."""
        self.failure = self.failure or error
        self.body.cancel()

    def fail(self, error: Exception) -> None:
        """Stop at once: nothing more is acknowledged, and nothing more runs."""
        log.critical("the kernel is stopping: %s", error, exc_info=not isinstance(error, KernelError))
        reason = error if isinstance(error, KernelError) else BrokenInvariant(describe(error))
        self.interrupt(reason)
        self.abandon(reason)

    def abandon(self, reason: KernelError) -> None:
        self.stopping = True
        for actor in list(self.actors.values()):
            actor.abandon(reason)
        if self.hub.closed is None:
            self.hub.close(reason)
